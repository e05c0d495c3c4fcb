#include "ps/storage/saved.h"

#include <inttypes.h>
#include <string.h>

#include "common/layout.h"

/* The first column's, which must be read before a loader can name the others. */
static const char state_ending[] = "/state";

int vd_saved_count(const vd_image_item *item)
{
    return item->frozen ? VD_TABLE_COLUMNS : item->value != NULL;
}

/* The rows of `whole` that a part covers. False if they do not fit. */
static bool slice_of_part(const vd_shape *whole, int64_t first_row, const vd_shape *shape,
                          vd_bundle_slice *slice)
{
    *slice = vd_bundle_slice_all(whole);
    if (shape->rank == 0)
        return false;
    /* Stock TensorFlow spells out every axis of a partitioned variable. */
    memset(slice->open, 0, sizeof slice->open);
    slice->start[0] = first_row;
    slice->shape.dims[0] = shape->dims[0];
    return vd_shape_equal(&slice->shape, shape) && first_row >= 0 &&
           shape->dims[0] <= whole->dims[0] - first_row;
}

vd_code vd_saved_describe(vd_arena *arena, const vd_image_item *item, int index,
                          vd_saved_tensor *out, vd_error *err)
{
    if (item->frozen) {
        vd_table_column_info column = vd_table_image_column(item->frozen, (vd_table_column)index);
        *out = (vd_saved_tensor){vd_arena_format(arena, "%s/%s", item->name, column.name),
                                 column.dtype, column.shape};
        return VD_OK;
    }
    *out = (vd_saved_tensor){item->name, item->value->dtype, item->value->shape};
    if (!item->part.whole)
        return VD_OK;
    vd_bundle_slice *slice = vd_arena_alloc(arena, 1, sizeof *slice);
    out->name = item->part.whole;
    out->slice = slice;
    if (slice_of_part(&item->part.shape, item->part.first_row, &out->shape, slice))
        return VD_OK;
    return vd_fail(err, VD_FAILED_PRECONDITION, "%s has the shape %s, which is no part of %s",
                   item->name, VD_SHAPE_TEXT(&out->shape), VD_SHAPE_TEXT(&item->part.shape));
}

static vd_code write_tensor(vd_bundle_writer *writer, vd_arena *arena, const vd_image_item *item,
                            int index, void *chunk, vd_error *err)
{
    vd_saved_tensor saved;
    VD_TRY(vd_saved_describe(arena, item, index, &saved, err));
    if (item->value)
        return vd_bundle_add(writer, &(vd_bundle_item){saved.name, item->value, saved.slice}, err);
    VD_TRY(vd_bundle_begin(writer, saved.name, saved.dtype, &saved.shape, NULL, err));
    uint64_t bytes = vd_table_image_column(item->frozen, (vd_table_column)index).bytes;
    for (uint64_t done = 0, size; done < bytes; done += size) {
        size = VD_MIN(bytes - done, (uint64_t)VD_IMAGE_CHUNK_BYTES);
        vd_table_image_read(item->frozen, (vd_table_column)index, done, size, chunk);
        VD_TRY(vd_bundle_append(writer, chunk, size, err));
    }
    return VD_OK;
}

static vd_code write_image(vd_bundle_writer *writer, const vd_image *image, vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    void *chunk = vd_realloc(NULL, VD_IMAGE_CHUNK_BYTES, 1);
    vd_code rc = VD_OK;
    for (size_t i = 0; i < image->items.count; i++)
        for (int k = 0; k < vd_saved_count(&image->items.items[i]) && rc == VD_OK; k++)
            rc = write_tensor(writer, arena, &image->items.items[i], k, chunk, err);
    free(chunk);
    vd_unref(arena);
    return rc;
}

vd_code vd_saved_write_bundle(const char *prefix, const vd_image *image, vd_error *err)
{
    vd_bundle_writer *writer;
    VD_TRY(vd_bundle_writer_new(prefix, &writer, err));
    vd_code rc = write_image(writer, image, err);
    if (rc == VD_OK)
        rc = vd_bundle_commit(writer, err);
    vd_bundle_writer_free(writer);
    return rc;
}

const char *vd_saved_table_name(vd_arena *arena, const vd_bundle *bundle, const char *tensor)
{
    const char *ending = strrchr(tensor, '/');
    if (!ending || strcmp(ending, state_ending) != 0)
        return NULL;
    const char *part = memrchr(tensor, '/', (size_t)(ending - tensor));
    if (!part || strncmp(part, VD_PART_INFIX, strlen(VD_PART_INFIX)) != 0)
        return NULL;
    /* A variable may have such a name, but hardly with this beside it. */
    const char *sibling =
        vd_arena_format(arena, "%.*s/pending_ids", (int)(ending - tensor), tensor);
    vd_bundle_info info;
    vd_error ignored;
    return vd_bundle_describe(bundle, sibling, &info, &ignored) == VD_OK
               ? vd_arena_strndup(arena, tensor, (size_t)(part - tensor))
               : NULL;
}

static vd_code start_loader(const vd_bundle *bundle, const char *part, vd_buffers *buffers,
                            vd_table_loader **out, vd_error *err)
{
    char *name = vd_format("%s%s", part, state_ending);
    vd_tensor *state = NULL;
    vd_code rc = vd_bundle_read(bundle, buffers, name, NULL, &state, err);
    if (rc == VD_OK && state->dtype != VD_I64)
        rc = vd_fail(err, VD_INVALID_ARGUMENT, "%s is not the state of a table", name);
    if (rc == VD_OK)
        rc = vd_table_loader_new(buffers, state->data, vd_tensor_bytes(state), out, err);
    vd_unref(state);
    free(name);
    return rc;
}

vd_code vd_saved_table_status(const vd_bundle *bundle, const char *part, vd_table_status *status,
                              vd_error *err)
{
    vd_table_loader *loader = NULL;
    VD_TRY(vd_error_wrap(err, start_loader(bundle, part, NULL, &loader, err), "Table %s", part));
    *status = vd_table_loader_status(loader);
    vd_unref(loader);
    return VD_OK;
}

typedef struct {
    const vd_bundle *bundle;
    const char *part;
    vd_bundle_cursor *cursor;
} column_source;

static vd_code open_column(column_source *source, const char *name,
                           const vd_table_column_info *column, vd_error *err)
{
    vd_bundle_info info;
    VD_TRY(vd_bundle_describe(source->bundle, name, &info, err));
    if (info.dtype != column->dtype || !vd_shape_equal(&info.shape, &column->shape))
        return vd_fail(err, VD_DATA_LOSS, "%s is %s %s, but the table's state says %s %s", name,
                       vd_dtype_name(info.dtype), VD_SHAPE_TEXT(&info.shape),
                       vd_dtype_name(column->dtype), VD_SHAPE_TEXT(&column->shape));
    vd_unref(source->cursor);
    source->cursor = NULL;
    return vd_bundle_cursor_new(source->bundle, name, &source->cursor, err);
}

static vd_code read_column(void *context, const vd_table_column_info *column, uint64_t offset,
                           void *to, size_t size, vd_error *err)
{
    column_source *source = context;
    if (offset == 0) {
        char *name = vd_format("%s/%s", source->part, column->name);
        vd_code rc = open_column(source, name, column, err);
        free(name);
        VD_TRY(rc);
    }
    return vd_bundle_cursor_read(source->cursor, to, size, err);
}

static vd_code check_fit(const vd_table_status *saved, vd_table *table, int64_t width,
                         int64_t shards, vd_error *err)
{
    if (saved->spec.width != width || saved->spec.shards != shards)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "it was saved with a width of %" PRId64 " in %" PRId64
                       " shards, and is declared with a width of %" PRId64 " in %" PRId64,
                       saved->spec.width, saved->spec.shards, width, shards);
    return vd_table_check_declaration(table, &saved->spec, saved->rule, err);
}

vd_code vd_saved_table_read(const vd_bundle *bundle, vd_table *table, int64_t width, int64_t shards,
                            vd_buffers *buffers, vd_table_loader **out, vd_error *err)
{
    column_source source = {bundle, ((vd_resource *)table)->name};
    vd_table_loader *loader = NULL;
    vd_code rc = start_loader(bundle, source.part, buffers, &loader, err);
    if (rc == VD_OK) {
        vd_table_status saved = vd_table_loader_status(loader);
        rc = check_fit(&saved, table, width, shards, err);
    }
    if (rc == VD_OK)
        rc = vd_image_fill_table(loader, read_column, &source, err);
    vd_unref(source.cursor);
    if (rc == VD_OK)
        *out = loader;
    else
        vd_unref(loader);
    return vd_error_wrap(err, rc, "Restoring table %s", source.part);
}
