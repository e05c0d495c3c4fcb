/* A list of variables as one vector. */
#include <inttypes.h>

#include "api/builder.h"

/* The number of elements in each variable, or NULL. */
static int64_t *measure(varden_graph *g, size_t count, varden_output *const *variables)
{
    if (count == 0 || !variables)
        return vd_build_fail(g, VD_INVALID_ARGUMENT, "A flat vector needs at least one variable");
    int64_t *sizes = VD_GRAPH_ARRAY(g, int64_t, count);
    for (size_t i = 0; i < count; i++) {
        const vd_variable *v = vd_sized_variable_of(g, variables[i], "flatten");
        if (!v)
            return NULL;
        const vd_variable *first = variables[0]->variable;
        if (v->dtype != first->dtype)
            return vd_build_fail(
                g, VD_INVALID_ARGUMENT,
                "One vector cannot hold both %s variable '%s' and %s variable '%s'",
                vd_dtype_name(first->dtype), first->name, vd_dtype_name(v->dtype), v->name);
        sizes[i] = vd_shape_product(&v->shape, 0, v->shape.rank);
    }
    return sizes;
}

varden_output *varden_read_flat(varden_graph *graph, size_t count, varden_output *const *variables)
{
    const int64_t *sizes = measure(graph, count, variables);
    if (!sizes)
        return NULL;
    vd_scope *outer = vd_scope_enter(graph);
    vd_scope_name(graph, "read_flat");
    varden_output **pieces = VD_GRAPH_ARRAY(graph, varden_output *, count);
    for (size_t i = 0; i < count; i++)
        pieces[i] = varden_reshape(graph, variables[i]->variable->value, 1, &sizes[i]);
    varden_output *vector = varden_concat(graph, count, pieces, 0);
    graph->scope = outer;
    return vector;
}

varden_op *varden_assign_flat(varden_graph *graph, size_t count, varden_output *const *variables,
                              varden_output *vector)
{
    const int64_t *sizes = measure(graph, count, variables);
    if (!sizes || !vd_usable(graph, vector))
        return NULL;
    int64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += sizes[i];
    if (!vd_shape_merge(&vector->shape, VD_SHAPE(total), NULL))
        return vd_build_fail(graph, VD_INVALID_ARGUMENT,
                             "The variables have %" PRId64 " elements, but '%s' has shape %s",
                             total, varden_output_name(vector), VD_SHAPE_TEXT(&vector->shape));
    vd_scope *outer = vd_scope_enter(graph);
    vd_scope_name(graph, "assign_flat");
    /* One split checks the length before any variable changes. */
    varden_op_builder *b = VD_BEGIN(
        graph, "SplitV", vector, vd_index_vector(graph, VD_I64, count, sizes), vd_int32(graph, 0));
    varden_attr_int(b, "num_split", (int64_t)count);
    varden_op *pieces = varden_build_finish(b);
    varden_op **assignments = VD_GRAPH_ARRAY(graph, varden_op *, count);
    for (size_t i = 0; i < count; i++) {
        const vd_shape *shape = &variables[i]->variable->shape;
        varden_output *piece = varden_op_output(pieces, (int)i);
        assignments[i] = varden_assign(graph, variables[i],
                                       varden_reshape(graph, piece, shape->rank, shape->dims));
    }
    varden_op *all = varden_group(graph, count, assignments);
    graph->scope = outer;
    return all;
}
