#include "api/session_backend.h"

#include "master/step.h"

typedef struct {
    vd_backend base;
    vd_task *owned_task;
    vd_session *session;
    vd_patience patience;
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
    return vd_session_run(local->session, spec, feeds, results, &local->patience, err);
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

static void free_backend(vd_backend *b)
{
    local_backend *local = (local_backend *)b;
    vd_session *published;
    vd_error err;
    /* A reset may have closed it already. */
    if (vd_master_find(local->session->master, local->session->handle, true, &published, &err) ==
        VD_OK) {
        vd_session_close(published);
        vd_unref(published);
    }
    vd_unref(local->session);
    vd_task_free(local->owned_task);
    free(local);
}

vd_code vd_local_backend(vd_task *task, bool owned, const Tensorflow__ConfigProto *config,
                         vd_backend **out, vd_error *err)
{
    vd_session *session;
    vd_code rc = vd_session_new(task->master, config, "", NULL, &session, err);
    if (rc == VD_OK && (rc = vd_master_publish(task->master, session, err)) != VD_OK) {
        vd_session_close(session);
        vd_unref(session);
    }
    if (rc != VD_OK) {
        vd_task_free(owned ? task : NULL);
        return rc;
    }
    local_backend *local = VD_NEW(local_backend);
    *local = (local_backend){{extend, run, initialize, list_devices, reset, free_backend},
                             owned ? task : NULL,
                             session,
                             {task->worker->self->text, VD_NEVER, .waits = &task->worker->waits}};
    *out = &local->base;
    return VD_OK;
}
