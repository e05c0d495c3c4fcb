/* Turns calls, If, Case and While into plain nodes and Switch, Merge, Enter, Exit and
 * NextIteration, which is all that placement and the executor know. */
#ifndef VD_COMMON_GRAPH_LOWER_H
#define VD_COMMON_GRAPH_LOWER_H

#include "common/graph/signature.h"

/* For a graph that is not bound yet. One with nothing to lower is left as it is. Otherwise the
 * nodes that are no longer needed are dropped, keeping those that had no user or have
 * VD_MARK_TARGET. A new node's name depends only on its caller's, which is also its default device.
 *
 * After a failure the graph is only fit to be freed. */
VD_NODISCARD vd_code vd_graph_lower(vd_graph *graph, const vd_signatures *signatures,
                                    vd_error *err);

#endif
