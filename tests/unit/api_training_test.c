/* Initializers, optimizers, averages, dropout and rate decay, against their formulas. */
#include <math.h>

#include "api/builder.h"
#include "tests/support/client.h"

typedef struct {
    double mean, deviation, least, most;
} summary;

static summary summarize(client *c, varden_output *output)
{
    const varden_tensor *values = client_fetch(c, output);
    double count = (double)varden_tensor_count(values), squares = 0;
    summary s = {0, 0, INFINITY, -INFINITY};
    for (int64_t i = 0; i < varden_tensor_count(values); i++) {
        double x = tensor_element(values, i);
        s = (summary){s.mean + x / count, 0, fmin(s.least, x), fmax(s.most, x)};
        squares += x * x / count;
    }
    s.deviation = sqrt(fmax(0, squares - s.mean * s.mean));
    return s;
}

static void initializers_have_their_distributions(void **state)
{
    client *c = *state;
    varden_graph *g = c->g;
    const double fan_in = 5 * 5 * 20, fan_out = 5 * 5 * 60, cut = 0.8796256610;
    const struct {
        varden_initializer *initializer;
        double mean, deviation, reach;
    } cases[] = {
        {varden_init_zeros(g), 0, 0, 0},
        {varden_init_constant(g, 0.5), 0.5, 0, 0},
        {varden_init_uniform(g, 1, 4), 2.5, sqrt(0.75), 1.5},
        {varden_init_normal(g, -1, 3), -1, 3, 18},
        {varden_init_truncated_normal(g, 1, 0.5), 1, 0.5 * cut, 1},
        {varden_init_glorot(g), 0, sqrt(2 / (fan_in + fan_out)), sqrt(6 / (fan_in + fan_out))},
        {varden_init_he(g), 0, sqrt(2 / fan_in), 2 * sqrt(2 / fan_in) / cut},
    };
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        varden_output *v = varden_variable(g, vd_arena_format(c->arena, "v%zu", i), VARDEN_FLOAT32,
                                           VARDEN_INTS(5, 5, 20, 60), cases[i].initializer, 0);
        client_run(c, varden_variable_initializer(g, v));
        summary s = summarize(c, v);
        assert_near(s.mean, cases[i].mean, 0.03 * cases[i].deviation + 1e-5);
        assert_near(s.deviation, cases[i].deviation, 0.02 * cases[i].deviation + 1e-5);
        assert_true(fmax(s.most - cases[i].mean, cases[i].mean - s.least) <= cases[i].reach + 1e-6);
    }
}

/* The digest of the variable `name`, made after `others` other variables. */
static const char *digest_of(client *c, uint64_t seed, const char *name, int others, unsigned flags)
{
    client_clear(c);
    varden_session_options_set_seed(c->options, seed);
    varden_output *v = NULL;
    for (int i = others; i >= 0; i--)
        v = varden_variable(c->g, i ? vd_arena_format(c->arena, "other%d", i) : name,
                            VARDEN_FLOAT32, VARDEN_INTS(3, 4), varden_init_glorot(c->g), flags);
    client_run(c, varden_global_variables_initializer(c->g));
    char *digest = vd_arena_alloc(c->arena, VARDEN_DIGEST_SIZE, 1);
    assert_succeeds(c, varden_digest(c->session, 1, &v, digest, c->status));
    assert_int_equal(strlen(digest), 32);
    return digest;
}

static void random_values_depend_on_the_seed_and_not_on_the_graph(void **state)
{
    const char *digest = digest_of(*state, 1, "w", 0, 0);
    assert_string_equal(digest_of(*state, 1, "w", 3, VARDEN_REFERENCE), digest);
    assert_string_not_equal(digest_of(*state, 2, "w", 0, 0), digest);
}

static void a_digest_covers_names_types_shapes_and_values_but_not_order(void **state)
{
    client *c = *state;
    const struct {
        const char *name;
        varden_dtype dtype;
        int64_t rows, columns;
        double value;
    } cases[] = {{"a", VARDEN_FLOAT32, 2, 3, 0},
                 {"z", VARDEN_FLOAT32, 2, 3, 0},
                 {"a", VARDEN_INT32, 2, 3, 0},
                 {"a", VARDEN_FLOAT32, 3, 2, 0},
                 {"a", VARDEN_FLOAT32, 2, 3, 1}};
    char digests[VD_COUNT(cases)][VARDEN_DIGEST_SIZE], reversed[VARDEN_DIGEST_SIZE];
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        client_clear(c);
        varden_output *v = varden_variable(c->g, cases[i].name, cases[i].dtype,
                                           VARDEN_INTS(cases[i].rows, cases[i].columns),
                                           varden_init_constant(c->g, cases[i].value), 0);
        varden_output *text = varden_variable_from(
            c->g, "m", varden_constant(c->g, VARDEN_STRING, VARDEN_NONE, (const char *[]){"x"}), 0);
        client_run(c, varden_global_variables_initializer(c->g));
        assert_succeeds(c, varden_digest(c->session, VARDEN_NONE, digests[i], c->status));
        assert_succeeds(c, varden_digest(c->session, VARDEN_OUTPUTS(text, v), reversed, c->status));
        assert_string_equal(reversed, digests[i]);
        for (size_t k = 0; k < i; k++)
            assert_string_not_equal(digests[k], digests[i]);
    }
    assert_status(c, varden_digest(c->session, VARDEN_OUTPUTS(FLOAT(c->g, 1)), reversed, c->status),
                  VARDEN_INVALID_ARGUMENT, "is not a variable");
}

enum { SGD, MOMENTUM, ADAGRAD, ADAM, KINDS };
static const double RATE = 0.125;

static varden_optimizer *optimizer_of(varden_graph *g, int kind)
{
    varden_output *rate = FLOAT(g, RATE);
    if (kind == ADAM)
        return varden_adam(g, rate, 0.75, 0.875, 0.25);
    if (kind == ADAGRAD)
        return varden_adagrad(g, rate, 0.5);
    return kind == MOMENTUM ? varden_momentum(g, rate, 0.5) : varden_sgd(g, rate);
}

/* Where `w` is after some steps down the slope of `times` * w * w / 2. */
static double descended(int kind, double w, double times, int steps)
{
    double first = kind == ADAGRAD ? 0.5 : 0, second = 0;
    for (int t = 1; t <= steps; t++) {
        double slope = times * w;
        if (kind == MOMENTUM) {
            slope = first = 0.5 * first + slope;
        } else if (kind == ADAGRAD) {
            first += slope * slope;
            slope /= sqrt(first);
        } else if (kind == ADAM) {
            first += 0.25 * (slope - first);
            second += 0.125 * (slope * slope - second);
            slope = first / (sqrt(second) + 0.25) * sqrt(1 - pow(0.875, t)) / (1 - pow(0.75, t));
        }
        w -= RATE * slope;
    }
    return w;
}

static bool has_op(const varden_graph *g, const char *part)
{
    for (size_t n = 0; n < g->ops.count; n++)
        if (strstr(varden_op_type(g->ops.items[n]), part))
            return true;
    return false;
}

typedef enum { ALONE, SYNC, ASYNC, WAYS } way;

static void check_optimizer(client *c, int kind, unsigned flags, way by)
{
    enum { STEPS = 3 };
    client_clear(c);
    varden_graph *g = c->g;
    varden_output *dense = varden_variable_from(g, "dense", FLOATS(g, 1, -2), flags);
    varden_output *table = varden_variable_from(g, "table", FLOATS(g, 3, 4, 5), flags);
    varden_output *rows = varden_gather(g, table, VD_INT32S(g, 2, 0, 2));
    varden_output *loss = varden_add(g, varden_l2_loss(g, dense), varden_l2_loss(g, rows));
    varden_output *unused = varden_variable_from(g, "unused", FLOAT(g, 7), flags);
    if (by == ALONE) {
        varden_op *step = varden_minimize(g, optimizer_of(g, kind), loss, VARDEN_NONE);
        client_run(c, varden_global_variables_initializer(g));
        for (int i = 0; i < STEPS; i++)
            client_run(c, step);
    } else {
        varden_trainer *trainer =
            varden_train(g, by == SYNC ? VARDEN_SYNC : VARDEN_ASYNC, 2, STEPS);
        varden_trainer_minimize(trainer, optimizer_of(g, kind), loss, VARDEN_NONE);
        assert_succeeds(c, varden_trainer_join(trainer, client_session(c), 0, 1, c->status));
        int64_t step;
        for (int replica; varden_trainer_next(trainer, &step, &replica, c->status);)
            assert_succeeds(
                c, varden_trainer_run(trainer, VARDEN_NONE, NULL, VARDEN_NONE, NULL, c->status));
        assert_values(c, varden_find_output(g, "global_step"), STEPS);
    }
    assert_values(c, dense, descended(kind, 1, 1, STEPS), descended(kind, -2, 1, STEPS));
    assert_values(c, table, descended(kind, 3, 1, STEPS), 4, descended(kind, 5, 2, STEPS));
    assert_values(c, unused, 7);
    assert_int_equal(has_op(g, kind == SGD ? "ScatterSub" : "SparseApply"),
                     by != SYNC && kind != ADAM);
}

static void optimizers_follow_their_formulas(void **state)
{
    for (int kind = 0; kind < KINDS; kind++) {
        for (way by = ALONE; by < WAYS; by++) {
            check_optimizer(*state, kind, 0, by);
            check_optimizer(*state, kind, VARDEN_REFERENCE, by);
        }
    }
}

static void updates_wait_for_every_gradient(void **state)
{
    client *c = *state;
    varden_graph *g = c->g;
    varden_output *a = varden_variable_from(g, "a", FLOAT(g, 2), 0);
    varden_output *b = varden_variable_from(g, "b", FLOAT(g, 5), 0);
    varden_optimizer *sgd = varden_sgd(g, FLOAT(g, 1));
    varden_op *swap =
        varden_apply_gradients(g, sgd, 2, (varden_output *[]){a, b}, (varden_output *[]){b, a});
    varden_op *init = varden_global_variables_initializer(g);
    for (int i = 0; i < 20; i++) {
        varden_tensor *before;
        client_run(c, init);
        assert_succeeds(c, client_try(c, a, swap, &before));
        assert_true(tensor_element(before, 0) == 2);
        assert_values(c, a, -3);
        assert_values(c, b, 3);
    }
}

static void each_optimizer_has_its_own_slots(void **state)
{
    client *c = *state;
    varden_output *w = varden_variable_from(c->g, "w", FLOAT(c->g, 1), 0), *const * all;
    varden_optimizer *first = optimizer_of(c->g, ADAM);
    varden_minimize(c->g, first, w, VARDEN_NONE);
    varden_minimize(c->g, first, w, VARDEN_NONE);
    varden_minimize(c->g, optimizer_of(c->g, ADAM), w, VARDEN_NONE);
    size_t count = varden_collection(c->g, VARDEN_GLOBAL_VARIABLES, NULL, &all);
    assert_string_equal(client_names(c, count, all),
                        "w Adam/step w/Adam w/Adam_1 Adam2/step w/Adam2 w/Adam2_1");
}

static void an_average_starts_at_its_variable_and_follows_it(void **state)
{
    client *c = *state;
    varden_output *w = varden_variable_from(c->g, "w", FLOATS(c->g, 4, 8), 0);
    varden_push_control(c->g, VARDEN_OPS(varden_assign(c->g, w, FLOATS(c->g, 0, 16))));
    varden_op *update = varden_update_averages(c->g, 0.75, VARDEN_NONE);
    varden_pop(c->g);
    varden_output *average = varden_moving_average(c->g, w);
    assert_string_equal(varden_output_name(average), "w/ExponentialMovingAverage");
    client_run(c, varden_global_variables_initializer(c->g));
    assert_values(c, average, 4, 8);
    client_run(c, update);
    assert_values(c, average, 3, 10);
}

static void a_trainer_keeps_averages_of_the_updated_values(void **state)
{
    client *c = *state;
    for (varden_mode mode = VARDEN_SYNC; mode <= VARDEN_ASYNC; mode++) {
        client_clear(c);
        varden_output *w = varden_variable_from(c->g, "w", FLOAT(c->g, 10), 0);
        varden_trainer *trainer = varden_train(c->g, mode, 1, 2);
        varden_trainer_keep_averages(trainer, 0.15);
        varden_trainer_minimize(trainer, varden_sgd(c->g, FLOAT(c->g, 1)), w, VARDEN_NONE);
        assert_succeeds(c, varden_trainer_join(trainer, client_session(c), 0, 1, c->status));
        for (int i = 0; i < 2; i++)
            assert_succeeds(
                c, varden_trainer_run(trainer, VARDEN_NONE, NULL, VARDEN_NONE, NULL, c->status));
        assert_values(c, varden_moving_average(c->g, w), 0.15 * (0.1 * 10 + 0.9 * 9) + 0.85 * 8);
        assert_status(c,
                      varden_trainer_run(trainer, VARDEN_NONE, NULL, VARDEN_NONE, NULL, c->status),
                      VARDEN_OUT_OF_RANGE, "Training is over");
    }
}

static void a_trainer_says_what_was_left_out(void **state)
{
    client *c = *state;
    varden_output *w = varden_variable_from(c->g, "w", FLOAT(c->g, 1), 0);
    varden_trainer *trainer = varden_train(c->g, VARDEN_SYNC, 2, 1);
    assert_status(c, varden_trainer_join(trainer, client_session(c), 0, 1, c->status),
                  VARDEN_FAILED_PRECONDITION, "varden_trainer_minimize has not been called");
    varden_trainer_minimize(trainer, optimizer_of(c->g, SGD), w, VARDEN_NONE);
    assert_false(varden_trainer_next(trainer, &(int64_t){0}, &(int){0}, c->status));
    assert_message(c, "call varden_trainer_join");
    assert_status(c, varden_trainer_join(trainer, c->session, 0, 3, c->status),
                  VARDEN_INVALID_ARGUMENT, "each needs one of the 2 replicas");
    varden_trainer_keep_averages(trainer, 0.5);
    assert_build_error(c, VARDEN_FAILED_PRECONDITION, "cannot be called after");
}

static void dropout_is_a_function_of_seed_step_and_replica(void **state)
{
    client *c = *state;
    varden_graph *g = c->g;
    varden_output *ones = VD_CALL(g, "Fill", VD_INT32S(g, 10000), FLOAT(g, 1));
    const int64_t keys[][3] = {{1, 5, 0}, {1, 5, 0}, {2, 5, 0}, {1, 6, 0}, {1, 5, 1}};
    varden_output *first = NULL;
    for (size_t i = 0; i < VD_COUNT(keys); i++) {
        varden_output *y = varden_dropout(g, ones, 0.2, (uint64_t)keys[i][0],
                                          vd_int64(g, keys[i][1]), vd_int64(g, keys[i][2]));
        first = first ? first : y;
        summary s = summarize(c, y);
        assert_true(s.least == 0 && s.most == 1.25);
        assert_near(s.mean, 1, 0.02);
        varden_output *same = varden_cast(g, varden_equal(g, y, first), VARDEN_FLOAT32);
        assert_near(client_number(c, varden_mean(g, same, VARDEN_NONE)), i < 2 ? 1 : 0.68,
                    i < 2 ? 0 : 0.02);
    }
}

static void a_rate_decays_smoothly_or_in_stairs(void **state)
{
    client *c = *state;
    varden_output *step = vd_int64(c->g, 250);
    assert_values(c, varden_exponential_decay(c->g, 8, step, 100, 0.25, false), 0.25);
    assert_values(c, varden_exponential_decay(c->g, 8, step, 100, 0.25, true), 0.5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(initializers_have_their_distributions),
        client_test(random_values_depend_on_the_seed_and_not_on_the_graph),
        client_test(a_digest_covers_names_types_shapes_and_values_but_not_order),
        client_test(optimizers_follow_their_formulas),
        client_test(updates_wait_for_every_gradient),
        client_test(each_optimizer_has_its_own_slots),
        client_test(an_average_starts_at_its_variable_and_follows_it),
        client_test(a_trainer_keeps_averages_of_the_updated_values),
        client_test(a_trainer_says_what_was_left_out),
        client_test(dropout_is_a_function_of_seed_step_and_replica),
        client_test(a_rate_decays_smoothly_or_in_stairs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
