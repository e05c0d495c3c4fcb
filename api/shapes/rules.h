/* Static shapes. An op's rule sets what it can tell of the outputs' shapes, which start unknown,
 * and refuses inputs that could never run. An op with no rule gives unknown shapes. */
#ifndef VD_API_SHAPES_RULES_H
#define VD_API_SHAPES_RULES_H

#include <inttypes.h>

#include "api/builder.h"

/* For a bound op whose inputs have their shapes. */
VD_NODISCARD vd_code vd_infer_shapes(varden_op *op, vd_error *err);

typedef struct {
    const char *ops; /* Names, each followed by a space. */
    vd_code (*infer)(varden_op *op, vd_error *err);
} vd_shape_rule;

/* Each ends with an empty row. */
extern const vd_shape_rule vd_basic_shapes[], vd_math_shapes[], vd_array_shapes[], vd_nn_shapes[];

#define vd_mismatch(err, ...) vd_fail(err, VD_INVALID_ARGUMENT, __VA_ARGS__)

static inline const vd_shape *vd_in_shape(const varden_op *op, size_t i)
{
    return &vd_op_input(op, i)->shape;
}

static inline vd_shape *vd_out_shape(const varden_op *op, int i)
{
    return &op->outputs[i].shape;
}

/* The first output is like the first input. */
vd_code vd_shape_unchanged(varden_op *op, vd_error *err);

/* The first output is like all of the inputs. */
vd_code vd_shape_of_all(varden_op *op, vd_error *err);

/* Unknown sizes. A rank that no tensor can have is unknown too. */
vd_shape vd_shape_of_rank(int64_t rank);

/* Add to what is known, or fail if the two cannot be the same. */
VD_NODISCARD vd_code vd_unify_size(int64_t *size, int64_t other, vd_error *err);
VD_NODISCARD vd_code vd_unify_shape(vd_shape *shape, const vd_shape *other, vd_error *err);

/* Input `i`'s shape, which must have that rank. */
VD_NODISCARD vd_code vd_in_shape_of_rank(const varden_op *op, size_t i, int rank, vd_shape *shape,
                                         vd_error *err);

/* Input `i` if it is an int32 or int64 constant with `count` elements (-1: any), else NULL. */
const vd_tensor *vd_known_ints(const varden_op *op, size_t i, int64_t count);

/* What is known of the shape that the vector at input `i` holds. Sizes are not checked. */
vd_shape vd_shape_held_by(const varden_op *op, size_t i);

/* Turns an axis in [-rank, rank) into one in [0, rank). */
VD_NODISCARD vd_code vd_static_axis(int64_t axis, int rank, int *resolved, vd_error *err);

/* The sum or product of sizes: unknown if either is, or on overflow. */
int64_t vd_size_sum(int64_t a, int64_t b);
int64_t vd_size_product(int64_t a, int64_t b);

#endif
