/* For each output of a bound, placed graph that is a reference or a handle, the variable behind it.
 */
#ifndef VD_COMMON_GRAPH_VARIABLES_H
#define VD_COMMON_GRAPH_VARIABLES_H

#include "common/graph/signature.h"
#include "common/graph/topology.h"

static inline bool vd_is_handle(vd_port port)
{
    return port.is_ref || port.dtype == VD_RESOURCE;
}

typedef struct {
    const vd_node *node; /* The first of those with its name on its task. */
    const char *name;
} vd_variable;

typedef struct {
    VD_VEC(vd_variable) all;
    size_t *first_output; /* By node id, an index into `of_output`. */
    int *of_output;
} vd_variables;

/* The result lives in the topology's arena. */
void vd_variables_trace(const vd_graph *graph, const vd_topology *topology, vd_variables *out);

/* An index into `all`, or -1. */
int vd_variable_at(const vd_variables *variables, vd_output output);

#endif
