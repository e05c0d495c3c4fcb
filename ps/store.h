/* A task's named state: variables, queues and the like, by container, class and name. It outlives
 * sessions. Any thread. */
#ifndef VD_PS_STORE_H
#define VD_PS_STORE_H

#include <stddef.h>

#include "common/object.h"

/* The first member of everything that a store holds. */
typedef struct {
    vd_object base;
    char *container, *name;
    atomic_bool removed; /* Tells a holder of a cached pointer to look the name up again. */
} vd_resource;

void vd_resource_init(vd_resource *resource, const vd_class *class, const char *container,
                      const char *name);

/* For a class's destroy function: frees the names. */
void vd_resource_finish(vd_resource *resource);

/* Reference-counted: ended with vd_unref. */
typedef struct vd_store vd_store;

vd_store *vd_store_new(void);

/* A new reference, or NULL. `type` is the name of the resource's class. */
void *vd_store_find(vd_store *store, const char *container, const char *type, const char *name);

/* Adds `resource` unless its name is taken. Consumes the caller's reference, and returns one to
 * whichever resource now has the name. */
void *vd_store_intern(vd_store *store, void *resource);

void vd_store_remove(vd_store *store, void *resource);

/* Removes everything in a container. */
void vd_store_clear(vd_store *store, const char *container);

/* New references to all resources of a class, oldest first, in an array that the caller frees. */
void **vd_store_list(vd_store *store, const vd_class *class, size_t *count);

#endif
