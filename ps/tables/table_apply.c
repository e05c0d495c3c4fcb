/* Updates. One first plans what becomes of each id and reserves all the memory, beside the readers.
 * Only then does it change rows and evict, which cannot fail, a slice at a time. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/cpu.h"
#include "common/memory.h"
#include "ps/tables/table_content.h"
#include "ps/tables/table_ids.h"

static const int64_t max_step = (int64_t)1 << 62;

typedef struct {
    vd_table_content *content;
    vd_table_update update;
    int64_t steps; /* The content's, once this is done. */
    const int64_t *ids;
    const float *gradient;
    int64_t count;
    /* For each id. Only one with no row can be counted. */
    uint32_t *row, *counted;
    int64_t *newcomers; /* Room for all ids. */
} plan;

static vd_code check(const vd_table_content *content, const vd_table_update *update,
                     const vd_tensor *ids, const vd_tensor *gradient, vd_table_rule *kind,
                     vd_error *err)
{
    if (ids->dtype != VD_I64 || ids->shape.rank != 1)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Ids must be an int64 vector, not %s %s",
                       vd_dtype_name(ids->dtype), VD_SHAPE_TEXT(&ids->shape));
    VD_TRY(vd_table_check_ids(content, ids->data, ids->count, err));
    const vd_shape *expected = VD_SHAPE(ids->count, content->spec.width);
    if (gradient->dtype != VD_F32 || !vd_shape_equal(&gradient->shape, expected))
        return vd_fail(err, VD_INVALID_ARGUMENT, "The gradient must be float %s, not %s %s",
                       VD_SHAPE_TEXT(expected), vd_dtype_name(gradient->dtype),
                       VD_SHAPE_TEXT(&gradient->shape));
    if (update->step < -1 || update->step >= max_step)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Step %" PRId64 " is out of range", update->step);
    VD_TRY(vd_table_check_rule(content, update->rule, kind, err));
    return update->rule->check ? update->rule->check(&update->hyper, true, err) : VD_OK;
}

vd_code vd_table_check(vd_table *table, const vd_table_update *update, const vd_tensor *ids,
                       const vd_tensor *gradient, vd_error *err)
{
    vd_table_rule kind;
    const vd_table_content *content = vd_table_begin_reading(table);
    vd_code rc = content
                     ? vd_table_blame(table, check(content, update, ids, gradient, &kind, err), err)
                     : vd_table_uninitialized(table, err);
    vd_table_end_reading(table);
    return rc;
}

/* Planning. */

static vd_record_int *count_of(const plan *p, int64_t i)
{
    return vd_record_payload(&p->content->pending.pages, p->counted[i]);
}

/* Of an id that has no row. */
static bool is_admitted(const plan *p, int64_t i)
{
    int64_t before = p->counted[i] == VD_NO_ROW ? 0 : *count_of(p, i);
    return before + 1 >= p->content->spec.admit_after;
}

static vd_code check_distinct(const plan *p, vd_buffers *buffers, vd_error *err)
{
    int64_t distinct;
    VD_TRY(vd_number_ids(buffers, p->content->rows.salt, p->ids, p->count, p->newcomers, NULL,
                         &distinct, err));
    if (distinct == p->count)
        return VD_OK;
    int64_t i = 0;
    while (i < distinct && p->newcomers[i] == p->ids[i])
        i++;
    return vd_fail(err, VD_INVALID_ARGUMENT, "Id %" PRId64 " is in one update twice", p->ids[i]);
}

static vd_code reserve(plan *p, vd_error *err)
{
    vd_rows *rows = &p->content->rows, *pending = &p->content->pending;
    vd_rows_find(rows, p->ids, p->count, p->row);
    if (pending->pages.count)
        vd_rows_find(pending, p->ids, p->count, p->counted);
    else
        memset(p->counted, 0xFF, (size_t)p->count * sizeof *p->counted);
    /* The ids to be admitted gather at the front, and those to be counted at the back. */
    int64_t front = 0, back = p->count;
    for (int64_t i = 0; i < p->count; i++) {
        if (p->row[i] != VD_NO_ROW)
            VD_TRY(vd_rows_unshare(rows, p->row[i], err));
        else if (is_admitted(p, i))
            p->newcomers[front++] = p->ids[i];
        else if (p->counted[i] != VD_NO_ROW)
            VD_TRY(vd_rows_unshare(pending, p->counted[i], err));
        else
            p->newcomers[--back] = p->ids[i];
    }
    VD_TRY(vd_rows_reserve(rows, p->newcomers, front, err));
    return vd_rows_reserve(pending, p->newcomers + back, p->count - back, err);
}

/* Changing. */

static uint32_t admit(const plan *p, int64_t i)
{
    vd_table_content *content = p->content;
    int64_t width = content->spec.width;
    uint32_t row = vd_rows_add(&content->rows, p->ids[i], p->steps);
    float *values = vd_record_payload(&content->rows.pages, row);
    vd_table_initial_row(&content->spec, p->ids[i], values);
    for (int64_t k = 0; k < p->update.rule->slots * width; k++)
        values[width + k] = k < width ? (float)p->update.slot_start : 0;
    return row;
}

/* Also forgets the place of the count, which from then on marks the ids that were admitted. */
static void count_one(const plan *p, int64_t i)
{
    vd_rows *pending = &p->content->pending;
    if (p->counted[i] == VD_NO_ROW) {
        p->counted[i] = vd_rows_add(pending, p->ids[i], p->steps);
        *count_of(p, i) = 1;
    } else {
        vd_rows_touch(pending, p->counted[i], p->steps);
        ++*count_of(p, i);
    }
    p->counted[i] = VD_NO_ROW;
}

static void change_rows(const plan *p, int64_t begin, int64_t end)
{
    enum { AHEAD = 6 };
    vd_rows *rows = &p->content->rows;
    const int64_t width = p->content->spec.width;
    const vd_rule *rule = p->update.rule;
    for (int64_t i = begin; i < end; i++) {
        if (i + AHEAD < p->count && p->row[i + AHEAD] != VD_NO_ROW)
            vd_record_prefetch(&rows->pages, p->row[i + AHEAD],
                               rows->pages.stride - rows->pages.payload_at);
        uint32_t row = p->row[i];
        if (row != VD_NO_ROW) {
            vd_rows_touch(rows, row, p->steps);
        } else if (is_admitted(p, i)) {
            row = admit(p, i);
        } else {
            count_one(p, i);
            continue;
        }
        float *values = vd_record_payload(&rows->pages, row);
        void *state[1 + VD_MAX_SLOTS];
        for (int k = 0; k <= rule->slots; k++)
            state[k] = values + k * width;
        rule->loop[VD_F32](state, p->gradient + i * width, width, &p->update.hyper);
    }
}

/* Comes after all additions, which must get just the free rows that were reserved for them. */
static void drop_admitted_counts(const plan *p, int64_t begin, int64_t end)
{
    for (int64_t i = begin; i < end; i++)
        if (p->counted[i] != VD_NO_ROW)
            vd_rows_remove(&p->content->pending, p->counted[i]);
}

static void in_slices(const plan *p, void (*work)(const plan *p, int64_t begin, int64_t end))
{
    int64_t slice = vd_table_slice(&p->content->spec);
    for (int64_t begin = 0; begin < p->count; begin += slice) {
        vd_table_exclude(p->content->memory);
        work(p, begin, VD_MIN(begin + slice, p->count));
        vd_table_readmit(p->content->memory);
    }
}

static bool must_evict(const vd_table_content *content, const vd_rows *rows, int64_t capacity)
{
    int64_t count = rows->pages.count, max_age = content->spec.max_age;
    if (capacity && count > capacity)
        return true;
    return max_age && count &&
           content->steps - vd_record_step(&rows->pages, vd_rows_stalest(rows)) >= max_age;
}

static void evict(vd_table_content *content, vd_rows *rows, int64_t capacity)
{
    enum { SLICE = 256 };
    while (must_evict(content, rows, capacity)) {
        vd_table_exclude(content->memory);
        for (int i = 0; i < SLICE && must_evict(content, rows, capacity); i++)
            vd_rows_remove(rows, vd_rows_stalest(rows));
        vd_table_readmit(content->memory);
    }
}

static void commit(plan *p)
{
    vd_table_content *content = p->content;
    int64_t steps = 1 + (p->update.step < 0 ? content->steps : p->update.step);
    p->steps = VD_MAX(steps, content->steps);
    double *hyper = p->update.hyper.values;
    for (int k = 0; k < 2 && content->rule == VD_TABLE_ADAM; k++)
        hyper[k] = pow((float)hyper[3 + k], (double)steps);

    unsigned long mode = vd_flush_denormals();
    in_slices(p, change_rows);
    vd_restore_denormals(mode);
    if (content->pending.pages.count)
        in_slices(p, drop_admitted_counts);
    vd_table_exclude(content->memory);
    content->steps = p->steps;
    vd_table_readmit(content->memory);
    const vd_table_spec *spec = &content->spec;
    evict(content, &content->rows,
          spec->capacity / spec->shards + (spec->part < spec->capacity % spec->shards));
    evict(content, &content->pending, spec->max_pending);
}

static vd_code apply(vd_table *table, const vd_table_update *update, const vd_tensor *ids,
                     const vd_tensor *gradient, vd_error *err)
{
    vd_table_content *content = table->content;
    vd_table_rule kind;
    VD_TRY(check(content, update, ids, gradient, &kind, err));
    vd_tensor *scratch;
    VD_TRY(vd_tensor_new(table->buffers, VD_I64, VD_SHAPE(2, ids->count), &scratch, err));
    plan p = {content, *update, .ids = ids->data, .gradient = gradient->data, .count = ids->count};
    p.newcomers = scratch->data;
    p.row = (uint32_t *)(p.newcomers + p.count);
    p.counted = p.row + p.count;

    bool is_first = content->rule == VD_TABLE_NO_RULE;
    if (is_first)
        vd_table_content_set_rule(content, kind);
    size_t row_pages = content->rows.pages.page_count;
    size_t pending_pages = content->pending.pages.page_count;
    vd_code rc = check_distinct(&p, table->buffers, err);
    if (rc == VD_OK)
        rc = reserve(&p, err);
    if (rc == VD_OK) {
        commit(&p);
    } else {
        vd_rows_retract(&content->rows, row_pages);
        vd_rows_retract(&content->pending, pending_pages);
        if (is_first)
            vd_table_content_set_rule(content, VD_TABLE_NO_RULE);
    }
    vd_unref(scratch);
    return rc;
}

vd_code vd_table_apply(vd_table *table, const vd_table_update *update, const vd_tensor *ids,
                       const vd_tensor *gradient, vd_error *err)
{
    pthread_mutex_lock(&table->writing);
    vd_code rc = table->content
                     ? vd_table_blame(table, apply(table, update, ids, gradient, err), err)
                     : vd_table_uninitialized(table, err);
    pthread_mutex_unlock(&table->writing);
    return rc;
}
