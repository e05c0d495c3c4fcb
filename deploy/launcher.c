/* One libuv loop watches the children and their pipes. One failure makes others fail, in any order,
 * so each has a rank, and the earliest of the highest rank is the one reported. */
#include "deploy/launcher.h"

#include <limits.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#include "common/cluster_json.h"

/* Milliseconds between SIGTERM and SIGKILL. */
enum { GRACE_AFTER_FAILURE = 2000, GRACE_AFTER_SUCCESS = 60000 };

typedef enum { NO_FAILURE, BARE_EXIT, REPORTED, KILLED, INTERRUPTED } failure_rank;

static const int interruptions[] = {SIGINT, SIGTERM};

typedef struct {
    const vd_member *member;
    uv_process_t process;
    uv_pipe_t input, output;
    bool is_worker, is_running, is_waiting;
    int sent_signal;
    char line[8 * VD_MESSAGE_SIZE]; /* JSON spells a control character in six bytes. */
    size_t length;
} child;

typedef struct {
    const vd_launch *launch;
    uv_loop_t loop;
    uv_signal_t signals[VD_COUNT(interruptions)];
    uv_timer_t grace;
    child *children, *end;
    int running_workers, waiting, interruption;
    failure_rank rank;
    vd_error *err;
} launcher;

static void signal_children(launcher *all, int signal)
{
    for (child *each = all->children; each < all->end; each++) {
        if (each->is_running && each->sent_signal != signal) {
            each->sent_signal = signal;
            uv_process_kill(&each->process, signal);
        }
    }
}

static void on_grace_over(uv_timer_t *timer)
{
    launcher *all = timer->loop->data;
    if (all->rank == NO_FAILURE) {
        all->rank = BARE_EXIT;
        vd_error_set(all->err, VD_DEADLINE_EXCEEDED, "a task did not stop on SIGTERM");
    }
    signal_children(all, SIGKILL);
}

static void stop(launcher *all, uint64_t grace)
{
    signal_children(all, SIGTERM);
    uv_timer_start(&all->grace, on_grace_over, grace, 0);
}

static VD_PRINTF(3, 4) void fail(launcher *all, failure_rank rank, const char *format, ...)
{
    if (all->rank == NO_FAILURE)
        stop(all, GRACE_AFTER_FAILURE);
    if (rank <= all->rank)
        return;
    all->rank = rank;
    va_list args;
    va_start(args, format);
    vd_error_vset(all->err, rank == INTERRUPTED ? VD_CANCELLED : VD_ABORTED, format, args);
    va_end(args);
}

static void on_interruption(uv_signal_t *handle, int signal)
{
    launcher *all = handle->loop->data;
    all->interruption = signal;
    fail(all, INTERRUPTED, "interrupted; all tasks have stopped");
}

static void on_child_exit(uv_process_t *process, int64_t status, int signal)
{
    launcher *all = process->loop->data;
    child *ended = VD_CONTAINER(process, child, process);
    ended->is_running = false;
    if (signal && signal != ended->sent_signal)
        fail(all, KILLED, "%s was killed by signal %d (%s)", ended->member->text, signal,
             strsignal(signal));
    else if (!ended->is_worker && !ended->sent_signal && !status)
        fail(all, KILLED, "%s was stopped before the workers were done", ended->member->text);
    else if (status)
        fail(all, BARE_EXIT, "%s exited with status %d", ended->member->text, (int)status);
    else if (ended->is_worker && --all->running_workers == 0 && all->rank == NO_FAILURE)
        stop(all, GRACE_AFTER_SUCCESS);
}

static void wait_at_barrier(launcher *all, child *arrived, json_int_t tasks)
{
    arrived->is_waiting = true;
    if (++all->waiting < tasks)
        return;
    all->waiting = 0;
    for (child *each = all->children; each < all->end; each++) {
        /* Only a child that has ended can refuse one byte, and its exit reports that. */
        if (each->is_waiting)
            uv_try_write((uv_stream_t *)&each->input, &(uv_buf_t){"\n", 1}, 1);
        each->is_waiting = false;
    }
}

static void on_line(launcher *all, child *from, const char *line, size_t length)
{
    json_t *message = json_loadb(line, length, 0, NULL);
    const char *error = json_string_value(json_object_get(message, "error"));
    const json_t *barrier = json_object_get(message, "barrier");
    if (!message) /* A library's own output, such as oneDNN's log. */
        fprintf(stderr, "%.*s\n", (int)length, line);
    else if (error)
        fail(all, REPORTED, "%s: %s", from->member->text, error);
    else if (barrier)
        wait_at_barrier(all, from, json_integer_value(barrier));
    else
        all->launch->on_message(all->launch->context, message);
    json_decref(message);
}

static void lend_buffer(uv_handle_t *pipe, size_t wanted, uv_buf_t *buffer)
{
    (void)wanted;
    child *from = VD_CONTAINER(pipe, child, output);
    *buffer = uv_buf_init(from->line + from->length, (unsigned)(sizeof from->line - from->length));
}

static void on_output(uv_stream_t *pipe, ssize_t size, const uv_buf_t *buffer)
{
    (void)buffer;
    child *from = VD_CONTAINER(pipe, child, output);
    if (size < 0) {
        uv_read_stop(pipe);
        return;
    }
    from->length += (size_t)size;
    for (char *end; (end = memchr(from->line, '\n', from->length));) {
        on_line(pipe->loop->data, from, from->line, (size_t)(end - from->line));
        from->length -= (size_t)(end + 1 - from->line);
        memmove(from->line, end + 1, from->length);
    }
    if (from->length == sizeof from->line) {
        on_line(pipe->loop->data, from, from->line, from->length);
        from->length = 0;
    }
}

static void spawn(launcher *all, child *task, char *program)
{
    const vd_cluster *cluster = all->launch->cluster;
    char index[16];
    snprintf(index, sizeof index, "%d", task->member->name.task);
    char *const *given = task->is_worker ? all->launch->worker_words : all->launch->server_words;
    /* TF_CONFIG says it too, but this is what a list of processes shows. */
    char *identity[] = {"--job", (char *)task->member->name.job, "--task", index, "--supervised",
                        NULL};
    VD_VEC(char *) words = {0};
    VD_PUSH(&words, program);
    for (; *given; given++)
        VD_PUSH(&words, *given);
    for (size_t i = 0; i < VD_COUNT(identity); i++)
        VD_PUSH(&words, identity[i]);

    char *config = vd_cluster_format_json(cluster, (int)(task->member - cluster->members.items));
    if (setenv("TF_CONFIG", config, 1))
        vd_out_of_memory();
    free(config);

    uv_pipe_init(&all->loop, &task->input, 0);
    uv_pipe_init(&all->loop, &task->output, 0);
    uv_stdio_container_t streams[] = {
        {UV_CREATE_PIPE | UV_READABLE_PIPE, {.stream = (uv_stream_t *)&task->input}},
        {UV_CREATE_PIPE | UV_WRITABLE_PIPE, {.stream = (uv_stream_t *)&task->output}},
        {UV_INHERIT_FD, {.fd = STDERR_FILENO}},
    };
    int problem = uv_spawn(&all->loop, &task->process,
                           &(uv_process_options_t){.exit_cb = on_child_exit,
                                                   .file = program,
                                                   .args = words.items,
                                                   .stdio_count = VD_COUNT(streams),
                                                   .stdio = streams});
    free(words.items);
    if (problem) {
        fail(all, REPORTED, "cannot start %s: %s", task->member->text, uv_strerror(problem));
        return;
    }
    task->is_running = true;
    all->running_workers += task->is_worker;
    uv_read_start((uv_stream_t *)&task->output, lend_buffer, on_output);
}

static void close_handle(uv_handle_t *handle, void *context)
{
    (void)context;
    uv_close(handle, NULL);
}

vd_code vd_launch_run(const vd_launch *launch, int *interruption, vd_error *err)
{
    launcher all = {.launch = launch, .err = err};
    char program[PATH_MAX];
    int problem = uv_exepath(program, &(size_t){sizeof program});
    if (problem || (problem = uv_loop_init(&all.loop)))
        return vd_fail(err, VD_INTERNAL, "cannot start tasks: %s", uv_strerror(problem));
    all.loop.data = &all;
    signal(SIGPIPE, SIG_IGN);

    /* These are not reasons to keep the loop going: only children and their output are. */
    uv_timer_init(&all.loop, &all.grace);
    uv_unref((uv_handle_t *)&all.grace);
    for (size_t i = 0; i < VD_COUNT(interruptions); i++) {
        uv_signal_init(&all.loop, &all.signals[i]);
        uv_signal_start(&all.signals[i], on_interruption, interruptions[i]);
        uv_unref((uv_handle_t *)&all.signals[i]);
    }

    size_t count = launch->cluster->members.count;
    all.children = all.end = vd_alloc(count, sizeof(child));
    for (size_t i = 0; i < count && all.rank == NO_FAILURE; i++) {
        child *task = all.end++;
        task->member = &launch->cluster->members.items[i];
        task->is_worker = !strcmp(task->member->name.job, "worker");
        spawn(&all, task, program);
    }
    uv_run(&all.loop, UV_RUN_DEFAULT);

    uv_walk(&all.loop, close_handle, NULL);
    uv_run(&all.loop, UV_RUN_DEFAULT);
    uv_loop_close(&all.loop);
    free(all.children);
    *interruption = all.interruption;
    return all.rank == NO_FAILURE ? VD_OK : err->code;
}
