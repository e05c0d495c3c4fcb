/* Finding an op's rule, and what the rules share. */
#include "api/shapes/rules.h"

static const vd_shape_rule *const families[] = {vd_basic_shapes, vd_math_shapes, vd_array_shapes,
                                                vd_nn_shapes};

static bool lists(const char *names, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = names; (at = strstr(at, name)); at += length)
        if ((at == names || at[-1] == ' ') && at[length] == ' ')
            return true;
    return false;
}

static const vd_shape_rule *find_rule(const char *op)
{
    for (size_t f = 0; f < VD_COUNT(families); f++)
        for (const vd_shape_rule *rule = families[f]; rule->ops; rule++)
            if (lists(rule->ops, op))
                return rule;
    return NULL;
}

vd_code vd_infer_shapes(varden_op *op, vd_error *err)
{
    enum { MOST_LISTED = 8 };
    const vd_shape_rule *rule = find_rule(op->node->op);
    vd_code rc = rule ? rule->infer(op, err) : VD_OK;
    if (rc == VD_OK)
        return VD_OK;
    vd_error_wrap(err, rc, "%s node '%s'", op->node->op, op->node->name);
    for (size_t i = 0; i < VD_MIN(op->node->inputs.count, (size_t)MOST_LISTED); i++) {
        const varden_output *input = vd_op_input(op, i);
        vd_error_append(err, "%s '%s' %s", i ? "," : ". Its inputs are", varden_output_name(input),
                        VD_SHAPE_TEXT(input->variable ? &input->variable->shape : &input->shape));
    }
    return rc;
}

vd_code vd_shape_unchanged(varden_op *op, vd_error *err)
{
    (void)err;
    *vd_out_shape(op, 0) = *vd_in_shape(op, 0);
    return VD_OK;
}

vd_code vd_shape_of_all(varden_op *op, vd_error *err)
{
    for (size_t i = 0; i < op->node->inputs.count; i++)
        VD_TRY(vd_unify_shape(vd_out_shape(op, 0), vd_in_shape(op, i), err));
    return VD_OK;
}

vd_shape vd_shape_of_rank(int64_t rank)
{
    vd_shape shape = {.rank = rank >= 0 && rank <= VD_MAX_RANK ? (int)rank : -1};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = -1;
    return shape;
}

vd_code vd_unify_size(int64_t *size, int64_t other, vd_error *err)
{
    if (*size >= 0 && other >= 0 && *size != other)
        return vd_mismatch(err, "Dimensions must be equal, but are %" PRId64 " and %" PRId64, *size,
                           other);
    *size = VD_MAX(*size, other);
    return VD_OK;
}

vd_code vd_unify_shape(vd_shape *shape, const vd_shape *other, vd_error *err)
{
    vd_shape merged;
    if (!vd_shape_merge(shape, other, &merged))
        return vd_mismatch(err, "Shapes %s and %s must be equal", VD_SHAPE_TEXT(shape),
                           VD_SHAPE_TEXT(other));
    *shape = merged;
    return VD_OK;
}

vd_code vd_in_shape_of_rank(const varden_op *op, size_t i, int rank, vd_shape *shape, vd_error *err)
{
    const vd_shape *given = vd_in_shape(op, i);
    *shape = given->rank < 0 ? vd_shape_of_rank(rank) : *given;
    if (shape->rank != rank)
        return vd_mismatch(err, "Input %zu must have rank %d, but has rank %d", i, rank,
                           given->rank);
    return VD_OK;
}

const vd_tensor *vd_known_ints(const varden_op *op, size_t i, int64_t count)
{
    const vd_tensor *value = vd_op_input(op, i)->constant;
    bool is_index = value && (value->dtype == VD_I32 || value->dtype == VD_I64);
    return is_index && (count < 0 || value->count == count) ? value : NULL;
}

vd_shape vd_shape_held_by(const varden_op *op, size_t i)
{
    const varden_output *vector = vd_op_input(op, i);
    const varden_op *source = vector->op;
    if (vd_op_is(source, "Shape"))
        return *vd_in_shape(source, 0);
    vd_shape shape = vd_shape_of_rank(vector->shape.rank == 1 ? vector->shape.dims[0] : -1);
    const vd_tensor *whole = vd_known_ints(op, i, shape.rank);
    for (int d = 0; d < shape.rank; d++) {
        const vd_tensor *one = vd_op_is(source, "Pack") ? vd_known_ints(source, d, 1) : NULL;
        if (whole || one)
            shape.dims[d] = whole ? vd_tensor_index(whole, d) : vd_tensor_index(one, 0);
    }
    return shape;
}

vd_code vd_static_axis(int64_t axis, int rank, int *resolved, vd_error *err)
{
    if (axis < -rank || axis >= rank)
        return vd_mismatch(err, "Axis %" PRId64 " is not in [%d, %d)", axis, -rank, rank);
    *resolved = (int)(axis < 0 ? axis + rank : axis);
    return VD_OK;
}

int64_t vd_size_sum(int64_t a, int64_t b)
{
    int64_t sum;
    return a < 0 || b < 0 || __builtin_add_overflow(a, b, &sum) ? -1 : sum;
}

int64_t vd_size_product(int64_t a, int64_t b)
{
    int64_t product;
    return a < 0 || b < 0 || __builtin_mul_overflow(a, b, &product) ? -1 : product;
}
