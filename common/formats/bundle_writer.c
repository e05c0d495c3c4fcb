#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/formats/bundle_index.h"
#include "common/formats/checksum.h"
#include "common/map.h"
#include "common/wire/tensor_proto.h"
#include "common/wire/unpack.h"
#include "common/wire/varint.h"

/* Small enough to be still in the cache when it is written, after its checksum. */
enum { RUN_BYTES = 256 << 10 };

/* An index in the making. */
typedef struct {
    vd_arena *arena;
    VD_VEC(vd_table_row) rows;
    vd_map entries; /* By key. */
} index_builder;

static bool same_kind(const vd_bundle_entry *a, const vd_bundle_entry *b, vd_error *err)
{
    vd_shape first, second;
    return a->dtype == b->dtype && vd_shape_from_proto(a->shape, &first, err) == VD_OK &&
           vd_shape_from_proto(b->shape, &second, err) == VD_OK && vd_shape_equal(&first, &second);
}

/* Entries that list slices of one tensor are joined. */
static vd_code add_entry(index_builder *index, vd_bytes key, vd_bundle_entry *entry, vd_error *err)
{
    vd_bundle_entry *known = vd_map_get(&index->entries, key.data, key.len);
    if (!known) {
        vd_map_put(&index->entries, key.data, key.len, entry);
        VD_ARENA_PUSH(index->arena, &index->rows, (vd_table_row){key, entry});
        return VD_OK;
    }
    const char *name = (const char *)key.data + (key.data[0] == 0);
    if (!known->n_slices || !entry->n_slices)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Duplicate tensor keyed by %s", name);
    if (!same_kind(known, entry, err))
        return vd_fail(err, VD_INVALID_ARGUMENT, "The slices of %s differ in type or whole shape",
                       name);
    size_t count = known->n_slices + entry->n_slices;
    known->slices =
        vd_arena_grow(index->arena, known->slices, known->n_slices, count, sizeof *known->slices);
    memcpy(known->slices + known->n_slices, entry->slices, entry->n_slices * sizeof *known->slices);
    known->n_slices = count;
    return VD_OK;
}

static vd_bundle_entry *new_entry(vd_arena *arena, vd_dtype dtype, const vd_shape *shape)
{
    vd_bundle_entry *entry = vd_message_new(arena, &tensorflow__bundle_entry_proto__descriptor);
    entry->dtype = (Tensorflow__DataType)dtype;
    entry->shape = vd_shape_to_proto(arena, shape);
    return entry;
}

/* `entry` gets the one that will locate the item's bytes. */
static vd_code add_item(index_builder *index, const vd_bundle_item *item, vd_bundle_entry **entry,
                        vd_error *err)
{
    const vd_tensor *tensor = item->tensor;
    const vd_bundle_slice *slice = item->slice;
    if (!*item->name)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A tensor in a checkpoint needs a name");
    if (!vd_dtype_is_plain(tensor->dtype) && tensor->dtype != VD_STRING)
        return vd_fail(err, VD_UNIMPLEMENTED, "%s has the type %s, which varden cannot save",
                       item->name, vd_dtype_name(tensor->dtype));
    if (slice && !vd_shape_equal(&slice->shape, &tensor->shape))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "Slice in shape_and_slice specification does not match the shape of the "
                       "tensor to save: %s has the shape %s, and its slice %s",
                       item->name, VD_SHAPE_TEXT(&tensor->shape), VD_SHAPE_TEXT(&slice->shape));
    vd_bytes key = {strlen(item->name), (uint8_t *)item->name};
    if (slice && !vd_shape_equal(&slice->shape, &slice->whole)) {
        vd_bundle_entry *whole = new_entry(index->arena, tensor->dtype, &slice->whole);
        whole->slices = vd_arena_alloc(index->arena, 1, sizeof *whole->slices);
        whole->slices[whole->n_slices++] = vd_bundle_slice_to_proto(index->arena, slice);
        VD_TRY(add_entry(index, key, whole, err));
        key = vd_bundle_slice_key(index->arena, item->name, slice);
    }
    *entry = new_entry(index->arena, tensor->dtype, &tensor->shape);
    return add_entry(index, key, *entry, err);
}

static uint32_t write_bytes(vd_draft *file, uint32_t crc, const void *data, size_t size)
{
    for (size_t done = 0, run; done < size; done += run) {
        run = VD_MIN(size - done, (size_t)RUN_BYTES);
        crc = vd_crc32c(crc, (const char *)data + done, run);
        vd_draft_write(file, (const char *)data + done, run);
    }
    return crc;
}

static uint32_t write_strings(vd_draft *file, const vd_string *strings, int64_t count)
{
    uint32_t crc = 0;
    for (int64_t i = 0; i < count; i++) {
        uint8_t length[VD_MAX_VARINT];
        vd_draft_write(file, length, vd_varint_put(length, strings[i].size));
        crc = vd_bundle_crc_length(crc, strings[i].size);
    }
    uint32_t of_lengths = vd_crc_mask(crc);
    crc = write_bytes(file, crc, &of_lengths, sizeof of_lengths);
    for (int64_t i = 0; i < count; i++)
        crc = write_bytes(file, crc, strings[i].data, strings[i].size);
    return crc;
}

static vd_code write_bundle(index_builder *index, const char *prefix, const vd_bundle_item *items,
                            size_t count, vd_error *err)
{
    vd_arena *arena = index->arena;
    vd_bundle_entry **entries = vd_arena_alloc(arena, count, sizeof *entries);
    for (size_t i = 0; i < count; i++)
        VD_TRY(add_item(index, &items[i], &entries[i], err));
    VD_TRY(vd_make_folder(vd_folder_of(arena, prefix), err));
    vd_draft file;
    VD_TRY(vd_draft_open(arena, vd_bundle_data_path(arena, prefix, 0, 1), &file, err));
    for (size_t i = 0; i < count; i++) {
        const vd_tensor *tensor = items[i].tensor;
        entries[i]->offset = (int64_t)file.size;
        entries[i]->crc32c =
            vd_crc_mask(tensor->dtype == VD_STRING
                            ? write_strings(&file, tensor->data, tensor->count)
                            : write_bytes(&file, 0, tensor->data, vd_tensor_bytes(tensor)));
        entries[i]->size = (int64_t)file.size - entries[i]->offset;
    }
    VD_TRY(vd_draft_close(&file, err));
    vd_code rc =
        vd_bundle_publish(arena, prefix, &file.path, 1, index->rows.items, index->rows.count, err);
    if (rc != VD_OK)
        unlink(file.path);
    return rc;
}

static vd_code end_index(index_builder *index, vd_code rc)
{
    vd_map_clear(&index->entries, NULL);
    vd_unref(index->arena);
    return rc;
}

vd_code vd_bundle_write(const char *prefix, const vd_bundle_item *items, size_t count,
                        vd_error *err)
{
    index_builder index = {.arena = vd_arena_new()};
    return end_index(&index, write_bundle(&index, prefix, items, count, err));
}

/* Merging */

typedef VD_VEC(const char *) path_list;

static vd_code add_part(index_builder *index, const char *prefix, path_list *data, vd_error *err)
{
    vd_bundle *part;
    VD_TRY(vd_bundle_open(prefix, &part, err));
    vd_arena_keep(index->arena, part);
    vd_unref(part);
    if (data->count + (size_t)part->shards > VD_MAX_SHARDS)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A checkpoint can have at most %d shards",
                       VD_MAX_SHARDS);
    for (size_t i = 0; i < part->rows.count; i++) {
        vd_bundle_entry *entry =
            vd_arena_copy(index->arena, part->rows.items[i].message, sizeof *entry);
        if (!entry->n_slices)
            entry->shard_id += (int)data->count;
        VD_TRY(add_entry(index, part->rows.items[i].key, entry, err));
    }
    for (int i = 0; i < part->shards; i++) {
        const char *path = vd_bundle_data_path(index->arena, prefix, i, part->shards);
        if (access(path, F_OK) != 0)
            return vd_file_error(err, "find", path);
        VD_ARENA_PUSH(index->arena, data, path);
    }
    return VD_OK;
}

static bool same_file(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static vd_code merge(index_builder *index, const char *const *parts, size_t count,
                     const char *prefix, vd_error *err)
{
    vd_arena *arena = index->arena;
    path_list data = {0};
    for (size_t i = 0; i < count; i++)
        VD_TRY(vd_error_wrap(err, add_part(index, parts[i], &data, err), "Merging %s", parts[i]));
    VD_TRY(vd_make_folder(vd_folder_of(arena, prefix), err));
    VD_TRY(vd_bundle_publish(arena, prefix, data.items, (int)data.count, index->rows.items,
                             index->rows.count, err));
    const char *merged = vd_bundle_index_path(arena, prefix);
    for (size_t i = 0; i < count; i++) {
        const char *spent = vd_bundle_index_path(arena, parts[i]);
        if (!same_file(spent, merged))
            unlink(spent);
    }
    return VD_OK;
}

vd_code vd_bundle_merge(const char *const *parts, size_t count, const char *prefix, vd_error *err)
{
    index_builder index = {.arena = vd_arena_new()};
    return end_index(&index, merge(&index, parts, count, prefix, err));
}
