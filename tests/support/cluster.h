/* A cluster of real processes on free loopback ports, for cmocka tests:
 *
 *     test_cluster *cluster = test_cluster_new("ps=2,worker=1");      (in the set-up)
 *     test_cluster_start_all(cluster, WORDS("--seed", "1"));
 *     ... test_cluster_target(cluster, "worker", 0) ...
 *     test_cluster_free(cluster);                                     (in the tear-down)
 *
 * Call from the test's main thread. Any trouble fails the test. */
#ifndef VD_TESTS_SUPPORT_CLUSTER_H
#define VD_TESTS_SUPPORT_CLUSTER_H

#include "common/cluster.h"
#include "tests/support/process.h"

typedef struct test_cluster test_cluster;

/* Reserves the ports and starts nothing. */
test_cluster *test_cluster_new(const char *jobs);

/* Stops what still runs, as test_cluster_stop does. Accepts NULL. */
void test_cluster_free(test_cluster *cluster);

/* Run `varden server FLAGS` and wait until it listens. `flags` may be NULL. The first takes every
 * task that is not running. A task that has ended can be started again. */
void test_cluster_start_all(test_cluster *cluster, const char *const *flags);
void test_cluster_start(test_cluster *cluster, const char *job, int task, const char *const *flags);

/* Runs `varden WORDS` with the task's TF_CONFIG, without waiting. */
test_process *test_cluster_spawn(test_cluster *cluster, const char *job, int task,
                                 const char *const *words);

/* SIGTERM, failing unless the task exits with 0: so a sanitizer's report fails the test. */
void test_cluster_stop(test_cluster *cluster, const char *job, int task);

/* SIGKILL, failing if the task had already ended. */
void test_cluster_kill(test_cluster *cluster, const char *job, int task);

/* These belong to the cluster. */
test_process *test_cluster_process(test_cluster *cluster, const char *job, int task);
const char *test_cluster_address(test_cluster *cluster, const char *job, int task); /* HOST:PORT */
const char *test_cluster_target(test_cluster *cluster, const char *job, int task);  /* grpc://... */
const char *test_cluster_config(test_cluster *cluster, const char *job, int task);
#endif
