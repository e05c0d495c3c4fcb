#include "tests/support/client_cluster.h"

int client_cluster_set_up(void **state)
{
    test_cluster *cluster = test_cluster_new(*state);
    client_cluster *fixture = *state = VD_NEW(client_cluster);
    fixture->cluster = cluster;
    test_cluster_start_all(cluster, WORDS("--cpu-devices", "2", "--seed", "1"));
    return 0;
}

int client_cluster_tear_down(void **state)
{
    client_cluster *fixture = *state;
    for (size_t i = 0; i < fixture->clients.count; i++)
        client_free(fixture->clients.items[i]);
    free(fixture->clients.items);
    test_cluster_free(fixture->cluster);
    free(fixture);
    return 0;
}

client *client_of(void **state, const char *job, int task)
{
    client_cluster *fixture = *state;
    client *c = client_new(test_cluster_target(fixture->cluster, job, task));
    VD_PUSH(&fixture->clients, c);
    return c;
}

varden_output *variable_on(varden_graph *g, const char *device, const char *name,
                           varden_output *initial, unsigned flags)
{
    varden_push_device(g, device);
    varden_output *variable = varden_variable_from(g, name, initial, flags);
    varden_pop(g);
    return variable;
}
