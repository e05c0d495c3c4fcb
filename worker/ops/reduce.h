/* The reduction engine. Its blocks depend only on the shape, and it combines them as a tree, so a
 * sum has the same bits on any number of threads and stays accurate however long it is. */
#ifndef VD_WORKER_OPS_REDUCE_H
#define VD_WORKER_OPS_REDUCE_H

#include "worker/ops/elementwise.h"

typedef struct {
    const vd_loop *combine; /* A vd_loops. */
    double identity;        /* An infinity stands for an integer type's extreme. */
    const vd_loop *map;     /* Optional: a vd_loops that each element goes through first. */
} vd_reducer;

extern const vd_reducer vd_sum, vd_product, vd_minimum, vd_maximum, vd_sum_of_squares;

vd_number vd_reducer_identity(const vd_reducer *reducer, vd_dtype dtype);

/* Reduces the dimensions whose bit is set in `axes`, and leaves them out of the result. That is a
 * new tensor, which lasts until the call ends. The reducer must have loops for the type. */
VD_NODISCARD vd_code vd_reduce(vd_call *c, const vd_reducer *reducer, const vd_tensor *input,
                               uint32_t axes, vd_tensor **out);

#endif
