/* Tensors, the op builder and scopes, and the errors that misusing them gives. */
#include "api/builder.h"
#include "common/graph/marks.h"
#include "tests/support/client.h"

static varden_tensor *owned(client *c, varden_tensor *tensor)
{
    vd_arena_keep(c->arena, tensor);
    varden_tensor_free(tensor);
    return tensor;
}

static void bad_tensors_are_refused(void **state)
{
    client *c = *state;
    assert_null(varden_tensor_new(VARDEN_FLOAT32, VARDEN_INTS(2, -1), NULL, c->status));
    assert_status(c, varden_status_code(c->status), VARDEN_INVALID_ARGUMENT, "[2,?]");
    assert_null(varden_tensor_new(VARDEN_FLOAT32, 17, NULL, NULL, c->status));
    assert_message(c, "A rank must be from 0 to 16");
    assert_null(varden_tensor_new(VARDEN_RESOURCE, VARDEN_NONE, NULL, c->status));
    assert_message(c, "Only an op can make a tensor of type resource");
    assert_null(varden_tensor_new((varden_dtype)99, VARDEN_NONE, NULL, NULL));
    assert_null(varden_tensor_new(VARDEN_FLOAT32, VARDEN_INTS(1LL << 40, 1LL << 40), NULL, NULL));
}

static void strings_hold_any_bytes(void **state)
{
    client *c = *state;
    varden_tensor *t =
        varden_tensor_new(VARDEN_STRING, VARDEN_INTS(2), (const char *[]){"a", "b"}, NULL);
    varden_code code = varden_tensor_set_string(&t, 1, "x\0y", 3, c->status);
    owned(c, t);
    assert_succeeds(c, code);
    size_t size;
    assert_memory_equal(varden_tensor_string(t, 1, &size), "x\0y", 4);
    assert_int_equal(size, 3);
    assert_string_equal(varden_tensor_string(t, 0, NULL), "a");
    assert_null(varden_tensor_string(t, 2, NULL));
    assert_null(varden_tensor_data(t));
    assert_status(c, varden_tensor_set_string(&t, 2, "", 0, c->status), VARDEN_INVALID_ARGUMENT,
                  "has no string at index 2");
}

static void editing_a_tensor_leaves_what_a_graph_took_alone(void **state)
{
    client *c = *state;
    varden_tensor *t = varden_tensor_new(VARDEN_FLOAT32, VARDEN_INTS(2), NULL, NULL), *first = t;
    ((float *)varden_tensor_edit(&t))[0] = 1;
    assert_ptr_equal(t, first);
    varden_op_builder *b = varden_build(c->g, "Const", NULL);
    varden_attr_type(b, "dtype", VARDEN_FLOAT32);
    varden_attr_tensor(b, "value", t);
    ((float *)varden_tensor_edit(&t))[1] = 2;
    owned(c, t);
    assert_values(c, vd_finish(b), 1, 0);
    assert_true(tensor_element(t, 0) == 1 && tensor_element(t, 1) == 2);
}

static void the_first_error_is_kept_and_reported_by_sessions(void **state)
{
    client *c = *state;
    varden_output *x = FLOAT(c->g, 1), *results[1] = {x};
    varden_session *session = client_session(c);
    varden_output *bad = VD_CALL(c->g, "NoSuchOp", x);
    assert_null(bad);
    assert_null(varden_add(c->g, x, x));
    assert_null(varden_variable_from(c->g, "v", varden_relu(c->g, bad), 0));
    varden_gradients(c->g, bad, 1, &x, results);
    assert_null(results[0]);
    assert_null(varden_minimize(c->g, varden_adam(c->g, bad, 0.9, 0.99, 0), bad, VARDEN_NONE));
    varden_trainer *trainer = varden_train(c->g, VARDEN_SYNC, 1, 1);
    varden_trainer_minimize(trainer, NULL, varden_trainer_step(trainer), VARDEN_NONE);

    const char *message = "Op type not registered 'NoSuchOp'";
    varden_tensor *value;
    assert_status(
        c, varden_session_run(session, VARDEN_NONE, NULL, 1, &x, &value, VARDEN_NONE, c->status),
        VARDEN_NOT_FOUND, message);
    assert_null(value);
    assert_status(c, varden_trainer_join(trainer, session, 0, 1, c->status), VARDEN_NOT_FOUND,
                  message);
    assert_build_error(c, VARDEN_NOT_FOUND, message);
}

#define assert_refused(c, call, text) (call, assert_build_error(c, VARDEN_INVALID_ARGUMENT, text))

static void bad_nodes_are_refused(void **state)
{
    client *c = *state;
    assert_refused(c, varden_add(c->g, FLOAT(c->g, 1), vd_int32(c->g, 1)), "was passed int32");
    assert_refused(c, VD_CALL(c->g, "MatMul", FLOAT(c->g, 1)), "takes 2 inputs but has 1");
    assert_refused(c, VD_CALL(c->g, "Cast", FLOAT(c->g, 1)), "Attr 'DstT' of Cast node 'Cast'");
    assert_refused(c, varden_relu(c->g, NULL), "Input of Relu node 'Relu': NULL was passed");
    assert_refused(c, varden_call(c->g, "NoOp", VARDEN_NONE), "has no output");
    assert_refused(c, varden_build(c->g, "NoOp", "a:1"), "'a:1' is not a valid node name");
    assert_refused(c, varden_group(c->g, VARDEN_OPS(NULL)), "A control dependency is NULL");
    assert_refused(c, varden_scalar(c->g, VARDEN_INT32, 0.5), "0.5 is not a value of type int32");
    assert_refused(c, varden_scalar(c->g, VARDEN_UINT8, 256), "256 is not a value of type uint8");
    assert_refused(c, varden_push_device(c->g, "/task:first"), "/task:first");
    assert_refused(c, varden_pop(c->g), "varden_pop has no matching push");
    assert_refused(c, varden_dropout(c->g, NULL, 1, 0, NULL, NULL), "dropout rate");
    assert_refused(c, varden_exponential_decay(c->g, 1, NULL, 0, 1, true), "period");
    assert_refused(c, varden_sgd(c->g, FLOATS(c->g, 1, 2)), "A rate must be a scalar");
    assert_refused(c, varden_adam(c->g, FLOAT(c->g, 1), 1, 0.5, 0), "beta1 must be");
    assert_refused(c, varden_adagrad(c->g, FLOAT(c->g, 1), 0), "must be positive");
    assert_refused(c, varden_train(c->g, VARDEN_SYNC, 0, 1), "Cannot train 0 replicas");

    varden_op_builder *b = varden_build(c->g, "NoOp", NULL);
    assert_non_null(varden_build_finish(b));
    assert_null(varden_build_finish(b));
    assert_build_error(c, VARDEN_FAILED_PRECONDITION, "is used after varden_build_finish");

    varden_graph *other = varden_graph_new();
    varden_relu(c->g, FLOAT(other, 1));
    varden_graph_free(other);
    assert_build_error(c, VARDEN_INVALID_ARGUMENT, "'Const' belongs to another graph");
}

static varden_output *pair(varden_graph *g, const char *name)
{
    return varden_variable(g, name, VARDEN_FLOAT32, VARDEN_INTS(2), varden_init_zeros(g), 0);
}

static void bad_variables_are_refused(void **state)
{
    client *c = *state;
    varden_output *const *found;
    pair(c->g, "v");
    assert_null(pair(c->g, "v"));
    assert_build_error(c, VARDEN_ALREADY_EXISTS, "Cannot make variable 'v'");
    assert_refused(
        c, varden_variable(c->g, "v", VARDEN_FLOAT32, VARDEN_INTS(-1), varden_init_he(c->g), 0),
        "Variable 'v'");
    assert_refused(c,
                   varden_variable(c->g, "v", VARDEN_INT32, VARDEN_NONE, varden_init_he(c->g), 0),
                   "int32 is not supported");
    assert_refused(c, varden_variable(c->g, "v", VARDEN_INT32, VARDEN_NONE, NULL, 0),
                   "Its initializer is NULL");
    assert_refused(c, varden_variable_from(c->g, "v", FLOAT(c->g, 1), 64), "unknown flags");
    assert_refused(c, varden_init_uniform(c->g, 1, 0), "not negative");
    assert_refused(c, varden_assign(c->g, pair(c->g, "v"), FLOATS(c->g, 1, 2, 3)),
                   "Shapes [2] and [3] must be equal");
    assert_refused(c, varden_assign(c->g, pair(c->g, "v"), VD_INT32S(c->g, 1, 2)),
                   "Cannot assign int32 'Const' to float variable 'v'");
    assert_refused(c, varden_collection(c->g, "mine", "(", &found),
                   "Scope '(' is not a regular expression");
    assert_refused(c, varden_collection_add(c->g, VARDEN_TRAINABLE_VARIABLES, FLOAT(c->g, 1)),
                   "is not a variable");

    varden_output *v = pair(c->g, "v");
    varden_minimize(c->g, varden_sgd(c->g, FLOAT(c->g, 1)), v, VARDEN_OUTPUTS(v, v));
    assert_build_error(c, VARDEN_INVALID_ARGUMENT, "Variable 'v' is listed twice");
    pair(c->g, "v");
    varden_minimize(c->g, varden_sgd(c->g, FLOAT(c->g, 1)), FLOAT(c->g, 1), VARDEN_NONE);
    assert_build_error(c, VARDEN_INVALID_ARGUMENT, "depends on none of the 1 variables");
}

static const char *device_of(const varden_output *output)
{
    return output->source.node->device;
}

static void scopes_nest(void **state)
{
    varden_graph *g = ((client *)*state)->g;
    varden_push_name(g, "outer");
    varden_push_device(g, "/job:worker/task:1");
    varden_push_name(g, "inner");
    varden_push_device(g, "/task:2/cpu:0");
    varden_output *x = varden_identity(g, "x", FLOAT(g, 1)), *again = varden_identity(g, "x", x);
    varden_pop(g);
    varden_pop(g);
    varden_output *y = varden_identity(g, "y", x);
    varden_push_colocation(g, x);
    varden_output *beside = varden_identity(g, "beside", y);
    varden_pop(g);
    varden_pop(g);
    varden_pop(g);

    assert_ptr_equal(varden_find_output(g, "outer/inner/x:0"), x);
    assert_ptr_equal(varden_find_op(g, "outer/y"), varden_output_op(y));
    assert_null(varden_find_output(g, "outer/y:1"));
    assert_string_not_equal(varden_output_name(again), varden_output_name(x));
    assert_string_equal(device_of(x), "/job:worker/task:2/device:CPU:0");
    assert_string_equal(device_of(y), "/job:worker/task:1");
    assert_string_equal(device_of(beside), device_of(x));
    assert_string_equal(device_of(FLOAT(g, 1)), "");
}

static void only_global_variables_with_no_job_are_spread(void **state)
{
    client *c = *state;
    varden_graph *g = c->g;
    varden_place_variables(g, "ps", VARDEN_BY_SIZE);
    varden_output *spread = pair(g, "spread");
    varden_output *local = varden_variable_from(g, "local", FLOAT(g, 1), VARDEN_LOCAL);
    varden_push_device(g, "/job:worker");
    varden_output *pinned = pair(g, "pinned");
    varden_pop(g);
    const vd_node *node = spread->variable->handle->source.node;
    assert_string_equal(vd_node_text(c->arena, node, VD_MARK_SPREAD, ""), "by_size");
    assert_string_equal(device_of(spread), "/job:ps");
    assert_string_equal(device_of(local), "");
    assert_string_equal(device_of(pinned), "/job:worker");
    assert_null(vd_node_attr(pinned->variable->handle->source.node, VD_MARK_SPREAD));
}

static void a_read_under_a_control_scope_follows_it(void **state)
{
    client *c = *state;
    for (unsigned flags = 0; flags <= VARDEN_REFERENCE; flags += VARDEN_REFERENCE) {
        varden_output *v = varden_variable_from(c->g, flags ? "ref" : "v", FLOAT(c->g, 1), flags);
        varden_push_control(c->g, VARDEN_OPS(varden_assign_add(c->g, v, FLOAT(c->g, 2))));
        varden_output *after = varden_scale(c->g, v, 10);
        varden_pop(c->g);
        client_run(c, varden_variable_initializer(c->g, v));
        for (int i = 1; i <= 20; i++)
            assert_values(c, after, 10 + 20 * i);
    }
}

static void list_attrs_reach_the_node(void **state)
{
    client *c = *state;
    varden_op_builder *b = varden_build(c->g, "FIFOQueueV2", NULL);
    varden_attr_types(b, "component_types", VARDEN_ARRAY(varden_dtype, VARDEN_FLOAT32));
    varden_attr_shapes(b, "shapes", 1, (int[]){1}, (const int64_t *[]){(int64_t[]){2}});
    varden_attr_floats(b, "_floats", VARDEN_ARRAY(float, 1, 2));
    varden_attr_strings(b, "_strings", VARDEN_ARRAY(const char *, "a"));
    varden_output *queue = vd_finish(b);
    assert_true(vd_node_list(queue->source.node, "_floats")->f[1] == 2);
    assert_int_equal(vd_node_list(queue->source.node, "_strings")->n_s, 1);

    client_run(c, varden_build_finish(VD_BEGIN(c->g, "QueueEnqueueV2", queue, FLOATS(c->g, 3, 4))));
    varden_op *long_one =
        varden_build_finish(VD_BEGIN(c->g, "QueueEnqueueV2", queue, FLOATS(c->g, 1, 2, 3)));
    assert_status(c, client_try(c, NULL, long_one, NULL), VARDEN_INVALID_ARGUMENT, "[2]");
    b = VD_BEGIN(c->g, "QueueDequeueV2", queue);
    varden_attr_types(b, "component_types", VARDEN_ARRAY(varden_dtype, VARDEN_FLOAT32));
    assert_values(c, vd_finish(b), 3, 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(bad_tensors_are_refused),
        client_test(strings_hold_any_bytes),
        client_test(editing_a_tensor_leaves_what_a_graph_took_alone),
        client_test(the_first_error_is_kept_and_reported_by_sessions),
        client_test(bad_nodes_are_refused),
        client_test(bad_variables_are_refused),
        client_test(scopes_nest),
        client_test(only_global_variables_with_no_job_are_spread),
        client_test(a_read_under_a_control_scope_follows_it),
        client_test(list_attrs_reach_the_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
