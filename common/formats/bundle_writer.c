#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/formats/bundle_index.h"
#include "common/formats/checksum.h"
#include "common/map.h"
#include "common/wire/tensor_proto.h"
#include "common/wire/unpack.h"
#include "common/wire/varint.h"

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

struct vd_bundle_writer {
    index_builder index;
    const char *prefix;
    vd_draft file;
    vd_bundle_entry *entry; /* Of the tensor that is being written. */
    uint32_t crc;
    uint64_t owed; /* Its bytes that have yet to come. */
};

static void end_index(index_builder *index)
{
    vd_map_clear(&index->entries, NULL);
    vd_unref(index->arena);
}

vd_code vd_bundle_writer_new(const char *prefix, vd_bundle_writer **out, vd_error *err)
{
    vd_bundle_writer *writer = VD_NEW(vd_bundle_writer);
    vd_arena *arena = writer->index.arena = vd_arena_new();
    writer->prefix = vd_arena_strdup(arena, prefix);
    vd_code rc = vd_make_folder(vd_folder_of(arena, prefix), err);
    if (rc == VD_OK)
        rc = vd_draft_open(arena, vd_bundle_data_path(arena, prefix, 0, 1), &writer->file, err);
    if (rc == VD_OK)
        *out = writer;
    else
        vd_bundle_writer_free(writer);
    return rc;
}

void vd_bundle_writer_free(vd_bundle_writer *writer)
{
    if (!writer)
        return;
    vd_draft_abandon(&writer->file);
    end_index(&writer->index);
    free(writer);
}

static vd_code end_tensor(vd_bundle_writer *writer, vd_error *err)
{
    if (writer->owed)
        return vd_fail(err, VD_DATA_LOSS, "A tensor for %s lacks its last %llu bytes",
                       writer->prefix, (unsigned long long)writer->owed);
    if (writer->entry) {
        writer->entry->crc32c = vd_crc_mask(writer->crc);
        writer->entry->size = (int64_t)writer->file.size - writer->entry->offset;
    }
    return VD_OK;
}

static vd_code begin_tensor(vd_bundle_writer *writer, const char *name, vd_dtype dtype,
                            const vd_shape *shape, const vd_bundle_slice *slice, vd_error *err)
{
    index_builder *index = &writer->index;
    VD_TRY(end_tensor(writer, err));
    if (!*name)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A tensor in a checkpoint needs a name");
    if (slice && !vd_shape_equal(&slice->shape, shape))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "Slice in shape_and_slice specification does not match the shape of the "
                       "tensor to save: %s has the shape %s, and its slice %s",
                       name, VD_SHAPE_TEXT(shape), VD_SHAPE_TEXT(&slice->shape));
    vd_bytes key = {strlen(name), (uint8_t *)vd_arena_strdup(index->arena, name)};
    if (slice && !vd_shape_equal(&slice->shape, &slice->whole)) {
        vd_bundle_entry *whole = new_entry(index->arena, dtype, &slice->whole);
        whole->slices = vd_arena_alloc(index->arena, 1, sizeof *whole->slices);
        whole->slices[whole->n_slices++] = vd_bundle_slice_to_proto(index->arena, slice);
        VD_TRY(add_entry(index, key, whole, err));
        key = vd_bundle_slice_key(index->arena, name, slice);
    }
    writer->entry = new_entry(index->arena, dtype, shape);
    writer->entry->offset = (int64_t)writer->file.size;
    writer->crc = 0;
    return add_entry(index, key, writer->entry, err);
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
    crc = vd_draft_write_summed(file, crc, &of_lengths, sizeof of_lengths);
    for (int64_t i = 0; i < count; i++)
        crc = vd_draft_write_summed(file, crc, strings[i].data, strings[i].size);
    return crc;
}

vd_code vd_bundle_begin(vd_bundle_writer *writer, const char *name, vd_dtype dtype,
                        const vd_shape *shape, const vd_bundle_slice *slice, vd_error *err)
{
    if (!vd_dtype_size(dtype) || !vd_dtype_is_plain(dtype))
        return vd_fail(err, VD_UNIMPLEMENTED, "%s has the type %s, which varden cannot save", name,
                       vd_dtype_name(dtype));
    int64_t count;
    VD_TRY(vd_shape_count(shape, &count, err));
    VD_TRY(begin_tensor(writer, name, dtype, shape, slice, err));
    writer->owed = (uint64_t)count * vd_dtype_size(dtype);
    return VD_OK;
}

vd_code vd_bundle_append(vd_bundle_writer *writer, const void *bytes, size_t size, vd_error *err)
{
    if (size > writer->owed)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A tensor for %s has more bytes than its shape",
                       writer->prefix);
    writer->owed -= size;
    writer->crc = vd_draft_write_summed(&writer->file, writer->crc, bytes, size);
    return vd_draft_check(&writer->file, err);
}

vd_code vd_bundle_add(vd_bundle_writer *writer, const vd_bundle_item *item, vd_error *err)
{
    const vd_tensor *tensor = item->tensor;
    if (tensor->dtype != VD_STRING) {
        VD_TRY(
            vd_bundle_begin(writer, item->name, tensor->dtype, &tensor->shape, item->slice, err));
        return vd_bundle_append(writer, tensor->data, vd_tensor_bytes(tensor), err);
    }
    VD_TRY(begin_tensor(writer, item->name, VD_STRING, &tensor->shape, item->slice, err));
    writer->crc = write_strings(&writer->file, tensor->data, tensor->count);
    return vd_draft_check(&writer->file, err);
}

vd_code vd_bundle_commit(vd_bundle_writer *writer, vd_error *err)
{
    const index_builder *index = &writer->index;
    VD_TRY(end_tensor(writer, err));
    VD_TRY(vd_draft_close(&writer->file, err));
    vd_code rc = vd_bundle_publish(index->arena, writer->prefix, &writer->file.path, 1,
                                   index->rows.items, index->rows.count, err);
    if (rc != VD_OK)
        unlink(writer->file.path);
    return rc;
}

vd_code vd_bundle_write(const char *prefix, const vd_bundle_item *items, size_t count,
                        vd_error *err)
{
    vd_bundle_writer *writer = NULL;
    vd_code rc = vd_bundle_writer_new(prefix, &writer, err);
    for (size_t i = 0; i < count && rc == VD_OK; i++)
        rc = vd_bundle_add(writer, &items[i], err);
    if (rc == VD_OK)
        rc = vd_bundle_commit(writer, err);
    vd_bundle_writer_free(writer);
    return rc;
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
    vd_code rc = merge(&index, parts, count, prefix, err);
    end_index(&index);
    return rc;
}
