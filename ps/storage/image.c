#include "ps/storage/image_items.h"

#include "common/map.h"

static const vd_class *const imaged_classes[] = {&vd_resource_var_class, &vd_ref_var_class,
                                                 &vd_table_class, &vd_note_class};

static void destroy(vd_object *object)
{
    vd_unref(((vd_image *)object)->arena);
}

static const vd_class image_class = {"image", destroy};

static void hand_over(vd_image *image, void *object)
{
    if (object)
        vd_arena_keep(image->arena, object);
    vd_unref(object);
}

vd_image *vd_image_new(vd_buffers *buffers)
{
    vd_arena *arena = vd_arena_new();
    vd_image *image = vd_arena_alloc(arena, 1, sizeof *image);
    vd_object_init(&image->base, &image_class);
    image->arena = arena;
    image->buffers = buffers;
    hand_over(image, vd_ref(buffers));
    return image;
}

void vd_image_add(vd_image *image, vd_image_item item)
{
    item.container = vd_arena_strdup(image->arena, item.container);
    item.name = vd_arena_strdup(image->arena, item.name);
    if (item.part.whole)
        item.part.whole = vd_arena_strdup(image->arena, item.part.whole);
    hand_over(image, item.value);
    hand_over(image, item.frozen);
    hand_over(image, item.loader);
    hand_over(image, item.note);
    VD_ARENA_PUSH(image->arena, &image->items, item);
}

bool vd_image_add_resource(vd_image *image, vd_resource *resource)
{
    vd_image_item item = {resource->base.class, resource->container, resource->name};
    vd_var *var = vd_as_var(resource);
    vd_table *table = vd_cast(resource, &vd_table_class);
    if (var) {
        pthread_mutex_lock(&var->mutex);
        item.value = vd_ref(var->value);
        item.part = var->part;
    }
    item.frozen = table ? vd_table_freeze(table) : NULL;
    item.note = vd_ref(vd_cast(resource, &vd_note_class));
    bool is_initialized = item.value || item.frozen || item.note;
    if (is_initialized)
        vd_image_add(image, item);
    if (var)
        pthread_mutex_unlock(&var->mutex);
    return is_initialized;
}

static void visit_store(vd_store *store, void (*visit)(void *context, vd_resource *resource),
                        void *context)
{
    for (size_t k = 0; k < VD_COUNT(imaged_classes); k++) {
        size_t count;
        void **resources = vd_store_list(store, imaged_classes[k], &count);
        for (size_t i = 0; i < count; i++) {
            visit(context, resources[i]);
            vd_unref(resources[i]);
        }
        free(resources);
    }
}

static void capture(void *image, vd_resource *resource)
{
    vd_image_add_resource(image, resource);
}

vd_image *vd_image_take(vd_store *store)
{
    vd_image *image = vd_image_new(NULL);
    visit_store(store, capture, image);
    return image;
}

/* In one move, so that a reader never finds the variable without a value. */
static void set_variable(vd_var *var, const vd_image_item *item)
{
    pthread_mutex_lock(&var->mutex);
    vd_tensor *old = var->value;
    var->value = vd_ref(item->value);
    free(var->part.whole);
    var->part = item->part;
    if (item->part.whole)
        var->part.whole = vd_strdup(item->part.whole);
    pthread_mutex_unlock(&var->mutex);
    vd_unref(old);
}

/* Variables and tables stay the same objects, because graphs and handles point to them. Gives a
 * reference to the resource. */
static void *put(const vd_image *image, const vd_image_item *item, vd_store *store)
{
    if (item->note) {
        vd_note *held;
        while ((held = vd_store_intern(store, vd_ref(item->note))) != item->note) {
            vd_store_remove(store, held);
            vd_unref(held);
        }
        return held;
    }
    if (item->loader) {
        vd_table *table =
            vd_store_intern(store, vd_table_new(image->buffers, item->container, item->name));
        vd_table_install(table, item->loader);
        return table;
    }
    vd_var *var = vd_store_intern(store, vd_var_new(item->class, item->container, item->name));
    set_variable(var, item);
    return var;
}

void vd_image_assign(vd_image *image, vd_store *store)
{
    for (size_t i = 0; i < image->items.count; i++)
        vd_unref(put(image, &image->items.items[i], store));
}

typedef struct {
    vd_store *store;
    vd_map installed; /* References, by address. */
} installation;

static void empty_unless_installed(void *context, vd_resource *resource)
{
    installation *done = context;
    if (vd_map_get(&done->installed, &resource, sizeof(void *)))
        return;
    if (vd_as_var(resource))
        vd_var_assign(vd_as_var(resource), NULL);
    else if (resource->base.class == &vd_table_class)
        vd_table_clear((vd_table *)resource);
    else
        vd_store_remove(done->store, resource);
}

void vd_image_install(vd_image *image, vd_store *store)
{
    installation done = {store};
    for (size_t i = 0; i < image->items.count; i++) {
        void *resource = put(image, &image->items.items[i], store);
        vd_unref(vd_map_put(&done.installed, &resource, sizeof resource, resource));
    }
    visit_store(store, empty_unless_installed, &done);
    vd_map_clear(&done.installed, vd_unref);
}

vd_code vd_image_fill_table(vd_table_loader *loader, vd_column_reader *read, void *context,
                            vd_error *err)
{
    void *chunk = vd_realloc(NULL, VD_IMAGE_CHUNK_BYTES, 1);
    vd_code rc = VD_OK;
    for (vd_table_column k = VD_TABLE_STATE + 1; k < VD_TABLE_COLUMNS; k++) {
        vd_table_column_info column = vd_table_loader_column(loader, k);
        for (uint64_t done = 0, size; done < column.bytes && rc == VD_OK; done += size) {
            size = VD_MIN(column.bytes - done, (uint64_t)VD_IMAGE_CHUNK_BYTES);
            rc = read(context, &column, done, chunk, size, err);
            if (rc == VD_OK)
                rc = vd_table_loader_write(loader, k, chunk, size, err);
        }
    }
    free(chunk);
    return rc == VD_OK ? vd_table_loader_finish(loader, err) : rc;
}
