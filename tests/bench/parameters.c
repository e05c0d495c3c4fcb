/* Pull and push through the C API, against one ps that adds what is pushed. */
#include "tests/bench/bench.h"

#include <stdio.h>
#include <string.h>

#include "common/philox.h"

enum { IN_FLIGHT = 4, ROWS = 1000000, WIDTH = 64, BATCH = 4096, BATCHES = 64 };

typedef struct {
    varden_client *client;
    varden_status *status;
    varden_item item;
    varden_transfer *flights[IN_FLIGHT];
    size_t turn;
    int64_t *batches;
} job;

static void push(void *context)
{
    const job *j = context;
    require(varden_push(j->client, 1, &j->item, j->status), j->status);
}

static void pull(void *context)
{
    const job *j = context;
    require(varden_pull(j->client, 1, &j->item, j->status), j->status);
}

static void land(job *j, size_t flight)
{
    if (j->flights[flight])
        require(varden_transfer_wait(j->flights[flight], j->status), j->status);
}

static void push_ahead(void *context)
{
    job *j = context;
    size_t flight = j->turn++ % IN_FLIGHT;
    land(j, flight);
    j->flights[flight] = varden_push_start(j->client, 1, &j->item, j->status);
    require(varden_status_code(j->status), j->status);
}

static void pull_and_push_rows(void *context)
{
    job *j = context;
    j->item.ids = j->batches + j->turn++ % BATCHES * BATCH;
    pull(j);
    push(j);
}

typedef struct {
    const char *name;
    void (*run)(void *context);
    int64_t floats; /* In a call. */
    enum { DENSE, MATRIX, TABLE } kind;
    bool is_sorted; /* The ids ascend, as ps-lite requires. */
} parameter_workload;

static varden_parameter *declare(const job *j, const parameter_workload *w)
{
    varden_declaration *d =
        w->kind == TABLE ? varden_declaration_new_table(w->name, WIDTH)
        : w->kind == MATRIX
            ? varden_declaration_new_variable(w->name, VARDEN_FLOAT32, VARDEN_INTS(ROWS, WIDTH))
            : varden_declaration_new_variable(w->name, VARDEN_FLOAT32, VARDEN_INTS(w->floats));
    varden_declaration_set_constant(d, 0.5);
    varden_parameter *parameter = varden_declare(j->client, d, j->status);
    require(varden_status_code(j->status), j->status);
    varden_declaration_free(d);
    return parameter;
}

static int ascending(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

/* No id is twice in a batch. */
static int64_t *draw_batches(bool sorts)
{
    int64_t *ids = vd_alloc(BATCHES * BATCH, sizeof *ids);
    vd_philox stream = vd_philox_keyed(1, "rows");
    for (size_t i = 0; i < BATCHES * BATCH; i++)
        ids[i] = (int64_t)vd_philox_permute(stream, i, ROWS);
    for (size_t b = 0; sorts && b < BATCHES; b++)
        qsort(ids + b * BATCH, BATCH, sizeof *ids, ascending);
    return ids;
}

static double measure(job j, const parameter_workload *w)
{
    float *gradient = vd_alloc((size_t)w->floats, sizeof(float));
    float *copy = vd_alloc((size_t)w->floats, sizeof(float));
    for (int64_t i = 0; i < w->floats; i++)
        gradient[i] = 1;
    j.item = (varden_item){declare(&j, w), copy, gradient, (size_t)w->floats * sizeof(float),
                           .id_count = w->kind == DENSE ? 0 : BATCH};
    j.batches = draw_batches(w->is_sorted);
    contender c = {w->run, &j};
    race(&c, 1);
    for (size_t flight = 0; flight < IN_FLIGHT; flight++)
        land(&j, flight);
    free(j.batches);
    free(gradient);
    free(copy);
    return c.milliseconds;
}

void measure_parameters(const char *only)
{
    static const parameter_workload rows[] = {
        {"push-8B", push, 2},
        {"push-1MB", push, 250000},
        {"push-1MB-x4", push_ahead, 250000},
        {"push-64MB", push, LARGE_FLOATS},
        {"pull-64MB", pull, LARGE_FLOATS},
        {"rows", pull_and_push_rows, BATCH * WIDTH, MATRIX, true},
        {"rows-unsorted", pull_and_push_rows, BATCH * WIDTH, MATRIX},
        {"table-rows", pull_and_push_rows, BATCH * WIDTH, TABLE},
    };
    test_cluster *cluster = test_cluster_new("ps=1");
    test_cluster_start_all(cluster, NULL);
    job j = {.status = varden_status_new()};
    j.client = varden_client_new(test_cluster_target(cluster, "ps", 0), NULL, j.status);
    require(varden_status_code(j.status), j.status);
    printf("%-16s %10s\n", "workload", "ms");
    for (const parameter_workload *w = rows; w < rows + VD_COUNT(rows); w++)
        if (!only || strcmp(only, w->name) == 0)
            printf("%-16s %10.4f\n", w->name, measure(j, w));
    varden_client_free(j.client);
    varden_status_free(j.status);
    test_cluster_free(cluster);
}
