/* A few schedules of deploy/kill-demo.sh, on generated data. */
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/training.h"

static void the_model_is_the_same_whatever_is_killed(void **state)
{
    test_training *training = *state;
    char *demo = vd_format("%s/deploy/kill-demo.sh", getenv("VARDEN_SOURCE"));
    const char *const *words =
        WORDS(demo, "--schedules", "4", "--", "--steps", "60", "--batch", "8", "--snapshot-seconds",
              "0.02", "--data", test_folder_file(training->data, "."));
    pid_t pid;
    int failure = posix_spawn(&pid, demo, NULL, NULL, (char *const *)words, environ), status;
    free(demo);
    assert_int_equal(failure, 0);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {TRAINING_TEST(the_model_is_the_same_whatever_is_killed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
