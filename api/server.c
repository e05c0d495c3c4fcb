#include "api/server.h"

#include "api/internal.h"
#include "api/monitoring.h"
#include "common/cluster_json.h"
#include "master/monitor/metrics.h"

enum { MAX_THREADS = 1024, MAX_CPU_DEVICES = 64 };

struct varden_server_options {
    char *cluster, *job, *listen, *coordinator, *state_dir, *tls, *file_root, *advertise, *metrics;
    int task;
    vd_task_settings settings;
};

static const vd_task_settings default_settings = {
    .cpu_devices = 1,
    .server = {.snapshot_ms = VD_DEFAULT_SNAPSHOT_MS,
               .peer_timeout_ms = VD_DEFAULT_PEER_TIMEOUT_MS}};

varden_server_options *varden_server_options_new(void)
{
    varden_server_options *options = VD_NEW(varden_server_options);
    options->settings = default_settings;
    return options;
}

void varden_server_options_free(varden_server_options *options)
{
    if (!options)
        return;
    free(options->cluster);
    free(options->job);
    free(options->listen);
    free(options->coordinator);
    free(options->state_dir);
    free(options->tls);
    free(options->file_root);
    free(options->advertise);
    free(options->metrics);
    free(options);
}

static void set_text(char **field, const char *text)
{
    free(*field);
    *field = text ? vd_strdup(text) : NULL;
}

void varden_server_options_set_cluster(varden_server_options *options, const char *json)
{
    set_text(&options->cluster, json);
}

void varden_server_options_set_task(varden_server_options *options, const char *job, int task)
{
    set_text(&options->job, job);
    options->task = task;
}

void varden_server_options_set_metrics(varden_server_options *options, const char *address)
{
    set_text(&options->metrics, address);
}

void varden_server_options_set_listen(varden_server_options *options, const char *address)
{
    set_text(&options->listen, address);
}

void varden_server_options_set_seed(varden_server_options *options, uint64_t seed)
{
    options->settings.seed = seed;
}

void varden_server_options_set_threads(varden_server_options *options, int threads)
{
    options->settings.threads = threads;
}

void varden_server_options_set_cpu_devices(varden_server_options *options, int count)
{
    options->settings.cpu_devices = count;
}

void varden_server_options_set_coordinator(varden_server_options *options, const char *task)
{
    set_text(&options->coordinator, task);
}

void varden_server_options_set_state_dir(varden_server_options *options, const char *folder)
{
    set_text(&options->state_dir, folder);
}

void varden_server_options_set_snapshot_period(varden_server_options *options, int64_t milliseconds,
                                               int64_t steps)
{
    options->settings.server.snapshot_ms = milliseconds;
    options->settings.server.snapshot_steps = steps;
}

void varden_server_options_set_tls(varden_server_options *options, const char *folder)
{
    set_text(&options->tls, folder);
}

void varden_server_options_set_insecure(varden_server_options *options, bool insecure)
{
    options->settings.server.insecure = insecure;
}

void varden_server_options_set_file_root(varden_server_options *options, const char *folder)
{
    set_text(&options->file_root, folder);
}

void varden_server_options_set_memory_limit(varden_server_options *options, uint64_t bytes)
{
    options->settings.server.memory_limit = bytes;
}

void varden_server_options_set_advertise(varden_server_options *options, const char *address)
{
    set_text(&options->advertise, address);
}

void varden_server_options_set_peer_timeout(varden_server_options *options, int64_t milliseconds)
{
    options->settings.server.peer_timeout_ms = milliseconds;
}

void varden_server_options_set_exit_when_done(varden_server_options *options, bool exits)
{
    options->settings.server.exits_when_done = exits;
}

static vd_code start_task(const vd_task_settings *settings, vd_cluster *cluster, int member,
                          int coordinator, const char *listen, vd_task **out, vd_error *err)
{
    if (settings->threads < 0 || settings->threads > MAX_THREADS)
        return vd_fail(err, VD_INVALID_ARGUMENT, "the number of threads must be from 0 to %d",
                       MAX_THREADS);
    if (settings->cpu_devices < 1 || settings->cpu_devices > MAX_CPU_DEVICES)
        return vd_fail(err, VD_INVALID_ARGUMENT, "the number of CPU devices must be from 1 to %d",
                       MAX_CPU_DEVICES);
    if (listen && !vd_is_address(listen))
        return vd_fail(err, VD_INVALID_ARGUMENT, "the address '%s' is not HOST:PORT", listen);
    const vd_server_settings *server = &settings->server;
    if (server->advertise && !vd_is_address(server->advertise))
        return vd_fail(err, VD_INVALID_ARGUMENT, "the address '%s' is not HOST:PORT",
                       server->advertise);
    const int64_t longest = INT64_MAX / VD_MILLISECOND / 4;
    if (server->snapshot_ms < 0 || server->snapshot_ms > longest || server->snapshot_steps < 0 ||
        server->peer_timeout_ms < 0 || server->peer_timeout_ms > longest)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "a snapshot period or peer timeout is negative, or over 70 years");
    vd_task_config config = {
        cluster, member, coordinator, settings->seed, settings->threads, settings->cpu_devices,
        *server};
    return vd_task_start(&config, listen, out, err);
}

vd_code vd_start_lone_task(const vd_task_settings *settings, const char *listen, vd_task **out,
                           vd_error *err)
{
    vd_cluster *cluster = vd_cluster_new();
    vd_code rc = vd_cluster_add(cluster, "localhost", 0, "", err);
    if (rc == VD_OK)
        rc = start_task(settings, cluster, 0, 0, listen, out, err);
    vd_unref(cluster);
    return rc;
}

static vd_code find_member(const vd_cluster *cluster, const char *job, int task, int *member,
                           vd_error *err)
{
    const vd_member *members = cluster->members.items;
    int count, first = vd_cluster_job(cluster, job, &count);
    for (*member = first; *member < first + count; ++*member)
        if (members[*member].name.task == task)
            return VD_OK;
    if (count)
        return vd_fail(err, VD_INVALID_ARGUMENT, "job '%s' has no task %d; its last is %d", job,
                       task, members[first + count - 1].name.task);
    vd_error_set(err, VD_INVALID_ARGUMENT, "the cluster has no job '%s'; its jobs are", job);
    for (size_t m = 0; m < cluster->members.count; m++)
        if (m == 0 || strcmp(members[m].name.job, members[m - 1].name.job) != 0)
            vd_error_append(err, "%s %s", m ? "," : "", members[m].name.job);
    return VD_INVALID_ARGUMENT;
}

static vd_code find_coordinator(const vd_cluster *cluster, const char *text, int *member,
                                vd_error *err)
{
    *member = vd_cluster_coordinator(cluster);
    if (!text)
        return VD_OK;
    vd_device_name name;
    VD_TRY(vd_device_parse(text, &name, err));
    return find_member(cluster, name.job, VD_MAX(name.task, 0), member, err);
}

static const char *keep_text(varden_server *server, const char *text)
{
    return text ? vd_arena_strdup(server->texts, text) : NULL;
}

static vd_code start_server(varden_server *server, const varden_server_options *options,
                            const vd_cluster_config *config, vd_error *err)
{
    const char *listen = options->listen ? options->listen : options->advertise;
    vd_task_settings settings = options->settings;
    settings.server.state_dir = keep_text(server, options->state_dir);
    settings.server.tls = keep_text(server, options->tls);
    settings.server.file_root = keep_text(server, options->file_root);
    settings.server.advertise = keep_text(server, options->advertise);
    if (!config->cluster || config->cluster->members.count == 0) {
        if (options->job && (strcmp(options->job, "localhost") != 0 || options->task != 0))
            return vd_fail(err, VD_INVALID_ARGUMENT, "task %d of job '%s' needs a cluster",
                           options->task, options->job);
        listen = listen ? listen : "127.0.0.1:0";
        VD_TRY(vd_start_lone_task(&settings, listen, &server->task, err));
    } else {
        int member = 0, coordinator;
        if (options->job || config->job[0])
            VD_TRY(find_member(config->cluster, options->job ? options->job : config->job,
                               options->job ? options->task : VD_MAX(config->task, 0), &member,
                               err));
        else if (config->cluster->members.count > 1)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "nothing says which of the cluster's tasks this is");
        VD_TRY(vd_error_wrap(
            err, find_coordinator(config->cluster, options->coordinator, &coordinator, err),
            "the coordinator"));
        if (!listen)
            listen = config->cluster->members.items[member].address;
        VD_TRY(start_task(&settings, config->cluster, member, coordinator, listen, &server->task,
                          err));
    }
    server->target = vd_format("grpc://%.*s:%d", (int)(strrchr(listen, ':') - listen), listen,
                               server->task->port);
    return VD_OK;
}

vd_code vd_server_serve_metrics(varden_server *server, const char *address, bool for_cluster,
                                const char **url, vd_error *err)
{
    const vd_task_config *config = &server->task->worker->config;
    *url = NULL;
    if (for_cluster && config->member != config->coordinator)
        return VD_OK;
    VD_TRY(vd_metrics_start(server->task, address, for_cluster, &server->metrics, err));
    *url = vd_metrics_url(server->metrics);
    return VD_OK;
}

varden_server *varden_server_start(const varden_server_options *options, varden_status *status)
{
    const varden_server_options defaults = {.settings = default_settings};
    if (!options)
        options = &defaults;
    vd_error err;
    vd_cluster_config config = {0};
    vd_code rc = options->cluster ? vd_cluster_parse_json(options->cluster,
                                                          strlen(options->cluster), &config, &err)
                                  : VD_OK;
    varden_server *server = VD_NEW(varden_server);
    server->texts = vd_arena_new();
    if (rc == VD_OK)
        rc = start_server(server, options, &config, &err);
    if (rc == VD_OK && options->metrics)
        rc = vd_metrics_start(server->task, options->metrics, false, &server->metrics, &err);
    vd_unref(config.cluster);
    if (vd_api_report(status, rc, &err) == VARDEN_OK)
        return server;
    varden_server_free(server);
    return NULL;
}

const char *varden_server_target(const varden_server *server)
{
    return server->target;
}

void varden_server_free(varden_server *server)
{
    if (!server)
        return;
    vd_metrics_stop(server->metrics);
    vd_task_free(server->task);
    free(server->target);
    vd_unref(server->texts);
    free(server);
}
