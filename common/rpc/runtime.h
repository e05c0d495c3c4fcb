/* What the files of this folder share. Nothing outside it includes this.
 *
 * gRPC aborts if work is started on a queue that has been shut down. So work starts only inside a
 * gate, which vd_rpc_stop closes and then waits to be empty. A batch stays inside until its event
 * has run, so an event may always start another. */
#ifndef VD_COMMON_RPC_RUNTIME_H
#define VD_COMMON_RPC_RUNTIME_H

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif

#include "common/pool.h"
#include "common/rpc/rpc.h"
#include "common/rpc/tls.h"
#include "common/rpc/traffic.h"
#include "common/rpc/watcher.h"

/* A gRPC call that we make, listed so that vd_rpc_stop can cancel it. */
typedef struct vd_dialled {
    struct vd_dialled *previous, *next;
    grpc_call *call;
    vd_channel *channel; /* A reference, as are the next two. */
    void *connection, *inquest;
    atomic_bool has_ended;
    grpc_metadata_array headers, trailers;
    grpc_status_code code;
    grpc_slice details;
} vd_dialled;

/* Calls, channels and streams hold a reference, so that they can outlive vd_rpc_free. */
struct vd_rpc {
    vd_object base;
    grpc_completion_queue *queue;
    pthread_t thread;
    bool has_thread;
    vd_tls *tls; /* NULL for plaintext. */
    vd_pool *inquests;
    atomic_int open_calls, open_streams; /* That we serve. */
    vd_traffic traffic[VD_TRAFFIC_KINDS];
    vd_watcher watcher;
    atomic_bool stopping;
    atomic_long inside;
    pthread_mutex_t mutex; /* For `emptied` and `dialled`. */
    pthread_cond_t emptied;
    vd_dialled dialled;         /* The head of a ring. */
    pthread_mutex_t stop_mutex; /* For the rest. */
    struct vd_listener *listener;
    bool stopped;
};

/* A tag of the completion queue. `owner` is a vd_object, and `run` may be NULL. */
typedef struct {
    void (*run)(void *owner, bool ok);
    void *owner;
    bool is_urgent; /* It may run on another thread while the I/O thread is kept. */
} vd_event;

/* runtime.c */

VD_NODISCARD bool vd_rpc_enter(vd_rpc *rpc);
void vd_rpc_leave(vd_rpc *rpc);
void vd_rpc_run_event(vd_rpc *rpc, grpc_event next);

/* From inside the gate. The first returns the tag to give to gRPC, the second starts a batch.
 * The owner is held until the event has run. */
void *vd_rpc_expect(vd_rpc *rpc, vd_event *event);
void vd_rpc_submit(vd_rpc *rpc, grpc_call *call, const grpc_op *ops, size_t count, vd_event *event);

/* translate.c */

grpc_server *vd_grpc_server(const vd_rpc *rpc);

/* `address` is as it was given, and `target` as gRPC takes it. */
grpc_channel *vd_grpc_channel(const vd_rpc *rpc, const char *address, const char *target);
grpc_server_credentials *vd_grpc_server_credentials(const vd_tls *tls);

gpr_timespec vd_time_to_grpc(vd_time deadline);
vd_time vd_time_from_grpc(gpr_timespec deadline);

/* Takes the rope. */
grpc_byte_buffer *vd_rope_to_grpc(vd_rope *rope);

/* A received message. It starts zeroed, and can be used again after vd_received_release. */
typedef struct {
    grpc_byte_buffer *buffer;
    VD_VEC(vd_piece) pieces;
} vd_received;

/* Once per message. An absent one reads as empty. */
vd_reader vd_received_open(vd_received *received);
void vd_received_release(vd_received *received);

/* channel.c */

vd_rpc *vd_channel_rpc(const vd_channel *channel);
const char *vd_channel_address(const vd_channel *channel);
vd_pulse *vd_channel_pulse(vd_channel *channel);

/* Later calls get a new connection. */
void vd_channel_disconnect(vd_channel *channel);

/* From inside the gate. Makes `dialled->call`, and fills VD_DIAL_OPS ops that begin the call and
 * complete when it is over. */
enum { VD_DIAL_OPS = 3 };
void vd_dial(vd_channel *channel, const char *path, const vd_call_options *options,
             vd_dialled *dialled, grpc_op *ops);
grpc_channel *vd_dialled_connection(const vd_dialled *dialled);
void vd_dialled_status(const vd_dialled *dialled, vd_error *status);
void vd_dialled_end(vd_rpc *rpc, vd_dialled *dialled);

/* connections.c */

uint64_t vd_call_connection(grpc_call *call);

/* handshake.c */

/* From inside the gate, for a call that waits for its peer. `owner`, a vd_object, holds it. */
void vd_dialled_watch(vd_dialled *dialled, void *owner);

/* What `ended`, the event of the ops from vd_dial, asks first. If false, it will run again. */
VD_NODISCARD bool vd_dialled_is_over(vd_dialled *dialled, const vd_event *ended);

/* listener.c */

/* From inside the gate. */
void vd_listener_shut_down(struct vd_listener *listener);

/* request.c and stream.c: these take `call` and `body`. */

vd_request *vd_request_accept(vd_rpc *rpc, grpc_call *call, grpc_byte_buffer *body,
                              vd_time deadline, vd_traffic *traffic);
vd_stream *vd_stream_accept(vd_rpc *rpc, grpc_call *call, vd_traffic *traffic);

#endif
