/* A tensor list or an optional, as the element of a VD_VARIANT tensor. Like a tensor, it is shared
 * by reference and may be changed only by one who holds the sole reference. */
#ifndef VD_COMMON_VARIANT_H
#define VD_COMMON_VARIANT_H

#include "common/tensor.h"

typedef enum { VD_LIST, VD_OPTIONAL } vd_variant_kind;

/* Freeing, adding and sending a variant recurse into those that it holds. */
enum { VD_MAX_VARIANT_DEPTH = 16, VD_MAX_ITEMS = 1 << 26 };

typedef struct {
    vd_object base;
    vd_variant_kind kind;
    vd_tensor **items; /* References. In a list, NULL is an element that has not been set. */
    int64_t count, capacity;
    int depth;          /* At least how many levels of variants are in it. */
    bool holds_handles; /* Whether it has ever held a resource handle, at any depth. */

    bool has_value;         /* Of an optional. */
    vd_dtype dtype;         /* The rest are a list's. */
    vd_shape element_shape; /* Partly known. */
    int64_t limit;          /* The most elements that may be pushed, or -1. */
} vd_variant;

/* An empty list of any shape with no limit, or an optional with no value. */
vd_variant *vd_variant_new(vd_variant_kind kind);

/* The same as `model`, but with no items. */
vd_variant *vd_variant_new_like(const vd_variant *model);

/* Unless the reference in `*variant` is the sole one, replaces it by one to a copy. */
VD_NODISCARD vd_code vd_variant_unshare(vd_variant **variant, vd_error *err);

/* New items are NULL. Growing by one takes constant time on average. */
VD_NODISCARD vd_code vd_variant_resize(vd_variant *variant, int64_t count, vd_error *err);

/* Takes its own reference to `item`, which may be NULL. */
VD_NODISCARD vd_code vd_variant_set(vd_variant *variant, int64_t i, vd_tensor *item, vd_error *err);

/* Whether there is a resource handle anywhere in the tensor. */
bool vd_tensor_holds_handles(const vd_tensor *tensor);

/* Element `i` of a VD_VARIANT tensor; NULL if that is empty or something else, such as a lock. */
vd_variant *vd_variant_at(const vd_tensor *tensor, int64_t i);

/* The elements, unchecked. */
static inline vd_variant **vd_variants_in(const vd_tensor *tensor)
{
    return tensor->data;
}

#endif
