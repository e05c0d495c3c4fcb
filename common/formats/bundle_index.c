/* The empty key holds a header, a tensor's name its entry, and a key that starts with a zero byte
 * the entry of a slice. */
#include "common/formats/bundle_index.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/formats/checksum.h"
#include "common/wire/tensor_proto.h"
#include "common/wire/unpack.h"

enum { FORMAT_VERSION = 1 };

const char *vd_bundle_index_path(vd_arena *arena, const char *prefix)
{
    return vd_arena_format(arena, "%s.index", prefix);
}

const char *vd_bundle_data_path(vd_arena *arena, const char *prefix, int shard, int shards)
{
    return vd_arena_format(arena, "%s.data-%05d-of-%05d", prefix, shard, shards);
}

bool vd_is_bundle_file(const char *name, const char *stem)
{
    static const char data[] = ".data-";
    size_t length = strlen(stem);
    return strncmp(name, stem, length) == 0 && (strcmp(name + length, ".index") == 0 ||
                                                strncmp(name + length, data, strlen(data)) == 0);
}

uint32_t vd_bundle_crc_length(uint32_t crc, uint64_t length)
{
    return vd_crc32c(crc, &length, length > UINT32_MAX ? sizeof(uint64_t) : sizeof(uint32_t));
}

bool vd_bundle_exists(const char *prefix)
{
    vd_arena *arena = vd_arena_new();
    bool exists = access(vd_bundle_index_path(arena, prefix), F_OK) == 0;
    vd_unref(arena);
    return exists;
}

/* Reading */

static vd_code read_header(vd_bundle *bundle, vd_bytes key, vd_bytes value, vd_error *err)
{
    Tensorflow__BundleHeaderProto *header;
    if (key.len != 0 ||
        vd_unpack(bundle->arena, &tensorflow__bundle_header_proto__descriptor, value.data,
                  value.len, &header, err) != VD_OK ||
        header->num_shards < 0 || header->num_shards > VD_MAX_SHARDS + 1)
        return vd_file_damaged(err, bundle->index_path, "its header is invalid");
    if (header->endianness != TENSORFLOW__BUNDLE_HEADER_PROTO__ENDIANNESS__LITTLE)
        return vd_fail(err, VD_UNIMPLEMENTED, "%s was written on a big-endian machine",
                       bundle->index_path);
    if (header->version && header->version->min_consumer > FORMAT_VERSION)
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s needs a reader of format version %d, not %d",
                       bundle->index_path, header->version->min_consumer, FORMAT_VERSION);
    bundle->shards = header->num_shards;
    return VD_OK;
}

static vd_code read_row(void *context, vd_bytes key, vd_bytes value, vd_error *err)
{
    vd_bundle *bundle = context;
    if (bundle->shards < 0)
        return read_header(bundle, key, value, err);
    vd_bundle_entry *entry;
    vd_shape shape;
    int64_t count;
    if (vd_unpack(bundle->arena, &tensorflow__bundle_entry_proto__descriptor, value.data, value.len,
                  &entry, err) != VD_OK ||
        vd_shape_from_proto(entry->shape, &shape, err) != VD_OK ||
        vd_shape_count(&shape, &count, err) != VD_OK || entry->shard_id < 0 ||
        entry->shard_id >= bundle->shards || entry->offset < 0 || entry->size < 0)
        return vd_file_damaged(err, bundle->index_path, "an entry is invalid");
    VD_ARENA_PUSH(bundle->arena, &bundle->rows, (vd_table_row){key, entry});
    if (strlen((const char *)key.data) == key.len)
        VD_ARENA_PUSH(bundle->arena, &bundle->names, (const char *)key.data);
    return VD_OK;
}

static void destroy(vd_object *object)
{
    vd_unref(((vd_bundle *)object)->arena);
}

static const vd_class bundle_class = {"bundle", destroy};

vd_code vd_bundle_open(const char *prefix, vd_bundle **out, vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    vd_bundle *bundle = vd_arena_alloc(arena, 1, sizeof *bundle);
    vd_object_init(&bundle->base, &bundle_class);
    bundle->arena = arena;
    bundle->prefix = vd_arena_strdup(arena, prefix);
    bundle->index_path = vd_bundle_index_path(arena, prefix);
    bundle->shards = -1;
    vd_code rc = vd_table_read(bundle->index_path, arena, read_row, bundle, err);
    if (rc == VD_OK && bundle->shards < 0)
        rc = vd_file_damaged(err, bundle->index_path, "it has no header");
    if (rc == VD_NOT_FOUND)
        vd_error_wrap(err, rc, "Failed to find any matching files for %s", prefix);
    if (rc == VD_OK)
        *out = bundle;
    else
        vd_unref(bundle);
    return rc;
}

size_t vd_bundle_names(const vd_bundle *bundle, const char *const **names)
{
    *names = bundle->names.items;
    return bundle->names.count;
}

/* Publishing.
 *
 * Renaming the index is what switches checkpoints, so the data must be in place first. But the
 * names of the data files depend only on their number, and may be the old checkpoint's. Then the
 * new files are first linked under the names of a checkpoint with one more shard, and an index for
 * those takes over while the old files are replaced. */

typedef struct {
    vd_arena *arena;
    const char *prefix, *index_path, *folder;
    const char *const *data;
    int shards;
    vd_table_row *rows; /* In order, the header first. */
    size_t count;
    int linked, moved; /* How many new files have names that no index on the disk may use. */
} publication;

static int by_key(const void *a, const void *b)
{
    return vd_bytes_compare(((const vd_table_row *)a)->key, ((const vd_table_row *)b)->key);
}

static vd_code draft_index(const publication *p, int shards, const char **path, vd_error *err)
{
    Tensorflow__BundleHeaderProto *header =
        vd_message_new(p->arena, &tensorflow__bundle_header_proto__descriptor);
    header->num_shards = shards;
    header->version = vd_message_new(p->arena, &tensorflow__version_def__descriptor);
    header->version->producer = FORMAT_VERSION;
    p->rows[0] = (vd_table_row){{0, (uint8_t *)""}, header};
    vd_draft draft;
    VD_TRY(vd_draft_open(p->arena, p->index_path, &draft, err));
    vd_table_write(&draft, p->rows, p->count);
    *path = draft.path;
    return vd_draft_close(&draft, err);
}

/* The files that `unused` counts are in use once the index has been renamed. */
static vd_code switch_index(const publication *p, const char *draft, int *unused, vd_error *err)
{
    VD_TRY(vd_sync_folder(p->folder, err));
    if (rename(draft, p->index_path) != 0)
        return vd_file_error(err, "replace", p->index_path);
    *unused = 0;
    return vd_sync_folder(p->folder, err);
}

static void remove_data(const publication *p, int count, int shards)
{
    for (int i = 0; i < count; i++)
        unlink(vd_bundle_data_path(p->arena, p->prefix, i, shards));
}

/* Frees the names of the old checkpoint's data files. */
static vd_code step_aside(publication *p, vd_error *err)
{
    remove_data(p, p->shards + 1, p->shards + 1);
    for (; p->linked < p->shards; p->linked++) {
        const char *data = p->data[p->linked];
        if (link(data, vd_bundle_data_path(p->arena, p->prefix, p->linked, p->shards + 1)) == 0)
            continue;
        if (errno != EPERM && errno != EOPNOTSUPP && errno != ENOSYS)
            return vd_file_error(err, "link", data);
        /* On a file system without links, there is no checkpoint for a moment. */
        if (unlink(p->index_path) != 0)
            return vd_file_error(err, "remove", p->index_path);
        return vd_sync_folder(p->folder, err);
    }
    const char *draft;
    VD_TRY(draft_index(p, p->shards + 1, &draft, err));
    vd_code rc = switch_index(p, draft, &p->linked, err);
    if (rc != VD_OK)
        unlink(draft);
    return rc;
}

static int shards_at(const char *prefix)
{
    vd_bundle *old;
    vd_error ignored;
    if (vd_bundle_open(prefix, &old, &ignored) != VD_OK)
        return 0;
    int shards = old->shards;
    vd_unref(old);
    return shards;
}

static vd_code install(publication *p, const char *draft, vd_error *err)
{
    int old_shards = shards_at(p->prefix);
    if (old_shards == p->shards) {
        VD_TRY(step_aside(p, err));
        old_shards++;
    }
    for (; p->moved < p->shards; p->moved++) {
        const char *data = p->data[p->moved];
        if (rename(data, vd_bundle_data_path(p->arena, p->prefix, p->moved, p->shards)) != 0)
            return vd_file_error(err, "move", data);
    }
    VD_TRY(switch_index(p, draft, &p->moved, err));
    remove_data(p, old_shards, old_shards);
    return VD_OK;
}

vd_code vd_bundle_publish(vd_arena *arena, const char *prefix, const char *const *data, int shards,
                          const vd_table_row *rows, size_t count, vd_error *err)
{
    publication p = {.arena = arena,
                     .prefix = prefix,
                     .index_path = vd_bundle_index_path(arena, prefix),
                     .folder = vd_folder_of(arena, prefix),
                     .data = data,
                     .shards = shards,
                     .rows = vd_arena_grow(arena, rows, count, count + 1, sizeof *rows),
                     .count = count + 1};
    qsort(p.rows, p.count, sizeof *p.rows, by_key); /* The spare row has the empty key. */
    const char *draft;
    VD_TRY(draft_index(&p, shards, &draft, err));
    vd_code rc = install(&p, draft, err);
    if (rc != VD_OK) {
        unlink(draft);
        remove_data(&p, p.linked, shards + 1);
        remove_data(&p, p.moved, shards);
    }
    return rc;
}
