#include "api/session_backend.h"

#include "master/step.h"

typedef struct {
    vd_backend base;
    vd_task *owned_task;
    vd_session *session;
    vd_patience patience;
    Tensorflow__ConfigProto config;
} local_backend;

static vd_code extend(vd_backend *b, Tensorflow__GraphDef *def, vd_arena *owner, vd_error *err)
{
    return vd_session_extend(((local_backend *)b)->session, def, owner, NULL, err);
}

static vd_code run(vd_backend *b, const vd_step_spec *spec, vd_tensor *const *feeds,
                   vd_tensor **results, vd_error *err)
{
    local_backend *local = (local_backend *)b;
    if (local->session->closed)
        return vd_fail(err, VD_ABORTED, "Session %s is not found.", local->session->handle);
    return vd_session_run_traced(local->session, spec, feeds, results, &local->patience, b->trace,
                                 err);
}

static vd_code initialize(vd_backend *b, Varden__V1__InitializeRequest *request,
                          Varden__V1__InitializeResponse *response, vd_error *err)
{
    local_backend *local = (local_backend *)b;
    return vd_session_initialize(local->session, request, &local->patience, response, err);
}

static vd_code list_devices(vd_backend *b, vd_arena *arena, Tensorflow__DeviceAttributes ***devices,
                            size_t *count, vd_error *err)
{
    local_backend *local = (local_backend *)b;
    return vd_session_devices(local->session, &local->patience, arena, devices, count, err);
}

static vd_code reset(vd_backend *b, char **containers, size_t count, vd_error *err)
{
    local_backend *local = (local_backend *)b;
    vd_patience patience = vd_patience_within(local->patience, local->session->timeout_ms);
    return vd_master_reset(local->session->master, containers, count, NULL, 0, &patience, err);
}

static vd_code snapshot(vd_backend *b, vd_error *err)
{
    local_backend *local = (local_backend *)b;
    vd_patience patience = vd_patience_within(local->patience, local->session->timeout_ms);
    Varden__V1__SnapshotResponse response;
    return vd_coordinator_snapshot(local->session->master->coordinator, &patience, &response, err);
}

static void close_session(vd_session *session)
{
    vd_session *published;
    vd_error err;
    /* A reset may have closed it already. */
    if (vd_master_find(session->master, session->handle, true, &published, &err) == VD_OK) {
        vd_session_close(published);
        vd_unref(published);
    }
    vd_unref(session);
}

static vd_code open_session(vd_master *master, const Tensorflow__ConfigProto *config,
                            vd_session **out, vd_error *err)
{
    VD_TRY(vd_session_new(master, config, "", NULL, out, err));
    vd_code rc = vd_master_publish(master, *out, err);
    if (rc != VD_OK) {
        vd_session_close(*out);
        vd_unref(*out);
    }
    return rc;
}

static vd_code renew(vd_backend *b, int64_t timeout_ms, vd_error *err)
{
    (void)timeout_ms;
    local_backend *local = (local_backend *)b;
    vd_session *fresh;
    VD_TRY(open_session(local->session->master, &local->config, &fresh, err));
    close_session(local->session);
    local->session = fresh;
    return VD_OK;
}

static void free_backend(vd_backend *b)
{
    local_backend *local = (local_backend *)b;
    close_session(local->session);
    vd_task_free(local->owned_task);
    free(local);
}

vd_code vd_local_backend(vd_task *task, bool owned, const Tensorflow__ConfigProto *config,
                         vd_backend **out, vd_error *err)
{
    vd_session *session;
    vd_code rc = open_session(task->master, config, &session, err);
    if (rc != VD_OK) {
        vd_task_free(owned ? task : NULL);
        return rc;
    }
    local_backend *local = VD_NEW(local_backend);
    *local = (local_backend){{extend, run, initialize, snapshot, renew, list_devices, reset,
                              free_backend, task->worker->self->text},
                             owned ? task : NULL,
                             session,
                             {task->worker->self->text, VD_NEVER, .waits = &task->worker->waits},
                             *config};
    *out = &local->base;
    return VD_OK;
}
