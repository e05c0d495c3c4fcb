#include <string.h>
#include <unistd.h>

#include "common/formats/bundle_index.h"
#include "common/formats/checksum.h"
#include "common/wire/tensor_proto.h"
#include "common/wire/varint.h"

/* A stored slice, or a tensor that was stored whole. */
typedef struct {
    vd_bundle_slice slice;
    const vd_bundle_entry *entry;
} piece;

/* The reading of one tensor. */
typedef struct {
    const vd_bundle *bundle;
    vd_buffers *buffers;
    vd_arena *arena;
    vd_bundle_info info;
    VD_VEC(piece) pieces; /* Those that hold something wanted. */
    vd_error *err;
} reading;

static const vd_table_row *find(const vd_bundle *bundle, vd_bytes key)
{
    for (size_t low = 0, high = bundle->rows.count; low < high;) {
        size_t middle = (low + high) / 2;
        int order = vd_bytes_compare(bundle->rows.items[middle].key, key);
        if (order == 0)
            return &bundle->rows.items[middle];
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

static vd_code look_up(const vd_bundle *bundle, const char *name, const vd_bundle_entry **entry,
                       vd_bundle_info *info, vd_error *err)
{
    const vd_table_row *row = find(bundle, (vd_bytes){strlen(name), (uint8_t *)name});
    if (!row)
        return vd_fail(err, VD_NOT_FOUND, "Key %s not found in checkpoint %s", name,
                       bundle->prefix);
    *entry = row->message;
    info->name = (const char *)row->key.data;
    info->dtype = (vd_dtype)(*entry)->dtype;
    info->slices = (*entry)->n_slices;
    return vd_shape_from_proto((*entry)->shape, &info->shape, err);
}

vd_code vd_bundle_describe(const vd_bundle *bundle, const char *name, vd_bundle_info *info,
                           vd_error *err)
{
    const vd_bundle_entry *entry;
    return look_up(bundle, name, &entry, info, err);
}

static vd_code damaged(const reading *r, const char *path, const char *why)
{
    return vd_file_damaged(r->err, path, why);
}

static vd_code open_shard(const reading *r, const vd_bundle_entry *entry, vd_input_file *file)
{
    const char *path =
        vd_bundle_data_path(r->arena, r->bundle->prefix, entry->shard_id, r->bundle->shards);
    VD_TRY(vd_input_file_open(path, file, r->err));
    vd_code rc = vd_input_file_check(file, (uint64_t)entry->offset, (uint64_t)entry->size, r->err);
    if (rc != VD_OK)
        close(file->fd);
    return rc;
}

/* Checks that its bytes exist, so that nothing is allocated on the word of the index alone. */
static vd_code add_piece(reading *r, const vd_bundle_slice *slice, const vd_bundle_entry *entry)
{
    vd_shape shape;
    VD_TRY(vd_shape_from_proto(entry->shape, &shape, r->err));
    if ((vd_dtype)entry->dtype != r->info.dtype || !vd_shape_equal(&shape, &slice->shape) ||
        vd_check_content(r->info.dtype, &shape, (uint64_t)entry->size, r->err) != VD_OK)
        return damaged(r, r->bundle->index_path, "an entry's type, shape and size disagree");
    vd_input_file file;
    VD_TRY(open_shard(r, entry, &file));
    close(file.fd);
    VD_ARENA_PUSH(r->arena, &r->pieces, (piece){*slice, entry});
    return VD_OK;
}

static vd_code find_pieces(reading *r, const vd_bundle_entry *entry, const vd_bundle_slice *wanted)
{
    vd_bundle_slice slice = vd_bundle_slice_all(&r->info.shape);
    if (!entry->n_slices)
        return add_piece(r, &slice, entry);
    int64_t missing = vd_shape_product(&wanted->shape, 0, wanted->shape.rank);
    for (size_t i = 0; i < entry->n_slices; i++) {
        if (!vd_bundle_slice_from_proto(entry->slices[i], &r->info.shape, &slice))
            return damaged(r, r->bundle->index_path, "a slice lies outside its tensor");
        int64_t overlap = vd_bundle_slice_overlap(&slice, wanted);
        if (overlap == 0)
            continue;
        for (size_t k = 0; k < r->pieces.count; k++)
            if (vd_bundle_slice_overlap(&slice, &r->pieces.items[k].slice))
                return damaged(r, r->bundle->index_path, "two slices overlap");
        const vd_table_row *row =
            find(r->bundle, vd_bundle_slice_key(r->arena, r->info.name, &slice));
        if (!row)
            return damaged(r, r->bundle->index_path, "a slice has no entry");
        VD_TRY(add_piece(r, &slice, row->message));
        missing -= overlap;
    }
    if (missing)
        return vd_fail(r->err, VD_INVALID_ARGUMENT,
                       "%s does not have sufficient slices for the part that is asked for",
                       r->bundle->prefix);
    return VD_OK;
}

/* False if the bytes are not those of as many strings as the tensor has. */
static bool parse_strings(vd_tensor *tensor, const uint8_t *lengths, size_t size, uint32_t *crc)
{
    const uint8_t *at = lengths, *end = lengths + size;
    uint64_t length;
    *crc = 0;
    for (int64_t i = 0; i < tensor->count; i++) {
        if (!vd_varint_get(&at, end, &length))
            return false;
        *crc = vd_bundle_crc_length(*crc, length);
    }
    uint32_t of_lengths = vd_crc_mask(*crc);
    if ((size_t)(end - at) < sizeof of_lengths || memcmp(at, &of_lengths, sizeof of_lengths) != 0)
        return false;
    *crc = vd_crc32c(*crc, at, (size_t)(end - at));
    at += sizeof of_lengths;
    for (int64_t i = 0; i < tensor->count; i++, at += length) {
        if (!vd_varint_get(&lengths, end, &length) || length > (size_t)(end - at))
            return false;
        vd_string_set((vd_string *)tensor->data + i, at, length);
    }
    return at == end;
}

static vd_code fill(const reading *r, const vd_input_file *file, const vd_bundle_entry *entry,
                    vd_tensor *tensor)
{
    bool strings = tensor->dtype == VD_STRING, sound = true;
    vd_tensor *bytes = NULL;
    if (strings)
        VD_TRY(vd_tensor_new(NULL, VD_U8, VD_SHAPE(entry->size), &bytes, r->err));
    void *to = strings ? bytes->data : tensor->data;
    size_t size = (size_t)entry->size;
    uint32_t crc = 0;
    vd_code rc = vd_input_file_read(file, (uint64_t)entry->offset, to, size, r->err);
    if (rc == VD_OK && strings)
        sound = parse_strings(tensor, to, size, &crc);
    else if (rc == VD_OK)
        crc = vd_crc32c(0, to, size);
    vd_unref(bytes);
    VD_TRY(rc);
    if (!sound || vd_crc_mask(crc) != entry->crc32c)
        return damaged(r, file->path, "Checksum does not match");
    vd_normalize_bools(tensor);
    return VD_OK;
}

static vd_code read_piece(const reading *r, const piece *p, vd_tensor **out)
{
    vd_input_file file;
    VD_TRY(open_shard(r, p->entry, &file));
    vd_tensor *tensor = NULL;
    vd_code rc = vd_tensor_new(r->buffers, r->info.dtype, &p->slice.shape, &tensor, r->err);
    if (rc == VD_OK)
        rc = fill(r, &file, p->entry, tensor);
    close(file.fd);
    if (rc == VD_OK)
        *out = tensor;
    else
        vd_unref(tensor);
    return rc;
}

static vd_code read_slice(reading *r, const vd_bundle_entry *entry, const vd_bundle_slice *wanted,
                          vd_tensor **out)
{
    if (!vd_shape_equal(&wanted->whole, &r->info.shape))
        return vd_fail(r->err, VD_INVALID_ARGUMENT,
                       "shape in shape_and_slice spec %s does not match the shape stored in "
                       "checkpoint: %s",
                       VD_SHAPE_TEXT(&wanted->whole), VD_SHAPE_TEXT(&r->info.shape));
    vd_dtype dtype = r->info.dtype;
    if (!vd_dtype_size(dtype) || (!vd_dtype_is_plain(dtype) && dtype != VD_STRING))
        return vd_fail(r->err, VD_UNIMPLEMENTED, "varden cannot restore the type %s (%d)",
                       vd_dtype_name(dtype), (int)dtype);
    VD_TRY(find_pieces(r, entry, wanted));
    if (r->pieces.count == 1 && vd_shape_equal(&r->pieces.items[0].slice.shape, &wanted->shape))
        return read_piece(r, &r->pieces.items[0], out);

    vd_tensor *tensor;
    VD_TRY(vd_tensor_new(r->buffers, dtype, &wanted->shape, &tensor, r->err));
    vd_arena_keep(r->arena, tensor);
    vd_unref(tensor);
    for (size_t i = 0; i < r->pieces.count; i++) {
        vd_tensor *stored;
        VD_TRY(read_piece(r, &r->pieces.items[i], &stored));
        vd_bundle_slice_copy(tensor, wanted, stored, &r->pieces.items[i].slice);
        vd_unref(stored);
    }
    *out = vd_ref(tensor);
    return VD_OK;
}

vd_code vd_bundle_read(const vd_bundle *bundle, vd_buffers *buffers, const char *name,
                       const vd_bundle_slice *slice, vd_tensor **out, vd_error *err)
{
    reading r = {.bundle = bundle, .buffers = buffers, .err = err};
    const vd_bundle_entry *entry;
    VD_TRY(look_up(bundle, name, &entry, &r.info, err));
    vd_bundle_slice all = vd_bundle_slice_all(&r.info.shape);
    r.arena = vd_arena_new();
    vd_code rc = read_slice(&r, entry, slice ? slice : &all, out);
    vd_unref(r.arena);
    return vd_error_wrap(err, rc, "tensor_name = %s", name);
}
