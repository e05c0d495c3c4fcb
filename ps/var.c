#include "ps/var.h"

#include <inttypes.h>
#include <string.h>

#include "common/memory.h"

static void destroy(vd_object *object)
{
    vd_var *var = (vd_var *)object;
    vd_unref(var->value);
    vd_unref(var->round);
    free(var->part.whole);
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
    var->declared.rank = var->expected_shape.rank = -1;
    return var;
}

vd_var *vd_as_var(void *object)
{
    vd_var *var = vd_cast(object, &vd_resource_var_class);
    return var ? var : vd_cast(object, &vd_ref_var_class);
}

static vd_code describe(vd_var *var, const char *whole, const vd_shape *shape, int64_t first_row,
                        vd_error *err)
{
    vd_var_part *part = &var->part;
    if (part->whole && strcmp(part->whole, whole) == 0 && vd_shape_equal(&part->shape, shape) &&
        part->first_row == first_row)
        return VD_OK;
    if (part->whole && var->value)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "Variable %s is declared with shape %s, but %s holds part of a %s with "
                       "shape %s. Use another name, or reset the cluster.",
                       whole, VD_SHAPE_TEXT(shape), var->resource.name, part->whole,
                       VD_SHAPE_TEXT(&part->shape));
    free(part->whole);
    *part = (vd_var_part){vd_strdup(whole), *shape, first_row};
    return VD_OK;
}

vd_code vd_var_set_part(vd_var *var, const char *whole, const vd_shape *shape, int64_t first_row,
                        vd_error *err)
{
    int64_t count;
    VD_TRY(vd_shape_count(shape, &count, err));
    if (shape->rank == 0 || first_row < 0 || first_row >= shape->dims[0])
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "%s cannot start at row %" PRId64 " of %s, which has shape %s",
                       var->resource.name, first_row, whole, VD_SHAPE_TEXT(shape));
    pthread_mutex_lock(&var->mutex);
    vd_code rc = describe(var, whole, shape, first_row, err);
    pthread_mutex_unlock(&var->mutex);
    return rc;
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

static vd_code check_replacement(const vd_var *var, const vd_tensor *value, bool keep_shape,
                                 vd_error *err)
{
    if (var->value && var->value->dtype != value->dtype)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "Trying to assign variable with wrong dtype. Expected %s got %s, for %s",
                       vd_dtype_name(var->value->dtype), vd_dtype_name(value->dtype),
                       var->resource.name);
    const vd_shape *shape = var->value ? &var->value->shape : &var->declared;
    if (!keep_shape || vd_shape_merge(shape, &value->shape, NULL))
        return VD_OK;
    return vd_fail(err, VD_INVALID_ARGUMENT,
                   var->resource.base.class == &vd_ref_var_class
                       ? "Assign requires shapes of both tensors to match. lhs shape= %s "
                         "rhs shape= %s, for %s"
                       : "Trying to assign to variable with tensor with wrong shape. Expected %s "
                         "got %s, for %s",
                   VD_SHAPE_TEXT(shape), VD_SHAPE_TEXT(&value->shape), var->resource.name);
}

vd_code vd_var_replace(vd_var *var, vd_tensor *value, bool keep_shape, vd_buffers *buffers,
                       vd_error *err)
{
    vd_tensor *spare = NULL;
    if (value->viewed && vd_tensor_bytes(value->viewed) / 2 > vd_tensor_bytes(value))
        VD_TRY(vd_tensor_clone(buffers, value, &spare, err));
    else
        spare = vd_ref(value);

    pthread_mutex_lock(&var->mutex);
    vd_code rc = check_replacement(var, value, keep_shape, err);
    if (rc == VD_OK) {
        vd_tensor *old = var->value;
        var->value = spare;
        spare = old;
    }
    pthread_mutex_unlock(&var->mutex);
    vd_unref(spare);
    return rc;
}

/* The variable at the lowest address above `previous`, or NULL. */
static vd_var *next_by_address(vd_var *const *vars, int count, const vd_var *previous)
{
    vd_var *next = NULL;
    for (int i = 0; i < count; i++)
        if ((uintptr_t)vars[i] > (uintptr_t)previous &&
            (!next || (uintptr_t)vars[i] < (uintptr_t)next))
            next = vars[i];
    return next;
}

void vd_vars_lock(vd_var *const *vars, int count)
{
    for (vd_var *var = NULL; (var = next_by_address(vars, count, var));)
        pthread_mutex_lock(&var->mutex);
}

void vd_vars_unlock(vd_var *const *vars, int count)
{
    for (vd_var *var = NULL; (var = next_by_address(vars, count, var));)
        pthread_mutex_unlock(&var->mutex);
}

vd_code vd_var_check(const vd_var *var, vd_dtype dtype, const char *device, vd_error *err)
{
    if (!var->value)
        return vd_var_uninitialized(var, device, err);
    if (var->value->dtype != dtype)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "Trying to read variable with wrong dtype. Expected %s got %s, for %s",
                       vd_dtype_name(dtype), vd_dtype_name(var->value->dtype), var->resource.name);
    return VD_OK;
}

vd_code vd_var_check_like(const vd_var *var, const vd_tensor *other, const char *other_name,
                          const char *device, vd_error *err)
{
    VD_TRY(vd_var_check(var, other->dtype, device, err));
    if (vd_shape_equal(&var->value->shape, &other->shape))
        return VD_OK;
    return vd_fail(err, VD_INVALID_ARGUMENT,
                   "Variable %s and %s do not have the same shape: %s and %s. The shapes must be "
                   "equal, so that both have the same size.",
                   var->resource.name, other_name, VD_SHAPE_TEXT(&var->value->shape),
                   VD_SHAPE_TEXT(&other->shape));
}

vd_code vd_var_uninitialized(const vd_var *var, const char *device, vd_error *err)
{
    return vd_fail(err, VD_FAILED_PRECONDITION,
                   "Attempting to use uninitialized value %s on %s. Run its initializer or the "
                   "global variables initializer first, or restore a checkpoint.",
                   var->resource.name, device);
}
