/* Dense row-major tensors, shared by reference (vd_ref, vd_unref). A tensor may be written only
 * by the one who made it, or while vd_tensor_is_exclusive. */
#ifndef VD_COMMON_TENSOR_H
#define VD_COMMON_TENSOR_H

#include "common/buffers.h"
#include "common/dtype.h"
#include "common/object.h"
#include "common/shape.h"

typedef struct vd_tensor {
    vd_object base;
    vd_dtype dtype;
    int64_t count;
    void *data; /* Never NULL, and aligned for its elements. */
    vd_shape shape;
    struct vd_tensor *viewed; /* The tensor that owns `data`, if this is a view. */
    vd_buffers *buffers;
} vd_tensor;

/* Plain elements start with any value; strings, handles and variants start empty. `buffers` may be
 * NULL. Fails on a bad shape or type, or with VD_RESOURCE_EXHAUSTED. */
VD_NODISCARD vd_code vd_tensor_new(vd_buffers *buffers, vd_dtype dtype, const vd_shape *shape,
                                   vd_tensor **out, vd_error *err);
VD_NODISCARD vd_code vd_tensor_clone(vd_buffers *buffers, const vd_tensor *from, vd_tensor **out,
                                     vd_error *err);

/* A scalar holding a copy of `*element`. */
vd_tensor *vd_tensor_scalar(vd_dtype dtype, const void *element);

/* Shares the elements of `tensor` from `offset` on. The caller has checked that `shape` fits. */
vd_tensor *vd_tensor_view(vd_tensor *tensor, int64_t offset, const vd_shape *shape);

/* Whether nobody but the caller can see the elements. */
bool vd_tensor_is_exclusive(const vd_tensor *tensor);

/* Makes *tensor exclusive, by exchanging the caller's reference for a copy if need be. */
VD_NODISCARD vd_code vd_tensor_unshare(vd_buffers *buffers, vd_tensor **tensor, vd_error *err);

static inline size_t vd_tensor_bytes(const vd_tensor *tensor)
{
    return (size_t)tensor->count * vd_dtype_size(tensor->dtype);
}

static inline void *vd_tensor_at(const vd_tensor *tensor, int64_t i)
{
    return (char *)tensor->data + (size_t)i * vd_dtype_size(tensor->dtype);
}

/* Element `i` of an int32 or int64 tensor. */
static inline int64_t vd_tensor_index(const vd_tensor *tensor, int64_t i)
{
    return tensor->dtype == VD_I32 ? ((const int32_t *)tensor->data)[i]
                                   : ((const int64_t *)tensor->data)[i];
}

static inline void vd_tensor_set_index(vd_tensor *tensor, int64_t i, int64_t value)
{
    if (tensor->dtype == VD_I32)
        ((int32_t *)tensor->data)[i] = (int32_t)value;
    else
        ((int64_t *)tensor->data)[i] = value;
}

/* Overwrite `count` elements of any type, releasing what they held. The ranges do not overlap. */
void vd_elements_copy(vd_dtype dtype, void *to, const void *from, int64_t count);
void vd_elements_fill(vd_dtype dtype, void *to, const void *element, int64_t count);
void vd_elements_zero(vd_dtype dtype, void *to, int64_t count);

/* Replaces the string by a copy of `size` bytes, or by that many zeros if `data` is NULL. */
void vd_string_set(vd_string *string, const void *data, size_t size);

static inline const char *vd_string_text(const vd_string *string)
{
    return string->data ? string->data : "";
}

#endif
