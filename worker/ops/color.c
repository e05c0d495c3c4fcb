/* Color spaces, the distortions that augment images, and histograms. */
#include <math.h>

#include "worker/ops/reduce.h"

enum { HUE, SATURATION, VALUE };

static void to_hsv(double *pixel, double unused)
{
    (void)unused;
    double r = pixel[0], g = pixel[1], b = pixel[2];
    double value = fmax(r, fmax(g, b)), range = value - fmin(r, fmin(g, b));
    double sixths = r == value ? g - b : g == value ? b - r + 2 * range : r - g + 4 * range;
    pixel[HUE] = range > 0 ? sixths / (6 * range) + (sixths < 0) : 0;
    pixel[SATURATION] = value > 0 ? range / value : 0;
    pixel[VALUE] = value;
}

/* `range` is how far the smallest channel lies below the largest. */
static void paint(double *pixel, double hue, double range, double value)
{
    double shares[] = {fabs(6 * hue - 3) - 1, 2 - fabs(6 * hue - 2), 2 - fabs(6 * hue - 4)};
    for (int k = 0; k < 3; k++)
        pixel[k] = value - range * (1 - fmin(fmax(shares[k], 0), 1));
}

static void to_rgb(double *pixel, double unused)
{
    (void)unused;
    paint(pixel, pixel[HUE], pixel[SATURATION] * pixel[VALUE], pixel[VALUE]);
}

static void turn_hue(double *pixel, double delta)
{
    double least = fmin(pixel[0], fmin(pixel[1], pixel[2]));
    to_hsv(pixel, 0);
    double hue = pixel[HUE] + delta;
    paint(pixel, hue - floor(hue), pixel[VALUE] - least, pixel[VALUE]);
}

static void saturate(double *pixel, double scale)
{
    to_hsv(pixel, 0);
    pixel[SATURATION] = fmin(fmax(pixel[SATURATION] * scale, 0), 1);
    to_rgb(pixel, 0);
}

typedef struct {
    void (*apply)(double *pixel, double amount);
} recoloring;

static vd_code recolor(vd_call *c)
{
    const vd_tensor *images = c->in[0];
    VD_TRY(vd_input_rank(c, 0, c->n_in > 1 ? 3 : 1, VD_MAX_RANK));
    if (images->shape.dims[images->shape.rank - 1] != 3)
        return vd_invalid(c, "input must have 3 channels, but has shape %s",
                          VD_SHAPE_TEXT(&images->shape));
    if (c->n_in > 1)
        VD_TRY(vd_input_rank(c, 1, 0, 0));
    double amount = c->n_in > 1 ? *(const float *)c->in[1]->data : 0, *pixels;
    VD_TRY(vd_scratch(c, images->count, sizeof *pixels, &pixels));
    VD_TRY(vd_output_new(c, 0, &images->shape));
    vd_cast_elements(VD_F64, pixels, images->dtype, images->data, images->count);
    for (int64_t i = 0; i < images->count; i += 3)
        ((const recoloring *)c->variant)->apply(pixels + i, amount);
    vd_cast_elements(images->dtype, c->out[0]->data, VD_F64, pixels, images->count);
    return VD_OK;
}

static vd_code adjust_contrast(vd_call *c)
{
    const vd_shape *shape = &c->in[0]->shape;
    vd_tensor *sums;
    VD_TRY(vd_input_rank(c, 0, 3, VD_MAX_RANK));
    VD_TRY(vd_input_rank(c, 1, 0, 0));
    VD_TRY(vd_reduce(c, &vd_sum, c->in[0], 3U << (shape->rank - 3), &sums));
    VD_TRY(vd_output_new(c, 0, shape));
    int64_t channels = shape->dims[shape->rank - 1];
    int64_t pixels = vd_shape_product(shape, shape->rank - 3, shape->rank - 1);
    const float *in = c->in[0]->data, factor = *(const float *)c->in[1]->data;
    float *out = c->out[0]->data;
    for (int64_t i = 0; i < c->out[0]->count; i += channels) {
        const float *sum = vd_tensor_at(sums, i / (pixels * channels) * channels);
        for (int64_t k = 0; k < channels; k++) {
            float mean = sum[k] / (float)pixels;
            out[i + k] = (in[i + k] - mean) * factor + mean;
        }
    }
    return VD_OK;
}

static vd_code histogram(vd_call *c)
{
    enum { VALUES, RANGE, BINS };
    vd_tensor *values, *range;
    int64_t bins;
    VD_TRY(vd_input_rank(c, BINS, 0, 0));
    VD_TRY(vd_input_int(c, BINS, &bins));
    VD_TRY(vd_converted(c, c->in[VALUES], VD_F64, &values));
    VD_TRY(vd_converted(c, c->in[RANGE], VD_F64, &range));
    const double *ends = range->data, *x = values->data;
    if (!vd_shape_equal(&range->shape, VD_SHAPE(2)) || !(ends[0] < ends[1]))
        return vd_invalid(c, "value_range should satisfy value_range[0] < value_range[1]");
    if (bins <= 0)
        return vd_invalid(c, "nbins should be a positive number");
    VD_TRY(vd_output_zeros(c, 0, VD_SHAPE(bins)));
    double step = ends[1] / (double)bins - ends[0] / (double)bins;
    for (int64_t i = 0; i < values->count; i++) {
        if (isnan(x[i]))
            return vd_invalid(c, "Histogram values must not contain NaN");
        int64_t bin = (int64_t)fmin(fmax((x[i] - ends[0]) / step, 0), (double)(bins - 1));
        vd_tensor_set_index(c->out[0], bin, vd_tensor_index(c->out[0], bin) + 1);
    }
    return VD_OK;
}

#define RECOLOR(name, inputs, types, apply)                                                        \
    {                                                                                              \
        name, "images: T" inputs " -> output: T", "T: type(" types ") = float", recolor,           \
            VD_OP_WIDENS, &(const recoloring){apply},                                              \
    }

const vd_op vd_color_ops[] = {
    RECOLOR("RGBToHSV", "", "floats|halves", to_hsv),
    RECOLOR("HSVToRGB", "", "floats|halves", to_rgb),
    RECOLOR("AdjustHue", ", delta: float", "float|half", turn_hue),
    RECOLOR("AdjustSaturation", ", scale: float", "float|half", saturate),
    {"AdjustContrastv2", "images: T, contrast_factor: float -> output: T",
     "T: type(float|half) = float", adjust_contrast, VD_OP_WIDENS},
    {"HistogramFixedWidth", "values: T, value_range: T, nbins: int32 -> out: dtype",
     "T: type(floats|index), dtype: type(index) = int32", histogram},
    {0},
};
