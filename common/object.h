/* The header of a reference-counted object. Its class doubles as a run-time type tag. */
#ifndef VD_COMMON_OBJECT_H
#define VD_COMMON_OBJECT_H

#include <stdatomic.h>
#include <stdbool.h>

typedef struct vd_object vd_object;

typedef struct {
    const char *name;
    void (*destroy)(vd_object *object);
} vd_class;

/* Always a struct's first member, so that the functions below take that struct directly. */
struct vd_object {
    const vd_class *class;
    atomic_long references;
};

/* The caller holds the first reference. */
void vd_object_init(vd_object *object, const vd_class *class);

/* Any thread. All accept NULL. vd_ref returns its argument. */
void *vd_ref(void *object);
void vd_unref(void *object);

/* `object` if it is of that class, else NULL. */
void *vd_cast(void *object, const vd_class *class);

/* Whether the caller's reference is the only one. */
bool vd_is_sole_reference(const void *object);

#endif
