/* One libuv loop watches the children and their pipes. One failure makes others fail, in any order,
 * so each has a rank, and the earliest of the highest rank is the one reported.
 *
 * Time is counted in ticks of that loop, not read from a clock. So while this process is itself
 * stopped, as by Ctrl-Z, no child's silence grows. */
#include "deploy/launch/launcher.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "common/log.h"
#include "common/memory.h"
#include "deploy/command.h"
#include "deploy/launch/child.h"
#include "deploy/launch/pid_file.h"
#include "deploy/launch/supervised.h"

#define VERSION_LEAD "varden "

enum { TICKS_PER_SECOND = 4 };

/* In seconds. A remote child has children of its own to stop, and a connection to make. */
enum { GRACE_AFTER_FAILURE = 2, GRACE_AFTER_SUCCESS = 60, REMOTE_GRACE = 3 };
enum { LEAST_PATIENCE = 3, START_UP = 3, REMOTE_START_UP = 30, REMOTE_RESTART_DELAY = 1 };

enum { NOT_EXECUTABLE = 126, NOT_ON_PATH = 127, SSH_FAILURE = 255 };

typedef enum { NO_FAILURE, BARE_EXIT, REPORTED, KILLED, INTERRUPTED } failure_rank;

static const int interruptions[] = {SIGINT, SIGTERM, SIGHUP};

typedef struct launcher launcher;

typedef struct {
    launcher *all;
    const vd_role *role;
    vd_child *child; /* NULL unless it runs. */
    int silence;     /* In ticks. It starts below zero. */
    int delay;       /* Ticks until it is restarted, or 0. */
    bool is_frozen, has_result;
} post;

struct launcher {
    vd_launch *launch;
    uv_loop_t loop;
    uv_signal_t signals[VD_COUNT(interruptions)];
    uv_timer_t ticker;
    post *posts, *end;
    int owed, interruption;
    bool is_stopping;
    int grace; /* Ticks left, once it is stopping. */
    failure_rank rank;
    vd_error *err;
};

static void stop(launcher *all, int grace)
{
    all->grace = grace * TICKS_PER_SECOND;
    all->is_stopping = true;
    uv_unref((uv_handle_t *)&all->ticker);
    for (post *each = all->posts; each < all->end; each++) {
        each->delay = 0;
        if (each->child)
            vd_child_end_input(each->child, all->rank == NO_FAILURE);
    }
}

static void fail(launcher *all, failure_rank rank, const char *what)
{
    if (rank <= all->rank)
        return;
    bool is_first = all->rank == NO_FAILURE;
    all->rank = rank;
    vd_error_set(all->err, rank == INTERRUPTED ? VD_CANCELLED : VD_ABORTED, "%s", what);
    if (is_first)
        stop(all, GRACE_AFTER_FAILURE);
}

static void on_interruption(uv_signal_t *handle, int signal)
{
    launcher *all = handle->loop->data;
    all->interruption = signal;
    fail(all, INTERRUPTED, "interrupted");
}

static void finish(launcher *all)
{
    if (all->launch->is_supervised)
        vd_supervised_finish(json_incref(all->launch->results));
    else if (!all->is_stopping)
        stop(all, GRACE_AFTER_SUCCESS);
}

static void take_result(post *from, json_t *result)
{
    launcher *all = from->all;
    if (from->has_result || !from->role->owes_result)
        return;
    from->has_result = true;
    json_array_set(all->launch->results, (size_t)(from - all->posts), result);
    if (--all->owed == 0)
        finish(all);
}

static VD_PRINTF(3, 4) void give_up(post *failed, failure_rank rank, const char *format, ...)
{
    vd_error what;
    va_list args;
    va_start(args, format);
    vd_error_vset(&what, VD_ABORTED, format, args);
    va_end(args);
    if (!failed->all->launch->tolerates_failures) {
        fail(failed->all, rank, what.message);
    } else if (!failed->has_result) {
        vd_log(failed->all->launch->command, "%s", what.message);
        take_result(failed, json_null());
    }
}

/* Whether the child that `what` befell may start again. If not, the launch has failed. */
static bool spend_restart(post *at, failure_rank rank, const char *what)
{
    launcher *all = at->all;
    vd_launch *launch = all->launch;
    if (all->is_stopping || !launch->max_restarts) {
        give_up(at, rank, "%s", what);
        return false;
    }
    if (launch->restarts == launch->max_restarts) {
        give_up(at, KILLED, "%s, and --max-restarts %d allows no more", what, launch->max_restarts);
        return false;
    }
    launch->restarts++;
    if (launch->is_supervised)
        vd_supervised_tell(json_pack("{s:s}", "restarted", what));
    else
        vd_log(launch->command, "%s; restart %d of at most %d", what, launch->restarts,
               launch->max_restarts);
    return true;
}

static void take_message(post *from, json_t *message)
{
    launcher *all = from->all;
    const char *error = json_string_value(json_object_get(message, "error"));
    const char *restarted = json_string_value(json_object_get(message, "restarted"));
    json_t *result = json_object_get(message, "result");
    if (error) {
        give_up(from, REPORTED, "%s: %s", from->role->name, error);
    } else if (result) {
        take_result(from, result);
    } else if (restarted && !all->is_stopping) {
        char *what = vd_format("%s: %s", from->role->name, restarted);
        spend_restart(from, KILLED, what);
        free(what);
    } else if (all->launch->is_supervised) {
        vd_supervised_tell(json_incref(message));
    } else if (all->launch->on_message) {
        all->launch->on_message(all->launch->context, from->role, message);
    }
}

/* A remote child begins with its version. Other text is a library's or a login script's. */
static void take_text(post *from, const char *line, size_t length)
{
    static const char ours[] = VERSION_LEAD VD_VERSION;
    const vd_role *role = from->role;
    size_t lead = strlen(VERSION_LEAD);
    if (!role->request || length < lead || memcmp(line, ours, lead) != 0)
        fprintf(stderr, "%s%.*s\n", role->log_prefix ? role->log_prefix : "", (int)length, line);
    else if (length != strlen(ours) || memcmp(line, ours, length) != 0)
        give_up(from, KILLED, "%s has %.*s, and this is %s", role->name, (int)length, line, ours);
}

static void on_line(void *context, const char *line, size_t length)
{
    post *from = context;
    from->silence = 0;
    if (!length)
        return;
    json_t *message = json_loadb(line, length, 0, NULL);
    if (json_is_object(message))
        take_message(from, message);
    else
        take_text(from, line, length);
    json_decref(message);
}

static double patience(const launcher *all)
{
    return VD_MAX(all->launch->patience, LEAST_PATIENCE);
}

static failure_rank describe_end(const post *ended, int status, int signal, vd_error *what)
{
    const char *name = ended->role->name;
    bool is_remote = ended->role->request;
    if (ended->is_frozen)
        vd_error_set(what, VD_ABORTED, "%s gave no sign of life for %g s", name,
                     patience(ended->all));
    else if (signal)
        vd_error_set(what, VD_ABORTED, "%s%s was killed by signal %d (%s)",
                     is_remote ? "the ssh to " : "", name, signal, strsignal(signal));
    else if (!status)
        vd_error_set(what, VD_ABORTED, "%s was stopped before the work was done", name);
    else if (is_remote && status == SSH_FAILURE)
        vd_error_set(what, VD_ABORTED, "the ssh to %s failed", name);
    else if (is_remote && (status == NOT_ON_PATH || status == NOT_EXECUTABLE))
        vd_error_set(what, VD_ABORTED,
                     "%s has no varden: install it, or give varden=PATH in the host file", name);
    else if (is_remote && status == VD_EXIT_USAGE)
        vd_error_set(what, VD_ABORTED, "%s has an older varden than this one", name);
    else
        vd_error_set(what, VD_ABORTED, "%s exited with status %d", name, status);
    return status ? BARE_EXIT : KILLED;
}

static void start(post *at);

static void on_end(void *context, int status, int signal)
{
    post *ended = context;
    launcher *all = ended->all;
    const vd_role *role = ended->role;
    ended->child = NULL;
    if (role->pid_file)
        unlink(role->pid_file);

    /* Once nothing more is wanted of a child, only a bad status counts, such as a sanitizer's. */
    bool is_spare =
        (ended->has_result && !role->serves) || (all->is_stopping && all->rank == NO_FAILURE);
    bool obeyed = all->is_stopping && (signal ? signal == SIGTERM || ended->is_frozen : !status);
    if (obeyed || (is_spare && (!status || status == SSH_FAILURE)))
        return;
    vd_error what;
    failure_rank rank = describe_end(ended, status, signal, &what);
    if (is_spare)
        give_up(ended, rank, "%s", what.message);
    else if (!spend_restart(ended, rank, what.message))
        return;
    else if (role->request)
        ended->delay = REMOTE_RESTART_DELAY * TICKS_PER_SECOND;
    else
        start(ended);
}

static void start(post *at)
{
    const vd_role *role = at->role;
    at->is_frozen = false;
    at->silence = -(role->request ? REMOTE_START_UP : START_UP) * TICKS_PER_SECOND;
    if (role->config && setenv("TF_CONFIG", role->config, 1))
        vd_out_of_memory();
    vd_child_options options = {
        role->words, role->request, role->log_prefix, role->request != NULL, on_line, on_end, at};
    vd_error err;
    if (vd_child_start(&at->all->loop, &options, &at->child, &err) != VD_OK)
        give_up(at, REPORTED, "%s: %s", role->name, err.message);
    /* A full disk is no reason to give up a task. */
    else if (role->pid_file &&
             vd_pid_file_write(role->pid_file, vd_child_pid(at->child), &err) != VD_OK)
        vd_log(at->all->launch->command, "%s", err.message);
}

static void on_tick(uv_timer_t *timer)
{
    launcher *all = timer->loop->data;
    all->grace -= all->is_stopping;
    for (post *each = all->posts; each < all->end; each++) {
        if (each->delay && --each->delay == 0)
            start(each);
        if (!each->child)
            continue;
        bool is_silent =
            all->launch->patience > 0 && ++each->silence > patience(all) * TICKS_PER_SECOND;
        int extra = each->role->request ? REMOTE_GRACE * TICKS_PER_SECOND : 0;
        if (is_silent || all->grace + extra < 0) {
            each->is_frozen = true;
            vd_child_signal(each->child, SIGKILL);
        }
    }
}

static void close_handle(uv_handle_t *handle, void *context)
{
    (void)context;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void watch_signals(launcher *all)
{
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < VD_COUNT(interruptions); i++) {
        struct sigaction now;
        sigaction(interruptions[i], NULL, &now);
        if (interruptions[i] == SIGHUP && now.sa_handler == SIG_IGN)
            continue; /* As under nohup. */
        uv_signal_init(&all->loop, &all->signals[i]);
        uv_signal_start(&all->signals[i], on_interruption, interruptions[i]);
        uv_unref((uv_handle_t *)&all->signals[i]);
    }
}

vd_code vd_launch_run(vd_launch *launch, vd_error *err)
{
    launcher all = {.launch = launch, .err = err};
    int problem = uv_loop_init(&all.loop);
    if (problem)
        return vd_fail(err, VD_INTERNAL, "cannot start tasks: %s", uv_strerror(problem));
    all.loop.data = &all;
    watch_signals(&all);
    uv_timer_init(&all.loop, &all.ticker);
    uv_timer_start(&all.ticker, on_tick, 1000 / TICKS_PER_SECOND, 1000 / TICKS_PER_SECOND);

    launch->results = json_array();
    all.posts = all.end = vd_alloc(launch->count, sizeof(post));
    for (size_t i = 0; i < launch->count; i++) {
        *all.end++ = (post){&all, &launch->roles[i]};
        all.owed += launch->roles[i].owes_result;
        json_array_append_new(launch->results, json_null());
    }
    for (post *each = all.posts; each < all.end && !all.is_stopping; each++)
        start(each);
    if (!all.owed)
        finish(&all);
    uv_run(&all.loop, UV_RUN_DEFAULT);

    uv_walk(&all.loop, close_handle, NULL);
    uv_run(&all.loop, UV_RUN_DEFAULT);
    uv_loop_close(&all.loop);
    free(all.posts);
    if (all.rank == NO_FAILURE)
        return VD_OK;
    json_decref(launch->results);
    launch->results = NULL;
    launch->interruption = all.interruption;
    return err->code;
}

void vd_launch_heed_interruption(const vd_launch *launch, const vd_error *err)
{
    if (!launch->interruption)
        return;
    vd_log(launch->command, "%s", err->message);
    signal(launch->interruption, SIG_DFL);
    raise(launch->interruption);
}
