/* A cmocka fixture: a fresh cluster of real processes with two CPU devices each, and its clients.
 */
#ifndef VD_TESTS_SUPPORT_CLIENT_CLUSTER_H
#define VD_TESTS_SUPPORT_CLIENT_CLUSTER_H

#include "tests/support/client.h"
#include "tests/support/cluster.h"

typedef struct {
    test_cluster *cluster;
    VD_VEC(client *) clients;
} client_cluster;

int client_cluster_set_up(void **state);
int client_cluster_tear_down(void **state);

/* `jobs` is as for test_cluster_new. */
#define client_cluster_test(test, jobs)                                                            \
    cmocka_unit_test_prestate_setup_teardown(test, client_cluster_set_up,                          \
                                             client_cluster_tear_down, jobs)

/* A new client of that task, which the fixture owns. `state` is the test's. */
client *client_of(void **state, const char *job, int task);

/* A variable on a device. */
varden_output *variable_on(varden_graph *g, const char *device, const char *name,
                           varden_output *initial, unsigned flags);

#endif
