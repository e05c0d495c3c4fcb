/* The digests of `varden train` depend on the seed and the replicas, and on nothing else. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/hash.h"
#include "tests/support/training.h"

#define SEED "--seed=7"

static test_result launch(test_training *training, const char *const *flags)
{
    test_result result = test_await_result(test_launch(training, flags));
    assert_true(result.replicas_agree);
    return result;
}

static void assert_same_digests(const test_result *a, const test_result *b)
{
    assert_string_equal(a->initial_digest, b->initial_digest);
    assert_string_equal(a->final_digest, b->final_digest);
}

static void initial_values_depend_on_the_seed_alone(void **state)
{
    /* With no steps, the final values are the initial ones. */
    test_result untrained = launch(*state, WORDS(SEED, "--ps=1", "--workers=1", "--steps=0"));
    assert_string_equal(untrained.initial_digest, untrained.final_digest);

    static const char *const layouts[][3] = {
        {"--ps=1", "--workers=1", "--mode=sync"},
        {"--ps=2", "--workers=2", "--mode=sync"},
        {"--ps=3", "--workers=4", "--mode=sync"},
        {"--ps=1", "--workers=4", "--mode=async"},
    };
    for (size_t i = 0; i < VD_COUNT(layouts); i++) {
        test_result result =
            launch(*state, WORDS(SEED, layouts[i][0], layouts[i][1], layouts[i][2], "--steps=8"));
        assert_int_equal(result.steps, 8);
        assert_string_equal(result.initial_digest, untrained.initial_digest);
        assert_string_not_equal(result.final_digest, untrained.initial_digest);
    }

    test_result other = launch(*state, WORDS("--seed=8", "--ps=1", "--workers=1", "--steps=0"));
    assert_string_not_equal(other.initial_digest, untrained.initial_digest);
}

static void a_random_seed_is_shared_and_can_be_repeated(void **state)
{
    test_result first = launch(*state, WORDS("--seed=random", "--steps=2"));
    test_result second = launch(*state, WORDS("--seed=random", "--steps=0"));
    assert_string_not_equal(first.initial_digest, second.initial_digest);
    char seed[32];
    snprintf(seed, sizeof seed, "--seed=%lld", first.seed);
    test_result again = launch(*state, WORDS(seed, "--steps=2"));
    assert_same_digests(&again, &first);
}

static void assert_layout_does_not_matter(test_training *training, const char *model,
                                          const char *batch)
{
    static const char *const layouts[][3] = {
        {"--ps=1", "--workers=3", "--threads=1"},
        {"--ps=2", "--workers=2", "--threads=2"},
        {"--ps=3", "--workers=1", "--threads=3"},
    };
    test_result results[VD_COUNT(layouts)];
    for (size_t i = 0; i < VD_COUNT(layouts); i++) {
        /* Three replicas, because the order of a sum of two cannot matter. */
        results[i] = launch(training, WORDS(SEED, model, batch, "--steps=3", "--replicas=3",
                                            layouts[i][0], layouts[i][1], layouts[i][2]));
        assert_same_digests(&results[i], &results[0]);
        assert_near(results[i].test_accuracy, results[0].test_accuracy, 0);
    }
}

static void sync_results_ignore_the_tasks_and_threads(void **state)
{
    test_training *training = *state;
    assert_layout_does_not_matter(training, "--model=convnet", "--batch=8");
    test_write_image_set(training->data, 28); /* Enough work to be split among threads. */
    assert_layout_does_not_matter(training, "--model=mlp", "--batch=128");
}

static void start_order_does_not_matter(void **state)
{
    test_training *training = *state;
    const char *const *flags = WORDS(SEED, "--steps=2");
    test_result wanted = launch(training, WORDS(SEED, "--steps=2", "--workers=1"));
    training->cluster = test_cluster_new("master=1,ps=1,worker=1");
    static const char *const orders[] = {"mpw", "mwp", "pmw", "pwm", "wmp", "wpm"};
    for (size_t i = 0; i < VD_COUNT(orders); i++) {
        for (const char *job = orders[i]; *job; job++) {
            if (*job == 'w')
                test_process_await(test_start_worker(training, 0, flags), TEST_STDERR, "listening");
            else
                test_cluster_start(training->cluster, *job == 'm' ? "master" : "ps", 0,
                                   WORDS(SEED));
        }
        test_result result =
            test_await_result(test_cluster_process(training->cluster, "worker", 0));
        assert_same_digests(&result, &wanted);
        test_cluster_stop(training->cluster, "master", 0);
        test_cluster_stop(training->cluster, "ps", 0);
    }
}

enum { WORKERS = 3, STEPS = 12 };
#define SYNC_FLAGS SEED, "--steps=12", "--batch=8"

/* Gives the result of an undisturbed run, and starts the same run by hand. */
static test_result start_sync_run(test_training *training, test_process *workers[WORKERS])
{
    test_result wanted = launch(training, WORDS(SYNC_FLAGS, "--workers=3"));
    training->cluster = test_cluster_new("master=1,ps=2,worker=3");
    test_cluster_start(training->cluster, "master", 0, WORDS(SEED));
    test_cluster_start(training->cluster, "ps", 0, WORDS(SEED));
    test_cluster_start(training->cluster, "ps", 1, WORDS(SEED));
    for (int i = 0; i < WORKERS; i++) {
        workers[i] = test_start_worker(training, i, WORDS(SYNC_FLAGS));
        test_process_await(workers[i], TEST_STDERR, "listening");
        test_process_signal(workers[i], SIGSTOP);
    }
    return wanted;
}

/* Lets one worker at a time run, for a random while, and returns the first that writes `text`. */
static int take_turns(test_process *workers[WORKERS], const char *text)
{
    for (int turn = 0;; turn++) {
        for (int i = 0; i < WORKERS; i++)
            if (strstr(test_process_output(workers[i], TEST_STDERR), text))
                return i;
        if (turn == 20000)
            test_fail(__FILE__, __LINE__, "no progress: %s", workers[0]->texts[TEST_STDERR]);
        uint64_t draw = vd_hash(&turn, sizeof turn, 1);
        test_process_signal(workers[draw % WORKERS], SIGCONT);
        usleep((useconds_t)(draw / WORKERS % 15000));
        test_process_signal(workers[draw % WORKERS], SIGSTOP);
    }
}

static void assert_all_finish_as(test_process *workers[WORKERS], const test_result *wanted,
                                 test_result results[WORKERS])
{
    for (int i = 0; i < WORKERS; i++)
        test_process_signal(workers[i], SIGCONT);
    for (int i = 0; i < WORKERS; i++) {
        results[i] = test_await_result(workers[i]);
        assert_same_digests(&results[i], wanted);
    }
}

static void sync_results_ignore_random_delays(void **state)
{
    test_process *workers[WORKERS];
    test_result wanted = start_sync_run(*state, workers), results[WORKERS];
    take_turns(workers, "step 12/12");
    assert_all_finish_as(workers, &wanted, results);
}

static void a_restarted_worker_resets_nothing(void **state)
{
    test_training *training = *state;
    test_process *workers[WORKERS];
    test_result wanted = start_sync_run(training, workers), results[WORKERS];
    int victim = take_turns(workers, "step 1/12");
    test_cluster_kill(training->cluster, "worker", victim);
    test_start_worker(training, victim, WORDS(SYNC_FLAGS));
    assert_all_finish_as(workers, &wanted, results);
    assert_in_range(results[victim].batches, 0, WORKERS * STEPS - 1);
}

static void a_late_worker_resets_nothing(void **state)
{
    test_training *training = *state;
    test_result untrained = launch(training, WORDS(SEED, "--steps=0"));
    training->cluster = test_cluster_new("master=1,ps=1,worker=2");
    test_cluster_start(training->cluster, "master", 0, WORDS(SEED));
    test_cluster_start(training->cluster, "ps", 0, WORDS(SEED));
    const char *const *flags = WORDS(SEED, "--mode=async", "--steps=10");
    test_result early = test_await_result(test_start_worker(training, 1, flags));
    assert_int_equal(early.batches, 10);
    assert_string_equal(early.initial_digest, untrained.initial_digest);

    /* Nor does a coordinator that has forgotten all. */
    test_cluster_kill(training->cluster, "master", 0);
    test_cluster_start(training->cluster, "master", 0, WORDS(SEED));
    test_result late = test_await_result(test_start_worker(training, 0, flags));
    assert_int_equal(late.batches, 0);
    assert_same_digests(&late, &early);

    test_result further = test_await_result(
        test_start_worker(training, 0, WORDS(SEED, "--mode=async", "--steps=14")));
    assert_int_equal(further.batches, 4);
    assert_string_equal(further.initial_digest, untrained.initial_digest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRAINING_TEST(initial_values_depend_on_the_seed_alone),
        TRAINING_TEST(a_random_seed_is_shared_and_can_be_repeated),
        TRAINING_TEST(sync_results_ignore_the_tasks_and_threads),
        TRAINING_TEST(start_order_does_not_matter),
        TRAINING_TEST(sync_results_ignore_random_delays),
        TRAINING_TEST(a_restarted_worker_resets_nothing),
        TRAINING_TEST(a_late_worker_resets_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
