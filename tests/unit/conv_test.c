#include <math.h>

#include "common/distributions.h"
#include "tests/support/kernel_bench.h"
#include "worker/ops/conv_engine.h"

typedef vd_conv_plan *(*algorithm)(const vd_conv *conv, int64_t piece);

static int64_t between(vd_philox_reader *random, int64_t least, int64_t most)
{
    return least + (int64_t)vd_philox_below(random, most - least + 1);
}

static void count_elements(const vd_conv *conv, int64_t counts[3])
{
    counts[VD_CONV_INPUT] = conv->sweep.batch * conv->sweep.in_pixels * conv->in_channels;
    counts[VD_CONV_FILTER] = vd_conv_filter_count(conv);
    counts[VD_CONV_OUTPUT] = conv->sweep.batch * conv->sweep.out_pixels * conv->out_channels;
}

/* The input pixel under a tap of an output pixel, or -1 in the padding. */
static int64_t pixel_under(const vd_sweep *sweep, int64_t pixel, int64_t tap)
{
    int64_t found = pixel / sweep->out_pixels * sweep->in_pixels, step = 1;
    for (const vd_sweep_axis *a = &sweep->axis[VD_SPATIAL_AXES]; a-- != sweep->axis;) {
        int64_t at = pixel % a->out * a->stride + tap % a->size * a->dilation - a->before;
        if (at < 0 || at >= a->in)
            return -1;
        found += at * step;
        step *= a->in;
        pixel /= a->out;
        tap /= a->size;
    }
    return found;
}

/* Computes each of the three tensors from the other two, by the definition. */
static void sum_directly(const vd_conv *conv, float *const given[3], double *const sums[3])
{
    int64_t depth = conv->in_channels / conv->groups, width = conv->out_channels / conv->groups;
    for (int64_t pixel = 0; pixel < conv->sweep.batch * conv->sweep.out_pixels; pixel++) {
        for (int64_t tap = 0; tap < conv->sweep.taps; tap++) {
            int64_t under = pixel_under(&conv->sweep, pixel, tap);
            for (int64_t i = 0; under >= 0 && i < conv->in_channels; i++) {
                int64_t x = under * conv->in_channels + i, first = i / depth * width;
                int64_t w = (tap * depth + i % depth) * conv->out_channels + first;
                int64_t y = pixel * conv->out_channels + first;
                for (int64_t o = 0; o < width; o++, w++, y++) {
                    sums[VD_CONV_INPUT][x] += given[VD_CONV_FILTER][w] * given[VD_CONV_OUTPUT][y];
                    sums[VD_CONV_FILTER][w] += given[VD_CONV_INPUT][x] * given[VD_CONV_OUTPUT][y];
                    sums[VD_CONV_OUTPUT][y] += given[VD_CONV_INPUT][x] * given[VD_CONV_FILTER][w];
                }
            }
        }
    }
}

static float *run_plan(kernel_bench *b, vd_pool *pool, const vd_conv_plan *plan,
                       float *const given[3], int64_t count)
{
    vd_environment env = {.pool = pool};
    vd_conv_job job = {plan, {given[0], given[1], given[2]}};
    float *result = job.data[plan->conv.result] =
        bench_tensor(b, VD_F32, VD_SHAPE(count), NULL)->data;
    vd_elements_fill(VD_F32, result, &(float){NAN}, count);
    assert_ok(vd_conv_run(&env, &job, &b->err), &b->err);
    return result;
}

/* Returns how many of the three passes the algorithm took on. `tolerance` is relative to the
 * largest result. */
static int check_algorithm(kernel_bench *b, algorithm make, vd_conv conv, int64_t piece,
                           double tolerance)
{
    int64_t counts[3];
    float *given[3];
    double *sums[3];
    count_elements(&conv, counts);
    for (int role = 0; role < 3; role++) {
        given[role] = bench_tensor(b, VD_F32, VD_SHAPE(counts[role]), NULL)->data;
        sums[role] = bench_tensor(b, VD_F64, VD_SHAPE(counts[role]), NULL)->data;
        vd_random_fill(NULL, (vd_philox){role}, VD_NORMAL, VD_F32, given[role], 0, counts[role]);
    }
    sum_directly(&conv, given, sums);
    int taken = 0;
    for (int role = 0; role < 3; role++) {
        conv.result = role;
        vd_conv_plan *plan = make(&conv, piece);
        if (!plan)
            continue;
        taken++;
        vd_arena_keep(b->graph->arena, plan);
        vd_unref(plan);
        const float *result = run_plan(b, b->env.pool, plan, given, counts[role]);
        double largest = 1;
        for (int64_t i = 0; i < counts[role]; i++)
            largest = fmax(largest, fabs(sums[role][i]));
        for (int64_t i = 0; i < counts[role]; i++)
            assert_near(result[i], sums[role][i], tolerance * largest);
        assert_memory_equal(run_plan(b, NULL, plan, given, counts[role]), result,
                            counts[role] * sizeof *result);
    }
    return taken;
}

static vd_conv convolution(kernel_bench *b, const vd_sweep_spec *spec, const vd_shape *in,
                           int64_t out_channels, int64_t groups)
{
    vd_conv conv = {VD_F32, .in_channels = in->dims[in->rank - 1], out_channels, groups};
    assert_ok(vd_sweep_over(spec, in, out_channels, &conv.sweep, &(vd_shape){0}, &b->err), &b->err);
    return conv;
}

static vd_conv any_convolution(kernel_bench *b, vd_philox_reader *random)
{
    const int64_t channels[] = {1, 1, 3, 8, 11, 16};
    int rank = between(random, 0, 5) ? 4 : 5, most = rank == 4 ? 4 : 2;
    vd_sweep_spec spec = {{rank}, between(random, 0, 1) ? VD_PAD_SAME : VD_PAD_EXPLICIT};
    vd_shape in = {rank, {between(random, 1, 5)}};
    for (int a = 1; a < rank - 1; a++) {
        spec.sizes[a] = between(random, 1, most);
        spec.strides[a] = between(random, 0, 1) ? 1 : between(random, 2, 3);
        spec.dilations[a] = between(random, 0, 3) ? 1 : 2;
        int64_t span = (spec.sizes[a] - 1) * spec.dilations[a] + 1;
        spec.before[a] = between(random, 0, span - 1) + !between(random, 0, 15);
        spec.after[a] = between(random, 0, span - 1);
        in.dims[a] = VD_MAX(span - spec.before[a], 1) + between(random, 0, 2 * most);
    }
    int64_t groups = between(random, 0, 2) ? 1 : between(random, 2, 9);
    int64_t choices = groups > 3 ? 1 : 5;
    in.dims[rank - 1] = groups * channels[between(random, 0, choices)];
    return convolution(b, &spec, &in, groups * channels[between(random, 0, choices)], groups);
}

static void general_algorithms_match_the_definition(void **state)
{
    enum { TRIALS = 100 };
    vd_philox_reader random = {{1}};
    int by_onednn = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        vd_conv conv = any_convolution(*state, &random);
        int64_t piece = between(&random, 1, conv.sweep.batch);
        assert_int_equal(check_algorithm(*state, vd_conv_plan_columns, conv, piece, 3e-6), 3);
        by_onednn += check_algorithm(*state, vd_conv_plan_onednn, conv, piece, 3e-6);
    }
    assert_true(by_onednn > TRIALS);
}

static void winograd_matches_the_definition(void **state)
{
    const struct {
        int64_t size, before, after;
        vd_shape in;
        int64_t out_channels;
    } trials[] = {
        {5, 2, 2, {4, {9, 12, 12, 32}}, 24},
        {5, 0, 5, {4, {1, 50, 53, 16}}, 24},
        {3, 1, 1, {4, {25, 11, 17, 32}}, 40},
        {3, 3, 0, {4, {9, 22, 17, 40}}, 32},
    };
    for (size_t i = 0; i < VD_COUNT(trials); i++) {
        vd_sweep_spec spec = {{4}, VD_PAD_EXPLICIT};
        for (int a = 1; a <= 2; a++) {
            spec.sizes[a] = trials[i].size;
            spec.strides[a] = spec.dilations[a] = 1;
            spec.before[a] = trials[i].before;
            spec.after[a] = trials[i].after;
        }
        vd_conv conv = convolution(*state, &spec, &trials[i].in, trials[i].out_channels, 1);
        assert_int_equal(check_algorithm(*state, vd_conv_plan_winograd, conv, 1, 2e-5), 3);
    }
}

static vd_node *conv_node(kernel_bench *b, const char *op)
{
    vd_node *node = bench_node(b, op);
    vd_node_set_ints(b->graph, node, "strides", (int64_t[]){1, 1, 1, 1}, 4);
    vd_node_set_text(b->graph, node, "padding", "VALID");
    vd_node_set_text(b->graph, node, "data_format", "NCHW");
    return node;
}

static void a_fused_convolution_adds_and_rectifies_in_any_layout(void **state)
{
    kernel_bench *b = *state;
    vd_node *node = conv_node(b, "_FusedConv2D");
    vd_node_set_types(b->graph, node, "TArgs", (vd_dtype[]){VD_F32}, 1);
    vd_node_set_texts(b->graph, node, "fused_ops", (const char *[]){"BiasAdd", "Relu"}, 2);
    vd_tensor *row = bench_tensor(b, VD_F32, VD_SHAPE(1, 1, 1, 3), (float[]){1, 2, 4});
    vd_tensor *sum_and_difference =
        bench_tensor(b, VD_F32, VD_SHAPE(1, 2, 1, 2), (float[]){1, 1, 1, -1});
    vd_tensor *bias = bench_tensor(b, VD_F32, VD_SHAPE(2), (float[]){10, 1.5f});
    assert_ok(bench_run(b, node, row, sum_and_difference, bias), &b->err);
    assert_true(vd_shape_equal(&b->out[0]->shape, VD_SHAPE(1, 2, 1, 2)));
    assert_memory_equal(b->out[0]->data, ((float[]){13, 16, 0.5f, 0}), 16);
    assert_error(bench_run(b, node, row, sum_and_difference, row), &b->err, VD_INVALID_ARGUMENT,
                 "for each of 2 channels");
}

static void a_fused_depthwise_convolution_keeps_channels_apart(void **state)
{
    kernel_bench *b = *state;
    vd_node *node = conv_node(b, "_FusedDepthwiseConv2dNative");
    vd_node_set_int(b->graph, node, "num_args", 1);
    vd_node_set_texts(b->graph, node, "fused_ops", (const char *[]){"BiasAdd"}, 1);
    vd_tensor *image = bench_tensor(b, VD_F32, VD_SHAPE(1, 2, 1, 2), (float[]){1, 2, 10, 20});
    vd_tensor *filter = bench_tensor(b, VD_F32, VD_SHAPE(1, 1, 2, 1), (float[]){2, 3});
    vd_tensor *bias = bench_tensor(b, VD_F32, VD_SHAPE(2), (float[]){0, 100});
    assert_ok(bench_run(b, node, image, filter, bias), &b->err);
    assert_memory_equal(b->out[0]->data, ((float[]){2, 4, 130, 160}), 16);
}

static void one_kernel_serves_many_shapes_and_checks_each(void **state)
{
    kernel_bench *b = *state;
    vd_node *node = conv_node(b, "Conv2DBackpropInput");
    vd_tensor *filter = bench_tensor(b, VD_F64, VD_SHAPE(1, 2, 1, 1), (double[]){1, 10});
    const double dy[] = {1, 2, 3, 4, 5, 6};
    for (int round = 0; round < 12; round++) {
        int width = 1 + round % 6;
        vd_tensor *sizes = bench_tensor(b, VD_I32, VD_SHAPE(4), (int[]){1, 1, 1, width + 1});
        assert_ok(bench_run(b, node, sizes, filter,
                            bench_tensor(b, VD_F64, VD_SHAPE(1, 1, 1, width), dy)),
                  &b->err);
        assert_near(((double *)b->out[0]->data)[width], 10 * width, 0);
        assert_error(bench_run(b, node, sizes, filter,
                               bench_tensor(b, VD_F64, VD_SHAPE(1, 1, 1, width - 1), dy)),
                     &b->err, VD_INVALID_ARGUMENT, "out_backprop doesn't match");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        bench_test(general_algorithms_match_the_definition),
        bench_test(winograd_matches_the_definition),
        bench_test(a_fused_convolution_adds_and_rectifies_in_any_layout),
        bench_test(a_fused_depthwise_convolution_keeps_channels_apart),
        bench_test(one_kernel_serves_many_shapes_and_checks_each),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
