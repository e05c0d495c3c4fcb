#include "ps/tables/table_image.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "common/memory.h"
#include "ps/tables/table_content.h"

enum { FORMAT_VERSION = 1 };

/* The first column. */
typedef struct {
    int64_t version;
    int64_t width, shards, part;
    uint64_t key;
    int64_t distribution;
    float offset, scale;
    int64_t admit_after, max_pending, max_age, capacity;
    int64_t rule, steps, rows, pending;
} stored_state;

_Static_assert(sizeof(stored_state) == 15 * sizeof(int64_t), "it has no padding");

/* Columns. */

/* Where a column's elements are in each record. */
typedef struct {
    bool is_pending;
    size_t at, bytes;
    vd_table_column_info info;
} field;

static field field_of(const vd_table_status *status, vd_table_column column)
{
    int64_t width = status->spec.width, rows = status->rows, pending = status->pending;
    int64_t steps = status->spec.max_age || status->spec.capacity;
    int64_t slots = status->rule ? status->rule->slots : 0;
    size_t id = sizeof(int64_t), head = (1 + steps) * id, values = width * sizeof(float);
    const field fields[VD_TABLE_COLUMNS] = {
        [VD_TABLE_STATE] = {.info = {"state", VD_I64, {1, {sizeof(stored_state) / id}}}},
        [VD_TABLE_IDS] = {false, 0, .info = {"ids", VD_I64, {1, {rows}}}},
        [VD_TABLE_VALUES] = {false, head, .info = {"values", VD_F32, {2, {rows, width}}}},
        [VD_TABLE_SLOTS] = {false, head + values,
                            .info = {"slots", VD_F32, {2, {rows, slots * width}}}},
        [VD_TABLE_STEPS] = {false, id, .info = {"steps", VD_I64, {2, {rows, steps}}}},
        [VD_TABLE_PENDING_IDS] = {true, 0, .info = {"pending_ids", VD_I64, {1, {pending}}}},
        [VD_TABLE_PENDING_COUNTS] = {true, 2 * id,
                                     .info = {"pending_counts", VD_I64, {2, {pending, 1}}}},
        [VD_TABLE_PENDING_STEPS] = {true, id, .info = {"pending_steps", VD_I64, {2, {pending, 1}}}},
    };
    field f = fields[column];
    const vd_shape *shape = &f.info.shape;
    f.bytes = vd_dtype_size(f.info.dtype) * vd_shape_product(shape, 1, shape->rank);
    f.info.bytes = f.bytes * shape->dims[0];
    return f;
}

/* Images. */

typedef struct {
    vd_pages pages;
    int64_t *before; /* For each page, how many records the earlier ones hold. */
} frozen_rows;

struct vd_table_image {
    vd_object base;
    vd_table_status status;
    stored_state state;
    frozen_rows sets[2]; /* The rows, and the pending ids. */
};

static void destroy_image(vd_object *object)
{
    vd_table_image *image = (vd_table_image *)object;
    for (size_t i = 0; i < VD_COUNT(image->sets); i++) {
        vd_pages_release(&image->sets[i].pages);
        free(image->sets[i].before);
    }
    free(image);
}

static frozen_rows freeze_rows(const vd_rows *rows)
{
    frozen_rows set = {vd_rows_freeze(rows), vd_alloc(rows->pages.page_count, sizeof(int64_t))};
    int64_t total = 0;
    for (size_t i = 0; i < set.pages.page_count; i++) {
        set.before[i] = total;
        for (int w = 0; w < VD_PAGE_ROWS / 64; w++)
            total += __builtin_popcountll(set.pages.entries[i].used[w]);
    }
    return set;
}

static stored_state state_of(const vd_table_content *content)
{
    const vd_table_spec *spec = &content->spec;
    return (stored_state){.version = FORMAT_VERSION,
                          .width = spec->width,
                          .shards = spec->shards,
                          .part = spec->part,
                          .key = spec->key,
                          .distribution = spec->distribution,
                          .offset = spec->offset,
                          .scale = spec->scale,
                          .admit_after = spec->admit_after,
                          .max_pending = spec->max_pending,
                          .max_age = spec->max_age,
                          .capacity = spec->capacity,
                          .rule = content->rule,
                          .steps = content->steps,
                          .rows = content->rows.pages.count,
                          .pending = content->pending.pages.count};
}

vd_table_image *vd_table_freeze(vd_table *table)
{
    static const vd_class image_class = {"table image", destroy_image};
    vd_table_image *image = NULL;
    pthread_mutex_lock(&table->writing);
    const vd_table_content *content = table->content;
    if (content) {
        image = VD_NEW(vd_table_image);
        vd_object_init(&image->base, &image_class);
        image->status = vd_table_content_status(content);
        image->state = state_of(content);
        image->sets[0] = freeze_rows(&content->rows);
        image->sets[1] = freeze_rows(&content->pending);
    }
    pthread_mutex_unlock(&table->writing);
    return image;
}

vd_table_status vd_table_image_status(const vd_table_image *image)
{
    return image->status;
}

vd_table_column_info vd_table_image_column(const vd_table_image *image, vd_table_column column)
{
    return field_of(&image->status, column).info;
}

/* The first row from `row` on that holds a record. There is one. */
static uint32_t used_from(const vd_pages *pages, uint32_t row)
{
    for (;; row++) {
        uint32_t within = row & ((1u << pages->shift) - 1);
        if (pages->entries[row >> pages->shift].used[within / 64] >> within % 64 & 1)
            return row;
    }
}

static uint32_t nth_row(const frozen_rows *set, int64_t n)
{
    size_t low = 0, high = set->pages.page_count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(set->before[middle] <= n ? &low : &high) = middle;
    }
    uint32_t row = used_from(&set->pages, (uint32_t)low << set->pages.shift);
    for (int64_t i = set->before[low]; i < n; i++)
        row = used_from(&set->pages, row + 1);
    return row;
}

void vd_table_image_read(const vd_table_image *image, vd_table_column column, uint64_t offset,
                         size_t size, void *out)
{
    if (size == 0)
        return;
    if (column == VD_TABLE_STATE) {
        memcpy(out, (const char *)&image->state + offset, size);
        return;
    }
    field f = field_of(&image->status, column);
    const frozen_rows *set = &image->sets[f.is_pending];
    uint32_t row = nth_row(set, (int64_t)(offset / f.bytes));
    for (size_t done = 0, skip = offset % f.bytes; done < size; skip = 0, row++) {
        size_t piece = VD_MIN(f.bytes - skip, size - done);
        row = used_from(&set->pages, row);
        memcpy((char *)out + done, vd_record(&set->pages, row) + f.at + skip, piece);
        done += piece;
    }
}

static vd_digest sum_of_records(const vd_pages *pages)
{
    vd_digest sum = {0};
    uint32_t row = 0;
    for (int64_t i = 0; i < pages->count; i++, row++) {
        row = used_from(pages, row);
        XXH128_hash_t hash = XXH3_128bits(vd_record(pages, row), pages->stride);
        sum.high += hash.high64;
        sum.low += hash.low64;
    }
    return sum;
}

vd_digest vd_table_image_digest(const vd_table_image *image)
{
    struct {
        stored_state state;
        vd_digest sums[2];
    } whole = {image->state,
               {sum_of_records(&image->sets[0].pages), sum_of_records(&image->sets[1].pages)}};
    /* A part that was sent empty updates, or only declared, is the same as one that was not. */
    whole.state.version = whole.state.rule = whole.state.steps = 0;
    XXH128_hash_t hash = XXH3_128bits(&whole, sizeof whole);
    return (vd_digest){hash.high64, hash.low64};
}

/* Loading. Records are written where they will stay, and then added in order. */

struct vd_table_loader {
    vd_object base;
    vd_table_status status;
    vd_table_content *content;
    uint64_t written[VD_TABLE_COLUMNS];
};

static void destroy_loader(vd_object *object)
{
    vd_table_content_free(((vd_table_loader *)object)->content);
    free(object);
}

static vd_code damaged(vd_error *err, const char *what)
{
    return vd_fail(err, VD_DATA_LOSS, "A stored table is damaged: %s", what);
}

static vd_code read_state(const void *bytes, size_t size, stored_state *state, vd_table_spec *spec,
                          vd_error *err)
{
    *state = (stored_state){FORMAT_VERSION};
    if (size >= sizeof state->version)
        memcpy(state, bytes, VD_MIN(size, sizeof *state));
    if (state->version != FORMAT_VERSION)
        return vd_fail(err, VD_DATA_LOSS,
                       "A stored table has format version %" PRId64 ", and this varden reads %d",
                       state->version, FORMAT_VERSION);
    if (size != sizeof *state)
        return damaged(err, "its state has the wrong size");
    if (state->distribution < 0 || state->distribution > VD_TRUNCATED_NORMAL || state->rule < 0 ||
        state->rule >= VD_TABLE_RULES || state->steps < 0 || state->steps > INT64_MAX / 4 * 3)
        return damaged(err, "its initializer, optimizer or step is out of range");
    int64_t most = state->rule == VD_TABLE_NO_RULE ? 0 : INT32_MAX;
    if (state->rows < 0 || state->rows > most || state->pending < 0 || state->pending > most)
        return damaged(err, "its number of rows is out of range");
    *spec = (vd_table_spec){.width = state->width,
                            .shards = state->shards,
                            .part = state->part,
                            .key = state->key,
                            .distribution = (vd_distribution)state->distribution,
                            .offset = state->offset,
                            .scale = state->scale,
                            .admit_after = state->admit_after,
                            .max_pending = state->max_pending,
                            .max_age = state->max_age,
                            .capacity = state->capacity};
    vd_error why;
    return vd_table_check_spec(spec, &why) == VD_OK ? VD_OK : damaged(err, why.message);
}

vd_code vd_table_loader_new(vd_buffers *buffers, const void *state, size_t size,
                            vd_table_loader **out, vd_error *err)
{
    static const vd_class loader_class = {"table loader", destroy_loader};
    stored_state stored;
    vd_table_spec spec;
    VD_TRY(read_state(state, size, &stored, &spec, err));
    vd_table_loader *loader = VD_NEW(vd_table_loader);
    vd_object_init(&loader->base, &loader_class);
    loader->content = vd_table_content_new(buffers, &spec);
    vd_table_content_set_rule(loader->content, (vd_table_rule)stored.rule);
    loader->content->steps = stored.steps;
    loader->status = vd_table_content_status(loader->content);
    loader->status.rows = stored.rows;
    loader->status.pending = stored.pending;
    loader->written[VD_TABLE_STATE] = size;
    *out = loader;
    return VD_OK;
}

vd_table_status vd_table_loader_status(const vd_table_loader *loader)
{
    return loader->status;
}

vd_table_column_info vd_table_loader_column(const vd_table_loader *loader, vd_table_column column)
{
    return field_of(&loader->status, column).info;
}

vd_code vd_table_loader_write(vd_table_loader *loader, vd_table_column column, const void *data,
                              size_t size, vd_error *err)
{
    field f = field_of(&loader->status, column);
    uint64_t offset = loader->written[column];
    if (size > f.info.bytes - offset)
        return damaged(err, "a column is too long");
    if (size == 0)
        return VD_OK;
    vd_rows *rows = f.is_pending ? &loader->content->pending : &loader->content->rows;
    VD_TRY(vd_rows_extend(rows, (int64_t)((offset + size + f.bytes - 1) / f.bytes), err));
    uint32_t row = (uint32_t)(offset / f.bytes);
    for (size_t done = 0, skip = offset % f.bytes; done < size; skip = 0, row++) {
        size_t piece = VD_MIN(f.bytes - skip, size - done);
        memcpy(vd_record(&rows->pages, row) + f.at + skip, (const char *)data + done, piece);
        done += piece;
    }
    loader->written[column] += size;
    return VD_OK;
}

static bool holds(const vd_rows *rows, int64_t id)
{
    uint32_t found;
    vd_rows_find(rows, &id, 1, &found);
    return found != VD_NO_ROW;
}

static vd_code add_record(vd_table_content *content, vd_rows *rows, vd_error *err)
{
    uint32_t row = (uint32_t)rows->pages.count;
    int64_t id = vd_record_id(&rows->pages, row);
    int64_t step = rows->is_ordered ? vd_record_step(&rows->pages, row) : 0;
    if (step < 0 || step > content->steps)
        return damaged(err, "a row's step is out of range");
    if (holds(&content->rows, id) || holds(&content->pending, id))
        return damaged(err, "it has an id twice");
    if (rows == &content->pending) {
        int64_t count = *(const vd_record_int *)vd_record_payload(&rows->pages, row);
        if (count < 1 || count >= content->spec.admit_after)
            return damaged(err, "an id's count is out of range");
    }
    vd_rows_add(rows, id, step);
    return VD_OK;
}

static vd_code add_records(vd_table_content *content, vd_rows *rows, int64_t count, vd_error *err)
{
    enum { BATCH = 1024 };
    while (rows->pages.count < count) {
        int64_t ids[BATCH], size = VD_MIN(BATCH, count - rows->pages.count);
        for (int64_t i = 0; i < size; i++)
            ids[i] = vd_record_id(&rows->pages, (uint32_t)(rows->pages.count + i));
        vd_error why;
        if (vd_table_check_ids(content, ids, size, &why) != VD_OK)
            return damaged(err, why.message);
        VD_TRY(vd_rows_reserve(rows, ids, size, err));
        for (int64_t i = 0; i < size; i++)
            VD_TRY(add_record(content, rows, err));
    }
    return VD_OK;
}

vd_code vd_table_loader_finish(vd_table_loader *loader, vd_error *err)
{
    for (int column = 0; column < VD_TABLE_COLUMNS; column++)
        if (loader->written[column] != vd_table_loader_column(loader, column).bytes)
            return damaged(err, "a column is too short");
    vd_table_content *content = loader->content;
    VD_TRY(add_records(content, &content->rows, loader->status.rows, err));
    return add_records(content, &content->pending, loader->status.pending, err);
}

void vd_table_install(vd_table *table, vd_table_loader *loader)
{
    vd_table_replace(table, loader->content);
    loader->content = NULL;
}
