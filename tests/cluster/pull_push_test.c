/* Pull and push through the C API, beside graphs on the same cluster. */
#include <math.h>

#include "common/dtype.h"
#include "tests/support/pull_push.h"

/* Just large enough to be split. */
enum { ROWS = 16411, WIDTH = 64, LARGE = ROWS * WIDTH };

static void assert_same_as_graph(pull_push *f, const float *pulled, varden_output *output)
{
    varden_tensor *fetched = client_fetch(f->c, output);
    assert_memory_equal(pulled, varden_tensor_data(fetched),
                        (size_t)varden_tensor_count(fetched) * sizeof(float));
}

static varden_output *ids_in_graph(varden_graph *g, size_t count, const int64_t *ids)
{
    return varden_constant(g, VARDEN_INT64, VARDEN_INTS((int64_t)count), ids);
}

static void whole_and_rows_agree_across_parts(void **state)
{
    pull_push *f = *state;
    varden_client *a = pull_push_client(f, test_cluster_target(f->cluster, "ps", 2));
    varden_declaration *d = floats_named(f, "w", VARDEN_INTS(ROWS, WIDTH));
    float *wanted = noise(f, LARGE, 1), *more = noise(f, LARGE, 2);
    varden_declaration_set_values(d, wanted, LARGE * sizeof(float));
    varden_parameter *w = declare_on(f, a, d);
    push_floats(f, a, w, VARDEN_NONE, more);
    for (size_t i = 0; i < LARGE; i++)
        wanted[i] += more[i];

    enum { COUNT = 500, DISTINCT = 400 };
    int64_t ids[COUNT];
    for (int i = 0; i < COUNT; i++)
        ids[i] = ROWS - 1 - i % DISTINCT * 7919 % ROWS;
    push_floats(f, a, w, COUNT, ids, more);
    for (int i = 0; i < DISTINCT * WIDTH; i++)
        wanted[ids[i / WIDTH] * WIDTH + i % WIDTH] +=
            i < (COUNT - DISTINCT) * WIDTH ? more[i] + more[i + DISTINCT * WIDTH] : more[i];
    assert_memory_equal(pull_floats(f, a, w, VARDEN_NONE), wanted, LARGE * sizeof(float));
    const float *rows = pull_floats(f, a, w, COUNT, ids);
    for (int i = 0; i < COUNT; i++)
        assert_memory_equal(rows + i * WIDTH, wanted + ids[i] * WIDTH, WIDTH * sizeof(float));
}

static void several_parameters_of_any_type_share_a_call(void **state)
{
    pull_push *f = *state;
    varden_status *status = f->c->status;
    varden_client *a = pull_push_client(f, NULL);
    varden_declaration *d =
        keep_declaration(f, varden_declaration_new_variable("counts", VARDEN_INT8, VARDEN_INTS(3)));
    varden_declaration_set_constant(d, -2);
    varden_parameter *counts = declare_on(f, a, d);
    varden_parameter *scalar = declare_on(f, a, floats_named(f, "scalar", VARDEN_NONE));
    varden_parameter *empty = declare_on(f, a, floats_named(f, "empty", VARDEN_INTS(0, 4)));
    varden_parameter *table = declare_on(f, a, table_named(f, "table", 1));
    int8_t bytes[3];
    float number, row;
    varden_item items[] = {{counts, bytes, (int8_t[]){1, 2, 3}, 3, (int64_t[]){2, 0, 2}, 3},
                           {scalar, &number, &(float){1.5f}, 4},
                           {empty},
                           {table},
                           {table, &row, &(float){7}, 4, &(int64_t){INT64_MIN}, 1}};
    assert_succeeds(f->c, varden_push(a, VD_COUNT(items), items, status));
    assert_succeeds(f->c, varden_pull(a, VD_COUNT(items), items, status));
    assert_memory_equal(bytes, ((int8_t[]){2, 0, 2}), 3);
    assert_true(number == 1.5f && row == 7);

    assert_succeeds(f->c, varden_client_assign(a, 2, items, status));
    assert_succeeds(f->c, varden_pull(a, VARDEN_ITEMS({counts, bytes, .size = 3}), status));
    assert_memory_equal(bytes, ((int8_t[]){2, -2, 3}), 3);
    assert_floats(pull_floats(f, a, scalar, VARDEN_NONE), 1.5f);
    varden_tensor *names = varden_client_list(a, status);
    assert_string_equal(client_words(f->c, names), "counts empty scalar table");
    varden_tensor_free(names);
}

static void bags_are_pooled_both_ways(void **state)
{
    pull_push *f = *state;
    varden_client *a = pull_push_client(f, NULL);
    varden_parameter *t = declare_on(f, a, table_named(f, "t", 1));
    push_floats(f, a, t, VARDEN_INTS(5, -6, 7), (float[]){1, 2, 4});
    float pooled[3];
    varden_item item = {t,
                        pooled,
                        (float[]){3, 100, 8},
                        sizeof pooled,
                        (int64_t[]){5, 7, 7, -6, 5},
                        5,
                        (int64_t[]){0, 3, 3},
                        3};
    assert_succeeds(f->c, varden_pull(a, 1, &item, f->c->status));
    assert_floats(pooled, 9, 0, 3);
    item.mean = true;
    assert_succeeds(f->c, varden_pull(a, 1, &item, f->c->status));
    assert_floats(pooled, 3, 0, 1.5f);
    assert_succeeds(f->c, varden_push(a, 1, &item, f->c->status));
    assert_floats(pull_floats(f, a, t, VARDEN_INTS(5, -6, 7)), 1 + 1 + 4, 2 + 4, 4 + 2);
}

static void halves_travel_rounded_and_are_kept_as_floats(void **state)
{
    enum { COUNT = 200001 };
    pull_push *f = *state;
    varden_client *exact = pull_push_client(f, NULL);
    const float *values = noise(f, COUNT, 1);
    for (int k = 0; k < 2; k++) {
        vd_dtype type = k ? VD_BF16 : VD_F16;
        varden_client_options_set_wire_type(f->options, (varden_dtype)type);
        varden_client *narrow = pull_push_client(f, NULL);
        varden_declaration *d = floats_named(f, vd_dtype_name(type), VARDEN_INTS(COUNT));
        varden_declaration_set_values(d, values, COUNT * sizeof(float));
        varden_parameter *p = declare_on(f, narrow, d);
        const float *pulled = pull_floats(f, narrow, p, VARDEN_NONE);
        push_floats(f, narrow, p, VARDEN_NONE, values);
        const float *kept = pull_floats(f, exact, declare_on(f, exact, d), VARDEN_NONE);
        for (size_t i = 0; i < COUNT; i++) {
            float rounded = k ? vd_bf16_to_f32(vd_f32_to_bf16(values[i]))
                              : vd_f16_to_f32(vd_f32_to_f16(values[i]));
            assert_true(pulled[i] == rounded && kept[i] == values[i] + rounded);
        }
    }
}

static void a_declaration_is_idempotent_and_a_conflict_shows_both(void **state)
{
    pull_push *f = *state;
    varden_status *status = f->c->status;
    varden_client *a = pull_push_client(f, NULL), *b = pull_push_client(f, NULL);
    varden_declaration *d = floats_named(f, "w", VARDEN_INTS(2));
    varden_declaration_set_values(d, (float[]){1, 2}, 8);
    varden_declaration_set_sgd(d, 0.5);
    push_floats(f, a, declare_on(f, a, d), VARDEN_NONE, (float[]){2, 2});
    varden_declaration_set_values(d, (float[]){8, 9}, 8);
    assert_floats(pull_floats(f, b, declare_on(f, b, d), VARDEN_NONE), 0, 1);

    varden_declaration_set_sgd(d, 0.1);
    assert_null(varden_declare(b, d, status));
    assert_status(f->c, varden_status_code(status), VARDEN_FAILED_PRECONDITION,
                  "'w' cannot be declared as a variable of float [2], initializer given, optimizer "
                  "sgd(rate=0.1): it exists as a variable of float [2], initializer given, "
                  "optimizer sgd(rate=0.5)");
    assert_null(varden_declare(b, table_named(f, "w", 2), status));
    assert_message(f->c, "as a table of float [2] in 24 shards");

    /* Whoever finds it pushes through the optimizer that was declared. */
    varden_client *c = pull_push_client(f, NULL);
    varden_item item = {varden_client_find(c, "w", status), .from = (float[]){1, 1}, .size = 8};
    assert_succeeds(f->c, varden_push(c, 1, &item, status));
    item.rate = &(double){2};
    assert_succeeds(f->c, varden_push(c, 1, &item, status));
    assert_floats(pull_floats(f, c, item.parameter, VARDEN_NONE), -2.5f, -1.5f);
}

static void declared_values_are_those_that_a_graph_gives(void **state)
{
    pull_push *f = *state;
    varden_client *a = pull_push_client(f, NULL);
    varden_declaration *large = floats_named(f, "large", VARDEN_INTS(ROWS, WIDTH)),
                       *small = floats_named(f, "small", VARDEN_INTS(3, 3, 2, 5)),
                       *table = table_named(f, "table", 6),
                       *cut = floats_named(f, "cut", VARDEN_INTS(99));
    varden_declaration_set_normal(large, 0.3, 0.7);
    varden_declaration_set_he(small);
    varden_declaration_set_glorot(table);
    varden_declaration_set_truncated_normal(cut, 0.3, 0.7);
    const int64_t ids[] = {0, -1, INT64_MAX, 42};

    client_clear(f->c);
    f->c->target = "";
    varden_session_options_set_seed(f->c->options, 1);
    varden_graph *g = f->c->g;
    varden_output *outputs[] = {
        varden_variable(g, "large", VARDEN_FLOAT32, VARDEN_INTS(ROWS, WIDTH),
                        varden_init_normal(g, 0.3, 0.7), 0),
        varden_variable(g, "small", VARDEN_FLOAT32, VARDEN_INTS(3, 3, 2, 5), varden_init_he(g), 0),
        varden_table_lookup(g, varden_table(g, "table", 6, varden_init_glorot(g), NULL, 0),
                            ids_in_graph(g, 4, ids)),
        varden_variable(g, "cut", VARDEN_FLOAT32, VARDEN_INTS(99),
                        varden_init_truncated_normal(g, 0.3, 0.7), 0)};
    client_run(f->c, varden_global_variables_initializer(g));
    assert_same_as_graph(f, pull_floats(f, a, declare_on(f, a, large), VARDEN_NONE), outputs[0]);
    assert_same_as_graph(f, pull_floats(f, a, declare_on(f, a, small), VARDEN_NONE), outputs[1]);
    assert_same_as_graph(f, pull_floats(f, a, declare_on(f, a, table), 4, ids), outputs[2]);
    assert_same_as_graph(f, pull_floats(f, a, declare_on(f, a, cut), VARDEN_NONE), outputs[3]);
}

static void clients_see_what_graphs_have_made(void **state)
{
    pull_push *f = *state;
    varden_graph *g = f->c->g;
    varden_status *status = f->c->status;
    varden_place_variables(g, "ps", VARDEN_ROUND_ROBIN);
    varden_initializer *random = varden_init_uniform(g, -1, 1);
    const char *names[] = {"old", "new", "split", "whole"};
    const unsigned flags[] = {VARDEN_REFERENCE, 0, 0, VARDEN_WHOLE};
    varden_output *variables[4];
    for (int i = 0; i < 4; i++)
        variables[i] = varden_variable(g, names[i], VARDEN_FLOAT32,
                                       VARDEN_INTS(i < 2 ? 2 : ROWS, WIDTH), random, flags[i]);
    varden_output *table = varden_table(g, "table", 3, random, NULL, 0);
    assert_succeeds(f->c, varden_session_initialize(client_session(f->c), NULL, status));

    varden_client *a = pull_push_client(f, NULL);
    const float *gradient = noise(f, LARGE, 1);
    for (int i = 0; i < 4; i++) {
        varden_parameter *p = varden_client_find(a, names[i], status);
        assert_non_null(p);
        float *wanted = pull_floats(f, a, p, VARDEN_NONE);
        assert_same_as_graph(f, wanted, variables[i]);
        push_floats(f, a, p, VARDEN_NONE, gradient);
        for (size_t k = 0; k < floats_in(p, VARDEN_NONE); k++)
            wanted[k] += gradient[k];
        assert_same_as_graph(f, wanted, variables[i]);
    }
    varden_parameter *t = varden_client_find(a, "table", status);
    push_floats(f, a, t, VARDEN_INTS(9), gradient);
    assert_values(f->c, varden_table_size(g, table), 1);
    assert_same_as_graph(f, pull_floats(f, a, t, VARDEN_INTS(9, 10)),
                         varden_table_lookup(g, table, ids_in_graph(g, VARDEN_INTS(9, 10))));

    assert_null(varden_declare(a, floats_named(f, "new", VARDEN_INTS(3)), status));
    assert_message(f->c, "float [3], initializer constant(0), optimizer add: it exists as a "
                         "variable of float [2,64]");
    varden_parameter *adopted = declare_on(f, a, floats_named(f, "old", VARDEN_INTS(2, WIDTH)));
    assert_same_as_graph(f, pull_floats(f, a, adopted, VARDEN_NONE), variables[0]);
    assert_null(varden_client_find(a, "absent", status));
    assert_status(f->c, varden_status_code(status), VARDEN_NOT_FOUND, "'absent'");
}

/* One step is taken by a push and the next by a graph, on the same slots. A second variable takes
 * both by pushes. */
static void graphs_go_on_from_what_clients_have_made(void **state)
{
    pull_push *f = *state;
    varden_client *a = pull_push_client(f, NULL);
    const float *gradient = noise(f, LARGE, 1);
    varden_parameter *parameters[2];
    for (int i = 0; i < 2; i++) {
        varden_declaration *d = floats_named(f, i ? "twin" : "w", VARDEN_INTS(ROWS, WIDTH));
        varden_declaration_set_momentum(d, 0.5, 0.75);
        push_floats(f, a, parameters[i] = declare_on(f, a, d), VARDEN_NONE, gradient);
    }
    push_floats(f, a, parameters[1], VARDEN_NONE, gradient);

    varden_graph *g = f->c->g;
    varden_place_variables(g, "ps", VARDEN_BY_NAME);
    varden_output *w = varden_variable(g, "w", VARDEN_FLOAT32, VARDEN_INTS(ROWS, WIDTH),
                                       varden_init_constant(g, 9), 0);
    varden_output *given = varden_placeholder(g, "given", VARDEN_FLOAT32, VARDEN_INTS(ROWS, WIDTH));
    varden_op *step =
        varden_apply_gradients(g, varden_momentum(g, FLOAT(g, 0.5), 0.75), 1, &w, &given);
    bool ran;
    assert_succeeds(f->c, varden_session_initialize(client_session(f->c), &ran, f->c->status));
    assert_false(ran);
    client_feed(f->c, given, VARDEN_INTS(ROWS, WIDTH), gradient);
    client_run(f->c, step);
    assert_memory_equal(pull_floats(f, a, parameters[0], VARDEN_NONE),
                        pull_floats(f, a, parameters[1], VARDEN_NONE), LARGE * sizeof(float));
}

typedef enum { ADAGRAD, ADAM, FTRL, OPTIMIZERS } optimizer;

static void set_optimizer(varden_declaration *d, optimizer kind)
{
    if (kind == ADAGRAD)
        varden_declaration_set_adagrad(d, 0.1, 0.2, 0.01);
    else if (kind == ADAM)
        varden_declaration_set_adam(d, 0.1, 0.8, 0.9, 1e-3);
    else
        varden_declaration_set_ftrl(d, 0.1, 0.2, 0.05, 0.3);
}

static double after_updates(optimizer kind, double x, const float *gradients, int count)
{
    double first = kind == ADAM ? 0 : 0.2, second = 0;
    for (int t = 1; t <= count; t++) {
        double g = gradients[t - 1], before = first;
        first = kind == ADAM ? 0.8 * first + 0.2 * g : first + g * g;
        if (kind == ADAGRAD) {
            x -= 0.1 * g / (sqrt(first) + 0.01);
        } else if (kind == ADAM) {
            second = 0.9 * second + 0.1 * g * g;
            x -= 0.1 * sqrt(1 - pow(0.9, t)) / (1 - pow(0.8, t)) * first / (sqrt(second) + 1e-3);
        } else {
            second += g - (sqrt(first) - sqrt(before)) / 0.1 * x;
            x = fabs(second) > 0.05 ? (copysign(0.05, second) - second) / (sqrt(first) / 0.1 + 0.6)
                                    : 0;
        }
    }
    return x;
}

/* Three updates on two ps, a checkpoint, and two more on three. */
static void optimizers_follow_their_formulas_across_a_restore(void **state)
{
    pull_push *f = *state;
    const float *gradients = noise(f, 5, 1);
    const char *prefix = test_folder_file(f->folder, "model");
    for (int half = 0; half < 2; half++) {
        pull_push_start(f, half ? "ps=3" : "ps=2", false);
        varden_client *a = pull_push_client(f, NULL);
        varden_parameter *parameters[2 * OPTIMIZERS];
        for (int i = 0; i < 2 * OPTIMIZERS; i++) {
            const char *name = vd_arena_format(f->folder->arena, "p%d", i);
            varden_declaration *d =
                i % 2 ? table_named(f, name, 1) : floats_named(f, name, VARDEN_INTS(ROWS * WIDTH));
            varden_declaration_set_constant(d, 0.5);
            set_optimizer(d, (optimizer)(i / 2));
            parameters[i] = declare_on(f, a, d);
        }
        if (half) {
            assert_status(
                f->c, varden_client_restore(a, test_folder_file(f->folder, "absent"), f->c->status),
                VARDEN_NOT_FOUND, "absent");
            assert_succeeds(f->c, varden_client_restore(a, prefix, f->c->status));
            assert_int_equal(varden_client_step(a), 3);
        }
        int end = half ? 5 : 3;
        for (int t = 3 * half; t < end; t++) {
            for (int i = 0; i < 2 * OPTIMIZERS; i++)
                push_floats(f, a, parameters[i], VARDEN_INTS(777777), &gradients[t]);
            assert_succeeds(f->c, varden_client_end_step(a, f->c->status));
        }
        for (int i = 0; i < 2 * OPTIMIZERS; i++) {
            const float *rows = pull_floats(f, a, parameters[i], VARDEN_INTS(777777, 1));
            assert_near(rows[0], after_updates((optimizer)(i / 2), 0.5, gradients, end), 1e-5);
            assert_true(rows[1] == 0.5f);
        }
        assert_succeeds(f->c, varden_client_save(a, prefix, f->c->status));
    }
}

static void misuse_is_refused_and_changes_nothing(void **state)
{
    pull_push *f = *state;
    varden_status *status = f->c->status;
    varden_client *a = pull_push_client(f, NULL), *b = pull_push_client(f, NULL);
    varden_parameter *w = declare_on(f, a, floats_named(f, "w", VARDEN_INTS(2)));
    varden_parameter *s = declare_on(f, a, floats_named(f, "s", VARDEN_NONE));
    varden_parameter *t = declare_on(f, a, table_named(f, "t", 2));
    const float x[] = {1, 1};
    const int64_t ids[] = {0, 2};
    const struct {
        varden_item item;
        const char *text;
    } cases[] = {
        {{w, NULL, x, 4}, "have 4 bytes, but should be 2 rows of 1 float"},
        {{w, NULL, NULL, 8}, "has no `from`"},
        {{w, NULL, x, 8, ids, 2}, "Row 2 is out of range: 'w' has 2 rows"},
        {{w, NULL, x, 8, NULL, 2}, "are NULL"},
        {{s, NULL, x, 4, ids, 1}, "'s' is a scalar"},
        {{t, NULL, x, 8}, "'t' is a table, and needs ids"},
        {{t, NULL, x, 8, ids, 2, ids + 1, 1}, "must start at 0"},
        {{w, NULL, x, 8, ids, 1, ids, 2}, "past the 1 ids"},
        {{w, NULL, x, 8, .rate = &(double){NAN}}, "at least 0 and finite"},
        {{NULL}, "parameter is NULL"},
    };
    for (size_t i = 0; i < VD_COUNT(cases); i++)
        assert_status(f->c, varden_push(a, VARDEN_ITEMS({s, NULL, x, 4}, cases[i].item), status),
                      VARDEN_INVALID_ARGUMENT, cases[i].text);
    assert_floats(pull_floats(f, a, s, VARDEN_NONE), 0);
    assert_status(f->c, varden_push(b, VARDEN_ITEMS({s, NULL, x, 4}), status),
                  VARDEN_INVALID_ARGUMENT, "another client's");

    varden_declaration *d[] = {
        floats_named(f, "", VARDEN_NONE),
        floats_named(f, "x", VARDEN_INTS(-1)),
        table_named(f, "x", 0),
        floats_named(f, "x", VARDEN_INTS(3)),
        floats_named(f, "x", VARDEN_NONE),
        floats_named(f, "x", VARDEN_NONE),
        floats_named(f, "x", VARDEN_NONE),
        keep_declaration(f, varden_declaration_new_variable("x", VARDEN_INT32, VARDEN_NONE))};
    varden_declaration_set_values(d[3], x, sizeof x);
    varden_declaration_set_capacity(d[4], 10);
    varden_declaration_set_adam(d[5], 0.1, 1, 0.9, 1e-8);
    varden_declaration_set_uniform(d[6], 1, 0);
    varden_declaration_set_sgd(d[7], 1);
    const char *texts[] = {"needs a name",     "Parameter 'x'",        "1 to 65536 float32",
                           "is given 8 bytes", "only a table",         "beta1 of adam",
                           "uniform(1, 0)",    "needs a floating type"};
    for (size_t i = 0; i < VD_COUNT(d); i++) {
        assert_null(varden_declare(a, d[i], status));
        assert_status(f->c, varden_status_code(status), VARDEN_INVALID_ARGUMENT, texts[i]);
    }
    assert_null(varden_client_new("localhost:1", NULL, status));
    assert_message(f->c, "grpc://HOST:PORT");
    varden_client_options_set_mode(f->options, VARDEN_SYNC, 2, 2);
    assert_null(varden_client_new(f->c->target, f->options, status));
    assert_message(f->c, "no replica 2 of 2");
}

static void a_declared_table_admits_and_forgets_rows(void **state)
{
    pull_push *f = *state;
    varden_client *a = pull_push_client(f, NULL);
    varden_declaration *d = table_named(f, "t", 1);
    varden_declaration_set_shards(d, 1);
    varden_declaration_set_admission(d, 2);
    varden_declaration_set_max_age(d, 3);
    varden_parameter *t = declare_on(f, a, d);
    assert_string_equal(varden_parameter_name(t), "t");
    assert_int_equal(varden_parameter_dtype(t), VARDEN_FLOAT32);
    for (int step = 0; step < 8; step++) {
        push_floats(f, a, t, VARDEN_INTS(step < 2 ? 1 : 2), &(float){1});
        assert_succeeds(f->c, varden_client_end_step(a, f->c->status));
        if (step < 3)
            assert_floats(pull_floats(f, a, t, VARDEN_INTS(1)), step > 0);
    }
    assert_floats(pull_floats(f, a, t, VARDEN_INTS(1, 2)), 0, 5);
}

static void a_lone_server_needs_no_ps_job(void **state)
{
    pull_push *f = *state;
    varden_server *server = varden_server_start(NULL, f->c->status);
    varden_client *a = pull_push_client(f, varden_server_target(server));
    varden_parameter *w = declare_on(f, a, floats_named(f, "w", VARDEN_NONE));
    push_floats(f, a, w, VARDEN_NONE, &(float){3});
    assert_floats(pull_floats(f, a, w, VARDEN_NONE), 3);
    varden_server_free(server);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        pull_push_test(whole_and_rows_agree_across_parts, "ps=3"),
        pull_push_test(several_parameters_of_any_type_share_a_call, "ps=2"),
        pull_push_test(bags_are_pooled_both_ways, "ps=2"),
        pull_push_test(halves_travel_rounded_and_are_kept_as_floats, "ps=1"),
        pull_push_test(a_declaration_is_idempotent_and_a_conflict_shows_both, "ps=2"),
        pull_push_test(declared_values_are_those_that_a_graph_gives, "ps=2"),
        pull_push_test(clients_see_what_graphs_have_made, "ps=2"),
        pull_push_test(graphs_go_on_from_what_clients_have_made, "ps=2"),
        pull_push_test(optimizers_follow_their_formulas_across_a_restore, NULL),
        pull_push_test(misuse_is_refused_and_changes_nothing, "ps=1"),
        pull_push_test(a_declared_table_admits_and_forgets_rows, "ps=1"),
        pull_push_test(a_lone_server_needs_no_ps_job, NULL),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
