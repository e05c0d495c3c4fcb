#include "common/map.h"

#include "common/hash.h"
#include "common/memory.h"

#define HASH_FUNCTION(key, size, hash) ((hash) = (unsigned)vd_hash(key, size, 0))
#define uthash_fatal(message) vd_out_of_memory()
#include <uthash.h>

struct vd_map_entry {
    UT_hash_handle hh;
    void *value;
    char key[];
};

static vd_map_entry *find(const vd_map *map, const void *key, size_t size)
{
    vd_map_entry *entry;
    HASH_FIND(hh, map->first, key, size, entry);
    return entry;
}

void *vd_map_get(const vd_map *map, const void *key, size_t size)
{
    vd_map_entry *entry = find(map, key, size);
    return entry ? entry->value : NULL;
}

void *vd_map_put(vd_map *map, const void *key, size_t size, void *value)
{
    vd_map_entry *entry = find(map, key, size);
    if (!entry) {
        entry = vd_alloc(1, sizeof *entry + size + 1);
        memcpy(entry->key, key, size);
        HASH_ADD_KEYPTR(hh, map->first, entry->key, size, entry);
    }
    void *old = entry->value;
    entry->value = value;
    return old;
}

vd_map_entry *vd_map_erase(vd_map *map, vd_map_entry *entry)
{
    vd_map_entry *next = entry->hh.next;
    HASH_DELETE(hh, map->first, entry);
    free(entry);
    return next;
}

void *vd_map_remove(vd_map *map, const void *key, size_t size)
{
    vd_map_entry *entry = find(map, key, size);
    if (!entry)
        return NULL;
    void *value = entry->value;
    vd_map_erase(map, entry);
    return value;
}

size_t vd_map_count(const vd_map *map)
{
    return HASH_COUNT(map->first);
}

void vd_map_clear(vd_map *map, void (*release)(void *value))
{
    vd_map_entry *entry = map->first;
    HASH_CLEAR(hh, map->first);
    while (entry) {
        vd_map_entry *next = entry->hh.next;
        if (release)
            release(entry->value);
        free(entry);
        entry = next;
    }
}

vd_map_entry *vd_map_next(const vd_map_entry *entry)
{
    return entry->hh.next;
}

const char *vd_map_key(const vd_map_entry *entry)
{
    return entry->key;
}

void *vd_map_value(const vd_map_entry *entry)
{
    return entry->value;
}
