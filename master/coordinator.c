#include "master/coordinator.h"

#include "common/graph/graph_def.h"
#include "common/hash.h"
#include "common/log.h"
#include "master/services.h"
#include "master/step.h"
#include "worker/services.h"

typedef Varden__V1__InitializeRequest request_message;
typedef Varden__V1__InitializeResponse response_message;

/* One request's hold on the coordinator. */
typedef struct vd_turn {
    vd_object base;
    vd_latch over;
} turn;

static void destroy_turn(vd_object *object)
{
    free(object);
}

static const vd_class turn_class = {"turn", destroy_turn};

static vd_code begin_turn(vd_master *master, const vd_patience *patience, vd_error *err)
{
    for (;;) {
        pthread_mutex_lock(&master->mutex);
        turn *other = vd_ref(master->initializing);
        if (!other) {
            master->initializing = VD_NEW(turn);
            vd_object_init(&master->initializing->base, &turn_class);
            master->initializing->over = VD_CLOSED_LATCH;
        }
        pthread_mutex_unlock(&master->mutex);
        if (!other)
            return VD_OK;
        vd_code rc = vd_await(&other->over, patience, "another worker's initialization", err);
        vd_unref(other);
        if (rc != VD_OK)
            return rc;
    }
}

static void end_turn(vd_master *master)
{
    pthread_mutex_lock(&master->mutex);
    turn *mine = master->initializing;
    master->initializing = NULL;
    pthread_mutex_unlock(&master->mutex);
    vd_latch_open(&mine->over);
    vd_unref(mine);
}

static vd_code exchange_epoch(vd_session *session, int member, const vd_patience *patience,
                              vd_arena *arena, uint64_t *epoch, vd_error *err)
{
    if (member == session->passes.local) {
        *epoch = vd_worker_epoch(session->master->worker, *epoch);
        return VD_OK;
    }
    Varden__V1__EpochRequest request = VARDEN__V1__EPOCH_REQUEST__INIT;
    request.proposal = *epoch;
    Varden__V1__EpochResponse *response;
    vd_callee callee = vd_session_callee(session, member);
    VD_TRY(vd_ask(&callee, VD_TASK_METHOD("Epoch"), &request, patience, arena,
                  &varden__v1__epoch_response__descriptor, &response, err));
    *epoch = response->epoch;
    return VD_OK;
}

/* Among the varden tasks that hold the variables, which are those that the session has joined, and
 * this one. The first pass looks for an epoch, and the second records it. */
static vd_code agree_on_epoch(vd_session *session, const vd_patience *patience, vd_arena *arena,
                              uint64_t *agreed, vd_error *err)
{
    *agreed = 0;
    for (int recording = 0; recording < 2; recording++) {
        if (recording && !*agreed)
            *agreed = vd_random_id() >> 1;
        for (int m = 0; m < (int)session->cluster->members.count; m++) {
            const vd_contact *contact = &session->contacts[m];
            if (m != session->passes.local && !(contact->joined && contact->info.is_varden))
                continue;
            uint64_t epoch = recording ? *agreed : 0;
            VD_TRY(exchange_epoch(session, m, patience, arena, &epoch, err));
            if (!recording && !*agreed)
                *agreed = epoch;
        }
    }
    return VD_OK;
}

static vd_code initialize_missing(vd_session *session, const request_message *request,
                                  const vd_patience *patience, vd_arena *arena,
                                  response_message *response, vd_error *err)
{
    size_t count = request->n_is_initialized;
    vd_tensor **flags = vd_arena_alloc(arena, count, sizeof *flags);
    vd_step_spec question = {.fetches = VD_FIELD_NAMES(request, is_initialized)};
    if (count)
        VD_TRY(vd_session_run(session, &question, NULL, flags, patience, err));
    VD_VEC(const char *) missing = {0};
    for (size_t i = 0; i < count; i++) {
        if (flags[i]->dtype != VD_BOOL || flags[i]->count != 1 || !*(bool *)flags[i]->data)
            VD_ARENA_PUSH(arena, &missing, request->initializers[i]);
        vd_unref(flags[i]);
    }
    if (missing.count) {
        vd_step_spec initializers = {.targets = {missing.items, missing.count}};
        VD_TRY(vd_session_run(session, &initializers, NULL, NULL, patience, err));
        /* A task with no socket has no other worker to tell of. */
        if (session->master->worker->transport)
            vd_log(session->master->worker->self->text, "initialized %zu variables for %s",
                   missing.count, request->home);
    }
    response->initialized = missing.count;
    return agree_on_epoch(session, patience, arena, &response->epoch, err);
}

/* `owner` holds the request's graph. */
static vd_code coordinate(vd_master *master, const request_message *request, vd_arena *owner,
                          const vd_patience *patience, response_message *response, vd_error *err)
{
    if (request->n_is_initialized != request->n_initializers)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "Each variable needs one test and one initializer");
    Tensorflow__ConfigProto config = TENSORFLOW__CONFIG_PROTO__INIT;
    config.allow_soft_placement = request->soft_placement;
    vd_session *session;
    VD_TRY(vd_session_new(master, &config, "", request->home, &session, err));
    vd_code rc = vd_session_extend(session, request->graph_def, owner, NULL, err);
    if (rc == VD_OK && (rc = begin_turn(master, patience, err)) == VD_OK) {
        rc = initialize_missing(session, request, patience, owner, response, err);
        end_turn(master);
    }
    vd_session_close(session);
    vd_unref(session);
    return rc;
}

static vd_code ask_coordinator(vd_session *session, const request_message *request, vd_arena *arena,
                               const vd_patience *patience, response_message *response,
                               vd_error *err)
{
    vd_callee callee = vd_session_callee(session, session->master->worker->config.coordinator);
    callee.name = vd_arena_format(arena, "the coordinator %s", callee.name);
    callee.may_be_starting = true;
    response_message *answer;
    vd_code rc = vd_ask(&callee, VD_INITIALIZE_PATH, request, patience, arena,
                        &varden__v1__initialize_response__descriptor, &answer, err);
    if (rc == VD_UNIMPLEMENTED)
        return vd_error_wrap(err, rc,
                             "asking %s (if that is a TensorFlow task, name a varden one "
                             "with --coordinator)",
                             callee.name);
    if (rc == VD_OK) {
        response->initialized = answer->initialized;
        response->epoch = answer->epoch;
    }
    return rc;
}

vd_code vd_session_initialize(vd_session *session, const request_message *request,
                              const vd_patience *patience, response_message *response,
                              vd_error *err)
{
    const vd_worker *worker = session->master->worker;
    if (session->isolated)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "The coordinator cannot reach the variables of an isolated session");
    vd_arena *arena = vd_arena_new();
    request_message whole = *request;
    whole.session_handle = "";
    whole.home = worker->self->text;
    whole.soft_placement = session->passes.soft_placement;
    pthread_mutex_lock(&session->graph_mutex);
    whole.graph_def = vd_graph_export(session->graph, 0, arena);
    whole.graph_def->library = vd_graph_export_functions(session->graph, arena);
    pthread_mutex_unlock(&session->graph_mutex);

    vd_patience limited = vd_patience_within(vd_while_open(session, patience), session->timeout_ms);
    vd_code rc = worker->config.coordinator == worker->config.member
                     ? coordinate(session->master, &whole, arena, &limited, response, err)
                     : ask_coordinator(session, &whole, arena, &limited, response, err);
    vd_unref(arena);
    return rc;
}

static vd_code serve_initialize(vd_exchange *x)
{
    vd_master *master = x->context;
    const request_message *request = x->request;
    if (request->session_handle[0]) {
        vd_session *session;
        VD_TRY(vd_master_find(master, request->session_handle, false, &session, x->err));
        vd_code rc = vd_session_initialize(session, request, &x->patience, x->response, x->err);
        vd_unref(session);
        return rc;
    }
    const vd_task_config *config = &master->worker->config;
    if (config->coordinator != config->member)
        return vd_fail(x->err, VD_FAILED_PRECONDITION,
                       "%s takes %s for the coordinator, which takes %s: give every task the same "
                       "cluster and --coordinator",
                       request->home, master->worker->self->text,
                       config->cluster->members.items[config->coordinator].text);
    return coordinate(master, request, x->arena, &x->patience, x->response, x->err);
}

void vd_add_coordinator_service(vd_services *services, vd_master *master)
{
    static const vd_service_row row = {
        VD_INITIALIZE_PATH, &varden__v1__initialize_request__descriptor,
        &varden__v1__initialize_response__descriptor, serve_initialize};
    vd_services_add(services, &row, 1, master);
}
