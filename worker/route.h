/* How the value of a _Send or _Recv travels, and the key under which it does. */
#ifndef VD_WORKER_ROUTE_H
#define VD_WORKER_ROUTE_H

#include "common/cluster.h"
#include "common/graph/graph.h"
#include "common/wire/frame.h"

/* TensorFlow's rendezvous key, with everything before the frame reduced to a hash. */
typedef vd_frame_key vd_key;

typedef enum {
    VD_ROUTE_HERE,   /* Both ends use this task's rendezvous: feeds and fetches, say. */
    VD_ROUTE_PUSHED, /* The sender writes it to the link between two varden tasks. */
    VD_ROUTE_PULLED, /* The receiver calls RecvTensor. */
} vd_route_kind;

typedef struct {
    vd_route_kind kind;
    uint64_t edge;
    const char *key_prefix;  /* The text that `edge` is the hash of. */
    const char *tensor_name; /* For messages. */
    const vd_member *other;  /* NULL for VD_ROUTE_HERE. */
    int peer;                /* VD_ROUTE_PUSHED: `other`, among the program's peers. */
} vd_route;

typedef VD_VEC(const vd_member *) vd_peers;

/* Allocates in the graph's arena, and adds to `peers` (kept there too) a task that it lacks. */
VD_NODISCARD vd_code vd_route_of(vd_graph *graph, const vd_node *node, bool sends,
                                 const vd_cluster *cluster, int member, vd_peers *peers,
                                 const vd_route **out, vd_error *err);

vd_key vd_feed_key(size_t slot);
vd_key vd_fetch_key(size_t slot);

/* Parses "SEND_DEVICE;INCARNATION;RECV_DEVICE;NAME;FRAME:ITERATION". */
VD_NODISCARD vd_code vd_key_parse(const char *text, vd_key *key, uint64_t *incarnation,
                                  vd_error *err);

#endif
