/* What the gradient rules share. */
#include "api/gradients/rules.h"

const vd_gradient_rule *const vd_gradient_families[] = {vd_flow_gradients,  vd_math_gradients,
                                                        vd_array_gradients, vd_nn_gradients,
                                                        vd_table_gradients, NULL};

varden_op *vd_backward_op(const vd_backward *b, const char *type, size_t count,
                          varden_output *const *inputs)
{
    varden_op_builder *builder = vd_begin(b->g, type, NULL, count, inputs);
    vd_copy_attrs(builder, b->op);
    return varden_build_finish(builder);
}

void vd_no_gradient(const vd_backward *b, const char *condition)
{
    vd_build_fail(b->g, VD_UNIMPLEMENTED, "No gradient is defined for %s node '%s', because %s",
                  b->op->node->op, b->op->node->name, condition);
}

varden_output *vd_reshape_like(varden_graph *g, varden_output *value, varden_output *x)
{
    return VD_CALL(g, "Reshape", value, vd_shape_of(g, x));
}

varden_output *vd_rank_of(varden_graph *g, varden_output *x)
{
    int rank = varden_output_rank(x);
    return rank < 0 ? VD_CALL(g, "Rank", x) : vd_int32(g, rank);
}

varden_output *vd_sum_keeping(varden_graph *g, varden_output *x, varden_output *axes)
{
    varden_op_builder *builder = VD_BEGIN(g, "Sum", x, axes);
    varden_attr_bool(builder, "keep_dims", true);
    return vd_finish(builder);
}

varden_output *vd_shape_part(varden_graph *g, varden_output *shape, int64_t first, int64_t count)
{
    const vd_tensor *known = shape ? shape->constant : NULL;
    if (!known || first + VD_MAX(count, 0) > known->count)
        return VD_CALL(g, "Slice", shape, VD_INT32S(g, first), VD_INT32S(g, count));
    int64_t length = count < 0 ? known->count - first : count;
    return varden_constant(g, VARDEN_INT32, 1, &length, (const int32_t *)known->data + first);
}

varden_output *vd_row_count(varden_graph *g, varden_output *x)
{
    return varden_reshape(g, vd_shape_part(g, vd_shape_of(g, x), 0, 1), VARDEN_NONE);
}

/* Whether the static shapes show that broadcasting beside `other` leaves `x` as it is. */
static bool is_never_stretched(const vd_shape *x, const vd_shape *other)
{
    if (x->rank < other->rank || other->rank < 0)
        return false;
    for (int back = 1; back <= other->rank; back++)
        if (other->dims[other->rank - back] != 1 && x->dims[x->rank - back] <= 1)
            return false;
    return true;
}

varden_output *vd_unbroadcast(varden_graph *g, varden_output *gradient, varden_output *x,
                              varden_output *other)
{
    if (!gradient || !other)
        return NULL;
    if (is_never_stretched(&x->shape, &other->shape))
        return gradient;
    if (x->shape.rank == 0)
        return varden_sum(g, gradient, VARDEN_NONE);
    varden_output *shape = vd_shape_of(g, x);
    varden_output *axes = VD_CALL(g, "BroadcastGradientArgs", shape, vd_shape_of(g, other));
    return VD_CALL(g, "Reshape", VD_CALL(g, "Sum", gradient, axes), shape);
}
