/* Batch normalization and its gradient. Both are sums over pixels for each channel, followed by one
 * affine map of the elements. */
#include <inttypes.h>
#include <math.h>

#include "common/cpu.h"
#include "worker/ops/sweep.h"

enum { EPSILON, FORMAT, IS_TRAINING, AVERAGING_FACTOR };

typedef struct {
    int64_t pixels, channels, grain;
    const float *x, *dy; /* `dy` is NULL in the forward op. */
    const float *center;

    /* With d = x - center: the sums of d and d d, or of dy and dy d. Two rows for each piece. */
    double *sums;

    /* result = gain d + shift + dy_gain dy. The gradient leaves out d if `gain` is NULL. */
    float *gain, *shift, *dy_gain, *result;
} norm_job;

VD_VECTORIZED static void add_pixels(void *context, int64_t begin, int64_t end)
{
    const norm_job *job = context;
    const int64_t n = job->channels;
    const float *center = job->center;
    double *restrict first = job->sums + begin / job->grain * 2 * n, *restrict second = first + n;
    memset(first, 0, 2 * n * sizeof *first);
    for (int64_t pixel = begin; pixel < end; pixel++) {
        const float *x = job->x + pixel * n, *dy = job->dy ? job->dy + pixel * n : NULL;
        for (int64_t k = 0; k < n; k++) {
            double d = x[k] - center[k], weight = dy ? dy[k] : d;
            first[k] += weight;
            second[k] += weight * d;
        }
    }
}

/* Leaves the totals in the first two rows of job->sums. */
static vd_code add_channels(vd_call *c, norm_job *job)
{
    int64_t pieces = (job->pixels - 1) / job->grain + 1, width = 2 * job->channels;
    VD_TRY(vd_scratch(c, pieces * width, sizeof *job->sums, &job->sums));
    vd_parallel_for(c->pool, job->pixels, job->grain, add_pixels, job);
    for (int64_t piece = 1; piece < pieces; piece++)
        for (int64_t k = 0; k < width; k++)
            job->sums[k] += job->sums[piece * width + k];
    return VD_OK;
}

VD_VECTORIZED static void map_pixels(void *context, int64_t begin, int64_t end)
{
    const norm_job *job = context;
    const int64_t n = job->channels;
    const float *center = job->center, *gain = job->gain, *shift = job->shift;
    const float *x = job->x, *dy = job->dy, *dy_gain = job->dy_gain;
    float *restrict result = job->result;
    for (int64_t at = begin * n; at < end * n; at += n) {
        for (int64_t k = 0; !dy && k < n; k++)
            result[at + k] = (x[at + k] - center[k]) * gain[k] + shift[k];
        for (int64_t k = 0; dy && gain && k < n; k++)
            result[at + k] = (x[at + k] - center[k]) * gain[k] + shift[k] + dy[at + k] * dy_gain[k];
        for (int64_t k = 0; dy && !gain && k < n; k++)
            result[at + k] = dy[at + k] * dy_gain[k];
    }
}

static vd_code check_vector(vd_call *c, int i, int64_t channels)
{
    VD_TRY(vd_input_rank(c, i, 1, 1));
    if (c->in[i]->count != channels)
        return vd_invalid(c,
                          "%s must have the same number of elements as the channels of x, got "
                          "%" PRId64 " and %" PRId64,
                          vd_input_name(c, i), c->in[i]->count, channels);
    return VD_OK;
}

/* Reads x from input `i`, and makes output 0 like it and the next `vectors` one per channel. */
static vd_code start(vd_call *c, int i, int vectors, vd_layout *layout, norm_job *job)
{
    vd_tensor *x;
    VD_TRY(vd_input_rank(c, i, 4, 5));
    *layout = (vd_layout){c->in[i]->shape.rank, vd_layout_named(c->attr[FORMAT].s).channels_first};
    VD_TRY(vd_input_images(c, i, *layout, &x));
    int64_t channels = x->shape.dims[layout->rank - 1];
    VD_TRY(check_vector(c, i + 1, channels));
    VD_TRY(vd_output_new(c, 0, &x->shape));
    for (int k = 1; k <= vectors; k++)
        VD_TRY(vd_output_zeros(c, k, VD_SHAPE(channels)));
    *job = (norm_job){.pixels = channels ? x->count / channels : 0,
                      .channels = channels,
                      .grain = (1 << 16) / (channels + 1) + 64,
                      .x = x->data,
                      .result = c->out[0]->data};
    VD_TRY(vd_scratch(c, 3 * channels, sizeof(float), &job->gain));
    job->shift = job->gain + channels;
    job->dy_gain = job->shift + channels;
    return VD_OK;
}

/* One pass is enough: the sums are doubles, and are taken about the first pixel. */
static vd_code measure_batch(vd_call *c, norm_job *job, float *mean, float *variance)
{
    job->center = job->x;
    VD_TRY(add_channels(c, job));
    for (int64_t k = 0; k < job->channels; k++) {
        double drift = job->sums[k] / (double)job->pixels;
        double spread = job->sums[job->channels + k] / (double)job->pixels - drift * drift;
        mean[k] = (float)(job->center[k] + drift);
        variance[k] = (float)(spread < 0 ? 0 : spread);
    }
    return VD_OK;
}

static vd_code normalize(vd_call *c)
{
    enum { X, SCALE, OFFSET, MEAN, VARIANCE };
    vd_layout layout;
    norm_job job;
    VD_TRY(start(c, X, 4, &layout, &job));
    bool is_training = c->attr[IS_TRAINING].b;
    float factor = is_training ? c->attr[AVERAGING_FACTOR].f : 0;
    VD_TRY(check_vector(c, OFFSET, job.channels));
    for (int i = MEAN; i <= VARIANCE; i++)
        VD_TRY(factor == 1 ? vd_input_rank(c, i, 1, 1) : check_vector(c, i, job.channels));
    if (c->n_out == 6)
        VD_TRY(vd_output_zeros(c, 5, VD_SCALAR));

    const float *scale = c->in[SCALE]->data;
    const float *old_mean = c->in[MEAN]->data, *old_variance = c->in[VARIANCE]->data;
    float *new_mean = c->out[1]->data, *new_variance = c->out[2]->data;
    float *mean = c->out[3]->data, *variance = c->out[4]->data;
    if (is_training && job.pixels > 0)
        VD_TRY(measure_batch(c, &job, mean, variance));
    float unbias = (float)job.pixels / (float)VD_MAX(job.pixels - 1, 1);
    for (int64_t k = 0; k < job.channels; k++) {
        if (job.pixels == 0) {
            new_mean[k] = new_variance[k] = NAN;
        } else if (!is_training) {
            new_mean[k] = mean[k] = old_mean[k];
            new_variance[k] = variance[k] = old_variance[k];
        } else {
            new_mean[k] = factor * mean[k] + (factor == 1 ? 0 : (1 - factor) * old_mean[k]);
            new_variance[k] =
                factor * unbias * variance[k] + (factor == 1 ? 0 : (1 - factor) * old_variance[k]);
        }
        job.gain[k] = scale[k] / sqrtf(variance[k] + c->attr[EPSILON].f);
    }
    job.center = mean;
    job.shift = c->in[OFFSET]->data;
    vd_parallel_for(c->pool, job.pixels, job.grain, map_pixels, &job);
    return vd_output_in_layout(c, layout);
}

static vd_code gradient(vd_call *c)
{
    enum { DY, X, SCALE, MEAN, VARIANCE };
    vd_layout layout;
    norm_job job;
    vd_tensor *dy;
    VD_TRY(start(c, X, 2, &layout, &job));
    VD_TRY(vd_inputs_alike(c, X, DY));
    VD_TRY(vd_input_images(c, DY, layout, &dy));
    for (int i = MEAN; i <= VARIANCE; i++) {
        VD_TRY(check_vector(c, i, job.channels));
        VD_TRY(vd_output_new(c, i, VD_SHAPE(0)));
    }
    job.dy = dy->data;
    job.center = c->in[MEAN]->data;
    if (job.pixels == 0)
        return vd_output_in_layout(c, layout);

    VD_TRY(add_channels(c, &job));
    const float *scale = c->in[SCALE]->data, *variance = c->in[VARIANCE]->data;
    float *scale_grad = c->out[1]->data, *offset_grad = c->out[2]->data;
    for (int64_t k = 0; k < job.channels; k++) {
        float inverse_deviation = 1 / sqrtf(variance[k] + c->attr[EPSILON].f);
        offset_grad[k] = (float)job.sums[k];
        scale_grad[k] = (float)(job.sums[job.channels + k] * inverse_deviation);
        job.dy_gain[k] = scale[k] * inverse_deviation;
        job.gain[k] = -job.dy_gain[k] * inverse_deviation * (scale_grad[k] / (float)job.pixels);
        job.shift[k] = -job.dy_gain[k] * (offset_grad[k] / (float)job.pixels);
    }
    if (!c->attr[IS_TRAINING].b)
        job.gain = NULL;
    vd_parallel_for(c->pool, job.pixels, job.grain, map_pixels, &job);
    return vd_output_in_layout(c, layout);
}

#define ANY_FORMAT "data_format: enum(NHWC|NCHW|NDHWC|NCDHW) = NHWC"
#define ATTRS(format) "epsilon: float = 0.0001, " format ", is_training: bool = true, "
#define AVERAGING "exponential_avg_factor: float = 1, "
#define MIXED "T: type(float|halves), U: type(float|bfloat16)"
#define FORWARD(U)                                                                                 \
    "x: T, scale: " U ", offset: " U ", mean: " U ", variance: " U " -> y: T, batch_mean: " U      \
    ", batch_variance: " U ", reserve_space_1: " U ", reserve_space_2: " U
#define GRAD_INPUTS(U)                                                                             \
    "y_backprop: T, x: T, scale: float, reserve_space_1: " U ", reserve_space_2: " U
#define GRAD_OUTPUTS(U, a, b)                                                                      \
    " -> x_backprop: T, scale_backprop: " U ", offset_backprop: " U ", reserve_space_" a ": " U    \
    ", reserve_space_" b ": " U

const vd_op vd_batch_norm_ops[] = {
    {"FusedBatchNorm", FORWARD("T"), ATTRS(VD_FORMAT_2D) AVERAGING "T: type(float)", normalize},
    {"FusedBatchNormV2", FORWARD("U"), ATTRS(VD_FORMAT_2D) AVERAGING MIXED, normalize,
     VD_OP_WIDENS},
    {"FusedBatchNormV3", FORWARD("U") ", reserve_space_3: U", ATTRS(ANY_FORMAT) AVERAGING MIXED,
     normalize, VD_OP_WIDENS},
    {"FusedBatchNormGrad", GRAD_INPUTS("T") GRAD_OUTPUTS("T", "3", "4"),
     ATTRS(VD_FORMAT_2D) "T: type(float)", gradient},
    {"FusedBatchNormGradV2", GRAD_INPUTS("U") GRAD_OUTPUTS("U", "3", "4"),
     ATTRS(VD_FORMAT_2D) MIXED, gradient, VD_OP_WIDENS},
    {"FusedBatchNormGradV3", GRAD_INPUTS("U") ", reserve_space_3: U" GRAD_OUTPUTS("U", "4", "5"),
     ATTRS(ANY_FORMAT) MIXED, gradient, VD_OP_WIDENS},
    {0},
};
