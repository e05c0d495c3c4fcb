#include "api/internal.h"
#include "api/monitoring.h"
#include "api/server.h"
#include "api/session_backend.h"
#include "common/graph/graph_def.h"
#include "common/rpc/watch.h"

struct varden_session_options {
    bool soft_placement;
    int64_t timeout_ms;
    int64_t peer_timeout_ms; /* 0 for the default, and negative for none. */
    char *tls;
    vd_task_settings settings;
};

struct varden_session {
    varden_graph *graph;
    vd_backend *backend;
    pthread_mutex_t mutex;
    size_t nodes_sent; /* Under the mutex. */
};

varden_session_options *varden_session_options_new(void)
{
    varden_session_options *options = VD_NEW(varden_session_options);
    options->settings = VD_DEFAULT_TASK_SETTINGS;
    return options;
}

void varden_session_options_free(varden_session_options *options)
{
    if (options)
        free(options->tls);
    free(options);
}

void varden_session_options_set_soft_placement(varden_session_options *options, bool soft)
{
    options->soft_placement = soft;
}

void varden_session_options_set_timeout(varden_session_options *options, int64_t milliseconds)
{
    options->timeout_ms = milliseconds;
}

void varden_session_options_set_tls(varden_session_options *options, const char *folder)
{
    free(options->tls);
    options->tls = folder ? vd_strdup(folder) : NULL;
}

const char *vd_session_options_tls(const varden_session_options *options)
{
    return options ? options->tls : NULL;
}

void varden_session_options_set_peer_timeout(varden_session_options *options, int64_t milliseconds)
{
    options->peer_timeout_ms = milliseconds > 0 ? VD_MIN(milliseconds, INT32_MAX) : -1;
}

static vd_time peer_timeout_of(const varden_session_options *options)
{
    return options->peer_timeout_ms ? VD_MAX(options->peer_timeout_ms, 0) * VD_MILLISECOND
                                    : VD_DEFAULT_PEER_TIMEOUT;
}

void varden_session_options_set_seed(varden_session_options *options, uint64_t seed)
{
    options->settings.seed = seed;
}

void varden_session_options_set_threads(varden_session_options *options, int threads)
{
    options->settings.threads = threads;
}

void varden_session_options_set_cpu_devices(varden_session_options *options, int count)
{
    options->settings.cpu_devices = count;
}

static vd_code open_backend(const char *target, varden_server *server,
                            const varden_session_options *options, vd_backend **out, vd_error *err)
{
    Tensorflow__ConfigProto config = TENSORFLOW__CONFIG_PROTO__INIT;
    config.allow_soft_placement = options->soft_placement;
    config.operation_timeout_in_ms = options->timeout_ms;
    if (server)
        return vd_local_backend(server->task, false, &config, out, err);
    if (!target)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A session needs a target or a server");
    if (target[0])
        return vd_remote_backend(target, options->tls, peer_timeout_of(options), &config, out, err);
    vd_task *task;
    VD_TRY(vd_start_lone_task(&options->settings, NULL, &task, err));
    return vd_local_backend(task, true, &config, out, err);
}

static varden_session *new_session(varden_graph *graph, const char *target, varden_server *server,
                                   const varden_session_options *options, varden_status *status)
{
    const varden_session_options defaults = {.settings = VD_DEFAULT_TASK_SETTINGS};
    vd_error err;
    vd_backend *backend = NULL;
    vd_code rc = vd_api_graph_error(graph, &err);
    if (rc == VD_OK)
        rc = open_backend(target, server, options ? options : &defaults, &backend, &err);
    if (vd_api_report(status, rc, &err) != VARDEN_OK)
        return NULL;
    varden_session *session = VD_NEW(varden_session);
    session->graph = graph;
    session->backend = backend;
    pthread_mutex_init(&session->mutex, NULL);
    return session;
}

varden_session *varden_session_new(varden_graph *graph, const char *target,
                                   const varden_session_options *options, varden_status *status)
{
    return new_session(graph, target, NULL, options, status);
}

varden_session *varden_session_new_on(varden_graph *graph, varden_server *server,
                                      const varden_session_options *options, varden_status *status)
{
    return new_session(graph, NULL, server, options, status);
}

void varden_session_free(varden_session *session)
{
    if (!session)
        return;
    session->backend->free(session->backend);
    pthread_mutex_destroy(&session->mutex);
    free(session);
}

void vd_session_trace(varden_session *session, vd_trace *trace)
{
    session->backend->trace = trace;
}

vd_backend *vd_session_backend(const varden_session *session)
{
    return session->backend;
}

varden_graph *vd_session_graph(const varden_session *session)
{
    return session->graph;
}

vd_code vd_api_renew(varden_session *session, int64_t timeout_ms, vd_error *err)
{
    VD_TRY(session->backend->renew(session->backend, timeout_ms, err));
    session->nodes_sent = 0;
    return VD_OK;
}

static vd_code send_new_nodes(varden_session *session, vd_error *err)
{
    const varden_graph *graph = session->graph;
    VD_TRY(vd_api_graph_error(graph, err));
    vd_code rc = VD_OK;
    pthread_mutex_lock(&session->mutex);
    if (session->nodes_sent < graph->complete) {
        vd_arena *arena = vd_arena_new();
        Tensorflow__GraphDef *def = vd_graph_export(graph->nodes, session->nodes_sent, arena);
        def->n_node = graph->complete - session->nodes_sent;
        rc = session->backend->extend(session->backend, def, arena, err);
        if (rc == VD_OK)
            session->nodes_sent = graph->complete;
        vd_unref(arena);
    }
    pthread_mutex_unlock(&session->mutex);
    return rc;
}

static vd_code name_outputs(const varden_graph *graph, varden_output *const *outputs, size_t count,
                            const char *use, const char **names, vd_error *err)
{
    for (size_t i = 0; i < count; i++) {
        VD_TRY(vd_api_check_reachable(graph, varden_output_op(outputs[i]), use, err));
        names[i] = outputs[i]->name;
    }
    return VD_OK;
}

static vd_code name_targets(const varden_graph *graph, varden_op *const *targets, size_t count,
                            const char **names, vd_error *err)
{
    for (size_t i = 0; i < count; i++) {
        VD_TRY(vd_api_check_reachable(graph, targets[i], "runnable", err));
        names[i] = targets[i]->node->name;
    }
    return VD_OK;
}

static vd_code check_feeds(varden_output *const *feeds, vd_tensor *const *values, size_t count,
                           vd_error *err)
{
    for (size_t i = 0; i < count; i++) {
        const varden_output *feed = feeds[i];
        const vd_tensor *value = values[i];
        if (!value)
            return vd_fail(err, VD_INVALID_ARGUMENT, "The value fed to '%s' is NULL", feed->name);
        if ((feed->dtype != VD_NO_TYPE && value->dtype != feed->dtype) ||
            !vd_shape_merge(&value->shape, &feed->shape, NULL))
            return vd_fail(err, VD_INVALID_ARGUMENT, "Cannot feed %s %s to '%s', which is %s %s",
                           vd_dtype_name(value->dtype), VD_SHAPE_TEXT(&value->shape), feed->name,
                           vd_dtype_name(feed->dtype), VD_SHAPE_TEXT(&feed->shape));
    }
    return VD_OK;
}

varden_code varden_session_run(varden_session *session, size_t feed_count,
                               varden_output *const *feeds, varden_tensor *const *values,
                               size_t fetch_count, varden_output *const *fetches,
                               varden_tensor **results, size_t target_count,
                               varden_op *const *targets, varden_status *status)
{
    const varden_graph *graph = session->graph;
    const char **feed_names = vd_alloc(feed_count + fetch_count + target_count, sizeof(char *));
    const char **fetch_names = feed_names + feed_count, **target_names = fetch_names + fetch_count;
    vd_step_spec spec = {
        {feed_names, feed_count}, {fetch_names, fetch_count}, {target_names, target_count}};
    for (size_t i = 0; i < fetch_count; i++)
        results[i] = NULL;

    vd_error err;
    vd_code rc = send_new_nodes(session, &err);
    if (rc == VD_OK)
        rc = name_outputs(graph, feeds, feed_count, "feedable", feed_names, &err);
    if (rc == VD_OK)
        rc = name_outputs(graph, fetches, fetch_count, "fetchable", fetch_names, &err);
    if (rc == VD_OK)
        rc = name_targets(graph, targets, target_count, target_names, &err);
    if (rc == VD_OK)
        rc = check_feeds(feeds, (vd_tensor *const *)values, feed_count, &err);
    if (rc == VD_OK)
        rc = session->backend->run(session->backend, &spec, (vd_tensor *const *)values,
                                   (vd_tensor **)results, &err);
    free(feed_names);
    return vd_api_report(status, rc, &err);
}

vd_code vd_api_initialize(varden_session *session, vd_initialization *job, vd_error *err)
{
    const vd_outputs *globals = vd_api_collection(session->graph, VARDEN_GLOBAL_VARIABLES);
    Varden__V1__InitializeRequest request = VARDEN__V1__INITIALIZE_REQUEST__INIT;
    Varden__V1__InitializeResponse response = VARDEN__V1__INITIALIZE_RESPONSE__INIT;
    size_t leaves = 0;
    for (size_t i = 0; i < globals->count; i++)
        leaves += (size_t)vd_leaf_count(globals->items[i]->variable);
    request.is_initialized = vd_alloc(leaves, sizeof(char *));
    request.initializers = vd_alloc(leaves, sizeof(char *));
    request.epoch = job->epoch;
    request.step = job->step;
    request.timeout_ms = job->timeout_ms;
    vd_code rc = send_new_nodes(session, err);
    for (size_t i = 0; rc == VD_OK && i < globals->count; i++) {
        const vd_variable *variable = globals->items[i]->variable;
        for (int k = 0; variable->initializer && k < vd_leaf_count(variable); k++) {
            const vd_variable *leaf = vd_leaf(variable, k);
            request.is_initialized[request.n_is_initialized++] = (char *)leaf->is_initialized->name;
            request.initializers[request.n_initializers++] = (char *)leaf->initializer->node->name;
        }
    }
    if (rc == VD_OK)
        rc = session->backend->initialize(session->backend, &request, &response, err);
    if (rc == VD_OK)
        *job = (vd_initialization){response.epoch, .lost = response.lost,
                                   .ran = response.initialized > 0};
    free(request.is_initialized);
    free(request.initializers);
    return rc;
}

varden_code varden_session_initialize(varden_session *session, bool *ran, varden_status *status)
{
    vd_initialization job = {0};
    vd_error err;
    vd_code rc = vd_api_initialize(session, &job, &err);
    if (ran)
        *ran = job.ran;
    return vd_api_report(status, rc, &err);
}

varden_code varden_session_snapshot(varden_session *session, varden_status *status)
{
    vd_error err;
    return vd_api_report(status, session->backend->snapshot(session->backend, &err), &err);
}

varden_tensor *varden_session_devices(varden_session *session, varden_status *status)
{
    vd_arena *arena = vd_arena_new();
    Tensorflow__DeviceAttributes **devices;
    size_t count;
    vd_tensor *names = NULL;
    vd_error err;
    vd_code rc = session->backend->devices(session->backend, arena, &devices, &count, &err);
    if (rc == VD_OK)
        rc = vd_tensor_new(NULL, VD_STRING, VD_SHAPE((int64_t)count), &names, &err);
    for (size_t i = 0; rc == VD_OK && i < count; i++)
        vd_string_set((vd_string *)names->data + i, devices[i]->name, strlen(devices[i]->name));
    vd_unref(arena);
    vd_api_report(status, rc, &err);
    return vd_public_tensor(names);
}

varden_code varden_session_reset(varden_session *session, size_t container_count,
                                 const char *const *containers, varden_status *status)
{
    vd_error err;
    vd_code rc =
        session->backend->reset(session->backend, (char **)containers, container_count, &err);
    return vd_api_report(status, rc, &err);
}
