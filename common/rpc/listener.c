/* The server. Methods are registered with gRPC, so that a unary call arrives as one event with its
 * body. Each has one acceptor waiting, and a last acceptor takes the paths that we lack. */
#include <string.h>

#include "common/rpc/address.h"
#include "common/rpc/runtime.h"

typedef struct vd_listener vd_listener;

typedef struct {
    vd_object base;
    vd_listener *listener; /* Outlasts every event. */
    vd_method method;
    void *registration; /* NULL for the last acceptor. */
    vd_event arrival;
    grpc_call *call;
    grpc_byte_buffer *body;
    grpc_metadata_array headers;
    grpc_call_details details;
} acceptor;

struct vd_listener {
    vd_object base;
    vd_rpc *rpc;
    grpc_server *server;
    VD_VEC(acceptor *) acceptors;
    vd_event shut_down;
};

static void await_call(acceptor *a)
{
    vd_rpc *rpc = a->listener->rpc;
    a->call = NULL;
    a->body = NULL;
    grpc_metadata_array_init(&a->headers);
    grpc_call_details_init(&a->details);
    void *tag = vd_rpc_expect(rpc, &a->arrival);
    if (a->registration)
        grpc_server_request_registered_call(
            a->listener->server, a->registration, &a->call, &a->details.deadline, &a->headers,
            a->method.unary ? &a->body : NULL, rpc->queue, rpc->queue, tag);
    else
        grpc_server_request_call(a->listener->server, &a->call, &a->details, &a->headers,
                                 rpc->queue, rpc->queue, tag);
}

static void dispatch(acceptor *a)
{
    vd_rpc *rpc = a->listener->rpc;
    vd_traffic *traffic = vd_traffic_of(rpc, a->method.path);
    if (a->method.stream && rpc->open_streams < VD_MAX_OPEN_STREAMS) {
        vd_stream *stream = vd_stream_accept(rpc, a->call, traffic);
        a->method.stream(a->method.context, stream);
        vd_unref(stream);
        return;
    }
    vd_request *request =
        vd_request_accept(rpc, a->call, a->body, vd_time_from_grpc(a->details.deadline), traffic);
    if (a->method.unary && a->body && rpc->open_calls <= VD_MAX_OPEN_CALLS) {
        a->method.unary(a->method.context, request);
        return;
    }
    vd_error err;
    if (a->method.stream || a->body)
        vd_error_set(&err, VD_RESOURCE_EXHAUSTED, "This task has %d %s open, which is its limit",
                     a->body ? VD_MAX_OPEN_CALLS : VD_MAX_OPEN_STREAMS,
                     a->body ? "calls" : "streams");
    else if (a->method.unary)
        vd_error_set(&err, VD_INVALID_ARGUMENT, "The call has no request message");
    else
        vd_error_set(&err, VD_UNIMPLEMENTED, "varden has no method %.*s",
                     (int)GRPC_SLICE_LENGTH(a->details.method),
                     (const char *)GRPC_SLICE_START_PTR(a->details.method));
    vd_request_fail(request, &err);
}

static void call_arrived(void *owner, bool ok)
{
    acceptor *a = owner;
    if (ok)
        dispatch(a);
    grpc_metadata_array_destroy(&a->headers);
    grpc_call_details_destroy(&a->details);
    if (!atomic_load(&a->listener->rpc->stopping))
        await_call(a);
}

static void destroy_acceptor(vd_object *object)
{
    free(object);
}

static const vd_class acceptor_class = {"acceptor", destroy_acceptor};

static void add_acceptor(vd_listener *listener, const vd_method *method)
{
    acceptor *a = VD_NEW(acceptor);
    vd_object_init(&a->base, &acceptor_class);
    a->listener = listener;
    a->arrival = (vd_event){call_arrived, a};
    if (method) {
        a->method = *method;
        a->arrival.is_urgent = strcmp(method->path, VD_HEALTH_CHECK_PATH) == 0;
        if (a->arrival.is_urgent)
            listener->rpc->watcher.answers_checks = true;
        a->registration = grpc_server_register_method(
            listener->server, method->path, NULL,
            method->unary ? GRPC_SRM_PAYLOAD_READ_INITIAL_BYTE_BUFFER : GRPC_SRM_PAYLOAD_NONE, 0);
    }
    VD_PUSH(&listener->acceptors, a);
}

static void destroy(vd_object *object)
{
    vd_listener *listener = (vd_listener *)object;
    grpc_server_destroy(listener->server);
    for (size_t i = 0; i < listener->acceptors.count; i++)
        vd_unref(listener->acceptors.items[i]);
    free(listener->acceptors.items);
    free(listener);
}

static const vd_class listener_class = {"listener", destroy};

static vd_code start(vd_rpc *rpc, const char *address, const vd_method *methods, size_t count,
                     int *port, vd_error *err)
{
    if (rpc->stopped || rpc->listener)
        return vd_fail(err, VD_FAILED_PRECONDITION, "this task has stopped, or listens already");
    char numeric[VD_NUMERIC_ADDRESS_SIZE];
    VD_TRY(vd_listening_address(address, numeric, err));

    vd_listener *listener = VD_NEW(vd_listener);
    vd_object_init(&listener->base, &listener_class);
    listener->rpc = rpc;
    listener->server = vd_grpc_server(rpc);
    grpc_server_register_completion_queue(listener->server, rpc->queue, NULL);
    grpc_server_credentials *credentials = vd_grpc_server_credentials(rpc->tls);
    int bound = grpc_server_add_http2_port(listener->server, numeric, credentials);
    grpc_server_credentials_release(credentials);
    if (bound == 0) {
        vd_unref(listener);
        return vd_fail(err, VD_UNAVAILABLE, "Address already in use");
    }
    if (port)
        *port = bound;
    for (size_t i = 0; i <= count; i++)
        add_acceptor(listener, i < count ? &methods[i] : NULL);
    rpc->listener = listener;
    grpc_server_start(listener->server);
    for (size_t i = 0; i <= count; i++)
        await_call(listener->acceptors.items[i]);
    return VD_OK;
}

vd_code vd_rpc_listen(vd_rpc *rpc, const char *address, const vd_method *methods, size_t count,
                      int *port, vd_error *err)
{
    pthread_mutex_lock(&rpc->stop_mutex);
    vd_code rc = start(rpc, address, methods, count, port, err);
    pthread_mutex_unlock(&rpc->stop_mutex);
    return vd_error_wrap(err, rc, "Cannot listen on %s", address);
}

void vd_listener_shut_down(vd_listener *listener)
{
    listener->shut_down = (vd_event){NULL, listener};
    grpc_server_shutdown_and_notify(listener->server, listener->rpc->queue,
                                    vd_rpc_expect(listener->rpc, &listener->shut_down));
    grpc_server_cancel_all_calls(listener->server);
}
