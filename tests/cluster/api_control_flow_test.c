/* Conds and while loops whose nodes are on several tasks. */
#include "tests/support/client_cluster.h"

#define JOBS "ps=2,worker=2"

typedef struct {
    varden_output *x, *counter, *limit;
    varden_output *inside; /* Something that a callback made. */
    varden_op *outside;
} parts;

#define MAY_GO_UNUSED __attribute__((unused))
#define BODY(name)                                                                                 \
    static void name(MAY_GO_UNUSED varden_graph *g, MAY_GO_UNUSED varden_output *const *in,        \
                     MAY_GO_UNUSED varden_output **out, MAY_GO_UNUSED void *context)
#define PART(name) (((parts *)context)->name)

static varden_output *add_on(varden_graph *g, const char *device, varden_output *x,
                             varden_output *y)
{
    varden_push_device(g, device);
    varden_output *sum = varden_add(g, x, y);
    varden_pop(g);
    return sum;
}

BODY(count_and_add)
{
    varden_assign_add(g, PART(counter), FLOAT(g, 1));
    PART(inside) =
        varden_identity(g, "inner", add_on(g, "/job:worker/task:1", PART(x), FLOAT(g, 100)));
    out[0] = add_on(g, "/job:ps/task:0", PART(inside), PART(x));
}

BODY(just_x)
{
    out[0] = PART(x);
}

static varden_output *build_cond(client *c, parts *p, unsigned flags)
{
    varden_graph *g = c->g;
    p->counter = variable_on(g, "/job:ps/task:1", "counter", FLOAT(g, 0), flags);
    p->x = varden_placeholder(g, "x", VARDEN_FLOAT32, VARDEN_INTS(-1, 2));
    varden_output *is_negative = varden_less(g, varden_sum(g, p->x, VARDEN_NONE), FLOAT(g, 0)),
                  *result;
    varden_cond(g, "choice", is_negative, count_and_add, just_x, p, 1, &result);
    client_run(c, varden_global_variables_initializer(g));
    return result;
}

static void only_the_branch_that_is_taken_runs(void **state)
{
    for (unsigned flags = 0; flags <= VARDEN_REFERENCE; flags += VARDEN_REFERENCE) {
        client *c = client_of(state, "worker", 0);
        parts p;
        varden_output *result = build_cond(c, &p, flags);
        for (int round = 0; round < 3; round++) {
            client_feed(c, p.x, VARDEN_INTS(1, 2), (float[]){1, 2});
            assert_values(c, result, 1, 2);
            assert_values(c, p.counter, round);
            client_feed(c, p.x, VARDEN_INTS(1, 2), (float[]){1, -2});
            assert_values(c, result, 102, 96);
        }
    }
}

static void a_node_in_a_branch_is_not_fetchable_but_has_a_shape(void **state)
{
    client *c = client_of(state, "worker", 0);
    parts p;
    varden_output *result = build_cond(c, &p, 0);
    client_feed(c, p.x, VARDEN_INTS(1, 2), (float[]){1, -2});
    assert_status(c, client_try(c, p.inside, NULL, NULL), VARDEN_INVALID_ARGUMENT,
                  "'choice/inner' is not fetchable: it was made inside cond 'choice'");
    assert_status(c, client_try(c, NULL, varden_output_op(p.inside), NULL), VARDEN_INVALID_ARGUMENT,
                  "'choice/inner' is not runnable");
    assert_values(c, p.x, 1, -2);
    assert_values(c, p.counter, 0);

    assert_int_equal(varden_output_dtype(p.inside), VARDEN_FLOAT32);
    assert_int_equal(varden_output_rank(p.inside), 2);
    assert_int_equal(varden_output_dim(p.inside, 0), -1);
    assert_int_equal(varden_output_dim(p.inside, 1), 2);
    assert_int_equal(varden_output_dim(result, 1), 2);

    client_feed(c, p.inside, VARDEN_INTS(1, 2), NULL);
    assert_status(c, client_try(c, result, NULL, NULL), VARDEN_INVALID_ARGUMENT, "is not feedable");
    assert_null(varden_relu(c->g, p.inside));
    assert_build_error(c, VARDEN_INVALID_ARGUMENT, "it was made inside cond 'choice'");
}

BODY(below_limit)
{
    out[0] = varden_less(g, in[0], PART(limit));
}

/* Each iteration sees what the one before added to the counter. */
BODY(sum_the_counter)
{
    PART(inside) = out[0] = add_on(g, "/job:worker/task:1", in[0], FLOAT(g, 1));
    varden_push_control(g, VARDEN_OPS(varden_assign_add(g, PART(counter), FLOAT(g, 1))));
    out[1] = add_on(g, "/job:ps/task:0", in[1], PART(counter));
    varden_pop(g);
}

static void a_loop_runs_across_tasks(void **state)
{
    for (unsigned flags = 0; flags <= VARDEN_REFERENCE; flags += VARDEN_REFERENCE) {
        client *c = client_of(state, "worker", 0);
        varden_graph *g = c->g;
        parts p = {.counter = variable_on(g, "/job:ps/task:1", "counter", FLOAT(g, 0), flags),
                   .limit = varden_placeholder(g, "limit", VARDEN_FLOAT32, VARDEN_NONE)};
        varden_output *results[2];
        varden_push_control(g, VARDEN_OPS(varden_assign(g, p.counter, FLOAT(g, 0))));
        varden_while_loop(g, "sum", below_limit, sum_the_counter, &p,
                          VARDEN_OUTPUTS(FLOAT(g, 0), FLOAT(g, 0)), results);
        varden_pop(g);
        const float limits[] = {0, 1, 40, 3};
        for (size_t i = 0; i < VD_COUNT(limits); i++) {
            client_feed(c, p.limit, VARDEN_NONE, &limits[i]);
            assert_values(c, results[1], limits[i] * (limits[i] + 1) / 2);
            assert_values(c, p.counter, limits[i]);
        }
        assert_status(c, client_try(c, p.inside, NULL, NULL), VARDEN_INVALID_ARGUMENT,
                      "is not fetchable: it was made inside while loop 'sum'");
    }
}

BODY(count_x)
{
    varden_push_control(g, 1, &PART(outside));
    varden_assign_add(g, PART(counter), PART(x));
    varden_pop(g);
    out[0] = PART(x);
}

BODY(inner_body)
{
    varden_output *is_early = varden_less(g, in[0], FLOAT(g, 2)), *unused;
    varden_cond(g, NULL, is_early, count_x, just_x, context, 1, &unused);
    out[0] = add_on(g, "/job:ps/task:0", in[0], FLOAT(g, 1));
}

BODY(outer_body)
{
    parts inner = *(parts *)context;
    inner.limit = in[0];
    varden_output *unused;
    varden_while_loop(g, NULL, below_limit, inner_body, &inner, VARDEN_OUTPUTS(FLOAT(g, 0)),
                      &unused);
    out[0] = add_on(g, "/job:worker/task:1", in[0], FLOAT(g, 1));
}

BODY(both_loops)
{
    varden_while_loop(g, NULL, below_limit, outer_body, context, VARDEN_OUTPUTS(FLOAT(g, 0)), out);
}

static void conds_and_loops_nest(void **state)
{
    client *c = client_of(state, "worker", 0);
    varden_graph *g = c->g;
    parts p = {.x = variable_on(g, "/job:ps/task:0", "x", FLOAT(g, 10), 0),
               .counter = variable_on(g, "/job:ps/task:1", "counter", FLOAT(g, 0), 0),
               .limit = FLOAT(g, 5)};
    p.outside = varden_assign(g, p.counter, FLOAT(g, 1000));
    varden_output *choice = varden_placeholder(g, "choice", VARDEN_BOOL, VARDEN_NONE), *result;
    varden_cond(g, NULL, choice, both_loops, just_x, &p, 1, &result);
    client_run(c, varden_global_variables_initializer(g));
    for (int taken = 0; taken < 2; taken++) {
        client_feed(c, choice, VARDEN_NONE, &(bool){taken});
        assert_values(c, result, taken ? 5 : 10);
        assert_values(c, p.counter, 1000 + taken * 10 * (0 + 1 + 2 + 2 + 2));
    }
}

BODY(an_int)
{
    out[0] = varden_scalar(g, VARDEN_INT32, 1);
}

BODY(a_pair)
{
    out[0] = FLOATS(g, 1, 2);
}

BODY(nothing)
{
}

BODY(unbalanced)
{
    varden_push_name(g, "open");
    out[0] = PART(x);
}

static void bad_callbacks_are_refused(void **state)
{
    client *c = client_of(state, "worker", 0);
    const struct {
        varden_body *first, *second;
        bool is_loop;
        const char *error;
    } cases[] = {
        {just_x, an_int, false, "Result 0 of cond 'it' is float if true, but int32 if false"},
        {just_x, nothing, false, "A callback of 'it' did not set result 0"},
        {unbalanced, just_x, false, "left a scope pushed"},
        {just_x, NULL, false, "needs two callbacks"},
        {just_x, just_x, true, "The predicate of 'it' must be a bool scalar"},
        {below_limit, a_pair, true,
         "starts as float of shape [], but the body makes it float of shape [2]"},
    };
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        parts p = {.x = FLOAT(c->g, 1), .limit = FLOAT(c->g, 2)};
        varden_output *result = p.x;
        if (cases[i].is_loop)
            varden_while_loop(c->g, "it", cases[i].first, cases[i].second, &p, 1, &p.x, &result);
        else
            varden_cond(c->g, "it", varden_less(c->g, p.x, p.limit), cases[i].first,
                        cases[i].second, &p, 1, &result);
        assert_null(result);
        assert_build_error(c, VARDEN_INVALID_ARGUMENT, cases[i].error);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_cluster_test(only_the_branch_that_is_taken_runs, JOBS),
        client_cluster_test(a_node_in_a_branch_is_not_fetchable_but_has_a_shape, JOBS),
        client_cluster_test(a_loop_runs_across_tasks, JOBS),
        client_cluster_test(conds_and_loops_nest, JOBS),
        client_cluster_test(bad_callbacks_are_refused, "worker=1"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
