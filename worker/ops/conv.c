/* The convolution ops: plain, grouped, depthwise and fused, with their gradients. */
#include <inttypes.h>
#include <math.h>

#include "worker/ops/conv_engine.h"
#include "worker/ops/elementwise.h"

/* An op's inputs are the input, the filter and the output's gradient, in the order of vd_conv_role,
 * with sizes in place of the one that is computed. */
typedef struct {
    vd_conv_role result;
    bool is_depthwise;
} conv_form;

typedef struct {
    vd_sweep_spec spec;
    vd_conv_cache cache;

    /* What a fused op does to the output, in this order. Its arguments follow the filter. */
    bool has_bias, has_batch_norm, has_addend;
    vd_loop activation;
} conv_state;

enum { FUSED_TYPE, FUSED_OPS, EPSILON, LEAKY_ALPHA };
enum { FIRST_ARGUMENT = 2 };

/* `gain` and `shift` repeat for `strip` pixels, so that a loop covers many at once. */
typedef struct {
    vd_dtype dtype;
    int64_t channels, strip;
    char *gain, *shift;
    const char *addend;
    vd_loop activation;
    vd_number alpha;
} epilogue;

static void finish_pixels(const void *context, void *output, int64_t first_pixel, int64_t pixels)
{
    const epilogue *e = context;
    int64_t bytes = e->channels * (int64_t)vd_dtype_size(e->dtype);
    for (int64_t done = 0; done < pixels; done += e->strip) {
        char *y = (char *)output + done * bytes;
        int64_t count = VD_MIN(e->strip, pixels - done) * e->channels;
        if (e->gain)
            vd_combine(vd_mul_loops[e->dtype], y, y, e->gain, count);
        vd_combine(vd_add_loops[e->dtype], y, y, e->shift, count);
        if (e->addend)
            vd_combine(vd_add_loops[e->dtype], y, y, e->addend + (first_pixel + done) * bytes,
                       count);
        if (e->activation)
            vd_combine_scalar(e->activation, y, y, &e->alpha, count);
    }
}

static double real_at(const vd_tensor *tensor, int64_t i)
{
    return tensor->dtype == VD_F32 ? ((const float *)tensor->data)[i]
                                   : ((const double *)tensor->data)[i];
}

static void fold_batch_norm(const vd_call *c, const epilogue *e)
{
    enum { SCALE = FIRST_ARGUMENT, OFFSET, MEAN, VARIANCE };
    size_t size = vd_dtype_size(e->dtype);
    for (int64_t k = 0; k < e->channels; k++) {
        double gain =
            real_at(c->in[SCALE], k) / sqrt(real_at(c->in[VARIANCE], k) + c->attr[EPSILON].f);
        double shift = real_at(c->in[OFFSET], k) - real_at(c->in[MEAN], k) * gain;
        vd_cast_elements(e->dtype, e->gain + k * size, VD_F64, &gain, 1);
        vd_cast_elements(e->dtype, e->shift + k * size, VD_F64, &shift, 1);
    }
}

static vd_code make_epilogue(vd_call *c, const conv_state *state, epilogue *e)
{
    const vd_tensor *out = c->out[0];
    int64_t channels = out->shape.dims[3], bytes = channels * (int64_t)vd_dtype_size(out->dtype);
    *e = (epilogue){out->dtype, channels, 1024 / channels + 1, .activation = state->activation,
                    .alpha = vd_number_of(out->dtype, c->attr[LEAKY_ALPHA].f)};
    for (int i = FIRST_ARGUMENT; i < c->n_in - state->has_addend; i++)
        if (c->in[i]->dtype != out->dtype || c->in[i]->count != channels)
            return vd_invalid(c,
                              "Fused argument %d must be one %s for each of %" PRId64 " channels",
                              i - FIRST_ARGUMENT, vd_dtype_name(out->dtype), channels);
    if (state->has_addend) {
        vd_tensor *addend;
        VD_TRY(vd_input_images(c, c->n_in - 1, state->spec.layout, &addend));
        if (addend->dtype != out->dtype || !vd_shape_equal(&addend->shape, &out->shape))
            return vd_invalid(c, "The addend must have the type and shape of the output");
        e->addend = addend->data;
    }
    VD_TRY(vd_scratch(c, e->strip, bytes, &e->shift));
    if (state->has_batch_norm) {
        VD_TRY(vd_scratch(c, e->strip, bytes, &e->gain));
        fold_batch_norm(c, e);
    } else {
        memcpy(e->shift, c->in[FIRST_ARGUMENT]->data, bytes);
    }
    for (int64_t pixel = 1; pixel < e->strip; pixel++) {
        memcpy(e->shift + pixel * bytes, e->shift, bytes);
        if (e->gain)
            memcpy(e->gain + pixel * bytes, e->gain, bytes);
    }
    return VD_OK;
}

/* Reads the shape of all that the op is given, and the elements of all but its result. */
static vd_code read_operands(vd_call *c, vd_layout layout, vd_conv_role result, vd_shape *shapes,
                             void **data)
{
    const vd_layout as_it_is = {layout.rank, false};
    for (int role = result == VD_CONV_OUTPUT ? VD_CONV_FILTER : VD_CONV_OUTPUT; role >= 0; role--) {
        vd_layout own = role == VD_CONV_FILTER ? as_it_is : layout;
        vd_tensor *given = c->in[role];
        if (role != (int)result) {
            VD_TRY(vd_input_images(c, role, own, &given));
            shapes[role] = given->shape;
            data[role] = given->data;
        } else if (role == VD_CONV_INPUT && layout.rank == 4 && given->count == 2) {
            shapes[role] = *VD_SHAPE(shapes[VD_CONV_OUTPUT].dims[0], vd_tensor_index(given, 0),
                                     vd_tensor_index(given, 1), shapes[VD_CONV_FILTER].dims[2]);
            VD_TRY(vd_shape_count(&shapes[role], &(int64_t){0}, c->err));
        } else {
            VD_TRY(vd_input_image_shape(c, role, own, &shapes[role]));
        }
    }
    return VD_OK;
}

static vd_code match_channels(vd_call *c, const vd_shape *input, const vd_shape *filter,
                              vd_conv *conv)
{
    int64_t depth = filter->dims[filter->rank - 2], width = filter->dims[filter->rank - 1];
    conv->in_channels = input->dims[input->rank - 1];
    if (((const conv_form *)c->variant)->is_depthwise) {
        conv->groups = depth;
        conv->out_channels = depth * width;
        if (conv->in_channels != depth)
            return vd_invalid(c,
                              "input and filter must have the same depth: %" PRId64 " vs %" PRId64,
                              conv->in_channels, depth);
        return VD_OK;
    }
    if (depth == 0 || conv->in_channels % depth != 0)
        return vd_invalid(
            c, "input depth must be evenly divisible by filter depth: %" PRId64 " vs %" PRId64,
            conv->in_channels, depth);
    conv->groups = conv->in_channels / depth;
    conv->out_channels = width;
    /* Only a plain forward op may sum over no channels. */
    if (conv->groups == 0 ? c->n_in > 2 : width % conv->groups != 0)
        return vd_invalid(
            c, "output depth must be evenly divisible by number of groups: %" PRId64 " vs %" PRId64,
            width, conv->groups);
    return VD_OK;
}

static vd_code describe(vd_call *c, vd_sweep_spec spec, vd_shape *shapes, vd_conv *conv)
{
    const vd_shape *filter = &shapes[VD_CONV_FILTER];
    VD_TRY(match_channels(c, &shapes[VD_CONV_INPUT], filter, conv));
    for (int axis = 0; axis < filter->rank - 2; axis++)
        spec.sizes[axis + 1] = filter->dims[axis];
    vd_shape out;
    VD_TRY(vd_sweep_over(&spec, &shapes[VD_CONV_INPUT], conv->out_channels, &conv->sweep, &out,
                         c->err));
    if (conv->sweep.taps == 0 || (filter->rank == 5 && conv->out_channels == 0))
        return vd_invalid(c, "filter must not have zero elements, but has shape %s",
                          VD_SHAPE_TEXT(filter));
    if (conv->result != VD_CONV_OUTPUT && !vd_shape_equal(&out, &shapes[VD_CONV_OUTPUT]))
        return vd_invalid(c,
                          "Size of out_backprop doesn't match computed: actual = %s, computed = %s",
                          VD_SHAPE_TEXT(&shapes[VD_CONV_OUTPUT]), VD_SHAPE_TEXT(&out));
    shapes[VD_CONV_OUTPUT] = out;
    return VD_OK;
}

static vd_code convolve(vd_call *c)
{
    conv_state *state = c->kernel->state;
    vd_conv conv = {vd_output_type(c, 0), ((const conv_form *)c->variant)->result};
    vd_conv_job job = {0};
    vd_shape shapes[3];
    VD_TRY(read_operands(c, state->spec.layout, conv.result, shapes, job.data));
    VD_TRY(describe(c, state->spec, shapes, &conv));
    VD_TRY(vd_output_new(c, 0, &shapes[conv.result]));
    vd_tensor *out = c->out[0];
    job.data[conv.result] = out->data;

    epilogue fused;
    if ((state->has_bias || state->has_batch_norm) && out->count > 0) {
        VD_TRY(make_epilogue(c, state, &fused));
        job.finish = finish_pixels;
        job.context = &fused;
    }
    bool is_empty = false;
    for (int role = 0; role < 3; role++)
        is_empty |= vd_shape_product(&shapes[role], 0, shapes[role].rank) == 0;
    if (is_empty) {
        vd_elements_zero(out->dtype, out->data, out->count);
        if (job.finish)
            finish_pixels(&fused, out->data, 0, out->count / fused.channels);
    } else {
        job.plan = vd_call_hold(c, vd_conv_plan_for(&state->cache, &conv));
        VD_TRY(vd_conv_run(c->kernel->env, &job, c->err));
    }
    return conv.result == VD_CONV_FILTER ? VD_OK : vd_output_in_layout(c, state->spec.layout);
}

static vd_code prepare(vd_kernel *kernel, vd_error *err)
{
    conv_state *state = kernel->state = vd_arena_alloc(kernel->arena, 1, sizeof *state);
    const vd_sweep_spec *spec = &state->spec;
    VD_TRY(vd_sweep_spec_of(kernel, &state->spec, err));
    int last = spec->layout.rank - 1;
    bool strided = spec->strides[0] != 1 || spec->strides[last] != 1;
    bool is_plain = last == 3 && !((const conv_form *)kernel->op->variant)->is_depthwise;
    if (strided || spec->dilations[0] != 1 || spec->dilations[last] != 1)
        return vd_fail(err, is_plain ? VD_UNIMPLEMENTED : VD_INVALID_ARGUMENT,
                       "Current implementation does not yet support %s in the batch and depth "
                       "dimensions.",
                       strided ? "strides" : "dilations");
    vd_conv_cache_init(&state->cache);
    return VD_OK;
}

static void release(vd_kernel *kernel)
{
    vd_conv_cache_finish(&((conv_state *)kernel->state)->cache);
}

static bool take_fused(const vd_attr *ops, size_t *taken, const char *name)
{
    bool is_next = *taken < ops->count && strcmp(ops->items[*taken].s, name) == 0;
    *taken += is_next;
    return is_next;
}

static vd_code prepare_fused(vd_kernel *kernel, vd_error *err)
{
    const vd_attr *ops = &kernel->attr[FUSED_OPS];
    size_t taken = 0;
    bool has_bias = take_fused(ops, &taken, "BiasAdd");
    bool has_batch_norm = !has_bias && take_fused(ops, &taken, "FusedBatchNorm");
    bool has_addend = taken > 0 && take_fused(ops, &taken, "Add");
    vd_dtype dtype = kernel->attr[FUSED_TYPE].type == VD_F64 ? VD_F64 : VD_F32;
    vd_loop activation =
        taken > 0 && taken < ops->count ? vd_activation_loop(ops->items[taken].s, dtype) : NULL;
    taken += activation != NULL;
    if (taken < ops->count)
        return vd_fail(err, VD_UNIMPLEMENTED, "Fusion is not implemented: %s in place %zu",
                       ops->items[taken].s, taken);
    if (taken == 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Fused Conv2D must have at least one fused op.");
    int arguments = (has_bias ? 1 : 4) + has_addend;
    if (kernel->n_in != FIRST_ARGUMENT + arguments)
        return vd_fail(err, VD_INVALID_ARGUMENT, "This fused Conv2D must have %d extra arguments",
                       arguments);
    VD_TRY(prepare(kernel, err));
    conv_state *state = kernel->state;
    state->has_bias = has_bias;
    state->has_batch_norm = has_batch_norm;
    state->has_addend = has_addend;
    state->activation = activation;
    return VD_OK;
}

#define PLANAR                                                                                     \
    "strides: list(int), dilations: list(int) = [1 1 1 1], " VD_EXPLICIT_PADDING ", " VD_FORMAT_2D
#define SOLID                                                                                      \
    "strides: list(int), dilations: list(int) = [1 1 1 1 1], " VD_PADDING ", " VD_FORMAT_3D
#define REALS "T: type(floats|halves), "
#define FUSION                                                                                     \
    REALS "fused_ops: list(string) = [], epsilon: float = 0.0001, leakyrelu_alpha: float = 0.2, "

#define CONV(name, ports, attrs, prepare, ...)                                                     \
    {                                                                                              \
        name, ports " -> output: T", attrs, convolve, VD_OP_WIDENS,                                \
            &(const conv_form){__VA_ARGS__}, prepare, release                                      \
    }
#define WITH_GRADIENTS(name, version, sizes, attrs, is_depthwise)                                  \
    CONV(name, "input: T, filter: T", attrs, prepare, VD_CONV_OUTPUT, is_depthwise),               \
        CONV(name "BackpropInput" version, "input_sizes: " sizes ", filter: T, out_backprop: T",   \
             attrs, prepare, VD_CONV_INPUT, is_depthwise),                                         \
        CONV(name "BackpropFilter" version, "input: T, filter_sizes: int32, out_backprop: T",      \
             attrs, prepare, VD_CONV_FILTER, is_depthwise)

const vd_op vd_conv_ops[] = {
    WITH_GRADIENTS("Conv2D", "", "int32", "T: type(floats|halves|int32), " PLANAR, false),
    WITH_GRADIENTS("DepthwiseConv2dNative", "", "int32", REALS PLANAR, true),
    WITH_GRADIENTS("Conv3D", "V2", "Tshape", REALS "Tshape: type(index) = int32, " SOLID, false),
    CONV("_FusedConv2D", "input: T, filter: T, args: TArgs",
         FUSION "TArgs: list(type), filter_format: enum(HWIO) = HWIO, " PLANAR, prepare_fused,
         VD_CONV_OUTPUT),
    CONV("_FusedDepthwiseConv2dNative", "input: T, filter: T, args: num_args*T",
         FUSION "num_args: int, " PLANAR, prepare_fused, VD_CONV_OUTPUT, true),
    {0},
};
