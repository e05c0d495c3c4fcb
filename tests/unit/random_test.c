#include <math.h>

#include "common/distributions.h"
#include "common/graph/marks.h"
#include "tests/support/kernel_bench.h"

static vd_node *random_node(kernel_bench *b, const char *op, int64_t seed, int64_t seed2)
{
    vd_node *node = bench_node(b, op);
    vd_node_set_int(b->graph, node, "seed", seed);
    vd_node_set_int(b->graph, node, "seed2", seed2);
    vd_node_set_type(b->graph, node, "dtype", VD_F32);
    return node;
}

static vd_tensor *length(kernel_bench *b, int64_t count)
{
    return bench_tensor(b, VD_I64, VD_SHAPE(1), &count);
}

static const float *draw_four(kernel_bench *b, vd_node *node)
{
    assert_ok(bench_run(b, node, length(b, 4)), &b->err);
    return b->out[0]->data;
}

static void assert_four(const float *values, double tolerance, const float wanted[4])
{
    for (int i = 0; i < 4; i++)
        assert_near(values[i], wanted[i], tolerance);
}

static void blocks_match_the_known_answer_and_carry(void **state)
{
    (void)state;
    uint32_t block[4], offsets[VD_PHILOX_BATCH], words[4][VD_PHILOX_BATCH];
    vd_philox_block((vd_philox){0}, block);
    assert_memory_equal(block, ((uint32_t[]){0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}), 16);

    for (int i = 0; i < VD_PHILOX_BATCH; i++)
        offsets[i] = 3 * i;
    const uint64_t starts[] = {0, 0x123456789abcdef, UINT32_MAX - 100, UINT64_MAX - 100};
    for (size_t s = 0; s < VD_COUNT(starts); s++) {
        vd_philox stream = {0xfedcba9876543210, starts[s], 0x1ffffffff};
        vd_philox_blocks(stream, offsets, VD_PHILOX_BATCH, words);
        for (int i = 0; i < VD_PHILOX_BATCH; i++) {
            vd_philox_block(vd_philox_skip(stream, offsets[i]), block);
            for (int w = 0; w < 4; w++)
                assert_int_equal(words[w][i], block[w]);
        }
    }
}

static void seeded_ops_give_tensorflows_values(void **state)
{
    kernel_bench *b = *state;
    vd_node *uniform = random_node(b, "RandomUniform", 1, 2);
    assert_four(draw_four(b, uniform), 0,
                (float[]){0.406396747, 0.857599616, 0.0553958416, 0.0858722925});
    assert_four(draw_four(b, uniform), 0,
                (float[]){0.00496613979, 0.602197886, 0.779739499, 0.274677396});
    assert_four(draw_four(b, random_node(b, "RandomStandardNormal", 1, 2)), 2e-6,
                (float[]){-1.04677927, 0.839704573, 1.23583639, 2.06378531});
    assert_four(draw_four(b, random_node(b, "TruncatedNormal", 1, 2)), 2e-6,
                (float[]){-1.04677927, 0.839704573, 1.23583639, 0.303742707});

    vd_tensor *low = bench_tensor(b, VD_I32, VD_SCALAR, &(int32_t){-3});
    vd_tensor *high = bench_tensor(b, VD_I32, VD_SCALAR, &(int32_t){100});
    vd_node *ints = random_node(b, "RandomUniformInt", 1, 2);
    assert_ok(bench_run(b, ints, length(b, 4), low, high), &b->err);
    assert_memory_equal(b->out[0]->data, ((int32_t[]){89, -1, 90, 59}), 16);
    assert_error(bench_run(b, ints, length(b, 4), low, low), &b->err, VD_INVALID_ARGUMENT,
                 "Need minval < maxval");
    assert_ok(bench_run(b, random_node(b, "RandomUniformInt", 1, 2), length(b, 4),
                        bench_tensor(b, VD_I64, VD_SCALAR, &(int64_t){-3}),
                        bench_tensor(b, VD_I64, VD_SCALAR, &(int64_t){100})),
              &b->err);
    assert_memory_equal(b->out[0]->data, ((int64_t[]){9, 82, 32, 88}), 32);
}

static void stateless_ops_give_tensorflows_values(void **state)
{
    kernel_bench *b = *state;
    const float wanted[] = {0.844060421, 0.192045331, 0.996223211, 0.160387397};
    vd_tensor *seeds = bench_tensor(b, VD_I32, VD_SHAPE(2), (int32_t[]){1, 2});
    assert_ok(bench_run(b, bench_node(b, "StatelessRandomGetKeyCounterAlg"), seeds), &b->err);
    vd_tensor **keyed = b->out;
    assert_int_equal(*(uint64_t *)keyed[0]->data, 0x908502c96d2f7fba);
    assert_memory_equal(keyed[1]->data, ((uint64_t[]){0, 0xf7734320619cb60b}), 16);
    assert_ok(bench_run(b, bench_node(b, "StatelessRandomUniformV2"), length(b, 4), keyed[0],
                        keyed[1], keyed[2]),
              &b->err);
    assert_four(b->out[0]->data, 0, wanted);
    assert_ok(bench_run(b, bench_node(b, "StatelessRandomUniform"), length(b, 4), seeds), &b->err);
    assert_four(b->out[0]->data, 0, wanted);
}

/* Two normals as TensorFlow computes them, with the maths library. */
static void library_normals(vd_philox_reader *reader, vd_dtype dtype, double pair[2])
{
    if (dtype == VD_F64) {
        double radius = sqrt(-2 * log(fmax(vd_philox_unit(reader), 1e-7)));
        double angle = 2 * M_PI * vd_philox_unit(reader);
        pair[0] = radius * sin(angle);
        pair[1] = radius * cos(angle);
        return;
    }
    float radius = sqrtf(-2 * logf(fmaxf((vd_philox_next(reader) & 0x7FFFFF) * 0x1p-23f, 1e-7f)));
    float angle = 2 * M_PI * (vd_philox_next(reader) & 0x7FFFFF) * 0x1p-23;
    pair[0] = radius * sinf(angle);
    pair[1] = radius * cosf(angle);
}

static void normals_agree_with_the_maths_library(void **state)
{
    kernel_bench *b = *state;
    enum { COUNT = 400000 };
    const vd_philox stream = {7, 0, 9};
    for (int form = 0; form < 4; form++) {
        vd_dtype dtype = form % 2 ? VD_F64 : VD_F32;
        bool truncated = form / 2;
        int size = dtype == VD_F64 ? 2 : 4;
        void *out = bench_tensor(b, dtype, VD_SHAPE(COUNT), NULL)->data;
        vd_random_fill(b->env.pool, stream, truncated ? VD_TRUNCATED_NORMAL : VD_NORMAL, dtype, out,
                       0, COUNT);
        for (int i = 0; i < COUNT;) {
            vd_philox_reader reader = {vd_philox_skip(stream, truncated ? 64 * i : i / size)};
            double pair[2];
            for (int end = i + size, k = 0; i < end; k = !k) {
                if (k == 0)
                    library_normals(&reader, dtype, pair);
                if (truncated && fabs(pair[k]) >= 2)
                    continue;
                assert_near(dtype == VD_F64 ? ((double *)out)[i] : ((float *)out)[i], pair[k],
                            dtype == VD_F64 ? 1e-14 : 1e-6);
                i++;
            }
        }
    }
}

static const char *initial_part(kernel_bench *b, vd_dtype dtype, const char *distribution,
                                const char *key, int64_t offset, int64_t count)
{
    vd_node *node = bench_node(b, "VardenRandomInit");
    vd_node_set_type(b->graph, node, "dtype", dtype);
    vd_node_set_text(b->graph, node, "distribution", distribution);
    vd_node_set_text(b->graph, node, "key", key);
    vd_node_set_int(b->graph, node, "offset", offset);
    assert_ok(bench_run(b, node, length(b, count)), &b->err);
    return b->out[0]->data;
}

static void a_shard_can_make_its_own_part_of_a_variable(void **state)
{
    kernel_bench *b = *state;
    const char *const names[] = {"uniform", "normal", "truncated_normal"};
    const int64_t parts[][2] = {{0, 1}, {1, 2}, {3, 1024}, {1023, 5}, {2047, 67000}};
    for (int form = 0; form < 6; form++) {
        vd_dtype dtype = form % 2 ? VD_F64 : VD_F32;
        const char *name = names[form / 2], *whole = initial_part(b, dtype, name, "w", 0, 70000);
        size_t size = vd_dtype_size(dtype);
        for (size_t i = 0; i < VD_COUNT(parts); i++)
            assert_memory_equal(initial_part(b, dtype, name, "w", parts[i][0], parts[i][1]),
                                whole + parts[i][0] * size, parts[i][1] * size);
        assert_memory_not_equal(initial_part(b, dtype, name, "v", 0, 4), whole, 16);
        b->env.seed++;
        assert_memory_not_equal(initial_part(b, dtype, name, "w", 0, 4), whole, 16);
    }
}

/* The first value of an unseeded node named "noise", in a new plan. */
static float unseeded(kernel_bench *b, const char *job, const char *task, bool initial_value)
{
    b->env.job = job;
    b->env.task = task;
    vd_node *node = random_node(b, "RandomUniform", 0, 0);
    node->name = "noise";
    vd_node_set_bool(b->graph, node, VD_MARK_INITIAL_VALUE, initial_value);
    return *draw_four(b, node);
}

static float in_new_session(kernel_bench *b, const char *job, const char *task, bool initial_value)
{
    vd_unref(b->env.private);
    b->env.private = vd_store_new();
    return unseeded(b, job, task, initial_value);
}

static void unseeded_ops_differ_between_workers_unless_they_initialize(void **state)
{
    kernel_bench *b = *state;
    float common = in_new_session(b, "ps", "ps0", false);
    assert_true(in_new_session(b, "ps", "ps1", false) == common);
    assert_true(in_new_session(b, "worker", "worker0", true) == common);
    assert_true(unseeded(b, "worker", "worker0", true) != common);

    float own = in_new_session(b, "worker", "worker0", false);
    assert_true(own != common);
    assert_true(in_new_session(b, "worker", "worker0", false) == own);
    assert_true(in_new_session(b, "worker", "worker1", false) != own);
    b->env.seed++;
    assert_true(in_new_session(b, "ps", "ps0", false) != common);
}

static void keyed_shuffles_are_fair_permutations(void **state)
{
    (void)state;
    vd_philox stream = vd_philox_keyed(1, "data");
    for (uint64_t count = 1; count < 1100; count += 1 + count / 2) {
        bool seen[1100] = {0};
        for (uint64_t i = 0; i < count; i++) {
            uint64_t to = vd_philox_permute(stream, i, count);
            assert_true(to < count && !seen[to]);
            seen[to] = true;
        }
    }
    int pairs[5][5] = {0};
    for (stream.high = 0; stream.high < 4000; stream.high++)
        pairs[vd_philox_permute(stream, 0, 5)][vd_philox_permute(stream, 1, 5)]++;
    for (int first = 0; first < 5; first++)
        for (int second = 0; second < 5; second++)
            assert_near(pairs[first][second], first == second ? 0 : 200, 60);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_match_the_known_answer_and_carry),
        bench_test(seeded_ops_give_tensorflows_values),
        bench_test(stateless_ops_give_tensorflows_values),
        bench_test(normals_agree_with_the_maths_library),
        bench_test(a_shard_can_make_its_own_part_of_a_variable),
        bench_test(unseeded_ops_differ_between_workers_unless_they_initialize),
        cmocka_unit_test(keyed_shuffles_are_fair_permutations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
