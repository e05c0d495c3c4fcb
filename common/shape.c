#include "common/shape.h"

#include <inttypes.h>
#include <stdio.h>

vd_code vd_shape_count(const vd_shape *shape, int64_t *count, vd_error *err)
{
    if (shape->rank < 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "The shape has an unknown rank");
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] < 0)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Dimension %" PRId64 " must be >= 0, in shape %s", shape->dims[i],
                           VD_SHAPE_TEXT(shape));
    int64_t product = 1;
    bool empty = false;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dims[i] == 0)
            empty = true;
        else if (__builtin_mul_overflow(product, shape->dims[i], &product) || product > 1LL << 56)
            return vd_fail(err, VD_INVALID_ARGUMENT, "Shape %s has too many elements",
                           VD_SHAPE_TEXT(shape));
    }
    *count = empty ? 0 : product;
    return VD_OK;
}

int64_t vd_shape_product(const vd_shape *shape, int begin, int end)
{
    int64_t product = 1;
    for (int i = begin; i < end; i++)
        product *= shape->dims[i];
    return product;
}

vd_code vd_shape_push(vd_shape *shape, int64_t size, vd_error *err)
{
    if (shape->rank >= VD_MAX_RANK)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A shape may have at most %d dimensions",
                       VD_MAX_RANK);
    shape->dims[shape->rank++] = size;
    return VD_OK;
}

vd_code vd_shape_extend(vd_shape *shape, const vd_shape *from, int begin, int end, vd_error *err)
{
    for (int i = begin; i < end; i++)
        VD_TRY(vd_shape_push(shape, from->dims[i], err));
    return VD_OK;
}

vd_code vd_shape_insert(vd_shape *shape, int axis, int64_t size, vd_error *err)
{
    VD_TRY(vd_shape_push(shape, size, err));
    for (int i = shape->rank - 1; i > axis; i--)
        shape->dims[i] = shape->dims[i - 1];
    shape->dims[axis] = size;
    return VD_OK;
}

bool vd_shape_equal(const vd_shape *a, const vd_shape *b)
{
    if (a->rank != b->rank)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] != b->dims[i])
            return false;
    return true;
}

bool vd_shape_is_known(const vd_shape *shape)
{
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] < 0)
            return false;
    return shape->rank >= 0;
}

bool vd_shape_merge(const vd_shape *a, const vd_shape *b, vd_shape *merged)
{
    vd_shape known = a->rank < 0 ? *b : *a;
    if (a->rank >= 0 && b->rank >= 0) {
        if (a->rank != b->rank)
            return false;
        for (int i = 0; i < a->rank; i++) {
            if (a->dims[i] < 0)
                known.dims[i] = b->dims[i];
            else if (b->dims[i] >= 0 && b->dims[i] != a->dims[i])
                return false;
        }
    }
    if (merged)
        *merged = known;
    return true;
}

const char *vd_shape_format(const vd_shape *shape, char text[VD_SHAPE_TEXT_SIZE])
{
    if (shape->rank < 0)
        return "<unknown>";
    char *end = text;
    *end++ = '[';
    for (int i = 0; i < shape->rank; i++) {
        if (i)
            *end++ = ',';
        if (shape->dims[i] == -1)
            *end++ = '?';
        else
            end += sprintf(end, "%" PRId64, shape->dims[i]);
    }
    *end++ = ']';
    *end = '\0';
    return text;
}
