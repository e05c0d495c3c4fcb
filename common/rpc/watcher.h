/* The inside of watch.h, for the files of this folder. */
#ifndef VD_COMMON_RPC_WATCHER_H
#define VD_COMMON_RPC_WATCHER_H

#include <grpc/grpc.h>

#include "common/rpc/watch.h"
#include "common/ticker.h"

/* What is known of the peer of one channel. */
typedef struct {
    atomic_bool is_heard; /* Since the last round. */
    atomic_bool has_answered;

    /* The watching thread's own. */
    uint64_t round;
    vd_time silence;
    bool was_heard, is_expected;
} vd_pulse;

/* One call that waits on a peer. It starts zeroed. */
typedef struct vd_watched {
    struct vd_watched *previous, *next;
    vd_channel *channel; /* A reference while it is watched. */
    void (*give_up)(struct vd_watched *watched, const vd_error *why); /* Must not block. */
    bool may_be_absent;
    vd_time silence;
} vd_watched;

typedef struct {
    vd_time timeout;
    char *who;
    vd_ticker *ticker;
    pthread_mutex_t mutex; /* For `calls`. */
    vd_watched calls;      /* The head of a ring. */
    uint64_t round;
    vd_time last_round;

    atomic_bool answers_checks;
    pthread_mutex_t polling; /* Held by whoever waits on the queue. Guards the rest. */
    uint64_t events_taken, events_noted;
    VD_VEC(grpc_event) set_aside;
    size_t next_set_aside;
} vd_watcher;

/* watch.c */

void vd_watcher_start(vd_rpc *rpc);
void vd_watcher_stop(vd_rpc *rpc);
void vd_watcher_end(vd_watcher *watcher);

/* gRPC's own timeouts, for a server or a channel. Returns how many settings it has written. */
enum { VD_WATCH_SETTINGS = 3 };
size_t vd_watch_settings(const vd_rpc *rpc, bool serves, grpc_arg *settings);

/* `give_up` and `may_be_absent` are set. The second accepts a call that is not watched. */
void vd_watch_begin(vd_watched *watched, vd_channel *channel);
void vd_watch_end(vd_watched *watched);

/* Takes the outcome of a call as a sign of life, if it can only have come from the peer. */
void vd_watch_note(vd_channel *channel, vd_code outcome);

/* stand_in.c */

/* The next event of the queue, for the I/O thread. */
grpc_event vd_rpc_next_event(vd_rpc *rpc, gpr_timespec deadline);

/* For the watching thread. Returns false if the I/O thread has been away since the last call, and
 * then answers health checks in its place. */
bool vd_rpc_stand_in(vd_rpc *rpc);

#endif
