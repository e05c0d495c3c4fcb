/* Variables made from raw nodes, variables as one vector, and where variables are placed. */
#include "tests/support/client_cluster.h"

#include "tests/support/client_ops.h"

#define JOBS "ps=2,worker=2"

static varden_output *raw_variable(varden_graph *g, const char *type)
{
    varden_op_builder *b = varden_build(g, type, type);
    varden_attr_type(b, "dtype", VARDEN_FLOAT32);
    varden_attr_shape(b, "shape", VARDEN_INTS(2));
    varden_build_device(b, "/job:ps/task:1");
    return varden_op_output(varden_build_finish(b), 0);
}

static varden_op *raw_op(varden_graph *g, const char *type, size_t count, varden_output **inputs)
{
    return varden_build_finish(begin_op(g, type, count, inputs));
}

static void a_raw_variable_persists_and_can_be_trained(void **state)
{
    const char *const types[] = {"Variable", "VariableV2"};
    for (size_t t = 0; t < VD_COUNT(types); t++) {
        client *c = client_of(state, "worker", 0), *peer = client_of(state, "worker", 1);
        varden_graph *g = c->g;
        varden_output *v = raw_variable(g, types[t]);
        varden_op *assign = raw_op(g, "Assign", VARDEN_OUTPUTS(v, FLOATS(g, 1, 2)));
        varden_op *add = raw_op(g, "AssignAdd", VARDEN_OUTPUTS(v, FLOATS(g, 1, 1)));
        assert_status(c, client_try(c, v, NULL, NULL), VARDEN_FAILED_PRECONDITION,
                      "Attempting to use uninitialized value Variable");
        client_run(c, assign);
        for (int i = 1; i <= 3; i++) {
            client_run(c, add);
            assert_values(c, v, 1 + i, 2 + i);
        }
        assert_values(peer, raw_variable(peer->g, types[t]), 4, 5);

        varden_output *loss = varden_l2_loss(g, varden_sub(g, v, FLOATS(g, 0, 9))), *gradient;
        varden_gradients(g, loss, 1, &v, &gradient);
        client_run(c,
                   raw_op(g, "ApplyGradientDescent", VARDEN_OUTPUTS(v, FLOAT(g, 0.5), gradient)));
        assert_values(c, v, 2, 7);
        varden_op *step = varden_minimize(g, varden_sgd(g, FLOAT(g, 0.5)), loss, 1, &v);
        for (int i = 0; i < 30; i++)
            client_run(c, step);
        assert_values(c, v, 0, 9);
    }
}

static void a_raw_handle_works_with_the_helpers(void **state)
{
    client *c = client_of(state, "worker", 0);
    varden_output *handle = raw_variable(c->g, "VarHandleOp");
    client_run(c, raw_op(c->g, "AssignVariableOp", VARDEN_OUTPUTS(handle, FLOATS(c->g, 4, 8))));
    varden_output *value = varden_read(c->g, handle);
    client_run(c, varden_minimize(c->g, varden_sgd(c->g, FLOAT(c->g, 0.25)),
                                  varden_l2_loss(c->g, value), 1, &handle));
    assert_values(c, value, 3, 6);
    varden_variable_initializer(c->g, handle);
    assert_build_error(c, VARDEN_INVALID_ARGUMENT, "has no initializer");
}

static void make_three(varden_graph *g, varden_output *variables[3])
{
    varden_place_variables(g, "ps", VARDEN_ROUND_ROBIN);
    varden_output *matrix = varden_reshape(g, FLOATS(g, 1, 2, 3, 4), VARDEN_INTS(2, 2));
    variables[0] = varden_variable_from(g, "matrix", matrix, 0);
    variables[1] = varden_variable_from(g, "vector", FLOATS(g, 5, 6), VARDEN_REFERENCE);
    variables[2] = varden_variable_from(g, "scalar", FLOAT(g, 7), 0);
}

static void a_concat_of_variables_is_not_a_variable(void **state)
{
    client *c = client_of(state, "worker", 0);
    varden_output *v[3];
    make_three(c->g, v);
    varden_output *both = varden_concat(c->g, VARDEN_OUTPUTS(v[1], v[1]), 0);
    assert_null(varden_assign(c->g, both, FLOATS(c->g, 0, 0, 0, 0)));
    assert_build_error(c, VARDEN_INVALID_ARGUMENT, "Cannot assign: 'concat' is not a variable");
    assert_message(c, "varden_assign_flat");

    make_three(c->g, v);
    both = varden_concat(c->g, VARDEN_OUTPUTS(v[1], v[1]), 0);
    assert_null(raw_op(c->g, "Assign", VARDEN_OUTPUTS(both, FLOATS(c->g, 0, 0, 0, 0))));
    assert_build_error(c, VARDEN_INVALID_ARGUMENT, "'concat' (ConcatV2) is not a variable");
}

static void variables_are_read_and_set_as_one_vector(void **state)
{
    client *c = client_of(state, "worker", 0);
    varden_output *v[3];
    make_three(c->g, v);
    varden_output *flat = varden_read_flat(c->g, 3, v);
    varden_output *fed = varden_placeholder(c->g, "fed", VARDEN_FLOAT32, VARDEN_INTS(-1));
    varden_op *set = varden_assign_flat(c->g, 3, v, fed);
    assert_int_equal(varden_output_dim(flat, 0), 7);
    client_run(c, varden_global_variables_initializer(c->g));
    assert_values(c, flat, 1, 2, 3, 4, 5, 6, 7);

    const float values[] = {10, 20, 30, 40, 50, 60, 70, 80};
    client_feed(c, fed, VARDEN_INTS(8), values);
    assert_status(c, client_try(c, NULL, set, NULL), VARDEN_INVALID_ARGUMENT, "assign_flat");
    assert_values(c, flat, 1, 2, 3, 4, 5, 6, 7);
    client_feed(c, fed, VARDEN_INTS(7), values);
    client_run(c, set);
    assert_int_equal(varden_tensor_rank(client_fetch(c, v[0])), 2);
    assert_values(c, v[1], 50, 60);
    client_run(c, varden_assign_flat(c->g, 3, v, varden_scale(c->g, flat, 0.5)));
    assert_values(c, flat, 5, 10, 15, 20, 25, 30, 35);
    assert_values(c, varden_read_flat(c->g, 1, &v[2]), 35);

    varden_assign_flat(c->g, 3, v, FLOATS(c->g, 1, 2));
    assert_build_error(c, VARDEN_INVALID_ARGUMENT, "The variables have 7 elements");
    make_three(c->g, v);
    v[2] = varden_variable_from(c->g, "count", varden_scalar(c->g, VARDEN_INT32, 1), 0);
    varden_read_flat(c->g, 3, v);
    assert_build_error(c, VARDEN_INVALID_ARGUMENT,
                       "float variable 'matrix' and int32 variable 'count'");
}

/* A read that is too early tells where the variable is. */
static void assert_on_ps(client *c, const char *name, int task)
{
    assert_status(c, client_try(c, varden_find_output(c->g, name), NULL, NULL),
                  VARDEN_FAILED_PRECONDITION,
                  vd_arena_format(c->arena, "/job:ps/replica:0/task:%d/", task));
}

static void variables_are_spread_and_slots_follow_them(void **state)
{
    const int64_t sizes[] = {1000, 10, 10};
    const int tasks[][3] = {[VARDEN_ROUND_ROBIN] = {0, 1, 0}, [VARDEN_BY_SIZE] = {0, 1, 1}};
    for (varden_spread spread = VARDEN_ROUND_ROBIN; spread <= VARDEN_BY_SIZE; spread++) {
        client *c = client_of(state, "worker", 1);
        varden_place_variables(c->g, "ps", spread);
        for (int i = 0; i < 3; i++) {
            varden_output *v =
                varden_variable(c->g, vd_arena_format(c->arena, "v%d", i), VARDEN_FLOAT32, 1,
                                &sizes[i], varden_init_zeros(c->g), 0);
            varden_moving_average(c->g, v);
        }
        for (int i = 0; i < 3; i++) {
            assert_on_ps(c, vd_arena_format(c->arena, "v%d/ExponentialMovingAverage", i),
                         tasks[spread][i]);
            assert_on_ps(c, vd_arena_format(c->arena, "v%d", i), tasks[spread][i]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_cluster_test(a_raw_variable_persists_and_can_be_trained, JOBS),
        client_cluster_test(a_raw_handle_works_with_the_helpers, JOBS),
        client_cluster_test(a_concat_of_variables_is_not_a_variable, JOBS),
        client_cluster_test(variables_are_read_and_set_as_one_vector, JOBS),
        client_cluster_test(variables_are_spread_and_slots_follow_them, JOBS),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
