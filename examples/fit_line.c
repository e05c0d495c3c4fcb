/* Fits y = 3x + 2 on a cluster, in synchronous steps. Start one copy for each worker:
 *
 *     deploy/local-cluster.sh up --ps 2 --workers 2     (prints the workers' targets)
 *     build/examples/fit_line TARGET_0 0 2 &
 *     build/examples/fit_line TARGET_1 1 2
 *
 * The result has the same bits for any number of ps tasks, and for one to four workers. */
#include <stdio.h>
#include <stdlib.h>

#include <varden.h>

enum { REPLICAS = 4, STEPS = 200, BATCH = 16 };

typedef struct {
    varden_output *x, *y, *parameters;
    varden_trainer *trainer;
} model;

static model build(varden_graph *g)
{
    model m;
    varden_place_variables(g, "ps", VARDEN_ROUND_ROBIN);
    varden_initializer *noise = varden_init_normal(g, 0, 1);
    varden_output *slope = varden_variable(g, "slope", VARDEN_FLOAT32, VARDEN_NONE, noise, 0);
    varden_output *offset = varden_variable(g, "offset", VARDEN_FLOAT32, VARDEN_NONE, noise, 0);
    m.parameters = varden_read_flat(g, VARDEN_OUTPUTS(slope, offset));

    m.x = varden_placeholder(g, "x", VARDEN_FLOAT32, VARDEN_INTS(BATCH));
    m.y = varden_placeholder(g, "y", VARDEN_FLOAT32, VARDEN_INTS(BATCH));
    varden_output *miss = varden_sub(g, varden_add(g, varden_mul(g, slope, m.x), offset), m.y);
    varden_output *loss = varden_mean(g, varden_mul(g, miss, miss), VARDEN_NONE);

    m.trainer = varden_train(g, VARDEN_SYNC, REPLICAS, STEPS);
    varden_optimizer *optimizer = varden_momentum(g, varden_scalar(g, VARDEN_FLOAT32, 0.1), 0.8);
    varden_trainer_minimize(m.trainer, optimizer, loss, VARDEN_NONE);
    return m;
}

/* A batch depends only on its step and replica, so it does not matter which worker makes it. */
static varden_code run_batch(const model *m, int64_t step, int replica, varden_status *status)
{
    float x[BATCH], y[BATCH];
    for (int i = 0; i < BATCH; i++) {
        x[i] = (float)(((step * REPLICAS + replica) * BATCH + i) * 37 % 201) / 100 - 1;
        y[i] = 3 * x[i] + 2;
    }
    varden_tensor *batch[] = {varden_tensor_new(VARDEN_FLOAT32, VARDEN_INTS(BATCH), x, NULL),
                              varden_tensor_new(VARDEN_FLOAT32, VARDEN_INTS(BATCH), y, NULL)};
    varden_code code = varden_trainer_run(m->trainer, VARDEN_OUTPUTS(m->x, m->y), batch,
                                          VARDEN_NONE, NULL, status);
    varden_tensor_free(batch[0]);
    varden_tensor_free(batch[1]);
    return code;
}

static void train(const model *m, varden_session *session, int worker, int workers,
                  varden_status *status)
{
    if (varden_trainer_join(m->trainer, session, worker, workers, status) != VARDEN_OK)
        return;
    int64_t step;
    int replica;
    while (varden_trainer_next(m->trainer, &step, &replica, status))
        if (run_batch(m, step, replica, status) != VARDEN_OK)
            return;

    varden_tensor *result;
    if (varden_session_run(session, VARDEN_NONE, NULL, 1, &m->parameters, &result, VARDEN_NONE,
                           status) != VARDEN_OK)
        return;
    const float *line = varden_tensor_data(result);
    printf("y = %.3f x + %.3f\n", line[0], line[1]);
    varden_tensor_free(result);
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fprintf(stderr, "usage: %s grpc://HOST:PORT WORKER WORKERS\n", argv[0]);
        return 2;
    }
    varden_status *status = varden_status_new();
    varden_graph *graph = varden_graph_new();
    model m = build(graph);
    varden_session *session = varden_session_new(graph, argv[1], NULL, status);
    if (session)
        train(&m, session, (int)strtol(argv[2], NULL, 10), (int)strtol(argv[3], NULL, 10), status);

    bool failed = varden_status_code(status) != VARDEN_OK;
    if (failed)
        fprintf(stderr, "%s: %s\n", argv[0], varden_status_message(status));
    varden_session_free(session);
    varden_graph_free(graph);
    varden_status_free(status);
    return failed;
}
