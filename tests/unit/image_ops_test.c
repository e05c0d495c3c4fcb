/* Pooling, normalization and resizing. */
#include <math.h>

#include "common/distributions.h"
#include "tests/support/kernel_bench.h"

/* More than one block of vectors, and a tail. */
enum { CHANNELS = 37 };

/* One row of pixels, each with the same value in every channel. */
static vd_tensor *row_of(kernel_bench *b, int64_t width, const float *values)
{
    vd_tensor *row = bench_tensor(b, VD_F32, VD_SHAPE(1, 1, width, CHANNELS), NULL);
    for (int64_t i = 0; i < row->count; i++)
        ((float *)row->data)[i] = values[i / CHANNELS];
    return row;
}

static void assert_row(const vd_tensor *row, int64_t width, const float *values)
{
    assert_true(vd_shape_equal(&row->shape, VD_SHAPE(1, 1, width, CHANNELS)));
    for (int64_t i = 0; i < row->count; i++)
        assert_near(((float *)row->data)[i], values[i / CHANNELS], 1e-5);
}

static vd_node *pool_node(kernel_bench *b, const char *op)
{
    vd_node *node = bench_node(b, op);
    vd_node_set_ints(b->graph, node, "ksize", (int64_t[]){1, 3, 3, 1}, 4);
    vd_node_set_ints(b->graph, node, "strides", (int64_t[]){1, 2, 2, 1}, 4);
    vd_node_set_text(b->graph, node, "padding", "SAME");
    return node;
}

static void a_maximums_gradient_goes_to_the_first_of_equals(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *x = row_of(b, 5, (float[]){-3, 4, 4, -1, -2}),
              *dy = row_of(b, 3, (float[]){1, 2, 4});
    assert_ok(bench_run(b, pool_node(b, "MaxPool"), x), &b->err);
    vd_tensor *y = b->out[0];
    assert_row(y, 3, (float[]){4, 4, -1});
    assert_ok(bench_run(b, pool_node(b, "MaxPoolGrad"), x, y, dy), &b->err);
    assert_row(b->out[0], 5, (float[]){0, 3, 0, 4, 0});
    assert_error(bench_run(b, pool_node(b, "MaxPoolGrad"), x, y, x), &b->err, VD_INVALID_ARGUMENT,
                 "Expected grad shape to be [1,1,3,37]");
}

static void an_average_leaves_out_the_padding(void **state)
{
    kernel_bench *b = *state;
    assert_ok(bench_run(b, pool_node(b, "AvgPool"), row_of(b, 5, (float[]){1, 3, 5, 7, 11})),
              &b->err);
    assert_row(b->out[0], 3, (float[]){2, 5, 9});
    assert_ok(bench_run(b, pool_node(b, "AvgPoolGrad"),
                        bench_tensor(b, VD_I32, VD_SHAPE(4), (int[]){1, 1, 5, CHANNELS}),
                        row_of(b, 3, (float[]){2, 6, 8})),
              &b->err);
    assert_row(b->out[0], 5, (float[]){1, 3, 2, 6, 4});
}

static void window_attrs_follow_the_data_format(void **state)
{
    kernel_bench *b = *state;
    vd_node *node = bench_node(b, "MaxPool");
    vd_node_set_text(b->graph, node, "data_format", "NCHW");
    vd_node_set_text(b->graph, node, "padding", "EXPLICIT");
    vd_node_set_ints(b->graph, node, "ksize", (int64_t[]){1, 1, 1, 2}, 4);
    vd_node_set_ints(b->graph, node, "strides", (int64_t[]){1, 1, 2, 1}, 4);
    vd_node_set_ints(b->graph, node, "explicit_paddings", (int64_t[]){0, 0, 0, 0, 0, 0, 1, 0}, 8);
    const int32_t planes[] = {1, 3, 2, 9, 9, 9, 6, 4, 5, 9, 9, 9};
    assert_ok(bench_run(b, node, bench_tensor(b, VD_I32, VD_SHAPE(1, 2, 2, 3), planes)), &b->err);
    assert_true(vd_shape_equal(&b->out[0]->shape, VD_SHAPE(1, 2, 1, 3)));
    assert_memory_equal(b->out[0]->data, ((int32_t[]){1, 3, 3, 6, 6, 5}), 24);
}

static void lrn_follows_its_formula(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *input = bench_tensor(b, VD_F32, VD_SHAPE(2, 25, 20, CHANNELS), NULL);
    float *x = input->data;
    vd_random_fill(NULL, (vd_philox){0}, VD_NORMAL, VD_F32, x, 0, input->count);
    for (int quarters = 1; quarters <= 4; quarters++) {
        vd_node *node = bench_node(b, "LRN");
        vd_node_set_float(b->graph, node, "beta", quarters / 4.0f);
        assert_ok(bench_run(b, node, input), &b->err);
        for (int i = 0; i < input->count; i++) {
            double norm = 1;
            for (int k = VD_MAX(-5, -(i % CHANNELS)); k <= 5 && i % CHANNELS + k < CHANNELS; k++)
                norm += x[i + k] * x[i + k];
            assert_near(((float *)b->out[0]->data)[i], x[i] * pow(norm, quarters / -4.0), 1e-6);
        }
    }
}

static vd_tensor *vector_of(kernel_bench *b, float value)
{
    vd_tensor *vector = bench_tensor(b, VD_F32, VD_SHAPE(CHANNELS), NULL);
    vd_elements_fill(VD_F32, vector->data, &value, CHANNELS);
    return vector;
}

static void batch_norm_is_accurate_far_from_zero(void **state)
{
    kernel_bench *b = *state;
    vd_node *node = bench_node(b, "FusedBatchNormV3");
    vd_node_set_float(b->graph, node, "epsilon", 0);
    vd_node_set_float(b->graph, node, "exponential_avg_factor", 0.25f);
    vd_tensor *x = row_of(b, 4, (float[]){1e6f - 2, 1e6f + 2, 1e6f - 2, 1e6f + 2});
    vd_tensor *scale = vector_of(b, 3), *one = vector_of(b, 1);
    assert_ok(bench_run(b, node, x, scale, one, vector_of(b, 4), vector_of(b, 8)), &b->err);
    vd_tensor **out = b->out;
    assert_row(out[0], 4, (float[]){-2, 4, -2, 4});
    assert_near(*(float *)out[1]->data, 250003, 0);
    assert_near(*(float *)out[2]->data, 6 + 4.0 / 3, 1e-6);

    node = bench_node(b, "FusedBatchNormGradV3");
    vd_node_set_float(b->graph, node, "epsilon", 0);
    assert_ok(
        bench_run(b, node, row_of(b, 4, (float[]){4, 0, 0, 0}), x, scale, out[3], out[4], one),
        &b->err);
    assert_row(b->out[0], 4, (float[]){3, 0, -3, 0});
    assert_near(*(float *)b->out[1]->data, -4, 1e-6);
    assert_near(*(float *)b->out[2]->data, 4, 1e-6);
}

static void resizing_interpolates_and_its_gradient_is_the_transpose(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *x = row_of(b, 2, (float[]){2, 6}), *dy = row_of(b, 4, (float[]){1, 2, 4, 8});
    vd_tensor *size = bench_tensor(b, VD_I32, VD_SHAPE(2), (int[]){1, 4});
    assert_ok(bench_run(b, bench_node(b, "ResizeBilinear"), x, size), &b->err);
    assert_row(b->out[0], 4, (float[]){2, 4, 6, 6});
    assert_ok(bench_run(b, bench_node(b, "ResizeBilinearGrad"), dy, x), &b->err);
    assert_row(b->out[0], 2, (float[]){2, 13});
    assert_ok(bench_run(b, bench_node(b, "ResizeNearestNeighbor"), x, size), &b->err);
    assert_row(b->out[0], 4, (float[]){2, 2, 6, 6});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        bench_test(a_maximums_gradient_goes_to_the_first_of_equals),
        bench_test(an_average_leaves_out_the_padding),
        bench_test(window_attrs_follow_the_data_format),
        bench_test(lrn_follows_its_formula),
        bench_test(batch_norm_is_accurate_far_from_zero),
        bench_test(resizing_interpolates_and_its_gradient_is_the_transpose),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
