#include "worker/run.h"

static const vd_time first_explanation = 5 * VD_SECOND, abandoned_life = VD_SECOND;

static void destroy(vd_object *object)
{
    vd_step *step = (vd_step *)object;
    vd_rendezvous_destroy(&step->rendezvous);
    vd_unref(step->trace);
    pthread_mutex_destroy(&step->mutex);
    free(step);
}

static const vd_class step_class = {"step", destroy};

vd_step *vd_step_new(uint64_t id)
{
    vd_step *step = VD_NEW(vd_step);
    vd_object_init(&step->base, &step_class);
    step->id = id;
    step->idle_since = vd_now();
    step->abort_at = VD_NEVER;
    vd_rendezvous_init(&step->rendezvous);
    pthread_mutex_init(&step->mutex, NULL);
    return step;
}

static void resume(vd_job *job)
{
    vd_run_drive(VD_CONTAINER(job, vd_run, resume), VD_DRIVE_FULLY);
}

static vd_run *new_run(vd_step *step, vd_program *program, vd_transport *transport)
{
    vd_run *run = VD_NEW(vd_run);
    run->step = vd_ref(step);
    run->program = vd_ref(program);
    run->transport = transport;
    run->resume.run = resume;
    run->needs_driver = true;
    run->started = vd_now();
    run->next_explanation = first_explanation;
    run->out = vd_alloc((size_t)program->max_outputs, sizeof *run->out);
    run->gates = vd_alloc(program->gate_assignments.count, sizeof *run->gates);
    for (size_t g = 0; g < program->gate_assignments.count; g++)
        run->gates[g].assignments_left = program->gate_assignments.items[g];
    run->peers = vd_alloc(program->peers.count, sizeof *run->peers);
    for (size_t p = 0; p < program->peers.count; p++)
        run->peers[p].link = vd_transport_link(transport, program->peers.items[p]);
    vd_dataflow_start(&run->flow, program);
    return run;
}

static void free_run(vd_run *run)
{
    vd_dataflow_end(&run->flow);
    for (size_t p = 0; p < run->program->peers.count; p++)
        vd_unref(run->peers[p].link);
    for (size_t g = 0; g < run->program->gate_assignments.count; g++)
        free(run->gates[g].parked.items);
    vd_rooms_release(&run->new_rooms);
    vd_rooms_release(&run->rooms);
    free(run->peers);
    free(run->gates);
    free(run->out);
    free(run->timeout);
    vd_unref(run->program);
    vd_unref(run->step);
    free(run);
}

void vd_step_trace(vd_step *step, vd_trace *trace)
{
    pthread_mutex_lock(&step->mutex);
    if (!step->started && !step->trace)
        step->trace = vd_ref(trace);
    pthread_mutex_unlock(&step->mutex);
}

vd_code vd_step_start(vd_step *step, vd_program *program, vd_transport *transport, vd_link *master,
                      vd_step_ended *ended, void *context, vd_error *err)
{
    vd_run *run = new_run(step, program, transport);
    run->master = master;
    run->ended = ended;
    run->context = context;
    /* Held as the driver, so that an abort cannot end the run while we look at its links. */
    run->has_driver = true;
    pthread_mutex_lock(&step->mutex);
    bool again = step->started;
    step->started = true;
    run->trace = step->trace;
    if (!again)
        step->run = run;
    pthread_mutex_unlock(&step->mutex);
    if (again) {
        free_run(run);
        return vd_fail(err, VD_ABORTED, "Step %lld has already run on this task",
                       (long long)step->id);
    }
    /* A link that went down just now found no run to abort. */
    for (size_t p = 0; p < program->peers.count; p++)
        if (!vd_link_is_up(run->peers[p].link, &run->err))
            vd_step_abort(step, &run->err);
    pthread_mutex_lock(&step->mutex);
    run->has_driver = false;
    pthread_mutex_unlock(&step->mutex);
    return VD_OK;
}

void vd_run_end(vd_run *run)
{
    vd_step *step = vd_ref(run->step);
    vd_step_ended *ended = run->ended;
    void *context = run->context;
    vd_error *timeout = run->timeout;
    run->timeout = NULL;
    pthread_mutex_lock(&step->mutex);
    step->run = NULL;
    step->idle_since = vd_now();
    pthread_mutex_unlock(&step->mutex);
    /* First, so that the next step finds no old reference to a variable's value. */
    free_run(run);
    ended(context, step, timeout ? timeout : vd_rendezvous_failure(&step->rendezvous));
    vd_rendezvous_end_run(&step->rendezvous);
    free(timeout);
    vd_unref(step);
}

bool vd_step_has_started(vd_step *step)
{
    pthread_mutex_lock(&step->mutex);
    bool started = step->started;
    pthread_mutex_unlock(&step->mutex);
    return started;
}

void vd_step_hold_room(vd_step *step, void *room)
{
    pthread_mutex_lock(&step->mutex);
    if (step->run) {
        VD_PUSH(&step->run->new_rooms, vd_ref(room));
        step->run->needs_driver = true;
    }
    pthread_mutex_unlock(&step->mutex);
}

void vd_rooms_release(vd_rooms *rooms)
{
    for (size_t i = 0; i < rooms->count; i++)
        vd_unref(rooms->items[i]);
    free(rooms->items);
    *rooms = (vd_rooms){0};
}

bool vd_run_claim(vd_run *run)
{
    if (!run || run->has_driver || !(run->inbox || run->needs_driver))
        return false;
    run->has_driver = true;
    return true;
}

static void drive_and_unlock(vd_step *step, vd_drive how)
{
    vd_run *run = step->run;
    bool claimed = vd_run_claim(run);
    pthread_mutex_unlock(&step->mutex);
    if (claimed)
        vd_run_drive(run, how);
}

void vd_step_drive(vd_step *step, vd_drive how)
{
    pthread_mutex_lock(&step->mutex);
    drive_and_unlock(step, how);
}

void vd_step_abort(vd_step *step, const vd_error *failure)
{
    if (!vd_rendezvous_fail(&step->rendezvous, failure))
        return;
    pthread_mutex_lock(&step->mutex);
    if (step->run)
        step->run->needs_driver = true;
    /* With no kernel left to run, winding up is brief; the pool may be busy with others. */
    drive_and_unlock(step, VD_DRIVE_BRIEFLY);
}

void vd_step_abandon(vd_step *step)
{
    pthread_mutex_lock(&step->mutex);
    if (step->abort_at == VD_NEVER)
        step->abort_at = vd_now() + abandoned_life;
    pthread_mutex_unlock(&step->mutex);
}

bool vd_step_involves(vd_step *step, const vd_worker_session *session, const vd_link *link)
{
    pthread_mutex_lock(&step->mutex);
    const vd_run *run = step->run;
    bool involved = run && (run->program->session == session || (link && run->master == link));
    for (size_t p = 0; run && p < run->program->peers.count; p++)
        involved |= run->peers[p].link == link;
    pthread_mutex_unlock(&step->mutex);
    return involved;
}

bool vd_step_explain(vd_step *step, vd_error *text, vd_time *since)
{
    pthread_mutex_lock(&step->mutex);
    vd_run *run = step->run;
    /* One that has yet to be driven is left to whoever starts it. */
    bool is_at_rest = run && !run->has_driver && run->pending;
    if (is_at_rest)
        run->has_driver = true;
    pthread_mutex_unlock(&step->mutex);
    if (!is_at_rest)
        return false;
    *since = run->started;
    bool waits = vd_run_explain(run, "", text) > 0;
    vd_run_drive(run, VD_DRIVE_BRIEFLY);
    return waits;
}

vd_time vd_step_watch(vd_step *step, vd_time now)
{
    static const vd_error abandoned = {VD_CANCELLED, "A peer gave up on the step"};
    pthread_mutex_lock(&step->mutex);
    vd_run *run = step->run;
    bool is_due = now >= step->abort_at;
    vd_time idle = run ? 0 : now - step->idle_since;
    if (run && now - run->started >= run->next_explanation) {
        run->next_explanation *= 2;
        run->must_explain = run->needs_driver = true;
        drive_and_unlock(step, VD_DRIVE_BRIEFLY);
    } else {
        pthread_mutex_unlock(&step->mutex);
    }
    if (is_due)
        vd_step_abort(step, &abandoned);
    return idle;
}
