#include "tests/support/table_bench.h"

#include <string.h>

#include "tests/support/samples.h"

enum { LONGEST_PIECE = 3000 };

int table_set_up(void **state)
{
    *state = vd_arena_new();
    return 0;
}

int table_tear_down(void **state)
{
    vd_unref(*state);
    return 0;
}

vd_table *table_new(vd_arena *arena, vd_buffers *buffers, const vd_table_spec *spec)
{
    vd_error err;
    vd_table *table = vd_table_new(buffers, "ps", "t/part_0");
    vd_arena_keep(arena, table);
    vd_unref(table);
    if (spec)
        assert_ok(vd_table_initialize(table, spec, &err), &err);
    return table;
}

static vd_tensor *tensor_of(vd_dtype dtype, const vd_shape *shape, const void *data)
{
    vd_error err;
    vd_tensor *tensor;
    assert_ok(vd_tensor_new(NULL, dtype, shape, &tensor, &err), &err);
    if (tensor->count)
        memcpy(tensor->data, data, vd_tensor_bytes(tensor));
    return tensor;
}

vd_code table_try(vd_table *table, const vd_table_update *update, const int64_t *ids, int64_t count,
                  int64_t width, const float *gradient, vd_error *err)
{
    vd_tensor *keys = tensor_of(VD_I64, VD_SHAPE(count), ids);
    vd_tensor *rows = tensor_of(VD_F32, VD_SHAPE(count, width), gradient);
    vd_code rc = vd_table_apply(table, update, keys, rows, err);
    vd_unref(keys);
    vd_unref(rows);
    return rc;
}

vd_digest table_digest(vd_table *table)
{
    vd_table_image *image = vd_table_freeze(table);
    assert_non_null(image);
    vd_digest digest = vd_table_image_digest(image);
    vd_unref(image);
    return digest;
}

bool table_has_digest(vd_table *table, vd_digest digest)
{
    vd_digest own = table_digest(table);
    return own.high == digest.high && own.low == digest.low;
}

static size_t piece_of(uint64_t *seed, size_t left)
{
    size_t size = sample_below(seed, LONGEST_PIECE);
    return VD_MIN(size, left);
}

table_columns table_read(vd_arena *arena, const vd_table_image *image, uint64_t *seed)
{
    table_columns columns;
    for (int k = 0; k < VD_TABLE_COLUMNS; k++) {
        columns.size[k] = vd_table_image_column(image, k).bytes;
        columns.data[k] = vd_arena_alloc(arena, columns.size[k] + 1, 1);
        for (size_t at = 0, size; at < columns.size[k]; at += size) {
            size = piece_of(seed, columns.size[k] - at);
            vd_table_image_read(image, k, at, size, columns.data[k] + at);
        }
    }
    return columns;
}

vd_code table_load(vd_table *table, const table_columns *columns, uint64_t *seed, vd_error *err)
{
    vd_table_loader *loader;
    VD_TRY(vd_table_loader_new(NULL, columns->data[0], columns->size[0], &loader, err));
    vd_code rc = VD_OK;
    for (int k = VD_TABLE_COLUMNS - 1; k > VD_TABLE_STATE; k--)
        for (size_t at = 0, size; rc == VD_OK && at < columns->size[k]; at += size) {
            size = piece_of(seed, columns->size[k] - at);
            rc = vd_table_loader_write(loader, k, columns->data[k] + at, size, err);
        }
    if (rc == VD_OK)
        rc = vd_table_loader_finish(loader, err);
    if (rc == VD_OK)
        vd_table_install(table, loader);
    vd_unref(loader);
    return rc;
}
