/* A hash map from bytes to pointers that keeps insertion order. It starts zeroed, copies its keys,
 * and does no locking. */
#ifndef VD_COMMON_MAP_H
#define VD_COMMON_MAP_H

#include <stddef.h>
#include <string.h>

typedef struct vd_map_entry vd_map_entry;

typedef struct {
    vd_map_entry *first;
} vd_map;

/* NULL when absent. vd_map_put and vd_map_remove return the value that was there. */
void *vd_map_get(const vd_map *map, const void *key, size_t size);
void *vd_map_put(vd_map *map, const void *key, size_t size, void *value);
void *vd_map_remove(vd_map *map, const void *key, size_t size);
size_t vd_map_count(const vd_map *map);

/* Empties the map, passing each value to `release` unless that is NULL. */
void vd_map_clear(vd_map *map, void (*release)(void *value));

/* for (vd_map_entry *e = map.first; e; e = vd_map_next(e)). A key is followed by a NUL. */
vd_map_entry *vd_map_next(const vd_map_entry *entry);
const char *vd_map_key(const vd_map_entry *entry);
void *vd_map_value(const vd_map_entry *entry);

/* Removes `entry` and returns the one after it. */
vd_map_entry *vd_map_erase(vd_map *map, vd_map_entry *entry);

static inline void *vd_map_get_text(const vd_map *map, const char *key)
{
    return vd_map_get(map, key, strlen(key));
}

static inline void *vd_map_put_text(vd_map *map, const char *key, void *value)
{
    return vd_map_put(map, key, strlen(key), value);
}

static inline void *vd_map_remove_text(vd_map *map, const char *key)
{
    return vd_map_remove(map, key, strlen(key));
}

#endif
