#include "master/coordinator.h"

#include "common/rpc/service_row.h"
#include "common/wire/unpack.h"
#include "master/snapshot.h"

/* A capture fails if training starts, or a ps is slow, at just that moment. */
enum { CAPTURE_ATTEMPTS = 4 };

bool vd_is_coordinator(const vd_coordinator *coordinator)
{
    const vd_task_config *config = &coordinator->master->worker->config;
    return config->coordinator == config->member;
}

vd_coordinator *vd_coordinator_new(vd_master *master, vd_keeper *keeper)
{
    vd_coordinator *c = master->coordinator = VD_NEW(vd_coordinator);
    *c = (vd_coordinator){master, keeper, {PTHREAD_MUTEX_INITIALIZER}, {PTHREAD_MUTEX_INITIALIZER}};
    if (vd_is_coordinator(c) && master->worker->transport)
        c->steward = vd_steward_start(keeper, &c->snapshotting);
    return c;
}

void vd_coordinator_stop(vd_coordinator *coordinator)
{
    if (coordinator && coordinator->steward)
        vd_steward_stop(coordinator->steward);
}

void vd_coordinator_free(vd_coordinator *coordinator)
{
    if (coordinator && coordinator->steward)
        vd_steward_free(coordinator->steward);
    free(coordinator);
}

vd_code vd_ask_coordinator(const vd_coordinator *coordinator, const char *path, vd_exchange *x)
{
    vd_worker *worker = coordinator->master->worker;
    vd_callee callee = vd_transport_callee(
        worker->transport, &worker->config.cluster->members.items[worker->config.coordinator]);
    callee.name = vd_arena_format(x->arena, "the coordinator %s", callee.name);
    callee.may_be_starting = true;
    const ProtobufCMessageDescriptor *type = ((ProtobufCMessage *)x->response)->descriptor;
    void *answer;
    vd_code rc = vd_ask(&callee, path, x->request, &x->patience, x->arena, type, &answer, x->err);
    if (rc == VD_UNIMPLEMENTED)
        return vd_error_wrap(x->err, rc,
                             "asking %s (if that is a TensorFlow task, name a varden one "
                             "with --coordinator)",
                             callee.name);
    if (rc == VD_OK)
        memcpy(x->response, answer, type->sizeof_message);
    return rc;
}

vd_code vd_coordinator_roll_back(vd_coordinator *coordinator, vd_holders *inspected,
                                 vd_recovery_request request, Varden__V1__EpochRecord **record,
                                 vd_error *err)
{
    bool was_reset = false;
    VD_EACH_HOLDER (h, inspected)
        was_reset = was_reset || h->state->was_reset;
    if (coordinator->steward)
        request.step =
            VD_MAX(request.step, vd_steward_furthest(coordinator->steward, request.epoch));
    VD_TRY(vd_roll_back(inspected, &request, record, err));
    /* Until there is a newer snapshot, a restart would bring back what was thrown away. */
    if (coordinator->steward)
        vd_steward_wake(coordinator->steward, was_reset);
    return VD_OK;
}

static vd_holders all_holders(const vd_exchange *x)
{
    vd_holders holders = {((vd_coordinator *)x->context)->keeper, x->patience, true, x->arena};
    vd_holders_add_all(&holders);
    return holders;
}

static vd_code bring_together(vd_coordinator *c, vd_holders *holders,
                              const vd_recovery_request *request, Varden__V1__EpochRecord **record,
                              vd_error *err)
{
    VD_TRY(vd_holders_inspect(holders, err));
    if (vd_holders_keep_snapshots(holders))
        return vd_coordinator_roll_back(c, holders, *request, record, err);
    VD_TRY(vd_check_none_lost(holders, request, err));
    return vd_share_epoch(holders, record, err);
}

static vd_code recover(vd_exchange *x, vd_holders *holders, const vd_recovery_request *request,
                       Varden__V1__EpochRecord **record)
{
    vd_coordinator *c = x->context;
    VD_TRY(vd_turnstile_enter(&c->recovering, &x->patience, "another worker's initialization",
                              x->err));
    vd_code rc = bring_together(c, holders, request, record, x->err);
    vd_turnstile_leave(&c->recovering);
    return rc;
}

/* Two tasks that each take the other for the coordinator would pass a call back and forth. */
static vd_code pass_on(vd_exchange *x, const char *path, protobuf_c_boolean *is_passed_on)
{
    const vd_coordinator *c = x->context;
    if (*is_passed_on)
        return vd_fail(x->err, VD_FAILED_PRECONDITION,
                       "%s is not the coordinator: give every task the same cluster and "
                       "--coordinator",
                       c->master->worker->self->text);
    *is_passed_on = true;
    return vd_ask_coordinator(c, path, x);
}

static vd_code serve_recover(vd_exchange *x)
{
    Varden__V1__RecoverRequest *request = (Varden__V1__RecoverRequest *)x->request;
    if (!vd_is_coordinator(x->context))
        return pass_on(x, VD_COORDINATOR_METHOD("Recover"), &request->is_passed_on);
    vd_holders holders = all_holders(x);
    Varden__V1__EpochRecord *record = NULL;
    VD_TRY(recover(x, &holders,
                   &(vd_recovery_request){request->epoch, request->step, request->accepts_loss},
                   &record));
    Varden__V1__RecoverResponse *response = x->response;
    response->epoch = record->epoch;
    response->lost = record->lost;
    return VD_OK;
}

static vd_code capture_now(vd_holders *holders, vd_capture *capture, vd_error *err)
{
    for (int attempt = 1;; attempt++) {
        VD_TRY(vd_holders_inspect(holders, err));
        vd_code rc = vd_capture_cluster(holders, 0, 1, capture, err);
        if (rc == VD_OK && !capture->image)
            rc = vd_fail(err, VD_ABORTED, "Training began anew");
        if (rc != VD_ABORTED || attempt == CAPTURE_ATTEMPTS)
            return rc;
    }
}

/* `snapshot` is NULL to leave the images with the holders. */
static vd_code capture(vd_exchange *x, vd_capture *captured, uint64_t *snapshot)
{
    vd_coordinator *c = x->context;
    vd_holders holders = all_holders(x);
    Varden__V1__EpochRecord *record = NULL;
    VD_TRY(recover(x, &holders, &(vd_recovery_request){0}, &record));
    if (snapshot && !vd_holders_keep_snapshots(&holders))
        return VD_OK;
    holders.may_be_starting = false;
    VD_TRY(vd_turnstile_enter(&c->snapshotting, &x->patience, "another snapshot", x->err));
    vd_code rc = capture_now(&holders, captured, x->err);
    if (rc == VD_OK && snapshot)
        rc = vd_persist_cluster(&holders, captured, snapshot, x->err);
    vd_turnstile_leave(&c->snapshotting);
    return rc;
}

static vd_code serve_snapshot(vd_exchange *x)
{
    if (!vd_is_coordinator(x->context))
        return pass_on(x, VD_COORDINATOR_METHOD("Snapshot"),
                       &((Varden__V1__SnapshotRequest *)x->request)->is_passed_on);
    Varden__V1__SnapshotResponse *response = x->response;
    vd_capture captured = {0, -1};
    VD_TRY(capture(x, &captured, &response->id));
    response->step = captured.step;
    return VD_OK;
}

static vd_code serve_capture(vd_exchange *x)
{
    if (!vd_is_coordinator(x->context))
        return pass_on(x, VD_COORDINATOR_METHOD("Capture"),
                       &((Varden__V1__CaptureRequest *)x->request)->is_passed_on);
    Varden__V1__CaptureResponse *response = x->response;
    vd_capture captured;
    VD_TRY(capture(x, &captured, NULL));
    response->image = captured.image;
    response->step = captured.step;
    return VD_OK;
}

/* The responses hold only numbers, so they outlast the arena. */
static vd_code serve_here(vd_code (*serve)(vd_exchange *x), vd_exchange x)
{
    x.arena = vd_arena_new();
    vd_code rc = serve(&x);
    vd_unref(x.arena);
    return rc;
}

vd_code vd_coordinator_recover(vd_coordinator *coordinator,
                               const Varden__V1__RecoverRequest *request,
                               const vd_patience *patience, Varden__V1__RecoverResponse *response,
                               vd_error *err)
{
    Varden__V1__RecoverRequest own = *request;
    varden__v1__recover_response__init(response);
    return serve_here(serve_recover,
                      (vd_exchange){coordinator, NULL, &own, response, *patience, err});
}

vd_code vd_coordinator_snapshot(vd_coordinator *coordinator, const vd_patience *patience,
                                Varden__V1__SnapshotResponse *response, vd_error *err)
{
    Varden__V1__SnapshotRequest request = VARDEN__V1__SNAPSHOT_REQUEST__INIT;
    varden__v1__snapshot_response__init(response);
    return serve_here(serve_snapshot,
                      (vd_exchange){coordinator, NULL, &request, response, *patience, err});
}

#define ROW(method, type, serve)                                                                   \
    VD_SERVICE_ROW(VD_COORDINATOR_METHOD(method), varden__v1__##type, serve)

void vd_add_coordinator_service(vd_services *services, vd_coordinator *coordinator)
{
    static const vd_service_row rows[] = {
        ROW("Initialize", initialize, vd_serve_initialize), ROW("Recover", recover, serve_recover),
        ROW("Snapshot", snapshot, serve_snapshot), ROW("Capture", capture, serve_capture)};
    vd_services_add(services, rows, VD_COUNT(rows), coordinator);
}
