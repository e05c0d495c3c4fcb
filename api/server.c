#include "api/server.h"

#include "api/internal.h"
#include "common/cluster_json.h"

enum { MAX_THREADS = 1024, MAX_CPU_DEVICES = 64 };

struct varden_server_options {
    char *cluster, *job, *listen, *coordinator;
    int task;
    vd_task_settings settings;
};

varden_server_options *varden_server_options_new(void)
{
    varden_server_options *options = VD_NEW(varden_server_options);
    options->settings = VD_DEFAULT_TASK_SETTINGS;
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
    vd_task_config config = {
        cluster, member, coordinator, settings->seed, settings->threads, settings->cpu_devices};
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

static vd_code start_server(varden_server *server, const varden_server_options *options,
                            const vd_cluster_config *config, vd_error *err)
{
    const char *listen = options->listen;
    if (!config->cluster || config->cluster->members.count == 0) {
        if (options->job && (strcmp(options->job, "localhost") != 0 || options->task != 0))
            return vd_fail(err, VD_INVALID_ARGUMENT, "task %d of job '%s' needs a cluster",
                           options->task, options->job);
        listen = listen ? listen : "127.0.0.1:0";
        VD_TRY(vd_start_lone_task(&options->settings, listen, &server->task, err));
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
        VD_TRY(start_task(&options->settings, config->cluster, member, coordinator, listen,
                          &server->task, err));
    }
    server->target = vd_format("grpc://%.*s:%d", (int)(strrchr(listen, ':') - listen), listen,
                               server->task->port);
    return VD_OK;
}

varden_server *varden_server_start(const varden_server_options *options, varden_status *status)
{
    const varden_server_options defaults = {.settings = VD_DEFAULT_TASK_SETTINGS};
    if (!options)
        options = &defaults;
    vd_error err;
    vd_cluster_config config = {0};
    vd_code rc = options->cluster ? vd_cluster_parse_json(options->cluster,
                                                          strlen(options->cluster), &config, &err)
                                  : VD_OK;
    varden_server *server = VD_NEW(varden_server);
    if (rc == VD_OK)
        rc = start_server(server, options, &config, &err);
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
    vd_task_free(server->task);
    free(server->target);
    free(server);
}
