/* How many bytes of messages a vd_rpc has moved, serving and calling. Any thread. */
#ifndef VD_COMMON_RPC_TRAFFIC_H
#define VD_COMMON_RPC_TRAFFIC_H

#include "common/rpc/rpc.h"

enum { VD_TRAFFIC_KINDS = 4 };

typedef struct {
    atomic_ullong sent, received;
} vd_traffic;

/* "link", "pull_push", "tensorflow" or "control". */
const char *vd_traffic_name(int kind);

/* VD_TRAFFIC_KINDS of them, which last as long as `rpc`. */
const vd_traffic *vd_rpc_traffic(const vd_rpc *rpc);

/* For this folder: the counters of a method, whose path may be NULL. */
vd_traffic *vd_traffic_of(vd_rpc *rpc, const char *path);

static inline void vd_traffic_add(atomic_ullong *counter, size_t bytes)
{
    atomic_fetch_add_explicit(counter, bytes, memory_order_relaxed);
}

#endif
