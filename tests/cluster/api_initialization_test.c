/* Reading variables before they are initialized, the ways to initialize them, and the order in
 * which one step does so. */
#include "tests/support/client_cluster.h"

#define JOBS "ps=2,worker=2"

static const unsigned kinds[] = {0, VARDEN_REFERENCE};

static void an_early_read_names_variable_node_device_and_remedy(void **state)
{
    client *c = client_of(state, "worker", 0);
    const char *const readers[] = {"/job:ps/task:1", "/job:worker/task:1"};
    for (size_t i = 0; i < 4; i++) {
        client_clear(c);
        varden_push_name(c->g, "conv1");
        varden_output *w =
            variable_on(c->g, "/job:ps/task:1", "weights", FLOAT(c->g, 3), kinds[i / 2]);
        varden_push_device(c->g, readers[i % 2]);
        assert_status(c, client_try(c, varden_scale(c->g, w, 2), NULL, NULL),
                      VARDEN_FAILED_PRECONDITION,
                      "Attempting to use uninitialized value conv1/weights");
        assert_message(c, "{{node conv1/weights/read}}");
        assert_message(c, "/job:ps/replica:0/task:1/device:CPU:0");
        assert_message(c, "Run its initializer");
        assert_status(c, client_try(c, NULL, varden_assign_add(c->g, w, FLOAT(c->g, 1)), NULL),
                      VARDEN_FAILED_PRECONDITION, "uninitialized value conv1/weights");
    }
}

typedef struct {
    varden_output *first, *second, *other, *step, *seen;
} model;

static model build_model(varden_graph *g)
{
    model m;
    varden_place_variables(g, "ps", VARDEN_ROUND_ROBIN);
    m.first = varden_variable_from(g, "conv1/weights", FLOAT(g, 1), 0);
    m.second = varden_variable_from(g, "conv2/weights", FLOAT(g, 2), VARDEN_REFERENCE);
    m.other = varden_variable_from(g, "head/conv1", FLOAT(g, 3), 0);
    m.step = varden_variable_from(g, "step", FLOAT(g, 4), VARDEN_NOT_TRAINABLE);
    m.seen = varden_variable_from(g, "seen", FLOAT(g, 5), VARDEN_LOCAL);
    return m;
}

static const char *listed(client *c, const char *collection, const char *scope)
{
    varden_output *const *outputs;
    size_t count = varden_collection(c->g, collection, scope, &outputs);
    return client_names(c, count, outputs);
}

static const char *uninitialized(client *c)
{
    return client_words(c,
                        client_fetch(c, varden_report_uninitialized_variables(c->g, VARDEN_NONE)));
}

static void collections_are_listed_by_the_start_of_the_name(void **state)
{
    client *c = client_of(state, "worker", 0);
    model m = build_model(c->g);
    varden_collection_add(c->g, "mine", m.step);
    varden_collection_add(c->g, "mine", varden_identity(c->g, "loss", m.first));
    assert_string_equal(listed(c, VARDEN_GLOBAL_VARIABLES, NULL),
                        "conv1/weights conv2/weights head/conv1 step");
    assert_string_equal(listed(c, VARDEN_TRAINABLE_VARIABLES, NULL),
                        "conv1/weights conv2/weights head/conv1");
    assert_string_equal(listed(c, VARDEN_LOCAL_VARIABLES, NULL), "seen");
    assert_string_equal(listed(c, "mine", NULL), "step loss");
    assert_string_equal(listed(c, "unheard of", NULL), "");
    assert_string_equal(listed(c, VARDEN_GLOBAL_VARIABLES, "conv1"), "conv1/weights");
    assert_string_equal(listed(c, VARDEN_GLOBAL_VARIABLES, "weights"), "");
    assert_string_equal(listed(c, VARDEN_GLOBAL_VARIABLES, "st|conv[2-9]"), "conv2/weights step");
    assert_string_equal(listed(c, VARDEN_GLOBAL_VARIABLES, ".*conv1$"), "head/conv1");

    varden_output *const *convolutions;
    size_t count = varden_collection(c->g, VARDEN_GLOBAL_VARIABLES, "conv", &convolutions);
    client_run(c, varden_variables_initializer(c->g, count, convolutions));
    assert_string_equal(uninitialized(c), "head/conv1 step seen");
}

static void each_initializer_covers_its_own_variables(void **state)
{
    client *c = client_of(state, "worker", 0);
    assert_string_equal(uninitialized(c), "");
    model m = build_model(c->g);
    client_run(c, varden_variables_initializer(c->g, VARDEN_NONE));
    assert_string_equal(uninitialized(c), "conv1/weights conv2/weights head/conv1 step seen");
    client_run(c, varden_variable_initializer(c->g, m.second));
    assert_string_equal(uninitialized(c), "conv1/weights head/conv1 step seen");
    varden_output *some =
        varden_report_uninitialized_variables(c->g, VARDEN_OUTPUTS(m.step, m.second));
    assert_string_equal(client_words(c, client_fetch(c, some)), "step");

    client_run(c, varden_assign(c->g, m.second, FLOAT(c->g, 20)));
    client_run(c, varden_global_variables_initializer(c->g));
    assert_string_equal(uninitialized(c), "seen");
    assert_values(c, m.second, 2);
    client_run(c, varden_local_variables_initializer(c->g));
    assert_string_equal(uninitialized(c), "");
    assert_values(c, m.seen, 5);

    client *peer = client_of(state, "worker", 1);
    build_model(peer->g);
    assert_string_equal(uninitialized(peer), "seen");
}

static void initialized_value_is_the_live_value_or_else_the_initial_one(void **state)
{
    client *c = client_of(state, "worker", 0);
    for (size_t k = 0; k < VD_COUNT(kinds); k++) {
        client_clear(c);
        varden_output *w = variable_on(c->g, "/job:ps/task:0", "w", FLOAT(c->g, 3), kinds[k]);
        varden_output *twice = varden_scale(c->g, varden_initialized_value(c->g, w), 2);
        varden_output *copy = variable_on(c->g, "/job:ps/task:1", "copy", twice, kinds[k]);
        client_run(c, varden_variable_initializer(c->g, copy));
        assert_values(c, copy, 6);
        assert_string_equal(uninitialized(c), "w");
        client_run(c, varden_assign(c->g, w, FLOAT(c->g, 10)));
        client_run(c, varden_variable_initializer(c->g, copy));
        assert_values(c, copy, 20);
        client_run(c, varden_global_variables_initializer(c->g));
        assert_values(c, copy, 6);
    }
}

static void the_coordinator_initializes_only_what_has_no_value(void **state)
{
    client *first = client_of(state, "worker", 0), *late = client_of(state, "worker", 1);
    model m = build_model(first->g);
    bool ran;
    assert_succeeds(first, varden_session_initialize(client_session(first), &ran, first->status));
    assert_true(ran);
    client_run(first, varden_assign(first->g, m.second, FLOAT(first->g, 20)));

    m = build_model(late->g);
    assert_succeeds(late, varden_session_initialize(client_session(late), &ran, late->status));
    assert_false(ran);
    varden_output *average = varden_moving_average(late->g, m.second);
    assert_succeeds(late, varden_session_initialize(late->session, &ran, late->status));
    assert_true(ran);
    assert_values(late, m.second, 20);
    assert_values(late, average, 20);
}

/* A chain of variables that go back and forth between two devices, each one more than the last. It
 * is initialized when none has a value, and again when all have a stale one. */
static void check_chain(client *c, const char *here, const char *there, int length)
{
    for (size_t k = 0; k < VD_COUNT(kinds); k++) {
        client_clear(c);
        varden_graph *g = c->g;
        varden_push_name(g, vd_arena_format(c->arena, "chain%d", length));
        varden_output *start = varden_placeholder(g, "start", VARDEN_FLOAT32, VARDEN_NONE);
        varden_output *last = variable_on(g, here, "link0", start, kinds[k]);
        for (int i = 1; i < length; i++)
            last = variable_on(g, i % 2 ? there : here, vd_arena_format(c->arena, "link%d", i),
                               varden_add(g, last, FLOAT(g, 1)), kinds[k]);
        varden_output *shadow = varden_moving_average(g, last);
        varden_op *init = varden_global_variables_initializer(g);
        for (int round = 0; round < 3; round++) {
            client_feed(c, start, VARDEN_NONE, &(float){1000.0F * (float)round});
            client_run(c, init);
            assert_values(c, shadow, 1000 * round + length - 1);
        }
    }
}

static void initial_values_are_ordered_across_tasks(void **state)
{
    client *c = client_of(state, "worker", 0);
    check_chain(c, "/job:ps/task:0", "/job:ps/task:1", 2);
    check_chain(c, "/job:ps/task:1", "/job:worker/task:1", 300);
}

static void initial_values_are_ordered_across_the_devices_of_a_task(void **state)
{
    client *c = client_of(state, "worker", 0);
    check_chain(c, "/job:ps/task:0/device:CPU:0", "/job:ps/task:0/device:CPU:1", 2);
    check_chain(c, "/job:ps/task:0/cpu:1", "/job:ps/task:1/cpu:0", 3);
    check_chain(c, "/cpu:0", "/cpu:1", 4);
}

static void a_job_named_localhost_may_have_several_tasks(void **state)
{
    client *c = client_of(state, "localhost", 1);
    check_chain(c, "/job:localhost/replica:0/task:0/cpu:0", "/job:localhost/replica:0/task:2/cpu:0",
                5);
    varden_output *v = variable_on(c->g, "/job:localhost/task:2", "v", FLOAT(c->g, 1), 0);
    assert_status(c, client_try(c, v, NULL, NULL), VARDEN_FAILED_PRECONDITION,
                  "/job:localhost/replica:0/task:2/device:CPU:0");
}

static void a_cycle_of_initializers_is_named(void **state)
{
    client *c = client_of(state, "worker", 0);
    varden_graph *g = c->g;
    varden_output *a = variable_on(g, "/job:ps/task:0", "a", FLOAT(g, 0), 0);
    varden_output *b = variable_on(g, "/job:ps/task:1", "b", a, 0);
    varden_output *d = variable_on(g, "/job:worker/task:1", "d", b, VARDEN_REFERENCE);
    varden_op *init =
        varden_group(g, VARDEN_OPS(varden_assign(g, a, d),
                                   varden_variables_initializer(g, VARDEN_OUTPUTS(b, d))));
    assert_status(c, client_try(c, NULL, init, NULL), VARDEN_FAILED_PRECONDITION, "cycle");
    assert_message(c, "a needs d");
    assert_message(c, "needs b");
}

static void a_gpu_is_refused_unless_placement_is_soft(void **state)
{
    for (int soft = 0; soft < 2; soft++) {
        client *c = client_of(state, "worker", 0);
        varden_session_options_set_soft_placement(c->options, soft);
        varden_output *w = variable_on(c->g, "/job:ps/task:0/cpu:0", "w", FLOAT(c->g, 3), 0);
        varden_output *shadow = variable_on(c->g, "/job:ps/task:1/gpu:0", "shadow", w, 0);
        varden_code code = client_try(c, NULL, varden_global_variables_initializer(c->g), NULL);
        if (soft) {
            assert_succeeds(c, code);
            assert_values(c, shadow, 3);
        } else {
            assert_status(c, code, VARDEN_INVALID_ARGUMENT, "/job:ps/task:1/device:GPU:0");
            assert_message(c, "/job:ps/replica:0/task:1/device:CPU:0");
            assert_message(c, "/job:ps/replica:0/task:1/device:CPU:1");
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_cluster_test(an_early_read_names_variable_node_device_and_remedy, JOBS),
        client_cluster_test(collections_are_listed_by_the_start_of_the_name, JOBS),
        client_cluster_test(each_initializer_covers_its_own_variables, JOBS),
        client_cluster_test(initialized_value_is_the_live_value_or_else_the_initial_one, JOBS),
        client_cluster_test(the_coordinator_initializes_only_what_has_no_value, JOBS),
        client_cluster_test(initial_values_are_ordered_across_tasks, JOBS),
        client_cluster_test(initial_values_are_ordered_across_the_devices_of_a_task, JOBS),
        client_cluster_test(a_job_named_localhost_may_have_several_tasks, "localhost=3"),
        client_cluster_test(a_cycle_of_initializers_is_named, JOBS),
        client_cluster_test(a_gpu_is_refused_unless_placement_is_soft, JOBS),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
