/* A step has one part on each task. The first failure is the step's, and aborts the other parts.
 * The step then waits a moment for them to stop, so that the client's next step does not overlap
 * this one; but not for longer, since a task may be frozen. */
#include "master/step.h"

#include "common/hash.h"
#include "common/log.h"
#include "common/references.h"
#include "worker/link_events.h"

static const vd_time grace = 100 * VD_MILLISECOND, first_report = 5 * VD_SECOND;
static const vd_time short_wait = 400 * VD_MICROSECOND;

const vd_error vd_client_gone = {VD_CANCELLED, "The client gave up on the step"};

typedef struct {
    vd_master_step *step;
    const vd_remote_part *plan;
    vd_link *link;     /* To a varden task. */
    vd_outgoing *call; /* RunGraph: on a stock one, or in a traced step. */
    bool ended;
} part;

struct vd_master_step {
    vd_object base;
    vd_session *session;
    vd_plan *plan;
    vd_step *local;
    vd_trace *trace; /* Or NULL. */
    vd_master_step_ended *ended;
    void *context;
    vd_time deadline, began;
    const vd_patience *caller; /* Of vd_session_run, else NULL. Gone once the step has finished. */

    pthread_mutex_t mutex; /* Guards the rest. */
    vd_error *failure;
    vd_time give_up, next_report;
    size_t running; /* Remote parts. */
    bool launched;  /* Until then, parts may be neither aborted nor found missing. */
    bool local_ended, aborted_parts, finished;
    part parts[];
};

static void destroy(vd_object *object)
{
    vd_master_step *step = (vd_master_step *)object;
    for (size_t i = 0; i < step->plan->remote.count; i++) {
        vd_unref(step->parts[i].link);
        vd_unref(step->parts[i].call);
    }
    vd_unref(step->local);
    vd_unref(step->trace);
    vd_unref(step->plan);
    vd_unref(step->session);
    free(step->failure);
    pthread_mutex_destroy(&step->mutex);
    free(step);
}

static const vd_class step_class = {"master step", destroy};

vd_master_step *vd_master_step_new(vd_session *session, vd_plan *plan, vd_time deadline,
                                   vd_master_step_ended *ended, void *context)
{
    vd_worker *worker = session->master->worker;
    vd_master_step *step = vd_alloc(1, sizeof *step + plan->remote.count * sizeof(part));
    vd_object_init(&step->base, &step_class);
    pthread_mutex_init(&step->mutex, NULL);
    step->session = vd_ref(session);
    step->plan = vd_ref(plan);
    step->ended = ended;
    step->context = context;
    step->deadline = deadline;
    step->began = vd_now();
    step->next_report = first_report;
    step->running = plan->remote.count;
    step->local_ended = !plan->local;
    /* TensorFlow keeps the top byte of a step id clear. */
    uint64_t serial = atomic_fetch_add(&session->master->steps_begun, 1);
    step->local =
        vd_worker_open_step(worker, vd_hash(&serial, sizeof serial, worker->incarnation) >> 8);
    for (size_t i = 0; i < plan->remote.count; i++) {
        part *p = &step->parts[i];
        *p = (part){step, &plan->remote.items[i]};
        if (p->plan->is_varden)
            p->link = vd_transport_link(worker->transport, p->plan->member);
    }
    return step;
}

void vd_master_step_trace(vd_master_step *step, vd_trace *trace)
{
    step->trace = vd_ref(trace);
    vd_step_trace(step->local, trace);
}

vd_step *vd_master_step_local(const vd_master_step *step)
{
    return step->local;
}

/* Appends the tasks whose parts have not ended. */
static void list_running(const vd_master_step *step, vd_error *text)
{
    const char *separator = "";
    for (size_t i = 0; i < step->plan->remote.count; i++) {
        const vd_member *member = step->parts[i].plan->member;
        if (!step->parts[i].ended) {
            vd_error_append(text, "%s%s at %s", separator, member->text, member->address);
            separator = ", ";
        }
    }
}

static void finish(vd_master_step *step)
{
    vd_master *master = step->session->master;
    uint64_t id = step->local->id;
    pthread_mutex_lock(&master->mutex);
    vd_map_remove(&master->steps, &id, sizeof id);
    pthread_mutex_unlock(&master->mutex);
    if (!step->failure)
        vd_worker_forget_step(master->worker, id);
    step->ended(step->context, step, step->failure);

    /* Values that a stock task pulls outlive the run that sent them, as does any step that RunGraph
     * began. */
    Tensorflow__CleanupGraphRequest cleanup = TENSORFLOW__CLEANUP_GRAPH_REQUEST__INIT;
    cleanup.step_id = (int64_t)id;
    for (size_t i = 0; (step->plan->has_stock_task || step->trace) && i < step->plan->remote.count;
         i++) {
        vd_outgoing_cancel(step->parts[i].call);
        if (step->parts[i].link)
            vd_link_tell(step->parts[i].link, VD_FRAME_CLEANUP, id, NULL);
        else
            vd_transport_tell(master->worker->transport, step->parts[i].plan->member,
                              VD_WORKER_METHOD("CleanupGraph"), &cleanup);
    }
    vd_unref(step); /* The master's. */
}

static void abort_parts(vd_master_step *step, const vd_error *failure)
{
    for (size_t i = 0; i < step->plan->remote.count; i++) {
        if (step->parts[i].link)
            vd_link_tell(step->parts[i].link, VD_FRAME_ABORT, step->local->id, failure);
        else
            vd_outgoing_cancel(step->parts[i].call);
    }
    vd_step_abort(step->local, failure);
}

/* Acts on a change made under the lock, and unlocks. The caller holds a reference. */
static void advance_and_unlock(vd_master_step *step)
{
    if (step->launched && step->failure && !step->aborted_parts) {
        step->aborted_parts = true;
        step->give_up = vd_now() + grace;
        vd_error failure = *step->failure;
        pthread_mutex_unlock(&step->mutex);
        abort_parts(step, &failure);
        pthread_mutex_lock(&step->mutex);
    }
    bool over = step->launched && !step->finished && step->local_ended &&
                (step->running == 0 || (step->failure && vd_now() >= step->give_up));
    if (over && step->running) {
        vd_error_append(step->failure, "\nNo answer from ");
        list_running(step, step->failure);
    }
    step->finished |= over;
    pthread_mutex_unlock(&step->mutex);
    if (over)
        finish(step);
}

static void note_failure(vd_master_step *step, const vd_error *failure)
{
    if (!failure || step->finished)
        return;
    if (!step->failure) {
        step->failure = memcpy(VD_NEW(vd_error), failure, sizeof *failure);
        return;
    }
    /* Each part answers a timeout with what it was waiting for. */
    const char *detail = strstr(failure->message, VD_TIMEOUT_DETAIL);
    if (step->failure->code == VD_DEADLINE_EXCEEDED && detail)
        vd_error_append(step->failure, "%s", detail);
}

void vd_master_step_abort(vd_master_step *step, const vd_error *why)
{
    pthread_mutex_lock(&step->mutex);
    note_failure(step, why);
    advance_and_unlock(step);
}

static void end_part(part *p, const vd_error *failure)
{
    vd_master_step *step = p->step;
    pthread_mutex_lock(&step->mutex);
    if (!p->ended) {
        p->ended = true;
        step->running--;
        note_failure(step, failure);
    }
    advance_and_unlock(step);
}

static void local_ended(void *context, vd_step *local, const vd_error *failure)
{
    (void)local;
    vd_master_step *step = context;
    pthread_mutex_lock(&step->mutex);
    step->local_ended = true;
    note_failure(step, failure);
    advance_and_unlock(step);
    vd_unref(step);
}

static void called_part_ended(void *context, const vd_error *status, vd_reader bytes)
{
    part *p = context;
    vd_error err;
    vd_arena *arena = vd_arena_new();
    Tensorflow__RunGraphResponse *response;
    vd_code rc = status->code;
    if (rc != VD_OK)
        err = *status;
    else
        rc = vd_reader_unpack(bytes, arena, &tensorflow__run_graph_response__descriptor, &response,
                              &err);
    if (rc == VD_OK && response->status_code)
        rc = vd_fail(&err, vd_code_from_wire(response->status_code), "%s",
                     response->status_error_message);
    if (rc == VD_OK && p->step->trace)
        vd_trace_merge(p->step->trace, response->step_stats, arena);
    vd_unref(arena);
    vd_error_wrap(&err, rc, "From %s at %s", p->plan->member->text, p->plan->member->address);
    end_part(p, rc == VD_OK ? NULL : &err);
    vd_unref(p->step);
}

static vd_code launch_by_call(part *p, vd_error *err)
{
    vd_master_step *step = p->step;
    Tensorflow__RunGraphRequest request = TENSORFLOW__RUN_GRAPH_REQUEST__INIT;
    request.session_handle = step->session->handle;
    request.create_worker_session_called = true;
    request.store_errors_in_response_body = true;
    request.graph_handle = p->plan->graph_handle;
    request.step_id = request.request_id = (int64_t)step->local->id;
    Tensorflow__ExecutorOpts traced = TENSORFLOW__EXECUTOR_OPTS__INIT;
    traced.record_timeline = true;
    request.exec_opts = step->trace ? &traced : NULL;
    vd_rope rope = {0};
    vd_rope_append_message(&rope, &request);
    vd_callee callee =
        vd_transport_callee(step->session->master->worker->transport, p->plan->member);
    vd_ref(step);
    vd_code rc = vd_channel_start(callee.channel, VD_WORKER_METHOD("RunGraph"), &rope, NULL,
                                  called_part_ended, p, &p->call, err);
    if (rc != VD_OK)
        vd_unref(step);
    return rc;
}

static vd_code launch_by_link(part *p, vd_error *err)
{
    vd_frame frame = {VD_FRAME_RUN, p->step->local->id, .graph = p->plan->graph_id};
    VD_TRY(vd_link_add(p->link, &frame, err));
    vd_link_flush(p->link);
    return VD_OK;
}

void vd_master_step_start(vd_master_step *step, vd_tensor *const *feeds, vd_drive how)
{
    vd_master *master = step->session->master;
    pthread_mutex_lock(&master->mutex);
    vd_map_put(&master->steps, &step->local->id, sizeof step->local->id, vd_ref(step));
    pthread_mutex_unlock(&master->mutex);

    const vd_error *refusal = master->worker->refuses_steps ? &master->worker->refusal : NULL;
    if (refusal)
        vd_master_step_abort(step, refusal);
    vd_error err;
    for (part *p = step->parts; p < step->parts + step->plan->remote.count; p++)
        if (refusal)
            end_part(p, refusal);
        else if ((p->link && !step->trace ? launch_by_link : launch_by_call)(p, &err) != VD_OK)
            end_part(p, &err);
    for (size_t i = 0; feeds && i < step->plan->spec.feeds.count; i++)
        vd_rendezvous_send(&step->local->rendezvous, vd_feed_key(i), vd_ref(feeds[i]));
    if (step->plan->local &&
        vd_step_start(step->local, step->plan->local, master->worker->transport, NULL, local_ended,
                      vd_ref(step), &err) != VD_OK)
        local_ended(step, step->local, &err);

    pthread_mutex_lock(&step->mutex);
    step->launched = true;
    if (step->session->closed)
        note_failure(step, &vd_session_closed);
    advance_and_unlock(step);
    vd_step_drive(step->local, how);
}

/* A stock master says INTERNAL, but the mistake is the caller's. */
vd_code vd_dead_fetch(const char *name, vd_error *err)
{
    return vd_fail(err, VD_INVALID_ARGUMENT,
                   "The tensor returned for %s was not valid: it is on a branch that was not taken",
                   name);
}

vd_code vd_master_step_results(vd_master_step *step, vd_tensor **results, vd_error *err)
{
    const vd_names *fetches = &step->plan->spec.fetches;
    for (size_t i = 0; i < fetches->count; i++) {
        if (vd_rendezvous_poll(&step->local->rendezvous, vd_fetch_key(i), &results[i]) &&
            results[i])
            continue;
        for (size_t k = 0; k < i; k++) {
            vd_unref(results[k]);
            results[k] = NULL;
        }
        return vd_dead_fetch(fetches->items[i], err);
    }
    return VD_OK;
}

typedef struct {
    vd_latch ended;
    vd_code rc;
    vd_error *err;
} awaited_step;

static void awaited_step_ended(void *context, vd_master_step *step, const vd_error *failure)
{
    (void)step;
    awaited_step *awaited = context;
    if (failure) {
        *awaited->err = *failure;
        awaited->rc = failure->code;
    }
    vd_latch_open(&awaited->ended);
}

vd_code vd_session_run(vd_session *session, const vd_step_spec *spec, vd_tensor *const *feeds,
                       vd_tensor **results, const vd_patience *patience, vd_error *err)
{
    return vd_session_run_traced(session, spec, feeds, results, patience, NULL, err);
}

vd_code vd_session_run_traced(vd_session *session, const vd_step_spec *spec,
                              vd_tensor *const *feeds, vd_tensor **results,
                              const vd_patience *patience, vd_trace *trace, vd_error *err)
{
    vd_patience limited = vd_patience_within(*patience, session->timeout_ms);
    vd_plan *plan;
    VD_TRY(vd_plan_get(session, spec, &limited, &plan, err));
    awaited_step awaited = {VD_CLOSED_LATCH, VD_OK, err};
    vd_master_step *step =
        vd_master_step_new(session, plan, limited.deadline, awaited_step_ended, &awaited);
    step->caller = patience;
    if (trace)
        vd_master_step_trace(step, trace);
    vd_master_step_start(step, feeds, VD_DRIVE_FULLY);
    vd_time idle_from = vd_now();
    vd_latch_watch(&awaited.ended, plan->last_wait < short_wait ? idle_from + short_wait : 0);
    plan->last_wait = vd_now() - idle_from;
    vd_code rc = awaited.rc == VD_OK ? vd_master_step_results(step, results, err) : awaited.rc;
    vd_unref(step);
    vd_unref(plan);
    return rc;
}

/* Outside the master's lock, which a step takes when it finishes. */
static void for_each_step(vd_master *master,
                          void (*visit)(vd_master_step *, const void *, const void *),
                          const void *subject, const void *why)
{
    vd_references steps = vd_references_of(&master->steps, &master->mutex);
    for (size_t i = 0; i < steps.count; i++)
        visit(steps.items[i], subject, why);
    vd_references_release(steps);
}

static void abort_if_of_session(vd_master_step *step, const void *session, const void *why)
{
    if (step->session == session)
        vd_master_step_abort(step, why);
}

void vd_master_abort_steps(vd_master *master, const vd_session *session, const vd_error *why)
{
    for_each_step(master, abort_if_of_session, session, why);
}

static void end_parts_on_link(vd_master_step *step, const void *link, const void *failure)
{
    for (size_t i = 0; i < step->plan->remote.count; i++)
        if (step->parts[i].link == link)
            end_part(&step->parts[i], failure);
}

void vd_master_link_down(void *master, vd_link *link, const vd_error *why)
{
    for_each_step(master, end_parts_on_link, link, why);
}

void vd_master_part_ended(void *master, uint64_t step, vd_link *link, const vd_error *failure)
{
    vd_master *m = master;
    pthread_mutex_lock(&m->mutex);
    vd_master_step *found = vd_ref(vd_map_get(&m->steps, &step, sizeof step));
    pthread_mutex_unlock(&m->mutex);
    if (found)
        end_parts_on_link(found, link, failure);
    vd_unref(found);
}

static void check_time(vd_master_step *step, const void *moment, const void *unused)
{
    (void)unused;
    static const vd_error timeout = {VD_DEADLINE_EXCEEDED, "The step timed out."};
    vd_time now = *(const vd_time *)moment;
    pthread_mutex_lock(&step->mutex);
    if (now >= step->deadline)
        note_failure(step, &timeout);
    if (step->caller && !step->finished && vd_is_given_up(step->caller))
        note_failure(step, &vd_client_gone);
    /* While this task's part runs, it does the explaining. */
    if (now - step->began >= step->next_report && step->local_ended && step->running) {
        step->next_report = 2 * (now - step->began);
        vd_error text = {VD_OK};
        list_running(step, &text);
        vd_log(step->session->master->worker->self->text, "after %lld s, a step is waiting for %s",
               (long long)((now - step->began) / VD_SECOND), text.message);
    }
    advance_and_unlock(step);
}

static void list_wait(vd_master_step *step, const void *arena, const void *list)
{
    vd_error text = {VD_OK};
    pthread_mutex_lock(&step->mutex);
    if (step->local_ended)
        list_running(step, &text);
    pthread_mutex_unlock(&step->mutex);
    if (text.message[0])
        VD_ARENA_PUSH((vd_arena *)arena, (vd_wait_list *)list,
                      (vd_wait){vd_arena_strdup((vd_arena *)arena, text.message), step->began});
}

void vd_master_list_waits(vd_master *master, vd_arena *arena, vd_wait_list *list)
{
    for_each_step(master, list_wait, arena, list);
}

void vd_master_tick(vd_master *master, vd_time now)
{
    for_each_step(master, check_time, &now, NULL);
}
