/* Ops that make short lists of numbers: ranges, and what broadcasting does to two shapes. */
#include <inttypes.h>

#include "worker/ops/loops.h"

/* `order` is the sign of limit - start, which doubles cannot tell for the largest integers. */
static vd_code check_direction(vd_call *c, double start, double limit, double delta, int order)
{
    if (delta == 0)
        return vd_invalid(c, "Requires delta != 0: 0");
    if (delta > 0 ? order < 0 : order > 0)
        return vd_invalid(c, "Requires start %s limit when delta %s 0: %.16g/%.16g",
                          delta > 0 ? "<=" : ">=", delta > 0 ? ">" : "<", start, limit);
    return VD_OK;
}

static vd_code new_range(vd_call *c, vd_dtype dtype, double size, vd_tensor **out)
{
    if (!(size >= 0 && size < 0x1p63))
        return vd_invalid(c, "Requires ((limit - start) / delta) <= %" PRId64, INT64_MAX);
    return vd_temporary(c, dtype, VD_SHAPE((int64_t)size), out);
}

static vd_code integer_range(vd_call *c, vd_tensor **out)
{
    int64_t given[3];
    for (int i = 0; i < 3; i++)
        vd_cast_elements(VD_I64, &given[i], c->in[i]->dtype, c->in[i]->data, 1);
    int64_t start = given[0], limit = given[1], delta = given[2];
    VD_TRY(check_direction(c, start, limit, delta, (limit > start) - (limit < start)));
    uint64_t span = delta > 0 ? limit - start : start - limit, step = delta > 0 ? delta : -delta;
    uint64_t size = span ? (span - 1) / step + 1 : 0;
    VD_TRY(new_range(c, VD_I64, (double)size, out));
    for (int64_t i = 0; i < (*out)->count; i++)
        ((int64_t *)(*out)->data)[i] = start + i * delta;
    return VD_OK;
}

/* Rounding decides the size of a range, so these compute in the output's own type. */
#define REAL_SEQUENCES(dtype, T, speed, unused)                                                    \
    static vd_code range_##dtype(vd_call *c, vd_tensor **out)                                      \
    {                                                                                              \
        T start = *(T *)c->in[0]->data, limit = *(T *)c->in[1]->data;                              \
        T delta = *(T *)c->in[2]->data;                                                            \
        VD_TRY(check_direction(c, start, limit, delta, (limit > start) - (limit < start)));        \
        VD_TRY(new_range(c, dtype, ceil(fabs((double)((limit - start) / delta))), out));           \
        for (int64_t i = 0; i < (*out)->count; i++)                                                \
            ((T *)(*out)->data)[i] = start + (T)i * delta;                                         \
        return VD_OK;                                                                              \
    }                                                                                              \
                                                                                                   \
    static void space_##dtype(T *out, T start, T stop, int64_t count)                              \
    {                                                                                              \
        out[count - 1] = stop;                                                                     \
        out[0] = start;                                                                            \
        for (int64_t i = 1; i < count - 1; i++)                                                    \
            out[i] = start + (stop - start) / (T)(count - 1) * (T)i;                               \
    }

VD_FLOATS(REAL_SEQUENCES, )

static vd_code check_scalars(vd_call *c, int most_rank)
{
    for (int i = 0; i < c->n_in; i++)
        if (c->in[i]->shape.rank > most_rank || c->in[i]->count != 1)
            return vd_invalid(c, "%s must be a scalar, not shape %s", vd_input_name(c, i),
                              VD_SHAPE_TEXT(&c->in[i]->shape));
    return VD_OK;
}

static vd_code range(vd_call *c)
{
    VD_TRY(check_scalars(c, 1));
    vd_dtype dtype = c->in[0]->dtype;
    vd_tensor *values;
    VD_TRY(dtype == VD_F32   ? range_VD_F32(c, &values)
           : dtype == VD_F64 ? range_VD_F64(c, &values)
                             : integer_range(c, &values));
    return vd_output_converted(c, 0, values);
}

static vd_code lin_space(vd_call *c)
{
    VD_TRY(check_scalars(c, 0));
    int64_t count = vd_tensor_index(c->in[2], 0);
    if (count <= 0)
        return vd_invalid(c, "Requires num > 0: %" PRId64, count);
    VD_TRY(vd_output_new(c, 0, VD_SHAPE(count)));
    const void *start = c->in[0]->data, *stop = c->in[1]->data;
    if (c->out[0]->dtype == VD_F32)
        space_VD_F32(c->out[0]->data, *(float *)start, *(float *)stop, count);
    else
        space_VD_F64(c->out[0]->data, *(double *)start, *(double *)stop, count);
    return VD_OK;
}

/* Reads both inputs as shapes, which need not be those of tensors that could exist. */
static vd_code read_shapes(vd_call *c, vd_shape given[2], vd_shape *both)
{
    for (int i = 0; i < 2; i++) {
        VD_TRY(vd_input_rank(c, i, 1, 1));
        for (int64_t k = 0; k < c->in[i]->count; k++)
            VD_TRY(vd_shape_push(&given[i], vd_tensor_index(c->in[i], k), c->err));
    }
    return vd_broadcast_shapes(&given[0], &given[1], both, c->err);
}

static vd_code output_list(vd_call *c, int i, const vd_shape *list)
{
    VD_TRY(vd_output_new(c, i, VD_SHAPE(list->rank)));
    vd_cast_elements(c->out[i]->dtype, c->out[i]->data, VD_I64, list->dims, list->rank);
    return VD_OK;
}

static vd_code broadcast_args(vd_call *c)
{
    vd_shape given[2] = {0}, both;
    VD_TRY(read_shapes(c, given, &both));
    return output_list(c, 0, &both);
}

/* Unless the shapes are equal, an operand's gradient is summed wherever its size is one. */
static vd_code broadcast_gradient_args(vd_call *c)
{
    vd_shape given[2] = {0}, both;
    VD_TRY(read_shapes(c, given, &both));
    bool equal = vd_shape_equal(&given[0], &given[1]);
    for (int i = 0; i < 2; i++) {
        vd_shape axes = {0};
        for (; axes.rank < both.rank - given[i].rank; axes.rank++)
            axes.dims[axes.rank] = axes.rank;
        for (int own = 0; !equal && own < given[i].rank; own++)
            if (given[i].dims[own] == 1)
                axes.dims[axes.rank++] = both.rank - given[i].rank + own;
        VD_TRY(output_list(c, i, &axes));
    }
    return VD_OK;
}

const vd_op vd_sequence_ops[] = {
    {"Range", "start: Tidx, limit: Tidx, delta: Tidx -> output: Tidx",
     "Tidx: type(floats|halves|int8|int16|index|uint16|uint32) = int32", range, VD_OP_WIDENS},
    {"LinSpace", "start: T, stop: T, num: Tidx -> output: T",
     VD_T_FLOAT ", Tidx: type(index) = int32", lin_space, VD_OP_WIDENS},
    {"BroadcastArgs", "s0: T, s1: T -> r0: T", "T: type(index) = int32", broadcast_args,
     VD_OP_INSTANT},
    {"BroadcastGradientArgs", "s0: T, s1: T -> r0: T, r1: T", "T: type(index) = int32",
     broadcast_gradient_args, VD_OP_INSTANT},
    {0},
};
