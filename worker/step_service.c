/* RunGraph and RecvTensor: how a stock master runs a step here, and a stock task takes its values.
 * Both start on the I/O thread, and are answered by whichever thread brings the last value. */
#include "worker/services.h"

#include <inttypes.h>

#include "common/wire/tensor_message.h"
#include "worker/error_reply.h"
#include "worker/gather.h"

/* Sent to the rendezvous when the run has ended, so that it is awaited like any value. */
static const vd_key end_of_run = {.edge = 1, .frame = 1};

typedef struct {
    vd_request *request;
    vd_arena *arena; /* Holds this struct, and a reference to `step`. */
    vd_step *step;
    const Tensorflow__RunGraphRequest *run;
    vd_trace *trace; /* The arena's, or NULL. */
    vd_receiver receiver;
} served_call;

static served_call *new_call(vd_request *request)
{
    vd_arena *arena = vd_arena_new();
    served_call *call = vd_arena_alloc(arena, 1, sizeof *call);
    *call = (served_call){request, arena};
    return call;
}

static void fail_call(served_call *call, const vd_error *err)
{
    if (call->run && call->run->store_errors_in_response_body) {
        Tensorflow__RunGraphResponse response = TENSORFLOW__RUN_GRAPH_RESPONSE__INIT;
        VD_REPLY_WITH_ERROR(call->request, &response, err);
    } else {
        vd_request_fail(call->request, err);
    }
    vd_unref(call->arena);
}

static void answer(served_call *call, const void *response, const char *field,
                   const vd_wire_tensors *tensors)
{
    vd_rope rope = {0};
    vd_error err;
    if (vd_join_message(&rope, response, field, tensors, &err) != VD_OK) {
        fail_call(call, &err);
        return;
    }
    vd_request_reply(call->request, &rope);
    vd_unref(call->arena);
}

static void master_left(void *step)
{
    static const vd_error cancelled = {VD_CANCELLED, "The master gave up on the step"};
    vd_step_abort(step, &cancelled);
}

static void receiver_left(void *step)
{
    vd_step_abandon(step);
}

static void attach_step(served_call *call, vd_worker *worker, int64_t id,
                        void (*caller_left)(void *step))
{
    call->step = vd_worker_open_step(worker, (uint64_t)id);
    vd_arena_keep(call->arena, call->step);
    vd_unref(call->step);
    if (!vd_request_on_cancel(call->request, caller_left, call->step))
        caller_left(call->step);
}

static void outputs_gathered(void *context, vd_tensor **values, const vd_error *failure)
{
    served_call *call = context;
    vd_error err;
    for (size_t i = 0; !failure && i < call->run->n_recv_key; i++) {
        if (!values[i]) {
            vd_error_set(&err, VD_INVALID_ARGUMENT, "The tensor returned for %s was not valid.",
                         call->run->recv_key[i]);
            failure = &err;
        }
    }
    Tensorflow__RunGraphResponse response = TENSORFLOW__RUN_GRAPH_RESPONSE__INIT;
    if (call->trace)
        response.step_stats = vd_trace_stats(call->trace, call->arena);
    if (failure)
        fail_call(call, failure);
    else
        answer(
            call, &response, "recv",
            &(vd_wire_tensors){call->run->n_recv_key, values, (const char **)call->run->recv_key});
}

static void run_ended(void *context, vd_step *step, const vd_error *failure)
{
    (void)context;
    (void)failure;
    vd_rendezvous_send(&step->rendezvous, end_of_run, NULL);
}

static vd_code parse_keys(served_call *call, const char *const *texts, size_t count, vd_key **out,
                          vd_error *err)
{
    *out = vd_arena_alloc(call->arena, count + 1, sizeof **out);
    uint64_t incarnation;
    for (size_t i = 0; i < count; i++)
        VD_TRY(vd_key_parse(texts[i], &(*out)[i], &incarnation, err));
    return VD_OK;
}

static vd_code start_run(served_call *call, vd_worker *worker, vd_error *err)
{
    const Tensorflow__RunGraphRequest *run = call->run;
    if (run->is_partial && vd_step_has_started(call->step))
        return VD_OK;
    if (run->create_worker_session_called) {
        vd_worker_session *session;
        VD_TRY(vd_worker_find_session(worker, run->session_handle, &session, err));
        vd_unref(session);
    }
    vd_program *program;
    VD_TRY(vd_worker_find_program(worker, vd_graph_handle_id(run->graph_handle), &program, err));
    if (run->exec_opts && run->exec_opts->record_timeline) {
        call->trace = vd_trace_new();
        vd_arena_keep(call->arena, call->trace);
        vd_unref(call->trace);
        vd_step_trace(call->step, call->trace);
    }
    vd_code rc = vd_step_start(call->step, program, worker->transport, NULL, run_ended, NULL, err);
    vd_unref(program);
    return rc;
}

static vd_code run_graph(served_call *call, vd_worker *worker, vd_error *err)
{
    vd_wire_tensors sent;
    VD_TRY(vd_split_message(vd_request_body(call->request), call->arena, worker->env.buffers,
                            &tensorflow__run_graph_request__descriptor, "send", (void *)&call->run,
                            &sent, err));
    const Tensorflow__RunGraphRequest *run = call->run;
    VD_TRY(vd_request_ids_admit(worker->request_ids, run->request_id, "RunGraph", err));
    vd_key *inputs, *outputs;
    VD_TRY(parse_keys(call, sent.names, sent.count, &inputs, err));
    VD_TRY(parse_keys(call, (const char *const *)run->recv_key, run->n_recv_key, &outputs, err));
    attach_step(call, worker, run->step_id, master_left);
    vd_code rc = start_run(call, worker, err);
    if (rc != VD_OK) {
        vd_step_abort(call->step, err);
        return rc;
    }
    vd_step *step = vd_ref(call->step);
    for (size_t i = 0; i < sent.count; i++)
        vd_rendezvous_send(&step->rendezvous, inputs[i], vd_ref(sent.tensors[i]));
    size_t awaited = run->n_recv_key;
    if (!run->is_partial || run->is_last_partial_run)
        outputs[awaited++] = end_of_run;
    vd_gather_values(&step->rendezvous, outputs, awaited, outputs_gathered, call);
    vd_step_drive(step, VD_DRIVE_BRIEFLY);
    vd_unref(step);
    return VD_OK;
}

void vd_serve_run_graph(void *context, vd_request *request)
{
    served_call *call = new_call(request);
    vd_error err;
    if (run_graph(call, context, &err) != VD_OK)
        fail_call(call, &err);
}

static void value_arrived(vd_receiver *receiver, vd_tensor *value, const vd_error *failure)
{
    served_call *call = VD_CONTAINER(receiver, served_call, receiver);
    Tensorflow__RecvTensorResponse response = TENSORFLOW__RECV_TENSOR_RESPONSE__INIT;
    response.is_dead = !value;
    vd_error err;
    if (!failure && !value && vd_tensor_new(NULL, VD_F32, VD_SHAPE(0), &value, &err) != VD_OK)
        failure = &err;
    if (failure)
        fail_call(call, failure);
    else
        answer(call, &response, "tensor", &(vd_wire_tensors){1, &value});
    vd_unref(value);
}

static vd_code recv_tensor(served_call *call, vd_worker *worker, vd_error *err)
{
    Tensorflow__RecvTensorRequest *wanted;
    VD_TRY(vd_reader_unpack(vd_request_body(call->request), call->arena,
                            &tensorflow__recv_tensor_request__descriptor, &wanted, err));
    VD_TRY(vd_request_ids_admit(worker->request_ids, wanted->request_id, "RecvTensor", err));
    uint64_t incarnation;
    VD_TRY(vd_key_parse(wanted->rendezvous_key, &call->receiver.key, &incarnation, err));
    if (incarnation != worker->incarnation)
        return vd_fail(err, VD_ABORTED,
                       "RecvTensor expects a different device incarnation: %" PRIu64 " vs. %" PRIu64
                       ". %s has restarted.",
                       incarnation, worker->incarnation, worker->self->text);
    attach_step(call, worker, wanted->step_id, receiver_left);
    call->receiver.arrived = value_arrived;
    vd_rendezvous_receive(&call->step->rendezvous, &call->receiver);
    return VD_OK;
}

void vd_serve_recv_tensor(void *context, vd_request *request)
{
    served_call *call = new_call(request);
    vd_error err;
    if (recv_tensor(call, context, &err) != VD_OK)
        fail_call(call, &err);
}
