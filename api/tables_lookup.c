/* Reading tables, and the gradients of that. Ids are split and rows pooled in the caller's scope,
 * and only the look-ups themselves run where the parts live. */
#include "api/parts.h"
#include "api/shapes/rules.h"

static const vd_variable *table_of(varden_graph *g, varden_output *output)
{
    const vd_variable *variable = vd_variable_of(g, output, "look up rows");
    if (variable && !(variable->table && variable->part_count))
        return vd_build_fail(g, VD_INVALID_ARGUMENT, "Variable '%s' is not a table",
                             variable->name);
    return variable;
}

static bool has_index_type(varden_graph *g, const char *what, const varden_output *x)
{
    if (vd_usable(g, x) && x->dtype != VD_I32 && x->dtype != VD_I64)
        vd_build_fail(g, VD_INVALID_ARGUMENT, "%s must be int32 or int64, but '%s' is %s", what,
                      varden_output_name(x), vd_dtype_name(x->dtype));
    return vd_build_ok(g);
}

static varden_output *read_rows(varden_graph *g, const vd_variable *table, varden_output *ids,
                                varden_output *offsets, varden_output *weights, const char *pooling,
                                const vd_shape *shape)
{
    int count = table->part_count;
    varden_op_builder *b = VD_BEGIN(g, "VardenTableSplit", ids);
    varden_attr_int(b, "N", count);
    varden_op *split = varden_build_finish(b);
    varden_output **rows = VD_GRAPH_ARRAY(g, varden_output *, count);
    for (int k = 0; k < count; k++) {
        vd_scope *outer = vd_scope_beside(g, table->parts[k]);
        b = VD_BEGIN(g, "VardenTableLookup", table->parts[k]->handle, varden_op_output(split, k));
        g->scope = outer;
        varden_attr_int(b, "width", table->shape.dims[1]);
        rows[k] = vd_finish(b);
        if (!rows[k])
            return NULL;
        rows[k]->shape = table->shape;
    }
    b = varden_build(g, "VardenTablePool", NULL);
    varden_build_inputs(b, (size_t)count, rows);
    varden_build_input(b, varden_op_output(split, count));
    varden_build_inputs(b, offsets != NULL, &offsets);
    varden_build_inputs(b, weights != NULL, &weights);
    varden_attr_string(b, "pooling", pooling);
    varden_output *result = vd_finish(b);
    if (result)
        result->shape = *shape;
    return result;
}

varden_output *varden_table_lookup(varden_graph *graph, varden_output *table, varden_output *ids)
{
    const vd_variable *t = table_of(graph, table);
    if (!t || !has_index_type(graph, "Ids", ids))
        return NULL;
    vd_error err;
    vd_shape shape = ids->shape;
    if (shape.rank >= 0 &&
        !vd_build_check(graph, vd_shape_push(&shape, t->shape.dims[1], &err), &err))
        return NULL;
    return read_rows(graph, t, ids, NULL, NULL, "none", &shape);
}

/* Sets the number of bags, if that is known. */
static vd_code check_bags(const varden_output *ids, const varden_output *offsets,
                          const varden_output *weights, int64_t *bags, vd_error *err)
{
    vd_shape listed = vd_shape_of_rank(offsets ? 1 : 2), starts = vd_shape_of_rank(1);
    VD_TRY(vd_error_wrap(err, vd_unify_shape(&listed, &ids->shape, err),
                         "Ids must be a vector with offsets, or a matrix without"));
    if (offsets)
        VD_TRY(vd_error_wrap(err, vd_unify_shape(&starts, &offsets->shape, err),
                             "Offsets must be a vector"));
    if (weights)
        VD_TRY(vd_error_wrap(err, vd_unify_shape(&listed, &weights->shape, err),
                             "Weights must have the shape of the ids"));
    *bags = (offsets ? starts : listed).dims[0];
    return VD_OK;
}

varden_output *varden_table_pool(varden_graph *graph, varden_output *table, varden_output *ids,
                                 varden_output *offsets, varden_output *weights,
                                 varden_pooling pooling)
{
    const vd_variable *t = table_of(graph, table);
    if (!t || !has_index_type(graph, "Ids", ids) ||
        (offsets && !has_index_type(graph, "Offsets", offsets)))
        return NULL;
    if ((unsigned)pooling > VARDEN_POOL_MEAN)
        return vd_build_fail(graph, VD_INVALID_ARGUMENT, "%d is not a way to pool", (int)pooling);
    vd_error err;
    vd_shape shape = t->shape;
    if (!vd_build_check(graph, check_bags(ids, offsets, weights, &shape.dims[0], &err), &err))
        return NULL;
    return read_rows(graph, t, ids, offsets ? varden_cast(graph, offsets, VARDEN_INT64) : NULL,
                     weights, pooling == VARDEN_POOL_MEAN ? "mean" : "sum", &shape);
}

varden_output *varden_table_size(varden_graph *graph, varden_output *table)
{
    const vd_variable *t = table_of(graph, table);
    if (!t)
        return NULL;
    varden_output **sizes = VD_GRAPH_ARRAY(graph, varden_output *, t->part_count);
    for (int k = 0; k < t->part_count; k++) {
        vd_scope *outer = vd_scope_beside(graph, t->parts[k]);
        sizes[k] = VD_CALL(graph, "VardenTableSize", t->parts[k]->handle);
        graph->scope = outer;
        if (sizes[k])
            sizes[k]->shape = *VD_SCALAR;
    }
    return varden_call(graph, "AddN", (size_t)t->part_count, sizes);
}

static void lookup_gradient(const vd_backward *b)
{
    b->dx[0] = (vd_gradient){b->dy, b->x[1]};
}

static void pool_gradient(const vd_backward *b)
{
    const vd_node *node = b->op->node;
    size_t parts = (size_t)vd_node_int(node, "N", 0), offsets = (size_t)vd_node_int(node, "O", 0);
    size_t first_weight = parts + 1 + offsets, weights = node->inputs.count - first_weight;
    varden_op_builder *builder = varden_build(b->g, "VardenTablePoolGrad", NULL);
    varden_build_inputs(builder, parts, b->x);
    varden_build_input(builder, b->x[parts]);
    varden_build_inputs(builder, offsets, b->x + parts + 1);
    varden_build_inputs(builder, weights, b->x + first_weight);
    varden_build_input(builder, b->dy);
    vd_copy_attrs(builder, b->op);
    varden_op *op = varden_build_finish(builder);
    for (size_t i = 0; i < parts + weights; i++)
        b->dx[i < parts ? i : first_weight].values = varden_op_output(op, (int)i);
}

/* No rows, if the other branch ran. */
vd_gradient vd_table_leave_branch(varden_graph *g, const varden_op *capture, vd_gradient inside)
{
    if (!inside.rows)
        return inside;
    vd_region *branch = capture->region;
    int64_t width = vd_op_input(capture, 0)->variable->shape.dims[1];
    vd_scope *outer = vd_scope_enter(g);
    vd_scope_region(g, branch->sibling);
    vd_gradient none = {varden_constant(g, VARDEN_FLOAT32, VARDEN_INTS(0, width), NULL),
                        varden_constant(g, VARDEN_INT64, VARDEN_INTS(0), NULL)};
    g->scope = outer;
    return (vd_gradient){vd_merge_branches(g, vd_capture(g, branch, inside.values), none.values),
                         vd_merge_branches(g, vd_capture(g, branch, inside.rows), none.rows)};
}

const vd_gradient_rule vd_table_gradients[] = {
    {"VardenTableLookup", lookup_gradient},
    {"VardenTablePool", pool_gradient},
    {0},
};
