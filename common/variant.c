#include "common/variant.h"

#include <inttypes.h>

#include "common/memory.h"

static void destroy(vd_object *object)
{
    vd_variant *variant = (vd_variant *)object;
    for (int64_t i = 0; i < variant->count; i++)
        vd_unref(variant->items[i]);
    free(variant->items);
    free(variant);
}

static const vd_class variant_class = {"variant", destroy};

vd_variant *vd_variant_at(const vd_tensor *tensor, int64_t i)
{
    return vd_cast(vd_variants_in(tensor)[i], &variant_class);
}

vd_variant *vd_variant_new(vd_variant_kind kind)
{
    vd_variant *variant = VD_NEW(vd_variant);
    vd_object_init(&variant->base, &variant_class);
    variant->kind = kind;
    variant->element_shape.rank = -1;
    variant->limit = -1;
    return variant;
}

vd_variant *vd_variant_new_like(const vd_variant *model)
{
    vd_variant *variant = vd_variant_new(model->kind);
    variant->has_value = model->has_value;
    variant->dtype = model->dtype;
    variant->element_shape = model->element_shape;
    variant->limit = model->limit;
    return variant;
}

vd_code vd_variant_resize(vd_variant *variant, int64_t count, vd_error *err)
{
    if (count > variant->capacity) {
        int64_t capacity = VD_MAX(count, 2 * variant->capacity);
        vd_tensor **items =
            count > VD_MAX_ITEMS ? NULL : realloc(variant->items, (size_t)capacity * sizeof *items);
        if (!items)
            return vd_fail(err, VD_RESOURCE_EXHAUSTED,
                           "There is no room for a list of %" PRId64 " tensors", count);
        variant->items = items;
        variant->capacity = capacity;
    }
    while (variant->count > count)
        vd_unref(variant->items[--variant->count]);
    while (variant->count < count)
        variant->items[variant->count++] = NULL;
    return VD_OK;
}

vd_code vd_variant_unshare(vd_variant **variant, vd_error *err)
{
    vd_variant *shared = *variant;
    if (vd_is_sole_reference(shared))
        return VD_OK;
    vd_variant *copy = vd_variant_new_like(shared);
    vd_code rc = vd_variant_resize(copy, shared->count, err);
    for (int64_t i = 0; i < copy->count; i++)
        copy->items[i] = vd_ref(shared->items[i]);
    copy->depth = shared->depth;
    copy->holds_handles = shared->holds_handles;
    *variant = rc == VD_OK ? copy : shared;
    vd_unref(rc == VD_OK ? shared : copy);
    return rc;
}

bool vd_tensor_holds_handles(const vd_tensor *tensor)
{
    for (int64_t i = 0; tensor->dtype == VD_VARIANT && i < tensor->count; i++)
        if (vd_variant_at(tensor, i) && vd_variant_at(tensor, i)->holds_handles)
            return true;
    return tensor->dtype == VD_RESOURCE;
}

vd_code vd_variant_set(vd_variant *variant, int64_t i, vd_tensor *item, vd_error *err)
{
    for (int64_t k = 0; item && item->dtype == VD_VARIANT && k < item->count; k++) {
        const vd_variant *inner = vd_variant_at(item, k);
        if (inner && inner->depth >= VD_MAX_VARIANT_DEPTH)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Lists and optionals are nested more than %d deep",
                           VD_MAX_VARIANT_DEPTH);
        if (inner)
            variant->depth = VD_MAX(variant->depth, inner->depth + 1);
    }
    variant->holds_handles |= item && vd_tensor_holds_handles(item);
    vd_tensor *old = variant->items[i];
    variant->items[i] = vd_ref(item);
    vd_unref(old);
    return VD_OK;
}
