/* A part's life and its look-ups. Updates are in table_apply.c. */
#include "ps/tables/table.h"

#include <inttypes.h>
#include <string.h>

#include "common/cpu.h"
#include "common/memory.h"
#include "ps/tables/table_content.h"

static void destroy(vd_object *object)
{
    vd_table *table = (vd_table *)object;
    vd_table_content_free(table->content);
    pthread_rwlock_destroy(&table->placing);
    pthread_mutex_destroy(&table->writing);
    vd_unref(table->buffers);
    vd_resource_finish(&table->resource);
    free(table);
}

const vd_class vd_table_class = {"VardenTable", destroy};

vd_table *vd_table_new(vd_buffers *buffers, const char *container, const char *name)
{
    vd_table *table = VD_NEW(vd_table);
    vd_resource_init(&table->resource, &vd_table_class, container, name);
    table->buffers = vd_ref(buffers);
    pthread_mutex_init(&table->writing, NULL);
    vd_table_lock_init(&table->placing);
    return table;
}

vd_code vd_table_blame(const vd_table *table, vd_code rc, vd_error *err)
{
    return vd_error_wrap(err, rc, "Table '%s'", table->resource.name);
}

/* With `writing` held. Returns what the part had. */
static vd_table_content *exchange(vd_table *table, vd_table_content *content)
{
    pthread_rwlock_wrlock(&table->placing);
    vd_table_content *old = table->content;
    table->content = content;
    pthread_rwlock_unlock(&table->placing);
    return old;
}

void vd_table_replace(vd_table *table, vd_table_content *content)
{
    pthread_mutex_lock(&table->writing);
    vd_table_content *old = exchange(table, content);
    pthread_mutex_unlock(&table->writing);
    vd_table_content_free(old);
}

vd_code vd_table_initialize(vd_table *table, const vd_table_spec *spec, vd_error *err)
{
    VD_TRY(vd_table_blame(table, vd_table_check_spec(spec, err), err));
    vd_table_replace(table, vd_table_content_new(table->buffers, spec));
    return VD_OK;
}

void vd_table_clear(vd_table *table)
{
    vd_table_replace(table, NULL);
}

vd_table_content *vd_table_begin_reading(vd_table *table)
{
    pthread_rwlock_rdlock(&table->placing);
    if (table->content)
        pthread_rwlock_rdlock(&table->content->memory->guard);
    return table->content;
}

void vd_table_end_reading(vd_table *table)
{
    if (table->content)
        pthread_rwlock_unlock(&table->content->memory->guard);
    pthread_rwlock_unlock(&table->placing);
}

static vd_code check_declaration(const vd_table_content *content, const vd_table_spec *spec,
                                 const vd_rule *rule, vd_table_rule *kind, vd_error *err)
{
    VD_TRY(vd_table_check_spec(spec, err));
    if (content)
        VD_TRY(vd_table_match_specs(&content->spec, spec, err));
    return rule ? vd_table_check_rule(content, rule, kind, err) : VD_OK;
}

vd_code vd_table_check_declaration(vd_table *table, const vd_table_spec *spec, const vd_rule *rule,
                                   vd_error *err)
{
    vd_table_rule kind;
    vd_code rc = check_declaration(vd_table_begin_reading(table), spec, rule, &kind, err);
    vd_table_end_reading(table);
    return vd_table_blame(table, rc, err);
}

vd_code vd_table_declare(vd_table *table, const vd_table_spec *spec, const vd_rule *rule,
                         vd_error *err)
{
    vd_table_rule kind = VD_TABLE_NO_RULE;
    pthread_mutex_lock(&table->writing);
    vd_code rc = check_declaration(table->content, spec, rule, &kind, err);
    if (rc == VD_OK && !table->content)
        exchange(table, vd_table_content_new(table->buffers, spec));
    if (rc == VD_OK && rule && table->content->rule == VD_TABLE_NO_RULE)
        vd_table_content_set_rule(table->content, kind);
    pthread_mutex_unlock(&table->writing);
    return vd_table_blame(table, rc, err);
}

vd_table_status vd_table_status_of(vd_table *table)
{
    const vd_table_content *content = vd_table_begin_reading(table);
    vd_table_status status = content ? vd_table_content_status(content) : (vd_table_status){0};
    vd_table_end_reading(table);
    return status;
}

vd_code vd_table_uninitialized(const vd_table *table, vd_error *err)
{
    return vd_fail(err, VD_FAILED_PRECONDITION,
                   "Attempting to use uninitialized value %s. Initialize, declare or restore the "
                   "table first",
                   table->resource.name);
}

static void read_rows(const vd_table_content *content, const int64_t *ids, int64_t count,
                      float *out)
{
    enum { BATCH = 64, AHEAD = 6 };
    const vd_pages *pages = &content->rows.pages;
    const int64_t width = content->spec.width;
    const size_t bytes = (size_t)width * sizeof(float);
    for (int64_t first = 0; first < count; first += BATCH) {
        int size = (int)VD_MIN(BATCH, count - first);
        uint32_t found[BATCH];
        vd_rows_find(&content->rows, ids + first, size, found);
        for (int i = -AHEAD; i < size; i++) {
            if (i + AHEAD < size && found[i + AHEAD] != VD_NO_ROW)
                vd_record_prefetch(pages, found[i + AHEAD], bytes);
            if (i < 0)
                continue;
            float *row = out + (first + i) * width;
            if (found[i] == VD_NO_ROW)
                vd_table_initial_row(&content->spec, ids[first + i], row);
            else
                memcpy(row, vd_record_payload(pages, found[i]), bytes);
        }
    }
}

/* Reads the next slice, and moves `done` past it. */
static vd_code read_slice(const vd_table_content *content, const int64_t *ids, int64_t count,
                          int64_t width, float *rows, int64_t *done, vd_error *err)
{
    int64_t size = VD_MIN(count - *done, vd_table_slice(&content->spec));
    VD_TRY(vd_table_check_ids(content, ids + *done, size, err));
    if (width != content->spec.width)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Its rows have %" PRId64 " floats, not %" PRId64,
                       content->spec.width, width);
    read_rows(content, ids + *done, size, rows + *done * width);
    *done += size;
    return VD_OK;
}

vd_code vd_table_lookup(vd_table *table, const int64_t *ids, int64_t count, int64_t width,
                        float *rows, vd_error *err)
{
    unsigned long mode = vd_flush_denormals();
    int64_t done = 0;
    vd_code rc;
    do {
        const vd_table_content *content = vd_table_begin_reading(table);
        rc = content ? vd_table_blame(table,
                                      read_slice(content, ids, count, width, rows, &done, err), err)
                     : vd_table_uninitialized(table, err);
        vd_table_end_reading(table);
    } while (rc == VD_OK && done < count);
    vd_restore_denormals(mode);
    return rc;
}
