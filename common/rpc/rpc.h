/* Calls and streams over gRPC, which no other folder includes.
 *
 * A vd_rpc is one completion queue and the I/O thread that drains it. Every callback runs on that
 * thread, never inside the function that asked for it, and must not block. Every function may be
 * called from any thread, callbacks included, unless it says otherwise. A function that is given a
 * vd_rope takes its contents, even when it fails. */
#ifndef VD_COMMON_RPC_RPC_H
#define VD_COMMON_RPC_RPC_H

#include "common/clock.h"
#include "common/wire/rope.h"

typedef struct vd_rpc vd_rpc;
typedef struct vd_request vd_request;   /* A unary call that we serve. */
typedef struct vd_channel vd_channel;   /* Reference-counted, as are the next two. */
typedef struct vd_outgoing vd_outgoing; /* A unary call that we make. */
typedef struct vd_stream vd_stream;

/* Speaks plaintext. */
vd_rpc *vd_rpc_new(void);

/* One with no I/O thread, which saves a waiting caller the hand-over. Its callbacks run inside
 * vd_rpc_drive, which one thread at a time calls, and inside vd_rpc_stop. vd_rpc_drive returns
 * after one event or at the deadline. */
vd_rpc *vd_rpc_new_undriven(void);
void vd_rpc_drive(vd_rpc *rpc, vd_time deadline);

/* Before any other use, makes it serve and call over mutual TLS only, with the ca.pem, cert.pem and
 * key.pem of `tls_folder`. NULL or "" changes nothing. A call whose peer cannot agree on TLS, in
 * either direction, fails with UNAUTHENTICATED and the reason, even if it would wait for the peer.
 */
VD_NODISCARD vd_code vd_rpc_secure(vd_rpc *rpc, const char *tls_folder, vd_error *err);
bool vd_rpc_is_secure(const vd_rpc *rpc);

/* vd_rpc_new and vd_rpc_secure. On failure *out is untouched. */
VD_NODISCARD vd_code vd_rpc_open(const char *tls_folder, vd_rpc **out, vd_error *err);

/* Stops listening, cancels every call and stream, and returns once their callbacks have run.
 * After it nothing calls back, new calls fail with UNAVAILABLE, and replies and writes are dropped.
 * Not from the I/O thread. It may be repeated. */
void vd_rpc_stop(vd_rpc *rpc);

/* Stops first if need be. Requests, channels and streams may be ended later. Accepts NULL. */
void vd_rpc_free(vd_rpc *rpc);

/* Serving */

/* A server answers RESOURCE_EXHAUSTED while it has this many open. */
enum { VD_MAX_OPEN_CALLS = 1 << 16, VD_MAX_OPEN_STREAMS = 1 << 12 };

/* One of the two handlers is set. */
typedef struct {
    const char *path; /* "/package.Service/Method" */
    /* Owes the request exactly one vd_request_reply or vd_request_fail, now or later. */
    void (*unary)(void *context, vd_request *request);
    void *context;
    /* Calls vd_stream_start before it returns, and takes a reference if it keeps the stream. */
    void (*stream)(void *context, vd_stream *stream);
} vd_method;

/* Listens on "host:port", once per vd_rpc, and answers other paths with UNIMPLEMENTED. Copies the
 * table. `port` (or NULL) gets the bound port, which the system picks if the address says 0. */
VD_NODISCARD vd_code vd_rpc_listen(vd_rpc *rpc, const char *address, const vd_method *methods,
                                   size_t count, int *port, vd_error *err);

/* The bytes stay valid until the request is answered. */
vd_reader vd_request_body(const vd_request *request);
vd_time vd_request_deadline(const vd_request *request);

/* Names the connection that the request came by. Never 0. */
uint64_t vd_request_connection(const vd_request *request);

/* The names of the connections that this process has open. The caller frees `items`. */
typedef VD_VEC(uint64_t) vd_connections;
vd_connections vd_open_connections(void);

/* Calls cancelled(object) if the client cancels or vanishes, the deadline passes or the vd_rpc
 * stops, even if that has happened already. The request must still be answered. Holds a reference
 * to `object`, a vd_object, until the call is over: the callback may run during or just after an
 * answer from another thread. At most once per request, before answering it. Returns false, and
 * never calls back, if the vd_rpc is stopping. */
bool vd_request_on_cancel(vd_request *request, void (*cancelled)(void *object), void *object);

/* Each of these answers and ends the request. */
void vd_request_reply(vd_request *request, vd_rope *response);
void vd_request_reply_message(vd_request *request, const void *message);
void vd_request_fail(vd_request *request, const vd_error *err);

/* Calling */

/* Connects to "host:port" on first use, and again whenever the connection is lost. */
vd_channel *vd_channel_new(vd_rpc *rpc, const char *address);

/* Zeroed options, or NULL, mean no deadline and failing at once if the peer is not there. */
typedef struct {
    vd_time deadline;    /* 0 or VD_NEVER for none. */
    bool wait_for_ready; /* An absent peer is waited for, until DEADLINE_EXCEEDED. */
    bool unwatched;      /* A silent peer does not end it: see watch.h. */
} vd_call_options;

/* `status->code` is VD_OK on success. Both arguments last only until the callback returns. */
typedef void vd_response_fn(void *context, const vd_error *status, vd_reader response);

/* On success `done` is called exactly once, perhaps before this returns; on failure (stopped, or
 * over 2 GiB) never. Unless `call` is NULL it gets a reference, before `done` can run. */
VD_NODISCARD vd_code vd_channel_start(vd_channel *channel, const char *path, vd_rope *request,
                                      const vd_call_options *options, vd_response_fn *done,
                                      void *context, vd_outgoing **call, vd_error *err);

/* Makes the call end with CANCELLED, unless it has ended. Accepts NULL. */
void vd_outgoing_cancel(vd_outgoing *call);

/* Streams */

typedef struct {
    void (*on_message)(void *context, vd_reader message); /* The bytes last until it returns. */
    void (*on_writable)(void *context); /* All that was written has left. May be NULL. */
    void (*on_close)(void *context, const vd_error *status); /* Exactly once, and last. */
    /* The client will send no more. If this is NULL, the server closes the stream in good order. */
    void (*on_read_end)(void *context);
} vd_stream_events;

/* A stream that does nothing until it is started. It fails at once if the peer is not there. */
vd_stream *vd_stream_new(vd_channel *channel, const char *path);

/* Once, before any write. `events` must outlast the stream. Returns false, and never calls back,
 * if the vd_rpc is stopping. */
VD_NODISCARD bool vd_stream_start(vd_stream *stream, const vd_stream_events *events, void *context);

/* Queues a message. Messages leave in order; those for a closed stream are dropped. */
void vd_stream_write(vd_stream *stream, vd_rope *message);

/* Back-pressure: nothing is read after the message at hand while there have been more holds than
 * resumptions, unless the call is over. */
void vd_stream_hold(vd_stream *stream);
void vd_stream_resume(vd_stream *stream);

/* With NULL, ends the stream in good order once the queue has left: both sides get VD_OK. With an
 * error, drops the queue and ends it now. The peer gets a server's error, and for a client's sees
 * CANCELLED. */
void vd_stream_close(vd_stream *stream, const vd_error *why);

#endif
