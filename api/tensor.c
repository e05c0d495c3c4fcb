#include <inttypes.h>

#include "api/builder.h"

vd_code vd_api_shape(int rank, const int64_t *dims, vd_shape *shape, vd_error *err)
{
    if (rank < -1 || rank > VD_MAX_RANK)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A rank must be from 0 to %d, not %d", VD_MAX_RANK,
                       rank);
    if (rank > 0 && !dims)
        return vd_fail(err, VD_INVALID_ARGUMENT, "The sizes of a shape of rank %d are NULL", rank);
    *shape = (vd_shape){.rank = rank};
    for (int i = 0; i < rank; i++) {
        if (dims[i] < -1)
            return vd_fail(err, VD_INVALID_ARGUMENT, "%" PRId64 " is not a size", dims[i]);
        shape->dims[i] = dims[i];
    }
    return VD_OK;
}

static vd_code make(vd_dtype dtype, int rank, const int64_t *dims, const void *data,
                    vd_tensor **out, vd_error *err)
{
    if (!vd_dtype_is_plain(dtype) && dtype != VD_STRING)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Only an op can make a tensor of type %s",
                       vd_dtype_name(dtype));
    vd_shape shape;
    VD_TRY(vd_api_shape(rank, dims, &shape, err));
    VD_TRY(vd_tensor_new(NULL, dtype, &shape, out, err));
    vd_tensor *tensor = *out;
    if (!data) {
        vd_elements_zero(dtype, tensor->data, tensor->count);
    } else if (dtype == VD_STRING) {
        const char *const *texts = data;
        for (int64_t i = 0; i < tensor->count; i++)
            if (texts[i])
                vd_string_set((vd_string *)tensor->data + i, texts[i], strlen(texts[i]));
    } else if (dtype == VD_BOOL) {
        for (int64_t i = 0; i < tensor->count; i++)
            ((bool *)tensor->data)[i] = ((const uint8_t *)data)[i] != 0;
    } else {
        vd_elements_copy(dtype, tensor->data, data, tensor->count);
    }
    return VD_OK;
}

varden_tensor *varden_tensor_new(varden_dtype dtype, int rank, const int64_t *dims,
                                 const void *data, varden_status *status)
{
    vd_error err;
    vd_tensor *tensor = NULL;
    vd_api_report(status, make((vd_dtype)dtype, rank, dims, data, &tensor, &err), &err);
    return vd_public_tensor(tensor);
}

void varden_tensor_free(varden_tensor *tensor)
{
    vd_unref(tensor);
}

varden_dtype varden_tensor_dtype(const varden_tensor *tensor)
{
    return (varden_dtype)vd_api_tensor(tensor)->dtype;
}

int varden_tensor_rank(const varden_tensor *tensor)
{
    return vd_api_tensor(tensor)->shape.rank;
}

const int64_t *varden_tensor_dims(const varden_tensor *tensor)
{
    return vd_api_tensor(tensor)->shape.dims;
}

int64_t varden_tensor_count(const varden_tensor *tensor)
{
    return vd_api_tensor(tensor)->count;
}

const void *varden_tensor_data(const varden_tensor *tensor)
{
    const vd_tensor *t = vd_api_tensor(tensor);
    return vd_dtype_is_plain(t->dtype) ? t->data : NULL;
}

static vd_code make_exclusive(varden_tensor **tensor, vd_error *err)
{
    vd_tensor *shared = vd_api_tensor(*tensor), *copy;
    if (vd_tensor_is_exclusive(shared))
        return VD_OK;
    VD_TRY(vd_tensor_clone(NULL, shared, &copy, err));
    vd_unref(shared);
    *tensor = vd_public_tensor(copy);
    return VD_OK;
}

void *varden_tensor_edit(varden_tensor **tensor)
{
    vd_error err;
    if (!varden_tensor_data(*tensor) || make_exclusive(tensor, &err) != VD_OK)
        return NULL;
    return vd_api_tensor(*tensor)->data;
}

static vd_string *string_at(const varden_tensor *tensor, int64_t index)
{
    const vd_tensor *t = vd_api_tensor(tensor);
    bool exists = t->dtype == VD_STRING && index >= 0 && index < t->count;
    return exists ? (vd_string *)t->data + index : NULL;
}

const char *varden_tensor_string(const varden_tensor *tensor, int64_t index, size_t *size)
{
    const vd_string *string = string_at(tensor, index);
    if (size)
        *size = string ? string->size : 0;
    return string ? vd_string_text(string) : NULL;
}

varden_code varden_tensor_set_string(varden_tensor **tensor, int64_t index, const void *bytes,
                                     size_t size, varden_status *status)
{
    vd_error err;
    const vd_tensor *t = vd_api_tensor(*tensor);
    vd_code rc = string_at(*tensor, index)
                     ? make_exclusive(tensor, &err)
                     : vd_fail(&err, VD_INVALID_ARGUMENT,
                               "A %s tensor of shape %s has no string at index %" PRId64,
                               vd_dtype_name(t->dtype), VD_SHAPE_TEXT(&t->shape), index);
    if (rc == VD_OK)
        vd_string_set(string_at(*tensor, index), bytes, size);
    return vd_api_report(status, rc, &err);
}
