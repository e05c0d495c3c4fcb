/* Ops that cut tensors apart and join them. */
#include <inttypes.h>

#include "worker/ops/indexing.h"
#include "worker/ops/slice_spec.h"

static vd_code slice(vd_call *c)
{
    enum { INPUT, BEGIN, SIZE };
    vd_window w = vd_window_of(c->in[INPUT]);
    const vd_shape *begins = &c->in[BEGIN]->shape, *sizes = &c->in[SIZE]->shape;
    if (!vd_shape_equal(begins, VD_SHAPE(w.rank)) || !vd_shape_equal(begins, sizes))
        return vd_invalid(c,
                          "Expected begin and size arguments to be 1-D tensors of size %d, but got "
                          "shapes %s and %s instead.",
                          w.rank, VD_SHAPE_TEXT(begins), VD_SHAPE_TEXT(sizes));
    for (int i = 0; i < w.rank; i++) {
        int64_t begin = vd_tensor_index(c->in[BEGIN], i), size = vd_tensor_index(c->in[SIZE], i);
        if (begin < 0 || begin > w.dims[i])
            return vd_invalid(c, "Expected begin[%d] in [0, %" PRId64 "], but got %" PRId64, i,
                              w.dims[i], begin);
        int64_t rest = w.dims[i] - begin;
        if (size < -1 || size > rest)
            return vd_invalid(c, "Expected size[%d] in [0, %" PRId64 "], but got %" PRId64, i, rest,
                              size);
        vd_window_narrow(&w, i, begin, size == -1 ? rest : size, 1);
    }
    return vd_output_as_seen(c, 0, c->in[INPUT], &w);
}

static vd_code strided_slice(vd_call *c)
{
    vd_window w;
    vd_shape shape;
    VD_TRY(vd_slice_select(c, c->in[0], &w, &shape));
    return vd_output_window(c, 0, c->in[0], &w, &shape);
}

static vd_code strided_slice_grad(vd_call *c)
{
    enum { SHAPE, DY = 4 };
    vd_shape whole, part;
    vd_window to, from = vd_window_of(c->in[DY]);
    VD_TRY(vd_input_rank(c, SHAPE, 1, 1));
    VD_TRY(vd_input_shape(c, SHAPE, &whole));
    VD_TRY(vd_output_zeros(c, 0, &whole));
    VD_TRY(vd_slice_select(c, c->out[0], &to, &part));
    if (!vd_shape_equal(&part, &c->in[DY]->shape))
        return vd_invalid(c, "shape of dy was %s instead of %s", VD_SHAPE_TEXT(&c->in[DY]->shape),
                          VD_SHAPE_TEXT(&part));
    vd_window_copy(c->pool, &to, &from);
    return VD_OK;
}

static vd_code strided_slice_update(vd_call *c)
{
    enum { INPUT, VALUE = 4 };
    VD_TRY(vd_output_writable(c, 0, INPUT));
    return vd_slice_assign(c, c->out[0], c->in[VALUE]);
}

/* `tensor` as a matrix whose rows run over the axes before `axis`. */
static vd_window as_matrix(const vd_tensor *tensor, int axis)
{
    const vd_shape *shape = &tensor->shape;
    return vd_window_as(tensor, VD_SHAPE(vd_shape_product(shape, 0, axis),
                                         vd_shape_product(shape, axis, shape->rank)));
}

static vd_code join(vd_call *c, vd_tensor *const *parts, int count, int axis, const vd_shape *shape)
{
    if (count == 1)
        return vd_output_share(c, 0, parts[0], shape);
    VD_TRY(vd_output_new(c, 0, shape));
    vd_window all = as_matrix(c->out[0], axis);
    int64_t column = 0;
    for (int i = 0; i < count; i++) {
        vd_window to = all, from = as_matrix(parts[i], axis);
        vd_window_narrow(&to, 1, column, from.dims[1], 1);
        vd_window_copy(c->pool, &to, &from);
        column += from.dims[1];
    }
    return VD_OK;
}

static vd_code require_values(vd_call *c, int count)
{
    return count > 0 ? VD_OK : vd_invalid(c, "There must be at least one value");
}

static vd_code concatenate(vd_call *c, vd_tensor *const *parts, int axis_input)
{
    int count = c->n_in - 1;
    int64_t given;
    VD_TRY(require_values(c, count));
    VD_TRY(vd_input_rank(c, axis_input, 0, 1));
    VD_TRY(vd_input_int(c, axis_input, &given));
    const vd_shape *first = &parts[0]->shape;
    int rank = first->rank;
    for (int i = 0; i < count; i++)
        if (parts[i]->shape.rank == 0)
            return vd_invalid(c, "ConcatOp : Can't concatenate scalars (use tf.stack instead)");
    if (given < -rank || given >= rank)
        return vd_invalid(c,
                          "ConcatOp : Expected concatenating dimensions in the range [%d, %d), but "
                          "got %" PRId64,
                          -rank, rank, given);
    int axis = (int)(given < 0 ? given + rank : given);
    vd_shape shape = *first;
    shape.dims[axis] = 0;
    for (int i = 0; i < count; i++) {
        const vd_shape *other = &parts[i]->shape;
        if (other->rank != rank)
            return vd_invalid(c,
                              "ConcatOp : Ranks of all input tensors should match: shape[0] = %s "
                              "vs. shape[%d] = %s",
                              VD_SHAPE_TEXT(first), i, VD_SHAPE_TEXT(other));
        for (int k = 0; k < rank; k++)
            if (k != axis && other->dims[k] != first->dims[k])
                return vd_invalid(c,
                                  "ConcatOp : Dimension %d in both shapes must be equal: shape[0] "
                                  "= %s vs. shape[%d] = %s",
                                  k, VD_SHAPE_TEXT(first), i, VD_SHAPE_TEXT(other));
        if (__builtin_add_overflow(shape.dims[axis], other->dims[axis], &shape.dims[axis]))
            return vd_invalid(c, "ConcatOp : The result is too large");
    }
    return join(c, parts, count, axis, &shape);
}

static vd_code concat(vd_call *c)
{
    return concatenate(c, c->in + 1, 0);
}

static vd_code concat_v2(vd_call *c)
{
    return concatenate(c, c->in, c->n_in - 1);
}

static vd_code concat_offset(vd_call *c)
{
    int64_t given, total = 0, offset[VD_MAX_RANK] = {0};
    int axis;
    VD_TRY(require_values(c, c->n_out));
    VD_TRY(vd_input_rank(c, 0, 0, 0));
    VD_TRY(vd_input_int(c, 0, &given));
    VD_TRY(vd_input_rank(c, 1, 1, 1));
    const vd_tensor *first = c->in[1];
    if (first->count > VD_MAX_RANK)
        return vd_invalid(c, "A shape may have at most %d dimensions", VD_MAX_RANK);
    VD_TRY(vd_resolve_axis(c, given, (int)first->count, &axis));
    for (int i = 0; i < c->n_out; i++) {
        const vd_tensor *other = c->in[1 + i];
        VD_TRY(vd_inputs_alike(c, 1, 1 + i));
        for (int k = 0; k < first->count; k++)
            if (k != axis && vd_tensor_index(other, k) != vd_tensor_index(first, k))
                return vd_invalid(c,
                                  "All dimensions except %d must match. Input %d doesn't match "
                                  "input 0 in dimension %d",
                                  axis, i, k);
        offset[axis] = total;
        total += vd_tensor_index(other, axis);
        VD_TRY(vd_output_indices(c, i, &first->shape, offset));
    }
    return VD_OK;
}

static vd_code pack(vd_call *c)
{
    VD_TRY(require_values(c, c->n_in));
    const vd_shape *first = &c->in[0]->shape;
    int axis;
    VD_TRY(vd_resolve_axis(c, c->attr[0].i, first->rank + 1, &axis));
    for (int i = 1; i < c->n_in; i++)
        if (!vd_shape_equal(first, &c->in[i]->shape))
            return vd_invalid(c,
                              "Shapes of all inputs must match: values[0].shape = %s != "
                              "values[%d].shape = %s",
                              VD_SHAPE_TEXT(first), i, VD_SHAPE_TEXT(&c->in[i]->shape));
    vd_shape shape = *first;
    VD_TRY(vd_shape_insert(&shape, axis, c->n_in, c->err));
    return join(c, c->in, c->n_in, axis, &shape);
}

static vd_code unpack(vd_call *c)
{
    vd_tensor *value = c->in[0];
    int axis;
    VD_TRY(vd_resolve_axis(c, c->attr[0].i, value->shape.rank, &axis));
    if (value->shape.dims[axis] != c->n_out)
        return vd_invalid(c, "Input shape axis %d must equal %d, got shape %s", axis, c->n_out,
                          VD_SHAPE_TEXT(&value->shape));
    vd_shape shape = value->shape;
    shape.rank = axis;
    VD_TRY(vd_shape_extend(&shape, &value->shape, axis + 1, value->shape.rank, c->err));
    for (int i = 0; i < c->n_out; i++) {
        vd_window part = vd_window_of(value);
        vd_window_narrow(&part, axis, i, 1, 1);
        VD_TRY(vd_output_window(c, i, value, &part, &shape));
    }
    return VD_OK;
}

static vd_code read_split_axis(vd_call *c, int input, const vd_tensor *value, int *axis)
{
    int64_t given;
    if (c->n_out == 0)
        return vd_invalid(c, "Number of ways to split should be > 0, but got 0");
    VD_TRY(vd_input_int(c, input, &given));
    return vd_resolve_axis(c, given, value->shape.rank, axis);
}

static vd_code output_part(vd_call *c, int i, vd_tensor *value, int axis, int64_t begin,
                           int64_t size)
{
    vd_window part = vd_window_of(value);
    vd_window_narrow(&part, axis, begin, size, 1);
    return vd_output_as_seen(c, i, value, &part);
}

static vd_code split(vd_call *c)
{
    enum { AXIS, VALUE };
    int axis;
    VD_TRY(vd_input_rank(c, AXIS, 0, 0));
    VD_TRY(read_split_axis(c, AXIS, c->in[VALUE], &axis));
    int64_t whole = c->in[VALUE]->shape.dims[axis], size = whole / c->n_out;
    if (whole % c->n_out != 0)
        return vd_invalid(c,
                          "Number of ways to split should evenly divide the split dimension, but "
                          "got split_dim %d (size = %" PRId64 ") and num_split %d",
                          axis, whole, c->n_out);
    for (int i = 0; i < c->n_out; i++)
        VD_TRY(output_part(c, i, c->in[VALUE], axis, i * size, size));
    return VD_OK;
}

static vd_code split_v(vd_call *c)
{
    enum { VALUE, SIZES, AXIS };
    int axis, unknown = -1;
    const int64_t *sizes;
    VD_TRY(read_split_axis(c, AXIS, c->in[VALUE], &axis));
    if (!vd_shape_equal(&c->in[SIZES]->shape, VD_SHAPE(c->n_out)))
        return vd_invalid(c, "size_splits must be 1-D with %d elements, but has shape %s", c->n_out,
                          VD_SHAPE_TEXT(&c->in[SIZES]->shape));
    VD_TRY(vd_indices_widen(c, c->in[SIZES], &sizes));
    int64_t whole = c->in[VALUE]->shape.dims[axis], rest = whole;
    for (int i = 0; i < c->n_out && rest >= 0; i++) {
        if (sizes[i] < -1)
            return vd_invalid(c, "Split size at index %d must be >= 0. Got: %" PRId64, i, sizes[i]);
        if (sizes[i] >= 0)
            rest -= sizes[i];
        else if (unknown >= 0)
            return vd_invalid(c, "There can only be one -1 in the input.");
        else if (c->n_out == 1)
            return vd_invalid(
                c, "If there is only one output, it must have the same size as the input.");
        else
            unknown = i;
    }
    if (rest < 0 || (rest > 0 && unknown < 0))
        return vd_invalid(c,
                          "Determined shape must either match input shape along split_dim exactly "
                          "(%" PRId64 "), or be less if a size is -1",
                          whole);
    int64_t begin = 0;
    for (int i = 0; i < c->n_out; i++) {
        int64_t size = i == unknown ? rest : sizes[i];
        VD_TRY(output_part(c, i, c->in[VALUE], axis, begin, size));
        begin += size;
    }
    return VD_OK;
}

#define SPEC "begin: Index, end: Index, strides: Index"

const vd_op vd_array_slice_ops[] = {
    {"Slice", "input: T, begin: Index, size: Index -> output: T", "T: type, Index: type(index)",
     slice},
    {"StridedSlice", "input: T, " SPEC " -> output: T", VD_SLICE_ATTRS, strided_slice},
    {"StridedSliceGrad", "shape: Index, " SPEC ", dy: T -> output: T", VD_SLICE_ATTRS,
     strided_slice_grad},
    {"TensorStridedSliceUpdate", "input: T, " SPEC ", value: T -> output: T", VD_SLICE_ATTRS,
     strided_slice_update},
    {"Concat", "concat_dim: int32, values: N*T -> output: T", "N: int, T: type", concat},
    {"ConcatV2", "values: N*T, axis: Tidx -> output: T",
     "N: int, T: type, Tidx: type(index) = int32", concat_v2},
    {"ConcatOffset", "concat_dim: int32, shape: N*shape_type -> offset: N*shape_type",
     "N: int, shape_type: type(index) = int32", concat_offset, VD_OP_INSTANT},
    {"Pack", "values: N*T -> output: T", "axis: int = 0, N: int, T: type", pack},
    {"Unpack", "value: T -> output: num*T", "axis: int = 0, num: int, T: type", unpack},
    {"Split", "split_dim: int32, value: T -> output: num_split*T", "num_split: int, T: type",
     split},
    {"SplitV", "value: T, size_splits: Tlen, split_dim: int32 -> output: num_split*T",
     "num_split: int, T: type, Tlen: type(index|int8) = int64", split_v},
    {0},
};
