/* A unary call that we serve. The answer is one batch; the call is watched for cancellation in a
 * second one only if the handler asks. */
#include "common/rpc/runtime.h"

struct vd_request {
    vd_object base;
    vd_rpc *rpc;
    grpc_call *call;
    vd_received received;
    vd_reader body;
    vd_traffic *traffic;
    vd_time deadline;
    vd_event answered, closed;
    void (*on_cancel)(void *object);
    void *object;
    int cancelled;
    atomic_bool answering;
};

static void destroy(vd_object *object)
{
    vd_request *request = (vd_request *)object;
    vd_received_release(&request->received);
    grpc_call_unref(request->call);
    request->rpc->open_calls--;
    vd_unref(request->rpc);
    free(request);
}

static const vd_class request_class = {"request", destroy};

static void closed(void *owner, bool ok)
{
    vd_request *request = owner;
    if ((!ok || request->cancelled) && !atomic_load(&request->answering))
        request->on_cancel(request->object);
    vd_unref(request->object);
}

vd_request *vd_request_accept(vd_rpc *rpc, grpc_call *call, grpc_byte_buffer *body,
                              vd_time deadline, vd_traffic *traffic)
{
    vd_request *request = VD_NEW(vd_request);
    vd_object_init(&request->base, &request_class);
    request->rpc = vd_ref(rpc);
    rpc->open_calls++;
    request->call = call;
    request->received.buffer = body;
    request->body = vd_received_open(&request->received);
    request->traffic = traffic;
    vd_traffic_add(&traffic->received, request->body.left);
    request->deadline = deadline;
    request->answered = (vd_event){NULL, request};
    request->closed = (vd_event){closed, request};
    return request;
}

vd_reader vd_request_body(const vd_request *request)
{
    return request->body;
}

vd_time vd_request_deadline(const vd_request *request)
{
    return request->deadline;
}

uint64_t vd_request_connection(const vd_request *request)
{
    return vd_call_connection(request->call);
}

static grpc_op watch_op(vd_request *request)
{
    return (grpc_op){.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                     .data.recv_close_on_server.cancelled = &request->cancelled};
}

bool vd_request_on_cancel(vd_request *request, void (*cancelled)(void *object), void *object)
{
    if (!vd_rpc_enter(request->rpc))
        return false;
    vd_ref(request); /* The callback may answer it before this returns. */
    request->on_cancel = cancelled;
    request->object = vd_ref(object);
    grpc_op op = watch_op(request);
    vd_rpc_submit(request->rpc, request->call, &op, 1, &request->closed);
    vd_rpc_leave(request->rpc);
    vd_unref(request);
    return true;
}

/* With a response or an error. */
static void answer(vd_request *request, vd_rope *response, const vd_error *err)
{
    atomic_store(&request->answering, true);
    if (vd_rpc_enter(request->rpc)) {
        grpc_slice details = grpc_slice_from_copied_string(err ? err->message : "");
        vd_traffic_add(&request->traffic->sent, response ? response->size : 0);
        grpc_byte_buffer *buffer = response ? vd_rope_to_grpc(response) : NULL;
        grpc_op ops[4] = {
            {.op = GRPC_OP_SEND_INITIAL_METADATA},
            {.op = GRPC_OP_SEND_STATUS_FROM_SERVER,
             .data.send_status_from_server = {.status = (grpc_status_code)(err ? err->code : VD_OK),
                                              .status_details = err ? &details : NULL}},
        };
        size_t count = 2;
        if (buffer)
            ops[count++] =
                (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = buffer};
        if (!request->on_cancel)
            ops[count++] = watch_op(request);
        vd_rpc_submit(request->rpc, request->call, ops, count, &request->answered);
        grpc_byte_buffer_destroy(buffer);
        grpc_slice_unref(details);
        vd_rpc_leave(request->rpc);
    }
    vd_unref(request);
}

void vd_request_reply(vd_request *request, vd_rope *response)
{
    vd_error err;
    if (vd_check_message_size(response->size, &err) == VD_OK)
        answer(request, response, NULL);
    else
        answer(request, NULL, &err);
    vd_rope_clear(response);
}

void vd_request_reply_message(vd_request *request, const void *message)
{
    vd_rope response = {0};
    vd_rope_append_message(&response, message);
    vd_request_reply(request, &response);
}

void vd_request_fail(vd_request *request, const vd_error *err)
{
    answer(request, NULL, err);
}
