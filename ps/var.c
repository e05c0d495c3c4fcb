#include "ps/var.h"

#include "common/memory.h"

static void destroy(vd_object *object)
{
    vd_var *var = (vd_var *)object;
    vd_unref(var->value);
    pthread_mutex_destroy(&var->mutex);
    vd_resource_finish(&var->resource);
    free(var);
}

const vd_class vd_ref_var_class = {"RefVariable", destroy};

/* The type name in the handles that TensorFlow makes and expects. */
const vd_class vd_resource_var_class = {"N10tensorflow3VarE", destroy};

vd_var *vd_var_new(const vd_class *class, const char *container, const char *name)
{
    vd_var *var = VD_NEW(vd_var);
    vd_resource_init(&var->resource, class, container, name);
    pthread_mutex_init(&var->mutex, NULL);
    return var;
}

vd_var *vd_as_var(void *object)
{
    vd_var *var = vd_cast(object, &vd_resource_var_class);
    return var ? var : vd_cast(object, &vd_ref_var_class);
}

bool vd_var_is_initialized(vd_var *var)
{
    pthread_mutex_lock(&var->mutex);
    bool initialized = var->value != NULL;
    pthread_mutex_unlock(&var->mutex);
    return initialized;
}

vd_tensor *vd_var_snapshot(vd_var *var)
{
    pthread_mutex_lock(&var->mutex);
    vd_tensor *value = vd_ref(var->value);
    pthread_mutex_unlock(&var->mutex);
    return value;
}

void vd_var_assign(vd_var *var, vd_tensor *value)
{
    pthread_mutex_lock(&var->mutex);
    vd_tensor *old = var->value;
    var->value = vd_ref(value);
    pthread_mutex_unlock(&var->mutex);
    vd_unref(old);
}

vd_code vd_var_uninitialized(const vd_var *var, const char *device, vd_error *err)
{
    return vd_fail(err, VD_FAILED_PRECONDITION,
                   "Attempting to use uninitialized value %s on %s. Run its initializer or the "
                   "global variables initializer first, or restore a checkpoint.",
                   var->resource.name, device);
}
