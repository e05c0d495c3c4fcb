/* What a VD_RESOURCE or VD_REF element points to: the name of some state on a task. Immutable. */
#ifndef VD_COMMON_HANDLE_H
#define VD_COMMON_HANDLE_H

#include "common/tensor.h"

typedef struct {
    vd_object base;
    char *device, *container, *name;
    char *type;   /* The name of the state's vd_class. */
    void *target; /* A reference to the state itself, or NULL if the handle came from a peer. */
} vd_handle;

/* A scalar of type VD_RESOURCE or VD_REF. Copies the names and takes a reference to `target`. */
vd_tensor *vd_handle_tensor(vd_dtype dtype, const char *device, const char *container,
                            const char *name, const char *type, void *target);

#endif
