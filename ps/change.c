#include "ps/change.h"

#include <string.h>

#include "common/cpu.h"
#include "common/memory.h"
#include "ps/merge.h"

vd_resource *vd_change_target(const vd_change *change)
{
    return change->table ? (vd_resource *)change->table : &change->update.vars[0]->resource;
}

static void each_reference(const vd_change *change, bool takes)
{
    const vd_update *update = &change->update;
    void *held[5 + VD_MAX_SLOTS] = {change->gradient, change->rows, vd_change_target(change)};
    if (!change->table) {
        held[3] = update->average;
        for (int k = 1; k <= update->rule->slots; k++)
            held[3 + k] = update->vars[k];
    }
    for (size_t i = 0; i < VD_COUNT(held); i++)
        takes ? (void)vd_ref(held[i]) : vd_unref(held[i]);
}

vd_change *vd_change_keep(const vd_change *change)
{
    const char *device = change->update.device ? change->update.device : "";
    size_t size = strlen(device) + 1;
    vd_change *kept = vd_alloc(1, sizeof *kept + size);
    *kept = *change;
    kept->update.device = memcpy(kept + 1, device, size);
    each_reference(kept, true);
    return kept;
}

void vd_change_free(vd_change *change)
{
    if (change)
        each_reference(change, false);
    free(change);
}

static vd_table_update table_update(const vd_change *change, int64_t step)
{
    return (vd_table_update){change->update.rule, change->update.hyper, change->slot_start, step};
}

static bool is_sum(const vd_change *change)
{
    return change->update.rule == &vd_rule_add;
}

vd_code vd_change_check(const vd_change *change, int64_t replicas, vd_error *err)
{
    if (!change->table) {
        vd_update update = change->update;
        update.divisor = is_sum(change) ? 1 : replicas;
        return vd_update_check(&update, change->gradient, change->rows, err);
    }
    if (!change->rows)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A gradient for table %s needs ids",
                       vd_change_target(change)->name);
    vd_table_update update = table_update(change, -1);
    return vd_table_check(change->table, &update, change->rows, change->gradient, err);
}

static vd_code apply_dense(const vd_change *const *changes, int count, int64_t divisor,
                           vd_error *err)
{
    vd_tensor **gradients = vd_alloc(count, sizeof *gradients);
    for (int k = 0; k < count; k++)
        gradients[k] = changes[k]->gradient;
    vd_update update = changes[0]->update;
    update.divisor = divisor;
    vd_code rc = vd_update_dense(&update, gradients, count, err);
    free(gradients);
    return rc;
}

static vd_code apply_distinct(const vd_change *change, vd_sparse_rows rows, int64_t step,
                              vd_error *err)
{
    vd_table_update update = table_update(change, step);
    return change->table ? vd_table_apply(change->table, &update, rows.ids, rows.values, err)
                         : vd_update_rows(&change->update, rows.values, rows.ids, err);
}

/* As pull and push sends them. Such ids are distinct, and need no merging. */
static bool is_ascending(const vd_tensor *rows)
{
    const int64_t *ids = rows->data;
    bool ascends = rows->dtype == VD_I64;
    for (int64_t i = 1; ascends && i < rows->count; i++)
        ascends = ids[i - 1] < ids[i];
    return ascends;
}

static vd_code apply_merged(const vd_change *const *changes, int count, int64_t divisor,
                            int64_t step, vd_error *err)
{
    const vd_change *first = changes[0];
    if (count == 1 && divisor == 1 && is_ascending(first->rows))
        return apply_distinct(first, (vd_sparse_rows){first->rows, first->gradient}, step, err);
    vd_sparse_rows merged, *lists = vd_alloc(count, sizeof *lists);
    vd_code rc = VD_OK;
    for (int k = 0; k < count; k++) {
        lists[k] = (vd_sparse_rows){changes[k]->rows, changes[k]->gradient};
        /* Each fitted the target, but that may have been assigned anew in between. */
        vd_shape wanted = first->gradient->shape;
        wanted.dims[0] = lists[k].ids->count;
        if (lists[k].values->dtype != first->gradient->dtype ||
            !vd_shape_equal(&lists[k].values->shape, &wanted))
            rc = vd_fail(err, VD_ABORTED, "%s changed its shape or type within a step",
                         vd_change_target(first)->name);
    }
    if (rc == VD_OK)
        rc = vd_merge_rows(first->update.buffers, lists, count, divisor, &merged, err);
    free(lists);
    VD_TRY(rc);
    rc = apply_distinct(first, merged, step, err);
    vd_unref(merged.ids);
    vd_unref(merged.values);
    return rc;
}

static vd_code apply(const vd_change *const *changes, int count, int64_t replicas, int64_t step,
                     vd_error *err)
{
    const vd_change *first = changes[0];
    if (first->table || !is_sum(first)) {
        int64_t divisor = is_sum(first) ? 1 : replicas;
        return first->rows ? apply_merged(changes, count, divisor, step, err)
                           : apply_dense(changes, count, divisor, err);
    }
    /* Adding needs no merging, and so works for integers too. */
    for (int k = 0; k < count; k++)
        VD_TRY(first->rows
                   ? vd_update_rows(&first->update, changes[k]->gradient, changes[k]->rows, err)
                   : vd_update_dense(&first->update, &changes[k]->gradient, 1, err));
    return VD_OK;
}

vd_code vd_changes_apply(const vd_change *const *changes, int count, int64_t replicas, int64_t step,
                         vd_error *err)
{
    unsigned long mode = vd_flush_denormals();
    vd_code rc = apply(changes, count, replicas, step, err);
    vd_restore_denormals(mode);
    return rc;
}
