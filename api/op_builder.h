/* A node that is being described. It lives in the graph's arena. */
#ifndef VD_API_OP_BUILDER_H
#define VD_API_OP_BUILDER_H

#include "api/builder.h"

struct varden_op_builder {
    varden_graph *graph;
    vd_node draft; /* Its name, op and attrs. */
    const vd_signature *signature;
    vd_scope *scope; /* As it was when the node was begun, with the node's own additions. */
    vd_outputs inputs;
    VD_VEC(size_t) widths; /* How many inputs each call gave. */
    bool joins_branches;   /* Its inputs belong to regions inside its own. */
    bool finished;
};

/* Whether the builder exists, can still be changed, and has a sound graph. */
bool vd_builder_is_open(const varden_op_builder *builder);

/* Whether an input takes a variable itself, and not its value. */
static inline bool vd_asks_for_variable(const vd_port_spec *port)
{
    return port->is_ref || port->dtype == VD_RESOURCE;
}

#endif
