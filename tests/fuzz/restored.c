#include "tests/fuzz/restored.h"

#include "common/layout.h"
#include "ps/storage/saved.h"

enum { ROWS = 3, WIDEST = 64 };

static vd_tensor *zeros(fuzz_env *env, vd_dtype dtype, const vd_shape *shape)
{
    vd_error err;
    vd_tensor *tensor;
    assert_ok(vd_tensor_new(NULL, dtype, shape, &tensor, &err), &err);
    vd_elements_zero(dtype, tensor->data, tensor->count);
    return fuzz_keep(env, tensor);
}

static void train(fuzz_env *env, vd_table *table)
{
    vd_table_status status = vd_table_status_of(table);
    const vd_table_spec *spec = &status.spec;
    if (!status.is_initialized || spec->width > WIDEST)
        return;
    vd_tensor *ids = zeros(env, VD_I64, VD_SHAPE(ROWS));
    vd_tensor *rows = zeros(env, VD_F32, VD_SHAPE(ROWS, spec->width));
    vd_table_update update = {status.rule ? status.rule : &vd_rule_sgd, {{0.5, 0.25}}, 1, -1};
    for (int64_t first = -3; first <= 0; first++) {
        for (int64_t i = 0, id = first; i < ROWS; id++)
            if (vd_shard_of_id(id, (int)spec->shards) == spec->part)
                vd_tensor_set_index(ids, i++, id);
        vd_error err;
        assert_ok(vd_table_lookup(table, ids->data, ROWS, spec->width, rows->data, &err), &err);
        if (vd_table_apply(table, &update, ids, rows, &err) != VD_OK)
            return;
    }
}

static void describe(fuzz_env *env, const vd_image_item *item)
{
    vd_error err;
    vd_saved_tensor saved;
    if (item->value)
        fuzz_check_tensor(item->value);
    if (item->frozen)
        vd_table_image_digest(item->frozen);
    for (int k = 0; k < vd_saved_count(item); k++)
        if (vd_saved_describe(env->arena, item, k, &saved, &err) != VD_OK)
            return;
}

void fuzz_use_restored(fuzz_env *env, vd_store *store)
{
    const vd_image *image = fuzz_keep(env, vd_image_take(store));
    size_t count;
    void **tables = vd_store_list(store, &vd_table_class, &count);
    for (size_t i = 0; i < count; i++)
        train(env, fuzz_keep(env, tables[i]));
    free(tables);
    for (size_t i = 0; i < image->items.count; i++)
        describe(env, &image->items.items[i]);
}
