/* `varden check` passes on a sound cluster, also in mid-training, and fails on a broken one. */
#include <string.h>

#include "api/varden.h"
#include "tests/support/training.h"

/* Runs it on a worker, and gives its report. */
static const char *check(test_training *f, int status, const char *timeout)
{
    test_process_start(&f->process, NULL,
                       WORDS("check", test_cluster_target(f->cluster, "worker", 0), timeout));
    test_process_expect(&f->process, status);
    return test_process_output(&f->process, TEST_STDOUT);
}
#define PATIENT "--timeout=120"

static void it_passes_while_the_values_change(void **state)
{
    test_training *f = *state;
    f->cluster = test_cluster_new("master=1,ps=2,worker=2");
    for (int i = 0; i < 3; i++)
        test_cluster_start(f->cluster, i == 2 ? "master" : "ps", i % 2, NULL);
    for (int i = 0; i < 2; i++)
        test_start_worker(f, i, WORDS("--mode=async", "--steps=1000000000", "--batch=4"));
    for (int i = 0; i < 2; i++)
        test_process_await(test_cluster_process(f->cluster, "worker", i), TEST_STDERR, "loss");

    const char *previous = "";
    for (int round = 0, changes = 0; changes < 4; round++) {
        assert_in_range(round, 0, 100);
        const char *report = check(f, 0, PATIENT);
        assert_contains(report, " hidden/weights\n");
        assert_contains(report, "All 3 readers agree");
        changes += strcmp(report, previous) != 0;
        previous = vd_arena_strdup(f->data->arena, report);
    }
    for (int i = 0; i < 2; i++)
        test_cluster_kill(f->cluster, "worker", i);
}

/* Declares the variables "first" and "second" on the ps, and initializes the first, to `value`, or
 * both. Returns the digest of the first, as a session at `target` finds it. */
static const char *set_variable(test_training *f, const char *target, double value, bool both)
{
    varden_status *status = varden_status_new();
    varden_graph *g = varden_graph_new();
    varden_place_variables(g, "ps", VARDEN_ROUND_ROBIN);
    varden_output *first = varden_variable(g, "first", VARDEN_FLOAT32, VARDEN_INTS(3),
                                           varden_init_constant(g, value), 0);
    varden_output *second = varden_variable(g, "second", VARDEN_FLOAT32, VARDEN_NONE,
                                            varden_init_zeros(g), VARDEN_REFERENCE);
    varden_op *targets[] = {
        varden_variable_initializer(g, first),
        both ? varden_variable_initializer(g, second)
             : varden_output_op(varden_report_uninitialized_variables(g, 1, &second))};
    char *digest = vd_arena_alloc(f->data->arena, VARDEN_DIGEST_SIZE, 1);
    varden_session *session = varden_session_new(g, target, NULL, status);
    if (session && varden_session_run(session, 0, NULL, NULL, 0, NULL, NULL, VD_COUNT(targets),
                                      targets, status) == VARDEN_OK)
        varden_digest(session, 1, &first, digest, status);
    const char *failure = vd_arena_strdup(f->data->arena, varden_status_message(status));
    varden_session_free(session);
    varden_graph_free(g);
    varden_status_free(status);
    assert_string_equal(failure, "");
    return digest;
}

static void it_names_an_uninitialized_variable_and_a_lost_task(void **state)
{
    test_training *f = *state;
    f->cluster = test_cluster_new("ps=1,worker=2");
    test_cluster_start_all(f->cluster, NULL);
    assert_contains(check(f, 0, PATIENT), "none has a variable yet");

    set_variable(f, test_cluster_target(f->cluster, "worker", 0), 1, false);
    assert_contains(
        check(f, 1, PATIENT),
        "UNINITIALIZED  -                                 /job:ps/replica:0/task:0  second\n");
    set_variable(f, test_cluster_target(f->cluster, "worker", 0), 1, true);
    assert_contains(check(f, 0, PATIENT), "All 2 readers agree on all 2 variables");

    test_cluster_stop(f->cluster, "worker", 1);
    const char *lost = strstr(check(f, 1, "--timeout=2"), "UNREACHABLE");
    assert_contains(lost, "/job:worker/replica:0/task:1");
}

/* Worker 1 has a cluster file in which the ps is another process, with other values. */
static void it_names_a_worker_with_a_corrupted_view(void **state)
{
    test_training *f = *state;
    test_cluster *tasks = f->cluster = test_cluster_new("ps=1,worker=2,stray=1");
    const char *files[2];
    for (int i = 0; i < 2; i++) {
        const char *json = vd_arena_format(
            f->data->arena, "{\"ps\": [\"%s\"], \"worker\": [\"%s\", \"%s\"]}",
            test_cluster_address(tasks, i ? "stray" : "ps", 0),
            test_cluster_address(tasks, "worker", 0), test_cluster_address(tasks, "worker", 1));
        files[i] = test_folder_write(f->data, i ? "wrong.json" : "right.json", json, strlen(json));
        test_cluster_start(tasks, i ? "stray" : "ps", 0, WORDS("--cluster", files[i], "--job=ps"));
    }
    const char *first = test_cluster_target(tasks, "worker", 0);
    const char *second = test_cluster_target(tasks, "worker", 1);
    test_cluster_start(tasks, "worker", 0,
                       WORDS("--cluster", files[0], "--job=worker", "--task=0"));
    test_cluster_start(tasks, "worker", 1,
                       WORDS("--cluster", files[0], "--job=worker", "--task=1"));
    const char *true_digest = set_variable(f, first, 1, true);
    check(f, 0, PATIENT);

    test_cluster_stop(tasks, "worker", 1);
    test_cluster_start(tasks, "worker", 1,
                       WORDS("--cluster", files[1], "--job=worker", "--task=1"));
    assert_string_not_equal(set_variable(f, second, 2, true), true_digest);
    const char *report = check(f, 1, PATIENT);
    assert_contains(report, "DIFFERS");
    assert_contains(report, " first\n  /job:worker/replica:0/task:1 ");
    assert_null(strstr(report, "\n  /job:worker/replica:0/task:0 "));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRAINING_TEST(it_passes_while_the_values_change),
        TRAINING_TEST(it_names_an_uninitialized_variable_and_a_lost_task),
        TRAINING_TEST(it_names_a_worker_with_a_corrupted_view),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
