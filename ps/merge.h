/* Merges sparse gradients, so that each row is sent and updated once. Any thread. */
#ifndef VD_PS_MERGE_H
#define VD_PS_MERGE_H

#include "common/tensor.h"

/* Row i of `values` is for ids[i]. */
typedef struct {
    vd_tensor *ids, *values;
} vd_sparse_rows;

/* Adds the rows of each id in the order in which they come, list after list, and divides by
 * `divisor`. `out` gets new references, with the ids in the order of their first appearance.
 *
 * The caller has checked that the ids are int32 or int64 vectors, and that all values have one
 * floating type and rows of one shape, one for each id. */
VD_NODISCARD vd_code vd_merge_rows(vd_buffers *buffers, const vd_sparse_rows *lists, int count,
                                   int64_t divisor, vd_sparse_rows *out, vd_error *err);

#endif
