/* Ops that report or change a shape without moving elements, and those that fill one. */
#include <inttypes.h>

#include "worker/ops/elementwise.h"
#include "worker/ops/indexing.h"
#include "worker/ops/pieces.h"
#include "worker/ops/window.h"

static vd_code shape_of(vd_call *c)
{
    for (int i = 0; i < c->n_in; i++)
        VD_TRY(vd_output_indices(c, i, VD_SHAPE(c->in[i]->shape.rank), c->in[i]->shape.dims));
    return VD_OK;
}

static vd_code size_of(vd_call *c)
{
    return vd_output_indices(c, 0, VD_SCALAR, &c->in[0]->count);
}

static vd_code rank_of(vd_call *c)
{
    return vd_output_indices(c, 0, VD_SCALAR, &(int64_t){c->in[0]->shape.rank});
}

/* With a zero among the sizes asked for, the zeros on both sides are left out of the division. */
static vd_code infer_size(vd_call *c, vd_shape *shape, int unknown)
{
    int64_t count, asked = 1, given = 1;
    VD_TRY(vd_shape_count(shape, &count, c->err));
    for (int i = 0; i < shape->rank; i++)
        asked *= VD_MAX(shape->dims[i], 1);
    const vd_shape *from = &c->in[0]->shape;
    for (int i = 0; i < from->rank; i++)
        given *= count == 0 ? VD_MAX(from->dims[i], 1) : from->dims[i];
    if (c->in[0]->count > 0 && given % asked != 0)
        return vd_invalid(c,
                          "Input to reshape is a tensor with %" PRId64
                          " values, but the requested shape requires a multiple of %" PRId64,
                          given, asked);
    shape->dims[unknown] = given / asked;
    return VD_OK;
}

static vd_code reshape(vd_call *c)
{
    VD_TRY(vd_input_rank(c, 1, 0, 1));
    vd_shape shape = {0};
    int unknown = -1;
    for (int i = 0; i < c->in[1]->count; i++) {
        int64_t size = vd_tensor_index(c->in[1], i);
        if (size < -1)
            return vd_invalid(c, "Size %d must be non-negative, not %" PRId64, i, size);
        if (size == -1 && unknown >= 0)
            return vd_invalid(c, "Only one input size may be -1, not both %d and %d", unknown, i);
        unknown = size == -1 ? i : unknown;
        VD_TRY(vd_shape_push(&shape, size == -1 ? 1 : size, c->err));
    }
    if (unknown >= 0)
        VD_TRY(infer_size(c, &shape, unknown));
    return vd_output_share(c, 0, c->in[0], &shape);
}

static vd_code expand_dims(vd_call *c)
{
    const vd_shape *from = &c->in[0]->shape;
    int64_t dim;
    VD_TRY(vd_input_int(c, 1, &dim));
    if (dim < -1 - from->rank || dim > from->rank)
        return vd_invalid(c, "Tried to expand dim index %" PRId64 " for tensor with %d dimensions.",
                          dim, from->rank);
    vd_shape shape = *from;
    VD_TRY(vd_shape_insert(&shape, (int)(dim < 0 ? dim + from->rank + 1 : dim), 1, c->err));
    return vd_output_share(c, 0, c->in[0], &shape);
}

static vd_code squeeze(vd_call *c)
{
    const vd_attr *listed = &c->attr[0];
    const vd_shape *from = &c->in[0]->shape;
    bool is_listed[VD_MAX_RANK] = {0};
    for (size_t i = 0; i < listed->count; i++) {
        int axis;
        VD_TRY(vd_resolve_axis(c, listed->items[i].i, from->rank, &axis));
        if (from->dims[axis] != 1)
            return vd_invalid(c, "Can not squeeze dim[%d], expected a dimension of 1, got %" PRId64,
                              axis, from->dims[axis]);
        is_listed[axis] = true;
    }
    vd_shape shape = {0};
    for (int i = 0; i < from->rank; i++)
        if (listed->count ? !is_listed[i] : from->dims[i] != 1)
            shape.dims[shape.rank++] = from->dims[i];
    return vd_output_share(c, 0, c->in[0], &shape);
}

static vd_code ensure_shape(vd_call *c)
{
    if (!vd_shape_merge(&c->in[0]->shape, c->attr[0].shape, NULL))
        return vd_invalid(c, "Shape of tensor %s %s is not compatible with expected shape %s.",
                          c->kernel->node->inputs.items[0].node->name,
                          VD_SHAPE_TEXT(&c->in[0]->shape), VD_SHAPE_TEXT(c->attr[0].shape));
    return vd_output_share(c, 0, c->in[0], NULL);
}

/* Copies, since a view of narrower elements need not be aligned for wider ones. */
static vd_code bitcast(vd_call *c)
{
    const vd_tensor *input = c->in[0];
    vd_dtype dtype = vd_output_type(c, 0);
    int64_t from = (int64_t)vd_dtype_size(input->dtype), to = (int64_t)vd_dtype_size(dtype);
    vd_shape shape = input->shape;
    if (from > to)
        VD_TRY(vd_shape_push(&shape, from / to, c->err));
    if (from < to && (shape.rank == 0 || shape.dims[--shape.rank] != to / from))
        return vd_invalid(c, "Cannot bitcast from %s to %s: shape %s", vd_dtype_name(input->dtype),
                          vd_dtype_name(dtype), VD_SHAPE_TEXT(&input->shape));
    VD_TRY(vd_output_new(c, 0, &shape));
    memcpy(c->out[0]->data, input->data, vd_tensor_bytes(input));
    return VD_OK;
}

static vd_code output_filled(vd_call *c, const vd_shape *shape, const void *element)
{
    VD_TRY(vd_output_new(c, 0, shape));
    vd_window all = vd_window_of(c->out[0]);
    vd_window_fill(c->pool, &all, element);
    return VD_OK;
}

static vd_code fill(vd_call *c)
{
    vd_shape shape;
    VD_TRY(vd_input_shape(c, 0, &shape));
    if (c->in[1]->count != 1 || c->in[1]->shape.rank > 1)
        return vd_invalid(c, "value must be a scalar, got shape %s",
                          VD_SHAPE_TEXT(&c->in[1]->shape));
    return output_filled(c, &shape, c->in[1]->data);
}

static vd_code zeros_like(vd_call *c)
{
    if (c->in[0]->dtype == VD_VARIANT)
        return vd_zeros_like(c, c->in[0], &c->out[0]);
    return output_filled(c, &c->in[0]->shape, VD_ZERO_ELEMENT);
}

static vd_code ones_like(vd_call *c)
{
    vd_number one = vd_number_of(c->in[0]->dtype, 1);
    return output_filled(c, &c->in[0]->shape, &one);
}

/* Zeroed whatever `init` says: what a buffer last held may be another session's data. */
static vd_code empty(vd_call *c)
{
    vd_shape shape;
    VD_TRY(vd_input_rank(c, 0, 1, 1));
    VD_TRY(vd_input_shape(c, 0, &shape));
    return output_filled(c, &shape, VD_ZERO_ELEMENT);
}

/* No kernel writes to elements that others can see, so sharing them is as good as a copy. */
static vd_code pass_on(vd_call *c)
{
    return vd_output_share(c, 0, c->in[0], NULL);
}

#define OUT_TYPE "T: type, out_type: type(index) = int32"
#define NUMBER "type(floats|halves|ints)"

const vd_op vd_array_shape_ops[] = {
    {"Shape", "input: T -> output: out_type", OUT_TYPE, shape_of, VD_OP_INSTANT},
    {"ShapeN", "input: N*T -> output: N*out_type", "N: int, " OUT_TYPE, shape_of, VD_OP_INSTANT},
    {"Size", "input: T -> output: out_type", OUT_TYPE, size_of, VD_OP_INSTANT},
    {"Rank", "input: T -> output: int32", "T: type", rank_of, VD_OP_INSTANT},
    {"Reshape", "tensor: T, shape: Tshape -> output: T", "T: type, Tshape: type(index) = int32",
     reshape, VD_OP_INSTANT},
    {"ExpandDims", "input: T, dim: Tdim -> output: T", "T: type, Tdim: type(index) = int32",
     expand_dims, VD_OP_INSTANT},
    {"Squeeze", "input: T -> output: T", "squeeze_dims: list(int) = [], T: type", squeeze,
     VD_OP_INSTANT},
    {"EnsureShape", "input: T -> output: T", "shape: shape, T: type", ensure_shape, VD_OP_INSTANT},
    {"Bitcast", "input: T -> output: type", "T: " NUMBER ", type: " NUMBER, bitcast},
    {"Fill", "dims: index_type, value: T -> output: T", "T: type, index_type: type(index) = int32",
     fill},
    {"ZerosLike", "x: T -> y: T", "T: type", zeros_like},
    {"OnesLike", "x: T -> y: T", "T: type(floats|halves|ints|bool)", ones_like, VD_OP_WIDENS},
    {"Empty", "shape: int32 -> output: dtype", "dtype: type", empty},
    {"DeepCopy", "x: T -> y: T", "T: type", pass_on, VD_OP_INSTANT},
    {"GuaranteeConst", "input: T -> output: T", "T: type", pass_on, VD_OP_INSTANT},
    {0},
};
