/* Between a graph and TensorFlow's GraphDef. */
#ifndef VD_COMMON_GRAPH_GRAPH_DEF_H
#define VD_COMMON_GRAPH_GRAPH_DEF_H

#include "common/graph/graph.h"

enum { VD_MAX_NODES = 1 << 22 };

/* Adds the nodes and functions of `def` (which may be NULL), in any order, and keeps `owner`, the
 * arena that holds it. On failure the graph is as it was. */
VD_NODISCARD vd_code vd_graph_import(vd_graph *graph, const Tensorflow__GraphDef *def,
                                     vd_arena *owner, vd_error *err);

/* The nodes from `first` on, without the functions. The result lives in `arena`, which keeps the
 * graph's memory alive. */
Tensorflow__GraphDef *vd_graph_export(const vd_graph *graph, size_t first, vd_arena *arena);

Tensorflow__FunctionDefLibrary *vd_graph_export_functions(const vd_graph *graph, vd_arena *arena);

#endif
