/* Finds peers that are dead, frozen or cut off.
 *
 * Every call and stream that a vd_rpc makes is watched. When its peer has been silent for the peer
 * timeout, it ends with UNAVAILABLE and its channel connects anew. A call that waits for its peer
 * to start is spared until that channel has had an answer. Any thread. */
#ifndef VD_COMMON_RPC_WATCH_H
#define VD_COMMON_RPC_WATCH_H

#include "common/rpc/rpc.h"

/* Answered even while a callback keeps the I/O thread, so its handler may run on another. */
#define VD_HEALTH_CHECK_PATH "/grpc.health.v1.Health/Check"

#define VD_DEFAULT_PEER_TIMEOUT (5 * VD_SECOND)
#define VD_LEAST_PEER_TIMEOUT (500 * VD_MILLISECOND) /* A shorter one is raised to it. */

/* Before any other use. With a timeout of 0, a silent peer is only logged, by `who`. */
void vd_rpc_set_peer_timeout(vd_rpc *rpc, const char *who, vd_time timeout);

/* Watches a stream that we accepted, through the address at which its peer listens, from the first
 * answer there on. From one of the stream's callbacks, once. */
void vd_stream_watch(vd_stream *stream, const char *address);

/* Whether the next call will find a connection open. */
bool vd_channel_is_connected(vd_channel *channel);

/* Ends what is waiting on `address` now, with UNAVAILABLE and `reason`. */
void vd_rpc_give_up(vd_rpc *rpc, const char *address, const char *reason);

#endif
