/* A session meets a task when a step first needs it, so the others need not be up. */
#include "master/session.h"

#include "common/wire/cluster_def.h"
#include "worker/services.h"

vd_callee vd_session_callee(const vd_session *session, int member)
{
    return vd_transport_callee(session->master->worker->transport,
                               &session->cluster->members.items[member]);
}

static vd_code ask_status(vd_session *session, int member, const vd_patience *patience,
                          vd_arena *arena, Tensorflow__GetStatusResponse **status, vd_error *err)
{
    if (member == session->passes.local) {
        *status = vd_worker_status(session->master->worker, arena);
        return VD_OK;
    }
    vd_callee callee = vd_session_callee(session, member);
    callee.may_be_starting = true;
    return vd_ask(&callee, VD_WORKER_METHOD("GetStatus"),
                  &(Tensorflow__GetStatusRequest)TENSORFLOW__GET_STATUS_REQUEST__INIT, patience,
                  arena, &tensorflow__get_status_response__descriptor, status, err);
}

/* A session with its own cluster renames the devices; otherwise the names must agree already. */
static vd_code read_status(const vd_session *session, const vd_member *member, vd_arena *arena,
                           Tensorflow__GetStatusResponse *status, vd_task_info *info, vd_error *err)
{
    size_t count = status->n_device_attributes;
    if (count == 0)
        return vd_fail(err, VD_FAILED_PRECONDITION, "%s at %s has no device", member->text,
                       member->address);
    vd_device_name *names = vd_arena_alloc(arena, count, sizeof *names);
    uint64_t *incarnations = vd_arena_alloc(arena, count, sizeof *incarnations);
    for (size_t i = 0; i < count; i++) {
        Tensorflow__DeviceAttributes *device = status->device_attributes[i];
        vd_device_name reported;
        VD_TRY(vd_device_parse(device->name, &reported, err));
        if (!session->has_own_cluster && !vd_device_compatible(&reported, &member->name))
            return vd_fail(err, VD_FAILED_PRECONDITION,
                           "The cluster puts %s at %s, but the task there has the device %s",
                           member->text, member->address, device->name);
        names[i] = member->name;
        vd_device_complete(&names[i], &reported);
        device->name = vd_arena_strdup(arena, VD_DEVICE_TEXT(&names[i]));
        incarnations[i] = device->incarnation;
    }
    bool is_varden =
        strcmp(status->device_attributes[0]->physical_device_desc, VD_DEVICE_DESCRIPTION) == 0;
    *info = (vd_task_info){is_varden, count, names, incarnations};
    return VD_OK;
}

vd_code vd_session_contact(vd_session *session, int member, const vd_patience *patience,
                           const vd_contact **out, vd_error *err)
{
    vd_contact *contact = &session->contacts[member];
    *out = contact;
    pthread_mutex_lock(&session->mutex);
    bool known = contact->status;
    pthread_mutex_unlock(&session->mutex);
    if (known)
        return VD_OK;

    vd_arena *arena = vd_arena_new();
    Tensorflow__GetStatusResponse *status;
    vd_task_info info;
    vd_code rc = ask_status(session, member, patience, arena, &status, err);
    if (rc == VD_OK)
        rc = read_status(session, &session->cluster->members.items[member], arena, status, &info,
                         err);
    pthread_mutex_lock(&session->mutex);
    if (rc == VD_OK && !contact->status) {
        vd_arena_keep(session->arena, arena);
        contact->status = status;
        contact->info = info;
    }
    pthread_mutex_unlock(&session->mutex);
    vd_unref(arena);
    return rc;
}

static vd_code create_worker_session(vd_session *session, int member, const vd_patience *patience,
                                     vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    vd_member *members = session->cluster->members.items;
    Tensorflow__ServerDef server = TENSORFLOW__SERVER_DEF__INIT;
    server.job_name = members[member].name.job;
    server.task_index = members[member].name.task;
    server.protocol = "grpc";
    if (session->has_own_cluster)
        server.cluster = vd_cluster_to_def(arena, session->cluster);
    Tensorflow__CreateWorkerSessionRequest request =
        TENSORFLOW__CREATE_WORKER_SESSION_REQUEST__INIT;
    request.session_handle = session->handle;
    request.server_def = &server;
    request.isolate_session_state = session->isolated;
    /* A borrowed name says nothing of a restart: another master may have borrowed it too. */
    if (!session->has_own_cluster) {
        request.master_task = members[session->passes.local].text;
        request.master_incarnation = (int64_t)session->master->worker->incarnation;
    }
    vd_callee callee = vd_session_callee(session, member);
    vd_code rc = vd_ask(&callee, VD_WORKER_METHOD("CreateWorkerSession"), &request, patience, NULL,
                        NULL, NULL, err);
    vd_unref(arena);
    return rc;
}

vd_code vd_session_join(vd_session *session, int member, const vd_patience *patience, vd_error *err)
{
    pthread_mutex_lock(&session->mutex);
    bool joined = session->contacts[member].joined;
    pthread_mutex_unlock(&session->mutex);
    if (joined)
        return VD_OK;
    VD_TRY(create_worker_session(session, member, patience, err));
    pthread_mutex_lock(&session->mutex);
    session->contacts[member].joined = true;
    pthread_mutex_unlock(&session->mutex);
    /* Closing may have passed this member by. */
    if (session->closed)
        vd_session_close(session);
    return VD_OK;
}

vd_code vd_session_devices(vd_session *session, const vd_patience *patience, vd_arena *arena,
                           Tensorflow__DeviceAttributes ***devices, size_t *count, vd_error *err)
{
    VD_VEC(Tensorflow__DeviceAttributes *) all = {0};
    vd_patience limited = vd_patience_within(vd_while_open(session, patience), session->timeout_ms);
    int local = session->passes.local;
    for (int i = 0; i < (int)session->cluster->members.count; i++) {
        int member = i == 0 ? local : i - (i <= local);
        if (!session->passes.visible[member])
            continue;
        const vd_contact *contact;
        VD_TRY(vd_session_contact(session, member, &limited, &contact, err));
        for (size_t d = 0; d < contact->status->n_device_attributes; d++)
            VD_ARENA_PUSH(arena, &all, contact->status->device_attributes[d]);
    }
    vd_arena_keep(arena, session);
    *devices = all.items;
    *count = all.count;
    return VD_OK;
}
