/* Cutting a tensor into pieces along its first axis and putting pieces together, for TensorArray
 * and TensorList. A piece may be of any type, a list included. */
#ifndef VD_WORKER_OPS_PIECES_H
#define VD_WORKER_OPS_PIECES_H

#include "common/variant.h"
#include "worker/op.h"

/* Input `i` without its first axis, which it must have. */
VD_NODISCARD vd_code vd_input_row_shape(vd_call *c, int i, vd_shape *shape);

/* A shape of rank 1 or more without its first axis. An unknown rank stays unknown. */
vd_shape vd_shape_of_rows(const vd_shape *shape);

/* Each gives a new reference to a view of `tensor`: one row, and `count` rows. */
vd_tensor *vd_row_view(vd_tensor *tensor, int64_t row);
vd_tensor *vd_rows_view(vd_tensor *tensor, int64_t first, int64_t count);

/* Checks that input `lengths` is a vector that splits all the rows of input `value`. */
VD_NODISCARD vd_code vd_check_split(vd_call *c, int value, int lengths);

/* Checks that input `indices` has a position for each row of input `value`, and gives one more than
 * the highest. */
VD_NODISCARD vd_code vd_check_scatter(vd_call *c, int value, int indices, int64_t *end);

/* Narrows the partly known `shape` by `other`, or fails naming both. */
VD_NODISCARD vd_code vd_narrow_shape(vd_call *c, vd_shape *shape, const vd_shape *other);

/* Both set output 0 from pieces of its type, with NULL for zeros. Pieces to stack have `shape`.
 * Those to concatenate have rows of that shape, as many as output 1 says, which the caller sets. */
VD_NODISCARD vd_code vd_output_stacked(vd_call *c, vd_tensor *const *pieces, int64_t count,
                                       const vd_shape *shape);
VD_NODISCARD vd_code vd_output_concatenated(vd_call *c, vd_tensor *const *pieces,
                                            const vd_shape *shape);

/* Makes output 0 a scalar that holds a new, empty variant, and returns that. */
vd_variant *vd_output_variant(vd_call *c, vd_variant_kind kind);

/* These give a new reference. The zeros of a list or an optional are one that holds zeros. */
VD_NODISCARD vd_code vd_zeros(vd_call *c, vd_dtype dtype, const vd_shape *shape, vd_tensor **out);
VD_NODISCARD vd_code vd_zeros_like(vd_call *c, const vd_tensor *model, vd_tensor **out);

/* Replaces the reference in `*sum` by one to the sum, working in place where nobody can tell. */
VD_NODISCARD vd_code vd_accumulate(vd_call *c, vd_tensor **sum, vd_tensor *term);

/* Sets output 0 to input 0 if nobody else holds that, or else to a copy. */
VD_NODISCARD vd_code vd_output_changeable(vd_call *c);

/* AddN, for variants. */
vd_code vd_add_variants(vd_call *c);

#endif
