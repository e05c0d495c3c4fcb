/* The gradients of elementwise ops, products and reductions. */
#include <math.h>

#include "api/gradients/rules.h"

static varden_output *negated(varden_graph *g, varden_output *x)
{
    return VD_CALL(g, "Neg", x);
}

static varden_output *plus(varden_graph *g, varden_output *x, double value)
{
    return varden_add(g, x, vd_scalar_like(g, x, value));
}

/* `x` where the condition holds, and zero elsewhere. */
static varden_output *where(varden_graph *g, varden_output *condition, varden_output *x)
{
    return VD_CALL(g, "SelectV2", condition, x, vd_scalar_like(g, x, 0));
}

static void slope(const vd_backward *b, varden_output *derivative)
{
    b->dx[0].values = varden_mul(b->g, b->dy, derivative);
}

static void slope_by_op(const vd_backward *b)
{
    slope(b, VD_CALL(b->g, b->variant, b->x[0]));
}

static void by_grad_op(const vd_backward *b)
{
    b->dx[0].values = VD_CALL(b->g, b->variant, b->y, b->dy);
}

static void neg(const vd_backward *b)
{
    b->dx[0].values = negated(b->g, b->dy);
}

static void square(const vd_backward *b)
{
    slope(b, varden_scale(b->g, b->x[0], 2));
}

static void exponential(const vd_backward *b)
{
    slope(b, b->y);
}

static void log_one_plus(const vd_backward *b)
{
    b->dx[0].values = varden_div(b->g, b->dy, plus(b->g, b->x[0], 1));
}

static void cosine(const vd_backward *b)
{
    slope(b, negated(b->g, VD_CALL(b->g, "Sin", b->x[0])));
}

static void error_function(const vd_backward *b)
{
    varden_graph *g = b->g;
    varden_output *bell = VD_CALL(g, "Exp", negated(g, VD_CALL(g, "Square", b->x[0])));
    slope(b, varden_scale(g, bell, M_2_SQRTPI));
}

static void cast(const vd_backward *b)
{
    b->dx[0].values = varden_cast(b->g, b->dy, varden_output_dtype(b->x[0]));
}

static void add_n(const vd_backward *b)
{
    for (size_t i = 0; i < b->op->node->inputs.count; i++)
        b->dx[i].values = b->dy;
}

/* Takes the gradients of the two inputs as they were broadcast. */
static void binary(const vd_backward *b, varden_output *first, varden_output *second)
{
    b->dx[0].values = vd_unbroadcast(b->g, first, b->x[0], b->x[1]);
    b->dx[1].values = vd_unbroadcast(b->g, second, b->x[1], b->x[0]);
}

static void add(const vd_backward *b)
{
    binary(b, b->dy, b->dy);
}

static void sub(const vd_backward *b)
{
    binary(b, b->dy, negated(b->g, b->dy));
}

static void mul(const vd_backward *b)
{
    varden_output *first = varden_mul(b->g, b->dy, b->x[1]);
    binary(b, first, varden_mul(b->g, b->dy, b->x[0]));
}

static void divide(const vd_backward *b)
{
    varden_output *first = VD_CALL(b->g, b->op->node->op, b->dy, b->x[1]);
    binary(b, first, negated(b->g, varden_mul(b->g, first, b->y)));
}

/* A tie goes to the first. */
static void extremum(const vd_backward *b)
{
    varden_graph *g = b->g;
    varden_output *wins = VD_CALL(g, b->variant, b->x[0], b->x[1]);
    varden_output *first = where(g, wins, b->dy);
    binary(b, first, where(g, VD_CALL(g, "LogicalNot", wins), b->dy));
}

static void power(const vd_backward *b)
{
    varden_graph *g = b->g;
    varden_output *base = b->x[0], *exponent = b->x[1];
    varden_output *lower = VD_CALL(g, "Pow", base, plus(g, exponent, -1));
    varden_output *first = varden_mul(g, b->dy, VD_CALL(g, "MulNoNan", lower, exponent));
    varden_output *has_log = VD_CALL(g, "Greater", base, vd_scalar_like(g, base, 0));
    varden_output *logarithm = where(g, has_log, VD_CALL(g, "Log", base));
    binary(b, first, varden_mul(g, varden_mul(g, b->dy, b->y), logarithm));
}

static void squared_difference(const vd_backward *b)
{
    varden_graph *g = b->g;
    varden_output *first =
        varden_mul(g, b->dy, varden_scale(g, varden_sub(g, b->x[0], b->x[1]), 2));
    binary(b, first, negated(g, first));
}

static void select_either(const vd_backward *b)
{
    varden_graph *g = b->g;
    const char *type = b->op->node->op;
    varden_output *zeros = VD_CALL(g, "ZerosLike", b->dy);
    b->dx[1].values = vd_unbroadcast(g, VD_CALL(g, type, b->x[0], b->dy, zeros), b->x[1], b->y);
    b->dx[2].values = vd_unbroadcast(g, VD_CALL(g, type, b->x[0], zeros, b->dy), b->x[2], b->y);
}

static const char *flip_attr(const vd_backward *b, int input)
{
    static const char *const names[2][2] = {{"adj_x", "adj_y"}, {"transpose_a", "transpose_b"}};
    return names[vd_op_is(b->op, "MatMul")][input];
}

static varden_output *product(const vd_backward *b, varden_output *left, bool flip_left,
                              varden_output *right, bool flip_right)
{
    varden_op_builder *builder = VD_BEGIN(b->g, b->op->node->op, left, right);
    varden_attr_bool(builder, flip_attr(b, 0), flip_left);
    varden_attr_bool(builder, flip_attr(b, 1), flip_right);
    return vd_finish(builder);
}

static void matmul(const vd_backward *b)
{
    bool flip_left = vd_node_bool(b->op->node, flip_attr(b, 0), false);
    bool flip_right = vd_node_bool(b->op->node, flip_attr(b, 1), false);
    b->dx[0].values = flip_left ? product(b, b->x[1], flip_right, b->dy, true)
                                : product(b, b->dy, false, b->x[1], !flip_right);
    b->dx[1].values = flip_right ? product(b, b->dy, true, b->x[0], flip_left)
                                 : product(b, b->x[0], !flip_left, b->dy, false);
}

static void broadcasting_matmul(const vd_backward *b)
{
    matmul(b);
    for (int i = 0; i < 2; i++)
        b->dx[i].values = vd_unbroadcast(b->g, b->dx[i].values, b->x[i], b->dx[i].values);
}

/* A reduction's result or its gradient, with the reduced axes back as ones. */
static varden_output *with_kept_axes(const vd_backward *b, varden_output *reduced)
{
    varden_graph *g = b->g;
    if (b->y->shape.rank == 0 || vd_node_bool(b->op->node, "keep_dims", false))
        return reduced;
    varden_output *rank = vd_rank_of(g, b->x[0]), *one = vd_int32(g, 1);
    varden_output *axes = VD_CALL(g, "FloorMod", varden_cast(g, b->x[1], VARDEN_INT32), rank);
    varden_op_builder *stitch = varden_build(g, "DynamicStitch", NULL);
    varden_output *every_axis = VD_CALL(g, "Range", vd_int32(g, 0), rank, one);
    varden_build_inputs(stitch, VARDEN_OUTPUTS(every_axis, axes));
    varden_output *shape = vd_shape_of(g, b->x[0]);
    varden_build_inputs(stitch, VARDEN_OUTPUTS(shape, VD_CALL(g, "OnesLike", axes)));
    return VD_CALL(g, "Reshape", reduced, vd_finish(stitch));
}

static void spread(const vd_backward *b, varden_output *gradient)
{
    varden_output *kept = with_kept_axes(b, gradient);
    b->dx[0].values = VD_CALL(b->g, "BroadcastTo", kept, vd_shape_of(b->g, b->x[0]));
}

static void sum(const vd_backward *b)
{
    spread(b, b->dy);
}

static varden_output *element_count(varden_graph *g, varden_output *x)
{
    if (vd_shape_is_known(&x->shape))
        return vd_scalar_like(g, x, (double)vd_shape_product(&x->shape, 0, x->shape.rank));
    varden_op_builder *size = VD_BEGIN(g, "Size", x);
    varden_attr_type(size, "out_type", VARDEN_INT64);
    return varden_cast(g, vd_finish(size), varden_output_dtype(x));
}

static void mean(const vd_backward *b)
{
    varden_graph *g = b->g;
    varden_output *results = element_count(g, b->y);
    spread(b, varden_div(g, b->dy, varden_div(g, element_count(g, b->x[0]), results)));
}

/* Ties share it. */
static void reduce_extremum(const vd_backward *b)
{
    varden_graph *g = b->g;
    varden_output *is_best = varden_equal(g, b->x[0], with_kept_axes(b, b->y));
    varden_output *chosen = varden_cast(g, is_best, varden_output_dtype(b->y));
    varden_output *ties = vd_sum_keeping(g, chosen, b->x[1]);
    b->dx[0].values = varden_mul(g, chosen, varden_div(g, with_kept_axes(b, b->dy), ties));
}

static void cumsum(const vd_backward *b)
{
    varden_op_builder *builder = VD_BEGIN(b->g, "Cumsum", b->dy, b->x[1]);
    vd_copy_attrs(builder, b->op);
    varden_attr_bool(builder, "reverse", !vd_node_bool(b->op->node, "reverse", false));
    b->dx[0].values = vd_finish(builder);
}

/* A negative id drops its data, so it picks a row of zeros that is put first. */
static void segment_sum(const vd_backward *b)
{
    varden_graph *g = b->g;
    varden_output *row = vd_shape_part(g, vd_shape_of(g, b->dy), 1, -1);
    varden_output *shape = varden_concat(g, VARDEN_OUTPUTS(VD_INT32S(g, 1), row), 0);
    varden_output *zeros = VD_CALL(g, "Fill", shape, vd_scalar_like(g, b->dy, 0));
    varden_output *ids = VD_CALL(g, "Maximum", b->x[1], vd_scalar_like(g, b->x[1], -1));
    varden_output *rows = varden_concat(g, VARDEN_OUTPUTS(zeros, b->dy), 0);
    b->dx[0].values = varden_gather(g, rows, plus(g, ids, 1));
}

const vd_gradient_rule vd_math_gradients[] = {
    {"Neg", neg},
    {"Abs", slope_by_op, "Sign"},
    {"Square", square},
    {"Sqrt", by_grad_op, "SqrtGrad"},
    {"Rsqrt", by_grad_op, "RsqrtGrad"},
    {"Reciprocal", by_grad_op, "ReciprocalGrad"},
    {"Tanh", by_grad_op, "TanhGrad"},
    {"Sigmoid", by_grad_op, "SigmoidGrad"},
    {"Exp", exponential},
    {"Expm1", slope_by_op, "Exp"},
    {"Log", slope_by_op, "Reciprocal"},
    {"Log1p", log_one_plus},
    {"Sin", slope_by_op, "Cos"},
    {"Cos", cosine},
    {"Erf", error_function},
    {"Cast", cast},
    {"Sign"},
    {"Floor"},
    {"Ceil"},
    {"Round"},
    {"AddN", add_n},
    {"Add", add},
    {"AddV2", add},
    {"Sub", sub},
    {"Mul", mul},
    {"Div", divide},
    {"RealDiv", divide},
    {"DivNoNan", divide},
    {"Maximum", extremum, "GreaterEqual"},
    {"Minimum", extremum, "LessEqual"},
    {"Pow", power},
    {"SquaredDifference", squared_difference},
    {"Select", select_either},
    {"SelectV2", select_either},
    {"MatMul", matmul},
    {"BatchMatMul", matmul},
    {"BatchMatMulV2", broadcasting_matmul},
    {"Sum", sum},
    {"Mean", mean},
    {"Max", reduce_extremum},
    {"Min", reduce_extremum},
    {"Cumsum", cumsum},
    {"UnsortedSegmentSum", segment_sum},
    {0},
};
