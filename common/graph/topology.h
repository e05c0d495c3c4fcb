/* The order of a graph's nodes, and the loop frame that each runs in. Nothing here recurses. */
#ifndef VD_COMMON_GRAPH_TOPOLOGY_H
#define VD_COMMON_GRAPH_TOPOLOGY_H

#include "common/graph/graph.h"

/* An op's part in control flow. The Ref and Host forms count as the plain ones. */
typedef enum {
    VD_FLOW_NONE,
    VD_FLOW_SWITCH, /* _SwitchN too. */
    VD_FLOW_MERGE,
    VD_FLOW_ENTER,
    VD_FLOW_EXIT,
    VD_FLOW_NEXT_ITERATION,
    VD_FLOW_LOOP_COND,
    VD_FLOW_TRIGGER,
    VD_FLOW_SEND,
    VD_FLOW_RECV,
} vd_flow;

vd_flow vd_node_flow(const vd_node *node);

enum { VD_CONTROL = -1, VD_MAX_LOOP_DEPTH = 64 };

typedef struct {
    vd_node *target;
    int output, input; /* Both VD_CONTROL on a control edge. */
} vd_edge;

typedef struct {
    const char *name;
    int parent, depth;
} vd_loop_frame;

/* A picture of the graph as it was. Arrays are indexed by node id. */
typedef struct {
    vd_arena *arena;
    vd_node **order; /* Sources first, leaving aside the edges out of NextIteration. */
    vd_edge *edges;  /* Those out of node n are [first_edge[n], first_edge[n + 1]). */
    size_t *first_edge;
    vd_flow *flow;
    int *frame;        /* Where the node runs: for Enter the outer frame, for Exit the inner. */
    int *output_frame; /* Where its outputs arrive. */
    VD_VEC(vd_loop_frame)
    frames; /* Frame 0 is outside all loops; a parent precedes its children. */
} vd_topology;

/* Refuses a cycle, naming its nodes, and a node whose inputs come from different frames. The
 * result is released with vd_unref(topology->arena), also on failure. */
VD_NODISCARD vd_code vd_topology_build(const vd_graph *graph, vd_topology *topology, vd_error *err);

/* Whether a rewrite must keep the node even if it leaves it with no user. */
bool vd_is_root(const vd_topology *topology, const vd_node *node);

#endif
