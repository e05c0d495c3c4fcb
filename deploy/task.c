#include "deploy/task.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <strings.h>

#include "api/monitoring.h"
#include "common/cluster_json.h"
#include "common/hash.h"
#include "common/log.h"
#include "deploy/certs.h"
#include "deploy/launch/supervised.h"
#include "deploy/own_address.h"
#include "deploy/slurm/step.h"
#include "worker/settings.h"

/* Makes a random seed small enough for any JSON reader. */
enum { SEED_SHIFT = 11 };

void vd_task_flag_rows(vd_task_flags *flags, vd_flag *rows)
{
    *flags = (vd_task_flags){.seed = "0",
                             .task = -1,
                             .cpu_devices = 1,
                             .snapshot_seconds = -1,
                             .patience = 60,
                             .peer_timeout = VD_DEFAULT_PEER_TIMEOUT_MS / 1e3};
    const vd_flag table[] = {
        {"cluster", NULL, "FILE", "The cluster as JSON, in place of TF_CONFIG",
         .text = &flags->cluster_file},
        {"ps_hosts", NULL, "LIST", "Or the job ps, as HOST:PORT,HOST:PORT",
         .text = &flags->ps_hosts},
        {"worker_hosts", NULL, "LIST", "And the job worker", .text = &flags->worker_hosts},
        {"job", "job_name", "NAME", "This task's job", .text = &flags->job},
        {"task", "task_index", "N", "Its number in the job (default 0)", .integer = &flags->task,
         .max = INT_MAX},
        {"listen", NULL, "HOST:PORT", "Listen here, not on the address in the cluster",
         .text = &flags->listen},
        {"coordinator", NULL, "TASK", "Who runs the global initializer, like /job:ps/task:0",
         .text = &flags->coordinator},
        {"seed", NULL, "N|random", "Decides initial values; the same on every task",
         .text = &flags->seed},
        {"threads", NULL, "N", "Compute threads of a task (default: by the number of cores)",
         .integer = &flags->threads, .min = 1, .max = 1024},
        {"cpu-devices", NULL, "N", "CPU devices of a task", .integer = &flags->cpu_devices,
         .min = 1, .max = 256},
        {"state-dir", NULL, "FOLDER", "Keep snapshots here, to recover from after a failure",
         .text = &flags->state_dir},
        {"snapshot-seconds", NULL, "X", "Time between snapshots (default 10, unless by steps)",
         .real = &flags->snapshot_seconds, .max = 1e9},
        {"snapshot-steps", NULL, "N", "Take a snapshot at multiples of this step",
         .integer = &flags->snapshot_steps, .min = 1, .max = INT_MAX},
        vd_tls_flag(&flags->tls),
        {"insecure", NULL, NULL, "Allow listening beyond loopback without TLS",
         .on = &flags->insecure},
        {"file-root", NULL, "FOLDER", "The only folder whose files a request may name",
         .text = &flags->file_root},
        {"memory-limit", NULL, "SIZE", "For tensors and tables, like 512M or 8G",
         .text = &flags->memory_limit},
        {"advertise", NULL, "HOST:PORT", "Rejoin the cluster at this new address",
         .text = &flags->advertise},
        {"peer-timeout", NULL, "X", "Seconds that a task may stay silent; 0 for no limit",
         .real = &flags->peer_timeout, .max = 1e9},
        {"metrics", NULL, "HOST:PORT", "Serve Prometheus metrics here", .text = &flags->metrics},
        {"exit-when-done", NULL, NULL, "Exit when the job is over", .on = &flags->exit_when_done},
        {"supervised", NULL, NULL, "Set by the launcher, which talks on standard input and output",
         .on = &flags->supervised},
    };
    _Static_assert(VD_COUNT(table) == VD_TASK_FLAG_COUNT, "the count is the table's");
    memcpy(rows, table, sizeof table);
}

bool vd_task_flags_name_cluster(const vd_task_flags *flags)
{
    return flags->cluster_file || flags->ps_hosts || flags->worker_hosts || flags->job ||
           flags->task >= 0;
}

/* NULL when it is unset, blank or like "{}", as platforms set it for a job on one machine. */
static const char *tf_config(void)
{
    const char *text = getenv("TF_CONFIG");
    if (!text || !text[strspn(text, " \t\r\n")])
        return NULL;
    vd_cluster_config config;
    if (vd_cluster_parse_json(text, strlen(text), &config, &(vd_error){0}) != VD_OK)
        return text;
    bool is_empty = !config.cluster->members.count && !config.job[0];
    vd_unref(config.cluster);
    return is_empty ? NULL : text;
}

bool vd_task_environment_names_cluster(void)
{
    return tf_config();
}

bool vd_task_is_placed_by_slurm(const vd_task_flags *flags)
{
    return !vd_task_flags_name_cluster(flags) && !flags->listen && !tf_config() &&
           vd_slurm_is_step();
}

vd_code vd_parse_seed(const char *text, uint64_t *seed, vd_error *err)
{
    if (!strcmp(text, "random")) {
        *seed = vd_random_id() >> SEED_SHIFT;
        return VD_OK;
    }
    errno = 0;
    *seed = strtoull(text, NULL, 10);
    if (!text[0] || text[strspn(text, "0123456789")] || errno || *seed > INT64_MAX)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "--seed takes 'random' or a whole number from 0 to %" PRId64 ", not '%s'",
                       INT64_MAX, text);
    return VD_OK;
}

static vd_code add_hosts(vd_cluster *cluster, const char *job, const char *hosts, vd_error *err)
{
    char *list = vd_strdup(hosts ? hosts : ""), *rest = list;
    vd_code rc = VD_OK;
    for (int task = 0; rest && rc == VD_OK;) {
        const char *address = strsep(&rest, ", \t\r\n");
        if (address[0])
            rc = vd_cluster_add(cluster, job, task++, address, err);
    }
    free(list);
    return vd_error_wrap(err, rc, "--%s_hosts", job);
}

static vd_code read_cluster_file(const char *path, vd_cluster_config *config, vd_error *err)
{
    VD_TRY(vd_cluster_read_json(path, config, err));
    return config->cluster->members.count
               ? VD_OK
               : vd_fail(err, VD_INVALID_ARGUMENT, "%s: the cluster has no tasks", path);
}

static vd_code read_cluster(const vd_task_flags *flags, vd_cluster_config *config, vd_error *err)
{
    bool has_hosts = flags->ps_hosts || flags->worker_hosts;
    if (flags->cluster_file && has_hosts)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "give either --cluster or --ps_hosts and --worker_hosts, not both");
    if (flags->cluster_file)
        return read_cluster_file(flags->cluster_file, config, err);
    if (vd_task_is_placed_by_slurm(flags))
        return vd_slurm_cluster(flags->ps, flags->workers, config, err);
    const char *text = tf_config();
    if (text && !has_hosts)
        return vd_error_wrap(err, vd_cluster_parse_json(text, strlen(text), config, err),
                             "TF_CONFIG");
    config->cluster = vd_cluster_new();
    VD_TRY(add_hosts(config->cluster, "ps", flags->ps_hosts, err));
    return add_hosts(config->cluster, "worker", flags->worker_hosts, err);
}

static vd_code blame_job(const vd_cluster *cluster, vd_code rc, vd_error *err)
{
    const vd_member *members = cluster->members.items;
    vd_error_append(err, "; its jobs are %s", members[0].name.job);
    for (size_t i = 1; i < cluster->members.count; i++)
        if (strcmp(members[i].name.job, members[i - 1].name.job) != 0)
            vd_error_append(err, ", %s", members[i].name.job);
    return rc;
}

static vd_code find_member(vd_task *task, const char *job, int index, vd_error *err)
{
    const vd_cluster *cluster = task->cluster;
    const vd_member *members = cluster->members.items;
    if (!job[0] && cluster->members.count > 1)
        return blame_job(cluster,
                         vd_fail(err, VD_INVALID_ARGUMENT,
                                 "say with --job and --task which task of the cluster this is"),
                         err);
    int count, first = vd_cluster_job(cluster, job[0] ? job : members[0].name.job, &count);
    if (first < 0)
        return blame_job(cluster, vd_fail(err, VD_NOT_FOUND, "the cluster has no job '%s'", job),
                         err);
    for (int i = first; i < first + count; i++) {
        if (members[i].name.task == index) {
            task->member = &members[i];
            return VD_OK;
        }
    }
    return vd_fail(err, VD_NOT_FOUND, "job '%s' has no task %d; it has %d, from task %d to task %d",
                   members[first].name.job, index, count, members[first].name.task,
                   members[first + count - 1].name.task);
}

vd_code vd_task_resolve(vd_task *task, const vd_task_flags *flags, vd_error *err)
{
    task->flags = flags;
    if (flags->supervised)
        vd_supervised_begin();
    VD_TRY(vd_parse_seed(flags->seed, &task->seed, err));
    if (vd_task_is_placed_by_slurm(flags) && !strcmp(flags->seed, "random"))
        task->seed = vd_slurm_seed() >> SEED_SHIFT;

    vd_cluster_config config = {.task = -1};
    vd_code rc = read_cluster(flags, &config, err);
    task->cluster = config.cluster;
    VD_TRY(rc);
    const char *job = flags->job ? flags->job : config.job;
    if (task->cluster->members.count && !strcmp(job, "evaluator") &&
        vd_cluster_job(task->cluster, job, NULL) < 0) {
        task->observed = task->cluster;
        task->cluster = NULL;
        return VD_OK;
    }
    if (task->cluster->members.count) {
        rc = find_member(task, job, flags->task >= 0 ? flags->task : VD_MAX(config.task, 0), err);
        return vd_task_flags_name_cluster(flags) ? rc
                                                 : vd_error_wrap(err, rc, "TF_CONFIG's \"task\"");
    }
    if (vd_task_flags_name_cluster(flags) || config.job[0])
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "there is no cluster for this task to be in: list its tasks in TF_CONFIG, "
                       "--cluster FILE, or --ps_hosts and --worker_hosts");
    vd_unref(task->cluster);
    task->cluster = NULL;
    return VD_OK;
}

/* "512M", "1.5GiB" or "8 gb". Units are powers of 1,024. */
static vd_code parse_size(const char *text, uint64_t *bytes, vd_error *err)
{
    static const char units[] = "kmgt";
    char *rest;
    double size = strtod(text, &rest);
    rest += strspn(rest, " ");
    const char *unit = *rest ? strchr(units, *rest | ' ') : NULL;
    if (unit) {
        size = ldexp(size, 10 * (int)(unit - units + 1));
        rest += (rest[1] | ' ') == 'i' ? 2 : 1;
    }
    if ((*rest && strcasecmp(rest, "b") != 0) || !(size >= 1 && size < 0x1p62))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "--memory-limit takes a size like 512M or 8G, not '%s'", text);
    *bytes = (uint64_t)size;
    return VD_OK;
}

static int64_t milliseconds(double seconds)
{
    return (int64_t)ceil(seconds * 1e3);
}

static vd_code set_server_flags(varden_server_options *options, const vd_task_flags *flags,
                                vd_error *err)
{
    uint64_t memory_limit = 0;
    if (flags->memory_limit)
        VD_TRY(parse_size(flags->memory_limit, &memory_limit, err));
    int64_t usual_period = flags->snapshot_steps ? 0 : VD_DEFAULT_SNAPSHOT_MS;
    varden_server_options_set_state_dir(options, flags->state_dir);
    varden_server_options_set_snapshot_period(
        options, flags->snapshot_seconds < 0 ? usual_period : milliseconds(flags->snapshot_seconds),
        flags->snapshot_steps);
    varden_server_options_set_tls(options, flags->tls);
    varden_server_options_set_insecure(options, flags->insecure);
    varden_server_options_set_file_root(options, flags->file_root);
    varden_server_options_set_memory_limit(options, memory_limit);
    varden_server_options_set_advertise(options, flags->advertise);
    varden_server_options_set_peer_timeout(options, milliseconds(flags->peer_timeout));
    varden_server_options_set_exit_when_done(options, flags->exit_when_done);
    return VD_OK;
}

static void set_listen(varden_server_options *options, const vd_task *task)
{
    const vd_task_flags *flags = task->flags;
    char *anywhere = NULL;
    /* Nodes are different machines, so under Slurm a refusal beats listening on loopback. */
    bool may_go_beyond = flags->tls || flags->insecure || vd_task_is_placed_by_slurm(flags);
    if (task->cluster && !flags->listen && !flags->advertise && may_go_beyond)
        anywhere = vd_address_in_place_of_name(task->cluster, task->member);
    if (flags->listen || anywhere)
        varden_server_options_set_listen(options, anywhere ? anywhere : flags->listen);
    free(anywhere);
}

static varden_server_options *server_options(const vd_task *task)
{
    varden_server_options *options = varden_server_options_new();
    if (task->cluster) {
        char *json = vd_cluster_format_json(task->cluster,
                                            (int)(task->member - task->cluster->members.items));
        varden_server_options_set_cluster(options, json);
        free(json);
    }
    set_listen(options, task);
    if (task->flags->coordinator)
        varden_server_options_set_coordinator(options, task->flags->coordinator);
    else if (vd_task_is_placed_by_slurm(task->flags)) /* There is no master to outlast workers. */
        varden_server_options_set_coordinator(options, "/job:ps/task:0");
    varden_server_options_set_seed(options, task->seed);
    varden_server_options_set_threads(options, task->flags->threads);
    varden_server_options_set_cpu_devices(options, task->flags->cpu_devices);
    return options;
}

/* Where all tasks get one command line, one of them has the address and speaks for the rest. */
static vd_code serve_metrics(const vd_task *task, const char *name, vd_error *err)
{
    const vd_task_flags *flags = task->flags;
    bool is_shared = flags->supervised || vd_task_is_placed_by_slurm(flags);
    const char *url = NULL;
    if (flags->metrics)
        VD_TRY(vd_server_serve_metrics(task->server, flags->metrics, is_shared, &url, err));
    if (url)
        vd_log(name, "%s metrics are at %s", is_shared ? "the cluster's" : "its", url);
    return VD_OK;
}

vd_code vd_start_served_task(vd_task *task, vd_error *err)
{
    signal(SIGPIPE, SIG_IGN); /* Losing the reader of its log is no reason to lose a task. */
    signal(SIGXFSZ, SIG_IGN); /* Nor is a file that grows past its limit. */
    varden_server_options *options = server_options(task);
    varden_status *status = varden_status_new();
    vd_code rc = set_server_flags(options, task->flags, err);
    if (rc == VD_OK) {
        task->server = varden_server_start(options, status);
        rc = vd_status_error(status, err);
    }
    varden_status_free(status);
    varden_server_options_free(options);
    VD_TRY(rc);

    const char *name = task->member ? task->member->text : "/job:localhost/replica:0/task:0";
    VD_TRY(serve_metrics(task, name, err));
    if (!task->flags->supervised)
        vd_log(name, "listening on %s with seed %" PRIu64, varden_server_target(task->server),
               task->seed);
    return VD_OK;
}

vd_code vd_task_serve(vd_task *task, vd_error *err)
{
    sigset_t endings;
    sigemptyset(&endings);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGINT);
    pthread_sigmask(SIG_BLOCK, &endings, NULL); /* The server's threads inherit this. */
    VD_TRY(vd_start_served_task(task, err));
    static const struct timespec glance = {.tv_nsec = 200000000};
    varden_status *status = varden_status_new();
    bool is_serving = true;
    while (is_serving && sigtimedwait(&endings, NULL, &glance) < 0)
        is_serving = varden_server_wait(task->server, 1, status) == VARDEN_DEADLINE_EXCEEDED;
    vd_code rc = is_serving ? VD_OK : vd_status_error(status, err);
    varden_status_free(status);
    return rc;
}

vd_code vd_task_end(vd_task *task, vd_code rc, const vd_error *err)
{
    varden_server_free(task->server);
    vd_unref(task->cluster);
    vd_unref(task->observed);
    if (rc != VD_OK && task->flags && task->flags->supervised)
        vd_supervised_fail(err);
    *task = (vd_task){0};
    return rc;
}

vd_code vd_status_error(const varden_status *status, vd_error *err)
{
    vd_code code = (vd_code)varden_status_code(status);
    return code == VD_OK ? VD_OK : vd_fail(err, code, "%s", varden_status_message(status));
}
