/* Runs _Send and _Recv, by each of the routes in route.h. */
#include "worker/run.h"

#include <inttypes.h>

#include "common/hash.h"
#include "common/wire/tensor_message.h"
#include "proto/tensorflow/worker.pb-c.h"
#include "worker/kernel.h"

static vd_code push(vd_run *run, const vd_ready *ready, vd_tensor *value)
{
    vd_peer *peer = &run->peers[ready->instruction->route->peer];
    vd_frame frame = {VD_FRAME_TENSOR, run->step->id, .key = vd_ready_key(ready), .tensor = value};
    peer->needs_flush = true;
    return vd_link_add(peer->link, &frame, &run->err);
}

void vd_run_flush(vd_run *run, const vd_link *spared)
{
    for (size_t p = 0; p < run->program->peers.count; p++) {
        if (run->peers[p].needs_flush && run->peers[p].link != spared)
            vd_link_flush(run->peers[p].link);
        run->peers[p].needs_flush = false;
    }
}

void vd_run_send(vd_run *run, vd_ready *ready)
{
    const vd_instruction *instruction = ready->instruction;
    vd_call call = {.kernel = &instruction->kernel, .n_in = 1, .in = ready->in, .err = &run->err};
    vd_code rc = VD_OK;
    if (!ready->dead && ready->in[0]->dtype == VD_REF)
        rc = vd_call_dereference(&call, 0);
    if (rc == VD_OK) {
        vd_tensor *value = ready->dead ? NULL : ready->in[0];
        if (instruction->route->kind == VD_ROUTE_PUSHED)
            rc = push(run, ready, value);
        else
            vd_rendezvous_send(&run->step->rendezvous, vd_ready_key(ready), vd_ref(value));
    }
    vd_call_end(&call, rc);
    if (rc == VD_OK)
        vd_dataflow_finish(&run->flow, ready, run->out);
    else
        vd_run_fail(run, instruction, &run->err);
}

static void arrived(vd_receiver *receiver, vd_tensor *value, const vd_error *failure)
{
    vd_pending *p = VD_CONTAINER(receiver, vd_pending, receiver);
    p->out[0] = value;
    p->rc = failure ? failure->code : VD_OK;
    vd_run_post(&p->returned);
}

static vd_code read_pulled(vd_pending *p, vd_reader bytes, vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    Tensorflow__RecvTensorResponse *response;
    vd_wire_tensors tensors;
    vd_code rc = vd_split_message(bytes, arena, p->run->program->session->env.buffers,
                                  &tensorflow__recv_tensor_response__descriptor, "tensor",
                                  &response, &tensors, err);
    if (rc == VD_OK && !response->is_dead) {
        if (tensors.count)
            p->out[0] = vd_ref(tensors.tensors[0]);
        else
            rc = vd_fail(err, VD_INTERNAL, "The response holds no tensor");
    }
    vd_unref(arena);
    return rc;
}

static void pulled(void *context, const vd_error *status, vd_reader response)
{
    vd_pending *p = context;
    vd_error err;
    p->rc = status->code == VD_OK ? read_pulled(p, response, &err)
                                  : vd_fail(&err, status->code, "%s", status->message);
    if (p->rc != VD_OK) {
        const vd_route *route = p->ready.instruction->route;
        vd_error_wrap(&err, p->rc, "receiving '%s' from %s at %s", route->tensor_name,
                      route->other->text, route->other->address);
        vd_step_abort(p->run->step, &err);
    }
    vd_run_report(&p->returned, VD_DRIVE_BRIEFLY);
}

static void pull(vd_run *run, const vd_ready *ready)
{
    const vd_route *route = ready->instruction->route;
    vd_key key = vd_ready_key(ready);
    Tensorflow__RecvTensorRequest request = TENSORFLOW__RECV_TENSOR_REQUEST__INIT;
    request.step_id = (int64_t)run->step->id;
    request.rendezvous_key =
        vd_format("%s;%" PRIu64 ":%" PRIu64, route->key_prefix, key.frame, key.iteration);
    request.request_id = (int64_t)vd_hash(&key, sizeof key, run->step->id);
    vd_rope rope = {0};
    vd_rope_append_message(&rope, &request);
    free(request.rendezvous_key);

    vd_pending *p = vd_run_add_pending(run, ready, 0);
    vd_code rc = vd_channel_start(vd_transport_callee(run->transport, route->other).channel,
                                  VD_WORKER_METHOD("RecvTensor"), &rope, NULL, pulled, p, &p->pull,
                                  &run->err);
    if (rc != VD_OK) {
        p->rc = rc;
        vd_run_fail(run, ready->instruction, &run->err);
        vd_run_post(&p->returned);
    }
}

/* Even a dead _Recv takes its value, which the sender sends regardless. */
void vd_run_receive(vd_run *run, vd_ready *ready)
{
    vd_rendezvous *rendezvous = &run->step->rendezvous;
    if (ready->instruction->route->kind == VD_ROUTE_PULLED) {
        pull(run, ready);
    } else if (vd_rendezvous_poll(rendezvous, vd_ready_key(ready), &run->out[0])) {
        ready->dead = !run->out[0];
        vd_dataflow_finish(&run->flow, ready, run->out);
    } else {
        vd_pending *p = vd_run_add_pending(run, ready, 0);
        p->receiver = (vd_receiver){vd_ready_key(ready), arrived};
        vd_rendezvous_receive(rendezvous, &p->receiver);
    }
}
