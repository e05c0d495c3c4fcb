#include "master/master.h"

#include "master/step.h"
#include "proto/tensorflow/worker.pb-c.h"

vd_master *vd_master_new(vd_worker *worker)
{
    vd_master *master = VD_NEW(vd_master);
    master->worker = worker;
    pthread_mutex_init(&master->mutex, NULL);
    worker->listener = (vd_link_listener){vd_master_part_ended, vd_master_link_down, master};
    return master;
}

void vd_master_free(vd_master *master)
{
    vd_map_clear(&master->sessions, vd_session_discard);
    pthread_mutex_destroy(&master->mutex);
    free(master);
}

vd_code vd_master_find(vd_master *master, const char *handle, bool withdraw, vd_session **out,
                       vd_error *err)
{
    pthread_mutex_lock(&master->mutex);
    vd_session *session = withdraw ? vd_map_remove_text(&master->sessions, handle)
                                   : vd_ref(vd_map_get_text(&master->sessions, handle));
    if (session) {
        session->last_used = vd_now();
        session->missed_rounds = 0;
    }
    pthread_mutex_unlock(&master->mutex);
    *out = session;
    return session ? VD_OK : vd_fail(err, VD_ABORTED, "Session %s is not found.", handle);
}

static void close_session(void *session)
{
    vd_session_close(session);
    vd_unref(session);
}

static void close_sessions(vd_master *master)
{
    pthread_mutex_lock(&master->mutex);
    vd_map sessions = master->sessions;
    master->sessions = (vd_map){0};
    pthread_mutex_unlock(&master->mutex);
    vd_map_clear(&sessions, close_session);
}

vd_code vd_master_reset(vd_master *master, char **containers, size_t container_count,
                        char *const *filters, size_t filter_count, const vd_patience *patience,
                        vd_error *err)
{
    vd_worker *worker = master->worker;
    const vd_cluster *cluster = worker->config.cluster;
    bool *visible = vd_alloc(cluster->members.count, sizeof *visible);
    vd_code rc = vd_apply_filters(cluster, filters, filter_count, visible, err);
    if (rc == VD_OK) {
        close_sessions(master);
        vd_worker_clear(worker, containers, container_count);
    }
    Tensorflow__CleanupAllRequest request = TENSORFLOW__CLEANUP_ALL_REQUEST__INIT;
    request.container = containers;
    request.n_container = container_count;
    for (size_t m = 0; rc == VD_OK && m < cluster->members.count; m++) {
        if (!visible[m] || (int)m == worker->config.member)
            continue;
        vd_callee callee = vd_transport_callee(worker->transport, &cluster->members.items[m]);
        callee.may_be_starting = true;
        rc = vd_ask(&callee, VD_WORKER_METHOD("CleanupAll"), &request, patience, NULL, NULL, NULL,
                    err);
    }
    free(visible);
    return rc;
}
