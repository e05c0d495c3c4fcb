#include "common/handle.h"

#include "common/memory.h"

static void destroy(vd_object *object)
{
    vd_handle *handle = (vd_handle *)object;
    free(handle->device);
    free(handle->container);
    free(handle->name);
    free(handle->type);
    vd_unref(handle->target);
    free(handle);
}

static const vd_class handle_class = {"handle", destroy};

vd_tensor *vd_handle_tensor(vd_dtype dtype, const char *device, const char *container,
                            const char *name, const char *type, void *target)
{
    vd_handle *handle = VD_NEW(vd_handle);
    vd_object_init(&handle->base, &handle_class);
    handle->device = vd_strdup(device);
    handle->container = vd_strdup(container);
    handle->name = vd_strdup(name);
    handle->type = vd_strdup(type);
    handle->target = vd_ref(target);
    vd_tensor *tensor = vd_tensor_scalar(dtype, &handle);
    vd_unref(handle);
    return tensor;
}
