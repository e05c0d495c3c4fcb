#include <string.h>
#include <unistd.h>

#include "common/formats/bundle_index.h"
#include "common/formats/checksum.h"
#include "common/wire/tensor_proto.h"
#include "common/wire/varint.h"

enum { CHUNK_BYTES = 1 << 20 };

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
    const vd_bundle_slice *wanted;
    size_t count;
    vd_tensor **results;  /* One for each wanted slice, which the arena holds. */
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

int64_t vd_bundle_stored_elements(const vd_bundle *bundle, const char *name)
{
    const vd_bundle_entry *entry;
    vd_bundle_info info;
    vd_error ignored;
    if (look_up(bundle, name, &entry, &info, &ignored) != VD_OK)
        return 0;
    int64_t elements = 0;
    vd_bundle_slice slice;
    for (size_t i = 0; i < entry->n_slices; i++)
        if (vd_bundle_slice_from_proto(entry->slices[i], &info.shape, &slice))
            elements += vd_shape_product(&slice.shape, 0, slice.shape.rank);
    return elements;
}

static vd_code damaged(const reading *r, const char *path, const char *why)
{
    return vd_file_damaged(r->err, path, why);
}

struct vd_bundle_cursor {
    vd_object base;
    vd_arena *arena;
    vd_input_file file;
    uint64_t offset, left;
    uint32_t crc, stored_crc;
};

static void destroy_cursor(vd_object *object)
{
    vd_bundle_cursor *cursor = (vd_bundle_cursor *)object;
    close(cursor->file.fd);
    vd_unref(cursor->arena);
    free(cursor);
}

static const vd_class cursor_class = {"bundle cursor", destroy_cursor};

static vd_code open_entry(const reading *r, const vd_bundle_entry *entry, vd_bundle_cursor **out)
{
    const char *path =
        vd_bundle_data_path(r->arena, r->bundle->prefix, entry->shard_id, r->bundle->shards);
    vd_input_file file;
    VD_TRY(vd_input_file_open(path, &file, r->err));
    vd_bundle_cursor *cursor = VD_NEW(vd_bundle_cursor);
    *cursor = (vd_bundle_cursor){.arena = vd_ref(r->arena),
                                 .file = file,
                                 .offset = (uint64_t)entry->offset,
                                 .left = (uint64_t)entry->size,
                                 .stored_crc = entry->crc32c};
    vd_object_init(&cursor->base, &cursor_class);
    vd_code rc = vd_input_file_check(&file, cursor->offset, cursor->left, r->err);
    if (rc == VD_OK)
        *out = cursor;
    else
        vd_unref(cursor);
    return rc;
}

static vd_code wrong_checksum(const vd_bundle_cursor *cursor, vd_error *err)
{
    return vd_file_damaged(err, cursor->file.path, "Checksum does not match");
}

vd_code vd_bundle_cursor_read(vd_bundle_cursor *cursor, void *to, size_t size, vd_error *err)
{
    if (size > cursor->left)
        return vd_file_damaged(err, cursor->file.path, "a tensor is shorter than it should be");
    VD_TRY(vd_input_file_read_summed(&cursor->file, cursor->offset, to, size, &cursor->crc, err));
    cursor->offset += size;
    cursor->left -= size;
    return cursor->left || vd_crc_mask(cursor->crc) == cursor->stored_crc
               ? VD_OK
               : wrong_checksum(cursor, err);
}

/* Checks that its bytes exist, so that nothing is allocated on the word of the index alone. */
static vd_code add_piece(reading *r, const vd_bundle_slice *slice, const vd_bundle_entry *entry)
{
    vd_shape shape;
    VD_TRY(vd_shape_from_proto(entry->shape, &shape, r->err));
    if ((vd_dtype)entry->dtype != r->info.dtype || !vd_shape_equal(&shape, &slice->shape) ||
        vd_check_content(r->info.dtype, &shape, (uint64_t)entry->size, r->err) != VD_OK)
        return damaged(r, r->bundle->index_path, "an entry's type, shape and size disagree");
    vd_bundle_cursor *cursor;
    VD_TRY(open_entry(r, entry, &cursor));
    vd_unref(cursor);
    VD_ARENA_PUSH(r->arena, &r->pieces, (piece){*slice, entry});
    return VD_OK;
}

static vd_code find_pieces(reading *r, const vd_bundle_entry *entry)
{
    vd_bundle_slice slice = vd_bundle_slice_all(&r->info.shape);
    if (!entry->n_slices)
        return add_piece(r, &slice, entry);
    int64_t *found = vd_arena_alloc(r->arena, r->count, sizeof *found);
    for (size_t i = 0; i < entry->n_slices; i++) {
        if (!vd_bundle_slice_from_proto(entry->slices[i], &r->info.shape, &slice))
            return damaged(r, r->bundle->index_path, "a slice lies outside its tensor");
        bool is_wanted = false;
        for (size_t k = 0; k < r->count; k++) {
            int64_t overlap = vd_bundle_slice_overlap(&slice, &r->wanted[k]);
            found[k] += overlap;
            is_wanted |= overlap > 0;
        }
        if (!is_wanted)
            continue;
        for (size_t k = 0; k < r->pieces.count; k++)
            if (vd_bundle_slice_overlap(&slice, &r->pieces.items[k].slice))
                return damaged(r, r->bundle->index_path, "two slices overlap");
        const vd_table_row *row =
            find(r->bundle, vd_bundle_slice_key(r->arena, r->info.name, &slice));
        if (!row)
            return damaged(r, r->bundle->index_path, "a slice has no entry");
        VD_TRY(add_piece(r, &slice, row->message));
    }
    for (size_t k = 0; k < r->count; k++)
        if (found[k] != vd_shape_product(&r->wanted[k].shape, 0, r->info.shape.rank))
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

/* Fills `tensor` with the next elements. Strings are read all at once. */
static vd_code fill(const reading *r, vd_bundle_cursor *cursor, vd_tensor *tensor)
{
    if (tensor->dtype != VD_STRING) {
        VD_TRY(vd_bundle_cursor_read(cursor, tensor->data, vd_tensor_bytes(tensor), r->err));
        vd_normalize_bools(tensor);
        return VD_OK;
    }
    vd_tensor *bytes;
    VD_TRY(vd_tensor_new(NULL, VD_U8, VD_SHAPE((int64_t)cursor->left), &bytes, r->err));
    uint32_t crc;
    vd_code rc =
        vd_input_file_read(&cursor->file, cursor->offset, bytes->data, cursor->left, r->err);
    if (rc == VD_OK && (!parse_strings(tensor, bytes->data, cursor->left, &crc) ||
                        vd_crc_mask(crc) != cursor->stored_crc))
        rc = wrong_checksum(cursor, r->err);
    vd_unref(bytes);
    return rc;
}

/* Reads the rows of a piece that `run` names, and copies them to the results that want them. */
static vd_code deal_run(const reading *r, vd_bundle_cursor *cursor, const vd_bundle_slice *run)
{
    vd_tensor *chunk;
    VD_TRY(vd_tensor_new(r->buffers, r->info.dtype, &run->shape, &chunk, r->err));
    vd_code rc = fill(r, cursor, chunk);
    for (size_t k = 0; k < r->count && rc == VD_OK; k++)
        if (vd_bundle_slice_overlap(&r->wanted[k], run))
            vd_bundle_slice_copy(r->results[k], &r->wanted[k], chunk, run);
    vd_unref(chunk);
    return rc;
}

/* One checksum covers the whole piece, so what nobody wants is read too. */
static vd_code deal_piece(const reading *r, vd_bundle_cursor *cursor, const vd_bundle_slice *stored)
{
    size_t takers = 0, taker = 0;
    for (size_t k = 0; k < r->count; k++) {
        if (vd_bundle_slice_overlap(&r->wanted[k], stored)) {
            takers++;
            taker = k;
        }
    }
    const vd_bundle_slice *wanted = &r->wanted[taker];
    if (takers == 1 && vd_shape_equal(&wanted->shape, &stored->shape) &&
        vd_bundle_slice_overlap(wanted, stored) == r->results[taker]->count)
        return fill(r, cursor, r->results[taker]);
    if (r->info.dtype == VD_STRING || stored->shape.rank == 0 || cursor->left == 0)
        return deal_run(r, cursor, stored);

    int64_t rows = stored->shape.dims[0];
    int64_t rows_at_once = VD_MAX(CHUNK_BYTES / ((int64_t)cursor->left / rows), 1);
    vd_bundle_slice run = *stored;
    for (int64_t done = 0; done < rows; done += rows_at_once) {
        run.start[0] = stored->start[0] + done;
        run.shape.dims[0] = VD_MIN(rows_at_once, rows - done);
        VD_TRY(deal_run(r, cursor, &run));
    }
    return VD_OK;
}

static vd_code read_slices(reading *r, const vd_bundle_entry *entry)
{
    for (size_t k = 0; k < r->count; k++)
        if (!vd_shape_equal(&r->wanted[k].whole, &r->info.shape))
            return vd_fail(r->err, VD_INVALID_ARGUMENT,
                           "shape in shape_and_slice spec %s does not match the shape stored in "
                           "checkpoint: %s",
                           VD_SHAPE_TEXT(&r->wanted[k].whole), VD_SHAPE_TEXT(&r->info.shape));
    vd_dtype dtype = r->info.dtype;
    if (!vd_dtype_size(dtype) || (!vd_dtype_is_plain(dtype) && dtype != VD_STRING))
        return vd_fail(r->err, VD_UNIMPLEMENTED, "varden cannot restore the type %s (%d)",
                       vd_dtype_name(dtype), (int)dtype);
    VD_TRY(find_pieces(r, entry));
    r->results = vd_arena_alloc(r->arena, r->count, sizeof *r->results);
    for (size_t k = 0; k < r->count; k++) {
        VD_TRY(vd_tensor_new(r->buffers, dtype, &r->wanted[k].shape, &r->results[k], r->err));
        vd_arena_keep(r->arena, r->results[k]);
        vd_unref(r->results[k]);
    }
    for (size_t i = 0; i < r->pieces.count; i++) {
        vd_bundle_cursor *cursor;
        VD_TRY(open_entry(r, r->pieces.items[i].entry, &cursor));
        vd_code rc = deal_piece(r, cursor, &r->pieces.items[i].slice);
        vd_unref(cursor);
        VD_TRY(rc);
    }
    return VD_OK;
}

vd_code vd_bundle_read_slices(const vd_bundle *bundle, vd_buffers *buffers, const char *name,
                              const vd_bundle_slice *slices, size_t count, vd_tensor **out,
                              vd_error *err)
{
    reading r = {
        .bundle = bundle, .buffers = buffers, .wanted = slices, .count = count, .err = err};
    const vd_bundle_entry *entry;
    VD_TRY(look_up(bundle, name, &entry, &r.info, err));
    r.arena = vd_arena_new();
    vd_code rc = count ? read_slices(&r, entry) : VD_OK;
    for (size_t k = 0; k < count && rc == VD_OK; k++)
        out[k] = vd_ref(r.results[k]);
    vd_unref(r.arena);
    return vd_error_wrap(err, rc, "tensor_name = %s", name);
}

vd_code vd_bundle_read(const vd_bundle *bundle, vd_buffers *buffers, const char *name,
                       const vd_bundle_slice *slice, vd_tensor **out, vd_error *err)
{
    vd_bundle_info info;
    VD_TRY(vd_bundle_describe(bundle, name, &info, err));
    vd_bundle_slice all = vd_bundle_slice_all(&info.shape);
    return vd_bundle_read_slices(bundle, buffers, name, slice ? slice : &all, 1, out, err);
}

vd_code vd_bundle_cursor_new(const vd_bundle *bundle, const char *name, vd_bundle_cursor **out,
                             vd_error *err)
{
    reading r = {.bundle = bundle, .err = err};
    const vd_bundle_entry *entry;
    VD_TRY(look_up(bundle, name, &entry, &r.info, err));
    if (entry->n_slices || !vd_dtype_is_plain(r.info.dtype))
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s in %s is not one run of numbers", name,
                       bundle->prefix);
    r.arena = vd_arena_new();
    vd_code rc = find_pieces(&r, entry);
    if (rc == VD_OK)
        rc = open_entry(&r, entry, out);
    vd_unref(r.arena);
    return vd_error_wrap(err, rc, "tensor_name = %s", name);
}
