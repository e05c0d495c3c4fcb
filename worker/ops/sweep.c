#include "worker/ops/sweep.h"

#include <inttypes.h>

#include "worker/ops/window.h"

vd_layout vd_layout_named(const char *format)
{
    return (vd_layout){(int)strlen(format), format[1] == 'C'};
}

/* Where the layout has the axis that is at `axis` when channels are last. */
static int position_of(vd_layout layout, int axis)
{
    return !layout.channels_first || axis == 0 ? axis : axis == layout.rank - 1 ? 1 : axis + 1;
}

vd_code vd_input_images(vd_call *c, int i, vd_layout layout, vd_tensor **out)
{
    VD_TRY(vd_input_rank(c, i, layout.rank, layout.rank));
    int order[VD_MAX_IMAGE_RANK];
    for (int axis = 0; axis < layout.rank; axis++)
        order[axis] = position_of(layout, axis);
    *out = c->in[i];
    return layout.channels_first ? vd_transposed(c, c->in[i], order, out) : VD_OK;
}

vd_code vd_input_image_shape(vd_call *c, int i, vd_layout layout, vd_shape *shape)
{
    vd_shape given;
    VD_TRY(vd_input_shape(c, i, &given));
    if (given.rank != layout.rank)
        return vd_invalid(c, "%s must have %d elements, but has %d", vd_input_name(c, i),
                          layout.rank, given.rank);
    shape->rank = layout.rank;
    for (int axis = 0; axis < layout.rank; axis++)
        shape->dims[axis] = given.dims[position_of(layout, axis)];
    return VD_OK;
}

vd_code vd_output_in_layout(vd_call *c, vd_layout layout)
{
    if (!layout.channels_first)
        return VD_OK;
    int order[VD_MAX_IMAGE_RANK];
    for (int axis = 0; axis < layout.rank; axis++)
        order[position_of(layout, axis)] = axis;
    vd_tensor *result = vd_call_hold(c, c->out[0]);
    c->out[0] = NULL;
    VD_TRY(vd_transposed(c, result, order, &result));
    return vd_output_share(c, 0, result, NULL);
}

vd_code vd_sweep_list(vd_layout layout, const char *name, const int64_t *values, int64_t count,
                      int64_t *list, vd_error *err)
{
    if (count != layout.rank)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "Sliding window %s field must specify %d dimensions", name, layout.rank);
    for (int axis = 0; axis < layout.rank; axis++) {
        list[axis] = values[position_of(layout, axis)];
        if (list[axis] < 1 || list[axis] > INT32_MAX)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Sliding window %s must be positive and below 2^31, but has %" PRId64,
                           name, list[axis]);
    }
    return VD_OK;
}

static const vd_attr *attr_named(const vd_kernel *kernel, const char *name)
{
    const vd_signature *signature = kernel->node->signature;
    for (size_t i = 0; i < signature->attrs.count; i++)
        if (strcmp(signature->attrs.items[i].name, name) == 0)
            return &kernel->attr[i];
    return NULL;
}

static vd_code read_list(const vd_kernel *kernel, vd_layout layout, const char *name, int64_t *list,
                         vd_error *err)
{
    const vd_attr *attr = attr_named(kernel, name);
    int64_t values[VD_MAX_IMAGE_RANK];
    for (size_t i = 0; i < VD_MAX_IMAGE_RANK; i++)
        values[i] = attr && i < attr->count ? attr->items[i].i : 1;
    return vd_sweep_list(layout, name, values, attr ? (int64_t)attr->count : layout.rank, list,
                         err);
}

static vd_code read_paddings(const vd_attr *attr, vd_sweep_spec *spec, vd_error *err)
{
    int rank = spec->layout.rank, wanted = spec->padding == VD_PAD_EXPLICIT ? 2 * rank : 0;
    if (attr->count != (size_t)wanted)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "explicit_paddings attribute must contain %d values, but got: %zu", wanted,
                       attr->count);
    for (int i = 0; i < wanted; i++) {
        int axis = i / 2;
        int64_t amount = attr->items[2 * position_of(spec->layout, axis) + i % 2].i;
        if (amount < 0 || amount > INT32_MAX)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "All elements of explicit_paddings must be nonnegative and below 2^31");
        if (amount != 0 && (axis == 0 || axis == rank - 1))
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Nonzero explicit padding in the batch or depth dimensions is not "
                           "supported");
        (i % 2 ? spec->after : spec->before)[axis] = amount;
    }
    return VD_OK;
}

vd_code vd_sweep_spec_of(const vd_kernel *kernel, vd_sweep_spec *spec, vd_error *err)
{
    *spec = (vd_sweep_spec){vd_layout_named(attr_named(kernel, "data_format")->s),
                            attr_named(kernel, "padding")->i};
    VD_TRY(read_list(kernel, spec->layout, "ksize", spec->sizes, err));
    VD_TRY(read_list(kernel, spec->layout, "strides", spec->strides, err));
    VD_TRY(read_list(kernel, spec->layout, "dilations", spec->dilations, err));
    const vd_attr *paddings = attr_named(kernel, "explicit_paddings");
    return paddings ? read_paddings(paddings, spec, err) : VD_OK;
}

static vd_code lay_axis(const vd_sweep_spec *spec, int at, int64_t in, vd_sweep_axis *axis,
                        vd_error *err)
{
    *axis = (vd_sweep_axis){.in = in,
                            .size = spec->sizes[at],
                            .stride = spec->strides[at],
                            .dilation = spec->dilations[at],
                            .before = spec->before[at]};
    if (axis->size > INT32_MAX)
        return vd_fail(err, VD_INVALID_ARGUMENT, "filter too large");
    int64_t span = (axis->size - 1) * axis->dilation + 1;
    if (spec->padding == VD_PAD_SAME) {
        axis->out = (in + axis->stride - 1) / axis->stride;
        axis->before = VD_MAX((axis->out - 1) * axis->stride + span - in, 0) / 2;
    } else {
        axis->out = (in + axis->before + spec->after[at] - span + axis->stride) / axis->stride;
    }
    if (axis->out < 0)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "Computed output size would be negative: %" PRId64 " [input_size: %" PRId64
                       ", effective_filter_size: %" PRId64 ", stride: %" PRId64 "]",
                       axis->out, in, span, axis->stride);
    return VD_OK;
}

vd_code vd_sweep_over(const vd_sweep_spec *spec, const vd_shape *in, int64_t channels,
                      vd_sweep *sweep, vd_shape *out, vd_error *err)
{
    int rank = spec->layout.rank;
    *sweep = (vd_sweep){.batch = in->dims[0], .taps = 1, .axis = {{1, 1, 1, 1, 1, 0}}};
    *out = *in;
    out->dims[rank - 1] = channels;
    for (int at = 1; at < rank - 1; at++) {
        vd_sweep_axis *axis = &sweep->axis[at + VD_SPATIAL_AXES + 1 - rank];
        VD_TRY(lay_axis(spec, at, in->dims[at], axis, err));
        out->dims[at] = axis->out;
        if (__builtin_mul_overflow(sweep->taps, axis->size, &sweep->taps))
            sweep->taps = INT64_MAX;
    }
    int64_t count;
    VD_TRY(vd_shape_count(out, &count, err));
    sweep->in_pixels = vd_shape_product(in, 1, rank - 1);
    sweep->out_pixels = vd_shape_product(out, 1, rank - 1);
    return VD_OK;
}
