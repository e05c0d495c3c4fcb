#include <math.h>

#include "tests/support/kernel_bench.h"

enum { SAMPLES = 20000 };

static vd_tensor *real(kernel_bench *b, double value)
{
    return bench_tensor(b, VD_F64, VD_SCALAR, &value);
}

static vd_tensor *many(kernel_bench *b)
{
    return bench_tensor(b, VD_I32, VD_SHAPE(1), &(int32_t){SAMPLES});
}

static double mean_of(const vd_tensor *values)
{
    double sum = 0;
    for (int64_t i = 0; i < values->count; i++)
        sum += values->dtype == VD_F64 ? ((double *)values->data)[i]
                                       : (double)vd_tensor_index(values, i);
    return sum / (double)values->count;
}

static void a_multinomial_skips_impossible_classes(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *logits = bench_tensor(b, VD_F64, VD_SHAPE(1, 3), (double[]){0, -INFINITY, log(3)});
    assert_ok(bench_run(b, bench_node(b, "Multinomial"), logits,
                        bench_tensor(b, VD_I32, VD_SCALAR, &(int32_t){SAMPLES})),
              &b->err);
    assert_near(mean_of(b->out[0]), 1.5, 0.03);
    for (int i = 0; i < SAMPLES; i++)
        assert_int_not_equal(vd_tensor_index(b->out[0], i), 1);
}

/* The mean of a gamma variate is alpha, so on average a sample moves just as fast. */
static void gamma_samples_and_slopes_have_the_right_means(void **state)
{
    kernel_bench *b = *state;
    const double alphas[] = {0.2, 1, 30};
    for (size_t i = 0; i < VD_COUNT(alphas); i++) {
        vd_tensor *alpha = real(b, alphas[i]);
        assert_ok(bench_run(b, bench_node(b, "RandomGamma"), many(b), alpha), &b->err);
        assert_near(mean_of(b->out[0]), alphas[i], 5 * sqrt(alphas[i] / SAMPLES));
        assert_ok(bench_run(b, bench_node(b, "RandomGammaGrad"), alpha, b->out[0]), &b->err);
        assert_near(mean_of(b->out[0]), 1, 0.05);
    }
}

static void bounded_normals_are_found_however_far_out(void **state)
{
    kernel_bench *b = *state;
    const double bounds_and_mean[][3] = {{0, INFINITY, 0.7979},    {-INFINITY, -10, -10.0981},
                                         {0.5, 1, 0.7345},         {-1, 2, 0.2296},
                                         {1e300, INFINITY, 1e300}, {-INFINITY, INFINITY, 0}};
    vd_node *node = bench_node(b, "ParameterizedTruncatedNormal");
    for (size_t i = 0; i < VD_COUNT(bounds_and_mean); i++) {
        const double *row = bounds_and_mean[i];
        assert_ok(
            bench_run(b, node, many(b), real(b, 0), real(b, 1), real(b, row[0]), real(b, row[1])),
            &b->err);
        assert_near(mean_of(b->out[0]), row[2], 0.02 + 1e-9 * fabs(row[2]));
    }
    assert_error(bench_run(b, node, many(b), real(b, 0), real(b, 1), real(b, 1), real(b, NAN)),
                 &b->err, VD_INVALID_ARGUMENT, "minvals below maxvals");
}

static vd_node *sampler_node(kernel_bench *b, const char *op, int count, bool unique, int range)
{
    vd_node *node = bench_node(b, op);
    vd_node_set_int(b->graph, node, "num_true", 1);
    vd_node_set_int(b->graph, node, "num_sampled", count);
    vd_node_set_bool(b->graph, node, "unique", unique);
    vd_node_set_int(b->graph, node, "range_max", range);
    return node;
}

static void a_learned_sampler_favours_what_it_has_seen(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *truth = bench_tensor(b, VD_I64, VD_SHAPE(2, 1), (int64_t[]){2, 2});
    vd_node *node = sampler_node(b, "LearnedUnigramCandidateSampler", SAMPLES, false, 3);
    assert_ok(bench_run(b, node, truth), &b->err);
    assert_near(mean_of(b->out[0]), 1, 0.03);
    assert_ok(bench_run(b, node, truth), &b->err);
    assert_near(mean_of(b->out[0]), 1.4, 0.03);
    assert_near(*(float *)b->out[1]->data, 0.6 * SAMPLES, 0.01);
}

static void a_unique_sample_that_cannot_exist_is_an_error(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *truth = bench_tensor(b, VD_I64, VD_SHAPE(1, 1), NULL);
    assert_error(bench_run(b, sampler_node(b, "UniformCandidateSampler", 4, true, 3), truth),
                 &b->err, VD_INVALID_ARGUMENT, "range is too small");

    vd_node *node = sampler_node(b, "FixedUnigramCandidateSampler", 2, true, 2);
    Tensorflow__AttrValue__ListValue *unigrams = vd_node_set_list(b->graph, node, "unigrams");
    unigrams->f = (float[]){0, 1};
    unigrams->n_f = 2;
    assert_error(bench_run(b, node, truth), &b->err, VD_INVALID_ARGUMENT, "Too few classes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        bench_test(a_multinomial_skips_impossible_classes),
        bench_test(gamma_samples_and_slopes_have_the_right_means),
        bench_test(bounded_normals_are_found_however_far_out),
        bench_test(a_learned_sampler_favours_what_it_has_seen),
        bench_test(a_unique_sample_that_cannot_exist_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
