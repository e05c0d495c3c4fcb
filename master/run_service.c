/* RunStep and RunCallable. A step whose plan is compiled starts on the I/O thread, and is answered
 * by whichever thread ends it. Compiling, and partial runs, go to a thread that may block. */
#include "master/services.h"

#include "common/wire/tensor_message.h"
#include "master/partial.h"
#include "proto/tensorflow/master.pb-c.h"
#include "worker/error_reply.h"

typedef struct {
    vd_object base;
    vd_job job;
    vd_request *request;
    vd_arena *arena;
    const Tensorflow__RunStepRequest *run; /* NULL for a callable. */
    vd_wire_tensors feeds;
    vd_session *session;
    vd_step_spec spec;
    vd_patience patience;
    atomic_bool gone;
    vd_trace *trace; /* Or NULL. */

    pthread_mutex_t mutex;
    vd_master_step *step; /* While it runs. */
} run_call;

static void destroy(vd_object *object)
{
    pthread_mutex_destroy(&((run_call *)object)->mutex);
    free(object);
}

static const vd_class call_class = {"run call", destroy};

static run_call *new_call(vd_request *request)
{
    run_call *call = VD_NEW(run_call);
    vd_object_init(&call->base, &call_class);
    pthread_mutex_init(&call->mutex, NULL);
    call->request = request;
    call->arena = vd_arena_new();
    return call;
}

static void end_call(run_call *call)
{
    vd_unref(call->session);
    vd_unref(call->trace);
    vd_unref(call->arena);
    vd_unref(call);
}

static void fail_call(run_call *call, const vd_error *err)
{
    if (call->run && call->run->store_errors_in_response_body) {
        Tensorflow__RunStepResponse response = TENSORFLOW__RUN_STEP_RESPONSE__INIT;
        VD_REPLY_WITH_ERROR(call->request, &response, err);
    } else {
        vd_request_fail(call->request, err);
    }
    end_call(call);
}

static vd_tensor **new_results(run_call *call)
{
    return vd_arena_alloc(call->arena, call->spec.fetches.count, sizeof(vd_tensor *));
}

/* Takes over the results. */
static void answer(run_call *call, vd_tensor **results)
{
    Tensorflow__RunStepResponse step = TENSORFLOW__RUN_STEP_RESPONSE__INIT;
    Tensorflow__RunCallableResponse callable = TENSORFLOW__RUN_CALLABLE_RESPONSE__INIT;
    Tensorflow__RunMetadata metadata = TENSORFLOW__RUN_METADATA__INIT;
    if (call->trace) {
        metadata.step_stats = vd_trace_stats(call->trace, call->arena);
        step.metadata = callable.metadata = &metadata;
    }
    vd_wire_tensors fetched = {call->spec.fetches.count, results,
                               (const char **)call->spec.fetches.items};
    vd_rope rope = {0};
    vd_error err;
    vd_code rc = call->run ? vd_join_message(&rope, &step, "tensor", &fetched, &err)
                           : vd_join_message(&rope, &callable, "fetch", &fetched, &err);
    for (size_t i = 0; i < fetched.count; i++)
        vd_unref(results[i]);
    if (rc != VD_OK) {
        fail_call(call, &err);
        return;
    }
    vd_request_reply(call->request, &rope);
    end_call(call);
}

static void client_left(void *object)
{
    run_call *call = object;
    call->gone = true;
    pthread_mutex_lock(&call->mutex);
    vd_master_step *step = vd_ref(call->step);
    pthread_mutex_unlock(&call->mutex);
    if (step)
        vd_master_step_abort(step, &vd_client_gone);
    vd_unref(step);
}

static void set_step(run_call *call, vd_master_step *step)
{
    pthread_mutex_lock(&call->mutex);
    call->step = step;
    pthread_mutex_unlock(&call->mutex);
}

static void step_ended(void *context, vd_master_step *step, const vd_error *failure)
{
    run_call *call = context;
    set_step(call, NULL);
    vd_error err;
    vd_tensor **results = new_results(call);
    if (failure)
        fail_call(call, failure);
    else if (vd_master_step_results(step, results, &err) != VD_OK)
        fail_call(call, &err);
    else
        answer(call, results);
}

static void start(run_call *call, vd_plan *plan)
{
    vd_master_step *step =
        vd_master_step_new(call->session, plan, call->patience.deadline, step_ended, call);
    if (call->trace)
        vd_master_step_trace(step, call->trace);
    set_step(call, step);
    if (call->gone)
        vd_master_step_abort(step, &vd_client_gone);
    vd_master_step_start(step, call->feeds.tensors, VD_DRIVE_BRIEFLY);
    vd_unref(step);
}

static void compile_and_start(vd_job *job)
{
    run_call *call = VD_CONTAINER(job, run_call, job);
    vd_error err;
    vd_plan *plan;
    if (vd_plan_get(call->session, &call->spec, &call->patience, &plan, &err) != VD_OK) {
        fail_call(call, &err);
        return;
    }
    start(call, plan);
    vd_unref(plan);
}

static void run_piece(vd_job *job)
{
    run_call *call = VD_CONTAINER(job, run_call, job);
    vd_error err;
    vd_tensor **results = new_results(call);
    char *end;
    int64_t handle = strtoll(call->run->partial_run_handle, &end, 10);
    if (vd_partial_run(call->session, *end ? -1 : handle, &call->spec, call->feeds.tensors, results,
                       &call->patience, &err) == VD_OK)
        answer(call, results);
    else
        fail_call(call, &err);
}

static void watch_client(run_call *call, int64_t timeout_ms)
{
    vd_patience patience = {call->session->master->worker->self->text,
                            vd_request_time_limit(call->request), &call->gone,
                            .waits = &call->session->master->worker->waits};
    call->patience =
        vd_patience_within(patience, timeout_ms ? timeout_ms : call->session->timeout_ms);
    vd_session_note_call(call->session, call->request);
    if (!vd_request_on_cancel(call->request, client_left, call))
        call->gone = true;
}

static vd_code run_step(run_call *call, vd_master *master, vd_error *err)
{
    vd_worker *worker = master->worker;
    VD_TRY(vd_split_message(vd_request_body(call->request), call->arena, worker->env.buffers,
                            &tensorflow__run_step_request__descriptor, "feed", (void *)&call->run,
                            &call->feeds, err));
    const Tensorflow__RunStepRequest *run = call->run;
    VD_TRY(vd_request_ids_admit(worker->request_ids, run->request_id, "RunStep", err));
    VD_TRY(vd_master_find(master, run->session_handle, false, &call->session, err));
    call->spec = (vd_step_spec){{call->feeds.names, call->feeds.count},
                                VD_FIELD_NAMES(run, fetch),
                                VD_FIELD_NAMES(run, target)};
    if (run->options && run->options->trace_level)
        call->trace = vd_trace_new();
    watch_client(call, run->options ? run->options->timeout_in_ms : 0);

    vd_plan *plan = run->partial_run_handle[0] ? NULL : vd_plan_find(call->session, &call->spec);
    if (plan) {
        start(call, plan);
        vd_unref(plan);
    } else {
        call->job.run = run->partial_run_handle[0] ? run_piece : compile_and_start;
        vd_pool_submit(worker->blocking, &call->job);
    }
    return VD_OK;
}

void vd_serve_run_step(void *context, vd_request *request)
{
    run_call *call = new_call(request);
    vd_error err;
    if (run_step(call, context, &err) != VD_OK)
        fail_call(call, &err);
}

static vd_code run_callable(run_call *call, vd_master *master, vd_error *err)
{
    vd_worker *worker = master->worker;
    Tensorflow__RunCallableRequest *run;
    VD_TRY(vd_split_message(vd_request_body(call->request), call->arena, worker->env.buffers,
                            &tensorflow__run_callable_request__descriptor, "feed", &run,
                            &call->feeds, err));
    VD_TRY(vd_request_ids_admit(worker->request_ids, run->request_id, "RunCallable", err));
    VD_TRY(vd_master_find(master, run->session_handle, false, &call->session, err));
    vd_callable *callable =
        vd_session_kept(call->session, &call->session->callables, run->handle, false);
    if (!callable)
        return vd_fail(err, VD_INVALID_ARGUMENT, "No such callable handle: %lld",
                       (long long)run->handle);
    vd_arena_keep(call->arena, callable);
    vd_unref(callable);
    call->spec = callable->plan->spec;
    if (call->feeds.count != call->spec.feeds.count)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Expected %zu feed tensors, but got %zu",
                       call->spec.feeds.count, call->feeds.count);
    if (callable->is_traced)
        call->trace = vd_trace_new();
    watch_client(call, callable->timeout_ms);
    start(call, callable->plan);
    return VD_OK;
}

void vd_serve_run_callable(void *context, vd_request *request)
{
    run_call *call = new_call(request);
    vd_error err;
    if (run_callable(call, context, &err) != VD_OK)
        fail_call(call, &err);
}
