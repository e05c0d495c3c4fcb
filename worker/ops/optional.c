/* Optionals, in which a functional branch keeps what its gradient needs. */
#include <inttypes.h>

#include "worker/ops/pieces.h"

/* With no inputs, it is one with no value. */
static vd_code make_optional(vd_call *c)
{
    vd_variant *optional = vd_output_variant(c, VD_OPTIONAL);
    optional->has_value = c->n_in > 0;
    VD_TRY(vd_variant_resize(optional, c->n_in, c->err));
    for (int i = 0; i < c->n_in; i++)
        VD_TRY(vd_variant_set(optional, i, c->in[i], c->err));
    return VD_OK;
}

static vd_code input_optional(vd_call *c, const vd_variant **optional)
{
    VD_TRY(vd_input_rank(c, 0, 0, 0));
    *optional = vd_variant_at(c->in[0], 0);
    if (!*optional || (*optional)->kind != VD_OPTIONAL)
        return vd_invalid(c, "The input must be an optional");
    return VD_OK;
}

static vd_code has_value(vd_call *c)
{
    const vd_variant *optional;
    VD_TRY(input_optional(c, &optional));
    c->out[0] = vd_tensor_scalar(VD_BOOL, &optional->has_value);
    return VD_OK;
}

static vd_code get_value(vd_call *c)
{
    enum { TYPES, SHAPES };
    const vd_variant *optional;
    VD_TRY(input_optional(c, &optional));
    if (!optional->has_value)
        return vd_invalid(c, "The given optional does not have a value.");
    if (optional->count != c->n_out || c->attr[SHAPES].count != c->attr[TYPES].count)
        return vd_invalid(c, "The given optional has %" PRId64 " components, expected %d",
                          optional->count, c->n_out);
    for (int i = 0; i < c->n_out; i++) {
        vd_tensor *item = optional->items[i];
        const vd_shape *shape = c->attr[SHAPES].items[i].shape;
        if (item->dtype != vd_output_type(c, i) || !vd_shape_merge(shape, &item->shape, NULL))
            return vd_invalid(c, "Component %d of the given optional is %s %s, expected %s %s", i,
                              vd_dtype_name(item->dtype), VD_SHAPE_TEXT(&item->shape),
                              vd_dtype_name(vd_output_type(c, i)), VD_SHAPE_TEXT(shape));
        c->out[i] = vd_ref(item);
    }
    return VD_OK;
}

const vd_op vd_optional_ops[] = {
    {"OptionalNone", "-> optional: variant", "", make_optional, VD_OP_INSTANT},
    {"OptionalFromValue", "components: Toutput_types -> optional: variant",
     "Toutput_types: list(type)", make_optional, VD_OP_INSTANT},
    {"OptionalHasValue", "optional: variant -> has_value: bool", "", has_value, VD_OP_INSTANT},
    {"OptionalGetValue", "optional: variant -> components: output_types",
     "output_types: list(type), output_shapes: list(shape)", get_value, VD_OP_INSTANT},
    {0},
};
