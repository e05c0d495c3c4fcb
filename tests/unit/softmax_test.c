#include <math.h>

#include "tests/support/kernel_bench.h"

/* Probabilities 1/4 and 3/4, then the same from logits whose exponentials overflow. */
static vd_tensor *logits(kernel_bench *b)
{
    return bench_tensor(b, VD_F32, VD_SHAPE(2, 2), (float[]){0, logf(3), 200, 200 + logf(3)});
}

static void assert_floats(const vd_tensor *tensor, int count, const double *wanted)
{
    assert_int_equal(tensor->count, count);
    for (int i = 0; i < count; i++)
        assert_near(((const float *)tensor->data)[i], wanted[i], 1e-5);
}

static void softmax_survives_large_logits(void **state)
{
    kernel_bench *b = *state;
    assert_ok(bench_run(b, bench_node(b, "Softmax"), logits(b)), &b->err);
    assert_floats(b->out[0], 4, (double[]){0.25, 0.75, 0.25, 0.75});
    assert_ok(bench_run(b, bench_node(b, "LogSoftmax"), logits(b)), &b->err);
    assert_floats(b->out[0], 4, (double[]){log(0.25), log(0.75), log(0.25), log(0.75)});
}

static void dense_labels_broadcast(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *labels = bench_tensor(b, VD_F32, VD_SHAPE(2), (float[]){1, 0});
    assert_ok(bench_run(b, bench_node(b, "SoftmaxCrossEntropyWithLogits"), logits(b), labels),
              &b->err);
    assert_floats(b->out[0], 2, (double[]){log(4), log(4)});
    assert_floats(b->out[1], 4, (double[]){-0.75, 0.75, -0.75, 0.75});
}

static void sparse_labels_are_checked(void **state)
{
    kernel_bench *b = *state;
    vd_node *node = bench_node(b, "SparseSoftmaxCrossEntropyWithLogits");
    assert_ok(bench_run(b, node, logits(b), bench_tensor(b, VD_I32, VD_SHAPE(2), (int[]){0, 1})),
              &b->err);
    assert_floats(b->out[0], 2, (double[]){-log(0.25), -log(0.75)});
    assert_floats(b->out[1], 4, (double[]){-0.75, 0.75, 0.25, -0.25});
    assert_error(bench_run(b, node, logits(b), bench_tensor(b, VD_I32, VD_SHAPE(2), (int[]){0, 2})),
                 &b->err, VD_INVALID_ARGUMENT, "label value of 2 which is outside");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        bench_test(softmax_survives_large_logits),
        bench_test(dense_labels_broadcast),
        bench_test(sparse_labels_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
