/* Ops that output a serialized Summary, for TensorBoard. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "common/formats/png.h"
#include "common/graph/attr.h"
#include "common/wire/tensor_proto.h"
#include "common/wire/unpack.h"
#include "proto/tensorflow/summary.pb-c.h"
#include "worker/ops/elementwise.h"
#include "worker/ops/text.h"

typedef Tensorflow__Summary__Value summary_value;

#define VALUE_IS(kind) TENSORFLOW__SUMMARY__VALUE__VALUE_##kind

/* Summaries merge by concatenation, so each value is written as a summary of its own. */
static void add_value(vd_text *text, summary_value *value)
{
    Tensorflow__Summary one = TENSORFLOW__SUMMARY__INIT;
    one.n_value = 1;
    one.value = &value;
    uint8_t *packed = malloc(tensorflow__summary__get_packed_size(&one));
    if (packed)
        vd_text_add(text, packed, tensorflow__summary__pack(&one, packed));
    text->failed |= !packed;
    free(packed);
}

static vd_code output_value(vd_call *c, summary_value *value)
{
    vd_text text = {0};
    add_value(&text, value);
    return vd_text_output(c, &text);
}

static summary_value tagged(const vd_call *c, int64_t i, Tensorflow__Summary__Value__ValueCase kind)
{
    summary_value value = TENSORFLOW__SUMMARY__VALUE__INIT;
    value.tag = (char *)vd_string_text(vd_tensor_at(c->in[0], i));
    value.value_case = kind;
    return value;
}

static vd_code scalar_summary(vd_call *c)
{
    vd_tensor *numbers;
    VD_TRY(vd_inputs_alike(c, 0, 1));
    VD_TRY(vd_converted(c, c->in[1], VD_F32, &numbers));
    vd_text text = {0};
    for (int64_t i = 0; i < numbers->count; i++) {
        summary_value value = tagged(c, i, VALUE_IS(SIMPLE_VALUE));
        value.simple_value = ((const float *)numbers->data)[i];
        add_value(&text, &value);
    }
    return vd_text_output(c, &text);
}

/* Bucket limits grow by a tenth from 1e-12 to 1e20, then jump to DBL_MAX, on both sides of 0. */
enum { BUCKETS_PER_SIDE = 775, BUCKETS = 2 * BUCKETS_PER_SIDE + 1 };

static vd_code prepare_limits(vd_kernel *kernel, vd_error *err)
{
    (void)err;
    double *limits = kernel->state = vd_arena_alloc(kernel->arena, BUCKETS, sizeof *limits);
    double limit = 1e-12;
    for (int i = 1; i <= BUCKETS_PER_SIDE; i++) {
        limits[BUCKETS_PER_SIDE + i] = i < BUCKETS_PER_SIDE ? limit : DBL_MAX;
        limits[BUCKETS_PER_SIDE - i] = -limits[BUCKETS_PER_SIDE + i];
        limit *= 1.1;
    }
    return VD_OK;
}

static int bucket_of(const double *limits, double x)
{
    int low = 0, high = BUCKETS - 1;
    while (low < high) {
        int middle = (low + high) / 2;
        if (x < limits[middle])
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static vd_code histogram_summary(vd_call *c)
{
    const double *limits = c->kernel->state;
    double counts[BUCKETS] = {0}, kept_limits[BUCKETS];
    vd_tensor *numbers;
    VD_TRY(vd_input_rank(c, 0, 0, 0));
    VD_TRY(vd_converted(c, c->in[1], VD_F64, &numbers));
    Tensorflow__HistogramProto h = TENSORFLOW__HISTOGRAM_PROTO__INIT;
    h.min = DBL_MAX;
    h.max = -DBL_MAX;
    h.num = (double)numbers->count;
    for (int64_t i = 0; i < numbers->count; i++) {
        double x = ((const double *)numbers->data)[i];
        if (!isfinite(x))
            return vd_invalid(c, "%s in summary histogram for: %s", isnan(x) ? "Nan" : "Infinity",
                              c->kernel->node->name);
        counts[bucket_of(limits, x)]++;
        h.min = VD_MIN(x, h.min);
        h.max = VD_MAX(x, h.max);
        h.sum += x;
        h.sum_squares += x * x;
    }
    /* A run of empty buckets becomes its last one. */
    for (int i = 0; i < BUCKETS; i++) {
        if (counts[i] > 0 || i + 1 == BUCKETS || counts[i + 1] > 0) {
            kept_limits[h.n_bucket_limit++] = limits[i];
            counts[h.n_bucket++] = counts[i];
        }
    }
    h.bucket_limit = kept_limits;
    h.bucket = counts;
    summary_value value = tagged(c, 0, VALUE_IS(HISTO));
    value.histo = &h;
    return output_value(c, &value);
}

/* Python reads a summary's strings only from `string_val`. */
static void list_strings(vd_arena *arena, const vd_tensor *tensor, Tensorflow__TensorProto *proto)
{
    const vd_string *strings = tensor->data;
    proto->tensor_content.len = 0;
    proto->n_string_val = (size_t)tensor->count;
    proto->string_val = vd_arena_alloc(arena, proto->n_string_val, sizeof *proto->string_val);
    for (int64_t i = 0; i < tensor->count; i++)
        proto->string_val[i] = (ProtobufCBinaryData){strings[i].size, (uint8_t *)strings[i].data};
}

static vd_code tensor_summary(vd_call *c)
{
    enum { TAG, TENSOR, METADATA };
    VD_TRY(vd_input_rank(c, TAG, 0, 0));
    VD_TRY(vd_input_rank(c, METADATA, 0, 0));
    vd_arena *arena = vd_call_hold(c, vd_arena_new());
    const vd_string *metadata = c->in[METADATA]->data;
    summary_value value = tagged(c, 0, VALUE_IS(TENSOR));
    VD_TRY(vd_unpack(arena, &tensorflow__summary_metadata__descriptor, vd_string_text(metadata),
                     metadata->size, &value.metadata, c->err));
    VD_TRY(vd_tensor_to_proto(arena, c->in[TENSOR], &value.tensor, c->err));
    if (c->in[TENSOR]->dtype == VD_STRING)
        list_strings(arena, c->in[TENSOR], value.tensor);
    return output_value(c, &value);
}

static vd_code merge_one(vd_call *c, vd_arena *arena, const vd_string *part, vd_map *tags,
                         vd_text *merged)
{
    Tensorflow__Summary *summary;
    vd_code rc = vd_unpack(arena, &tensorflow__summary__descriptor, vd_string_text(part),
                           part->size, &summary, c->err);
    if (rc != VD_OK)
        return vd_error_wrap(c->err, rc, "Could not parse one of the summary inputs");
    for (size_t i = 0; i < summary->n_value; i++) {
        char *tag = summary->value[i]->tag;
        if (*tag && vd_map_put_text(tags, tag, tag))
            return vd_invalid(c, "Duplicate tag %s found in summary inputs", tag);
    }
    vd_text_add(merged, part->data, part->size);
    return VD_OK;
}

static vd_code merge_summary(vd_call *c)
{
    vd_arena *arena = vd_call_hold(c, vd_arena_new());
    vd_map tags = {0};
    vd_text merged = {0};
    vd_code rc = VD_OK;
    for (int k = 0; k < c->n_in; k++)
        for (int64_t i = 0; rc == VD_OK && i < c->in[k]->count; i++)
            rc = merge_one(c, arena, vd_tensor_at(c->in[k], i), &tags, &merged);
    vd_map_clear(&tags, NULL);
    VD_TRY(vd_text_output(c, &merged));
    return rc;
}

static vd_code prepare_bad_color(vd_kernel *kernel, vd_error *err)
{
    static const uint8_t red[] = {255, 0, 0, 255};
    const Tensorflow__AttrValue *given = vd_node_attr(kernel->node, "bad_color");
    vd_tensor *color;
    if (given && given->value_case == TENSORFLOW__ATTR_VALUE__VALUE_TENSOR) {
        VD_TRY(vd_tensor_from_proto(NULL, given->tensor, &color, err));
    } else {
        VD_TRY(vd_tensor_new(NULL, VD_U8, VD_SHAPE(sizeof red), &color, err));
        memcpy(color->data, red, sizeof red);
    }
    vd_arena_keep(kernel->arena, kernel->state = color);
    vd_unref(color);
    if (color->dtype != VD_U8 || color->shape.rank != 1)
        return vd_fail(err, VD_INVALID_ARGUMENT, "bad_color must be a vector of uint8");
    return VD_OK;
}

static bool is_finite_pixel(const float *pixel, int channels)
{
    for (int k = 0; k < channels; k++)
        if (!isfinite(pixel[k]))
            return false;
    return true;
}

/* Stretches an image over [0, 255], or around 128 if it has negative values. */
static vd_code quantize(vd_call *c, const float *from, vd_image *image)
{
    const vd_tensor *bad_color = c->kernel->state;
    int channels = image->channels;
    if (bad_color->count < channels)
        return vd_invalid(c, "expected depth <= bad_color.size, got depth = %d", channels);
    int64_t count = image->height * image->width * channels;
    uint8_t *to;
    VD_TRY(vd_scratch(c, count, 1, &to));
    float largest = 0;
    bool has_negative = false;
    for (int64_t i = 0; i < count; i += channels) {
        for (int k = 0; k < channels && is_finite_pixel(from + i, channels); k++) {
            largest = fmaxf(largest, fabsf(from[i + k]));
            has_negative |= from[i + k] < 0;
        }
    }
    float scale = largest < 1e-6f ? 0 : (has_negative ? 127.0f : 255.0f) / largest;
    for (int64_t i = 0; i < count; i += channels) {
        bool is_finite = is_finite_pixel(from + i, channels);
        for (int k = 0; k < channels; k++)
            to[i + k] = is_finite ? (uint8_t)(from[i + k] * scale + (has_negative ? 128.0f : 0))
                                  : ((const uint8_t *)bad_color->data)[k];
    }
    image->pixels = to;
    return VD_OK;
}

static vd_code add_image(vd_call *c, vd_arena *arena, const vd_tensor *batch, int64_t i,
                         vd_text *text)
{
    const int64_t *dims = batch->shape.dims;
    const void *pixels = vd_tensor_at(batch, i * vd_shape_product(&batch->shape, 1, 4));
    vd_image image = {pixels, dims[1], dims[2], (int)dims[3]};
    if (batch->dtype == VD_F32)
        VD_TRY(quantize(c, pixels, &image));
    Tensorflow__Summary__Image encoded = TENSORFLOW__SUMMARY__IMAGE__INIT;
    VD_TRY(vd_png_encode(arena, &image, &encoded.encoded_image_string.data,
                         &encoded.encoded_image_string.len, c->err));
    encoded.height = (int32_t)image.height;
    encoded.width = (int32_t)image.width;
    encoded.colorspace = image.channels;
    summary_value value = tagged(c, 0, VALUE_IS(IMAGE));
    value.image = &encoded;
    value.tag = c->attr[0].i > 1 ? vd_arena_format(arena, "%s/image/%" PRId64, value.tag, i)
                                 : vd_arena_format(arena, "%s/image", value.tag);
    add_value(text, &value);
    return VD_OK;
}

static vd_code image_summary(vd_call *c)
{
    vd_tensor *batch = c->in[1];
    const int64_t *dims = batch->shape.dims;
    VD_TRY(vd_input_rank(c, 0, 0, 0));
    if (batch->shape.rank != 4 || (dims[3] != 1 && dims[3] != 3 && dims[3] != 4))
        return vd_invalid(c, "Tensor must be 4-D with last dim 1, 3, or 4, not %s",
                          VD_SHAPE_TEXT(&batch->shape));
    if (dims[1] == 0 || dims[2] == 0)
        return vd_invalid(c, "input tensor must have non-zero dims. Found: %s",
                          VD_SHAPE_TEXT(&batch->shape));
    if (batch->dtype != VD_U8)
        VD_TRY(vd_converted(c, batch, VD_F32, &batch));
    vd_arena *arena = vd_call_hold(c, vd_arena_new());
    vd_text text = {0};
    vd_code rc = VD_OK;
    for (int64_t i = 0; rc == VD_OK && i < VD_MIN(dims[0], c->attr[0].i); i++)
        rc = add_image(c, arena, batch, i, &text);
    VD_TRY(vd_text_output(c, &text));
    return rc;
}

const vd_op vd_summary_ops[] = {
    {"ScalarSummary", "tags: string, values: T -> summary: string", "T: type(floats|halves|ints)",
     scalar_summary, VD_OP_WIDENS},
    {"HistogramSummary", "tag: string, values: T -> summary: string",
     "T: type(floats|halves|ints) = float", histogram_summary, VD_OP_WIDENS,
     .prepare = prepare_limits},
    {"TensorSummaryV2",
     "tag: string, tensor: T, serialized_summary_metadata: string -> summary: string", "T: type",
     tensor_summary},
    {"MergeSummary", "inputs: N*string -> summary: string", "N: int", merge_summary},
    {"ImageSummary", "tag: string, tensor: T -> summary: string",
     "max_images: int = 3, T: type(floats|half|uint8) = float", image_summary, VD_OP_WIDENS,
     .prepare = prepare_bad_color},
    {0},
};
