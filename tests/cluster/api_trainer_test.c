/* Trainers that share a cluster, each on a thread of its own. */
#include <pthread.h>

#include "tests/support/client_cluster.h"
#include "tests/support/folder.h"

#define JOBS "ps=2,worker=3"

enum { REPLICAS = 3, STEPS = 12 };

typedef struct {
    client *c;
    varden_trainer *trainer;
    varden_output *loss;
    int number, workers;
    int budget; /* It leaves after this many batches. */
    int batches;
    int64_t first_step;
} worker;

/* Its data, dropout and rate all follow from the step and the replica. */
static worker new_worker(void **state, varden_mode mode, int number, int workers)
{
    worker w = {client_of(state, "worker", number), .number = number, .workers = workers,
                .budget = 1000};
    varden_graph *g = w.c->g;
    varden_place_variables(g, "ps", VARDEN_ROUND_ROBIN);
    w.trainer = varden_train(g, mode, REPLICAS, STEPS);
    varden_output *step = varden_trainer_step(w.trainer),
                  *replica = varden_trainer_replica(w.trainer);
    varden_output *table =
        varden_variable(g, "table", VARDEN_FLOAT32, VARDEN_INTS(REPLICAS, 8), varden_init_he(g), 0);
    varden_output *scale = varden_variable(g, "scale", VARDEN_FLOAT32, VARDEN_INTS(8),
                                           varden_init_glorot(g), VARDEN_REFERENCE);
    varden_output *row =
        varden_dropout(g, varden_gather(g, table, replica), 0.25, 1, step, replica);
    varden_output *target = varden_cast(g, varden_add(g, step, replica), VARDEN_FLOAT32);
    w.loss = varden_l2_loss(g, varden_sub(g, varden_mul(g, row, scale), target));
    varden_output *rate = varden_exponential_decay(g, 0.1, step, 5, 0.5, false);
    varden_trainer_keep_averages(w.trainer, 0.9);
    varden_trainer_minimize(w.trainer, varden_adam(g, rate, 0.9, 0.999, 1e-8), w.loss, VARDEN_NONE);
    client_session(w.c);
    return w;
}

/* Leaves its outcome in the status: only the main thread may fail a test. */
static void *work(void *argument)
{
    worker *w = argument;
    varden_status *status = w->c->status;
    if (varden_trainer_join(w->trainer, w->c->session, w->number, w->workers, status) != VARDEN_OK)
        return NULL;
    int64_t step;
    int replica;
    for (w->batches = 0;
         w->batches < w->budget && varden_trainer_next(w->trainer, &step, &replica, status);
         w->batches++) {
        varden_tensor *loss;
        if (w->batches == 0)
            w->first_step = step;
        if (varden_trainer_run(w->trainer, VARDEN_NONE, NULL, 1, &w->loss, &loss, status) !=
            VARDEN_OK)
            break;
        varden_tensor_free(loss);
    }
    return NULL;
}

static void work_together(worker *workers, int count)
{
    pthread_t threads[REPLICAS];
    for (int i = 0; i < count; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < count; i++)
        assert_succeeds(workers[i].c, varden_status_code(workers[i].c->status));
}

/* Checks that training is over, and then initializes the variables again. */
static const char *finish(client *c)
{
    char *digest = vd_arena_alloc(c->arena, VARDEN_DIGEST_SIZE, 1);
    assert_values(c, varden_find_output(c->g, "global_step"), STEPS);
    assert_succeeds(c, varden_digest(c->session, VARDEN_NONE, digest, c->status));
    client_run(c, varden_global_variables_initializer(c->g));
    return digest;
}

static const char *train(void **state, varden_mode mode, int count)
{
    worker workers[REPLICAS];
    for (int i = 0; i < count; i++)
        workers[i] = new_worker(state, mode, i, count);
    work_together(workers, count);
    int batches = 0;
    for (int i = 0; i < count; i++)
        batches += workers[i].batches;
    if (mode == VARDEN_SYNC)
        assert_int_equal(batches, STEPS * REPLICAS);
    else
        assert_in_range(batches, STEPS, STEPS + count - 1);
    return finish(workers[0].c);
}

static void sync_results_do_not_depend_on_the_number_of_workers(void **state)
{
    const char *alone = train(state, VARDEN_SYNC, 1);
    assert_string_equal(train(state, VARDEN_SYNC, 2), alone);
    assert_string_equal(train(state, VARDEN_SYNC, 3), alone);
    assert_string_not_equal(train(state, VARDEN_ASYNC, 1), alone);
}

static void others_can_take_over_in_the_middle_of_a_step(void **state)
{
    const char *undisturbed = train(state, VARDEN_SYNC, 1);
    worker first = new_worker(state, VARDEN_SYNC, 0, 1);
    first.budget = 4 * REPLICAS + 2;
    work_together(&first, 1);
    worker heirs[] = {new_worker(state, VARDEN_SYNC, 0, 2), new_worker(state, VARDEN_SYNC, 1, 2)};
    heirs[1].budget = 0;
    work_together(&heirs[1], 1);
    int64_t step;
    int replica;
    assert_true(varden_trainer_next(heirs[1].trainer, &step, &replica, NULL));
    assert_true(step == 4 && replica == 1);
    heirs[1].budget = heirs[0].budget;
    work_together(heirs, 2);
    assert_int_equal(heirs[0].first_step, 4);
    assert_string_equal(finish(heirs[0].c), undisturbed);
}

static void async_training_stops_at_exactly_the_total(void **state)
{
    train(state, VARDEN_ASYNC, 3);
    worker slow = new_worker(state, VARDEN_ASYNC, 0, 2),
           fast = new_worker(state, VARDEN_ASYNC, 1, 2);
    slow.budget = 5;
    work_together(&slow, 1);
    work_together(&fast, 1);
    assert_true(fast.first_step == 5 && fast.batches == STEPS - 5);

    client *c = slow.c;
    char before[VARDEN_DIGEST_SIZE];
    assert_succeeds(c, varden_digest(c->session, VARDEN_NONE, before, c->status));
    varden_tensor *loss;
    assert_succeeds(
        c, varden_trainer_run(slow.trainer, VARDEN_NONE, NULL, 1, &slow.loss, &loss, c->status));
    assert_non_null(loss);
    varden_tensor_free(loss);
    assert_false(varden_trainer_next(slow.trainer, &(int64_t){0}, &(int){0}, c->status));
    assert_string_equal(finish(c), before);
}

static void initializing_again_aborts_a_trainer_until_it_rejoins(void **state)
{
    worker w = new_worker(state, VARDEN_SYNC, 0, 1);
    client *c = w.c;
    w.budget = 2 * REPLICAS;
    work_together(&w, 1);
    client_run(c, varden_global_variables_initializer(c->g));
    assert_status(c, varden_trainer_run(w.trainer, VARDEN_NONE, NULL, VARDEN_NONE, NULL, c->status),
                  VARDEN_ABORTED, "initialized or restored again");
    assert_false(varden_trainer_next(w.trainer, &(int64_t){0}, &(int){0}, c->status));
    work_together(&w, 1);
    assert_int_equal(w.first_step, 0);
}

static void training_goes_on_from_a_restored_step(void **state)
{
    worker w = new_worker(state, VARDEN_SYNC, 0, 1);
    client *c = w.c;
    test_folder *folder = test_folder_new();
    const char *prefix = test_folder_file(folder, "model");
    w.budget = 5 * REPLICAS;
    work_together(&w, 1);
    assert_succeeds(c, varden_save(c->session, prefix, VARDEN_NONE, c->status));
    w.budget = STEPS * REPLICAS;
    work_together(&w, 1);
    char undisturbed[VARDEN_DIGEST_SIZE];
    assert_succeeds(c, varden_digest(c->session, VARDEN_NONE, undisturbed, c->status));

    varden_code restored = varden_restore(c->session, prefix, VARDEN_NONE, c->status);
    test_folder_free(folder);
    assert_succeeds(c, restored);
    work_together(&w, 1);
    assert_true(w.first_step == 5 && w.batches == (STEPS - 5) * REPLICAS);
    assert_string_equal(finish(c), undisturbed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        client_cluster_test(sync_results_do_not_depend_on_the_number_of_workers, JOBS),
        client_cluster_test(others_can_take_over_in_the_middle_of_a_step, JOBS),
        client_cluster_test(async_training_stops_at_exactly_the_total, JOBS),
        client_cluster_test(initializing_again_aborts_a_trainer_until_it_rejoins, JOBS),
        client_cluster_test(training_goes_on_from_a_restored_step, JOBS),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
