#ifndef VD_COMMON_SHAPE_H
#define VD_COMMON_SHAPE_H

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

enum { VD_MAX_RANK = 16 };

/* A tensor's shape is fully known. In an attr or a static shape, -1 is an unknown rank or size. */
typedef struct {
    int rank;
    int64_t dims[VD_MAX_RANK];
} vd_shape;

/* Pointers to temporaries that last to the end of the block: VD_SHAPE(rows, columns). */
#define VD_SCALAR (&(const vd_shape){0})
#define VD_SHAPE(...)                                                                              \
    (&(const vd_shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})

/* Refuses an unknown or negative size, and sizes whose product, zeros aside, passes 2^56. So any
 * product of a tensor's dimensions and its element size fits an int64_t. */
VD_NODISCARD vd_code vd_shape_count(const vd_shape *shape, int64_t *count, vd_error *err);

/* The product of dims[begin, end), for a shape that vd_shape_count accepts. */
int64_t vd_shape_product(const vd_shape *shape, int begin, int end);

/* Add dimensions at the end, refusing more than VD_MAX_RANK. */
VD_NODISCARD vd_code vd_shape_push(vd_shape *shape, int64_t size, vd_error *err);
VD_NODISCARD vd_code vd_shape_extend(vd_shape *shape, const vd_shape *from, int begin, int end,
                                     vd_error *err);

/* Adds a dimension before `axis`, which is at most the rank. */
VD_NODISCARD vd_code vd_shape_insert(vd_shape *shape, int axis, int64_t size, vd_error *err);

bool vd_shape_equal(const vd_shape *a, const vd_shape *b);
bool vd_shape_is_known(const vd_shape *shape);

/* Whether two partly known shapes can be the same. If so, `merged` (or NULL) gets what is known. */
bool vd_shape_merge(const vd_shape *a, const vd_shape *b, vd_shape *merged);

/* "[2,?,3]", for use as an argument: printf("%s", VD_SHAPE_TEXT(&shape)). */
enum { VD_SHAPE_TEXT_SIZE = VD_MAX_RANK * 21 + 3 };
const char *vd_shape_format(const vd_shape *shape, char text[VD_SHAPE_TEXT_SIZE]);
#define VD_SHAPE_TEXT(shape) vd_shape_format(shape, (char[VD_SHAPE_TEXT_SIZE]){0})

#endif
