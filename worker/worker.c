#include "worker/worker.h"

#include <inttypes.h>

#include "common/cpu.h"
#include "common/hash.h"
#include "common/references.h"
#include "common/rpc/watch.h"
#include "ps/ledger.h"
#include "worker/link_events.h"
#include "worker/pins.h"

enum { MAX_BLOCKING_THREADS = 256 };

/* A step with no run is kept for late messages: briefly as a record of its failure, and otherwise
 * for a peer that has yet to start it or to pull its values. */
static const vd_time failed_step_life = 10 * VD_SECOND, idle_step_life = 600 * VD_SECOND;

static const vd_error stopping = {VD_UNAVAILABLE, "The task is stopping"};

vd_worker *vd_worker_new(const vd_task_config *config, bool has_socket)
{
    vd_worker *worker = VD_NEW(vd_worker);
    worker->config = *config;
    vd_ref(config->cluster);
    if (config->server.advertise && config->cluster->members.items[config->member].address[0])
        vd_cluster_move(config->cluster, config->member, config->server.advertise);
    const vd_member *self = worker->self = &config->cluster->members.items[config->member];
    worker->incarnation = vd_random_id();
    worker->ops = vd_op_table_new();
    worker->env = (vd_environment){
        .job = self->name.job,
        .task = self->text,
        .seed = config->seed,
        .shared = vd_store_new(),
        .pool = vd_pool_new(config->threads > 0 ? config->threads : vd_cpu_count()),
        .buffers = vd_buffers_new(),
        .files = &worker->files,
    };
    worker->blocking = vd_pool_new(MAX_BLOCKING_THREADS);
    vd_waits_init(&worker->waits, worker->blocking, MAX_BLOCKING_THREADS);
    worker->request_ids = vd_request_ids_new();
    pthread_mutex_init(&worker->mutex, NULL);
    vd_worker_add_session(
        worker, "",
        vd_worker_session_new(&worker->env, config->cluster, config->member, false, "", 0));
    vd_identity identity = {self->address, self->text, worker->incarnation, config->seed};
    if (has_socket) {
        worker->transport =
            vd_transport_new(worker->env.buffers, &identity, &vd_worker_link_events, worker);
        vd_rpc_set_peer_timeout(worker->transport->rpc, self->text,
                                config->server.peer_timeout_ms * VD_MILLISECOND);
    }
    return worker;
}

/* Steps are handled outside the lock, because failing one may end it and come back here. */
static vd_references list_steps(vd_worker *worker)
{
    return vd_references_of(&worker->steps, &worker->mutex);
}

static void abort_all(vd_worker *worker, const vd_error *why)
{
    vd_references steps = list_steps(worker);
    for (size_t i = 0; i < steps.count; i++)
        vd_step_abort(steps.items[i], why);
    vd_references_release(steps);
}

/* Losing its name is final for this task, but its peers can go on with the successor. */
static vd_error refusal_for_peers(const vd_worker *worker)
{
    vd_error why = worker->refusal;
    if (why.code == VD_FAILED_PRECONDITION)
        why.code = VD_ABORTED;
    return why;
}

void vd_worker_refuse_steps(vd_worker *worker, const vd_error *why)
{
    pthread_mutex_lock(&worker->mutex);
    if (!worker->refuses_steps)
        worker->refusal = *why;
    worker->refuses_steps = true;
    pthread_mutex_unlock(&worker->mutex);
    vd_error told = refusal_for_peers(worker);
    abort_all(worker, &told);
}

vd_time vd_worker_peer_span(const vd_worker *worker)
{
    int64_t milliseconds = worker->config.server.peer_timeout_ms;
    return milliseconds ? VD_MAX(milliseconds * VD_MILLISECOND, VD_LEAST_PEER_TIMEOUT)
                        : VD_DEFAULT_PEER_TIMEOUT;
}

void vd_worker_list_waits(vd_worker *worker, vd_arena *arena, vd_wait_list *list)
{
    vd_waits_list(&worker->waits, arena, list);
    vd_references steps = list_steps(worker);
    for (size_t i = 0; i < steps.count; i++) {
        vd_error text = {VD_OK};
        vd_time since;
        if (vd_step_explain(steps.items[i], &text, &since))
            VD_ARENA_PUSH(arena, list, (vd_wait){vd_arena_strdup(arena, text.message), since});
    }
    vd_references_release(steps);
}

void vd_worker_stop(vd_worker *worker)
{
    pthread_mutex_lock(&worker->mutex);
    worker->stopping = true;
    pthread_mutex_unlock(&worker->mutex);
    abort_all(worker, &stopping);
    if (worker->transport)
        vd_rpc_stop(worker->transport->rpc);
    vd_pool_free(worker->blocking);
    vd_pool_free(worker->env.pool);
}

void vd_worker_free(vd_worker *worker)
{
    vd_unref(worker->batched);
    vd_map_clear(&worker->steps, vd_unref);
    vd_map_clear(&worker->programs, vd_unref);
    vd_map_clear(&worker->sessions, vd_unref);
    vd_map_clear(&worker->pins, vd_unref);
    vd_transport_free(worker->transport);
    vd_request_ids_free(worker->request_ids);
    vd_unref(worker->env.shared);
    vd_unref(worker->env.buffers);
    vd_unref(worker->ops);
    vd_unref(worker->config.cluster);
    pthread_mutex_destroy(&worker->mutex);
    free(worker->files.folder);
    free(worker);
}

void vd_worker_tidy(vd_worker *worker, vd_time now)
{
    vd_references steps = list_steps(worker);
    for (size_t i = 0; i < steps.count; i++) {
        vd_step *step = steps.items[i];
        bool failed = vd_rendezvous_failure(&step->rendezvous);
        /* Anyone else who holds the step, such as its master, will close it. */
        bool unattended = atomic_load(&step->base.references) <= 2;
        if (vd_step_watch(step, now) > (failed ? failed_step_life : idle_step_life) && unattended)
            vd_worker_close_step(worker, step->id);
    }
    vd_references_release(steps);
    vd_pins_expire(worker, now);
    if (worker->transport)
        vd_links_tidy(worker->transport->links, now);
    vd_buffers_trim(worker->env.buffers);
}

static bool is_outlived_by(const vd_worker_session *old, const vd_worker_session *session)
{
    return session->master_incarnation && old->master_incarnation &&
           old->master_incarnation != session->master_incarnation &&
           strcmp(old->master_task, session->master_task) == 0;
}

typedef VD_VEC(char *) handles;

static void delete_sessions(vd_worker *worker, handles list)
{
    for (size_t i = 0; i < list.count; i++) {
        vd_worker_delete_session(worker, list.items[i]);
        free(list.items[i]);
    }
    free(list.items);
}

void vd_worker_drop_master(vd_worker *worker, uint64_t incarnation)
{
    handles its = {0};
    pthread_mutex_lock(&worker->mutex);
    for (vd_map_entry *e = worker->sessions.first; e; e = vd_map_next(e))
        if (((const vd_worker_session *)vd_map_value(e))->master_incarnation == incarnation)
            VD_PUSH(&its, vd_strdup(vd_map_key(e)));
    pthread_mutex_unlock(&worker->mutex);
    delete_sessions(worker, its);
}

bool vd_worker_retire(vd_worker *worker, uint64_t incarnation)
{
    bool is_news = vd_links_retire(worker->transport->links, incarnation);
    if (is_news)
        vd_worker_drop_master(worker, incarnation);
    return is_news;
}

bool vd_worker_is_retired(const vd_worker *worker, uint64_t incarnation)
{
    return vd_links_is_retired(worker->transport->links, incarnation);
}

void vd_worker_add_session(vd_worker *worker, const char *handle, vd_worker_session *session)
{
    handles outlived = {0};
    pthread_mutex_lock(&worker->mutex);
    for (vd_map_entry *e = worker->sessions.first; e; e = vd_map_next(e))
        if (is_outlived_by(vd_map_value(e), session))
            VD_PUSH(&outlived, vd_strdup(vd_map_key(e)));
    if (!vd_map_get_text(&worker->sessions, handle))
        vd_map_put_text(&worker->sessions, handle, vd_ref(session));
    pthread_mutex_unlock(&worker->mutex);
    vd_unref(session);
    delete_sessions(worker, outlived);
}

static vd_code too_many(const vd_worker *worker, int limit, const char *what, vd_error *err)
{
    return vd_fail(err, VD_RESOURCE_EXHAUSTED, "%s holds %d %s, which is its limit",
                   worker->self->text, limit, what);
}

vd_code vd_worker_check_session_room(vd_worker *worker, vd_error *err)
{
    pthread_mutex_lock(&worker->mutex);
    bool has_room = vd_map_count(&worker->sessions) <= VD_MAX_WORKER_SESSIONS;
    pthread_mutex_unlock(&worker->mutex);
    return has_room ? VD_OK : too_many(worker, VD_MAX_WORKER_SESSIONS, "sessions", err);
}

void vd_worker_delete_session(vd_worker *worker, const char *handle)
{
    static const vd_error closed = {VD_CANCELLED, "The session was closed"};
    vd_references programs = {0};
    pthread_mutex_lock(&worker->mutex);
    vd_worker_session *session = handle[0] ? vd_map_remove_text(&worker->sessions, handle) : NULL;
    for (vd_map_entry *e = worker->programs.first; session && e;) {
        vd_program *program = vd_map_value(e);
        if (program->session == session) {
            VD_PUSH(&programs, program);
            e = vd_map_erase(&worker->programs, e);
        } else {
            e = vd_map_next(e);
        }
    }
    pthread_mutex_unlock(&worker->mutex);
    if (session)
        vd_worker_abort_steps(worker, session, NULL, &closed);
    vd_references_release(programs);
    vd_unref(session);
}

static vd_code no_session(const vd_worker *worker, const char *handle, vd_error *err)
{
    return vd_fail(err, VD_ABORTED, "Session handle is not found: %s. %s may have restarted.",
                   handle, worker->self->text);
}

vd_code vd_worker_find_session(vd_worker *worker, const char *handle, vd_worker_session **out,
                               vd_error *err)
{
    pthread_mutex_lock(&worker->mutex);
    *out = vd_ref(vd_map_get_text(&worker->sessions, handle));
    pthread_mutex_unlock(&worker->mutex);
    return *out ? VD_OK : no_session(worker, handle, err);
}

vd_code vd_worker_register(vd_worker *worker, const char *session_handle, vd_graph *graph,
                           uint64_t *id, vd_error *err)
{
    vd_worker_session *session;
    vd_program *program = NULL;
    vd_code rc = vd_worker_find_session(worker, session_handle, &session, err);
    if (rc == VD_OK)
        rc = vd_program_new(graph, worker->ops, session, &program, err);
    else
        vd_graph_free(graph);
    if (rc == VD_OK) {
        *id = vd_random_id();
        pthread_mutex_lock(&worker->mutex);
        if (vd_map_count(&worker->programs) >= VD_MAX_PROGRAMS)
            rc = too_many(worker, VD_MAX_PROGRAMS, "registered graphs", err);
        else if (vd_map_get_text(&worker->sessions, session_handle) == session)
            vd_map_put(&worker->programs, id, sizeof *id, vd_ref(program));
        else
            rc = no_session(worker, session_handle, err);
        pthread_mutex_unlock(&worker->mutex);
    }
    vd_unref(program);
    vd_unref(session);
    return rc;
}

static void *remove_by_id(vd_worker *worker, vd_map *map, uint64_t id)
{
    pthread_mutex_lock(&worker->mutex);
    void *value = vd_map_remove(map, &id, sizeof id);
    pthread_mutex_unlock(&worker->mutex);
    return value;
}

void vd_worker_deregister(vd_worker *worker, uint64_t id)
{
    vd_unref(remove_by_id(worker, &worker->programs, id));
}

vd_code vd_worker_find_program(vd_worker *worker, uint64_t id, vd_program **out, vd_error *err)
{
    pthread_mutex_lock(&worker->mutex);
    *out = vd_ref(vd_map_get(&worker->programs, &id, sizeof id));
    pthread_mutex_unlock(&worker->mutex);
    if (!*out)
        return vd_fail(err, VD_ABORTED,
                       "Graph handle is not found: %016" PRIx64 ". %s may have restarted.", id,
                       worker->self->text);
    return VD_OK;
}

vd_step *vd_worker_open_step(vd_worker *worker, uint64_t id)
{
    pthread_mutex_lock(&worker->mutex);
    vd_step *step = vd_map_get(&worker->steps, &id, sizeof id);
    if (!step) {
        step = vd_step_new(id);
        worker->steps_opened++;
        vd_map_put(&worker->steps, &id, sizeof id, step);
        if (worker->stopping)
            vd_rendezvous_fail(&step->rendezvous, &stopping);
        if (worker->refuses_steps) {
            vd_error why = refusal_for_peers(worker);
            vd_rendezvous_fail(&step->rendezvous, &why);
        }
    }
    vd_ref(step);
    pthread_mutex_unlock(&worker->mutex);
    return step;
}

void vd_worker_close_step(vd_worker *worker, uint64_t id)
{
    vd_step *step = remove_by_id(worker, &worker->steps, id);
    if (step && !vd_is_sole_reference(step)) {
        vd_error err;
        vd_error_set(&err, VD_ABORTED, "Cleanup %lld", (long long)id);
        vd_step_abort(step, &err);
    }
    vd_unref(step);
}

void vd_worker_forget_step(vd_worker *worker, uint64_t id)
{
    vd_unref(remove_by_id(worker, &worker->steps, id));
}

void vd_worker_abort_steps(vd_worker *worker, const vd_worker_session *session, const vd_link *link,
                           const vd_error *why)
{
    vd_references steps = list_steps(worker);
    for (size_t i = 0; i < steps.count; i++)
        if (vd_step_involves(steps.items[i], session, link))
            vd_step_abort(steps.items[i], why);
    vd_references_release(steps);
}

void vd_worker_clear(vd_worker *worker, char *const *containers, size_t count)
{
    bool clears_default = count == 0;
    for (size_t i = 0; i < count; i++) {
        if (containers[i][0] && strcmp(containers[i], worker->env.job) != 0)
            vd_store_clear(worker->env.shared, containers[i]);
        else
            clears_default = true;
    }
    if (clears_default) {
        vd_ledger *ledger = vd_ledger_of(worker->env.shared, worker->env.task);
        vd_ledger_reset(ledger);
        vd_unref(ledger);
        vd_store_clear(worker->env.shared, worker->env.job);
    }
}
