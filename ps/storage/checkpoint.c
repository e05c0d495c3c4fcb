#include "ps/storage/checkpoint.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "common/formats/files.h"
#include "common/map.h"
#include "ps/storage/saved.h"

/* Saving */

const char *vd_save_folder(vd_arena *arena, const char *prefix, uint64_t id)
{
    return vd_arena_format(arena, "%s_temp_%016" PRIx64, prefix, id);
}

static vd_code confine(const vd_file_root *files, vd_arena *arena, const char *prefix,
                       const char **local, vd_error *err)
{
    if (!*prefix)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A checkpoint needs a prefix");
    return vd_confine_prefix(files, arena, prefix, local, err);
}

vd_code vd_save_shard_prefix(const vd_save *save, vd_arena *arena, int shard, const char **out,
                             vd_error *err)
{
    const char *prefix;
    VD_TRY(confine(save->files, arena, save->prefix, &prefix, err));
    const char *folder = vd_save_folder(arena, prefix, save->id);
    return confine(save->files, arena, vd_arena_format(arena, "%s/part-%05d", folder, shard), out,
                   err);
}

vd_code vd_save_write(const vd_save *save, int shard, const vd_image *image, vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    const char *prefix;
    vd_code rc = vd_save_shard_prefix(save, arena, shard, &prefix, err);
    if (rc == VD_OK)
        rc = vd_saved_write_bundle(prefix, image, err);
    vd_unref(arena);
    return rc;
}

/* How much of one variable or table the shards hold. */
typedef struct {
    int64_t found, wanted;
    const char *unit;
} tally;

static void count(vd_arena *arena, vd_map *tallies, const char *name, tally more)
{
    tally *so_far = vd_map_get_text(tallies, name);
    if (so_far)
        so_far->found += more.found;
    else
        vd_map_put_text(tallies, name, vd_arena_copy(arena, &more, sizeof more));
}

static vd_code count_shard(vd_arena *arena, vd_map *tallies, const char *prefix, vd_error *err)
{
    vd_bundle *bundle;
    if (!vd_bundle_exists(prefix))
        return vd_fail(err, VD_NOT_FOUND,
                       "%s is missing. All tasks that hold variables must share a file system, or "
                       "else use `varden checkpoint export`",
                       prefix);
    VD_TRY(vd_bundle_open(prefix, &bundle, err));
    vd_arena_keep(arena, bundle);
    vd_unref(bundle);
    const char *const *names;
    for (size_t i = 0, n = vd_bundle_names(bundle, &names); i < n; i++) {
        vd_bundle_info info;
        VD_TRY(vd_bundle_describe(bundle, names[i], &info, err));
        int64_t elements = vd_shape_product(&info.shape, 0, info.shape.rank);
        if (info.slices)
            count(arena, tallies, names[i],
                  (tally){vd_bundle_stored_elements(bundle, names[i]), elements, "elements"});
        const char *table = vd_saved_table_name(arena, bundle, names[i]);
        if (table) {
            vd_table_status status;
            VD_TRY(vd_saved_table_status(bundle, vd_folder_of(arena, names[i]), &status, err));
            count(arena, tallies, table, (tally){1, status.spec.shards, "parts"});
        }
    }
    return VD_OK;
}

static vd_code merge(const vd_save *save, vd_arena *arena, vd_map *tallies, int shards,
                     vd_error *err)
{
    const char *prefix;
    VD_TRY(confine(save->files, arena, save->prefix, &prefix, err));
    VD_VEC(const char *) parts = {0};
    for (int k = 0; k < shards; k++) {
        const char *part;
        VD_TRY(vd_save_shard_prefix(save, arena, k, &part, err));
        VD_TRY(count_shard(arena, tallies, part, err));
        VD_ARENA_PUSH(arena, &parts, part);
    }
    if (parts.count == 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A checkpoint needs at least one shard");
    for (vd_map_entry *e = tallies->first; e; e = vd_map_next(e)) {
        const tally *t = vd_map_value(e);
        if (t->found != t->wanted)
            return vd_fail(err, VD_FAILED_PRECONDITION,
                           "Cannot save %s: the tasks hold %" PRId64 " of its %" PRId64
                           " %s. Has one of them restarted?",
                           vd_map_key(e), t->found, t->wanted, t->unit);
    }
    return vd_bundle_merge(parts.items, parts.count, prefix, err);
}

vd_code vd_save_merge(const vd_save *save, int shards, vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    vd_map tallies = {0};
    vd_code rc = merge(save, arena, &tallies, shards, err);
    vd_map_clear(&tallies, NULL);
    vd_unref(arena);
    vd_save_abandon(save);
    return rc;
}

/* Tries a few times, because a task that is still writing may add a file meanwhile. */
static void remove_folder(vd_arena *arena, const char *path)
{
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0)
        return;
    vd_file_names names;
    vd_error ignored;
    for (int tries = 0; tries < 4 && rmdir(path) != 0; tries++)
        if (vd_list_folder(arena, path, &names, &ignored) == VD_OK)
            for (size_t i = 0; i < names.count; i++)
                unlinkat(folder, names.items[i], 0);
    close(folder);
}

void vd_save_abandon(const vd_save *save)
{
    vd_arena *arena = vd_arena_new();
    const char *prefix;
    vd_error ignored;
    if (confine(save->files, arena, save->prefix, &prefix, &ignored) == VD_OK)
        remove_folder(arena, vd_save_folder(arena, prefix, save->id));
    vd_unref(arena);
}

/* Restoring */

typedef struct {
    vd_bundle *bundle;
    vd_store *store;
    bool (*may_lack)(const char *name);
    vd_arena *arena;
    vd_image *loaded;
    vd_map groups; /* By the name of the saved tensor. */
    vd_error *err;
} loading;

/* The variables that one saved tensor fills. */
typedef struct {
    VD_VEC(const vd_image_item *) items;
    VD_VEC(vd_bundle_slice) slices;
} group;

static bool is_excused(const loading *l, const char *name)
{
    vd_bundle_info info;
    return l->may_lack && l->may_lack(name) &&
           vd_bundle_describe(l->bundle, name, &info, l->err) == VD_NOT_FOUND;
}

static vd_code plan_variable(loading *l, const vd_image_item *item)
{
    vd_saved_tensor wanted;
    vd_bundle_info info;
    VD_TRY(vd_saved_describe(l->arena, item, 0, &wanted, l->err));
    if (is_excused(l, wanted.name))
        return VD_OK;
    VD_TRY(vd_bundle_describe(l->bundle, wanted.name, &info, l->err));
    vd_bundle_slice slice = wanted.slice ? *wanted.slice : vd_bundle_slice_all(&wanted.shape);
    if (info.dtype != wanted.dtype || !vd_shape_equal(&info.shape, &slice.whole))
        return vd_fail(l->err, VD_INVALID_ARGUMENT, "%s is %s %s, but was saved as %s %s",
                       wanted.name, vd_dtype_name(wanted.dtype), VD_SHAPE_TEXT(&slice.whole),
                       vd_dtype_name(info.dtype), VD_SHAPE_TEXT(&info.shape));
    group *g = vd_map_get_text(&l->groups, wanted.name);
    if (!g) {
        g = vd_arena_alloc(l->arena, 1, sizeof *g);
        vd_map_put_text(&l->groups, wanted.name, g);
    }
    VD_ARENA_PUSH(l->arena, &g->items, item);
    VD_ARENA_PUSH(l->arena, &g->slices, slice);
    return VD_OK;
}

static vd_code load_group(loading *l, const char *name, const group *g)
{
    vd_tensor **values = vd_arena_alloc(l->arena, g->items.count, sizeof *values);
    VD_TRY(vd_bundle_read_slices(l->bundle, l->loaded->buffers, name, g->slices.items,
                                 g->slices.count, values, l->err));
    for (size_t i = 0; i < g->items.count; i++) {
        vd_image_item item = *g->items.items[i];
        item.value = values[i];
        vd_image_add(l->loaded, item);
    }
    return VD_OK;
}

static vd_code load_table(loading *l, const vd_image_item *present)
{
    vd_table *table =
        vd_store_find(l->store, present->container, vd_table_class.name, present->name);
    if (!table)
        return vd_fail(l->err, VD_ABORTED, "Table %s was removed during its restore",
                       present->name);
    vd_table_spec spec = vd_table_image_status(present->frozen).spec;
    vd_image_item item = {present->class, present->container, present->name};
    vd_code rc = vd_saved_table_read(l->bundle, table, spec.width, spec.shards, l->loaded->buffers,
                                     &item.loader, l->err);
    vd_unref(table);
    if (rc == VD_OK)
        vd_image_add(l->loaded, item);
    return rc;
}

static vd_code load(loading *l, const vd_image *present)
{
    for (size_t i = 0; i < present->items.count; i++)
        if (present->items.items[i].value)
            VD_TRY(plan_variable(l, &present->items.items[i]));
    for (vd_map_entry *e = l->groups.first; e; e = vd_map_next(e))
        VD_TRY(load_group(l, vd_map_key(e), vd_map_value(e)));
    for (size_t i = 0; i < present->items.count; i++)
        if (present->items.items[i].frozen)
            VD_TRY(load_table(l, &present->items.items[i]));
    return VD_OK;
}

vd_code vd_checkpoint_load(const vd_file_root *files, const char *prefix, vd_store *store,
                           bool (*may_lack)(const char *name), vd_buffers *buffers, vd_image **out,
                           vd_error *err)
{
    loading l = {NULL, store, may_lack, vd_arena_new(), vd_image_new(buffers), .err = err};
    vd_image *present = vd_image_take(store);
    vd_code rc = confine(files, l.arena, prefix, &prefix, err);
    if (rc == VD_OK)
        rc = vd_bundle_open(prefix, &l.bundle, err);
    if (rc == VD_OK)
        rc = load(&l, present);
    if (rc == VD_OK)
        *out = vd_ref(l.loaded);
    vd_map_clear(&l.groups, NULL);
    vd_unref(present);
    vd_unref(l.loaded);
    vd_unref(l.bundle);
    vd_unref(l.arena);
    return rc;
}
