/* A mutable dataflow graph. Everything in it lives in its arena. One thread at a time.
 *
 * Names and attr values are immutable and are not copied: a caller passes literals, or memory that
 * the graph's arena owns or keeps. That makes deriving one graph from another cheap. */
#ifndef VD_COMMON_GRAPH_GRAPH_H
#define VD_COMMON_GRAPH_GRAPH_H

#include "common/arena.h"
#include "common/dtype.h"
#include "common/map.h"
#include "proto/tensorflow/graph.pb-c.h"

typedef struct vd_node vd_node;

typedef struct {
    vd_node *node;
    int index;
} vd_output;

typedef struct {
    const char *name;
    const Tensorflow__AttrValue *value;
} vd_named_attr;

/* The type of one input or output. */
typedef struct {
    vd_dtype dtype;
    bool is_ref;
} vd_port;

struct vd_node {
    int id; /* Its index in the graph's nodes. */
    const char *name, *op, *device;
    VD_VEC(vd_output) inputs;
    VD_VEC(vd_node *) controls;
    VD_VEC(vd_named_attr) attrs;

    /* Set by vd_node_bind; until then `signature` is NULL. */
    const struct vd_signature *signature;
    const vd_port *input_ports, *output_ports;
    int output_count;
};

typedef struct {
    vd_arena *arena;
    VD_VEC(vd_node *) nodes;
    vd_map by_name;
    vd_map functions; /* Name to const Tensorflow__FunctionDef. */
    int next_suffix;
    int wide_outputs; /* How many vd_node_bind has given to nodes with a great many. */
} vd_graph;

vd_graph *vd_graph_new(void);

/* No nodes, but the functions of `source`, whose memory it keeps alive. */
vd_graph *vd_graph_derive(const vd_graph *source);
void vd_graph_free(vd_graph *graph);

vd_node *vd_graph_find(const vd_graph *graph, const char *name);

/* Looks up "node" or "node:index", without checking that the node has that output. */
bool vd_graph_find_output(const vd_graph *graph, const char *name, vd_output *out);

/* Adds a node with no device. A name that is taken gets a numbered suffix. */
vd_node *vd_graph_add(vd_graph *graph, const char *name, const char *op);

/* Adds a node like `original`, bound if that is, with no inputs or controls. */
vd_node *vd_graph_add_copy(vd_graph *graph, const vd_node *original);

/* Drops the nodes whose `keep[id]` is false, which no kept node may use, and renumbers. */
void vd_graph_filter(vd_graph *graph, const bool *keep);

/* The same, after adding to `keep` every node that a kept one needs. */
void vd_graph_sweep(vd_graph *graph, bool *keep);

/* Drops the nodes from `count` on, undoing additions. */
void vd_graph_truncate(vd_graph *graph, size_t count);

void vd_node_add_input(vd_graph *graph, vd_node *node, vd_node *source, int index);
void vd_node_add_control(vd_graph *graph, vd_node *node, vd_node *source);

static inline bool vd_node_is(const vd_node *node, const char *op)
{
    return strcmp(node->op, op) == 0;
}

/* The nodes that `node` waits for: those of its inputs, then its controls. */
static inline size_t vd_source_count(const vd_node *node)
{
    return node->inputs.count + node->controls.count;
}

static inline vd_node *vd_source_at(const vd_node *node, size_t i)
{
    return i < node->inputs.count ? node->inputs.items[i].node
                                  : node->controls.items[i - node->inputs.count];
}

/* Appends the tag by which a TensorFlow client finds the node, and returns `rc`. */
vd_code vd_node_blame(const vd_node *node, vd_code rc, vd_error *err);

#endif
