/* TensorFlow's conditional accumulators, which add up gradients as they arrive, drop those from an
 * earlier step, and give the result to whoever asks once there are enough. Any thread. */
#ifndef VD_PS_ACCUMULATOR_H
#define VD_PS_ACCUMULATOR_H

#include "common/tensor.h"
#include "ps/monitor.h"

typedef struct {
    vd_dtype dtype; /* A floating type. */
    vd_shape shape; /* May be partly known. */
    bool is_sparse;
    bool takes_mean; /* For a sparse row, over the gradients that had it. */
} vd_accumulator_spec;

typedef struct vd_accumulator vd_accumulator;
extern const vd_class vd_accumulator_class;

vd_accumulator *vd_accumulator_new(const vd_accumulator_spec *spec, const char *container,
                                   const char *name);
const vd_accumulator_spec *vd_accumulator_spec_of(const vd_accumulator *accumulator);

typedef struct {
    vd_tensor *values;  /* Of the accumulator's type. */
    vd_tensor *indices; /* If it is sparse: an int64 for each row of the values, best ascending. */
} vd_gradient;

/* Borrows the gradient, whose whole is of `shape` as far as that is known. */
VD_NODISCARD vd_code vd_accumulator_add(vd_accumulator *accumulator, int64_t step,
                                        vd_gradient gradient, const vd_shape *shape,
                                        vd_buffers *buffers, vd_error *err);

typedef struct {
    vd_waiter waiter;
    int64_t required;
    vd_buffers *buffers;
    vd_gradient result; /* References for the owner, on success. */
} vd_accumulator_request;

/* Waits for the required number of gradients, then empties the accumulator and advances its step.
 */
void vd_accumulator_take(vd_accumulator *accumulator, vd_accumulator_request *request);

void vd_accumulator_set_step(vd_accumulator *accumulator, int64_t step);
int64_t vd_accumulator_count(vd_accumulator *accumulator);

#endif
