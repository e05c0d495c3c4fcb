/* Runs single kernels, with no executor or server. */
#ifndef VD_TESTS_SUPPORT_KERNEL_BENCH_H
#define VD_TESTS_SUPPORT_KERNEL_BENCH_H

#include "common/graph/attr.h"
#include "tests/support/test.h"
#include "worker/op_table.h"

/* Owns every node, kernel and tensor that it hands out. */
typedef struct {
    vd_op_table *table;
    vd_graph *graph;
    vd_environment env;
    vd_error err;
    vd_tensor **out; /* Of the latest run. */
    VD_VEC(vd_kernel *) kernels;
} kernel_bench;

/* cmocka fixtures; the state is a kernel_bench with two threads. */
int bench_setup(void **state);
int bench_teardown(void **state);
#define bench_test(test) cmocka_unit_test_setup_teardown(test, bench_setup, bench_teardown)

vd_tensor *bench_tensor(kernel_bench *b, vd_dtype dtype, const vd_shape *shape, const void *data);

/* A node to set attrs on, with vd_node_set_int(b->graph, ...) and the like. */
vd_node *bench_node(kernel_bench *b, const char *op);

/* Runs `node`, whose kernel is made on first use. Type attrs that the inputs decide may be left
 * out. The kernel must not be left waiting. */
vd_code bench_run_with(kernel_bench *b, vd_node *node, vd_tensor *const *inputs, size_t count);
#define bench_run(b, node, ...)                                                                    \
    bench_run_with(b, node, (vd_tensor *[]){__VA_ARGS__},                                          \
                   sizeof((vd_tensor *[]){__VA_ARGS__}) / sizeof(vd_tensor *))

#endif
