#include "ps/storage/snapshot_file.h"

#include <string.h>
#include <unistd.h>

#include "common/formats/checksum.h"
#include "common/wire/tensor_proto.h"
#include "common/wire/unpack.h"
#include "proto/varden/snapshot.pb-c.h"
#include "ps/storage/image_items.h"

enum { FORMAT_VERSION = 1 };

typedef struct {
    char magic[8];
    uint32_t version;
} preamble;

static const preamble our_preamble = {{'v', 'd', 's', 'n', 'a', 'p', '\r', '\n'}, FORMAT_VERSION};

typedef Varden__V1__SnapshotFileHeader file_header;
typedef Varden__V1__SnapshotFileItem file_item;

/* By SnapshotFileItem.Kind. */
static const vd_class *const classes[] = {&vd_resource_var_class, &vd_ref_var_class,
                                          &vd_table_class, &vd_note_class};

/* Writing. The draft remembers a failure, and then writes no more. */

typedef struct {
    vd_draft *draft;
    vd_arena *arena;
    uint32_t crc;
    void *chunk;
} writer;

static void put(writer *w, const void *bytes, size_t size)
{
    w->crc = vd_draft_write_summed(w->draft, w->crc, bytes, size);
}

static void put_checksum(writer *w)
{
    uint32_t checksum = vd_crc_mask(w->crc);
    vd_draft_write(w->draft, &checksum, sizeof checksum);
}

static void put_length(writer *w, uint64_t length)
{
    put(w, &length, sizeof length);
    put_checksum(w);
}

static void put_record(writer *w, const void *bytes, size_t size)
{
    put_length(w, size);
    put(w, bytes, size);
    put_checksum(w);
}

static void put_message(writer *w, const void *message)
{
    uint8_t *bytes = vd_arena_alloc(w->arena, protobuf_c_message_get_packed_size(message), 1);
    put_record(w, bytes, protobuf_c_message_pack(message, bytes));
}

static void put_columns(writer *w, const vd_table_image *table, vd_table_column first,
                        vd_table_column end)
{
    uint64_t length = 0;
    for (vd_table_column k = first; k < end; k++)
        length += vd_table_image_column(table, k).bytes;
    put_length(w, length);
    for (vd_table_column k = first; k < end; k++) {
        uint64_t bytes = vd_table_image_column(table, k).bytes;
        for (uint64_t done = 0, size; done < bytes && !w->draft->failure; done += size) {
            size = VD_MIN(bytes - done, (uint64_t)VD_IMAGE_CHUNK_BYTES);
            vd_table_image_read(table, k, done, size, w->chunk);
            put(w, w->chunk, size);
        }
    }
    put_checksum(w);
}

static file_item *describe(vd_arena *arena, const vd_image_item *item)
{
    file_item *out = vd_message_new(arena, &varden__v1__snapshot_file_item__descriptor);
    while (classes[out->kind] != item->class)
        out->kind++;
    out->container = (char *)item->container;
    out->name = (char *)item->name;
    if (item->value) {
        out->dtype = (int32_t)item->value->dtype;
        out->shape = vd_shape_to_proto(arena, &item->value->shape);
    }
    if (item->part.whole) {
        out->whole = item->part.whole;
        out->whole_shape = vd_shape_to_proto(arena, &item->part.shape);
        out->first_row = item->part.first_row;
    }
    return out;
}

static vd_code put_item(writer *w, const vd_image_item *item, vd_error *err)
{
    put_message(w, describe(w->arena, item));
    if (item->note) {
        put_record(w, item->note->bytes, item->note->size);
    } else if (item->frozen) {
        put_columns(w, item->frozen, VD_TABLE_STATE, VD_TABLE_STATE + 1);
        put_columns(w, item->frozen, VD_TABLE_STATE + 1, VD_TABLE_COLUMNS);
    } else {
        vd_tensor *content;
        VD_TRY(vd_error_wrap(err, vd_tensor_to_content(item->value, &content, err), "Variable %s",
                             item->name));
        put_record(w, content->data, vd_tensor_bytes(content));
        vd_unref(content);
    }
    return vd_draft_check(w->draft, err);
}

vd_code vd_snapshot_file_write(vd_draft *draft, const vd_snapshot_owner *owner,
                               const vd_snapshot *snapshot, const vd_image *image, vd_error *err)
{
    writer w = {draft, vd_arena_new(), .chunk = vd_realloc(NULL, VD_IMAGE_CHUNK_BYTES, 1)};
    put(&w, &our_preamble, sizeof our_preamble);
    put_checksum(&w);
    file_header header = VARDEN__V1__SNAPSHOT_FILE_HEADER__INIT;
    header.job = (char *)owner->job;
    header.index = owner->index;
    header.tasks = owner->tasks;
    header.seed = owner->seed;
    header.id = snapshot->id;
    header.step = snapshot->step;
    header.epoch = snapshot->epoch;
    header.items = image->items.count;
    put_message(&w, &header);
    vd_code rc = VD_OK;
    for (size_t i = 0; i < image->items.count && rc == VD_OK; i++)
        rc = put_item(&w, &image->items.items[i], err);
    free(w.chunk);
    vd_unref(w.arena);
    return rc;
}

/* Reading. Nothing is allocated for a length that has not passed its checksum, or that the file is
 * too short for. */

typedef struct {
    vd_input_file file;
    vd_arena *arena;
    vd_buffers *buffers;
    uint64_t offset;
    uint32_t crc;
    vd_error *err;
} reader;

static vd_code damaged(const reader *r, const char *why)
{
    return vd_file_damaged(r->err, r->file.path, why);
}

/* For the verdict of code that knows nothing of the file. */
static vd_code blame_file(const reader *r, vd_code rc)
{
    if (rc == VD_OK || rc == VD_RESOURCE_EXHAUSTED)
        return rc;
    return damaged(r, vd_arena_strdup(r->arena, r->err->message));
}

static vd_code get(reader *r, void *to, size_t size)
{
    r->offset += size;
    return vd_input_file_read_summed(&r->file, r->offset - size, to, size, &r->crc, r->err);
}

static vd_code get_checksum(reader *r)
{
    uint32_t stored;
    VD_TRY(vd_input_file_read(&r->file, r->offset, &stored, sizeof stored, r->err));
    r->offset += sizeof stored;
    return stored == vd_crc_mask(r->crc) ? VD_OK : damaged(r, "a checksum does not match");
}

static vd_code get_checked(reader *r, void *to, size_t size)
{
    VD_TRY(get(r, to, size));
    return get_checksum(r);
}

static vd_code get_length(reader *r, uint64_t *length)
{
    VD_TRY(get_checked(r, length, sizeof *length));
    return vd_input_file_check(&r->file, r->offset, *length, r->err);
}

/* As a vector of bytes, which the reader's arena holds. */
static vd_code get_record(reader *r, vd_tensor **bytes)
{
    uint64_t length;
    VD_TRY(get_length(r, &length));
    VD_TRY(vd_tensor_new(r->buffers, VD_U8, VD_SHAPE((int64_t)length), bytes, r->err));
    vd_arena_keep(r->arena, *bytes);
    vd_unref(*bytes);
    return get_checked(r, (*bytes)->data, length);
}

static vd_code get_message(reader *r, const ProtobufCMessageDescriptor *type, void *out)
{
    vd_tensor *bytes;
    VD_TRY(get_record(r, &bytes));
    return blame_file(r, vd_unpack(r->arena, type, bytes->data, (size_t)bytes->count, out, r->err));
}

static vd_code get_header(reader *r, file_header **header)
{
    preamble found;
    VD_TRY(get_checked(r, &found, sizeof found));
    if (memcmp(found.magic, our_preamble.magic, sizeof found.magic) != 0)
        return damaged(r, "it is not a snapshot");
    if (found.version != FORMAT_VERSION)
        return vd_fail(r->err, VD_FAILED_PRECONDITION,
                       "%s is a snapshot of format version %u, and this varden reads version %d",
                       r->file.path, found.version, FORMAT_VERSION);
    return get_message(r, &varden__v1__snapshot_file_header__descriptor, header);
}

static vd_code get_part(reader *r, const file_item *stored, vd_var_part *part)
{
    int64_t count;
    *part = (vd_var_part){stored->whole, .first_row = stored->first_row};
    VD_TRY(blame_file(r, vd_shape_from_proto(stored->whole_shape, &part->shape, r->err)));
    VD_TRY(blame_file(r, vd_shape_count(&part->shape, &count, r->err)));
    if (part->shape.rank == 0 || part->first_row < 0 || part->first_row >= part->shape.dims[0])
        return damaged(r, "a part lies outside its variable");
    return VD_OK;
}

static vd_code get_variable(reader *r, const file_item *stored, vd_image_item *item)
{
    vd_dtype dtype = (vd_dtype)stored->dtype;
    vd_shape shape;
    VD_TRY(blame_file(r, vd_shape_from_proto(stored->shape, &shape, r->err)));
    if (*stored->whole)
        VD_TRY(get_part(r, stored, &item->part));
    if (!vd_dtype_is_plain(dtype)) {
        vd_tensor *bytes;
        VD_TRY(get_record(r, &bytes));
        vd_piece content = {bytes->data, (size_t)bytes->count};
        return blame_file(r,
                          vd_tensor_from_content(r->buffers, dtype, &shape,
                                                 vd_reader_of(&content, 1), &item->value, r->err));
    }
    uint64_t length;
    VD_TRY(get_length(r, &length));
    VD_TRY(blame_file(r, vd_check_content(dtype, &shape, length, r->err)));
    VD_TRY(vd_tensor_new(r->buffers, dtype, &shape, &item->value, r->err));
    VD_TRY(get_checked(r, item->value->data, length));
    vd_normalize_bools(item->value);
    return VD_OK;
}

static vd_code get_column(void *context, const vd_table_column_info *column, uint64_t offset,
                          void *to, size_t size, vd_error *err)
{
    (void)column, (void)offset, (void)err;
    return get(context, to, size);
}

static vd_code get_table(reader *r, vd_image_item *item)
{
    vd_tensor *state;
    VD_TRY(get_record(r, &state));
    VD_TRY(vd_error_wrap(
        r->err,
        vd_table_loader_new(r->buffers, state->data, (size_t)state->count, &item->loader, r->err),
        "%s", r->file.path));
    uint64_t length, wanted = 0;
    VD_TRY(get_length(r, &length));
    for (vd_table_column k = VD_TABLE_STATE + 1; k < VD_TABLE_COLUMNS; k++)
        wanted += vd_table_loader_column(item->loader, k).bytes;
    if (length != wanted)
        return damaged(r, "a table has the wrong length");
    VD_TRY(blame_file(r, vd_image_fill_table(item->loader, get_column, r, r->err)));
    return get_checksum(r);
}

static vd_code get_note(reader *r, vd_image_item *item)
{
    vd_tensor *bytes;
    VD_TRY(get_record(r, &bytes));
    item->note = vd_note_new(item->container, item->name, bytes->data, (size_t)bytes->count);
    return VD_OK;
}

static vd_code get_item(reader *r, vd_image *image)
{
    file_item *stored;
    VD_TRY(get_message(r, &varden__v1__snapshot_file_item__descriptor, &stored));
    if ((size_t)stored->kind >= VD_COUNT(classes))
        return damaged(r, "an item is of no known kind");
    vd_image_item item = {classes[stored->kind], stored->container, stored->name};
    vd_code rc = item.class == &vd_note_class    ? get_note(r, &item)
                 : item.class == &vd_table_class ? get_table(r, &item)
                                                 : get_variable(r, stored, &item);
    vd_image_add(image, item); /* Also after a failure, for the image to release. */
    return rc;
}

static vd_code get_image(reader *r, vd_image *image)
{
    file_header *header;
    VD_TRY(get_header(r, &header));
    for (uint64_t left = header->items; left > 0; left--) {
        vd_unref(r->arena);
        r->arena = vd_arena_new();
        VD_TRY(get_item(r, image));
    }
    return r->offset == r->file.size ? VD_OK : damaged(r, "it goes on after its end");
}

vd_code vd_snapshot_file_read(const char *path, vd_buffers *buffers, vd_image **out, vd_error *err)
{
    reader r = {.buffers = buffers, .err = err};
    VD_TRY(vd_input_file_open(path, &r.file, err));
    r.arena = vd_arena_new();
    vd_image *image = vd_image_new(buffers);
    vd_code rc = get_image(&r, image);
    close(r.file.fd);
    vd_unref(r.arena);
    if (rc == VD_OK)
        *out = image;
    else
        vd_unref(image);
    return rc;
}

vd_code vd_snapshot_file_label(vd_arena *arena, const char *path, vd_snapshot_label *label,
                               vd_error *err)
{
    reader r = {.arena = arena, .err = err};
    VD_TRY(vd_input_file_open(path, &r.file, err));
    file_header *header;
    vd_code rc = get_header(&r, &header);
    close(r.file.fd);
    if (rc == VD_OK)
        *label = (vd_snapshot_label){{header->job, header->index, header->tasks, header->seed},
                                     {header->id, header->step, header->epoch}};
    return rc;
}
