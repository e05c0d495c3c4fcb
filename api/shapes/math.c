/* The shapes of elementwise ops, products and reductions. */
#include "api/shapes/rules.h"

static vd_code broadcast_pair(const vd_shape *a, const vd_shape *b, vd_shape *out, vd_error *err)
{
    vd_shape result = {.rank = a->rank < 0 || b->rank < 0 ? -1 : VD_MAX(a->rank, b->rank)};
    for (int back = 1; back <= result.rank; back++) {
        int64_t x = back <= a->rank ? a->dims[a->rank - back] : 1;
        int64_t y = back <= b->rank ? b->dims[b->rank - back] : 1;
        if (x != 1 && y != 1)
            VD_TRY(vd_unify_size(&x, y, err));
        result.dims[result.rank - back] = x == 1 ? y : x;
    }
    *out = result;
    return VD_OK;
}

static vd_code broadcast(varden_op *op, vd_error *err)
{
    if (!vd_node_bool(op->node, "incompatible_shape_error", true))
        return VD_OK;
    vd_shape *out = vd_out_shape(op, 0);
    *out = *VD_SCALAR;
    for (size_t i = 0; i < op->node->inputs.count; i++)
        VD_TRY(broadcast_pair(out, vd_in_shape(op, i), out, err));
    return VD_OK;
}

static vd_code select_rows(varden_op *op, vd_error *err)
{
    *vd_out_shape(op, 0) = *vd_in_shape(op, 1);
    return vd_unify_shape(vd_out_shape(op, 0), vd_in_shape(op, 2), err);
}

static vd_code product(varden_op *op, vd_shape a, vd_shape b, bool flip_a, bool flip_b,
                       vd_error *err)
{
    a.rank -= 2;
    b.rank -= 2;
    const int64_t *left = a.dims + a.rank, *right = b.dims + b.rank;
    int64_t inner = left[!flip_a];
    VD_TRY(vd_unify_size(&inner, right[flip_b], err));
    vd_shape *out = vd_out_shape(op, 0);
    VD_TRY(broadcast_pair(&a, &b, out, err));
    out->dims[out->rank++] = left[flip_a];
    out->dims[out->rank++] = right[!flip_b];
    return VD_OK;
}

static vd_code matmul(varden_op *op, vd_error *err)
{
    vd_shape a, b;
    VD_TRY(vd_in_shape_of_rank(op, 0, 2, &a, err));
    VD_TRY(vd_in_shape_of_rank(op, 1, 2, &b, err));
    return product(op, a, b, vd_node_bool(op->node, "transpose_a", false),
                   vd_node_bool(op->node, "transpose_b", false), err);
}

static vd_code batch_matmul(varden_op *op, vd_error *err)
{
    const vd_shape *a = vd_in_shape(op, 0), *b = vd_in_shape(op, 1);
    if (a->rank < 0 || b->rank < 0)
        return VD_OK;
    if (a->rank < 2 || b->rank < 2)
        return vd_mismatch(err, "Both inputs must have rank 2 or more");
    return product(op, *a, *b, vd_node_bool(op->node, "adj_x", false),
                   vd_node_bool(op->node, "adj_y", false), err);
}

static vd_code reduce(varden_op *op, vd_error *err)
{
    const vd_shape *in = vd_in_shape(op, 0);
    const vd_tensor *axes = vd_known_ints(op, 1, -1);
    bool keeps = vd_node_bool(op->node, "keep_dims", false);
    vd_shape *out = vd_out_shape(op, 0);
    if (!axes || in->rank < 0) {
        *out = vd_shape_of_rank(keeps ? in->rank : -1);
        return VD_OK;
    }
    bool reduced[VD_MAX_RANK] = {0};
    for (int64_t i = 0; i < axes->count; i++) {
        int axis;
        VD_TRY(vd_static_axis(vd_tensor_index(axes, i), in->rank, &axis, err));
        reduced[axis] = true;
    }
    out->rank = 0;
    for (int d = 0; d < in->rank; d++)
        if (keeps || !reduced[d])
            out->dims[out->rank++] = reduced[d] ? 1 : in->dims[d];
    return VD_OK;
}

static vd_code segments(varden_op *op, vd_error *err)
{
    const vd_shape *data = vd_in_shape(op, 0), *ids = vd_in_shape(op, 1);
    if (data->rank < 0 || ids->rank < 0)
        return VD_OK;
    vd_shape leading = *data;
    leading.rank = VD_MIN(data->rank, ids->rank);
    VD_TRY(vd_unify_shape(&leading, ids, err));
    const vd_tensor *count = vd_known_ints(op, 2, 1);
    *vd_out_shape(op, 0) = *VD_SHAPE(count ? VD_MAX(vd_tensor_index(count, 0), -1) : -1);
    return vd_shape_extend(vd_out_shape(op, 0), data, ids->rank, data->rank, err);
}

static vd_code range(varden_op *op, vd_error *err)
{
    (void)err;
    const vd_tensor *start = vd_known_ints(op, 0, 1), *limit = vd_known_ints(op, 1, 1);
    const vd_tensor *delta = vd_known_ints(op, 2, 1);
    int64_t span = start && limit ? vd_tensor_index(limit, 0) - vd_tensor_index(start, 0) : -1;
    int64_t stride = delta ? vd_tensor_index(delta, 0) : 0;
    *vd_out_shape(op, 0) =
        *VD_SHAPE(span >= 0 && stride > 0 ? span / stride + !!(span % stride) : -1);
    return VD_OK;
}

const vd_shape_rule vd_math_shapes[] = {
    {"Neg Abs Sign Square Sqrt Rsqrt Reciprocal Inv Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan "
     "Sinh Cosh Tanh Sigmoid Erf Erfc Lgamma Floor Ceil Round Rint IsNan IsInf IsFinite LogicalNot "
     "Cast Cumsum Cumprod ClipByValue ",
     vd_shape_unchanged},
    {"AddN SqrtGrad RsqrtGrad ReciprocalGrad TanhGrad SigmoidGrad ", vd_shape_of_all},
    {"Add AddV2 Sub Mul MulNoNan Div RealDiv DivNoNan FloorDiv FloorMod Mod Pow Maximum Minimum "
     "SquaredDifference Atan2 Less LessEqual Greater GreaterEqual Equal NotEqual LogicalAnd "
     "LogicalOr SelectV2 ",
     broadcast},
    {"Select ", select_rows},
    {"MatMul ", matmul},
    {"BatchMatMul BatchMatMulV2 ", batch_matmul},
    {"Sum Mean Prod Max Min All Any ArgMax ArgMin ", reduce},
    {"UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin ", segments},
    {"Range ", range},
    {0},
};
