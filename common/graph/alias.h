/* In TensorFlow, the Identity of a reference variable (its "v/read") shares the variable's memory,
 * and so does whatever forwards that on the same device. A user there that runs after an update
 * sees the update, and programs count on it. Our values are snapshots, so such a user is made to
 * read the reference itself. So is a Gather, lest a snapshot of a whole table be held for it. */
#ifndef VD_COMMON_GRAPH_ALIAS_H
#define VD_COMMON_GRAPH_ALIAS_H

#include "common/graph/signature.h"

/* For a graph that is bound, checked and placed: a whole step, or one task's part of it. Drops the
 * forwarders that are left without a user. */
VD_NODISCARD vd_code vd_graph_read_through(vd_graph *graph, const vd_signatures *signatures,
                                           vd_error *err);

#endif
