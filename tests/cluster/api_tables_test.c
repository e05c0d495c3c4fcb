#include <string.h>

#include "tests/support/client_cluster.h"
#include "tests/support/folder.h"
#include "tests/support/op_spec.h"
#include "tests/support/samples.h"

#define IDS(g, ...)                                                                                \
    varden_constant(g, VARDEN_INT64,                                                               \
                    VARDEN_INTS(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)),               \
                    (int64_t[]){__VA_ARGS__})

static void initialize(client *c)
{
    client_run(c, varden_global_variables_initializer(c->g));
}

static varden_output *zeros_table(varden_graph *g, int64_t width, varden_table_options *options)
{
    return varden_table(g, "t", width, varden_init_zeros(g), options, 0);
}

/* An op that adds `amounts` to the rows of `ids`. */
static varden_op *add_rows(varden_graph *g, varden_output *table, varden_output *ids,
                           varden_output *amounts)
{
    varden_output *rows = varden_table_lookup(g, table, ids);
    return varden_minimize(g, varden_sgd(g, FLOAT(g, -1)), varden_mul(g, rows, amounts), 1, &table);
}

/* Its rows 1, 2 and -3 are (1, 10), (2, 20) and (4, 40). */
static varden_output *known_table(client *c)
{
    varden_output *table = zeros_table(c->g, 2, NULL);
    initialize(c);
    client_run(
        c, add_rows(c->g, table, IDS(c->g, 1, 2, -3),
                    varden_reshape(c->g, FLOATS(c->g, 1, 10, 2, 20, 4, 40), VARDEN_INTS(3, 2))));
    return table;
}

static void initial_rows_depend_on_name_and_id_alone(void **state)
{
    client *c = *state;
    const int64_t ids[] = {INT64_MIN, 0, INT64_MAX, 0};
    float first[4 * 64];
    for (int run = 0; run < 3; run++) {
        varden_graph *g = c->g;
        varden_table_options *options = varden_table_defaults(g);
        varden_table_options_set_shards(options, 5 * run);
        varden_output *table =
            varden_table(g, run < 2 ? "a" : "b", 64, varden_init_uniform(g, 2, 3), options, 0);
        varden_output *rows =
            varden_gather(g, table, varden_constant(g, VARDEN_INT64, VARDEN_INTS(2, 2), ids));
        assert_int_equal(varden_output_rank(rows), 3);
        initialize(c);
        const float *values = varden_tensor_data(client_fetch(c, rows));
        for (size_t i = 0; i < VD_COUNT(first); i++)
            assert_near(values[i], 2.5, 0.5);
        assert_memory_equal(values + 64, values + 192, 64 * sizeof(float));
        assert_memory_not_equal(values, values + 128, 64 * sizeof(float));
        if (run == 0)
            memcpy(first, values, sizeof first);
        else if (run == 1)
            assert_memory_equal(first, values, sizeof first);
        else
            assert_memory_not_equal(first, values, sizeof first);
        assert_values(c, varden_table_size(g, table), 0);
        client_clear(c);
    }
}

static void bags_are_summed_or_averaged(void **state)
{
    client *c = *state;
    varden_graph *g = c->g;
    varden_output *t = known_table(c), *ids = IDS(g, 1, 2, 1, -3, 99), *starts = IDS(g, 0, 3, 3, 5);
    varden_output *weights = FLOATS(g, 1, 2, 1, 2, -2);
    assert_values(c, varden_table_pool(g, t, ids, starts, NULL, VARDEN_POOL_SUM), 4, 40, 0, 0, 4,
                  40, 0, 0);
    assert_values(c, varden_table_pool(g, t, ids, IDS(g, 0, 2, 2, 3), NULL, VARDEN_POOL_MEAN), 1.5,
                  15, 0, 0, 1, 10, 2, 20);
    assert_values(c, varden_table_pool(g, t, ids, starts, weights, VARDEN_POOL_SUM), 6, 60, 0, 0, 8,
                  80, 0, 0);
    assert_values(c, varden_table_pool(g, t, ids, starts, weights, VARDEN_POOL_MEAN), 1.5, 15, 0, 0,
                  0, 0, 0, 0);
    varden_output *matrix =
        varden_constant(g, VARDEN_INT32, VARDEN_INTS(2, 2), (int32_t[]){1, 2, -3, -3});
    assert_values(c, varden_table_pool(g, t, matrix, NULL, NULL, VARDEN_POOL_SUM), 3, 30, 8, 80);
    varden_output *none = varden_constant(g, VARDEN_INT64, VARDEN_INTS(1, 0), NULL);
    assert_values(c, varden_table_pool(g, t, none, NULL, NULL, VARDEN_POOL_MEAN), 0, 0);

    /* Only the order given makes this 1. */
    assert_values(c,
                  varden_table_pool(g, t, IDS(g, 2, -3, 1), IDS(g, 0),
                                    FLOATS(g, 0x1p31f, -0x1p30f, 1), VARDEN_POOL_SUM),
                  1, 10);
}

static void gradients_reach_rows_and_weights(void **state)
{
    client *c = *state;
    varden_graph *g = c->g;
    varden_output *t = known_table(c), *ids = IDS(g, 1, 2, 1, -3), *starts = IDS(g, 0, 3, 3);
    varden_output *weights = FLOATS(g, 1, 2, 1, 8), *slope;
    varden_output *sum = varden_table_pool(g, t, ids, starts, weights, VARDEN_POOL_SUM);
    varden_output *mean = varden_table_pool(g, t, ids, starts, weights, VARDEN_POOL_MEAN);
    varden_gradients(g, sum, 1, &weights, &slope);
    assert_values(c, slope, 11, 22, 11, 44);
    varden_gradients(g, mean, 1, &weights, &slope);
    assert_values(c, slope, -1.375, 1.375, -1.375, 0);
    client_run(
        c, varden_minimize(g, varden_sgd(g, FLOAT(g, 1)), varden_add(g, sum, mean), VARDEN_NONE));
    assert_values(c, varden_table_lookup(g, t, IDS(g, 1, 2, -3)), -1.5, 7.5, -0.5, 17.5, -5, 31);
}

static void look_up_one(varden_graph *g, varden_output *const *arguments, varden_output **results,
                        void *table)
{
    (void)arguments;
    results[0] = varden_table_lookup(g, table, IDS(g, 1));
}

static void look_up_two(varden_graph *g, varden_output *const *arguments, varden_output **results,
                        void *table)
{
    (void)arguments;
    results[0] = varden_table_lookup(g, table, IDS(g, 2));
}

static void only_the_branch_that_ran_trains_its_rows(void **state)
{
    client *c = *state;
    varden_graph *g = c->g;
    varden_output *t = known_table(c), *row;
    varden_output *which = varden_placeholder(g, "which", VARDEN_BOOL, VARDEN_NONE);
    varden_cond(g, "pick", which, look_up_one, look_up_two, t, 1, &row);
    varden_op *train = varden_minimize(g, varden_sgd(g, FLOAT(g, 1)), row, VARDEN_NONE);
    for (int n = 0; n < 3; n++) {
        client_feed(c, which, VARDEN_NONE, &(bool){n == 1});
        client_run(c, train);
    }
    assert_values(c, varden_table_lookup(g, t, IDS(g, 1, 2)), 0, 9, 0, 18);
}

static varden_optimizer *nth_optimizer(varden_graph *g, int n)
{
    varden_output *rate = FLOAT(g, 0.25);
    return n == 0   ? varden_sgd(g, rate)
           : n == 1 ? varden_momentum(g, rate, 0.5)
           : n == 2 ? varden_adagrad(g, rate, 0.1)
           : n == 3 ? varden_adam(g, rate, 0.9, 0.999, 1e-8)
                    : varden_ftrl(g, rate, 0.1, 0.01, 0.02);
}

/* Every row is used in every step, some twice, so the three kinds of update must agree. */
static void each_optimizer_trains_a_table_as_it_does_a_variable(void **state)
{
    client *c = *state;
    for (int n = 0; n < 5; n++) {
        varden_graph *g = c->g;
        varden_initializer *half = varden_init_constant(g, 0.5);
        varden_output *sources[] = {
            varden_table(g, "table", 2, half, NULL, 0),
            varden_variable(g, "sparse", VARDEN_FLOAT32, VARDEN_INTS(3, 2), half, 0),
            varden_scale(g, varden_variable(g, "dense", VARDEN_FLOAT32, VARDEN_INTS(3, 2), half, 0),
                         1)};
        varden_output *rows[3], *loss = FLOAT(g, 0);
        varden_output *wanted =
            varden_reshape(g, FLOATS(g, 1, -2, 3, 4, 0, 1, 2, 2), VARDEN_INTS(4, 2));
        for (int k = 0; k < 3; k++) {
            rows[k] = varden_gather(g, sources[k], IDS(g, 2, 0, 1, 2));
            loss = varden_add(g, loss, varden_l2_loss(g, varden_sub(g, rows[k], wanted)));
        }
        varden_op *train = varden_minimize(g, nth_optimizer(g, n), loss, VARDEN_NONE);
        initialize(c);
        for (int step = 0; step < 4; step++)
            client_run(c, train);
        varden_tensor *dense = client_fetch(c, rows[2]);
        assert_true(tensor_element(dense, 2) > 0.6);
        for (int k = 0; k < 2; k++)
            for (int i = 0; i < 8; i++)
                assert_near(tensor_element(client_fetch(c, rows[k]), i), tensor_element(dense, i),
                            1e-4);
        client_clear(c);
    }
}

static void options_admit_and_evict(void **state)
{
    client *c = *state;
    varden_graph *g = c->g;
    varden_table_options *options = varden_table_defaults(g);
    varden_table_options_set_admission(options, 2);
    varden_table_options_set_max_age(options, 2);
    varden_table_options_set_capacity(options, 100);
    varden_output *t = zeros_table(g, 1, options), *size = varden_table_size(g, t);
    varden_output *ids = varden_placeholder(g, "ids", VARDEN_INT64, VARDEN_INTS(-1));
    varden_op *train = add_rows(g, t, ids, FLOAT(g, 1));
    initialize(c);
    int64_t many[1000];
    for (int i = 0; i < 1000; i++)
        many[i] = i;
    const int64_t counts[] = {1000, 1000, 0, 0}, sizes[] = {0, 100, 100, 0};
    for (int n = 0; n < 4; n++) {
        client_feed(c, ids, 1, &counts[n], many);
        client_run(c, train);
        assert_values(c, size, (double)sizes[n]);
    }
}

static void misuse_is_named(void **state)
{
    client *c = *state;
    zeros_table(c->g, 0, NULL);
    assert_build_error(c, VARDEN_INVALID_ARGUMENT, "Table 't': A table's width must be from 1");
    varden_table(c->g, "t", 1, NULL, NULL, 0);
    assert_build_error(c, VARDEN_INVALID_ARGUMENT, "initializer is NULL");
    zeros_table(c->g, 1, NULL);
    zeros_table(c->g, 1, NULL);
    assert_build_error(c, VARDEN_ALREADY_EXISTS, "'t'");
    varden_relu(c->g, zeros_table(c->g, 1, NULL));
    assert_build_error(c, VARDEN_INVALID_ARGUMENT, "table");
    varden_table_lookup(c->g, zeros_table(c->g, 1, NULL), FLOATS(c->g, 1));
    assert_build_error(c, VARDEN_INVALID_ARGUMENT, "Ids must be int32 or int64");
    varden_table_size(c->g, varden_variable_from(c->g, "v", FLOAT(c->g, 1), 0));
    assert_build_error(c, VARDEN_INVALID_ARGUMENT, "'v' is not a table");
    varden_table_pool(c->g, zeros_table(c->g, 1, NULL), IDS(c->g, 1), NULL, NULL, VARDEN_POOL_SUM);
    assert_build_error(c, VARDEN_INVALID_ARGUMENT, "a matrix without");
    varden_ftrl(c->g, FLOAT(c->g, 1), 0.1, -1, 0);
    assert_build_error(c, VARDEN_INVALID_ARGUMENT, "FTRL needs");

    varden_graph *g = c->g;
    varden_output *t = zeros_table(g, 1, NULL), *ids = IDS(g, 1, 2);
    varden_output *rows = varden_table_lookup(g, t, ids);
    assert_status(c, client_try(c, rows, NULL, NULL), VARDEN_FAILED_PRECONDITION,
                  "uninitialized value t/part_");
    assert_string_equal(
        client_words(c, client_fetch(c, varden_report_uninitialized_variables(g, 1, &t))), "t");
    assert_succeeds(c, client_try(c, rows, varden_variable_initializer(g, t), NULL));
    assert_status(c, client_try(c, t, NULL, NULL), VARDEN_INVALID_ARGUMENT, "'t' is a table");
    varden_output *const starts[] = {IDS(g, 1), IDS(g, 0, 3), IDS(g, 0, 2, 1),
                                     varden_constant(g, VARDEN_INT64, VARDEN_INTS(0), NULL)};
    for (size_t i = 0; i < VD_COUNT(starts); i++)
        assert_status(c,
                      client_try(c, varden_table_pool(g, t, ids, starts[i], NULL, 0), NULL, NULL),
                      VARDEN_INVALID_ARGUMENT, "offsets");
    client_run(c, varden_minimize(g, nth_optimizer(g, 2), rows, VARDEN_NONE));
    assert_status(
        c, client_try(c, NULL, varden_minimize(g, nth_optimizer(g, 4), rows, VARDEN_NONE), NULL),
        VARDEN_FAILED_PRECONDITION, "is adagrad, and cannot become ftrl");
}

static varden_output *zeros_input(varden_graph *g, char kind, const vd_shape *shape, void *context)
{
    (void)kind, (void)context;
    return varden_constant(g, VARDEN_FLOAT32, shape->rank, shape->dims, NULL);
}

/* Graphs from elsewhere need not come from varden_table_pool. */
static void the_kernels_refuse_inputs_that_do_not_fit(void **state)
{
    const struct {
        const char *op, *inputs, *pooling, *text;
    } cases[] = {
        {"VardenTableSplit", "l2=1,2", NULL, "from 1 to 1024 shards"},
        {"VardenTablePool", "f2,3 i1=2", "none", "Place 2 is not in [0, 2)"},
        {"VardenTablePool", "f2,3 i1=-1", "none", "Place -1"},
        {"VardenTablePool", "f2,0 i1=0", "none", "width"},
        {"VardenTablePool", "f2 i1=0", "none", "parts"},
        {"VardenTablePool", "f2,3 i1=0", "sum", "a matrix without"},
        {"VardenTablePool", "f2,3 i1=0 l1=0", "none", "at most one"},
        {"VardenTablePool", "f2,3 i1=0 l1=0 f2", "sum", "Weights must have the shape"},
        {"VardenTablePoolGrad", "f2,3 i1=0 l1=0 f1 f1,2", "sum", "must have shape [1,3]"},
    };
    client *c = *state;
    for (size_t i = 0; i < VD_COUNT(cases); i++) {
        varden_output *x[OP_SPEC_MOST_INPUTS];
        size_t count = op_spec_inputs(c->g, cases[i].inputs, zeros_input, NULL, x);
        varden_op_builder *b = varden_build(c->g, cases[i].op, NULL);
        for (size_t k = 0; k < (count > 1 ? VD_MAX(count, 4) : 1); k++)
            varden_build_inputs(b, k < count, x + k);
        if (count == 1)
            varden_attr_int(b, "N", 0);
        else
            varden_attr_string(b, "pooling", cases[i].pooling);
        assert_status(c, client_try(c, NULL, varden_build_finish(b), NULL), VARDEN_INVALID_ARGUMENT,
                      cases[i].text);
        client_clear(c);
    }
}

/* A model whose table admits, ages and overflows. */
enum { BATCH = 48, STEPS = 12 };

typedef struct {
    client *c;
    varden_output *ids, *size, *loss;
    varden_op *train;
} model;

static model model_on(client *c, const char *job, int64_t capacity)
{
    varden_graph *g = c->g;
    varden_place_variables(g, job, VARDEN_ROUND_ROBIN);
    varden_table_options *options = varden_table_defaults(g);
    varden_table_options_set_shards(options, 6);
    varden_table_options_set_admission(options, 2);
    varden_table_options_set_max_age(options, 5);
    varden_table_options_set_capacity(options, capacity);
    varden_output *t = varden_table(g, "t", 3, varden_init_normal(g, 0, 1), options, 0);
    varden_output *ids = varden_placeholder(g, "ids", VARDEN_INT64, VARDEN_INTS(-1, 4));
    varden_output *loss =
        varden_l2_loss(g, varden_table_pool(g, t, ids, NULL, NULL, VARDEN_POOL_MEAN));
    return (model){c, ids, varden_table_size(g, t), loss,
                   varden_minimize(g, nth_optimizer(g, 2), loss, VARDEN_NONE)};
}

static void feed_batch(model m, uint64_t seed)
{
    int64_t ids[BATCH];
    for (int i = 0; i < BATCH; i++)
        ids[i] = ((int64_t)sample_below(&seed, 100) - 50) * INT32_MAX;
    client_feed(m.c, m.ids, VARDEN_INTS(BATCH / 4, 4), ids);
}

static const char *digest_after(model m, int first_step, int end_step)
{
    for (int step = first_step; step < end_step; step++) {
        feed_batch(m, 1 + step);
        client_run(m.c, m.train);
    }
    return client_digest(m.c);
}

static model joined(void **state, const char *job)
{
    model m = model_on(client_of(state, "worker", 0), job, 40);
    assert_succeeds(m.c, varden_session_initialize(client_session(m.c), NULL, m.c->status));
    return m;
}

static void training_and_restoring_do_not_depend_on_the_number_of_tasks(void **state)
{
    model three = joined(state, "ps"), one = joined(state, "other");
    const char *start = digest_after(one, 0, 0), *end = digest_after(one, 0, STEPS);
    assert_string_not_equal(start, end);
    const char *middle = digest_after(three, 0, STEPS / 2);
    test_folder *folder = test_folder_new();
    const char *prefix = test_folder_file(folder, "model");
    varden_code rc = varden_save(client_session(three.c), prefix, VARDEN_NONE, one.c->status);
    if (rc == VARDEN_OK)
        rc = varden_restore(client_session(one.c), prefix, VARDEN_NONE, one.c->status);
    test_folder_free(folder);
    assert_succeeds(one.c, rc);
    assert_string_equal(digest_after(one, 0, 0), middle);
    assert_string_equal(digest_after(one, STEPS / 2, STEPS), end);
    assert_string_equal(digest_after(three, STEPS / 2, STEPS), end);
    assert_in_range(client_number(three.c, three.size), 30, 40);
    assert_string_equal(digest_after(joined(state, "ps"), 0, 0), end);

    client *c = model_on(client_of(state, "worker", 0), "ps", 41).c;
    assert_status(c, varden_session_initialize(client_session(c), NULL, c->status),
                  VARDEN_FAILED_PRECONDITION, "capacity 40");
    assert_message(c, "capacity 41");
}

static const char *digest_of_sync_training(client *c, const char *job)
{
    model m = model_on(c, job, 40);
    varden_trainer *trainer = varden_train(c->g, VARDEN_SYNC, 3, STEPS);
    varden_trainer_minimize(trainer, nth_optimizer(c->g, 4), m.loss, VARDEN_NONE);
    assert_succeeds(c, varden_trainer_join(trainer, client_session(c), 0, 1, c->status));
    int64_t step;
    for (int replica; varden_trainer_next(trainer, &step, &replica, c->status);) {
        feed_batch(m, 1 + 3 * step + replica);
        assert_succeeds(c, varden_trainer_run(trainer, 1, c->feeds.items, c->values.items,
                                              VARDEN_NONE, NULL, c->status));
    }
    assert_succeeds(c, varden_status_code(c->status));
    assert_in_range(client_number(c, m.size), 30, 40);
    return digest_after(m, 0, 0);
}

static void sync_training_on_three_tasks_matches_one_process(void **state)
{
    client *alone = client_new("");
    VD_PUSH(&((client_cluster *)*state)->clients, alone);
    varden_session_options_set_seed(alone->options, 1); /* The cluster's. */
    assert_string_equal(digest_of_sync_training(client_of(state, "worker", 0), "ps"),
                        digest_of_sync_training(alone, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_test(initial_rows_depend_on_name_and_id_alone),
        client_test(bags_are_summed_or_averaged),
        client_test(gradients_reach_rows_and_weights),
        client_test(only_the_branch_that_ran_trains_its_rows),
        client_test(each_optimizer_trains_a_table_as_it_does_a_variable),
        client_test(options_admit_and_evict),
        client_test(misuse_is_named),
        client_test(the_kernels_refuse_inputs_that_do_not_fit),
        client_cluster_test(sync_training_on_three_tasks_matches_one_process, "ps=3,worker=1"),
        client_cluster_test(training_and_restoring_do_not_depend_on_the_number_of_tasks,
                            "ps=3,other=1,worker=1"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
