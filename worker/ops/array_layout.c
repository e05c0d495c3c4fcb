/* Ops that pad, repeat or reorder a tensor's elements. */
#include <inttypes.h>

#include "worker/ops/indexing.h"
#include "worker/ops/window.h"

static vd_code read_margins(vd_call *c, const int64_t **margins)
{
    const vd_shape *input = &c->in[0]->shape, *paddings = &c->in[1]->shape;
    if (paddings->rank != 2 || paddings->dims[1] != 2)
        return vd_invalid(c, "paddings must be a matrix with 2 columns: %s",
                          VD_SHAPE_TEXT(paddings));
    if (paddings->dims[0] != input->rank)
        return vd_invalid(c, "The first dimension of paddings must be the rank of inputs: %s, %s",
                          VD_SHAPE_TEXT(paddings), VD_SHAPE_TEXT(input));
    return vd_input_ints(c, 1, margins);
}

static vd_code pad(vd_call *c)
{
    const int64_t *margins;
    vd_tensor *padded;
    VD_TRY(read_margins(c, &margins));
    if (c->n_in > 2)
        VD_TRY(vd_input_rank(c, 2, 0, 0));
    VD_TRY(
        vd_padded(c, c->in[0], margins, c->n_in > 2 ? c->in[2]->data : VD_ZERO_ELEMENT, &padded));
    return vd_output_share(c, 0, padded, NULL);
}

/* How many elements at each edge a reflection leaves out: the position of the mode's choice. */
#define MIRROR_MODE "mode: enum(SYMMETRIC|REFLECT), "

static vd_code check_mirror(vd_call *c, const int64_t margin[2], int64_t size)
{
    int64_t skip = c->attr[0].i;
    if (margin[0] < 0 || margin[1] < 0)
        return vd_invalid(c, "Paddings must be non-negative: %" PRId64 " %" PRId64, margin[0],
                          margin[1]);
    if (VD_MAX(margin[0], margin[1]) > size - skip)
        return vd_invalid(
            c, "paddings must be %s the dimension size: %" PRId64 ", %" PRId64 " for %" PRId64,
            skip ? "less than" : "no greater than", margin[0], margin[1], size);
    return VD_OK;
}

static vd_code mirror_pad(vd_call *c)
{
    const vd_shape *shape = &c->in[0]->shape;
    const int64_t *margins;
    vd_tensor *padded;
    VD_TRY(read_margins(c, &margins));
    for (int i = 0; i < shape->rank; i++)
        VD_TRY(check_mirror(c, margins + 2 * i, shape->dims[i]));
    VD_TRY(vd_padded(c, c->in[0], margins, NULL, &padded));
    /* Corners are first copied while unset, and then put right along a later axis. */
    int64_t skip = c->attr[0].i;
    for (int i = 0; i < shape->rank; i++) {
        int64_t begin = margins[2 * i], end = begin + shape->dims[i];
        for (int side = 0; side < 2; side++) {
            int64_t size = margins[2 * i + side];
            vd_window to = vd_window_of(padded), from = to;
            vd_window_narrow(&to, i, side ? end : 0, size, 1);
            vd_window_narrow(&from, i, side ? end - 1 - skip : begin + size - 1 + skip, size, -1);
            vd_window_copy(c->pool, &to, &from);
        }
    }
    return vd_output_share(c, 0, padded, NULL);
}

/* Replaces *grad by a tensor whose margins along `axis` have been added to what they mirror. */
static vd_code fold_margins(vd_call *c, vd_tensor **grad, int axis, const int64_t margin[2])
{
    vd_shape shape = (*grad)->shape;
    int64_t whole = shape.dims[axis], skip = c->attr[0].i, *rows;
    int64_t size = shape.dims[axis] = whole - VD_MIN(margin[0], whole) - VD_MIN(margin[1], whole);
    VD_TRY(check_mirror(c, margin, size));
    if (size == 0)
        return vd_invalid(c, "Total paddings must be less than the input dimension size");
    if (size == whole)
        return VD_OK;
    vd_tensor *folded;
    VD_TRY(vd_temporary(c, (*grad)->dtype, &shape, &folded));
    vd_elements_zero(folded->dtype, folded->data, folded->count);
    int64_t count = folded->count ? vd_shape_product(&shape, 0, axis) * whole : 0;
    VD_TRY(vd_scratch(c, count, sizeof *rows, &rows));
    for (int64_t i = 0; i < count; i++) {
        int64_t at = i % whole - margin[0];
        if (at < 0 || at >= size)
            at = at < 0 ? skip - 1 - at : 2 * size - 1 - skip - at;
        rows[i] = i / whole * size + at;
    }
    vd_rows_scatter(VD_SCATTER_ADD, folded, *grad,
                    (vd_rows){rows, count, vd_shape_product(&shape, axis + 1, shape.rank)});
    *grad = folded;
    return VD_OK;
}

static vd_code mirror_pad_grad(vd_call *c)
{
    const int64_t *margins;
    vd_tensor *grad = c->in[0];
    VD_TRY(read_margins(c, &margins));
    for (int i = 0; i < c->in[0]->shape.rank; i++)
        VD_TRY(fold_margins(c, &grad, i, margins + 2 * i));
    return vd_output_share(c, 0, grad, NULL);
}

static vd_code check_one_per_axis(vd_call *c, int i)
{
    if (vd_shape_equal(&c->in[i]->shape, VD_SHAPE(c->in[0]->shape.rank)))
        return VD_OK;
    return vd_invalid(c,
                      c->in[i]->shape.rank == 1
                          ? "Expected %s argument to be a vector of length %d, but got shape %s"
                          : "Expected %s to be 1-D, of length %d, but got shape %s",
                      vd_input_name(c, i), c->in[0]->shape.rank, VD_SHAPE_TEXT(&c->in[i]->shape));
}

static vd_code tile(vd_call *c)
{
    VD_TRY(check_one_per_axis(c, 1));
    vd_shape shape = c->in[0]->shape;
    vd_window w = vd_window_of(c->in[0]);
    for (int i = 0; i < shape.rank; i++) {
        int64_t times = vd_tensor_index(c->in[1], i);
        if (times < 0)
            return vd_invalid(c, "Expected multiples[%d] >= 0, but got %" PRId64, i, times);
        if (__builtin_mul_overflow(shape.dims[i], times, &shape.dims[i]))
            return vd_invalid(c, "Encountered overflow when multiplying by multiples[%d]", i);
        vd_window_insert(&w, 2 * i, times);
    }
    return vd_output_window(c, 0, c->in[0], &w, &shape);
}

static vd_code broadcast_to(vd_call *c)
{
    vd_shape shape;
    VD_TRY(vd_input_rank(c, 1, 1, 1));
    VD_TRY(vd_input_shape(c, 1, &shape));
    vd_window w = vd_window_of(c->in[0]), like = vd_window_as(c->in[0], &shape);
    if (!vd_window_broadcast(&w, &like))
        return vd_invalid(c, "Unable to broadcast tensor of shape %s to tensor of shape %s",
                          VD_SHAPE_TEXT(&c->in[0]->shape), VD_SHAPE_TEXT(&shape));
    return vd_output_window(c, 0, c->in[0], &w, &shape);
}

static vd_code transpose(vd_call *c)
{
    VD_TRY(check_one_per_axis(c, 1));
    int rank = c->in[0]->shape.rank, order[VD_MAX_RANK];
    bool seen[VD_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) {
        int64_t axis = vd_tensor_index(c->in[1], i);
        if (axis < -rank || axis >= rank)
            return vd_invalid(c, "%" PRId64 " is out of range [0 .. %d)", axis, rank);
        order[i] = (int)(axis < 0 ? axis + rank : axis);
        seen[order[i]] = true;
    }
    for (int i = 0; i < rank; i++)
        if (!seen[i])
            return vd_invalid(c, "%d is missing from perm", i);
    vd_tensor *transposed;
    VD_TRY(vd_transposed(c, c->in[0], order, &transposed));
    return vd_output_share(c, 0, transposed, NULL);
}

static vd_code invert_permutation(vd_call *c)
{
    int64_t count = c->in[0]->count, *inverse;
    const int64_t *order;
    VD_TRY(vd_input_rank(c, 0, 1, 1));
    VD_TRY(vd_indices_within(c, "x", c->in[0], count, &order));
    VD_TRY(vd_scratch(c, count, sizeof *inverse, &inverse));
    vd_elements_fill(VD_I64, inverse, &(int64_t){-1}, count);
    for (int64_t i = 0; i < count; i++) {
        if (inverse[order[i]] >= 0)
            return vd_invalid(c, "%" PRId64 " is duplicated in the input.", order[i]);
        inverse[order[i]] = i;
    }
    return vd_output_indices(c, 0, &c->in[0]->shape, inverse);
}

static vd_code output_reversed(vd_call *c, const bool *reversed)
{
    vd_window w = vd_window_of(c->in[0]);
    for (int i = 0; i < w.rank; i++)
        if (reversed[i])
            vd_window_reverse(&w, i);
    return vd_output_as_seen(c, 0, c->in[0], &w);
}

static vd_code reverse(vd_call *c)
{
    if (c->in[0]->shape.rank > 0) {
        if (c->in[0]->shape.dims[0] == 0)
            return vd_invalid(c, "Invalid input first dimension. Found 0.");
        VD_TRY(check_one_per_axis(c, 1));
    }
    return output_reversed(c, c->in[1]->data);
}

static vd_code reverse_v2(vd_call *c)
{
    int rank = c->in[0]->shape.rank;
    bool reversed[VD_MAX_RANK] = {0};
    if (rank == 0 || c->in[0]->count == 0)
        return vd_output_share(c, 0, c->in[0], NULL);
    VD_TRY(vd_input_rank(c, 1, 1, 1));
    for (int64_t i = 0; i < c->in[1]->count; i++) {
        int axis;
        VD_TRY(vd_resolve_axis(c, vd_tensor_index(c->in[1], i), rank, &axis));
        if (reversed[axis])
            return vd_invalid(c, "axis %d specified more than once.", axis);
        reversed[axis] = true;
    }
    return output_reversed(c, reversed);
}

static vd_code reverse_sequence(vd_call *c)
{
    enum { SEQ_DIM, BATCH_DIM };
    const vd_tensor *input = c->in[0];
    int64_t along = c->attr[SEQ_DIM].i, batch = c->attr[BATCH_DIM].i;
    if (along == batch || VD_MIN(along, batch) < 0 || VD_MAX(along, batch) >= input->shape.rank)
        return vd_invalid(c,
                          "seq_dim (%" PRId64 ") and batch_dim (%" PRId64
                          ") must be different axes of the input, which has rank %d",
                          along, batch, input->shape.rank);
    if (!vd_shape_equal(&c->in[1]->shape, VD_SHAPE(input->shape.dims[batch])))
        return vd_invalid(c, "Length of seq_lengths != input.dims(%" PRId64 "): shapes %s and %s",
                          batch, VD_SHAPE_TEXT(&c->in[1]->shape), VD_SHAPE_TEXT(&input->shape));
    const int64_t *lengths;
    VD_TRY(vd_indices_within(c, "seq_lengths", c->in[1], input->shape.dims[along] + 1, &lengths));
    VD_TRY(vd_tensor_clone(c->kernel->env->buffers, input, &c->out[0], c->err));
    for (int64_t i = 0; i < c->in[1]->count; i++) {
        vd_window to = vd_window_of(c->out[0]), from = vd_window_of(input);
        vd_window_narrow(&to, (int)batch, i, 1, 1);
        vd_window_narrow(&from, (int)batch, i, 1, 1);
        vd_window_narrow(&to, (int)along, 0, lengths[i], 1);
        vd_window_narrow(&from, (int)along, lengths[i] - 1, lengths[i], -1);
        vd_window_copy(c->pool, &to, &from);
    }
    return VD_OK;
}

static vd_code roll_axis(vd_call *c, vd_tensor **tensor, int axis, int64_t shift)
{
    vd_window all = vd_window_of(*tensor);
    int64_t rest = all.dims[axis] - shift;
    VD_TRY(vd_temporary(c, all.dtype, &c->in[0]->shape, tensor));
    for (int wraps = 0; wraps < 2; wraps++) {
        vd_window to = vd_window_of(*tensor), from = all;
        vd_window_narrow(&to, axis, wraps ? 0 : shift, wraps ? shift : rest, 1);
        vd_window_narrow(&from, axis, wraps ? rest : 0, wraps ? shift : rest, 1);
        vd_window_copy(c->pool, &to, &from);
    }
    return VD_OK;
}

static vd_code roll(vd_call *c)
{
    enum { INPUT, SHIFT, AXIS };
    VD_TRY(vd_input_rank(c, INPUT, 1, VD_MAX_RANK));
    VD_TRY(vd_input_rank(c, SHIFT, 0, 1));
    VD_TRY(vd_inputs_alike(c, SHIFT, AXIS));
    const vd_shape *shape = &c->in[INPUT]->shape;
    int64_t shifts[VD_MAX_RANK] = {0};
    for (int64_t i = 0; i < c->in[SHIFT]->count; i++) {
        int axis;
        VD_TRY(vd_resolve_axis(c, vd_tensor_index(c->in[AXIS], i), shape->rank, &axis));
        int64_t size = VD_MAX(shape->dims[axis], 1);
        shifts[axis] = (shifts[axis] + vd_tensor_index(c->in[SHIFT], i) % size + size) % size;
    }
    vd_tensor *rolled = c->in[INPUT];
    for (int i = 0; i < shape->rank; i++)
        if (shifts[i] != 0)
            VD_TRY(roll_axis(c, &rolled, i, shifts[i]));
    return vd_output_share(c, 0, rolled, NULL);
}

#define PADS "input: T, paddings: Tpaddings -> output: T"
#define PADDINGS "Tpaddings: type(index) = int32"
#define TRANSPOSE "x: T, perm: Tperm -> y: T", "T: type, Tperm: type(index) = int32", transpose

const vd_op vd_array_layout_ops[] = {
    {"Pad", PADS, "T: type, " PADDINGS, pad},
    {"PadV2", "input: T, paddings: Tpaddings, constant_values: T -> output: T",
     "T: type, " PADDINGS, pad},
    {"MirrorPad", PADS, MIRROR_MODE "T: type, " PADDINGS, mirror_pad},
    {"MirrorPadGrad", PADS, MIRROR_MODE "T: type(floats|halves|ints), " PADDINGS, mirror_pad_grad,
     VD_OP_WIDENS},
    {"Tile", "input: T, multiples: Tmultiples -> output: T",
     "T: type, Tmultiples: type(index) = int32", tile},
    {"BroadcastTo", "input: T, shape: Tidx -> output: T", "T: type, Tidx: type(index) = int32",
     broadcast_to},
    {"Transpose", TRANSPOSE},
    {"ConjugateTranspose", TRANSPOSE},
    {"InvertPermutation", "x: T -> y: T", "T: type(index) = int32", invert_permutation},
    {"Reverse", "tensor: T, dims: bool -> output: T", "T: type", reverse},
    {"ReverseV2", "tensor: T, axis: Tidx -> output: T", "T: type, Tidx: type(index) = int32",
     reverse_v2},
    {"ReverseSequence", "input: T, seq_lengths: Tlen -> output: T",
     "seq_dim: int, batch_dim: int = 0, T: type, Tlen: type(index) = int64", reverse_sequence},
    {"Roll", "input: T, shift: Tshift, axis: Taxis -> output: T",
     "T: type, Tshift: type(index), Taxis: type(index)", roll},
    {0},
};
