#include "master/session.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/graph/graph_def.h"
#include "common/hash.h"
#include "common/wire/cluster_def.h"
#include "master/step.h"

/* A task that does not answer by then keeps its part until this master restarts. */
enum { FAREWELL_MS = 1000 };

const vd_error vd_session_closed = {VD_CANCELLED, "Session has been closed."};

static void destroy(vd_object *object)
{
    vd_session *session = (vd_session *)object;
    vd_map_clear(&session->plans, vd_unref);
    vd_map_clear(&session->callables, vd_unref);
    vd_graph_free(session->graph);
    vd_placements_free(session->passes.placements);
    vd_unref(session->arena);
    pthread_mutex_destroy(&session->mutex);
    pthread_mutex_destroy(&session->graph_mutex);
    free(session);
}

static const vd_class session_class = {"session", destroy};

vd_code vd_apply_filters(const vd_cluster *cluster, char *const *filters, size_t count,
                         bool *visible, vd_error *err)
{
    for (size_t m = 0; m < cluster->members.count; m++)
        visible[m] = count == 0;
    for (size_t f = 0; f < count; f++) {
        vd_device_name filter;
        VD_TRY(vd_device_parse(filters[f], &filter, err));
        for (size_t m = 0; m < cluster->members.count; m++)
            visible[m] |= vd_device_compatible(&filter, &cluster->members.items[m].name);
    }
    return VD_OK;
}

static vd_code adopt_cluster(vd_session *session, const Tensorflow__ClusterDef *def,
                             const char *target, vd_error *err)
{
    const char *address;
    VD_TRY(vd_target_address(target, &address, err));
    VD_TRY(vd_cluster_from_def(session->arena, def, &session->cluster, err));
    session->has_own_cluster = session->isolated = true;
    session->passes.local = -1;
    for (size_t m = 0; m < session->cluster->members.count; m++) {
        if (strcmp(session->cluster->members.items[m].address, address) != 0)
            continue;
        if (session->passes.local >= 0)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Found multiple matching tasks that correspond to the master, at %s",
                           address);
        session->passes.local = (int)m;
    }
    if (session->passes.local < 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "The cluster_def has no task at %s, the target",
                       address);
    return VD_OK;
}

static vd_code configure(vd_session *session, const Tensorflow__ConfigProto *config,
                         const char *target, const char *home, vd_error *err)
{
    vd_pass_context *passes = &session->passes;
    session->isolated = config->isolate_session_state;
    session->logs_placement = config->log_device_placement;
    session->timeout_ms = config->operation_timeout_in_ms;
    passes->soft_placement = config->allow_soft_placement;
    if (config->cluster_def && config->cluster_def->n_job)
        VD_TRY(adopt_cluster(session, config->cluster_def, target, err));
    passes->cluster = session->cluster;

    size_t members = session->cluster->members.count;
    session->contacts = vd_arena_alloc(session->arena, members, sizeof *session->contacts);
    bool *visible = vd_arena_alloc(session->arena, members, sizeof *visible);
    VD_TRY(vd_apply_filters(session->cluster, config->device_filters, config->n_device_filters,
                            visible, err));
    visible[passes->local] = true;
    passes->visible = visible;

    passes->home = passes->local;
    if (home) {
        vd_device_name name;
        VD_TRY(vd_device_parse(home, &name, err));
        passes->home = vd_cluster_find(session->cluster, &name);
        if (passes->home < 0)
            return vd_fail(err, VD_INVALID_ARGUMENT, "The cluster has no task %s", home);
    }
    return VD_OK;
}

vd_code vd_session_new(vd_master *master, const Tensorflow__ConfigProto *config, const char *target,
                       const char *home, vd_session **out, vd_error *err)
{
    static const Tensorflow__ConfigProto defaults = TENSORFLOW__CONFIG_PROTO__INIT;
    vd_worker *worker = master->worker;
    vd_session *session = VD_NEW(vd_session);
    vd_object_init(&session->base, &session_class);
    pthread_mutex_init(&session->mutex, NULL);
    pthread_mutex_init(&session->graph_mutex, NULL);
    snprintf(session->handle, sizeof session->handle, "%016" PRIx64, vd_random_id());
    session->master = master;
    session->arena = vd_arena_new();
    session->graph = vd_graph_new();
    session->cluster = worker->config.cluster;
    session->passes = (vd_pass_context){.signatures = &worker->ops->signatures,
                                        .local = worker->config.member,
                                        .placements = vd_placements_new(),
                                        .name_counter = &session->name_counter};
    vd_code rc = configure(session, config ? config : &defaults, target, home, err);
    if (rc != VD_OK) {
        vd_unref(session);
        return rc;
    }
    vd_worker_add_session(worker, session->handle,
                          vd_worker_session_new(&worker->env, session->cluster,
                                                session->passes.local, session->isolated, "", 0));
    *out = session;
    return VD_OK;
}

/* Partial runs hold the session, so they must go before it can. */
static void mark_closed(vd_session *session)
{
    pthread_mutex_lock(&session->mutex);
    session->closed = true;
    vd_map partial_runs = session->partial_runs;
    session->partial_runs = (vd_map){0};
    pthread_mutex_unlock(&session->mutex);
    vd_map_clear(&partial_runs, vd_unref);
}

void vd_session_discard(void *session)
{
    mark_closed(session);
    vd_unref(session);
}

void vd_session_close(vd_session *session)
{
    mark_closed(session);
    vd_master_abort_steps(session->master, session, &vd_session_closed);
    vd_worker_delete_session(session->master->worker, session->handle);

    Tensorflow__DeleteWorkerSessionRequest request =
        TENSORFLOW__DELETE_WORKER_SESSION_REQUEST__INIT;
    request.session_handle = session->handle;
    vd_patience patience = {.deadline = vd_deadline_in(FAREWELL_MS)};
    for (int m = 0; m < (int)session->cluster->members.count; m++) {
        pthread_mutex_lock(&session->mutex);
        bool joined = session->contacts[m].joined;
        pthread_mutex_unlock(&session->mutex);
        if (!joined)
            continue;
        const char *path = VD_WORKER_METHOD("DeleteWorkerSession");
        vd_callee callee = vd_session_callee(session, m);
        vd_error err;
        if (vd_ask(&callee, path, &request, &patience, NULL, NULL, NULL, &err) ==
            VD_DEADLINE_EXCEEDED)
            vd_transport_tell(session->master->worker->transport,
                              &session->cluster->members.items[m], path, &request);
    }
}

vd_code vd_session_extend(vd_session *session, const Tensorflow__GraphDef *def, vd_arena *owner,
                          int64_t *version, vd_error *err)
{
    pthread_mutex_lock(&session->graph_mutex);
    vd_code rc = version && *version != session->version
                     ? vd_fail(err, VD_ABORTED,
                               "Current version is %" PRId64 " but caller expected %" PRId64 ".",
                               session->version, *version)
                     : vd_graph_import(session->graph, def, owner, err);
    if (rc == VD_OK && version)
        *version = ++session->version;
    pthread_mutex_unlock(&session->graph_mutex);
    return rc;
}

vd_patience vd_while_open(const vd_session *session, const vd_patience *patience)
{
    vd_patience limited = *patience;
    limited.closed = &session->closed;
    return limited;
}

vd_code vd_session_keep(vd_session *session, vd_map *map, void *object, int64_t *handle,
                        vd_error *err)
{
    pthread_mutex_lock(&session->mutex);
    bool is_closed = session->closed;
    *handle = session->next_handle++;
    if (!is_closed)
        vd_map_put(map, handle, sizeof *handle, vd_ref(object));
    pthread_mutex_unlock(&session->mutex);
    return is_closed ? vd_fail(err, VD_CANCELLED, "%s", vd_session_closed.message) : VD_OK;
}

void *vd_session_kept(vd_session *session, vd_map *map, int64_t handle, bool remove)
{
    pthread_mutex_lock(&session->mutex);
    void *object = remove ? vd_map_remove(map, &handle, sizeof handle)
                          : vd_ref(vd_map_get(map, &handle, sizeof handle));
    pthread_mutex_unlock(&session->mutex);
    return object;
}
