/* A unary call that we make: one batch, and one event. */
#include "common/rpc/runtime.h"

struct vd_outgoing {
    vd_object base;
    vd_rpc *rpc;
    vd_dialled dialled;
    vd_watched watched;
    vd_received response;
    vd_traffic *traffic;
    vd_event ended;
    vd_response_fn *done;
    void *context;
};

static void destroy(vd_object *object)
{
    vd_outgoing *call = (vd_outgoing *)object;
    vd_dialled_end(call->rpc, &call->dialled);
    vd_unref(call->rpc);
    free(call);
}

static const vd_class outgoing_class = {"outgoing call", destroy};

static void ended(void *owner, bool ok)
{
    (void)ok; /* True of failed calls too. */
    vd_outgoing *call = owner;
    vd_watch_end(&call->watched);
    if (!vd_dialled_is_over(&call->dialled, &call->ended))
        return;
    vd_error status;
    vd_dialled_status(&call->dialled, &status);
    vd_watch_note(call->dialled.channel, status.code);
    if (status.code == VD_OK && !call->response.buffer)
        vd_error_set(&status, VD_INTERNAL, "The peer's answer has no message");
    vd_reader response = vd_received_open(&call->response);
    vd_traffic_add(&call->traffic->received, response.left);
    call->done(call->context, &status, response);
    vd_received_release(&call->response);
}

static void give_up(vd_watched *watched, const vd_error *why)
{
    grpc_call_cancel_with_status(VD_CONTAINER(watched, vd_outgoing, watched)->dialled.call,
                                 (grpc_status_code)why->code, why->message, NULL);
}

vd_code vd_channel_start(vd_channel *channel, const char *path, vd_rope *request,
                         const vd_call_options *options, vd_response_fn *done, void *context,
                         vd_outgoing **call, vd_error *err)
{
    vd_rpc *rpc = vd_channel_rpc(channel);
    vd_code rc = vd_check_message_size(request->size, err);
    if (rc == VD_OK && !vd_rpc_enter(rpc))
        rc = vd_fail(err, VD_UNAVAILABLE, "This task is stopping");
    if (rc != VD_OK) {
        vd_rope_clear(request);
        return rc;
    }
    vd_outgoing *made = VD_NEW(vd_outgoing);
    vd_object_init(&made->base, &outgoing_class);
    made->rpc = vd_ref(rpc);
    made->ended = (vd_event){ended, made};
    made->done = done;
    made->context = context;
    made->traffic = vd_traffic_of(rpc, path);
    vd_traffic_add(&made->traffic->sent, request->size);
    grpc_byte_buffer *buffer = vd_rope_to_grpc(request);
    grpc_op ops[3 + VD_DIAL_OPS] = {
        {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = buffer},
        {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT},
        {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &made->response.buffer},
    };
    vd_dial(channel, path, options, &made->dialled, ops + 3);
    made->watched =
        (vd_watched){.give_up = give_up, .may_be_absent = options && options->wait_for_ready};
    if (!options || !options->unwatched)
        vd_watch_begin(&made->watched, channel);
    if (call)
        *call = vd_ref(made);
    vd_rpc_submit(rpc, made->dialled.call, ops, VD_COUNT(ops), &made->ended);
    grpc_byte_buffer_destroy(buffer);
    if (options && options->wait_for_ready)
        vd_dialled_watch(&made->dialled, made);
    vd_rpc_leave(rpc);
    vd_unref(made);
    return VD_OK;
}

void vd_outgoing_cancel(vd_outgoing *call)
{
    if (call)
        grpc_call_cancel(call->dialled.call, NULL);
}
