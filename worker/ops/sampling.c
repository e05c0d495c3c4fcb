/* Samples from distributions whose parameters are tensors, computed as doubles. Each element, or
 * each row of a multinomial, reads its own part of the stream. */
#include <math.h>

#include "worker/ops/elementwise.h"
#include "worker/ops/random_stream.h"

enum { BLOCKS_PER_ELEMENT = 256, ELEMENT_GRAIN = 1024 };

typedef struct {
    vd_philox stream;
    const vd_tensor *parameters[4];
    int64_t batches;
    vd_tensor *result;
    double *sums; /* A multinomial's running totals. */
} sample_job;

static vd_code read_parameters(vd_call *c, int first, int count, sample_job *job)
{
    for (int i = 0; i < count; i++) {
        vd_tensor *wide;
        VD_TRY(vd_converted(c, c->in[first + i], VD_F64, &wide));
        job->parameters[i] = wide;
    }
    return VD_OK;
}

/* A scalar serves every batch. */
static double parameter(const sample_job *job, int i, int64_t batch)
{
    return ((const double *)job->parameters[i]->data)[job->parameters[i]->count > 1 ? batch : 0];
}

static void sample_classes(void *context, int64_t begin, int64_t end)
{
    const sample_job *job = context;
    int64_t classes = job->parameters[0]->shape.dims[1], samples = job->result->shape.dims[1];
    vd_philox_reader reader = {vd_philox_skip(job->stream, begin * samples / 2)};
    if (begin * samples % 2)
        vd_philox_unit(&reader);
    for (int64_t row = begin; row < end; row++) {
        const double *logits = (const double *)job->parameters[0]->data + row * classes;
        double *sums = job->sums + row * classes, most = -INFINITY, total = 0;
        for (int64_t k = 0; k < classes; k++)
            most = isfinite(logits[k]) ? fmax(most, logits[k]) : most;
        for (int64_t k = 0; k < classes; k++)
            sums[k] = total += isfinite(logits[k]) ? exp(logits[k] - most) : 0;
        for (int64_t i = 0; i < samples; i++) {
            double wanted = vd_philox_unit(&reader) * total;
            int64_t low = 0;
            for (int64_t high = classes; low < high;) {
                int64_t middle = (low + high) / 2;
                if (sums[middle] > wanted)
                    high = middle;
                else
                    low = middle + 1;
            }
            ((int64_t *)job->result->data)[row * samples + i] = low;
        }
    }
}

static vd_code multinomial(vd_call *c)
{
    const vd_tensor *logits = c->in[0];
    if (logits->shape.rank != 2)
        return vd_invalid(c, "logits should be a matrix, got shape %s",
                          VD_SHAPE_TEXT(&logits->shape));
    VD_TRY(vd_input_rank(c, 1, 0, 0));
    int64_t rows = logits->shape.dims[0], classes = logits->shape.dims[1];
    int64_t samples = vd_tensor_index(c->in[1], 0);
    if (samples < 0)
        return vd_invalid(c, "num_samples should be nonnegative, got %d", (int)samples);
    if (classes == 0)
        return vd_invalid(c, "num_classes should be positive, got 0");

    sample_job job = {0};
    VD_TRY(read_parameters(c, 0, 1, &job));
    VD_TRY(vd_temporary(c, VD_I64, VD_SHAPE(rows, samples), &job.result));
    VD_TRY(vd_scratch(c, logits->count, sizeof *job.sums, &job.sums));
    uint64_t reserved = rows * ((samples + 3) / 4 * 8); /* As TensorFlow does. */
    if (c->n_in == 3)
        VD_TRY(vd_input_seeds(c, 2, &job.stream));
    else
        job.stream = vd_random_reserve(c->kernel->state, BLOCKS_PER_ELEMENT * reserved);
    vd_parallel_for(c->pool, rows, 8 * ELEMENT_GRAIN / (classes + samples), sample_classes, &job);
    return vd_output_converted(c, 0, job.result);
}

/* In (0, 1], so that it has a logarithm. */
static double positive_unit(vd_philox_reader *reader)
{
    return 1 - vd_philox_unit(reader);
}

static double normal(vd_philox_reader *reader)
{
    double radius = sqrt(-2 * log(positive_unit(reader)));
    return radius * cos(2 * M_PI * vd_philox_unit(reader));
}

static vd_philox_reader reader_for(const sample_job *job, int64_t element)
{
    return (vd_philox_reader){vd_philox_skip(job->stream, (uint64_t)element * BLOCKS_PER_ELEMENT)};
}

/* Marsaglia and Tsang's method. */
static double gamma_variate(vd_philox_reader *reader, double alpha)
{
    if (!(alpha > 0) || isinf(alpha))
        return alpha >= 0 ? alpha : NAN;
    double boost = alpha < 1 ? pow(positive_unit(reader), 1 / alpha) : 1;
    double d = alpha + (alpha < 1) - 1.0 / 3;
    for (;;) {
        double x = normal(reader), root = 1 + x / (3 * sqrt(d)), v = root * root * root;
        if (v > 0 && log(positive_unit(reader)) < x * x / 2 + d * (1 - v + log(v)))
            return d * v * boost;
    }
}

static void sample_gammas(void *context, int64_t begin, int64_t end)
{
    const sample_job *job = context;
    for (int64_t i = begin; i < end; i++) {
        vd_philox_reader reader = reader_for(job, i);
        ((double *)job->result->data)[i] =
            gamma_variate(&reader, parameter(job, 0, i % job->batches));
    }
}

static vd_code sample_elements(vd_call *c, sample_job *job, const vd_shape *shape,
                               void (*sample)(void *context, int64_t begin, int64_t end))
{
    VD_TRY(vd_temporary(c, VD_F64, shape, &job->result));
    job->stream =
        vd_random_reserve(c->kernel->state, (uint64_t)job->result->count * BLOCKS_PER_ELEMENT);
    vd_parallel_for(c->pool, job->result->count, ELEMENT_GRAIN, sample, job);
    return vd_output_converted(c, 0, job->result);
}

static vd_code random_gamma(vd_call *c)
{
    vd_shape shape;
    sample_job job = {.batches = c->in[1]->count};
    VD_TRY(vd_input_rank(c, 0, 1, 1));
    VD_TRY(vd_input_shape(c, 0, &shape));
    VD_TRY(vd_shape_extend(&shape, &c->in[1]->shape, 0, c->in[1]->shape.rank, c->err));
    VD_TRY(read_parameters(c, 1, 1, &job));
    return sample_elements(c, &job, &shape, sample_gammas);
}

/* How a gamma sample x moves with alpha at a fixed quantile: minus the derivative of the incomplete
 * gamma function, over the density. That comes from its series or its continued fraction. */
static double gamma_slope(double alpha, double x, double digamma)
{
    if (x == 0)
        return 0;
    if (!(alpha > 0 && x > 0))
        return NAN;
    int terms = (int)fmin(100 + 10 * sqrt(alpha), 1e5);
    double lead = log(x) - digamma;
    if (x <= 1 || x <= alpha) {
        double sum = 0, term = 1;
        for (int n = 0; n < terms; n++) {
            term *= x / (alpha + n);
            lead -= 1 / (alpha + n);
            sum -= term * lead;
        }
        return sum;
    }
    double tail = x + 2 * terms + 1 - alpha, slope = -1;
    for (int n = terms; n > 0; n--) {
        double ratio = n * (n - alpha) / tail;
        slope = (n + ratio * slope) / tail - 1;
        tail = x + 2 * n - 1 - alpha - ratio;
    }
    return x * (lead - slope / tail) / tail;
}

static void gamma_slopes(void *out, const vd_operand *in, int64_t count)
{
    vd_loop digamma_of = vd_unary_loop("Digamma", VD_F64);
    for (int64_t i = 0; i < count; i++) {
        double alpha = ((const double *)in[0].data)[i * in[0].step], digamma;
        digamma_of(&digamma, &(vd_operand){&alpha, 1}, 1);
        ((double *)out)[i] =
            gamma_slope(alpha, ((const double *)in[1].data)[i * in[1].step], digamma);
    }
}

static vd_code random_gamma_grad(vd_call *c)
{
    vd_tensor *in[2], *result;
    vd_shape shape;
    for (int i = 0; i < 2; i++)
        VD_TRY(vd_converted(c, c->in[i], VD_F64, &in[i]));
    VD_TRY(vd_broadcast_shapes(&in[0]->shape, &in[1]->shape, &shape, c->err));
    VD_TRY(vd_temporary(c, VD_F64, &shape, &result));
    vd_broadcast_loop(c->pool, gamma_slopes, result, in, 2);
    return vd_output_converted(c, 0, result);
}

/* A standard normal between bounds of which `high` is the larger in size, by Robert's method. Each
 * of the three proposals is used where it is accepted at least a third of the time. */
static double bounded_normal(vd_philox_reader *reader, double low, double high)
{
    double peak = fmax(low, 0), rate = low / 2 + hypot(low / 2, 1);
    bool is_narrow = (high - low) * fmax(low, 0.75) < 1;
    for (;;) {
        double x, log_chance = 0;
        if (is_narrow) {
            x = low + (high - low) * vd_philox_unit(reader);
            log_chance = (peak - x) * (peak / 2 + x / 2);
        } else if (low > 0) {
            x = low - log(positive_unit(reader)) / rate;
            log_chance = -(x - rate) * (x - rate) / 2;
        } else {
            x = normal(reader);
        }
        if (x >= low && x <= high && log(positive_unit(reader)) <= log_chance)
            return x;
    }
}

enum { MEANS, STDEVS, MINVALS, MAXVALS, NORMAL_PARAMETERS };

static void sample_bounded_normals(void *context, int64_t begin, int64_t end)
{
    const sample_job *job = context;
    for (int64_t i = begin; i < end; i++) {
        int64_t batch = i / (job->result->count / job->batches);
        double mean = parameter(job, MEANS, batch), stdev = parameter(job, STDEVS, batch);
        double least = parameter(job, MINVALS, batch), most = parameter(job, MAXVALS, batch);
        double low = (least - mean) / stdev, high = (most - mean) / stdev, x = 0;
        vd_philox_reader reader = reader_for(job, i);
        /* Bounds that overflow leave only the one that is nearer to the mean. */
        if (low < INFINITY && high > -INFINITY)
            x = high >= -low ? bounded_normal(&reader, low, high)
                             : -bounded_normal(&reader, -high, -low);
        ((double *)job->result->data)[i] = fmin(fmax(mean + stdev * x, least), most);
    }
}

static vd_code parameterized_truncated_normal(vd_call *c)
{
    vd_shape shape;
    sample_job job = {.batches = 1};
    VD_TRY(vd_input_rank(c, 0, 1, 1));
    VD_TRY(vd_input_shape(c, 0, &shape));
    if (shape.rank == 0)
        return vd_invalid(c, "Shape tensor must not be empty");
    VD_TRY(read_parameters(c, 1, NORMAL_PARAMETERS, &job));
    for (int i = 1; i <= NORMAL_PARAMETERS; i++) {
        VD_TRY(vd_input_rank(c, i, 0, 1));
        if (c->in[i]->count != 1 && (job.batches = c->in[i]->count) != shape.dims[0])
            return vd_invalid(c, "Input %s should have length 1 or shape[0], got shape: %s",
                              vd_input_name(c, i), VD_SHAPE_TEXT(&c->in[i]->shape));
    }
    for (int64_t batch = 0; batch < job.batches; batch++) {
        double stdev = parameter(&job, STDEVS, batch);
        if (!(stdev > 0 && isfinite(stdev) && isfinite(parameter(&job, MEANS, batch)) &&
              parameter(&job, MINVALS, batch) < parameter(&job, MAXVALS, batch)))
            return vd_invalid(c, "Invalid parameters: means and stdevs must be finite, stdevs "
                                 "positive, and minvals below maxvals");
    }
    return sample_elements(c, &job, &shape, sample_bounded_normals);
}

#define CLASS_TYPES "T: type(floats|halves|ints), output_dtype: type(index) = int64"
#define STATEFUL VD_RANDOM_FLAGS | VD_OP_WIDENS, .prepare = vd_prepare_random

const vd_op vd_sampling_ops[] = {
    {"Multinomial", "logits: T, num_samples: int32 -> output: output_dtype",
     VD_SEED_ATTRS CLASS_TYPES, multinomial, STATEFUL},
    {"StatelessMultinomial", "logits: T, num_samples: int32, seed: Tseed -> output: output_dtype",
     CLASS_TYPES ", Tseed: type(index) = int64", multinomial, VD_OP_WIDENS},
    {"RandomGamma", "shape: S, alpha: T -> output: T",
     VD_SEED_ATTRS "S: type(index), T: type(floats|half)", random_gamma, STATEFUL},
    {"RandomGammaGrad", "alpha: T, sample: T -> output: T", "T: type(floats)", random_gamma_grad},
    {"ParameterizedTruncatedNormal",
     "shape: T, means: dtype, stdevs: dtype, minvals: dtype, maxvals: dtype -> output: dtype",
     VD_SEED_ATTRS "dtype: type(floats|halves), T: type(index)", parameterized_truncated_normal,
     STATEFUL},
    {0},
};
