/* Reading and setting a node's attrs by name, for code that builds or rewrites graphs. Kernels get
 * theirs decoded, by position: see signature.h. */
#ifndef VD_COMMON_GRAPH_ATTR_H
#define VD_COMMON_GRAPH_ATTR_H

#include "common/graph/graph.h"
#include "common/tensor.h"

/* NULL when absent. */
const Tensorflow__AttrValue *vd_node_attr(const vd_node *node, const char *name);

/* These give `fallback` (or NULL, or an empty list) if the attr is absent or of another kind. */
int64_t vd_node_int(const vd_node *node, const char *name, int64_t fallback);
bool vd_node_bool(const vd_node *node, const char *name, bool fallback);
vd_dtype vd_node_type(const vd_node *node, const char *name, vd_dtype fallback);
const Tensorflow__NameAttrList *vd_node_func(const vd_node *node, const char *name);
const Tensorflow__AttrValue__ListValue *vd_node_list(const vd_node *node, const char *name);

/* A copy in `arena` that ends in a NUL. */
const char *vd_node_text(vd_arena *arena, const vd_node *node, const char *name,
                         const char *fallback);

/* Each replaces an attr of that name. `name` is not copied, nor is the value of vd_node_set. */
void vd_node_set(vd_graph *graph, vd_node *node, const char *name,
                 const Tensorflow__AttrValue *value);
void vd_node_set_int(vd_graph *graph, vd_node *node, const char *name, int64_t value);
void vd_node_set_float(vd_graph *graph, vd_node *node, const char *name, float value);
void vd_node_set_bool(vd_graph *graph, vd_node *node, const char *name, bool value);
void vd_node_set_type(vd_graph *graph, vd_node *node, const char *name, vd_dtype value);
void vd_node_set_text(vd_graph *graph, vd_node *node, const char *name, const char *value);
void vd_node_set_shape(vd_graph *graph, vd_node *node, const char *name, const vd_shape *value);
VD_NODISCARD vd_code vd_node_set_tensor(vd_graph *graph, vd_node *node, const char *name,
                                        vd_tensor *value, vd_error *err);
void vd_node_set_ints(vd_graph *graph, vd_node *node, const char *name, const int64_t *values,
                      size_t count);
void vd_node_set_types(vd_graph *graph, vd_node *node, const char *name, const vd_dtype *values,
                       size_t count);
void vd_node_set_texts(vd_graph *graph, vd_node *node, const char *name, const char *const *values,
                       size_t count);

/* Sets an empty list, for the caller to fill from the graph's arena. */
Tensorflow__AttrValue__ListValue *vd_node_set_list(vd_graph *graph, vd_node *node,
                                                   const char *name);

#endif
