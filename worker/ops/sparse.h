/* A sparse tensor among a call's inputs, checked, with each entry's place as one number. */
#ifndef VD_WORKER_OPS_SPARSE_H
#define VD_WORKER_OPS_SPARSE_H

#include "worker/op.h"

/* Valid until the call ends. The product of `shape` fits an int64_t, and its rank is not 0. */
typedef struct {
    vd_shape shape;
    int64_t count;
    const int64_t *indices;
    int64_t *offsets; /* Row-major. */
    vd_tensor *values;
} vd_sparse;

/* The arguments are the positions of the three inputs. */
VD_NODISCARD vd_code vd_input_sparse(vd_call *c, int indices, int values, int shape,
                                     vd_sparse *out);

/* Refuses entries that are repeated or out of row-major order. */
VD_NODISCARD vd_code vd_sparse_check_order(vd_call *c, const vd_sparse *sparse);

/* Sets output `i` to the coordinates of offsets that lie in `shape`. */
VD_NODISCARD vd_code vd_output_coordinates(vd_call *c, int i, const vd_shape *shape,
                                           const int64_t *offsets, int64_t count);

#endif
