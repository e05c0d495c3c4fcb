/* Tensor lists, optionals, arrays and stacks. */
#include "common/variant.h"
#include "common/wire/tensor_proto.h"
#include "tests/support/kernel_bench.h"

#define INT(value) bench_tensor(b, VD_I32, VD_SCALAR, &(int32_t){value})
#define PAIR(x, y) bench_tensor(b, VD_F32, VD_SHAPE(2), (float[]){x, y})
#define FLOW bench_tensor(b, VD_F32, VD_SCALAR, &(float){0})
#define RESULT(node, ...) (assert_ok(bench_run(b, node, __VA_ARGS__), &b->err), b->out[0])

static vd_node *typed(kernel_bench *b, const char *op, const char *attr, vd_dtype type)
{
    vd_node *node = bench_node(b, op);
    vd_node_set_type(b->graph, node, attr, type);
    return node;
}

#define LIST_OP(op) typed(b, "TensorList" op, "element_dtype", VD_F32)

static void assert_floats(const vd_tensor *tensor, const vd_shape *shape, const float *values)
{
    assert_true(vd_shape_equal(&tensor->shape, shape));
    assert_memory_equal(tensor->data, values, vd_tensor_bytes(tensor));
}

/* Three elements, of which only the second is set. */
static vd_tensor *sparse_list(kernel_bench *b)
{
    vd_tensor *empty = RESULT(LIST_OP("Reserve"), INT(-1), INT(3));
    return RESULT(LIST_OP("SetItem"), empty, INT(1), PAIR(1, 2));
}

static void lists_are_values_with_zeros_where_nothing_is_set(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *list = sparse_list(b);
    vd_tensor *changed = RESULT(LIST_OP("SetItem"), list, INT(2), PAIR(3, 4));
    vd_node *add = bench_node(b, "AddN");
    vd_node_set_int(b->graph, add, "N", 2);
    vd_tensor *sum = RESULT(add, list, changed);
    assert_floats(RESULT(LIST_OP("Stack"), list, INT(-1)), VD_SHAPE(3, 2),
                  (float[]){0, 0, 1, 2, 0, 0});
    assert_floats(RESULT(LIST_OP("Stack"), sum, INT(-1)), VD_SHAPE(3, 2),
                  (float[]){0, 0, 2, 4, 3, 4});
    assert_error(bench_run(b, LIST_OP("GetItem"), list, INT(3), INT(-1)), &b->err,
                 VD_INVALID_ARGUMENT, "element 3 in a list with 3 elements");
    assert_error(bench_run(b, LIST_OP("Reserve"), INT(-1), INT(INT32_MAX)), &b->err,
                 VD_RESOURCE_EXHAUSTED, "no room");
}

static void a_list_is_copied_only_when_it_is_shared(void **state)
{
    kernel_bench *b = *state;
    vd_variant *first = vd_variant_new(VD_LIST), *list = first;
    assert_ok(vd_variant_unshare(&list, &b->err), &b->err);
    assert_ptr_equal(list, first);
    vd_arena_keep(b->graph->arena, first);
    assert_ok(vd_variant_unshare(&list, &b->err), &b->err);
    assert_ptr_not_equal(list, first);
    vd_unref(list);
}

static vd_tensor *wrapped(kernel_bench *b, vd_tensor *value, vd_code expected)
{
    vd_node *node = bench_node(b, "OptionalFromValue");
    vd_node_set_types(b->graph, node, "Toutput_types", &value->dtype, 1);
    assert_int_equal(bench_run(b, node, value), expected);
    return expected == VD_OK ? b->out[0] : NULL;
}

static void nesting_has_a_limit(void **state)
{
    kernel_bench *b = *state;
    vd_tensor *value = sparse_list(b);
    for (int depth = 0; depth < VD_MAX_VARIANT_DEPTH; depth++)
        value = wrapped(b, value, VD_OK);
    wrapped(b, value, VD_INVALID_ARGUMENT);
}

static void variants_survive_the_wire_and_any_damage_to_it(void **state)
{
    kernel_bench *b = *state;
    Tensorflow__TensorProto *proto;
    vd_tensor *copy;
    assert_ok(
        vd_tensor_to_proto(b->graph->arena, wrapped(b, sparse_list(b), VD_OK), &proto, &b->err),
        &b->err);
    assert_ok(vd_tensor_from_proto(NULL, proto, &copy, &b->err), &b->err);
    vd_tensor *stacked = RESULT(LIST_OP("Stack"), vd_variant_at(copy, 0)->items[0], INT(-1));
    vd_unref(copy);
    assert_floats(stacked, VD_SHAPE(3, 2), (float[]){0, 0, 1, 2, 0, 0});

    size_t refused = 0;
    for (size_t bit = 0; bit < 8 * proto->tensor_content.len; bit++) {
        proto->tensor_content.data[bit / 8] ^= 1 << bit % 8;
        if (vd_tensor_from_proto(NULL, proto, &copy, &b->err) == VD_OK)
            vd_unref(copy);
        else
            refused++;
        proto->tensor_content.data[bit / 8] ^= 1 << bit % 8;
    }
    assert_true(refused > proto->tensor_content.len);
}

static void an_array_is_written_once_and_its_gradient_adds_up(void **state)
{
    kernel_bench *b = *state;
    vd_node *write = bench_node(b, "TensorArrayWriteV3");
    vd_node *read = typed(b, "TensorArrayReadV3", "dtype", VD_F32);
    vd_node *find = bench_node(b, "TensorArrayGradV3");
    vd_node_set_text(b->graph, find, "source", "gradients");
    vd_tensor *array = RESULT(typed(b, "TensorArrayV3", "dtype", VD_F32), INT(2));
    for (int i = 0; i < 2; i++)
        assert_ok(bench_run(b, write, array, INT(i), PAIR(1, 2), FLOW), &b->err);
    assert_error(bench_run(b, write, array, INT(0), PAIR(1, 2), FLOW), &b->err, VD_INVALID_ARGUMENT,
                 "already been written to");
    assert_floats(RESULT(read, array, INT(1), FLOW), VD_SHAPE(2), (float[]){1, 2});
    assert_error(bench_run(b, read, array, INT(1), FLOW), &b->err, VD_INVALID_ARGUMENT, "twice");

    for (int i = 0; i < 2; i++) {
        vd_tensor *gradient = RESULT(find, array, FLOW);
        assert_ok(bench_run(b, write, gradient, INT(0), PAIR(3, 4), FLOW), &b->err);
    }
    vd_tensor *gradient = RESULT(find, array, FLOW);
    assert_floats(RESULT(read, gradient, INT(0), FLOW), VD_SHAPE(2), (float[]){6, 8});
    assert_floats(RESULT(read, gradient, INT(1), FLOW), VD_SHAPE(2), (float[]){0, 0});
}

static void a_stack_keeps_its_bounds(void **state)
{
    kernel_bench *b = *state;
    vd_node *push = bench_node(b, "StackPushV2"),
            *pop = typed(b, "StackPopV2", "elem_type", VD_F32);
    vd_tensor *stack = RESULT(typed(b, "StackV2", "elem_type", VD_F32), INT(1));
    assert_ok(bench_run(b, push, stack, PAIR(1, 2)), &b->err);
    assert_error(bench_run(b, push, stack, PAIR(3, 4)), &b->err, VD_INVALID_ARGUMENT, "overflowed");
    assert_floats(RESULT(pop, stack), VD_SHAPE(2), (float[]){1, 2});
    assert_error(bench_run(b, pop, stack), &b->err, VD_INVALID_ARGUMENT, "is empty");

    stack = RESULT(typed(b, "StackV2", "elem_type", VD_RESOURCE), INT(-1));
    assert_error(bench_run(b, bench_node(b, "StackPushV2"), stack, stack), &b->err,
                 VD_INVALID_ARGUMENT, "cannot hold a stack");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        bench_test(lists_are_values_with_zeros_where_nothing_is_set),
        bench_test(a_list_is_copied_only_when_it_is_shared),
        bench_test(nesting_has_a_limit),
        bench_test(variants_survive_the_wire_and_any_damage_to_it),
        bench_test(an_array_is_written_once_and_its_gradient_adds_up),
        bench_test(a_stack_keeps_its_bounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
