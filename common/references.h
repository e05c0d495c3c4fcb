/* A list of references, for visiting objects outside the lock of the map that holds them. */
#ifndef VD_COMMON_REFERENCES_H
#define VD_COMMON_REFERENCES_H

#include <pthread.h>

#include "common/map.h"
#include "common/memory.h"
#include "common/object.h"

typedef VD_VEC(void *) vd_references;

/* New references to the values of `map`, oldest first, taken under `mutex`. */
static inline vd_references vd_references_of(const vd_map *map, pthread_mutex_t *mutex)
{
    vd_references list = {0};
    pthread_mutex_lock(mutex);
    for (vd_map_entry *e = map->first; e; e = vd_map_next(e))
        VD_PUSH(&list, vd_ref(vd_map_value(e)));
    pthread_mutex_unlock(mutex);
    return list;
}

static inline void vd_references_release(vd_references list)
{
    for (size_t i = 0; i < list.count; i++)
        vd_unref(list.items[i]);
    free(list.items);
}

#endif
