#include "ps/lookup.h"

#include <inttypes.h>
#include <pthread.h>

#include "common/map.h"
#include "common/memory.h"
#include "common/quota.h"
#include "common/string_bytes.h"

enum { ENTRY_OVERHEAD = 128 }; /* Of the map and of malloc. */

struct vd_lookup {
    vd_resource resource;
    vd_lookup_spec spec;
    int64_t width; /* The elements in a value. */
    pthread_mutex_t mutex;
    bool is_ready;
    vd_map entries;
};

typedef struct {
    size_t key_size;
    int64_t value[]; /* Elements of the table's type. */
} entry;

typedef struct {
    const void *data;
    size_t size;
} bytes;

static bytes bytes_at(vd_dtype dtype, const void *elements, int64_t i)
{
    const vd_string *strings = elements;
    if (dtype == VD_STRING)
        return (bytes){vd_string_text(&strings[i]), strings[i].size};
    return (bytes){(const char *)elements + i * vd_dtype_size(dtype), vd_dtype_size(dtype)};
}

static char *value_at(const vd_lookup *table, const vd_tensor *values, int64_t i)
{
    return (char *)values->data + i * table->width * vd_dtype_size(values->dtype);
}

static size_t cost_of(const vd_lookup *table, size_t key_size, const void *value)
{
    vd_dtype dtype = table->spec.value_type;
    return ENTRY_OVERHEAD + key_size + (size_t)table->width * vd_dtype_size(dtype) +
           vd_string_bytes(dtype, value, table->width);
}

/* For every key at once, so that a refusal changes nothing. Freeing an entry refunds its share. */
static vd_code charge(const vd_lookup *table, const vd_tensor *keys, const vd_tensor *values,
                      vd_error *err)
{
    size_t total = 0;
    for (int64_t i = 0; i < keys->count; i++)
        total +=
            cost_of(table, bytes_at(keys->dtype, keys->data, i).size, value_at(table, values, i));
    return vd_error_wrap(err, vd_quota_charge(table->spec.buffers, total, "its entries", err),
                         "Table '%s'", table->resource.name);
}

static void free_entry(const vd_lookup *table, entry *e)
{
    if (!e)
        return;
    vd_quota_refund(table->spec.buffers, cost_of(table, e->key_size, e->value));
    vd_elements_zero(table->spec.value_type, e->value, table->width);
    free(e);
}

static void clear(const vd_lookup *table, vd_map *entries)
{
    for (vd_map_entry *e = entries->first; e; e = vd_map_next(e))
        free_entry(table, vd_map_value(e));
    vd_map_clear(entries, NULL);
}

static void destroy(vd_object *object)
{
    vd_lookup *table = (vd_lookup *)object;
    clear(table, &table->entries);
    pthread_mutex_destroy(&table->mutex);
    vd_resource_finish(&table->resource);
    free(table);
}

/* The type name in TensorFlow's handles. */
const vd_class vd_lookup_class = {"N10tensorflow6lookup15LookupInterfaceE", destroy};

vd_lookup *vd_lookup_new(const vd_lookup_spec *spec, const char *container, const char *name)
{
    vd_lookup *table = VD_NEW(vd_lookup);
    vd_resource_init(&table->resource, &vd_lookup_class, container, name);
    table->spec = *spec;
    table->width = vd_shape_product(&spec->value_shape, 0, spec->value_shape.rank);
    table->is_ready = spec->is_mutable;
    pthread_mutex_init(&table->mutex, NULL);
    return table;
}

const vd_lookup_spec *vd_lookup_spec_of(const vd_lookup *table)
{
    return &table->spec;
}

int64_t vd_lookup_size(vd_lookup *table)
{
    pthread_mutex_lock(&table->mutex);
    size_t size = vd_map_count(&table->entries);
    pthread_mutex_unlock(&table->mutex);
    return (int64_t)size;
}

static vd_code shape_for(const vd_lookup *table, const vd_shape *keys, vd_shape *shape,
                         vd_error *err)
{
    *shape = *keys;
    return vd_shape_extend(shape, &table->spec.value_shape, 0, table->spec.value_shape.rank, err);
}

static vd_code check_values(const vd_lookup *table, const vd_tensor *keys, const vd_tensor *values,
                            const char *role, vd_error *err)
{
    vd_shape shape;
    VD_TRY(shape_for(table, &keys->shape, &shape, err));
    if (vd_shape_equal(&values->shape, &shape))
        return VD_OK;
    return vd_fail(err, VD_INVALID_ARGUMENT, "Expected shape %s for %s, got %s",
                   VD_SHAPE_TEXT(&shape), role, VD_SHAPE_TEXT(&values->shape));
}

/* Returns the entry that had the key, for the caller to free. */
static entry *put(const vd_lookup *table, vd_map *entries, bytes key, const void *value)
{
    entry *e = vd_alloc(1, sizeof *e + table->width * vd_dtype_size(table->spec.value_type));
    e->key_size = key.size;
    vd_elements_copy(table->spec.value_type, e->value, value, table->width);
    return vd_map_put(entries, key.data, key.size, e);
}

static bool holds(const vd_lookup *table, const entry *e, const void *value)
{
    for (int64_t i = 0; i < table->width; i++) {
        bytes a = bytes_at(table->spec.value_type, e->value, i);
        bytes b = bytes_at(table->spec.value_type, value, i);
        if (a.size != b.size || memcmp(a.data, b.data, a.size) != 0)
            return false;
    }
    return true;
}

static vd_code fill(const vd_lookup *table, vd_map *entries, const vd_tensor *keys,
                    const vd_tensor *values, vd_error *err)
{
    VD_TRY(charge(table, keys, values, err));
    vd_code rc = VD_OK;
    for (int64_t i = 0; i < keys->count; i++) {
        const void *value = value_at(table, values, i);
        entry *old = put(table, entries, bytes_at(keys->dtype, keys->data, i), value);
        bool conflicts = old && !table->spec.is_mutable && !holds(table, old, value);
        free_entry(table, old);
        if (conflicts && rc == VD_OK)
            rc = vd_fail(err, VD_FAILED_PRECONDITION,
                         "HashTable has different value for same key, at position %" PRId64
                         " of the keys for table '%s'",
                         i, table->resource.name);
    }
    return rc;
}

/* Exchanges the table's entries for `entries`, unless it is fixed and has been filled. */
static vd_code publish(vd_lookup *table, vd_map *entries, vd_error *err)
{
    pthread_mutex_lock(&table->mutex);
    bool conflicts = false;
    if (table->spec.is_mutable || !table->is_ready) {
        vd_map old = table->entries;
        table->entries = *entries;
        *entries = old;
        table->is_ready = true;
    } else {
        conflicts = vd_map_count(entries) != vd_map_count(&table->entries);
    }
    pthread_mutex_unlock(&table->mutex);
    if (conflicts)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "Table was already initialized with different data: '%s'",
                       table->resource.name);
    return VD_OK;
}

vd_code vd_lookup_import(vd_lookup *table, const vd_tensor *keys, const vd_tensor *values,
                         vd_error *err)
{
    VD_TRY(check_values(table, keys, values, "value", err));
    vd_map entries = {0};
    vd_code rc = fill(table, &entries, keys, values, err);
    if (rc == VD_OK)
        rc = publish(table, &entries, err);
    clear(table, &entries);
    return rc;
}

vd_code vd_lookup_set(vd_lookup *table, const vd_tensor *keys, const vd_tensor *values,
                      vd_error *err)
{
    if (!table->spec.is_mutable)
        return vd_fail(err, VD_UNIMPLEMENTED, "Table '%s' is not mutable", table->resource.name);
    if (values) {
        VD_TRY(check_values(table, keys, values, "value", err));
        VD_TRY(charge(table, keys, values, err));
    }
    pthread_mutex_lock(&table->mutex);
    for (int64_t i = 0; i < keys->count; i++) {
        bytes key = bytes_at(keys->dtype, keys->data, i);
        free_entry(table, values ? put(table, &table->entries, key, value_at(table, values, i))
                                 : vd_map_remove(&table->entries, key.data, key.size));
    }
    pthread_mutex_unlock(&table->mutex);
    return VD_OK;
}

static vd_code check_ready(const vd_lookup *table, vd_error *err)
{
    if (table->is_ready)
        return VD_OK;
    return vd_fail(err, VD_FAILED_PRECONDITION,
                   "Table not initialized: '%s'. Run the tables initializer first.",
                   table->resource.name);
}

vd_code vd_lookup_find(vd_lookup *table, const vd_tensor *keys, const vd_tensor *fallback,
                       vd_tensor **values, vd_error *err)
{
    bool has_one_fallback = vd_shape_equal(&fallback->shape, &table->spec.value_shape);
    if (!has_one_fallback)
        VD_TRY(check_values(table, keys, fallback, "default value", err));
    vd_shape shape;
    VD_TRY(shape_for(table, &keys->shape, &shape, err));
    VD_TRY(vd_tensor_new(table->spec.buffers, fallback->dtype, &shape, values, err));
    pthread_mutex_lock(&table->mutex);
    vd_code rc = check_ready(table, err);
    size_t copied = 0;
    for (int64_t i = 0; rc == VD_OK && i < keys->count; i++) {
        bytes key = bytes_at(keys->dtype, keys->data, i);
        const entry *found = vd_map_get(&table->entries, key.data, key.size);
        const void *value = found ? (const void *)found->value
                                  : value_at(table, fallback, has_one_fallback ? 0 : i);
        vd_elements_copy(fallback->dtype, value_at(table, *values, i), value, table->width);
        /* One long string may be asked for any number of times. */
        size_t before = copied;
        copied += vd_string_bytes(fallback->dtype, value, table->width);
        if (copied / VD_QUOTA_RESERVE > before / VD_QUOTA_RESERVE)
            rc = vd_quota_check(table->spec.buffers, copied, "strings", err);
    }
    pthread_mutex_unlock(&table->mutex);
    return rc;
}

static vd_code export_locked(const vd_lookup *table, vd_tensor **keys, vd_tensor **values,
                             vd_error *err)
{
    const vd_lookup_spec *spec = &table->spec;
    vd_shape count = {1, {(int64_t)vd_map_count(&table->entries)}}, shape;
    VD_TRY(check_ready(table, err));
    VD_TRY(shape_for(table, &count, &shape, err));
    VD_TRY(vd_tensor_new(spec->buffers, spec->key_type, &count, keys, err));
    VD_TRY(vd_tensor_new(spec->buffers, spec->value_type, &shape, values, err));
    int64_t i = 0;
    for (vd_map_entry *e = table->entries.first; e; e = vd_map_next(e), i++) {
        const entry *found = vd_map_value(e);
        if (spec->key_type == VD_STRING)
            vd_string_set((vd_string *)(*keys)->data + i, vd_map_key(e), found->key_size);
        else
            memcpy((char *)(*keys)->data + i * found->key_size, vd_map_key(e), found->key_size);
        vd_elements_copy(spec->value_type, value_at(table, *values, i), found->value, table->width);
    }
    return VD_OK;
}

vd_code vd_lookup_export(vd_lookup *table, vd_tensor **keys, vd_tensor **values, vd_error *err)
{
    pthread_mutex_lock(&table->mutex);
    vd_code rc = export_locked(table, keys, values, err);
    pthread_mutex_unlock(&table->mutex);
    return rc;
}
