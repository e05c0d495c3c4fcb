/* From a session's graph and a step's feeds, fetches and targets to one graph for each task. */
#ifndef VD_MASTER_PASSES_H
#define VD_MASTER_PASSES_H

#include "common/cluster.h"
#include "common/graph/signature.h"

typedef struct {
    const char *const *items;
    size_t count;
} vd_names;

typedef struct {
    vd_names feeds, fetches, targets;
    vd_names connect_from, connect_to; /* Pairs: `to` takes its value from `from`. */
} vd_step_spec;

/* What a task says about itself. */
typedef struct {
    bool is_varden;
    size_t device_count;
    const vd_device_name *devices; /* Full names. */
    const uint64_t *incarnations;  /* One for each device. */
} vd_task_info;

typedef struct {
    const vd_signatures *signatures;
    const vd_cluster *cluster;
    const bool *visible; /* For each member: whether the session's device filters admit it. */
    int local;           /* The master's own member, where feeds enter and fetches leave. */
    int home;            /* The member for nodes that ask for none. Usually `local`. */
    bool soft_placement;

    /* May block until the task answers. The result lasts as long as the session. */
    vd_code (*describe)(void *context, int member, const vd_task_info **info, vd_error *err);
    void *context;

    /* What a session remembers from plan to plan. Plans may be compiled on several threads. */
    struct vd_placements *placements; /* Where its stateful nodes are. */
    atomic_long *name_counter;        /* Keeps generated node names unique. */
} vd_pass_context;

typedef struct vd_placements vd_placements;
vd_placements *vd_placements_new(void);
void vd_placements_free(vd_placements *placements);

typedef struct {
    int member;
    vd_graph *graph;
} vd_partition;

typedef VD_VEC(vd_partition) vd_partitions;

/* Copies what the step needs, so that the session's graph is free to grow afterwards; this is the
 * only pass that reads it, and it never blocks.
 *
 * Feed i becomes a _Recv and fetch i a _Send on the local task, with VD_MARK_SLOT set to i. */
VD_NODISCARD vd_code vd_prune(const vd_graph *graph, const vd_step_spec *step,
                              const vd_pass_context *context, vd_graph **out, vd_error *err);

/* Lowers, places, orders and partitions what vd_prune gave, and frees it. There is one partition
 * for each task that has work, each node with its full device name. On success the caller frees
 * each graph, and the array. */
VD_NODISCARD vd_code vd_compile(vd_graph *pruned, const vd_pass_context *context,
                                vd_partitions *out, vd_error *err);

#endif
