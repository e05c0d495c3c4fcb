/* Local response normalization: x / (bias + alpha sum(x^2))^beta, summed over nearby channels. */
#include <inttypes.h>

#include "common/vector_math.h"
#include "worker/op.h"

enum { RADIUS, BIAS, ALPHA, BETA };

/* A few pixels are copied into a strip, with `radius` zeros around each. Every sum is then the same
 * loop over the whole strip, whatever the number of channels. */
typedef struct {
    int64_t channels, radius, pitch, pixels_in_strip;
    float bias, alpha, beta;
    const float *x, *y, *dy; /* The last two are NULL in the forward op. */
    float *result;
    atomic_bool failed;
} lrn_job;

/* sums[i] adds terms[i] to terms[i + 2 radius]. */
VD_INLINE void add_neighbours(const float *restrict terms, int64_t radius, int64_t count,
                              float *restrict sums)
{
    for (int64_t i = 0; i < count; i++)
        sums[i] = terms[i];
    for (int64_t k = 1; k < 2 * radius; k += 2)
        for (int64_t i = 0; i < count; i++)
            sums[i] += terms[i + k] + terms[i + k + 1];
}

VD_INLINE void inverse_powers(const float *restrict norms, float beta, int64_t count,
                              float *restrict powers)
{
    if (beta == 0.75f) {
        for (int64_t i = 0; i < count; i++)
            powers[i] = 1 / (sqrtf(norms[i]) * sqrtf(sqrtf(norms[i])));
    } else if (beta == 0.5f) {
        for (int64_t i = 0; i < count; i++)
            powers[i] = 1 / sqrtf(norms[i]);
    } else if (beta == 1) {
        for (int64_t i = 0; i < count; i++)
            powers[i] = 1 / norms[i];
    } else {
        for (int64_t i = 0; i < count; i++)
            powers[i] = vd_expf(-beta * vd_logf(norms[i]));
    }
}

/* Runs the statement for each element `e` of the tensors, which is at `i` in a strip. */
#define FOR_EACH_ELEMENT                                                                           \
    for (int64_t p = 0; p < pixels; p++)                                                           \
    _Pragma("GCC ivdep") for (int64_t e = (first + p) * channels, i = p * pitch;                   \
                              i < p * pitch + channels; e++, i++)

VD_VECTORIZED static void normalize_strip(const lrn_job *job, int64_t first, int64_t pixels,
                                          float *terms, float *sums, float *powers)
{
    const int64_t channels = job->channels, radius = job->radius, pitch = job->pitch;
    const int64_t count = pixels * pitch - radius;
    const float *x = job->x, *y = job->y, *dy = job->dy;
    const float bias = job->bias, alpha = job->alpha, slope = 2 * alpha * job->beta;
    float *result = job->result;

    FOR_EACH_ELEMENT terms[radius + i] = x[e] * x[e];
    add_neighbours(terms, radius, count, sums);
    for (int64_t i = 0; i < count; i++)
        sums[i] = bias + alpha * sums[i];
    inverse_powers(sums, job->beta, count, powers);
    if (!dy) {
        FOR_EACH_ELEMENT result[e] = x[e] * powers[i];
        return;
    }
    FOR_EACH_ELEMENT terms[radius + i] = dy[e] * y[e] / sums[i];
    add_neighbours(terms, radius, count, sums);
    FOR_EACH_ELEMENT result[e] = dy[e] * powers[i] - slope * x[e] * sums[i];
}

static void normalize_pixels(void *context, int64_t begin, int64_t end)
{
    lrn_job *job = context;
    int64_t length = job->pixels_in_strip * job->pitch + job->radius;
    float *strips = calloc(3 * length, sizeof *strips);
    if (!strips)
        atomic_store(&job->failed, true);
    for (; strips && begin < end; begin += job->pixels_in_strip)
        normalize_strip(job, begin, VD_MIN(job->pixels_in_strip, end - begin), strips,
                        strips + length, strips + 2 * length);
    free(strips);
}

static vd_code normalize(vd_call *c)
{
    enum { STRIP = 1024, PIECE = 1 << 15 };
    const vd_tensor *first = c->in[0];
    if (c->attr[RADIUS].i < 0 || c->attr[RADIUS].i > INT32_MAX)
        return vd_invalid(c, "depth_radius = %" PRId64 " is negative or larger than int max",
                          c->attr[RADIUS].i);
    VD_TRY(vd_input_rank(c, 0, 4, 4));
    for (int i = 1; i < c->n_in; i++)
        VD_TRY(vd_inputs_alike(c, 0, i));
    VD_TRY(vd_output_reusing(c, 0, &first->shape));
    if (first->count == 0)
        return VD_OK;

    bool is_gradient = c->n_in > 1;
    lrn_job job = {.channels = first->shape.dims[3],
                   .radius = VD_MIN(c->attr[RADIUS].i, first->shape.dims[3] - 1),
                   .bias = c->attr[BIAS].f,
                   .alpha = c->attr[ALPHA].f,
                   .beta = c->attr[BETA].f,
                   .x = c->in[is_gradient]->data,
                   .y = is_gradient ? c->in[2]->data : NULL,
                   .dy = is_gradient ? first->data : NULL,
                   .result = c->out[0]->data};
    job.pitch = job.channels + job.radius;
    job.pixels_in_strip = STRIP / job.pitch + 1;
    vd_parallel_for(c->pool, first->count / job.channels, PIECE / job.channels, normalize_pixels,
                    &job);
    if (atomic_load(&job.failed))
        return vd_fail(c->err, VD_RESOURCE_EXHAUSTED, "No memory to normalize %" PRId64 " channels",
                       job.channels);
    return VD_OK;
}

#define ATTRS                                                                                      \
    "depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5, "                \
    "T: type(float|halves) = float"

const vd_op vd_lrn_ops[] = {
    {"LRN", "input: T -> output: T", ATTRS, normalize, VD_OP_WIDENS},
    {"LRNGrad", "input_grads: T, input_image: T, output_image: T -> output: T", ATTRS, normalize,
     VD_OP_WIDENS},
    {0},
};
