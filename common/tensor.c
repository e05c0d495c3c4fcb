#include "common/tensor.h"

#include <string.h>

#include "common/memory.h"
#include "common/quota.h"
#include "common/string_bytes.h"

/* Small elements follow their header in one allocation, starting on a vector's boundary. */
enum { ALIGNMENT = 32 };

enum { STRING_OVERHEAD = 24 }; /* What malloc adds, on average. */

/* `buffers` is not a reference: what the tensor has taken or charged keeps it alive. */
typedef struct {
    vd_tensor tensor;
    size_t small_charge, string_charge;
} counted;

static void destroy(vd_object *object)
{
    vd_tensor *tensor = (vd_tensor *)object;
    if (tensor->viewed) {
        vd_unref(tensor->viewed);
    } else {
        if (!vd_dtype_is_plain(tensor->dtype))
            vd_elements_zero(tensor->dtype, tensor->data, tensor->count);
        size_t bytes = vd_tensor_bytes(tensor);
        const counted *charges = (counted *)tensor;
        vd_quota_refund(tensor->buffers, charges->small_charge + charges->string_charge);
        if (bytes >= VD_LARGE_BUFFER)
            vd_buffers_give(tensor->buffers, tensor->data, bytes);
    }
    free(tensor);
}

static const vd_class tensor_class = {"tensor", destroy};

static vd_tensor *new_header(vd_dtype dtype, const vd_shape *shape, int64_t count, size_t extra)
{
    counted *made = vd_realloc(NULL, 1, sizeof *made + extra);
    made->small_charge = made->string_charge = 0;
    vd_tensor *tensor = &made->tensor;
    vd_object_init(&tensor->base, &tensor_class);
    tensor->dtype = dtype;
    tensor->count = count;
    tensor->shape = *shape;
    tensor->viewed = NULL;
    tensor->buffers = NULL;
    return tensor;
}

static vd_tensor *allocate(vd_buffers *buffers, vd_dtype dtype, const vd_shape *shape,
                           int64_t count)
{
    size_t bytes = (size_t)count * vd_dtype_size(dtype);
    vd_tensor *tensor;
    if (bytes < VD_LARGE_BUFFER) {
        size_t charge = sizeof(counted) + bytes + ALIGNMENT;
        if (buffers && !vd_quota_charge_value(buffers, charge))
            return NULL;
        tensor = new_header(dtype, shape, count, bytes + ALIGNMENT);
        ((counted *)tensor)->small_charge = charge;
        char *after = (char *)((counted *)tensor + 1);
        tensor->data = after + ALIGNMENT - (uintptr_t)after % ALIGNMENT;
    } else {
        void *data = vd_buffers_take(buffers, bytes);
        if (!data)
            return NULL;
        tensor = new_header(dtype, shape, count, 0);
        tensor->data = data;
    }
    tensor->buffers = buffers;
    if (!vd_dtype_is_plain(dtype))
        memset(tensor->data, 0, bytes);
    return tensor;
}

vd_code vd_tensor_new(vd_buffers *buffers, vd_dtype dtype, const vd_shape *shape, vd_tensor **out,
                      vd_error *err)
{
    if (vd_dtype_size(dtype) == 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "varden has no tensors of type %s (%d)",
                       vd_dtype_name(dtype), (int)dtype);
    int64_t count;
    VD_TRY(vd_shape_count(shape, &count, err));
    vd_tensor *tensor = allocate(buffers, dtype, shape, count);
    if (!tensor) {
        vd_error_set(err, VD_RESOURCE_EXHAUSTED,
                     "OOM when allocating tensor with shape %s and type %s", VD_SHAPE_TEXT(shape),
                     vd_dtype_name(dtype));
        vd_quota_explain(buffers, (size_t)count * vd_dtype_size(dtype), err);
        return VD_RESOURCE_EXHAUSTED;
    }
    *out = tensor;
    return VD_OK;
}

size_t vd_string_bytes(vd_dtype dtype, const void *elements, int64_t count)
{
    size_t bytes = 0;
    const vd_string *strings = elements;
    for (int64_t i = 0; dtype == VD_STRING && i < count; i++)
        bytes += strings[i].data ? strings[i].size + STRING_OVERHEAD : 0;
    return bytes;
}

vd_code vd_count_strings(vd_tensor *tensor, vd_error *err)
{
    counted *charges = (counted *)tensor;
    if (tensor->dtype != VD_STRING || !tensor->buffers || !vd_is_sole_reference(tensor) ||
        charges->string_charge)
        return VD_OK;
    size_t bytes = vd_string_bytes(VD_STRING, tensor->data, tensor->count);
    if (!vd_quota_charge_value(tensor->buffers, bytes)) {
        vd_error_set(err, VD_RESOURCE_EXHAUSTED, "OOM when allocating for strings");
        vd_quota_explain(tensor->buffers, bytes, err);
        return VD_RESOURCE_EXHAUSTED;
    }
    charges->string_charge = bytes;
    return VD_OK;
}

vd_code vd_check_string_copies(vd_buffers *buffers, const vd_tensor *source, int64_t count,
                               vd_error *err)
{
    if (source->dtype != VD_STRING || source->count == 0)
        return VD_OK;
    double bytes = (double)vd_string_bytes(VD_STRING, source->data, source->count) /
                   (double)source->count * (double)count;
    return bytes < VD_LARGE_BUFFER
               ? VD_OK
               : vd_quota_check(buffers, (size_t)VD_MIN(bytes, 0x1p62), "strings", err);
}

vd_code vd_tensor_clone(vd_buffers *buffers, const vd_tensor *from, vd_tensor **out, vd_error *err)
{
    VD_TRY(vd_check_string_copies(buffers, from, from->count, err));
    VD_TRY(vd_tensor_new(buffers, from->dtype, &from->shape, out, err));
    vd_elements_copy(from->dtype, (*out)->data, from->data, from->count);
    return VD_OK;
}

vd_tensor *vd_tensor_scalar(vd_dtype dtype, const void *element)
{
    vd_tensor *tensor = allocate(NULL, dtype, VD_SCALAR, 1);
    vd_elements_copy(dtype, tensor->data, element, 1);
    return tensor;
}

vd_tensor *vd_tensor_view(vd_tensor *tensor, int64_t offset, const vd_shape *shape)
{
    vd_tensor *view = new_header(tensor->dtype, shape, vd_shape_product(shape, 0, shape->rank), 0);
    view->viewed = vd_ref(tensor->viewed ? tensor->viewed : tensor);
    view->data = (char *)tensor->data + (size_t)offset * vd_dtype_size(tensor->dtype);
    return view;
}

bool vd_tensor_is_exclusive(const vd_tensor *tensor)
{
    return vd_is_sole_reference(tensor) &&
           (!tensor->viewed || vd_is_sole_reference(tensor->viewed));
}

vd_code vd_tensor_unshare(vd_buffers *buffers, vd_tensor **tensor, vd_error *err)
{
    if (vd_tensor_is_exclusive(*tensor))
        return VD_OK;
    vd_tensor *copy;
    VD_TRY(vd_tensor_clone(buffers, *tensor, &copy, err));
    vd_unref(*tensor);
    *tensor = copy;
    return VD_OK;
}

void vd_string_set(vd_string *string, const void *data, size_t size)
{
    char *copy = size ? vd_alloc(size + 1, 1) : NULL;
    if (copy && data)
        memcpy(copy, data, size);
    free(string->data);
    *string = (vd_string){copy, size};
}

void vd_elements_copy(vd_dtype dtype, void *to, const void *from, int64_t count)
{
    if (vd_dtype_is_plain(dtype)) {
        memcpy(to, from, (size_t)count * vd_dtype_size(dtype));
    } else if (dtype == VD_STRING) {
        const vd_string *strings = from;
        for (int64_t i = 0; i < count; i++)
            vd_string_set((vd_string *)to + i, strings[i].data, strings[i].size);
    } else {
        void **objects = to;
        for (int64_t i = 0; i < count; i++) {
            void *old = objects[i];
            objects[i] = vd_ref(((void *const *)from)[i]);
            vd_unref(old);
        }
    }
}

void vd_elements_fill(vd_dtype dtype, void *to, const void *element, int64_t count)
{
    if (count == 0)
        return;
    /* Doubles what is filled, up to a run that stays in the first-level cache. */
    size_t size = vd_dtype_size(dtype);
    vd_elements_copy(dtype, to, element, 1);
    for (int64_t done = 1, run; done < count; done += run) {
        run = VD_MIN(VD_MIN(done, 2048), count - done);
        vd_elements_copy(dtype, (char *)to + (size_t)done * size, to, run);
    }
}

void vd_elements_zero(vd_dtype dtype, void *to, int64_t count)
{
    if (!vd_dtype_is_plain(dtype)) {
        for (int64_t i = 0; i < count; i++) {
            if (dtype == VD_STRING)
                free(((vd_string *)to)[i].data);
            else
                vd_unref(((void **)to)[i]);
        }
    }
    memset(to, 0, (size_t)count * vd_dtype_size(dtype));
}
