#ifndef VD_WORKER_OPS_CHECKPOINT_H
#define VD_WORKER_OPS_CHECKPOINT_H

#include "worker/op.h"

/* Element `i` of a string input as a checkpoint's prefix, confined to the task's file root. Valid
 * until the call ends. */
VD_NODISCARD vd_code vd_input_prefix(vd_call *c, int input, int64_t i, const char **prefix);

#endif
