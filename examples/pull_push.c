/* Learns a score for each of a few items, with no graph: the gradient is worked out here, and the
 * cluster keeps the values and runs the optimizer. Start one copy for each replica:
 *
 *     deploy/local-cluster.sh up --ps 2 --workers 1     (prints the tasks' targets)
 *     build/examples/pull_push TARGET 0 2 &
 *     build/examples/pull_push TARGET 1 2
 *
 * The result has the same bits for any number of ps tasks. */
#include <stdio.h>
#include <stdlib.h>

#include <varden.h>

enum { STEPS = 100, ITEMS = 4, BATCH = 3 };

/* Any int64 is an id. */
static const int64_t item_ids[ITEMS] = {7, -1, 123456789012, 42};
static const float true_scores[ITEMS] = {1, 2, 3, 4};

static varden_code take_step(varden_client *client, varden_parameter *table, int replica,
                             varden_status *status)
{
    int64_t first = varden_client_step(client) + replica, ids[BATCH];
    for (int i = 0; i < BATCH; i++)
        ids[i] = item_ids[(first + i) % ITEMS];
    float scores[BATCH], gradient[BATCH];
    varden_item item = {.parameter = table,
                        .into = scores,
                        .from = gradient,
                        .size = sizeof scores,
                        .ids = ids,
                        .id_count = BATCH};
    if (varden_pull(client, 1, &item, status) != VARDEN_OK)
        return varden_status_code(status);
    for (int i = 0; i < BATCH; i++)
        gradient[i] = scores[i] - true_scores[(first + i) % ITEMS];
    if (varden_push(client, 1, &item, status) != VARDEN_OK)
        return varden_status_code(status);
    return varden_client_end_step(client, status);
}

static varden_code train(varden_client *client, int replica, varden_status *status)
{
    varden_declaration *declaration = varden_declaration_new_table("scores", 1);
    varden_declaration_set_normal(declaration, 0, 0.1);
    varden_declaration_set_adagrad(declaration, 1, 0.1, 0);
    varden_parameter *table = varden_declare(client, declaration, status);
    varden_declaration_free(declaration);

    varden_code code = varden_status_code(status);
    while (code == VARDEN_OK && varden_client_step(client) < STEPS) {
        code = take_step(client, table, replica, status);
        if (code == VARDEN_ABORTED) /* A ps has restarted: go on from the last snapshot. */
            code = varden_client_rejoin(client, status);
    }
    float scores[ITEMS];
    varden_item all = {.parameter = table,
                       .into = scores,
                       .size = sizeof scores,
                       .ids = item_ids,
                       .id_count = ITEMS};
    if (code == VARDEN_OK && (code = varden_pull(client, 1, &all, status)) == VARDEN_OK)
        printf("scores: %.3f %.3f %.3f %.3f\n", scores[0], scores[1], scores[2], scores[3]);
    return code;
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("Usage: pull_push TARGET REPLICA REPLICAS\n", stderr);
        return 2;
    }
    int replica = (int)strtol(argv[2], NULL, 10), replicas = (int)strtol(argv[3], NULL, 10);
    varden_status *status = varden_status_new();
    varden_client_options *options = varden_client_options_new();
    varden_client_options_set_mode(options, VARDEN_SYNC, replica, replicas);
    varden_client *client = varden_client_new(argv[1], options, status);
    bool succeeded = client && train(client, replica, status) == VARDEN_OK;
    if (!succeeded)
        fprintf(stderr, "pull_push: %s\n", varden_status_message(status));
    varden_client_free(client);
    varden_client_options_free(options);
    varden_status_free(status);
    return succeeded ? 0 : 1;
}
