/* The variable and optimizer ops, one kernel at a time. */
#include "common/handle.h"
#include "ps/var.h"
#include "tests/support/kernel_bench.h"

#define FLOATS(shape, ...) bench_tensor(b, VD_F32, shape, (float[]){__VA_ARGS__})
#define INTS(shape, ...) bench_tensor(b, VD_I32, shape, (int32_t[]){__VA_ARGS__})

static vd_node *typed(kernel_bench *b, const char *op, vd_dtype dtype)
{
    vd_node *node = bench_node(b, op);
    vd_node_set_type(b->graph, node, "dtype", dtype);
    vd_node_set_type(b->graph, node, "T", dtype);
    return node;
}

static vd_node *variable_node(kernel_bench *b, const char *op, const char *name)
{
    vd_node *node = typed(b, op, VD_F32);
    vd_node_set_shape(b->graph, node, "shape", VD_SHAPE(2));
    vd_node_set_text(b->graph, node, "shared_name", name);
    return node;
}

static vd_tensor *handle_of(kernel_bench *b, vd_node *node)
{
    assert_ok(bench_run_with(b, node, NULL, 0), &b->err);
    return b->out[0];
}

static vd_tensor *resource(kernel_bench *b, const char *name, vd_tensor *value)
{
    vd_tensor *handle = handle_of(b, variable_node(b, "VarHandleOp", name));
    if (value)
        assert_ok(bench_run(b, bench_node(b, "AssignVariableOp"), handle, value), &b->err);
    return handle;
}

/* Looks without taking a reference. */
static const vd_tensor *value_of(const vd_tensor *handle)
{
    return ((vd_var *)(*(vd_handle **)handle->data)->target)->value;
}

static void assert_holds(const vd_tensor *handle, const vd_tensor *wanted)
{
    assert_true(vd_shape_equal(&value_of(handle)->shape, &wanted->shape));
    assert_memory_equal(value_of(handle)->data, wanted->data, vd_tensor_bytes(wanted));
}

static void use_before_initialization_names_the_variable_and_device(void **state)
{
    kernel_bench *b = *state;
    const char *text = "Attempting to use uninitialized value conv1/weights on "
                       "/job:localhost/replica:0/task:0/device:CPU:0";
    vd_tensor *handle = resource(b, "conv1/weights", NULL), *two = FLOATS(VD_SHAPE(2), 1, 2);
    vd_tensor *ref = handle_of(b, variable_node(b, "VariableV2", "conv1/weights"));
    assert_error(bench_run(b, typed(b, "ReadVariableOp", VD_F32), handle), &b->err,
                 VD_FAILED_PRECONDITION, text);
    assert_error(bench_run(b, bench_node(b, "AssignAddVariableOp"), handle, two), &b->err,
                 VD_FAILED_PRECONDITION, text);
    assert_ok(bench_run(b, bench_node(b, "AssignVariableOp"), handle, two), &b->err);
    assert_error(
        bench_run(b, bench_node(b, "ApplyGradientDescent"), ref, FLOATS(VD_SCALAR, 1), two),
        &b->err, VD_FAILED_PRECONDITION, text);
}

static void an_update_spares_a_held_value_and_otherwise_works_in_place(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *first = FLOATS(VD_SHAPE(2), 1, 2), *handle = resource(b, "v", first);
    assert_ptr_equal(value_of(handle), first);
    vd_node *add = bench_node(b, "AssignAddVariableOp");
    assert_ok(bench_run(b, add, handle, first), &b->err);
    assert_true(((float *)first->data)[1] == 2);
    const vd_tensor *second = value_of(handle);
    assert_ok(bench_run(b, add, handle, first), &b->err);
    assert_ptr_equal(value_of(handle), second);
    assert_holds(handle, FLOATS(VD_SHAPE(2), 3, 6));
}

static void a_small_view_does_not_pin_its_tensor(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *view = vd_tensor_view(FLOATS(VD_SHAPE(8), 0, 1, 2, 3, 4, 5, 6, 7), 3, VD_SHAPE(2));
    vd_tensor *handle = resource(b, "v", view);
    vd_unref(view);
    assert_null(value_of(handle)->viewed);
    assert_holds(handle, FLOATS(VD_SHAPE(2), 3, 4));
}

static void wrong_types_and_shapes_change_nothing(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *two = FLOATS(VD_SHAPE(2), 1, 2), *three = FLOATS(VD_SHAPE(3), 1, 2, 3);
    vd_tensor *handle = resource(b, "v", two), *ints = INTS(VD_SHAPE(2), 1, 2);
    assert_error(bench_run(b, typed(b, "ReadVariableOp", VD_I32), handle), &b->err,
                 VD_INVALID_ARGUMENT, "wrong dtype. Expected int32 got float");
    assert_error(bench_run(b, bench_node(b, "AssignVariableOp"), handle, ints), &b->err,
                 VD_INVALID_ARGUMENT, "wrong dtype");
    assert_error(bench_run(b, bench_node(b, "AssignSubVariableOp"), handle, ints), &b->err,
                 VD_INVALID_ARGUMENT, "wrong dtype");
    assert_error(bench_run(b, bench_node(b, "AssignSubVariableOp"), handle, three), &b->err,
                 VD_INVALID_ARGUMENT, "[2] and [3]");
    assert_holds(handle, two);
    vd_tensor *ref = handle_of(b, variable_node(b, "VariableV2", "v"));
    assert_error(bench_run(b, bench_node(b, "Assign"), ref, three), &b->err, VD_INVALID_ARGUMENT,
                 "Assign requires shapes of both tensors to match");
    assert_null(value_of(ref));
}

static void a_node_finds_its_variable_again_after_a_reset(void **state)
{
    kernel_bench *b = *state;
    vd_node *node = variable_node(b, "VarHandleOp", "v");
    vd_tensor *before = handle_of(b, node);
    assert_ptr_equal(handle_of(b, node), before);
    resource(b, "v", FLOATS(VD_SHAPE(2), 1, 2));
    assert_non_null(value_of(before));
    vd_store_clear(b->env.shared, "localhost");
    assert_null(value_of(handle_of(b, node)));
    resource(b, "v", FLOATS(VD_SHAPE(2), 3, 4));
    assert_holds(handle_of(b, node), FLOATS(VD_SHAPE(2), 3, 4));
}

static void sparse_updates_go_in_order_and_check_every_index_first(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *var = resource(b, "v", FLOATS(VD_SHAPE(3), 10, 20, 30));
    vd_tensor *accum = resource(b, "accum", FLOATS(VD_SHAPE(3), 0, 0, 0));
    vd_tensor *lr = FLOATS(VD_SCALAR, 1), *momentum = FLOATS(VD_SCALAR, 0.5f);
    vd_tensor *gradient = FLOATS(VD_SHAPE(3), 2, 4, 1);
    vd_node *apply = bench_node(b, "ResourceSparseApplyMomentum");
    assert_error(
        bench_run(b, apply, var, accum, lr, gradient, INTS(VD_SHAPE(3), 2, 0, 3), momentum),
        &b->err, VD_INVALID_ARGUMENT, "Index 3 at offset 2 in indices is out of range");
    assert_ok(bench_run(b, apply, var, accum, lr, gradient, INTS(VD_SHAPE(3), 2, 0, 2), momentum),
              &b->err);
    assert_holds(var, FLOATS(VD_SHAPE(3), 6, 20, 26));
    assert_holds(accum, FLOATS(VD_SHAPE(3), 4, 0, 2));
}

static void a_large_sparse_update_keeps_the_order_of_each_row(void **state)
{
    enum { ROWS = 500, WIDTH = 64, UPDATES = 5000 };
    kernel_bench *b = *state;
    const vd_shape *shape = VD_SHAPE(ROWS, WIDTH);
    vd_tensor *var = resource(b, "v", bench_tensor(b, VD_F32, shape, NULL));
    vd_tensor *accum = resource(b, "accum", bench_tensor(b, VD_F32, shape, NULL));
    vd_tensor *gradient = bench_tensor(b, VD_F32, VD_SHAPE(UPDATES, WIDTH), NULL);
    vd_tensor *indices = bench_tensor(b, VD_I32, VD_SHAPE(UPDATES), NULL);
    vd_tensor *wanted = bench_tensor(b, VD_F32, shape, NULL);
    float *velocity = wanted->data;
    for (int i = 0; i < UPDATES; i++) {
        int row = ((int32_t *)indices->data)[i] = i * i % ROWS;
        for (int k = 0; k < WIDTH; k++) {
            float g = ((float *)gradient->data)[i * WIDTH + k] = (float)(i + k);
            velocity[row * WIDTH + k] = velocity[row * WIDTH + k] * 0.5f + g;
        }
    }
    assert_ok(bench_run(b, bench_node(b, "ResourceSparseApplyMomentum"), var, accum,
                        FLOATS(VD_SCALAR, 1), gradient, indices, FLOATS(VD_SCALAR, 0.5f)),
              &b->err);
    assert_holds(accum, wanted);
}

static void a_variable_may_be_its_own_slot(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *var = resource(b, "v", FLOATS(VD_SHAPE(2), 2, 4)), *half = FLOATS(VD_SCALAR, 0.5f);
    assert_ok(bench_run(b, bench_node(b, "ResourceApplyMomentum"), var, var, half,
                        FLOATS(VD_SHAPE(2), 1, 2), half),
              &b->err);
    assert_holds(var, FLOATS(VD_SHAPE(2), 1, 2));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        bench_test(use_before_initialization_names_the_variable_and_device),
        bench_test(an_update_spares_a_held_value_and_otherwise_works_in_place),
        bench_test(a_small_view_does_not_pin_its_tensor),
        bench_test(wrong_types_and_shapes_change_nothing),
        bench_test(a_node_finds_its_variable_again_after_a_reset),
        bench_test(sparse_updates_go_in_order_and_check_every_index_first),
        bench_test(a_large_sparse_update_keeps_the_order_of_each_row),
        bench_test(a_variable_may_be_its_own_slot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
