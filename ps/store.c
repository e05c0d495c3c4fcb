#include "ps/store.h"

#include <pthread.h>

#include "common/map.h"
#include "common/memory.h"

struct vd_store {
    vd_object base;
    pthread_mutex_t mutex;
    vd_map resources;
};

void vd_resource_init(vd_resource *resource, const vd_class *class, const char *container,
                      const char *name)
{
    vd_object_init(&resource->base, class);
    resource->container = vd_strdup(container);
    resource->name = vd_strdup(name);
    atomic_init(&resource->removed, false);
}

void vd_resource_finish(vd_resource *resource)
{
    free(resource->container);
    free(resource->name);
}

static void drop(void *value)
{
    atomic_store(&((vd_resource *)value)->removed, true);
    vd_unref(value);
}

static void destroy(vd_object *object)
{
    vd_store *store = (vd_store *)object;
    vd_map_clear(&store->resources, drop);
    pthread_mutex_destroy(&store->mutex);
    free(store);
}

static const vd_class store_class = {"store", destroy};

vd_store *vd_store_new(void)
{
    vd_store *store = VD_NEW(vd_store);
    vd_object_init(&store->base, &store_class);
    pthread_mutex_init(&store->mutex, NULL);
    return store;
}

/* The lengths keep names that contain the separator apart. */
static char *key_for(const char *container, const char *type, const char *name)
{
    return vd_format("%zu/%zu/%s%s%s", strlen(container), strlen(type), container, type, name);
}

static char *key_of(const vd_resource *resource)
{
    return key_for(resource->container, resource->base.class->name, resource->name);
}

void *vd_store_find(vd_store *store, const char *container, const char *type, const char *name)
{
    char *key = key_for(container, type, name);
    pthread_mutex_lock(&store->mutex);
    void *found = vd_ref(vd_map_get_text(&store->resources, key));
    pthread_mutex_unlock(&store->mutex);
    free(key);
    return found;
}

void *vd_store_intern(vd_store *store, void *resource)
{
    char *key = key_of(resource);
    pthread_mutex_lock(&store->mutex);
    void *earlier = vd_ref(vd_map_get_text(&store->resources, key));
    if (!earlier)
        vd_map_put_text(&store->resources, key, vd_ref(resource));
    pthread_mutex_unlock(&store->mutex);
    free(key);
    if (!earlier)
        return resource;
    vd_unref(resource);
    return earlier;
}

void vd_store_remove(vd_store *store, void *resource)
{
    char *key = key_of(resource);
    pthread_mutex_lock(&store->mutex);
    if (vd_map_get_text(&store->resources, key) == resource)
        drop(vd_map_remove_text(&store->resources, key));
    pthread_mutex_unlock(&store->mutex);
    free(key);
}

void vd_store_clear(vd_store *store, const char *container)
{
    pthread_mutex_lock(&store->mutex);
    for (vd_map_entry *e = store->resources.first; e;) {
        vd_resource *resource = vd_map_value(e);
        if (strcmp(resource->container, container) == 0) {
            e = vd_map_erase(&store->resources, e);
            drop(resource);
        } else {
            e = vd_map_next(e);
        }
    }
    pthread_mutex_unlock(&store->mutex);
}

void **vd_store_list(vd_store *store, const vd_class *class, size_t *count)
{
    VD_VEC(void *) found = {0};
    pthread_mutex_lock(&store->mutex);
    for (vd_map_entry *e = store->resources.first; e; e = vd_map_next(e))
        if (vd_cast(vd_map_value(e), class))
            VD_PUSH(&found, vd_ref(vd_map_value(e)));
    pthread_mutex_unlock(&store->mutex);
    *count = found.count;
    return found.items;
}
