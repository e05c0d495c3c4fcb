#include "worker/services.h"

#include <inttypes.h>

#include "common/graph/graph_def.h"
#include "common/rpc/service_row.h"
#include "common/wire/cluster_def.h"
#include "common/wire/unpack.h"

/* What TensorFlow reports for a CPU. Nothing enforces it. */
enum { NOMINAL_MEMORY = 256 << 20 };

Tensorflow__GetStatusResponse *vd_worker_status(const vd_worker *worker, vd_arena *arena)
{
    Tensorflow__GetStatusResponse *status =
        vd_message_new(arena, &tensorflow__get_status_response__descriptor);
    status->n_device_attributes = (size_t)worker->config.cpu_devices;
    status->device_attributes = vd_messages_new(arena, &tensorflow__device_attributes__descriptor,
                                                status->n_device_attributes);
    for (size_t i = 0; i < status->n_device_attributes; i++) {
        Tensorflow__DeviceAttributes *device = status->device_attributes[i];
        device->name = vd_arena_format(arena, "%s/device:CPU:%zu", worker->self->text, i);
        device->device_type = "CPU";
        device->memory_limit = NOMINAL_MEMORY;
        device->incarnation = worker->incarnation;
        device->physical_device_desc = VD_DEVICE_DESCRIPTION;
        device->xla_global_id = -1;
    }
    return status;
}

static vd_code get_status(vd_exchange *x)
{
    x->response = vd_worker_status(x->context, x->arena);
    return VD_OK;
}

static vd_code adopt_cluster(vd_exchange *x, const Tensorflow__ServerDef *server,
                             vd_cluster **cluster, int *member)
{
    VD_TRY(vd_cluster_from_def(x->arena, server->cluster, cluster, x->err));
    vd_device_name name;
    const char *text =
        vd_arena_format(x->arena, "/job:%s/task:%d", server->job_name, server->task_index);
    VD_TRY(vd_device_parse(text, &name, x->err));
    *member = vd_cluster_find(*cluster, &name);
    if (*member < 0)
        return vd_fail(x->err, VD_INVALID_ARGUMENT, "The session's cluster has no %s", text);
    return VD_OK;
}

static vd_code create_session(vd_exchange *x)
{
    vd_worker *worker = x->context;
    const Tensorflow__CreateWorkerSessionRequest *request = x->request;
    if (!request->session_handle[0])
        return vd_fail(x->err, VD_INVALID_ARGUMENT, "Session must be non-empty.");
    VD_TRY(vd_worker_check_session_room(worker, x->err));
    if (vd_worker_is_retired(worker, (uint64_t)request->master_incarnation))
        return vd_fail(x->err, VD_FAILED_PRECONDITION,
                       "%s refuses this %s: another process has taken its name", worker->self->text,
                       request->master_task);
    vd_cluster *cluster = worker->config.cluster;
    int member = worker->config.member;
    const Tensorflow__ServerDef *server = request->server_def;
    if (server && server->cluster && server->cluster->n_job)
        VD_TRY(adopt_cluster(x, server, &cluster, &member));
    vd_worker_add_session(
        worker, request->session_handle,
        vd_worker_session_new(&worker->env, cluster, member, request->isolate_session_state,
                              request->master_task, (uint64_t)request->master_incarnation));
    return VD_OK;
}

static vd_code delete_session(vd_exchange *x)
{
    const Tensorflow__DeleteWorkerSessionRequest *request = x->request;
    vd_worker_delete_session(x->context, request->session_handle);
    return VD_OK;
}

static vd_code register_graph(vd_exchange *x)
{
    const Tensorflow__RegisterGraphRequest *request = x->request;
    vd_graph *graph = vd_graph_new();
    vd_code rc = vd_graph_import(graph, request->graph_def, x->arena, x->err);
    if (rc != VD_OK) {
        vd_graph_free(graph);
        return rc;
    }
    const char *session = request->create_worker_session_called ? request->session_handle : "";
    uint64_t id;
    VD_TRY(vd_worker_register(x->context, session, graph, &id, x->err));
    ((Tensorflow__RegisterGraphResponse *)x->response)->graph_handle =
        vd_arena_format(x->arena, "%016" PRIx64, id);
    return VD_OK;
}

static vd_code deregister_graph(vd_exchange *x)
{
    const Tensorflow__DeregisterGraphRequest *request = x->request;
    vd_worker_deregister(x->context, vd_graph_handle_id(request->graph_handle));
    return VD_OK;
}

static vd_code cleanup_graph(vd_exchange *x)
{
    const Tensorflow__CleanupGraphRequest *request = x->request;
    vd_worker_close_step(x->context, (uint64_t)request->step_id);
    return VD_OK;
}

static vd_code cleanup_all(vd_exchange *x)
{
    const Tensorflow__CleanupAllRequest *request = x->request;
    vd_worker_clear(x->context, request->container, request->n_container);
    return VD_OK;
}

/* Logging collects RPC timings, of which we keep none, and we never ask for MarkRecvFinished. */
static void acknowledge(void *context, vd_request *request)
{
    (void)context;
    vd_request_reply(request, &(vd_rope){0});
}

#define ROW(method, type, ...)                                                                     \
    VD_SERVICE_ROW(VD_WORKER_METHOD(method), tensorflow__##type, __VA_ARGS__)

void vd_add_worker_service(vd_services *services, vd_worker *worker)
{
    static const vd_service_row rows[] = {
        ROW("GetStatus", get_status, get_status, .is_brief = true),
        ROW("CreateWorkerSession", create_worker_session, create_session),
        ROW("DeleteWorkerSession", delete_worker_session, delete_session),
        ROW("RegisterGraph", register_graph, register_graph),
        ROW("DeregisterGraph", deregister_graph, deregister_graph),
        ROW("CleanupGraph", cleanup_graph, cleanup_graph, .is_brief = true),
        ROW("CleanupAll", cleanup_all, cleanup_all),
        {VD_WORKER_METHOD("RunGraph"), .raw = vd_serve_run_graph},
        {VD_WORKER_METHOD("RecvTensor"), .raw = vd_serve_recv_tensor},
        {VD_WORKER_METHOD("Logging"), .raw = acknowledge},
        {VD_WORKER_METHOD("MarkRecvFinished"), .raw = acknowledge},
    };
    vd_services_add(services, rows, VD_COUNT(rows), worker);
}
