#include "worker/ops/slice_spec.h"

#include <inttypes.h>

#include "worker/ops/indexing.h"

enum { BEGIN_MASK, END_MASK, ELLIPSIS_MASK, NEW_AXIS_MASK, SHRINK_AXIS_MASK };
enum { BEGIN = 1, END, STRIDES };
enum { MAX_ENTRIES = 31 };

typedef struct {
    int count;
    const int64_t *begin, *end, *strides;
} slice_spec;

static bool has(const vd_call *c, int mask, int entry)
{
    return c->attr[mask].i >> entry & 1;
}

static vd_code read_spec(vd_call *c, slice_spec *spec)
{
    const vd_shape *begin = &c->in[BEGIN]->shape, *end = &c->in[END]->shape;
    const vd_shape *strides = &c->in[STRIDES]->shape;
    if (begin->rank != 1 || begin->dims[0] > MAX_ENTRIES || !vd_shape_equal(begin, end) ||
        !vd_shape_equal(begin, strides))
        return vd_invalid(c,
                          "Expected begin, end, and strides to be 1D equal size tensors, but got "
                          "shapes %s, %s, and %s instead.",
                          VD_SHAPE_TEXT(begin), VD_SHAPE_TEXT(end), VD_SHAPE_TEXT(strides));
    if (__builtin_popcount((unsigned)c->attr[ELLIPSIS_MASK].i) > 1)
        return vd_invalid(c, "Multiple ellipses in slice spec not allowed");
    spec->count = (int)begin->dims[0];
    VD_TRY(vd_indices_widen(c, c->in[BEGIN], &spec->begin));
    VD_TRY(vd_indices_widen(c, c->in[END], &spec->end));
    return vd_indices_widen(c, c->in[STRIDES], &spec->strides);
}

/* Counts a negative position from the end, and keeps it within [low, low + size]. */
static int64_t clamp_position(int64_t position, int64_t size, int64_t low)
{
    int64_t forward = position < 0 ? position + size : position;
    return VD_MIN(VD_MAX(forward, low), low + size);
}

static vd_code apply_entry(vd_call *c, const slice_spec *spec, int entry, int axis, vd_window *w)
{
    int64_t size = w->dims[axis], begin = spec->begin[entry], step = spec->strides[entry];
    if (step == 0)
        return vd_invalid(c, "strides[%d] must be non-zero", axis);
    if (has(c, SHRINK_AXIS_MASK, entry)) {
        if (step < 0)
            return vd_invalid(c, "only stride 1 allowed on non-range indexing.");
        if (begin < -size || begin >= size)
            return vd_invalid(c, "slice index %" PRId64 " of dimension %d out of bounds.", begin,
                              axis);
        vd_window_narrow(w, axis, begin < 0 ? begin + size : begin, 1, 1);
        return VD_OK;
    }
    int64_t low = step > 0 ? 0 : -1, end = spec->end[entry];
    if (has(c, BEGIN_MASK, entry))
        begin = step > 0 ? 0 : INT64_MAX;
    if (has(c, END_MASK, entry))
        end = step > 0 ? INT64_MAX : INT64_MIN;
    begin = clamp_position(begin, size, low);
    int64_t span = clamp_position(end, size, low) - begin;
    bool is_empty = span == 0 || (span < 0) != (step < 0);
    vd_window_narrow(w, axis, begin, is_empty ? 0 : span / step + (span % step != 0), step);
    return VD_OK;
}

static vd_code keep_axis(vd_call *c, vd_window *kept, vd_shape *shape, int64_t size, int64_t stride)
{
    VD_TRY(vd_shape_push(shape, size, c->err));
    kept->dims[kept->rank] = size;
    kept->strides[kept->rank++] = stride;
    return VD_OK;
}

vd_code vd_slice_select(vd_call *c, const vd_tensor *tensor, vd_window *window, vd_shape *shape)
{
    slice_spec spec;
    VD_TRY(read_spec(c, &spec));
    vd_window all = vd_window_of(tensor);
    window->dtype = tensor->dtype;
    window->rank = shape->rank = 0;
    int axis = 0;
    /* One more ellipsis after the last entry takes the axes that are left. */
    for (int entry = 0; entry <= spec.count; entry++) {
        if (entry == spec.count || has(c, ELLIPSIS_MASK, entry)) {
            int end = all.rank;
            for (int later = entry + 1; later < spec.count; later++)
                end -= !has(c, NEW_AXIS_MASK, later);
            for (; axis < end; axis++)
                VD_TRY(keep_axis(c, window, shape, all.dims[axis], all.strides[axis]));
        } else if (has(c, NEW_AXIS_MASK, entry)) {
            VD_TRY(keep_axis(c, window, shape, 1, 0));
        } else if (all.rank == 0) {
            return vd_invalid(c, "Attempting to slice scalar input.");
        } else if (axis == all.rank) {
            return vd_invalid(c, "Index out of range using input dim %d; input has only %d dims",
                              axis, all.rank);
        } else {
            VD_TRY(apply_entry(c, &spec, entry, axis, &all));
            if (!has(c, SHRINK_AXIS_MASK, entry))
                VD_TRY(keep_axis(c, window, shape, all.dims[axis], all.strides[axis]));
            axis++;
        }
    }
    window->data = all.data;
    return VD_OK;
}

vd_code vd_slice_assign(vd_call *c, vd_tensor *target, const vd_tensor *value)
{
    vd_window to, from = vd_window_of(value);
    vd_shape shape;
    VD_TRY(vd_slice_select(c, target, &to, &shape));
    if (vd_shape_product(&shape, 0, shape.rank) == 0)
        return VD_OK;
    while (to.rank < from.rank)
        vd_window_insert(&to, 0, 1);
    if (!vd_window_broadcast(&from, &to))
        return vd_invalid(c, "Cannot broadcast input shape %s into final shape %s",
                          VD_SHAPE_TEXT(&value->shape), VD_SHAPE_TEXT(&shape));
    vd_window_copy(c->pool, &to, &from);
    return VD_OK;
}
