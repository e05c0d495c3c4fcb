/* TensorFlow's lookup tables: maps from scalar keys to values of one shape. A fixed table is filled
 * once, and a mutable one starts empty. Any thread; each call is atomic.
 *
 * Keys and values have the table's types. Values have the shape of their keys, then the table's. */
#ifndef VD_PS_LOOKUP_H
#define VD_PS_LOOKUP_H

#include "common/tensor.h"
#include "ps/store.h"

typedef struct {
    vd_dtype key_type, value_type; /* Plain types or strings. */
    vd_shape value_shape;
    bool is_mutable;
    vd_buffers *buffers; /* Is charged for the entries. Outlasts every call, or is NULL. */
} vd_lookup_spec;

typedef struct vd_lookup vd_lookup;
extern const vd_class vd_lookup_class;

vd_lookup *vd_lookup_new(const vd_lookup_spec *spec, const char *container, const char *name);
const vd_lookup_spec *vd_lookup_spec_of(const vd_lookup *table);
int64_t vd_lookup_size(vd_lookup *table);

/* Sets the whole content. A fixed table keeps its first, and as in TensorFlow refuses a later one
 * only if that has another size. */
VD_NODISCARD vd_code vd_lookup_import(vd_lookup *table, const vd_tensor *keys,
                                      const vd_tensor *values, vd_error *err);

/* For mutable tables. With NULL `values`, removes the keys. */
VD_NODISCARD vd_code vd_lookup_set(vd_lookup *table, const vd_tensor *keys, const vd_tensor *values,
                                   vd_error *err);

/* `fallback` is one value, or one for each key. The caller releases what these two set, also after
 * a failure. An export is in the order in which keys were added. */
VD_NODISCARD vd_code vd_lookup_find(vd_lookup *table, const vd_tensor *keys,
                                    const vd_tensor *fallback, vd_tensor **values, vd_error *err);
VD_NODISCARD vd_code vd_lookup_export(vd_lookup *table, vd_tensor **keys, vd_tensor **values,
                                      vd_error *err);

#endif
