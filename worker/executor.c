/* The driver's loop: see run.h. */
#include "worker/run.h"

#include "common/cpu.h"
#include "common/graph/attr.h"
#include "common/graph/marks.h"
#include "common/handle.h"
#include "common/log.h"
#include "ps/var.h"
#include "worker/kernel.h"

/* Below this, running a kernel costs less than handing it to another thread. */
static const vd_time costly = 200 * VD_MICROSECOND;

/* After this long the driver sends what it has, and looks at its inbox or gives way. */
static const vd_time turn_length = 1000 * VD_MICROSECOND;

enum { INSTRUCTIONS_PER_CLOCK_READ = 256, SURPRISING_BYTES = 64 << 10, WAITS_EXPLAINED = 3 };

vd_pending *vd_run_add_pending(vd_run *run, const vd_ready *ready, size_t extra)
{
    size_t size = sizeof(vd_pending) + (size_t)ready->instruction->kernel.n_out * sizeof(void *);
    vd_pending *p = memset(vd_realloc(NULL, 1, size + extra), 0, size);
    p->run = run;
    p->ready = *ready;
    p->returned.pending = p->finished.pending = p;
    p->next = run->pending;
    if (p->next)
        p->next->previous = p;
    return run->pending = p;
}

/* Returns whether the caller is now the driver. */
static bool post(vd_report *report, bool claim)
{
    vd_run *run = report->pending->run;
    pthread_mutex_t *mutex = &run->step->mutex;
    pthread_mutex_lock(mutex);
    report->next = run->inbox;
    run->inbox = report;
    bool claimed = claim && vd_run_claim(run);
    pthread_mutex_unlock(mutex);
    return claimed;
}

void vd_run_post(vd_report *report)
{
    post(report, false);
}

void vd_run_report(vd_report *report, vd_drive how)
{
    vd_run *run = report->pending->run;
    if (post(report, true))
        vd_run_drive(run, how);
}

void vd_run_fail(vd_run *run, const vd_instruction *instruction, vd_error *err)
{
    const vd_node *node = instruction->kernel.node;
    const Tensorflow__AttrValue *cycle = vd_node_attr(node, VD_MARK_INIT_CYCLE);
    if (err->code == VD_FAILED_PRECONDITION && cycle &&
        cycle->value_case == TENSORFLOW__ATTR_VALUE__VALUE_S && cycle->s.len)
        vd_error_append(err, " %.*s.", (int)VD_MIN(cycle->s.len, 2000), (char *)cycle->s.data);
    vd_node_blame(node, err->code, err);
    vd_step_abort(run->step, err);
}

static void open_gate(vd_run *run, vd_gate *gate)
{
    gate->assignments_left = 0;
    for (size_t i = 0; i < gate->parked.count; i++)
        vd_dataflow_retry(&run->flow, gate->parked.items[i]);
    run->parked_count -= gate->parked.count;
    gate->parked.count = 0;
}

static bool is_uninitialized(const vd_tensor *input)
{
    if ((input->dtype != VD_REF && input->dtype != VD_RESOURCE) || input->count == 0)
        return false;
    const vd_handle *handle = *(vd_handle **)input->data;
    vd_var *var = handle ? vd_as_var(handle->target) : NULL;
    return var && !vd_var_is_initialized(var);
}

static bool park_at_gate(vd_run *run, const vd_ready *ready)
{
    for (int i = 0; i < ready->instruction->wait_count; i++) {
        const vd_gate_wait *wait = &ready->instruction->waits[i];
        vd_gate *gate = &run->gates[wait->gate];
        const vd_tensor *input = ready->in[wait->input];
        if (gate->assignments_left && input && (wait->always || is_uninitialized(input))) {
            VD_PUSH(&gate->parked, *ready);
            run->parked_count++;
            return true;
        }
    }
    return false;
}

static void finish(vd_run *run, const vd_ready *ready, vd_tensor **out)
{
    if (ready->instruction->opens_gate >= 0) {
        vd_gate *gate = &run->gates[ready->instruction->opens_gate];
        if (!ready->dead || --gate->assignments_left <= 0)
            open_gate(run, gate);
    }
    vd_dataflow_finish(&run->flow, ready, out);
}

static void finish_call(vd_run *run, const vd_ready *ready, vd_call *call, vd_code rc)
{
    vd_call_end(call, rc);
    if (rc == VD_OK) {
        finish(run, ready, call->out);
    } else {
        call->err->code = rc;
        vd_run_fail(run, ready->instruction, call->err);
    }
}

static long long input_bytes(const vd_ready *ready)
{
    size_t bytes = 0;
    for (int i = 0; i < ready->instruction->kernel.n_in; i++)
        bytes += vd_tensor_bytes(ready->in[i]);
    return (long long)bytes;
}

static bool looks_costly(const vd_ready *ready, vd_drive how)
{
    const vd_cost *cost = ready->instruction->cost;
    vd_time last = atomic_load_explicit(&cost->nanoseconds, memory_order_relaxed);
    long long last_bytes = atomic_load_explicit(&cost->input_bytes, memory_order_relaxed);
    return last > costly || (last < 0 && how != VD_DRIVE_FULLY) ||
           input_bytes(ready) > 2 * last_bytes + SURPRISING_BYTES;
}

/* Returns the time afterwards through `now`. */
static vd_code run_and_measure(const vd_ready *ready, vd_call *call, vd_time *now)
{
    vd_cost *cost = ready->instruction->cost;
    atomic_store_explicit(&cost->input_bytes, input_bytes(ready), memory_order_relaxed);
    vd_time began = vd_now();
    vd_code rc = vd_call_run(call);
    *now = vd_now();
    /* Rising slowly, so that being preempted once does not make a cheap kernel look costly. */
    vd_time took = *now - began;
    vd_time last = atomic_load_explicit(&cost->nanoseconds, memory_order_relaxed);
    if (last >= 0 && took > last && took < 50 * costly)
        took = VD_MIN(took, 2 * last + VD_MICROSECOND);
    atomic_store_explicit(&cost->nanoseconds, took, memory_order_relaxed);
    return rc;
}

static void deferred_call_finished(vd_call *call, vd_code rc)
{
    vd_pending *p = VD_CONTAINER(call, vd_pending, call);
    p->rc = rc;
    vd_run_report(&p->finished, VD_DRIVE_ELSEWHERE);
}

static void run_pending_kernel(vd_pending *p)
{
    vd_time now;
    vd_code rc = run_and_measure(&p->ready, &p->call, &now);
    if (!p->call.deferred)
        p->rc = rc;
}

static void run_handed_out(vd_pending *p)
{
    bool is_traced = p->run->trace;
    if (is_traced)
        p->began = vd_now();
    run_pending_kernel(p);
    if (is_traced && !p->call.deferred)
        p->ended = vd_now();
}

static void note(const vd_run *run, const vd_ready *ready, vd_time began, vd_time ended)
{
    vd_trace_note(run->trace, run->program->session->env.task, ready->instruction->kernel.node,
                  began, ended ? ended : vd_now());
}

static void run_job(vd_job *job)
{
    vd_pending *p = VD_CONTAINER(job, vd_pending, job);
    run_handed_out(p);
    vd_run_report(&p->returned, VD_DRIVE_FULLY);
}

static void take_report(vd_run *run, const vd_report *report)
{
    vd_pending *p = report->pending;
    *(report == &p->returned ? &p->has_returned : &p->has_finished) = true;
    bool is_kernel = p->ready.instruction->flow != VD_FLOW_RECV;
    run->unreturned_kernels -= is_kernel && report == &p->returned;
    if (!p->has_returned || (is_kernel && p->call.deferred && !p->has_finished))
        return;
    *(p->previous ? &p->previous->next : &run->pending) = p->next;
    if (p->next)
        p->next->previous = p->previous;
    if (p->began)
        note(run, &p->ready, p->began, p->ended);
    if (is_kernel) {
        finish_call(run, &p->ready, &p->call, p->rc);
    } else {
        vd_unref(p->pull);
        p->ready.dead = !p->out[0];
        if (p->rc == VD_OK)
            finish(run, &p->ready, p->out);
    }
    free(p);
}

static void run_kernel(vd_run *run, const vd_ready *ready, vd_drive how, vd_time *now)
{
    const vd_kernel *kernel = &ready->instruction->kernel;
    bool instant = kernel->op->flags & VD_OP_INSTANT;
    bool as_job = !instant && looks_costly(ready, how);
    if (!as_job && !kernel->op->cancel) {
        vd_call call = vd_call_begin(kernel, ready->in, run->out, &run->err);
        vd_code rc = instant ? vd_call_run(&call) : run_and_measure(ready, &call, now);
        finish_call(run, ready, &call, rc);
        return;
    }
    vd_pending *p = vd_run_add_pending(run, ready, sizeof(vd_error));
    p->call = vd_call_begin(kernel, ready->in, p->out, (vd_error *)(p->out + kernel->n_out));
    p->call.finished = deferred_call_finished;
    run->unreturned_kernels++;
    if (as_job) {
        p->job = (vd_job){run_job, run->jobs};
        run->jobs = &p->job;
    } else {
        run_pending_kernel(p);
        take_report(run, &p->returned);
    }
}

static void merge(vd_run *run, const vd_ready *ready)
{
    int32_t live = 0;
    while (!ready->in[live])
        live++;
    vd_call call = vd_call_begin(&ready->instruction->kernel, ready->in, run->out, &run->err);
    vd_code rc = vd_call_settle_input(&call, live);
    if (rc == VD_OK) {
        run->out[0] = vd_ref(ready->in[live]);
        run->out[1] = vd_tensor_scalar(VD_I32, &live);
    }
    finish_call(run, ready, &call, rc);
}

static void execute(vd_run *run, vd_ready *ready, vd_drive how, vd_time *now)
{
    const vd_instruction *instruction = ready->instruction;
    if (instruction->wait_count && !ready->dead && park_at_gate(run, ready))
        return;
    if (instruction->flow == VD_FLOW_SEND) {
        vd_run_send(run, ready);
    } else if (instruction->flow == VD_FLOW_RECV) {
        vd_run_receive(run, ready);
    } else if (ready->dead) {
        vd_call skipped = vd_call_begin(&instruction->kernel, ready->in, run->out, &run->err);
        finish_call(run, ready, &skipped, VD_OK);
    } else if (instruction->flow == VD_FLOW_MERGE) {
        merge(run, ready);
    } else {
        run_kernel(run, ready, how, now);
    }
}

/* What is left pending is noted when it ends, and what is parked when it is tried again. */
static void execute_traced(vd_run *run, vd_ready *ready, vd_drive how, vd_time *now)
{
    const vd_pending *newest = run->pending;
    size_t parked = run->parked_count;
    vd_time began = vd_now();
    execute(run, ready, how, now);
    if (run->pending != newest)
        run->pending->began = began;
    else if (run->parked_count <= parked && !ready->dead)
        note(run, ready, began, 0);
}

/* Runs ready instructions for one turn. False if there may be more. */
static bool take_turn(vd_run *run, vd_drive how)
{
    vd_time now = vd_now(), end = now + turn_length;
    vd_ready ready;
    for (unsigned count = 1; !vd_rendezvous_failure(&run->step->rendezvous); count++) {
        if (count % INSTRUCTIONS_PER_CLOCK_READ == 0)
            now = vd_now();
        if (now > end)
            return false;
        if (vd_dataflow_next(&run->flow, &ready)) {
            (run->trace ? execute_traced : execute)(run, &ready, how, &now);
        } else if (run->parked_count && !run->pending) {
            /* The assignments are not going to run: let the reads report that. */
            for (size_t g = 0; g < run->program->gate_assignments.count; g++)
                open_gate(run, &run->gates[g]);
        } else {
            break;
        }
    }
    return true;
}

static bool is_blocked(const vd_pending *p)
{
    return p->ready.instruction->flow != VD_FLOW_RECV && p->has_returned;
}

static void explain_one(vd_pending *p, vd_error *text)
{
    const vd_kernel *kernel = &p->ready.instruction->kernel;
    const vd_route *route = p->ready.instruction->route;
    if (!route) {
        if (kernel->op->explain)
            kernel->op->explain(&p->call, text);
        vd_error_append(text, " (node '%s')", kernel->node->name);
    } else if (route->other) {
        vd_error_append(text, "'%s' from %s at %s", route->tensor_name, route->other->text,
                        route->other->address);
    } else {
        vd_error_append(text, "'%s' to be fed", route->tensor_name);
    }
}

static void explain_gate(const vd_run *run, int gate, vd_error *text)
{
    const vd_instruction *read = run->gates[gate].parked.items[0].instruction;
    const vd_gate_wait *wait = read->waits;
    while (wait->gate != gate)
        wait++;
    vd_error_append(text, "; variable '%s' to be initialized",
                    read->kernel.node->inputs.items[wait->input].node->name);
}

/* Blocked kernels come first, being the likelier cause. */
size_t vd_run_explain(const vd_run *run, const char *opening, vd_error *text)
{
    size_t count = 0;
    for (int receives = 0; receives < 2; receives++) {
        for (vd_pending *p = run->pending; p; p = p->next) {
            const vd_instruction *instruction = p->ready.instruction;
            if (!(receives ? instruction->flow == VD_FLOW_RECV : is_blocked(p)) ||
                count++ >= WAITS_EXPLAINED)
                continue;
            vd_error_append(text, "%s", count > 1 ? "; " : opening);
            explain_one(p, text);
        }
    }
    for (size_t g = 0; count && g < run->program->gate_assignments.count; g++)
        if (run->gates[g].parked.count && count++ < WAITS_EXPLAINED)
            explain_gate(run, (int)g, text);
    if (count > WAITS_EXPLAINED)
        vd_error_append(text, "; and %zu more", count - WAITS_EXPLAINED);
    return count;
}

static void log_waits(vd_run *run)
{
    vd_error_set(&run->err, VD_OK, "after %lld s, a step is",
                 (long long)((vd_now() - run->started) / VD_SECOND));
    if (vd_run_explain(run, " waiting for ", &run->err))
        vd_log(run->program->session->env.task, "%s", run->err.message);
}

static void note_timeout(vd_run *run)
{
    const vd_error *failure = vd_rendezvous_failure(&run->step->rendezvous);
    if (!failure || failure->code != VD_DEADLINE_EXCEEDED || run->timeout)
        return;
    run->timeout = VD_NEW(vd_error);
    vd_error_set(run->timeout, failure->code, "%s" VD_TIMEOUT_DETAIL "%s it was", failure->message,
                 run->program->session->env.task);
    if (!vd_run_explain(run, " waiting for ", run->timeout))
        vd_error_append(run->timeout, " still computing");
}

static void cancel_pending(vd_run *run)
{
    for (vd_pending *p = run->pending; p; p = p->next) {
        if (p->is_cancelled)
            continue;
        if (p->ready.instruction->flow == VD_FLOW_RECV) {
            p->is_cancelled = true;
            vd_outgoing_cancel(p->pull);
        } else if (is_blocked(p)) {
            p->is_cancelled = true;
            p->call.kernel->op->cancel(&p->call);
        }
    }
}

/* Takes over the inbox, oldest report first. */
static void read_inbox(vd_run *run)
{
    pthread_mutex_lock(&run->step->mutex);
    vd_report *newest = run->inbox, *oldest = NULL;
    bool must_explain = run->must_explain;
    run->inbox = NULL;
    while (run->new_rooms.count)
        VD_PUSH(&run->rooms, run->new_rooms.items[--run->new_rooms.count]);
    run->needs_driver = run->must_explain = false;
    pthread_mutex_unlock(&run->step->mutex);

    note_timeout(run);
    for (vd_report *next; newest; newest = next) {
        next = newest->next;
        newest->next = oldest;
        oldest = newest;
    }
    for (vd_report *next; oldest; oldest = next) {
        next = oldest->next;
        take_report(run, oldest);
    }
    if (must_explain)
        log_waits(run);
}

/* Gives the run up, unless more has come in. */
static bool release(vd_run *run)
{
    pthread_mutex_t *mutex = &run->step->mutex;
    pthread_mutex_lock(mutex);
    run->has_driver = false;
    bool more = vd_run_claim(run);
    pthread_mutex_unlock(mutex);
    return !more;
}

/* Gives the jobs to the pool in the order they became ready, but for the first if `keep_one`. */
static vd_pending *hand_out_jobs(vd_run *run, vd_pool *pool, bool keep_one)
{
    vd_job *oldest = NULL;
    for (vd_job *job; (job = run->jobs); oldest = job) {
        run->jobs = job->next;
        job->next = oldest;
    }
    vd_pending *kept = oldest && keep_one ? VD_CONTAINER(oldest, vd_pending, job) : NULL;
    for (vd_job *job = kept ? oldest->next : oldest, *next; job; job = next) {
        next = job->next;
        vd_pool_submit(pool, job);
    }
    return kept;
}

/* Drives until the run has ended or has passed to others. Returns a kernel for this thread to run,
 * which keeps the run alive. */
static vd_pending *drive(vd_run *run, vd_drive how)
{
    vd_pool *pool = run->program->session->env.pool;
    for (;;) {
        read_inbox(run);
        bool drained = take_turn(run, how);
        /* The last values and the news that the run has ended share one message. */
        vd_run_flush(run, drained && !run->pending ? run->master : NULL);
        if (vd_rendezvous_failure(&run->step->rendezvous)) {
            note_timeout(run);
            cancel_pending(run);
        }
        if (!drained) {
            hand_out_jobs(run, pool, false);
            if (how == VD_DRIVE_FULLY && !vd_pool_is_behind(pool))
                continue;
            vd_pool_submit(pool, &run->resume);
            return NULL;
        }
        if (!run->pending) {
            vd_run_end(run);
            return NULL;
        }
        if (run->unreturned_kernels == 0)
            vd_rooms_release(&run->rooms);
        vd_pending *kept = hand_out_jobs(run, pool, how == VD_DRIVE_FULLY);
        if (release(run))
            return kept;
        if (kept) {
            kept->job.next = NULL;
            run->jobs = &kept->job;
        }
    }
}

void vd_run_drive(vd_run *run, vd_drive how)
{
    if (how == VD_DRIVE_ELSEWHERE) {
        vd_pool_submit(run->program->session->env.pool, &run->resume);
        return;
    }
    unsigned long mode = vd_flush_denormals();
    for (vd_pending *p; (p = drive(run, how));) {
        run_handed_out(p);
        if (!post(&p->returned, true))
            break;
    }
    vd_restore_denormals(mode);
}
