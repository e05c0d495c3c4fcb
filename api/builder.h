/* For the files that add nodes to a varden_graph. Like the public builder calls, everything here
 * gives NULL once the graph has failed, so a sequence of calls needs no check between them. */
#ifndef VD_API_BUILDER_H
#define VD_API_BUILDER_H

#include "api/internal.h"
#include "common/graph/attr.h"

/* Errors. */

/* Keeps the graph's first failure. Returns NULL. */
void *vd_build_fail(varden_graph *g, vd_code code, const char *format, ...) VD_PRINTF(3, 4);

/* Keeps the failure of a call that returned `rc`, and tells whether the graph is still sound. */
bool vd_build_check(varden_graph *g, vd_code rc, const vd_error *err);

static inline bool vd_build_ok(const varden_graph *g)
{
    return g->error.code == VD_OK;
}

/* Whether the graph is sound and `output` is its own. If not, the graph has failed. */
bool vd_usable(varden_graph *g, const varden_output *output);
bool vd_all_usable(varden_graph *g, size_t count, varden_output *const *outputs);

/* Zeroed memory that lasts as long as the graph. */
#define VD_GRAPH_ARRAY(g, type, count)                                                             \
    ((type *)vd_arena_alloc((g)->nodes->arena, count, sizeof(type)))

/* A shape from a caller's rank and sizes, any of which may be -1. */
VD_NODISCARD vd_code vd_api_shape(int rank, const int64_t *dims, vd_shape *shape, vd_error *err);

/* Scopes. */

/* Everything in force, so that leaving any number of scopes is one assignment to g->scope. */
struct vd_scope {
    vd_scope *outer; /* NULL unless the user pushed this one, and so may pop it. */
    const char *prefix, *device;
    const vd_node *colocation;
    vd_ops controls;
    vd_region *region;
};

/* Replaces g->scope by a copy for the caller to change, and returns the one to put back. */
vd_scope *vd_scope_enter(varden_graph *g);

/* These change the scope that vd_scope_enter made. */
void vd_scope_name(varden_graph *g, const char *name);
void vd_scope_device(varden_graph *g, const char *device);
void vd_scope_colocate(varden_graph *g, const varden_output *output);
void vd_scope_control(varden_graph *g, varden_op *op);
void vd_scope_region(varden_graph *g, vd_region *region); /* Also drops the controls. */

/* Enters a scope beside a variable: on its device (a whole's first part's), and under its name. */
vd_scope *vd_scope_beside(varden_graph *g, const vd_variable *variable);

/* Conds and loops. */

struct vd_region {
    vd_region *outer;
    const char *name;
    vd_region *sibling;       /* The other branch. NULL for a loop. */
    varden_output *predicate; /* Of a branch, as is `taken_if`. */
    bool taken_if;
    varden_op *pivot; /* Runs exactly when the region's nodes should. */
    vd_ops effects;
};

/* Whether `outer` is `inner` or surrounds it. NULL surrounds everything. */
bool vd_region_encloses(const vd_region *outer, const vd_region *inner);

/* What stands for an output, or for the completion of an op, inside `region`. */
varden_output *vd_capture(varden_graph *g, vd_region *region, varden_output *output);
varden_op *vd_capture_control(varden_graph *g, vd_region *region, varden_op *op);

/* Joins one value from each branch of a cond. */
varden_output *vd_merge_branches(varden_graph *g, varden_output *a, varden_output *b);

/* Whether `op` is the Switch or Enter by which an outside value comes into its region. */
bool vd_is_capture(const varden_op *op);

/* Nodes. */

varden_op_builder *vd_begin(varden_graph *g, const char *type, const char *name, size_t count,
                            varden_output *const *inputs);
#define VD_BEGIN(g, type, ...) vd_begin(g, type, NULL, VARDEN_OUTPUTS(__VA_ARGS__))
#define VD_CALL(g, type, ...) varden_call(g, type, VARDEN_OUTPUTS(__VA_ARGS__))

/* Gives the node those attrs of `original` that its own op has too. */
void vd_copy_attrs(varden_op_builder *builder, const varden_op *original);

/* The node's first output. */
varden_output *vd_finish(varden_op_builder *builder);

static inline varden_output *vd_op_input(const varden_op *op, size_t i)
{
    vd_output source = op->node->inputs.items[i];
    return &op->graph->ops.items[source.node->id]->outputs[source.index];
}

static inline bool vd_op_is(const varden_op *op, const char *type)
{
    return strcmp(op->node->op, type) == 0;
}

/* A constant vector of int32 or int64. */
varden_output *vd_index_vector(varden_graph *g, vd_dtype dtype, size_t count,
                               const int64_t *values);
#define VD_INT32S(g, ...) vd_index_vector(g, VD_I32, VARDEN_INTS(__VA_ARGS__))
varden_output *vd_int32(varden_graph *g, int value);
varden_output *vd_int64(varden_graph *g, int64_t value);

/* A scalar constant with the type of `x`. */
varden_output *vd_scalar_like(varden_graph *g, const varden_output *x, double value);

/* The int32 shape of a value or variable: a constant, if it is known without running. */
varden_output *vd_shape_of(varden_graph *g, varden_output *x);

/* Variables. */

/* `name` with the scope's prefix. The graph fails if that is taken, or a flag is unknown. */
const char *vd_new_variable_name(varden_graph *g, const char *name, unsigned flags);

/* Fills in output->variable for a new node of an op that is a variable. */
void vd_variable_attach(varden_op *op);

/* The variable that `output` is. Otherwise the graph fails, saying "Cannot VERB". */
vd_variable *vd_variable_of(varden_graph *g, varden_output *output, const char *verb);

/* The same, refusing a table. */
vd_variable *vd_dense_variable_of(varden_graph *g, varden_output *output, const char *verb);

/* The same for one whose whole shape is known. */
vd_variable *vd_sized_variable_of(varden_graph *g, varden_output *output, const char *verb);

/* The global variable "NAME/SUFFIX", made on first use, of the same kind and on the same device.
 * It starts at `fill`, or if that is NULL at the value of `variable`. That of a part is the same
 * part of its whole's companion. */
varden_output *vd_variable_companion(varden_graph *g, const vd_variable *variable,
                                     const char *suffix, varden_initializer *fill);

/* A new bool scalar. */
varden_output *vd_is_initialized(varden_graph *g, const vd_variable *variable);

/* Each element is offset + scale * a standard draw: two roundings, and no sum if offset is 0. */
typedef struct {
    const char *distribution; /* "uniform", "normal" or "truncated_normal". NULL for a constant. */
    double offset, scale;
} vd_recipe;

/* What an initializer comes to for a variable whose whole shape is `shape`. */
vd_recipe vd_recipe_for(const varden_initializer *initializer, const vd_shape *shape);

/* The initial value of a plain variable. That of a part is its rows of the whole's. */
varden_output *vd_initial_value(varden_graph *g, const varden_initializer *initializer,
                                const vd_variable *variable);

/* Replaces a NULL list by a collection. */
void vd_list_or(const varden_graph *g, const char *collection, size_t *count,
                varden_output *const **outputs);

#endif
