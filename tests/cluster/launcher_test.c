/* `varden train` starts real processes, and leaves none behind. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/training.h"

/* Master, two ps and two workers. */
enum { CHILDREN = 5 };

/* How many processes of the group have `words` in their command line; *found is one of them. */
static int count_processes(pid_t group, const char *words, pid_t *found)
{
    glob_t files;
    int count = 0;
    assert_int_equal(glob("/proc/[0-9]*/cmdline", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        pid_t pid = (pid_t)strtol(files.gl_pathv[i] + strlen("/proc/"), NULL, 10);
        FILE *file = getpgid(pid) == group ? fopen(files.gl_pathv[i], "r") : NULL;
        if (!file)
            continue;
        char line[4096] = {0};
        for (size_t size = fread(line, 1, sizeof line - 1, file); size--;)
            line[size] = line[size] ? line[size] : ' ';
        fclose(file);
        if (strstr(line, words)) {
            *found = pid;
            count++;
        }
    }
    globfree(&files);
    return count;
}

/* Gives the launcher's process group, once training is under way. */
static pid_t launch_endless(test_training *training)
{
    test_process *launcher = test_launch(training, WORDS("--steps=1000000000", "--batch=4"));
    test_process_await(launcher, TEST_STDERR, "loss");
    assert_int_equal(count_processes(launcher->pid, "--supervised", &(pid_t){0}), CHILDREN);
    return launcher->pid;
}

static void assert_gone(pid_t group)
{
    assert_int_equal(count_processes(group, "--supervised", &(pid_t){0}), 0);
}

static void assert_one_error(test_process *launcher, const char *text)
{
    assert_string_equal(test_process_output(launcher, TEST_STDOUT), "");
    const char *log = test_process_output(launcher, TEST_STDERR),
               *error = strstr(log, "varden train");
    assert_contains(error, text);
    assert_string_equal(strchr(error, '\n'), "\n");
}

static void both_models_learn_in_both_modes(void **state)
{
    enum { STEPS = 20 };
    for (int i = 0; i < 4; i++) {
        bool is_async = i % 2;
        test_process *launcher = test_launch(
            *state, WORDS(i < 2 ? "--model=mlp" : "--model=convnet",
                          is_async ? "--mode=async" : "--mode=sync", "--steps=20", "--batch=8"));
        pid_t group = launcher->pid;
        test_result result = test_await_result(launcher);
        assert_gone(group);
        assert_int_equal(result.steps, STEPS);
        /* In async mode each worker may compute one gradient that comes too late. */
        assert_in_range(result.batches, is_async ? STEPS : 2 * STEPS,
                        is_async ? STEPS + 2 : 2 * STEPS);
        assert_true(result.replicas_agree);
        assert_near(result.test_accuracy, 1, 0.3); /* Guessing gets a quarter. */
        assert_contains(test_process_output(launcher, TEST_STDERR), "step 20/20");
    }
}

static void the_quickstart_reaches_its_accuracy(void **state)
{
#ifdef VD_SANITIZED
    skip(); /* It would take minutes, on paths that the smaller runs cover. */
#endif
    static const struct {
        const char *mode;
        double least;
    } runs[] = {{"--mode=sync", 0.86}, {"--mode=async", 0.85}};
    for (size_t i = 0; i < VD_COUNT(runs); i++) {
        test_result result = test_await_result(
            test_launch(*state, WORDS("--data=fashion-mnist", runs[i].mode, "--seed=1")));
        assert_int_equal(result.steps, 1200);
        assert_near(result.test_accuracy, 1, 1 - runs[i].least);
    }
}

static void cifar_batches_train_the_convnet(void **state)
{
    test_training *training = *state;
    test_folder_free(training->data);
    training->data = test_folder_new();
    uint8_t records[2][3073] = {{0, 200}, {9, 0, 200}};
    test_folder_write(training->data, "data_batch_1.bin", records, sizeof records);
    test_folder_write(training->data, "test_batch.bin", records, sizeof records);
    test_result result = test_await_result(test_launch(
        training, WORDS("--model=convnet", "--steps=1", "--batch=2", "--ps=1", "--workers=1")));
    assert_string_not_equal(result.initial_digest, result.final_digest);
}

static void control_c_stops_every_task(void **state)
{
    test_training *training = *state;
    pid_t group = launch_endless(training);
    assert_int_equal(kill(-group, SIGINT), 0); /* A terminal signals the whole group. */
    test_process_expect(&training->process, 128 + SIGINT);
    assert_gone(group);
    assert_one_error(&training->process, "interrupted");
}

static void sigterm_stops_even_a_frozen_task(void **state)
{
    test_training *training = *state;
    pid_t group = launch_endless(training), ps = 0;
    assert_int_equal(count_processes(group, "--job ps --task 0", &ps), 1);
    assert_int_equal(kill(ps, SIGSTOP), 0);
    test_process_signal(&training->process, SIGTERM);
    test_process_expect(&training->process, 128 + SIGTERM);
    assert_gone(group);
}

static void the_tasks_die_with_the_launcher(void **state)
{
    test_training *training = *state;
    assert_int_equal(prctl(PR_SET_CHILD_SUBREAPER, 1), 0); /* The orphans come to this process. */
    pid_t group = launch_endless(training);
    test_process_signal(&training->process, SIGKILL);
    test_process_expect(&training->process, 128 + SIGKILL);
    int ended = 0;
    for (int tick = 0; tick < 6000 && ended < CHILDREN; tick++, usleep(10000))
        ended += waitpid(-group, NULL, WNOHANG) > 0;
    if (ended < CHILDREN)
        kill(-group, SIGKILL);
    assert_int_equal(ended, CHILDREN);
    assert_gone(group);
}

static void a_lost_task_is_named_once(void **state)
{
    test_training *training = *state;
    pid_t group = launch_endless(training), ps = 0;
    assert_int_equal(count_processes(group, "--job ps --task 1", &ps), 1);
    assert_int_equal(kill(ps, SIGKILL), 0);
    test_process_expect(&training->process, 1);
    assert_gone(group);
    assert_contains(test_process_output(&training->process, TEST_STDERR),
                    "varden train: /job:ps/replica:0/task:1 was killed by signal 9");
}

static void an_error_in_every_worker_is_shown_once(void **state)
{
    test_process *launcher = test_launch(*state, WORDS("--rate=1e30", "--steps=50"));
    pid_t group = launcher->pid;
    test_process_expect(launcher, 1);
    assert_gone(group);
    assert_one_error(launcher, "try a lower --rate");
}

static void truncated_data_starts_nothing(void **state)
{
    test_training *training = *state;
    assert_int_equal(truncate(test_folder_file(training->data, "train-images-idx3-ubyte"), 999), 0);
    test_process *launcher = test_launch(training, WORDS("--steps=1"));
    test_process_expect(launcher, 1);
    assert_one_error(launcher, "train-images-idx3-ubyte is truncated");
    assert_null(strstr(test_process_output(launcher, TEST_STDERR), "Training"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRAINING_TEST(both_models_learn_in_both_modes),
        TRAINING_TEST(the_quickstart_reaches_its_accuracy),
        TRAINING_TEST(cifar_batches_train_the_convnet),
        TRAINING_TEST(control_c_stops_every_task),
        TRAINING_TEST(sigterm_stops_even_a_frozen_task),
        TRAINING_TEST(the_tasks_die_with_the_launcher),
        TRAINING_TEST(a_lost_task_is_named_once),
        TRAINING_TEST(an_error_in_every_worker_is_shown_once),
        TRAINING_TEST(truncated_data_starts_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
