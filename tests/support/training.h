/* `varden train` on small generated data, for cmocka tests. Any trouble fails the test. */
#ifndef VD_TESTS_SUPPORT_TRAINING_H
#define VD_TESTS_SUPPORT_TRAINING_H

#include "tests/support/cluster.h"
#include "tests/support/image_files.h"

/* The state of a test. The tear-down ends all of it. */
typedef struct {
    test_folder *data;     /* An image set of 8 x 8 pixels. */
    test_cluster *cluster; /* NULL until the test makes one. */
    test_process process;
} test_training;

int test_training_set_up(void **state);
int test_training_tear_down(void **state);
#define TRAINING_TEST(test)                                                                        \
    cmocka_unit_test_setup_teardown(test, test_training_set_up, test_training_tear_down)

/* What --json prints. A key that is absent gives false. */
typedef struct {
    int steps, batches;
    long long seed;
    double test_accuracy;
    char initial_digest[40], final_digest[40];
    bool replicas_agree;
} test_result;

/* Start `varden train --json --data DATA FLAGS`: as the launcher, in `process`, or as one worker of
 * the cluster. */
test_process *test_launch(test_training *training, const char *const *flags);
test_process *test_start_worker(test_training *training, int worker, const char *const *flags);

/* Waits for either to succeed. */
test_result test_await_result(test_process *process);

#endif
