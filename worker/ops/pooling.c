/* Max and average pooling in two and three dimensions, and their gradients. */
#include <float.h>
#include <inttypes.h>

#include "common/cpu.h"
#include "worker/ops/elementwise.h"
#include "worker/ops/indexing.h"
#include "worker/ops/sweep.h"

typedef enum {
    MAXIMUM,
    MAXIMUM_GRAD,      /* Goes to the first largest input. */
    MAXIMUM_GRAD_TIES, /* Goes to every input that is near the given output. */
    MAXIMUM_GRAD_GRAD, /* Comes from the first input that equals the given output. */
    AVERAGE,
    AVERAGE_GRAD,
} pool_kind;

typedef struct {
    pool_kind kind;
    vd_sweep sweep;
    int64_t channels;
    const void *input, *output, *grad; /* Those that the op takes. */
    void *result;
} pool_job;

/* The part of a window that is inside the image, in elements. Never empty. */
typedef struct {
    int64_t first, counts[VD_SPATIAL_AXES], steps[VD_SPATIAL_AXES];
} clipped_window;

/* Runs the statement with `tap` counting from 0, and `at` as the element of channel 0. */
#define FOR_EACH_TAP(w)                                                                            \
    for (int64_t z = 0, tap = 0; z < (w)->counts[0]; z++)                                          \
        for (int64_t y = 0; y < (w)->counts[1]; y++)                                               \
            for (int64_t x = 0, at = (w)->first + z * (w)->steps[0] + y * (w)->steps[1];           \
                 x < (w)->counts[2]; x++, tap++, at += (w)->steps[2])

#define FOR_EACH_LANE _Pragma("GCC ivdep") for (int k = 0; k < n; k++)

enum { BLOCK = 32 };

/* Each function handles one window in `n` channels, whose results stay in registers when `n` is
 * BLOCK. `out` is the window's element among the outputs. Taps are numbered in the type TAP. */
#define DEFINE_POOLING(T, TAP, LOWEST, ATTRIBUTES)                                                 \
    VD_INLINE void maximum_##T(const pool_job *job, const clipped_window *w, int64_t out, int n)   \
    {                                                                                              \
        const T *input = job->input;                                                               \
        T best[BLOCK], *result = job->result;                                                      \
        FOR_EACH_LANE best[k] = LOWEST;                                                            \
        FOR_EACH_TAP(w) FOR_EACH_LANE best[k] = VD_MAX(input[at + k], best[k]);                    \
        FOR_EACH_LANE result[out + k] = best[k];                                                   \
    }                                                                                              \
                                                                                                   \
    VD_INLINE void maximum_grad_##T(const pool_job *job, const clipped_window *w, int64_t out,     \
                                    int n)                                                         \
    {                                                                                              \
        const T *input = job->input, *grad = job->grad;                                            \
        T best[BLOCK], share[BLOCK], *result = job->result;                                        \
        TAP winner[BLOCK];                                                                         \
        FOR_EACH_LANE best[k] = input[w->first + k], winner[k] = 0, share[k] = grad[out + k];      \
        FOR_EACH_TAP(w) FOR_EACH_LANE                                                              \
        {                                                                                          \
            TAP gain = input[at + k] > best[k] ? (TAP)tap : 0;                                     \
            winner[k] = VD_MAX(gain, winner[k]);                                                   \
            best[k] = VD_MAX(input[at + k], best[k]);                                              \
        }                                                                                          \
        FOR_EACH_TAP(w) FOR_EACH_LANE result[at + k] += winner[k] == (TAP)tap ? share[k] : 0;      \
    }                                                                                              \
                                                                                                   \
    static void match_output_##T(const pool_job *job, const clipped_window *w, int64_t out, int n) \
    {                                                                                              \
        const T *input = job->input, *output = job->output, *grad = job->grad;                     \
        T *result = job->result;                                                                   \
        bool found[BLOCK] = {0};                                                                   \
        FOR_EACH_TAP(w) FOR_EACH_LANE                                                              \
        {                                                                                          \
            T gap = input[at + k] - output[out + k];                                               \
            if (job->kind == MAXIMUM_GRAD_TIES) {                                                  \
                result[at + k] += gap < 1e-5 && gap > -1e-5 ? grad[out + k] : 0;                   \
            } else if (!found[k]) {                                                                \
                found[k] = input[at + k] == output[out + k];                                       \
                result[out + k] = found[k] ? grad[at + k] : 0;                                     \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    VD_INLINE void average_##T(const pool_job *job, const clipped_window *w, int64_t out, int n)   \
    {                                                                                              \
        const T *input = job->input, *grad = job->grad;                                            \
        T part[BLOCK], *result = job->result, taps = w->counts[0] * w->counts[1] * w->counts[2];   \
        if (job->kind == AVERAGE) {                                                                \
            FOR_EACH_LANE part[k] = 0;                                                             \
            FOR_EACH_TAP(w) FOR_EACH_LANE part[k] += input[at + k];                                \
            FOR_EACH_LANE result[out + k] = part[k] / taps;                                        \
        } else {                                                                                   \
            FOR_EACH_LANE part[k] = grad[out + k] / taps;                                          \
            FOR_EACH_TAP(w) FOR_EACH_LANE result[at + k] += part[k];                               \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    VD_INLINE void pool_block_##T(const pool_job *job, const clipped_window *w, int64_t out,       \
                                  int n)                                                           \
    {                                                                                              \
        if (job->kind == MAXIMUM)                                                                  \
            maximum_##T(job, w, out, n);                                                           \
        else if (job->kind == MAXIMUM_GRAD)                                                        \
            maximum_grad_##T(job, w, out, n);                                                      \
        else if (job->kind == AVERAGE || job->kind == AVERAGE_GRAD)                                \
            average_##T(job, w, out, n);                                                           \
        else                                                                                       \
            match_output_##T(job, w, out, n);                                                      \
    }                                                                                              \
                                                                                                   \
    ATTRIBUTES static void pool_window_##T(const pool_job *job, const clipped_window *window,      \
                                           int64_t out)                                            \
    {                                                                                              \
        clipped_window w = *window;                                                                \
        int64_t left = job->channels;                                                              \
        for (; left >= BLOCK; left -= BLOCK, w.first += BLOCK, out += BLOCK)                       \
            pool_block_##T(job, &w, out, BLOCK);                                                   \
        if (left > 0)                                                                              \
            pool_block_##T(job, &w, out, (int)left);                                               \
    }

DEFINE_POOLING(float, int32_t, -FLT_MAX, VD_VECTORIZED)
DEFINE_POOLING(double, int64_t, -DBL_MAX, )
DEFINE_POOLING(int64_t, int64_t, INT64_MIN, )

typedef struct {
    pool_job job;
    void (*pool_window)(const pool_job *job, const clipped_window *window, int64_t out);
    size_t cleared_bytes; /* Of each image of the result, before windows add to it. */
} pool_run;

/* Sets the window's extent along an axis, and returns the offset at which that starts. */
static int64_t clip(const vd_sweep *sweep, int a, int64_t position, clipped_window *w)
{
    const vd_sweep_axis *axis = &sweep->axis[a];
    int64_t start = position * axis->stride - axis->before;
    w->counts[a] = VD_MIN(start + axis->size, axis->in) - VD_MAX(start, 0);
    return VD_MAX(start, 0) * w->steps[a];
}

static void pool_images(void *context, int64_t begin, int64_t end)
{
    const pool_run *run = context;
    const vd_sweep *s = &run->job.sweep;
    int64_t channels = run->job.channels, row = s->axis[2].in * channels;
    int64_t out = begin * s->out_pixels * channels;
    clipped_window w = {.steps = {s->axis[1].in * row, row, channels}};
    for (int64_t image = begin; image < end; image++) {
        memset((char *)run->job.result + image * run->cleared_bytes, 0, run->cleared_bytes);
        for (int64_t line = 0; line < s->axis[0].out * s->axis[1].out; line++) {
            int64_t start = image * s->in_pixels * channels +
                            clip(s, 0, line / s->axis[1].out, &w) +
                            clip(s, 1, line % s->axis[1].out, &w);
            for (int64_t x = 0; x < s->axis[2].out; x++, out += channels) {
                w.first = start + clip(s, 2, x, &w);
                run->pool_window(&run->job, &w, out);
            }
        }
    }
}

static vd_code check_spec(const vd_sweep_spec *spec, pool_kind kind, vd_error *err)
{
    int last = spec->layout.rank - 1;
    if (spec->sizes[0] != 1 || spec->strides[0] != 1)
        return vd_fail(err, VD_UNIMPLEMENTED,
                       "Pooling is not yet supported on the batch dimension.");
    if (spec->sizes[last] != 1 && (kind != MAXIMUM || last != 3))
        return vd_fail(err, VD_UNIMPLEMENTED,
                       "Pooling is not yet supported on the depth dimension.");
    for (int a = 1; a < last; a++) {
        if (VD_MAX(spec->before[a], spec->after[a]) >= spec->sizes[a])
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Padding %" PRId64 " needs to be smaller than the window size %" PRId64,
                           VD_MAX(spec->before[a], spec->after[a]), spec->sizes[a]);
        if (spec->sizes[last] != 1 && spec->sizes[a] != 1)
            return vd_fail(err, VD_UNIMPLEMENTED,
                           "MaxPooling supports exactly one of pooling across depth or pooling "
                           "across width/height.");
    }
    return VD_OK;
}

/* Pooling across channels is pooling along the rows of images that have one channel. */
static vd_code sweep_channels(vd_call *c, const vd_sweep_spec *spec, const vd_shape *in,
                              pool_job *job, vd_shape *out)
{
    int64_t size = spec->sizes[3];
    if (in->dims[3] % size != 0 || spec->strides[3] != size)
        return vd_fail(c->err, VD_UNIMPLEMENTED,
                       "Depthwise max pooling requires the depth window to evenly divide the input "
                       "depth and to equal the depth stride");
    *out = *in;
    out->dims[3] /= size;
    const vd_sweep_axis point = {1, 1, 1, 1, 1}, row = {in->dims[3], out->dims[3], size, size, 1};
    job->sweep = (vd_sweep){vd_shape_product(in, 0, 3), row.in, row.out, size, {point, point, row}};
    job->channels = 1;
    return VD_OK;
}

/* The V2 ops take ksize and strides as their last inputs. */
static vd_code read_window_inputs(vd_call *c, vd_sweep_spec *spec)
{
    for (int i = c->n_in - 2; i < c->n_in; i++) {
        const int64_t *values;
        VD_TRY(vd_input_ints(c, i, &values));
        VD_TRY(vd_sweep_list(spec->layout, vd_input_name(c, i), values, c->in[i]->count,
                             i == c->n_in - 2 ? spec->sizes : spec->strides, c->err));
    }
    return VD_OK;
}

/* Integers are pooled as int64. */
static vd_dtype working_type(vd_dtype dtype)
{
    return dtype == VD_F32 || dtype == VD_F64 ? dtype : VD_I64;
}

/* Fills in `shape` if its rank is 0, and otherwise insists on it. */
static vd_code read_images(vd_call *c, int i, vd_layout layout, vd_shape *shape, const void **data)
{
    vd_tensor *images;
    VD_TRY(vd_input_images(c, i, layout, &images));
    if (shape->rank > 0 && !vd_shape_equal(shape, &images->shape))
        return vd_invalid(c, "Expected %s shape to be %s, but got %s", vd_input_name(c, i),
                          VD_SHAPE_TEXT(shape), VD_SHAPE_TEXT(&images->shape));
    *shape = images->shape;
    VD_TRY(vd_converted(c, images, working_type(images->dtype), &images));
    *data = images->data;
    return VD_OK;
}

static vd_code compute(vd_call *c, pool_job *job, const vd_shape *shape, bool adds)
{
    const vd_sweep *s = &job->sweep;
    vd_tensor *result;
    VD_TRY(vd_temporary(c, working_type(vd_output_type(c, 0)), shape, &result));
    job->result = result->data;
    if (result->count == 0 || s->in_pixels == 0) {
        vd_elements_zero(result->dtype, result->data, result->count);
    } else {
        pool_run run = {*job,
                        result->dtype == VD_F32   ? pool_window_float
                        : result->dtype == VD_F64 ? pool_window_double
                                                  : pool_window_int64_t,
                        adds ? vd_tensor_bytes(result) / s->batch : 0};
        vd_parallel_for(c->pool, s->batch, (1 << 17) / (s->in_pixels * job->channels), pool_images,
                        &run);
    }
    return vd_output_converted(c, 0, result);
}

typedef struct {
    pool_kind kind;
    bool window_is_input;
} pool_form;

static vd_code pool(vd_call *c)
{
    const pool_form *form = c->variant;
    vd_sweep_spec spec = *(const vd_sweep_spec *)c->kernel->state;
    pool_job job = {form->kind};
    vd_shape in = {0}, out;
    if (form->window_is_input)
        VD_TRY(read_window_inputs(c, &spec));
    VD_TRY(check_spec(&spec, job.kind, c->err));
    VD_TRY(job.kind == AVERAGE_GRAD ? vd_input_image_shape(c, 0, spec.layout, &in)
                                    : read_images(c, 0, spec.layout, &in, &job.input));
    job.channels = in.dims[in.rank - 1];
    VD_TRY(spec.sizes[in.rank - 1] == 1
               ? vd_sweep_over(&spec, &in, job.channels, &job.sweep, &out, c->err)
               : sweep_channels(c, &spec, &in, &job, &out));

    bool forward = job.kind == MAXIMUM || job.kind == AVERAGE;
    bool backward = !forward && job.kind != MAXIMUM_GRAD_GRAD;
    if (job.kind == AVERAGE_GRAD) {
        VD_TRY(read_images(c, 1, spec.layout, &out, &job.grad));
    } else if (!forward) {
        VD_TRY(read_images(c, 1, spec.layout, &out, &job.output));
        VD_TRY(read_images(c, 2, spec.layout, backward ? &out : &in, &job.grad));
    }
    VD_TRY(compute(c, &job, backward ? &in : &out, backward));
    return vd_output_in_layout(c, spec.layout);
}

/* The ops with an argmax number the elements of each image, or of the whole batch. */
enum { INCLUDE_BATCH_IN_INDEX };

static int64_t first_largest(const double *input, const clipped_window *w, int64_t channel)
{
    int64_t best = w->first;
    FOR_EACH_TAP(w) best = input[at + channel] > input[best + channel] ? at : best;
    return best + channel;
}

static vd_code pool_with_argmax(vd_call *c)
{
    const vd_sweep_spec *spec = c->kernel->state;
    vd_sweep s;
    vd_shape shape;
    vd_tensor *input;
    int64_t *places;
    VD_TRY(check_spec(spec, MAXIMUM_GRAD, c->err));
    VD_TRY(vd_input_images(c, 0, spec->layout, &input));
    VD_TRY(vd_converted(c, input, VD_F64, &input));
    int64_t channels = input->shape.dims[3], size = vd_shape_product(&input->shape, 1, 4);
    VD_TRY(vd_sweep_over(spec, &input->shape, channels, &s, &shape, c->err));
    VD_TRY(vd_output_new(c, 0, &shape));
    int64_t count = c->out[0]->count;
    if (count > 0 && size == 0)
        return vd_invalid(c, "An empty image has no largest element");
    VD_TRY(vd_scratch(c, count, sizeof *places, &places));
    clipped_window w = {0, {1}, {0, s.axis[2].in * channels, channels}};
    for (int64_t i = 0; i < count; i++) {
        int64_t pixel = i / channels % s.out_pixels;
        w.first = i / channels / s.out_pixels * size + clip(&s, 1, pixel / s.axis[2].out, &w) +
                  clip(&s, 2, pixel % s.axis[2].out, &w);
        places[i] = first_largest(input->data, &w, i % channels);
    }
    vd_rows_take(c->pool, c->out[0], c->in[0], (vd_rows){places, count, 1});
    for (int64_t i = 0; !c->attr[INCLUDE_BATCH_IN_INDEX].b && i < count; i++)
        places[i] %= size;
    return vd_output_indices(c, 1, &shape, places);
}

static vd_code unpool_by_argmax(vd_call *c)
{
    enum { INPUT, GRAD, ARGMAX };
    const vd_shape *in = &c->in[INPUT]->shape;
    vd_shape shape;
    const int64_t *given;
    int64_t count = c->in[GRAD]->count, *places;
    VD_TRY(vd_input_rank(c, INPUT, 4, 4));
    VD_TRY(vd_inputs_alike(c, GRAD, ARGMAX));
    VD_TRY(vd_sweep_over(c->kernel->state, in, in->dims[3], &(vd_sweep){0}, &shape, c->err));
    if (!vd_shape_equal(&shape, &c->in[GRAD]->shape))
        return vd_invalid(c, "Expected grad shape to be %s, but got %s", VD_SHAPE_TEXT(&shape),
                          VD_SHAPE_TEXT(&c->in[GRAD]->shape));
    bool has_batch = c->attr[INCLUDE_BATCH_IN_INDEX].b;
    int64_t size = vd_shape_product(in, !has_batch, 4);
    VD_TRY(vd_indices_within(c, "argmax", c->in[ARGMAX], size, &given));
    VD_TRY(vd_scratch(c, count, sizeof *places, &places));
    for (int64_t i = 0; i < count; i++)
        places[i] = given[i] + (has_batch ? 0 : i / (count / in->dims[0]) * size);
    VD_TRY(vd_output_zeros(c, 0, in));
    vd_rows_scatter(VD_SCATTER_ADD, c->out[0], c->in[GRAD], (vd_rows){places, count, 1});
    return VD_OK;
}

static vd_code prepare(vd_kernel *kernel, vd_error *err)
{
    kernel->state = vd_arena_alloc(kernel->arena, 1, sizeof(vd_sweep_spec));
    return vd_sweep_spec_of(kernel, kernel->state, err);
}

#define POOL(name, ports, attrs, ...)                                                              \
    {                                                                                              \
        name, ports " -> output: T", attrs, pool, VD_OP_WIDENS, &(const pool_form){__VA_ARGS__},   \
            prepare                                                                                \
    }
#define WINDOW "ksize: list(int), strides: list(int), "
#define WINDOW_INPUTS ", ksize: int32, strides: int32"
#define GRAD_INPUTS "orig_input: T, orig_output: T, grad: T"
#define PLANAR VD_PADDING ", " VD_FORMAT_2D
#define PADDED VD_EXPLICIT_PADDING ", " VD_FORMAT_2D
#define SOLID VD_PADDING ", " VD_FORMAT_3D
#define REALS ", T: type(floats|halves)"
#define NUMBERS ", T: type(floats|halves|index|int8|int16|uint8|uint16|uint32) = float"
#define WITH_ARGMAX                                                                                \
    "include_batch_in_index: bool = false, " WINDOW VD_PADDING                                     \
    ", data_format: enum(NHWC) = NHWC, Targmax: type(index) = int64" NUMBERS

const vd_op vd_pooling_ops[] = {
    POOL("MaxPool", "input: T", WINDOW PADDED NUMBERS, MAXIMUM),
    POOL("MaxPoolV2", "input: T" WINDOW_INPUTS, PLANAR NUMBERS, MAXIMUM, true),
    POOL("MaxPoolGrad", GRAD_INPUTS, WINDOW PADDED NUMBERS, MAXIMUM_GRAD),
    POOL("MaxPoolGradV2", GRAD_INPUTS WINDOW_INPUTS, PLANAR NUMBERS, MAXIMUM_GRAD, true),
    POOL("MaxPoolGradGrad", GRAD_INPUTS, WINDOW PLANAR NUMBERS, MAXIMUM_GRAD_GRAD),
    POOL("MaxPoolGradGradV2", GRAD_INPUTS WINDOW_INPUTS, PLANAR NUMBERS, MAXIMUM_GRAD_GRAD, true),
    POOL("AvgPool", "value: T", WINDOW PLANAR REALS, AVERAGE),
    POOL("AvgPoolGrad", "orig_input_shape: int32, grad: T", WINDOW PLANAR REALS, AVERAGE_GRAD),
    POOL("MaxPool3D", "input: T", WINDOW SOLID REALS, MAXIMUM),
    POOL("MaxPool3DGrad", "orig_input: TInput, orig_output: TInput, grad: T",
         WINDOW SOLID ", T: type(float|halves) = float, TInput: type(float|halves) = float",
         MAXIMUM_GRAD_TIES),
    POOL("MaxPool3DGradGrad", GRAD_INPUTS, WINDOW SOLID NUMBERS, MAXIMUM_GRAD_GRAD),
    POOL("AvgPool3D", "input: T", WINDOW SOLID REALS, AVERAGE),
    POOL("AvgPool3DGrad", "orig_input_shape: int32, grad: T", WINDOW SOLID REALS, AVERAGE_GRAD),
    {"MaxPoolWithArgmax", "input: T -> output: T, argmax: Targmax", WITH_ARGMAX, pool_with_argmax,
     VD_OP_WIDENS, .prepare = prepare},
    {"MaxPoolGradWithArgmax", "input: T, grad: T, argmax: Targmax -> output: T", WITH_ARGMAX,
     unpool_by_argmax, VD_OP_WIDENS, .prepare = prepare},
    {0},
};
