/* Products of tensors, for the ops that come down to one. */
#ifndef VD_WORKER_OPS_MATMUL_H
#define VD_WORKER_OPS_MATMUL_H

#include "worker/op.h"

/* Multiplies the matrices in the last two dimensions, broadcasting the others. The operands may be
 * numbers of any type. The product has the type of output 0, and lasts until the call ends. */
VD_NODISCARD vd_code vd_multiply_batches(vd_call *c, vd_tensor *a, bool transpose_a, vd_tensor *b,
                                         bool transpose_b, vd_tensor **product);

#endif
