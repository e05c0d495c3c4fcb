/* Lists the variables and tables that a task holds. */
#include "master/monitor/service.h"

#include "common/wire/unpack.h"
#include "ps/tables/table_image.h"

typedef Varden__V1__StoredPart stored_part;

typedef struct {
    vd_arena *arena;
    bool with_digests;
} lister;

static ProtobufCBinaryData copy_name(const lister *l, const char *name, size_t length)
{
    return (ProtobufCBinaryData){length, (uint8_t *)vd_arena_strndup(l->arena, name, length)};
}

static void set_shape(const lister *l, stored_part *part, const vd_shape *shape)
{
    part->has_rank = shape->rank >= 0;
    part->n_dims = (size_t)VD_MAX(shape->rank, 0);
    part->dims = vd_arena_copy(l->arena, shape->dims, part->n_dims * sizeof *shape->dims);
}

static void set_digest(const lister *l, stored_part *part, vd_digest digest)
{
    part->digest = vd_arena_alloc(l->arena, VD_DIGEST_TEXT_SIZE, 1);
    vd_digest_format(digest, part->digest);
}

/* Holds the value only to hash it, since an update must copy one that is held. */
static void describe_variable(const lister *l, void *resource, stored_part *part)
{
    vd_var *var = resource;
    pthread_mutex_lock(&var->mutex);
    vd_tensor *hashed = l->with_digests ? vd_ref(var->value) : NULL;
    set_shape(l, part, var->value ? &var->value->shape : &var->expected_shape);
    vd_dtype dtype = var->value ? var->value->dtype : var->expected_dtype;
    if (dtype != VD_NO_TYPE)
        part->dtype = (char *)vd_dtype_name(dtype);
    part->initialized = var->value != NULL;
    part->bytes = var->value ? vd_tensor_bytes(var->value) : 0;
    if (var->part.whole) {
        part->whole = copy_name(l, var->part.whole, strlen(var->part.whole));
        part->whole_rows = var->part.shape.dims[0];
        part->first_row = var->part.first_row;
    }
    pthread_mutex_unlock(&var->mutex);
    if (hashed)
        set_digest(l, part, vd_digest_tensor(hashed));
    vd_unref(hashed);
}

static void describe_table(const lister *l, void *resource, stored_part *part)
{
    vd_table_image *image = l->with_digests ? vd_table_freeze(resource) : NULL;
    vd_table_status status = image ? vd_table_image_status(image) : vd_table_status_of(resource);
    if (image)
        set_digest(l, part, vd_table_image_digest(image));
    vd_unref(image);
    part->initialized = status.is_initialized;
    part->dtype = (char *)vd_dtype_name(VD_F32);
    part->bytes = (uint64_t)status.bytes;
    part->shards = status.spec.shards;
    set_shape(l, part, VD_SHAPE(status.rows, status.is_initialized ? status.spec.width : -1));
    const char *name = ((vd_resource *)resource)->name, *suffix = strrchr(name, '/');
    part->whole = copy_name(l, name, suffix ? (size_t)(suffix - name) : strlen(name));
}

void vd_store_inventory(vd_store *store, bool with_digests, vd_arena *arena,
                        Varden__V1__InventoryResponse *inventory)
{
    static const struct {
        const vd_class *class;
        char *name;
        void (*describe)(const lister *l, void *resource, stored_part *part);
    } kinds[] = {
        {&vd_resource_var_class, "resource", describe_variable},
        {&vd_ref_var_class, "reference", describe_variable},
        {&vd_table_class, "table", describe_table},
    };
    lister l = {arena, with_digests};
    VD_VEC(stored_part *) parts = {0};
    for (size_t k = 0; k < VD_COUNT(kinds); k++) {
        size_t count;
        void **resources = vd_store_list(store, kinds[k].class, &count);
        for (size_t i = 0; i < count; i++) {
            vd_resource *resource = resources[i];
            stored_part *part = vd_message_new(arena, &varden__v1__stored_part__descriptor);
            part->container = copy_name(&l, resource->container, strlen(resource->container));
            part->name = copy_name(&l, resource->name, strlen(resource->name));
            part->kind = kinds[k].name;
            kinds[k].describe(&l, resource, part);
            VD_ARENA_PUSH(arena, &parts, part);
            vd_unref(resource);
        }
        free(resources);
    }
    inventory->n_parts = parts.count;
    inventory->parts = parts.items;
}

const char *vd_whole_key(vd_arena *arena, const stored_part *part)
{
    return vd_arena_format(arena, "%s %zu %s %s", part->kind, part->container.len,
                           vd_name_of(arena, part->container),
                           vd_name_of(arena, part->whole.len ? part->whole : part->name));
}
