/* Runs the master's passes, with no server. The cluster is ps 0 and 1, stock 0 (which is stock
 * TensorFlow and has a GPU), and workers 0 (the master's own) and 1. The rest have two CPUs. */
#ifndef VD_TESTS_SUPPORT_PLAN_BENCH_H
#define VD_TESTS_SUPPORT_PLAN_BENCH_H

#include "common/graph/attr.h"
#include "common/graph/marks.h"
#include "master/passes.h"
#include "tests/support/graph_text.h"
#include "tests/support/test.h"
#include "worker/op_table.h"

enum { PS0, PS1, STOCK, WORKER0, WORKER1, TASK_COUNT, NOWHERE = -1 };

typedef struct {
    vd_graph *graph; /* The session's. */
    vd_op_table *table;
    vd_cluster *cluster;
    vd_pass_context context;
    atomic_long names;
    bool visible[TASK_COUNT], described[TASK_COUNT];
    vd_task_info infos[TASK_COUNT];
    vd_device_name devices[TASK_COUNT][2];
    uint64_t incarnations[TASK_COUNT][2];
    vd_partitions partitions; /* Of the latest plan. */
    vd_error err;
} plan_bench;

int plan_setup(void **state);
int plan_teardown(void **state);
#define plan_test(test) cmocka_unit_test_setup_teardown(test, plan_setup, plan_teardown)

/* Each is a list of names with spaces between. On success it also checks that each partition has
 * sound frames, and that each _Send has its _Recv. */
vd_code plan(plan_bench *b, const char *feeds, const char *fetches, const char *targets);
vd_code plan_step(plan_bench *b, const vd_step_spec *step);

/* About the latest plan. `planned` fails the test if there is no such node. */
const vd_node *planned(const plan_bench *b, const char *name);
int task_of(const plan_bench *b, const char *name);
int count_ops(const plan_bench *b, int task, const char *op);

/* The name of the node that gives input `i`. */
const char *input_of(const plan_bench *b, const char *name, size_t i);

/* Whether there is a path within their partition, within one iteration. */
bool runs_after(const plan_bench *b, const char *later, const char *earlier);

#endif
