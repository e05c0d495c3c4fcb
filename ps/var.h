/* A variable: declared when it exists, initialized once it has a value. Any thread.
 *
 * A reader takes a reference to the value, whose bytes then stay fixed: an update writes in place
 * only when nobody else holds them, and otherwise moves the variable to a fresh tensor. */
#ifndef VD_PS_VAR_H
#define VD_PS_VAR_H

#include <pthread.h>

#include "common/tensor.h"
#include "ps/store.h"

/* Which rows of a larger variable a variable holds: see common/layout.h. */
typedef struct {
    char *whole;    /* The larger one's name. NULL if this is no part. */
    vd_shape shape; /* Of the whole. */
    int64_t first_row;
} vd_var_part;

typedef struct {
    vd_resource resource;
    pthread_mutex_t mutex;  /* Guards the rest. Several are locked in order of address. */
    vd_tensor *value;       /* NULL until initialized. */
    vd_shape declared;      /* What its first value should look like, as far as that is known. */
    vd_var_part part;       /* Copy it, name and all, before unlocking. */
    struct vd_round *round; /* A reference, once it is trained in rounds: see round.h. */
    /* What the node that made it said, for a listing. It binds no value. */
    vd_dtype expected_dtype;
    vd_shape expected_shape;
} vd_var;

/* A reference variable and a resource variable of one name are separate, as in TensorFlow. */
extern const vd_class vd_ref_var_class, vd_resource_var_class;

vd_var *vd_var_new(const vd_class *class, const char *container, const char *name);

/* `object` if it is a variable of either class, else NULL. */
vd_var *vd_as_var(void *object);

/* Records that `var` holds the rows from `first_row` on of the variable `whole`, whose name it
 * copies. Refuses rows that `shape` lacks, and to describe anew a part that has a value. */
VD_NODISCARD vd_code vd_var_set_part(vd_var *var, const char *whole, const vd_shape *shape,
                                     int64_t first_row, vd_error *err);

bool vd_var_is_initialized(vd_var *var);

/* A new reference to the value, or NULL if there is none. */
vd_tensor *vd_var_snapshot(vd_var *var);

/* Takes its own reference to `value`. NULL makes the variable uninitialized again. */
void vd_var_assign(vd_var *var, vd_tensor *value);

/* The same, but refuses to change the type, or the shape if `keep_shape`, and copies a view that
 * would keep a much larger tensor alive. */
VD_NODISCARD vd_code vd_var_replace(vd_var *var, vd_tensor *value, bool keep_shape,
                                    vd_buffers *buffers, vd_error *err);

/* Lock and unlock several variables, among which one may appear more than once. */
void vd_vars_lock(vd_var *const *vars, int count);
void vd_vars_unlock(vd_var *const *vars, int count);

/* With the mutex held. Fails unless the variable has a value of this type. */
VD_NODISCARD vd_code vd_var_check(const vd_var *var, vd_dtype dtype, const char *device,
                                  vd_error *err);

/* With the mutex held. Fails unless the value has the type and shape of `other`. */
VD_NODISCARD vd_code vd_var_check_like(const vd_var *var, const vd_tensor *other,
                                       const char *other_name, const char *device, vd_error *err);

/* The error for using `var`, on `device`, before it has a value. */
vd_code vd_var_uninitialized(const vd_var *var, const char *device, vd_error *err);

#endif
