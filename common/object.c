#include "common/object.h"

#include <stddef.h>

void vd_object_init(vd_object *object, const vd_class *class)
{
    object->class = class;
    atomic_init(&object->references, 1);
}

void *vd_ref(void *object)
{
    vd_object *header = object;
    if (header)
        atomic_fetch_add_explicit(&header->references, 1, memory_order_relaxed);
    return object;
}

void vd_unref(void *object)
{
    vd_object *header = object;
    if (header && atomic_fetch_sub_explicit(&header->references, 1, memory_order_acq_rel) == 1)
        header->class->destroy(header);
}

void *vd_cast(void *object, const vd_class *class)
{
    const vd_object *header = object;
    return header && header->class == class ? object : NULL;
}

bool vd_is_sole_reference(const void *object)
{
    const vd_object *header = object;
    return atomic_load_explicit(&header->references, memory_order_acquire) == 1;
}
