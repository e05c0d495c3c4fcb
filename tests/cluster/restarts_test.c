/* What the launcher does with --state-dir. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/training.h"

#define SMALL "--batch=4", "--ps=1", "--workers=1"
#define ENDLESS SMALL, "--steps=1000000000"

static const char *state_flag(test_training *f)
{
    return vd_arena_format(f->data->arena, "--state-dir=%s/state", f->data->path);
}

static const char *state_file(test_training *f, const char *name)
{
    return vd_arena_format(f->data->arena, "%s/state/%s", f->data->path, name);
}

/* Waits for the file to name another process than `earlier`. */
static pid_t await_pid(test_training *f, const char *name, pid_t earlier)
{
    const char *path = state_file(f, name);
    for (int tick = 0; tick < 60000; tick++, usleep(1000)) {
        char text[16] = "";
        FILE *file = fopen(path, "r");
        if (!file)
            continue;
        bool has_text = fgets(text, sizeof text, file);
        fclose(file);
        assert_true(has_text);
        pid_t pid = (pid_t)strtol(text, NULL, 10);
        if (pid != earlier)
            return pid;
    }
    test_fail(__FILE__, __LINE__, "no new process in %s", path);
    return 0;
}

static void expect_failure(test_process *launcher, const char *text)
{
    test_process_expect(launcher, 1);
    assert_contains(test_process_output(launcher, TEST_STDERR), text);
}

static void tasks_restart_from_the_first_moment_up_to_the_limit(void **state)
{
    static const char *const files[] = {"master-0.pid", "ps-0.pid", "worker-0.pid"};
    test_training *f = *state;
    test_process *launcher = test_launch(f, WORDS(ENDLESS, state_flag(f), "--max-restarts=3"));
    pid_t pid = 0;
    for (size_t i = 0; i < VD_COUNT(files); i++) {
        pid = await_pid(f, files[i], 0);
        assert_int_equal(kill(pid, SIGKILL), 0);
        pid = await_pid(f, files[i], pid);
    }
    test_process_await(launcher, TEST_STDERR, "loss");
    assert_int_equal(kill(pid, SIGKILL), 0);
    expect_failure(launcher, "/job:worker/replica:0/task:0 was killed by signal 9 (Killed), and "
                             "--max-restarts 3 allows no more");
    for (size_t i = 0; i < VD_COUNT(files); i++)
        assert_int_equal(access(state_file(f, files[i]), F_OK), -1);
}

static void a_frozen_task_is_replaced_and_the_folder_stays_locked(void **state)
{
    test_training *f = *state;
    test_process *launcher = test_launch(f, WORDS(ENDLESS, state_flag(f), "--peer-timeout=3"));
    test_process_await(launcher, TEST_STDERR, "loss");
    pid_t frozen = await_pid(f, "ps-0.pid", 0);
    assert_int_equal(kill(frozen, SIGSTOP), 0);

    f->cluster = test_cluster_new("worker=1"); /* Only to own a second process. */
    expect_failure(test_start_worker(f, 0, WORDS(ENDLESS, state_flag(f))),
                   "another run is using it");

    await_pid(f, "ps-0.pid", frozen);
    assert_int_equal(kill(frozen, 0), -1);
    test_process_await(launcher, TEST_STDERR, "ps/replica:0/task:0 gave no sign of life for 3 s");
}

static void an_error_of_its_own_is_not_restarted(void **state)
{
    test_training *f = *state;
    test_process *launcher = test_launch(f, WORDS(SMALL, state_flag(f), "--rate=1e30"));
    expect_failure(launcher, "try a lower --rate");
    assert_null(strstr(test_process_output(launcher, TEST_STDERR), "restart "));
}

static void a_second_command_resumes_the_same_run_or_none(void **state)
{
    test_training *f = *state;
#define SAME "--batch=4", "--steps=5", state_flag(f)
    test_result first =
        test_await_result(test_launch(f, WORDS(SAME, "--seed=random", "--ps=1", "--workers=2")));
    test_result again =
        test_await_result(test_launch(f, WORDS(SAME, "--seed=random", "--workers=1")));
    assert_int_equal(again.seed, first.seed);
    assert_int_equal(again.batches, 0);
    assert_string_equal(again.final_digest, first.final_digest);

    static const char *const conflicts[][2] = {
        {"--seed=1", "this command has --seed 1;"},
        {"--ps=2", "a run with --ps 1, and this command has --ps 2;"},
        {"--replicas=1", "a run with --replicas 2, and"},
        {"--mode=stale=3", "a run with --mode sync, and this command has --mode stale=3;"},
        {"--rate=0.5", "a run with --rate 0.002, and"},
    };
    for (size_t i = 0; i < VD_COUNT(conflicts); i++)
        expect_failure(test_launch(f, WORDS(SAME, conflicts[i][0])), conflicts[i][1]);

    FILE *images = fopen(test_folder_file(f->data, "train-images-idx3-ubyte"), "r+");
    assert_non_null(images);
    fseek(images, 16, SEEK_SET);
    for (int i = 0; i < 64; i++)
        fputc(255, images);
    fclose(images);
    expect_failure(test_launch(f, WORDS(SAME)), "a run with other examples");
#undef SAME
}

static void a_record_of_version_1_is_read(void **state)
{
    test_training *f = *state;
    const char *flag = vd_arena_format(f->data->arena, "--state-dir=%s", f->data->path);
    const char *record = test_folder_file(f->data, "run.json");
    const char *fixture =
        vd_arena_format(f->data->arena, "%s/tests/cluster/run_v1.json", getenv("VARDEN_SOURCE"));
    assert_int_equal(symlink(fixture, record), 0);
    test_result result = test_await_result(test_launch(f, WORDS("--batch=4", "--steps=2", flag)));
    assert_int_equal(result.seed, 77);

    static const char newer[] = "{\"format\": \"varden run\", \"version\": 2}";
    assert_int_equal(unlink(record), 0);
    test_folder_write(f->data, "run.json", newer, strlen(newer));
    expect_failure(test_launch(f, WORDS(flag)), "has version 2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRAINING_TEST(tasks_restart_from_the_first_moment_up_to_the_limit),
        TRAINING_TEST(a_frozen_task_is_replaced_and_the_folder_stays_locked),
        TRAINING_TEST(an_error_of_its_own_is_not_restarted),
        TRAINING_TEST(a_second_command_resumes_the_same_run_or_none),
        TRAINING_TEST(a_record_of_version_1_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
