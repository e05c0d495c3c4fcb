/* The array ops and their engines, at sizes that cross tiles and threads. */
#include "tests/support/kernel_bench.h"
#include "worker/ops/window.h"

#define INTS(b, shape, ...) bench_tensor(b, VD_I32, shape, (int32_t[]){__VA_ARGS__})
#define LONGS(b, shape, ...) bench_tensor(b, VD_I64, shape, (int64_t[]){__VA_ARGS__})
#define run(b, op, ...) bench_run(b, bench_node(b, op), __VA_ARGS__)

static void assert_ints(const vd_tensor *tensor, const vd_shape *shape, const int32_t *values)
{
    assert_string_equal(VD_SHAPE_TEXT(&tensor->shape), VD_SHAPE_TEXT(shape));
    assert_memory_equal(tensor->data, values, vd_tensor_bytes(tensor));
}

static vd_tensor *counting(kernel_bench *b, const vd_shape *shape)
{
    vd_tensor *tensor = bench_tensor(b, VD_I32, shape, NULL);
    for (int32_t i = 0; i < tensor->count; i++)
        ((int32_t *)tensor->data)[i] = i;
    return tensor;
}

static void a_copy_agrees_with_the_strides_for_every_order_and_direction(void **state)
{
    static const int orders[][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2},
                                    {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    kernel_bench *b = *state;
    const vd_tensor *source = counting(b, VD_SHAPE(67, 45, 101));
    vd_tensor *target = counting(b, &source->shape);
    for (size_t i = 0; i < 4 * VD_COUNT(orders); i++) {
        vd_window from = vd_window_of(source);
        vd_window_permute(&from, orders[i / 4]);
        if (i % 4 < 3)
            vd_window_reverse(&from, (int)(i % 4));
        const int64_t *n = from.dims, *step = from.strides;
        vd_window to = vd_window_as(target, VD_SHAPE(n[0], n[1], n[2]));
        vd_window_copy(b->env.pool, &to, &from);
        const int32_t *copied = target->data;
        int64_t first = *(const int32_t *)from.data, wrong = 0;
        for (int64_t x = 0; x < n[0]; x++)
            for (int64_t y = 0; y < n[1]; y++)
                for (int64_t z = 0; z < n[2]; z++)
                    wrong += *copied++ != first + x * step[0] + y * step[1] + z * step[2];
        assert_int_equal(wrong, 0);
    }
}

static void contiguous_results_share_their_input(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *matrix = counting(b, VD_SHAPE(10, 300));
    assert_ok(run(b, "Reshape", matrix, INTS(b, VD_SHAPE(2), -1, 30)), &b->err);
    assert_ptr_equal(b->out[0]->data, matrix->data);
    assert_int_equal(b->out[0]->shape.dims[0], 100);
    assert_ok(run(b, "Slice", matrix, INTS(b, VD_SHAPE(2), 2, 0), INTS(b, VD_SHAPE(2), 3, -1)),
              &b->err);
    assert_ptr_equal(b->out[0]->data, vd_tensor_at(matrix, 600));
}

static void a_strided_slice_takes_masks_and_extreme_strides(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *matrix = counting(b, VD_SHAPE(2, 3));
    vd_node *node = bench_node(b, "StridedSlice"); /* [..., None, ::step] */
    vd_node_set_int(b->graph, node, "ellipsis_mask", 1);
    vd_node_set_int(b->graph, node, "new_axis_mask", 2);
    vd_node_set_int(b->graph, node, "begin_mask", 4);
    vd_node_set_int(b->graph, node, "end_mask", 4);
    vd_tensor *zeros = LONGS(b, VD_SHAPE(3), 0, 0, 0);
    assert_ok(bench_run(b, node, matrix, zeros, zeros, LONGS(b, VD_SHAPE(3), 1, 1, -2)), &b->err);
    assert_ints(b->out[0], VD_SHAPE(2, 1, 2), (int32_t[]){2, 0, 5, 3});
    assert_ok(bench_run(b, node, matrix, zeros, zeros, LONGS(b, VD_SHAPE(3), 1, 1, INT64_MIN)),
              &b->err);
    assert_ints(b->out[0], VD_SHAPE(2, 1, 1), (int32_t[]){2, 5});
    assert_error(bench_run(b, node, matrix, zeros, zeros, zeros), &b->err, VD_INVALID_ARGUMENT,
                 "must be non-zero");
}

static void an_index_out_of_range_is_named(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *matrix = counting(b, VD_SHAPE(3, 2)), *bad = INTS(b, VD_SHAPE(2, 2), 0, 1, 3, 0);
    assert_error(run(b, "Gather", matrix, bad), &b->err, VD_INVALID_ARGUMENT,
                 "indices[1,0] = 3 is not in [0, 3)");
    assert_error(run(b, "GatherNd", matrix, bad), &b->err, VD_INVALID_ARGUMENT,
                 "indices[1] = [3, 0] does not index into param shape [3,2]");
    assert_error(run(b, "TensorScatterAdd", matrix, bad, INTS(b, VD_SHAPE(2), 7, 7)), &b->err,
                 VD_INVALID_ARGUMENT, "does not index into shape [3,2]");
}

static void a_scatter_leaves_a_shared_input_alone(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *vector = counting(b, VD_SHAPE(3)), *twice = INTS(b, VD_SHAPE(2, 1), 1, 1);
    assert_ok(run(b, "TensorScatterAdd", vector, twice, INTS(b, VD_SHAPE(2), 10, 20)), &b->err);
    assert_ints(b->out[0], VD_SHAPE(3), (int32_t[]){0, 31, 2});
    assert_ints(vector, VD_SHAPE(3), (int32_t[]){0, 1, 2});
}

static void unique_numbers_ids_in_order_of_appearance(void **state)
{
    enum { COUNT = 20000, DISTINCT = 7001 };
    kernel_bench *b = *state;
    vd_tensor *ids = bench_tensor(b, VD_I64, VD_SHAPE(COUNT), NULL);
    for (int64_t i = 0; i < COUNT; i++)
        ((int64_t *)ids->data)[i] = (i % DISTINCT - 5) * (INT64_C(1) << 40);
    assert_ok(run(b, "Unique", ids), &b->err);
    assert_int_equal(b->out[0]->count, DISTINCT);
    assert_memory_equal(b->out[0]->data, ids->data, vd_tensor_bytes(b->out[0]));
    for (int64_t i = 0; i < COUNT; i++)
        assert_int_equal(vd_tensor_index(b->out[1], i), i % DISTINCT);
}

static void sizes_that_overflow_are_refused(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *vector = counting(b, VD_SHAPE(4));
    assert_error(run(b, "Tile", vector, LONGS(b, VD_SHAPE(1), INT64_C(1) << 62)), &b->err,
                 VD_INVALID_ARGUMENT, "overflow");
    assert_error(run(b, "Pad", vector, LONGS(b, VD_SHAPE(1, 2), INT64_MAX, INT64_MAX)), &b->err,
                 VD_INVALID_ARGUMENT, "too large");
    assert_error(run(b, "Shape", counting(b, VD_SHAPE(0, INT64_C(1) << 40))), &b->err,
                 VD_INVALID_ARGUMENT, "does not fit");
}

/* Today's clients can no longer build this op, but old graphs have it. */
static void an_unfed_old_placeholder_asks_for_its_value(void **state)
{
    kernel_bench *b = *state;
    vd_node *node = bench_node(b, "PlaceholderV2");
    vd_node_set_type(b->graph, node, "dtype", VD_F32);
    vd_node_set_shape(b->graph, node, "shape", VD_SHAPE(2));
    assert_error(bench_run_with(b, node, NULL, 0), &b->err, VD_INVALID_ARGUMENT,
                 "with dtype float and shape [2]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        bench_test(a_copy_agrees_with_the_strides_for_every_order_and_direction),
        bench_test(contiguous_results_share_their_input),
        bench_test(a_strided_slice_takes_masks_and_extreme_strides),
        bench_test(an_index_out_of_range_is_named),
        bench_test(a_scatter_leaves_a_shared_input_alone),
        bench_test(unique_numbers_ids_in_order_of_appearance),
        bench_test(sizes_that_overflow_are_refused),
        bench_test(an_unfed_old_placeholder_asks_for_its_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
