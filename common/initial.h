/* The arithmetic of initial values that graphs share with pull and push. */
#ifndef VD_COMMON_INITIAL_H
#define VD_COMMON_INITIAL_H

#include "common/dtype.h"
#include "common/shape.h"

/* Each element is offset + scale * a standard draw. */
typedef struct {
    double offset, scale;
} vd_affine;

/* For uniform draws and for truncated normals. A table's shape is [-1, width]. */
vd_affine vd_glorot(const vd_shape *shape);
vd_affine vd_he(const vd_shape *shape);

/* Writes `value` as an element, of at most 8 bytes. Integers must be whole and in range. */
VD_NODISCARD vd_code vd_element_from_double(vd_dtype dtype, double value, void *element,
                                            vd_error *err);

#endif
