/* The math kernels at the sizes and edges that the differential cases do not reach. */
#include <math.h>

#include "tests/support/kernel_bench.h"
#include "worker/ops/elementwise.h"

#define INTS(...)                                                                                  \
    bench_tensor(b, VD_I32, VD_SHAPE(VD_COUNT(((int32_t[]){__VA_ARGS__}))),                        \
                 (int32_t[]){__VA_ARGS__})
#define assert_values(tensor, ...)                                                                 \
    check_values(tensor, (double[]){__VA_ARGS__}, VD_COUNT(((double[]){__VA_ARGS__})))

static double at(const vd_tensor *tensor, int64_t i)
{
    double value;
    vd_cast_elements(VD_F64, &value, tensor->dtype,
                     (char *)tensor->data + i * vd_dtype_size(tensor->dtype), 1);
    return value;
}

static void check_values(const vd_tensor *tensor, const double *wanted, int64_t count)
{
    assert_int_equal(tensor->count, count);
    for (int64_t i = 0; i < count; i++)
        assert_near(at(tensor, i), wanted[i], 0);
}

static vd_tensor *scalar(kernel_bench *b, int32_t value)
{
    return bench_tensor(b, VD_I32, VD_SCALAR, &value);
}

/* Scattered multiples of `unit` from -8 to 7. With a unit of one, sums are exact in any order. */
static vd_tensor *noise(kernel_bench *b, vd_dtype dtype, const vd_shape *shape, double unit)
{
    vd_tensor *tensor = bench_tensor(b, dtype, shape, NULL);
    size_t count = tensor->count, size = vd_dtype_size(dtype);
    uint64_t seed = count;
    for (size_t i = 0; i < count; i++) {
        seed = seed * 6364136223846793005u + 1;
        vd_number value = vd_number_of(dtype, ((double)(seed >> 60) - 8) * unit);
        memcpy((char *)tensor->data + i * size, &value, size);
    }
    return tensor;
}

static void broadcasting_resumes_in_the_middle_of_a_row(void **state)
{
    kernel_bench *b = *state;
    enum { A = 7, B = 331, C = 131 };
    vd_tensor *x = noise(b, VD_F32, VD_SHAPE(A, 1, C), 1), *y = noise(b, VD_F32, VD_SHAPE(B, 1), 1);
    assert_ok(bench_run(b, bench_node(b, "Sub"), x, y), &b->err);
    assert_true(vd_shape_equal(&b->out[0]->shape, VD_SHAPE(A, B, C)));
    for (int64_t i = 0; i < A * B * C; i++)
        assert_near(at(b->out[0], i), at(x, i / (B * C) * C + i % C) - at(y, i / C % B), 0);
    assert_error(bench_run(b, bench_node(b, "Sub"), INTS(1, 2), INTS(1, 2, 3)), &b->err,
                 VD_INVALID_ARGUMENT, "Incompatible shapes: [2] vs. [3]");
}

static void integer_division_never_traps(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *x = INTS(INT32_MIN, -7, 7), *y = INTS(-1, 2, -2);
    assert_ok(bench_run(b, bench_node(b, "FloorDiv"), x, y), &b->err);
    assert_values(b->out[0], INT32_MIN, -4, -4);
    assert_ok(bench_run(b, bench_node(b, "FloorMod"), x, y), &b->err);
    assert_values(b->out[0], 0, 1, -1);
    x = bench_tensor(b, VD_I64, VD_SCALAR, &(int64_t){INT64_MIN});
    y = bench_tensor(b, VD_I64, VD_SCALAR, &(int64_t){-1});
    assert_ok(bench_run(b, bench_node(b, "Div"), x, y), &b->err);
    assert_values(b->out[0], -0x1p63);
    assert_error(bench_run(b, bench_node(b, "Mod"), INTS(1, 2), INTS(1, 0)), &b->err,
                 VD_INVALID_ARGUMENT, "Integer division by zero");
}

static void floats_that_do_not_fit_become_the_least_integer(void **state)
{
    kernel_bench *b = *state;
    vd_node *node = bench_node(b, "Cast");
    vd_node_set_type(b->graph, node, "DstT", VD_I32);
    vd_tensor *x = bench_tensor(b, VD_F32, VD_SHAPE(4), (float[]){NAN, INFINITY, -3e9f, -2.9f});
    assert_ok(bench_run(b, node, x), &b->err);
    assert_values(b->out[0], INT32_MIN, INT32_MIN, INT32_MIN, -2);
}

static void check_sum(kernel_bench *b, const vd_tensor *x, uint32_t axes)
{
    const int64_t *dims = x->shape.dims;
    double *wanted = vd_alloc(b->out[0]->count, sizeof *wanted);
    for (int64_t i = 0; i < x->count; i++) {
        int64_t index[] = {i / dims[2] / dims[1], i / dims[2] % dims[1], i % dims[2]}, place = 0;
        for (int axis = 0; axis < 3; axis++)
            place = axes >> axis & 1 ? place : place * dims[axis] + index[axis];
        wanted[place] += at(x, i);
    }
    int64_t wrong = 0;
    for (int64_t i = 0; i < b->out[0]->count; i++)
        wrong += at(b->out[0], i) != wanted[i];
    free(wanted);
    assert_int_equal(wrong, 0);
}

static void every_set_of_axes_sums_in_every_layout(void **state)
{
    kernel_bench *b = *state;
    const vd_shape shapes[] = {{3, {3, 9001, 5}}, {3, {259, 1, 131}}, {3, {2, 33, 4099}}};
    for (size_t s = 0; s < VD_COUNT(shapes); s++) {
        vd_tensor *x = noise(b, VD_F32, &shapes[s], 1);
        for (uint32_t axes = 0; axes < 8; axes++) {
            int32_t list[3], count = 0;
            for (int axis = 0; axis < 3; axis++)
                if (axes >> axis & 1)
                    list[count++] = axis;
            vd_tensor *given = bench_tensor(b, VD_I32, VD_SHAPE(count), list);
            assert_ok(bench_run(b, bench_node(b, "Sum"), x, given), &b->err);
            check_sum(b, x, axes);
        }
    }
}

/* Added in turn, these would stall near 2^21. */
static void a_long_mean_stays_accurate(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *x = bench_tensor(b, VD_F32, VD_SHAPE(24000001), NULL);
    vd_elements_fill(VD_F32, x->data, &(float){0.1f}, x->count);
    assert_ok(bench_run(b, bench_node(b, "Mean"), x, INTS(0)), &b->err);
    assert_near(at(b->out[0], 0), 0.1, 3e-8);
}

static void check_same_without_threads(kernel_bench *b, vd_node *node, vd_tensor *x, vd_tensor *y)
{
    assert_ok(bench_run(b, node, x, y), &b->err);
    vd_tensor *shared = b->out[0];
    vd_pool *pool = b->env.pool;
    b->env.pool = NULL;
    vd_code rc = bench_run(b, node, x, y);
    b->env.pool = pool;
    assert_ok(rc, &b->err);
    assert_memory_equal(b->out[0]->data, shared->data, vd_tensor_bytes(shared));
}

static void bits_do_not_depend_on_threads(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *x = noise(b, VD_F32, VD_SHAPE(784, 256), 0.1);
    check_same_without_threads(b, bench_node(b, "Sum"), x, INTS(0, 1));
    check_same_without_threads(b, bench_node(b, "MatMul"),
                               noise(b, VD_F32, VD_SHAPE(128, 784), 0.1), x);
}

/* Large enough to be cut both ways, and a multiple of no tile or panel. */
enum { M = 211, K = 401, N = 203, CHECKED_EVERY = 97 };

static double dot(const vd_tensor *x, bool x_flipped, const vd_tensor *y, bool y_flipped, int64_t i)
{
    double sum = 0;
    for (int64_t p = 0, row = i / N, column = i % N; p < K; p++)
        sum += at(x, x_flipped ? p * M + row : row * K + p) *
               at(y, y_flipped ? column * K + p : p * N + column);
    return sum;
}

static void tiles_cover_the_product(void **state)
{
    kernel_bench *b = *state;
    const vd_dtype types[] = {VD_F32, VD_F32, VD_F32, VD_F32, VD_I32, VD_F64, VD_I64, VD_F64};
    for (size_t t = 0; t < VD_COUNT(types); t++) {
        bool x_flipped = t & 1, y_flipped = t & 2;
        vd_tensor *x = noise(b, types[t], x_flipped ? VD_SHAPE(K, M) : VD_SHAPE(M, K), 1);
        vd_tensor *y = noise(b, types[t], y_flipped ? VD_SHAPE(N, K) : VD_SHAPE(K, N), 1);
        vd_node *node = bench_node(b, "MatMul");
        vd_node_set_bool(b->graph, node, "transpose_a", x_flipped);
        vd_node_set_bool(b->graph, node, "transpose_b", y_flipped);
        assert_ok(bench_run(b, node, x, y), &b->err);
        for (int64_t i = M * N - 1; i >= 0; i -= CHECKED_EVERY)
            assert_near(at(b->out[0], i), dot(x, x_flipped, y, y_flipped, i), 0);
    }
}

static void each_tile_gets_its_own_bias_and_addend(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *x = noise(b, VD_F32, VD_SHAPE(M, K), 1), *y = noise(b, VD_F32, VD_SHAPE(K, N), 1);
    vd_tensor *bias = noise(b, VD_F32, VD_SHAPE(N), 1);
    vd_tensor *addend = noise(b, VD_F32, VD_SHAPE(M, N), 1);
    vd_node *node = bench_node(b, "_FusedMatMul");
    vd_node_set_texts(b->graph, node, "fused_ops", (const char *[]){"BiasAdd", "Add", "Relu"}, 3);
    vd_node_set_int(b->graph, node, "num_args", 2);
    assert_ok(bench_run(b, node, x, y, bias, addend), &b->err);
    for (int64_t i = M * N - 1; i >= 0; i -= CHECKED_EVERY)
        assert_near(at(b->out[0], i),
                    fmax(dot(x, false, y, false, i) + at(bias, i % N) + at(addend, i), 0), 0);
}

static void both_gelus_follow_their_formulas(void **state)
{
    (void)state;
    for (int i = -40; i <= 40; i++) {
        float x = (float)i / 8, exact, rough;
        vd_activation_loop("GeluExact", VD_F32)(&exact, &(vd_operand){&x, 1}, 1);
        vd_activation_loop("GeluApproximate", VD_F32)(&rough, &(vd_operand){&x, 1}, 1);
        assert_near(exact, x / 2 * (1 + erf(x / sqrt(2))), 1e-6);
        assert_near(rough, x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * pow(x, 3)))), 1e-6);
    }
}

static vd_code run_einsum(kernel_bench *b, const char *equation, vd_tensor *x)
{
    vd_node *node = bench_node(b, "Einsum");
    vd_node_set_text(b->graph, node, "equation", equation);
    vd_node_set_int(b->graph, node, "N", 1);
    return bench_run(b, node, x);
}

static void einsum_reads_and_writes_diagonals(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *x = bench_tensor(b, VD_I32, VD_SHAPE(2, 2), (int32_t[]){1, 2, 3, 4});
    assert_ok(run_einsum(b, "ii->", x), &b->err);
    assert_values(b->out[0], 5);
    assert_ok(run_einsum(b, "ij->jj", x), &b->err);
    assert_values(b->out[0], 4, 0, 0, 6);
    const char *bad[][2] = {{"ij", "exactly one '->'"},       {"i,j->i", "Expected 2 inputs"},
                            {"i..j->i", "out of place"},      {"ij->k", "is in no input"},
                            {"...j->j", "but no ellipsis"},   {"ijk->i", "to have rank 3"},
                            {"ij->iiiiiiiiiiiiiiiii", "over"}};
    for (size_t i = 0; i < VD_COUNT(bad); i++)
        assert_error(run_einsum(b, bad[i][0], x), &b->err, VD_INVALID_ARGUMENT, bad[i][1]);
}

static void ties_go_to_the_first(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *x = INTS(3, 9, -1, 9, 3, -1);
    assert_ok(bench_run(b, bench_node(b, "TopKV2"), x, scalar(b, 3)), &b->err);
    assert_values(b->out[0], 9, 9, 3);
    assert_values(b->out[1], 1, 3, 0);
    vd_node *older = bench_node(b, "TopK");
    vd_node_set_int(b->graph, older, "k", 5);
    assert_ok(bench_run(b, older, x), &b->err);
    assert_values(b->out[1], 1, 3, 0, 4, 2);
    assert_ok(bench_run(b, bench_node(b, "ArgMin"), x, scalar(b, 0)), &b->err);
    assert_values(b->out[0], 2);
}

static void segment_ids_are_checked(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *x = INTS(1, 2, 4);
    vd_node *sorted = bench_node(b, "SegmentSum"), *unsorted = bench_node(b, "UnsortedSegmentMax");
    assert_ok(bench_run(b, sorted, x, INTS(0, 0, 2)), &b->err);
    assert_values(b->out[0], 3, 0, 4);
    assert_error(bench_run(b, sorted, x, INTS(1, 0, 2)), &b->err, VD_INVALID_ARGUMENT,
                 "not increasing");
    assert_ok(bench_run(b, unsorted, x, INTS(1, 1, -1), scalar(b, 2)), &b->err);
    assert_values(b->out[0], INT32_MIN, 2);
    assert_error(bench_run(b, unsorted, x, INTS(1, 2, 0), scalar(b, 2)), &b->err,
                 VD_INVALID_ARGUMENT, "segment_ids[1] = 2 is out of range [0, 2)");
}

static void a_range_may_span_all_integers(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *in[3];
    const int64_t values[] = {INT64_MIN, INT64_MAX, 1LL << 62};
    for (int i = 0; i < 3; i++)
        in[i] = bench_tensor(b, VD_I64, VD_SCALAR, &values[i]);
    assert_ok(bench_run(b, bench_node(b, "Range"), in[0], in[1], in[2]), &b->err);
    assert_values(b->out[0], -0x1p63, -0x1p62, 0, 0x1p62);
}

static void special_functions_match_closed_forms(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *one = bench_tensor(b, VD_F64, VD_SCALAR, &(double){1});
    assert_ok(bench_run(b, bench_node(b, "Digamma"), one), &b->err);
    assert_near(at(b->out[0], 0), -0.5772156649015329, 1e-14);
    assert_ok(bench_run(b, bench_node(b, "Polygamma"), one, one), &b->err);
    assert_near(at(b->out[0], 0), M_PI * M_PI / 6, 1e-14);
    vd_tensor *tail = bench_tensor(b, VD_F64, VD_SCALAR, &(double){erfc(30 * M_SQRT1_2) / 2});
    assert_ok(bench_run(b, bench_node(b, "Ndtri"), tail), &b->err);
    assert_near(at(b->out[0], 0), -30, 1e-12);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        bench_test(broadcasting_resumes_in_the_middle_of_a_row),
        bench_test(integer_division_never_traps),
        bench_test(floats_that_do_not_fit_become_the_least_integer),
        bench_test(every_set_of_axes_sums_in_every_layout),
        bench_test(a_long_mean_stays_accurate),
        bench_test(bits_do_not_depend_on_threads),
        bench_test(tiles_cover_the_product),
        bench_test(each_tile_gets_its_own_bias_and_addend),
        cmocka_unit_test(both_gelus_follow_their_formulas),
        bench_test(einsum_reads_and_writes_diagonals),
        bench_test(ties_go_to_the_first),
        bench_test(segment_ids_are_checked),
        bench_test(a_range_may_span_all_integers),
        bench_test(special_functions_match_closed_forms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
