/* A client of tensorflow.MasterService, so the master may be a stock TensorFlow task too. */
#include "api/session_backend.h"

#include "common/hash.h"
#include "common/rpc/watch.h"
#include "common/wire/tensor_message.h"
#include "proto/tensorflow/master.pb-c.h"

/* The master enforces the timeout, and says why it struck. This is for one that is frozen. */
enum { EXTRA_WAIT_MS = 1000, FAREWELL_MS = 3000 };

typedef struct {
    vd_backend base;
    vd_arena *arena;
    vd_rpc *rpc;
    vd_buffers *buffers;
    vd_callee master;
    char *target, *handle;
    Tensorflow__ConfigProto config;
    int64_t version, timeout_ms;
    atomic_ullong request_id;
} remote_backend;

static vd_patience patience_of(const remote_backend *remote)
{
    int64_t limit = VD_MIN(remote->timeout_ms, INT64_MAX - EXTRA_WAIT_MS);
    return (vd_patience){"client", vd_deadline_in(limit > 0 ? limit + EXTRA_WAIT_MS : 0)};
}

static vd_code ask(const remote_backend *remote, const char *path, const void *request,
                   vd_arena *arena, const ProtobufCMessageDescriptor *type, void *response,
                   vd_error *err)
{
    vd_patience patience = patience_of(remote);
    return vd_ask(&remote->master, path, request, &patience, arena, type, response, err);
}

static vd_code extend(vd_backend *b, Tensorflow__GraphDef *def, vd_arena *owner, vd_error *err)
{
    remote_backend *remote = (remote_backend *)b;
    Tensorflow__ExtendSessionRequest request = TENSORFLOW__EXTEND_SESSION_REQUEST__INIT;
    request.session_handle = remote->handle;
    request.graph_def = def;
    request.current_graph_version = remote->version;
    Tensorflow__ExtendSessionResponse *response;
    VD_TRY(ask(remote, VD_MASTER_METHOD("ExtendSession"), &request, owner,
               &tensorflow__extend_session_response__descriptor, &response, err));
    remote->version = response->new_graph_version;
    return VD_OK;
}

typedef struct {
    const remote_backend *remote;
    vd_names fetches;
    vd_tensor **results;
} step_reader;

/* A varden master keeps the order; a stock one may not, and answers a repeated fetch once. */
static vd_tensor *fetched(const vd_wire_tensors *tensors, size_t position, const char *name)
{
    for (size_t k = 0; k < tensors->count; k++) {
        size_t i = (position + k) % tensors->count;
        if (strcmp(tensors->names[i], name) == 0)
            return tensors->tensors[i];
    }
    return NULL;
}

static vd_code read_step(void *context, vd_reader bytes, vd_error *err)
{
    const step_reader *reader = context;
    vd_arena *arena = vd_arena_new();
    Tensorflow__RunStepResponse *response;
    vd_wire_tensors tensors;
    vd_code rc = vd_split_message(bytes, arena, reader->remote->buffers,
                                  &tensorflow__run_step_response__descriptor, "tensor", &response,
                                  &tensors, err);
    if (rc == VD_OK && response->status_code)
        rc = vd_fail(err, vd_code_from_wire(response->status_code), "%s",
                     response->status_error_message);
    for (size_t i = 0; rc == VD_OK && i < reader->fetches.count; i++)
        if (!(reader->results[i] = vd_ref(fetched(&tensors, i, reader->fetches.items[i]))))
            rc =
                vd_fail(err, VD_INTERNAL, "The master did not return %s", reader->fetches.items[i]);
    vd_unref(arena);
    return rc;
}

static vd_code run(vd_backend *b, const vd_step_spec *spec, vd_tensor *const *feeds,
                   vd_tensor **results, vd_error *err)
{
    remote_backend *remote = (remote_backend *)b;
    Tensorflow__RunOptions options = TENSORFLOW__RUN_OPTIONS__INIT;
    options.timeout_in_ms = remote->timeout_ms;
    Tensorflow__RunStepRequest request = TENSORFLOW__RUN_STEP_REQUEST__INIT;
    request.session_handle = remote->handle;
    request.options = &options;
    request.fetch = (char **)spec->fetches.items;
    request.n_fetch = spec->fetches.count;
    request.target = (char **)spec->targets.items;
    request.n_target = spec->targets.count;
    request.store_errors_in_response_body = true;
    request.request_id = (int64_t)atomic_fetch_add(&remote->request_id, 1);
    vd_wire_tensors fed = {spec->feeds.count, (vd_tensor **)feeds,
                           (const char **)spec->feeds.items};
    vd_rope rope = {0};
    VD_TRY(vd_join_message(&rope, &request, "feed", &fed, err));

    vd_patience patience = patience_of(remote);
    vd_code rc = vd_ask_with(&remote->master, VD_MASTER_METHOD("RunStep"), &rope, &patience,
                             read_step, &(step_reader){remote, spec->fetches, results}, err);
    for (size_t i = 0; rc != VD_OK && i < spec->fetches.count; i++) {
        vd_unref(results[i]);
        results[i] = NULL;
    }
    return rc;
}

static vd_code initialize(vd_backend *b, Varden__V1__InitializeRequest *request,
                          Varden__V1__InitializeResponse *response, vd_error *err)
{
    remote_backend *remote = (remote_backend *)b;
    request->session_handle = remote->handle;
    vd_arena *arena = vd_arena_new();
    Varden__V1__InitializeResponse *answer;
    vd_code rc = ask(remote, VD_COORDINATOR_METHOD("Initialize"), request, arena,
                     &varden__v1__initialize_response__descriptor, &answer, err);
    if (rc == VD_OK) {
        response->initialized = answer->initialized;
        response->epoch = answer->epoch;
        response->lost = answer->lost;
    } else if (rc == VD_UNIMPLEMENTED) {
        vd_error_wrap(err, rc, "asking %s to initialize, which only a varden task can",
                      remote->master.address);
    }
    vd_unref(arena);
    return rc;
}

static vd_code list_devices(vd_backend *b, vd_arena *arena, Tensorflow__DeviceAttributes ***devices,
                            size_t *count, vd_error *err)
{
    remote_backend *remote = (remote_backend *)b;
    Tensorflow__ListDevicesRequest request = TENSORFLOW__LIST_DEVICES_REQUEST__INIT;
    request.session_handle = remote->handle;
    Tensorflow__ListDevicesResponse *response;
    VD_TRY(ask(remote, VD_MASTER_METHOD("ListDevices"), &request, arena,
               &tensorflow__list_devices_response__descriptor, &response, err));
    *devices = response->local_device;
    *count = response->n_local_device;
    return VD_OK;
}

static vd_code reset(vd_backend *b, char **containers, size_t count, vd_error *err)
{
    Tensorflow__ResetRequest request = TENSORFLOW__RESET_REQUEST__INIT;
    request.container = containers;
    request.n_container = count;
    return ask((remote_backend *)b, VD_MASTER_METHOD("Reset"), &request, NULL, NULL, NULL, err);
}

static vd_code snapshot(vd_backend *b, vd_error *err)
{
    Varden__V1__SnapshotRequest request = VARDEN__V1__SNAPSHOT_REQUEST__INIT;
    return ask((remote_backend *)b, VD_COORDINATOR_METHOD("Snapshot"), &request, NULL, NULL, NULL,
               err);
}

static void close_session(remote_backend *remote)
{
    Tensorflow__CloseSessionRequest request = TENSORFLOW__CLOSE_SESSION_REQUEST__INIT;
    request.session_handle = remote->handle;
    vd_patience patience = {.deadline = vd_deadline_in(FAREWELL_MS)};
    vd_error err;
    /* A master that cannot close the session has lost it, or will displace it. */
    if (remote->handle)
        err.code = vd_ask(&remote->master, VD_MASTER_METHOD("CloseSession"), &request, &patience,
                          NULL, NULL, NULL, &err);
}

static vd_code renew(vd_backend *b, int64_t timeout_ms, vd_error *err)
{
    remote_backend *remote = (remote_backend *)b;
    Tensorflow__CreateSessionRequest request = TENSORFLOW__CREATE_SESSION_REQUEST__INIT;
    request.graph_def = &(Tensorflow__GraphDef)TENSORFLOW__GRAPH_DEF__INIT;
    request.config = &remote->config;
    request.target = remote->target;
    vd_callee master = remote->master;
    master.may_be_starting = true;
    vd_patience patience = vd_patience_within(patience_of(remote), timeout_ms);
    Tensorflow__CreateSessionResponse *response;
    VD_TRY(vd_ask(&master, VD_MASTER_METHOD("CreateSession"), &request, &patience, remote->arena,
                  &tensorflow__create_session_response__descriptor, &response, err));
    close_session(remote);
    remote->handle = response->session_handle;
    remote->version = response->graph_version;
    return VD_OK;
}

static void free_backend(vd_backend *b)
{
    remote_backend *remote = (remote_backend *)b;
    close_session(remote);
    vd_unref(remote->master.channel);
    vd_rpc_free(remote->rpc);
    vd_unref(remote->buffers);
    vd_unref(remote->arena);
    free(remote);
}

vd_code vd_remote_backend(const char *target, const char *tls, vd_time peer_timeout,
                          Tensorflow__ConfigProto *config, vd_backend **out, vd_error *err)
{
    const char *address;
    VD_TRY(vd_target_address(target, &address, err));
    vd_rpc *rpc;
    VD_TRY(vd_rpc_open(tls, &rpc, err));
    vd_rpc_set_peer_timeout(rpc, "client", peer_timeout);
    remote_backend *remote = VD_NEW(remote_backend);
    remote->base =
        (vd_backend){extend, run, initialize, snapshot, renew, list_devices, reset, free_backend};
    remote->arena = vd_arena_new();
    remote->rpc = rpc;
    remote->buffers = vd_buffers_new();
    remote->master = (vd_callee){vd_channel_new(remote->rpc, address), "the master",
                                 vd_arena_strdup(remote->arena, address)};
    remote->timeout_ms = config->operation_timeout_in_ms;
    remote->request_id = vd_random_id();

    remote->target = vd_arena_strdup(remote->arena, target);
    remote->config = *config;
    vd_code rc = renew(&remote->base, 0, err);
    if (rc != VD_OK) {
        free_backend(&remote->base);
        return rc;
    }
    *out = &remote->base;
    return VD_OK;
}
