/* Between the value of a split variable and those of its parts. */
#include "api/parts.h"

vd_outputs vd_leaves(varden_graph *g, size_t count, varden_output *const *outputs)
{
    vd_outputs leaves = {VD_GRAPH_ARRAY(g, varden_output *, count), 0, count};
    if (!vd_all_usable(g, count, outputs))
        return leaves;
    for (size_t i = 0; outputs && i < count; i++) {
        const vd_variable *whole = vd_whole_of(outputs[i]);
        for (int k = 0; k < (whole ? whole->part_count : 1); k++)
            VD_ARENA_PUSH(g->nodes->arena, &leaves, whole ? whole->parts[k]->value : outputs[i]);
    }
    return leaves;
}

varden_output *vd_join_parts(varden_graph *g, const char *name, const vd_variable *whole,
                             varden_output *const *pieces)
{
    varden_op_builder *b = varden_build(g, "ConcatV2", name);
    varden_build_inputs(b, (size_t)whole->part_count, pieces);
    varden_build_input(b, vd_int32(g, 0));
    varden_output *joined = vd_finish(b);
    if (joined)
        joined->shape = whole->shape;
    return joined;
}

varden_output *vd_join_each(varden_graph *g, const char *name, const vd_variable *whole,
                            varden_output *(*of_part)(varden_graph *g, varden_output *part))
{
    varden_output **pieces = VD_GRAPH_ARRAY(g, varden_output *, whole->part_count);
    for (int k = 0; k < whole->part_count; k++)
        pieces[k] = of_part(g, whole->parts[k]->value);
    vd_scope *outer = vd_scope_enter(g);
    g->scope->prefix = "";
    vd_scope_name(g, whole->name);
    varden_output *joined = vd_join_parts(g, name, whole, pieces);
    g->scope = outer;
    return joined;
}

varden_output **vd_joined_pieces(varden_graph *g, const vd_variable *whole, varden_output *value)
{
    const varden_op *op = value->op;
    size_t count = (size_t)whole->part_count;
    if (!vd_op_is(op, "ConcatV2") || op->node->inputs.count != count + 1 ||
        !vd_shape_equal(&value->shape, &whole->shape))
        return NULL;
    varden_output **pieces = VD_GRAPH_ARRAY(g, varden_output *, count);
    for (size_t k = 0; k < count; k++) {
        pieces[k] = vd_op_input(op, k);
        if (!vd_shape_equal(&pieces[k]->shape, &whole->parts[k]->shape))
            return NULL;
    }
    return pieces;
}

varden_output **vd_cut_like(varden_graph *g, const vd_variable *whole, varden_output *value)
{
    size_t count = (size_t)whole->part_count;
    varden_output **pieces = VD_GRAPH_ARRAY(g, varden_output *, count);
    if (!vd_usable(g, value))
        return pieces;
    varden_output **known = vd_whole_of(value) ? vd_joined_pieces(g, whole, value) : NULL;
    if (known)
        return known;
    if (!vd_shape_merge(&value->shape, &whole->shape, NULL))
        vd_build_fail(g, VD_INVALID_ARGUMENT, "Variable '%s' has shape %s, but '%s' has shape %s",
                      whole->name, VD_SHAPE_TEXT(&whole->shape), varden_output_name(value),
                      VD_SHAPE_TEXT(&value->shape));
    vd_scope *outer = vd_scope_enter(g);
    g->scope->prefix = "";
    vd_scope_name(g, whole->name);
    varden_op_builder *b = VD_BEGIN(g, "EnsureShape", value); /* Before any part changes. */
    varden_attr_shape(b, "shape", whole->shape.rank, whole->shape.dims);
    int64_t *rows = VD_GRAPH_ARRAY(g, int64_t, count);
    for (size_t k = 0; k < count; k++)
        rows[k] = whole->parts[k]->shape.dims[0];
    b = VD_BEGIN(g, "SplitV", vd_finish(b), vd_index_vector(g, VD_I64, count, rows),
                 vd_int32(g, 0));
    varden_attr_int(b, "num_split", (int64_t)count);
    varden_op *cut = varden_build_finish(b);
    g->scope = outer;
    for (size_t k = 0; cut && k < count; k++) {
        pieces[k] = &cut->outputs[k];
        pieces[k]->shape = whole->parts[k]->shape;
    }
    return pieces;
}

varden_op_builder *vd_begin_routing(varden_graph *g, const char *type, const vd_variable *whole,
                                    varden_output *indices, bool is_nd)
{
    varden_op_builder *b = VD_BEGIN(g, type, indices);
    varden_attr_int(b, "N", whole->part_count);
    varden_attr_shape(b, "shape", whole->shape.rank, whole->shape.dims);
    varden_attr_bool(b, "nd", is_nd);
    return b;
}

static vd_shape gathered_shape(const vd_variable *whole, const varden_output *indices)
{
    vd_shape shape = indices->shape;
    vd_error ignored; /* Too many axes are reported by the step. */
    if (shape.rank < 0 ||
        vd_shape_extend(&shape, &whole->shape, 1, whole->shape.rank, &ignored) != VD_OK)
        shape.rank = -1;
    return shape;
}

varden_output *vd_gather_parts(varden_graph *g, const vd_variable *whole, varden_output *indices,
                               bool is_nd)
{
    int count = whole->part_count;
    varden_op *routes =
        varden_build_finish(vd_begin_routing(g, "VardenRouteReads", whole, indices, is_nd));
    if (!routes)
        return NULL;
    varden_output **inputs = VD_GRAPH_ARRAY(g, varden_output *, 2 * count);
    for (int k = 0; k < count; k++) {
        const vd_variable *part = whole->parts[k];
        varden_output *local = &routes->outputs[k];
        inputs[k] = &routes->outputs[count + k];
        vd_scope *outer = vd_scope_beside(g, part);
        inputs[count + k] = is_nd ? VD_CALL(g, "ResourceGatherNd", part->value, local)
                                  : varden_gather(g, part->value, local);
        g->scope = outer;
    }
    varden_output *rows =
        VD_CALL(g, "Reshape", varden_call(g, "DynamicStitch", 2 * (size_t)count, inputs),
                varden_op_output(routes, 2 * count));
    if (rows && !is_nd)
        rows->shape = gathered_shape(whole, indices);
    return rows;
}
