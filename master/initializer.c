/* The global initializer: it runs once, however many workers ask, and leaves live values alone. */
#include "common/graph/graph_def.h"
#include "common/log.h"
#include "master/coordinator.h"
#include "master/services.h"
#include "master/step.h"

typedef Varden__V1__InitializeRequest request_message;
typedef Varden__V1__InitializeResponse response_message;

typedef struct {
    vd_exchange *x;
    const request_message *request;
    vd_session *session;
    VD_VEC(const char *) missing; /* The initializers of the variables that have no value. */
} initialization;

static vd_code find_missing(initialization *job)
{
    const request_message *request = job->request;
    vd_exchange *x = job->x;
    size_t count = request->n_is_initialized;
    vd_tensor **flags = vd_arena_alloc(x->arena, count, sizeof *flags);
    vd_step_spec question = {.fetches = VD_FIELD_NAMES(request, is_initialized)};
    if (count)
        VD_TRY(vd_session_run(job->session, &question, NULL, flags, &x->patience, x->err));
    job->missing.count = 0;
    for (size_t i = 0; i < count; i++) {
        if (flags[i]->dtype != VD_BOOL || flags[i]->count != 1 || !*(bool *)flags[i]->data)
            VD_ARENA_PUSH(x->arena, &job->missing, request->initializers[i]);
        vd_unref(flags[i]);
    }
    return VD_OK;
}

static vd_code initialize_missing(initialization *job)
{
    vd_exchange *x = job->x;
    const vd_worker *worker = job->session->master->worker;
    ((response_message *)x->response)->initialized = job->missing.count;
    if (!job->missing.count)
        return VD_OK;
    vd_step_spec initializers = {.targets = {job->missing.items, job->missing.count}};
    VD_TRY(vd_session_run(job->session, &initializers, NULL, NULL, &x->patience, x->err));
    /* A task with no socket has no other worker to tell of. */
    if (worker->transport)
        vd_log(worker->self->text, "initialized %zu variables for %s", job->missing.count,
               job->request->home);
    return VD_OK;
}

static vd_holders no_holders(const initialization *job)
{
    vd_exchange *x = job->x;
    return (vd_holders){((vd_coordinator *)x->context)->keeper, x->patience, false, x->arena};
}

/* The varden tasks that the session has touched, and this one. Of those outside the job ps, only
 * the ones with values matter: the rest outlive epochs that they were never part of. Nor does a
 * graph that lacks nothing vouch for an empty ps, which may have lost another graph's variables. */
static vd_code inspect_touched(const initialization *job, vd_holders *holders)
{
    const vd_session *session = job->session;
    *holders = no_holders(job);
    for (int m = 0; m < (int)session->cluster->members.count; m++)
        if (m == session->passes.local ||
            (session->contacts[m].joined && session->contacts[m].info.is_varden))
            vd_holders_add(holders, m);
    VD_TRY(vd_holders_inspect(holders, job->x->err));
    int count, first = vd_state_holders(&session->master->worker->config, &count);
    const vd_member *members = session->master->worker->config.cluster->members.items + first;
    size_t kept = 0;
    VD_EACH_HOLDER (h, holders) {
        bool is_ps = h->member >= members && h->member < members + count;
        if (h->state->has_values || h->state->keeps_snapshots || (is_ps && job->missing.count))
            holders->all.items[kept++] = *h;
    }
    holders->all.count = kept;
    return VD_OK;
}

/* Leaves *record NULL unless the tasks keep snapshots. */
static vd_code recover(initialization *job, Varden__V1__EpochRecord **record)
{
    vd_exchange *x = job->x;
    vd_recovery_request request = {job->request->epoch, job->request->step};
    vd_holders touched, all = no_holders(job);
    VD_TRY(inspect_touched(job, &touched));
    if (!vd_holders_keep_snapshots(&touched))
        return job->missing.count ? vd_check_none_lost(&touched, &request, x->err) : VD_OK;
    all.may_be_starting = true;
    vd_holders_add_all(&all);
    VD_TRY(vd_holders_inspect(&all, x->err));
    VD_TRY(vd_coordinator_roll_back(x->context, &all, request, record, x->err));
    return (*record)->epoch == vd_holders_epoch(&all) ? VD_OK : find_missing(job);
}

/* A task that has restarted since its values were looked at must not be let in. */
static vd_code share_epoch(initialization *job, Varden__V1__EpochRecord **record)
{
    vd_holders touched;
    VD_TRY(inspect_touched(job, &touched));
    VD_EACH_HOLDER (h, &touched)
        if (h->state->keeps_snapshots && (!*record || h->state->record->epoch != (*record)->epoch))
            return vd_fail(job->x->err, VD_ABORTED, "%s restarted during initialization",
                           h->member->text);
    if (!vd_holders_epoch(&touched))
        VD_TRY(find_missing(job)); /* The session refuses such a task. */
    return vd_share_epoch(&touched, record, job->x->err);
}

static vd_code initialize(initialization *job)
{
    Varden__V1__EpochRecord *record = NULL;
    VD_TRY(find_missing(job));
    VD_TRY(recover(job, &record));
    VD_TRY(initialize_missing(job));
    /* Without snapshots, an epoch begins only now: until then, a restart has nothing to lose. */
    VD_TRY(share_epoch(job, &record));
    response_message *response = job->x->response;
    response->epoch = record->epoch;
    response->lost = record->lost;
    return VD_OK;
}

/* x->arena holds the request's graph. */
static vd_code coordinate(vd_exchange *x)
{
    vd_coordinator *c = x->context;
    const request_message *request = x->request;
    if (request->n_is_initialized != request->n_initializers)
        return vd_fail(x->err, VD_INVALID_ARGUMENT,
                       "Each variable needs one test and one initializer");
    Tensorflow__ConfigProto config = TENSORFLOW__CONFIG_PROTO__INIT;
    config.allow_soft_placement = request->soft_placement;
    initialization job = {x, request};
    VD_TRY(vd_session_new(c->master, &config, "", request->home, &job.session, x->err));
    vd_code rc = vd_session_extend(job.session, request->graph_def, x->arena, NULL, x->err);
    if (rc == VD_OK)
        rc = vd_turnstile_enter(&c->recovering, &x->patience, "another worker's initialization",
                                x->err);
    if (rc == VD_OK) {
        rc = initialize(&job);
        vd_turnstile_leave(&c->recovering);
    }
    vd_session_close(job.session);
    vd_unref(job.session);
    return rc;
}

vd_code vd_session_initialize(vd_session *session, const request_message *request,
                              const vd_patience *patience, response_message *response,
                              vd_error *err)
{
    if (session->isolated)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "The coordinator cannot reach the variables of an isolated session");
    vd_coordinator *c = session->master->coordinator;
    request_message whole = *request;
    vd_patience open = vd_patience_within(vd_while_open(session, patience), request->timeout_ms);
    vd_exchange x = {
        c, vd_arena_new(), &whole, response, vd_patience_within(open, session->timeout_ms), err};
    whole.session_handle = "";
    whole.home = session->master->worker->self->text;
    whole.soft_placement = session->passes.soft_placement;
    pthread_mutex_lock(&session->graph_mutex);
    whole.graph_def = vd_graph_export(session->graph, 0, x.arena);
    whole.graph_def->library = vd_graph_export_functions(session->graph, x.arena);
    pthread_mutex_unlock(&session->graph_mutex);

    vd_code rc = vd_is_coordinator(c)
                     ? coordinate(&x)
                     : vd_ask_coordinator(c, VD_COORDINATOR_METHOD("Initialize"), &x);
    vd_unref(x.arena);
    return rc;
}

vd_code vd_serve_initialize(vd_exchange *x)
{
    const vd_coordinator *c = x->context;
    const request_message *request = x->request;
    if (request->session_handle[0]) {
        vd_session *session;
        VD_TRY(vd_master_find(c->master, request->session_handle, false, &session, x->err));
        vd_code rc = vd_session_initialize(session, request, &x->patience, x->response, x->err);
        vd_unref(session);
        return rc;
    }
    const vd_task_config *config = &c->master->worker->config;
    if (!vd_is_coordinator(c))
        return vd_fail(x->err, VD_FAILED_PRECONDITION,
                       "%s takes %s for the coordinator, which takes %s: give every task the same "
                       "cluster and --coordinator",
                       request->home, c->master->worker->self->text,
                       config->cluster->members.items[config->coordinator].text);
    return coordinate(x);
}
