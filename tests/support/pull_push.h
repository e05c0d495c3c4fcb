/* A cmocka fixture for pull and push: a cluster of real processes with the seed 1, and its clients.
 * Any trouble fails the test. */
#ifndef VD_TESTS_SUPPORT_PULL_PUSH_H
#define VD_TESTS_SUPPORT_PULL_PUSH_H

#include "tests/support/client.h"
#include "tests/support/cluster.h"
#include "tests/support/folder.h"

typedef struct {
    test_cluster *cluster;
    test_folder *folder;
    client *c;                      /* A graph on ps 0, with the status and arena for everything. */
    varden_client_options *options; /* For the next client. */
    VD_VEC(varden_client *) clients;
    VD_VEC(varden_declaration *) declarations;
} pull_push;

/* `jobs` is as for test_cluster_new, or NULL to start no cluster yet. */
int pull_push_set_up(void **state);
int pull_push_tear_down(void **state);
#define pull_push_test(test, jobs)                                                                 \
    cmocka_unit_test_prestate_setup_teardown(test, pull_push_set_up, pull_push_tear_down, jobs)

/* Ends the clients and the cluster, and starts another. With `keeps_state`, it has a state folder.
 */
void pull_push_start(pull_push *f, const char *jobs, bool keeps_state);

/* Kills a ps and starts it again, in the same way. */
void pull_push_restart(pull_push *f, int task, bool keeps_state);

/* The fixture owns what these return. A NULL `target` stands for ps 0. */
varden_client *pull_push_client(pull_push *f, const char *target);
varden_declaration *floats_named(pull_push *f, const char *name, int rank, const int64_t *dims);
varden_declaration *table_named(pull_push *f, const char *name, int64_t width);
varden_declaration *keep_declaration(pull_push *f, varden_declaration *declaration);
varden_parameter *declare_on(pull_push *f, varden_client *on,
                             const varden_declaration *declaration);

/* A float32 parameter, whole or, with `ids`, those rows. */
size_t floats_in(const varden_parameter *parameter, size_t count, const int64_t *ids);
float *pull_floats(pull_push *f, varden_client *on, varden_parameter *parameter, size_t count,
                   const int64_t *ids);
void push_floats(pull_push *f, varden_client *on, varden_parameter *parameter, size_t count,
                 const int64_t *ids, const float *values);

/* `count` values in [-1, 1) that depend on `seed` alone. */
float *noise(pull_push *f, size_t count, uint64_t seed);

#define assert_floats(values, ...)                                                                 \
    assert_memory_equal(values, ((float[]){__VA_ARGS__}), sizeof((float[]){__VA_ARGS__}))

#endif
