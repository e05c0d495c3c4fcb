/* A variable: declared when it exists, initialized once it has a value. Any thread.
 *
 * A reader takes a reference to the value, whose bytes then stay fixed: an update writes in place
 * only when nobody else holds them, and otherwise moves the variable to a fresh tensor. */
#ifndef VD_PS_VAR_H
#define VD_PS_VAR_H

#include <pthread.h>

#include "common/tensor.h"
#include "ps/store.h"

typedef struct {
    vd_resource resource;
    pthread_mutex_t mutex; /* Guards the rest. Several are locked in order of address. */
    vd_tensor *value;      /* NULL until initialized. */
} vd_var;

/* A reference variable and a resource variable of one name are separate, as in TensorFlow. */
extern const vd_class vd_ref_var_class, vd_resource_var_class;

vd_var *vd_var_new(const vd_class *class, const char *container, const char *name);

/* `object` if it is a variable of either class, else NULL. */
vd_var *vd_as_var(void *object);

bool vd_var_is_initialized(vd_var *var);

/* A new reference to the value, or NULL if there is none. */
vd_tensor *vd_var_snapshot(vd_var *var);

/* Takes its own reference to `value`. */
void vd_var_assign(vd_var *var, vd_tensor *value);

/* The error for using `var`, on `device`, before it has a value. */
vd_code vd_var_uninitialized(const vd_var *var, const char *device, vd_error *err);

#endif
