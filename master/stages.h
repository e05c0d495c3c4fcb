/* What the passes behind passes.h share. Each takes a graph that the one before it has left. */
#ifndef VD_MASTER_STAGES_H
#define VD_MASTER_STAGES_H

#include "common/graph/attr.h"
#include "common/graph/marks.h"
#include "common/graph/topology.h"
#include "common/graph/variables.h"
#include "master/passes.h"

/* Bool, on a NoOp that stands in for a pruned node with which others are colocated, until they are
 * placed: whether that node holds state. */
#define VD_MARK_STAND_IN "_varden_stand_in"

/* A device. From vd_place on, every node's `device` points at the name in one of these. */
typedef struct vd_location {
    /* Values move between sites by _Send and _Recv. All devices of a varden task are one site, its
     * first; a stock task has an executor for each device. */
    const struct vd_location *site;
    int member;
    bool is_varden;
    uint64_t incarnation;
    char device[VD_DEVICE_TEXT_SIZE];
} vd_location;

static inline const vd_location *vd_location_of(const vd_node *node)
{
    return VD_CONTAINER(node->device, vd_location, device);
}

static inline const vd_location *vd_site_of(const vd_node *node)
{
    return vd_location_of(node)->site;
}

/* Whether the node is the _Recv of a feed or the _Send of a fetch. */
static inline bool vd_is_slot(const vd_node *node)
{
    return !node->signature && vd_node_attr(node, VD_MARK_SLOT);
}

/* spread.c: gives the nodes of `pruned` that have VD_MARK_SPREAD in `graph` their task. */
VD_NODISCARD vd_code vd_spread(const vd_graph *graph, const vd_cluster *cluster, vd_graph *pruned,
                               vd_error *err);

/* validate.c. A node that we cannot bind stays unbound, since a stock task may know better. */

VD_NODISCARD vd_code vd_bind_known(vd_graph *graph, const vd_signatures *signatures, vd_error *err);
VD_NODISCARD vd_code vd_check_runnable(vd_graph *graph, const vd_signatures *signatures,
                                       vd_error *err);

/* An output's port as far as its own node tells. The type may be VD_NO_TYPE. */
vd_port vd_port_of(vd_output output);

/* The type of an input, from either end of its edge or else from attrs; or VD_NO_TYPE. */
vd_dtype vd_edge_type(const vd_node *node, size_t input);

/* Binds a node that a pass has made. */
VD_NODISCARD vd_code vd_bind_new(vd_graph *graph, vd_node *node, const vd_signatures *signatures,
                                 vd_error *err);

/* colocate.c */

/* Whether the op makes a handle, out of nothing, to state that outlives a step. */
bool vd_holds_state(const vd_signature *signature);

/* The node that string `i` of an attr _class names, or NULL. */
vd_node *vd_colocation_target(const vd_graph *graph, const Tensorflow__AttrValue__ListValue *class,
                              size_t i);

/* Nodes that must share a device. */
typedef struct {
    vd_device_name request;
    const vd_node *spokesman; /* The member to name in errors. NULL if all are stand-ins. */
    bool holds_state;
    int size;
} vd_group;

typedef struct {
    int *group_of;    /* By node id, an index into `groups`. */
    vd_group *groups; /* One for each node; those that are not in use have size 0. */
    bool *is_state;   /* By node id: it, or the node that it stands in for, holds state. */
} vd_colocation;

/* The result lives in the topology's arena. */
VD_NODISCARD vd_code vd_colocate(vd_graph *graph, const vd_topology *topology,
                                 const vd_pass_context *context, vd_colocation *out, vd_error *err);

/* placements.c. Both may be called from any thread. */

bool vd_placements_get(vd_placements *placements, const char *node, vd_device_name *device);

/* Keeps the first device that it is given for a node, and says whether this is on the same task. */
bool vd_placements_claim(vd_placements *placements, const char *node, const vd_device_name *device);

/* The passes, in order. One that adds or drops nodes leaves the topology out of date. */

/* place.c */
VD_NODISCARD vd_code vd_place(vd_graph *graph, const vd_topology *topology,
                              const vd_pass_context *context, vd_error *err);

/* unread.c */
VD_NODISCARD vd_code vd_skip_unread(vd_graph *graph, const vd_signatures *signatures,
                                    vd_error *err);

/* localize.c: copies constants to the sites that use them, and reads references where they are. */
VD_NODISCARD vd_code vd_localize(vd_graph *graph, const vd_pass_context *context, vd_error *err);

/* localize.c: drops the NoOps that nothing follows, as the master waits for every task anyway. */
void vd_drop_sinks(vd_graph *graph);

/* order.c */
void vd_order_initializers(vd_graph *graph, const vd_topology *topology, const vd_cluster *cluster);

/* partition.c */
VD_NODISCARD vd_code vd_partition_graph(vd_graph *graph, const vd_topology *topology,
                                        const vd_pass_context *context, vd_partitions *out,
                                        vd_error *err);

#endif
