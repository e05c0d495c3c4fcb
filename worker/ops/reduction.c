/* Ops that reduce dimensions away, and those that keep the running results. */
#include <inttypes.h>

#include "worker/ops/loops.h"
#include "worker/ops/reduce.h"

static vd_code read_axes(vd_call *c, uint32_t *axes)
{
    int rank = c->in[0]->shape.rank;
    *axes = 0;
    for (int64_t i = 0; i < c->in[1]->count; i++) {
        int64_t axis = vd_tensor_index(c->in[1], i);
        if (axis < -rank || axis >= rank)
            return vd_invalid(
                c, "Invalid reduction dimension (%" PRId64 " for input with %d dimension(s)", axis,
                rank);
        axis += axis < 0 ? rank : 0;
        if (*axes >> axis & 1)
            return vd_invalid(
                c, "Invalid reduction arguments: Axes contains duplicate dimension: %" PRId64,
                axis);
        *axes |= 1u << axis;
    }
    return VD_OK;
}

/* Reduces input 0, as `dtype`, over the axes in input 1. */
static vd_code reduce_input(vd_call *c, vd_dtype dtype, vd_tensor **result)
{
    enum { KEEP_DIMS };
    uint32_t axes;
    vd_tensor *input;
    VD_TRY(read_axes(c, &axes));
    VD_TRY(vd_converted(c, c->in[0], dtype, &input));
    VD_TRY(vd_reduce(c, c->variant, input, axes, result));
    if (c->attr[KEEP_DIMS].b) {
        (*result)->shape.rank = input->shape.rank;
        for (int i = 0; i < input->shape.rank; i++)
            (*result)->shape.dims[i] = axes >> i & 1 ? 1 : input->shape.dims[i];
    }
    return VD_OK;
}

static vd_code reduce(vd_call *c)
{
    vd_tensor *result;
    VD_TRY(reduce_input(c, c->in[0]->dtype, &result));
    return vd_output_share(c, 0, result, NULL);
}

/* Integers are summed in 64 bits, so that the mean is right where their own sum would wrap. */
static vd_code mean(vd_call *c)
{
    vd_dtype dtype = c->in[0]->dtype;
    if (dtype != VD_F32 && dtype != VD_F64 && dtype != VD_U64)
        dtype = VD_I64;
    vd_tensor *sums;
    VD_TRY(reduce_input(c, dtype, &sums));
    int64_t each = c->in[0]->count / VD_MAX(sums->count, 1);
    vd_number divisor = vd_number_of(dtype, (double)each);
    vd_combine_scalar(vd_div_loops[dtype], sums->data, sums->data, &divisor, sums->count);
    return vd_output_converted(c, 0, sums);
}

static vd_code euclidean_norm(vd_call *c)
{
    vd_tensor *norms;
    VD_TRY(reduce_input(c, c->in[0]->dtype, &norms));
    VD_TRY(vd_converted(c, norms, norms->dtype == VD_F32 ? VD_F32 : VD_F64, &norms));
    vd_broadcast_loop(c->pool, vd_sqrt_loops[norms->dtype], norms, &norms, 1);
    return vd_output_converted(c, 0, norms);
}

static vd_code l2_loss(vd_call *c)
{
    vd_tensor *sum;
    VD_TRY(vd_reduce(c, &vd_sum_of_squares, c->in[0], UINT32_MAX, &sum));
    vd_number half = vd_number_of(sum->dtype, 0.5);
    vd_combine(vd_mul_loops[sum->dtype], sum->data, sum->data, &half, 1);
    return vd_output_share(c, 0, sum, NULL);
}

static double log_add_exp(double x, double y)
{
    if (x == y)
        return x + M_LN2; /* Infinities have no difference. */
    return x > y ? x + log1p(exp(y - x)) : y + log1p(exp(x - y));
}

VD_DEFINE(VD_LIBM_FLOATS, VD_BINARY, log_add_exp, log_add_exp(x, y))
static const vd_reducer log_sum_exp = {log_add_exp_loops, -INFINITY};

typedef struct {
    vd_loop combine;
    vd_number identity;
    const vd_tensor *from;
    char *to;
    int64_t length, inner;
    bool exclusive, reverse;
} scan;

static void scan_range(void *context, int64_t begin, int64_t end)
{
    const scan *s = context;
    vd_dtype dtype = s->from->dtype;
    int64_t row_size = s->inner * (int64_t)vd_dtype_size(dtype);
    int64_t step = s->reverse ? -row_size : row_size;
    for (int64_t outer = begin; outer < end; outer++) {
        int64_t start = (outer * s->length + (s->reverse ? s->length - 1 : 0)) * row_size;
        const char *from = (char *)s->from->data + start;
        char *to = s->to + start;
        if (s->exclusive)
            vd_elements_fill(dtype, to, &s->identity, s->inner);
        else
            memcpy(to, from, row_size);
        for (int64_t i = 1; i < s->length; i++)
            vd_combine(s->combine, to + i * step, to + (i - 1) * step,
                       from + (i - s->exclusive) * step, s->inner);
    }
}

static vd_code cumulate(vd_call *c)
{
    enum { EXCLUSIVE, REVERSE };
    const vd_tensor *input = c->in[0];
    const vd_reducer *reducer = c->variant;
    if (c->in[1]->shape.rank != 0)
        return vd_invalid(c, "axis must be a scalar, not %s", VD_SHAPE_TEXT(&c->in[1]->shape));
    int axis, rank = input->shape.rank;
    int64_t given = vd_tensor_index(c->in[1], 0);
    if (vd_resolve_axis(c, given, rank, &axis) != VD_OK)
        return vd_invalid(c, "Expected scan axis in the range [%d, %d), but got %" PRId64, -rank,
                          rank, given);
    VD_TRY(vd_output_new(c, 0, &input->shape));
    if (input->count == 0)
        return VD_OK;
    scan s = {reducer->combine[input->dtype],
              vd_reducer_identity(reducer, input->dtype),
              input,
              c->out[0]->data,
              input->shape.dims[axis],
              vd_shape_product(&input->shape, axis + 1, rank),
              c->attr[EXCLUSIVE].b,
              c->attr[REVERSE].b};
    int64_t each = s.length * s.inner;
    vd_parallel_for(c->pool, input->count / each, VD_ELEMENT_GRAIN / each, scan_range, &s);
    return VD_OK;
}

#define REDUCTION(name, run, reducer)                                                              \
    {                                                                                              \
        name, "input: T, reduction_indices: Tidx -> output: T",                                    \
            "keep_dims: bool = false, Tidx: type(index) = int32, " VD_T_NUMBER, run, VD_OP_WIDENS, \
            reducer                                                                                \
    }
#define LOGICAL_REDUCTION(name, reducer)                                                           \
    {                                                                                              \
        name, "input: bool, reduction_indices: Tidx -> output: bool",                              \
            "keep_dims: bool = false, Tidx: type(index) = int32", reduce, 0, reducer               \
    }
#define SCAN(name, types, reducer)                                                                 \
    {                                                                                              \
        name, "x: T, axis: Tidx -> out: T",                                                        \
            "exclusive: bool = false, reverse: bool = false, Tidx: type(index) = int32, " types,   \
            cumulate, VD_OP_WIDENS, reducer                                                        \
    }

const vd_op vd_reduction_ops[] = {
    REDUCTION("Sum", reduce, &vd_sum),
    REDUCTION("Prod", reduce, &vd_product),
    REDUCTION("Min", reduce, &vd_minimum),
    REDUCTION("Max", reduce, &vd_maximum),
    REDUCTION("Mean", mean, &vd_sum),
    REDUCTION("EuclideanNorm", euclidean_norm, &vd_sum_of_squares),
    LOGICAL_REDUCTION("All", &vd_minimum),
    LOGICAL_REDUCTION("Any", &vd_maximum),
    {"L2Loss", "t: T -> output: T", VD_T_FLOAT, l2_loss, VD_OP_WIDENS},
    SCAN("Cumsum", VD_T_NUMBER, &vd_sum),
    SCAN("Cumprod", VD_T_NUMBER, &vd_product),
    SCAN("CumulativeLogsumexp", VD_T_FLOAT, &log_sum_exp),
    {0},
};
