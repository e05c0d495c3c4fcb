/* Which ops a graph uses that a table lacks. */
#ifndef VD_COMMON_GRAPH_MISSING_OPS_H
#define VD_COMMON_GRAPH_MISSING_OPS_H

#include "common/graph/signature.h"

/* An op's name to the name of one node that uses it, which the graph owns. It starts zeroed, and
 * is ended with vd_map_clear(missing, NULL). */
typedef vd_map vd_missing_ops;

/* Looks at every node, and into the functions that they use, however indirectly. */
void vd_missing_ops_find(const vd_graph *graph, const vd_signatures *signatures,
                         vd_missing_ops *missing);

/* VD_OK if there are none, or else one VD_NOT_FOUND that lists them all. */
VD_NODISCARD vd_code vd_missing_ops_report(const vd_missing_ops *missing, vd_error *err);

/* Finds and reports. */
VD_NODISCARD vd_code vd_graph_check_ops(const vd_graph *graph, const vd_signatures *signatures,
                                        vd_error *err);

#endif
