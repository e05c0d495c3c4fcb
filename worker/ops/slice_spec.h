/* The begin, end, strides and masks of StridedSlice and its relatives. */
#ifndef VD_WORKER_OPS_SLICE_SPEC_H
#define VD_WORKER_OPS_SLICE_SPEC_H

#include "worker/ops/window.h"

/* A row that uses the functions below starts its attrs with these, and has begin, end and strides
 * as inputs 1 to 3. */
#define VD_SLICE_ATTRS                                                                             \
    "begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, "     \
    "shrink_axis_mask: int = 0, Index: type(index|int16), T: type"

/* The part of `tensor` that the call selects. The window has the dimensions of `shape`. */
VD_NODISCARD vd_code vd_slice_select(vd_call *c, const vd_tensor *tensor, vd_window *window,
                                     vd_shape *shape);

/* Broadcasts `value` into that part of `target`, which the caller may write. A failure writes
 * nothing. */
VD_NODISCARD vd_code vd_slice_assign(vd_call *c, vd_tensor *target, const vd_tensor *value);

#endif
