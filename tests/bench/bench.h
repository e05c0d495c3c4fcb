/* What the sections of the benchmark share. Any failure ends the program. */
#ifndef VD_TESTS_BENCH_BENCH_H
#define VD_TESTS_BENCH_BENCH_H

#include "api/varden.h"
#include "common/clock.h"
#include "tests/support/cluster.h"

#define PS "/job:ps/task:0"
#define WORKER "/job:worker/task:0"

/* 64 MB of them. */
enum { LARGE_FLOATS = 16000000 };

/* measure.c */

void require(varden_code code, const varden_status *status);

/* Something to time, such as one step. */
typedef struct {
    void (*run)(void *context);
    void *context;
    double milliseconds; /* The result. */
} contender;

/* Warms each up, then times them in turn for several rounds, and keeps each one's median round. So
 * a machine whose speed drifts treats them alike. */
void race(contender *contenders, size_t count);

/* From /proc/PID/status, in millions of bytes: "VmRSS" now, or the peak "VmHWM". */
double memory_mb(pid_t pid, const char *field);
int open_files(pid_t pid);

/* One graph, and the step that is timed on it. */
typedef struct {
    varden_graph *graph;
    varden_op *target;
    size_t feed_count;
    varden_output *feeds[2];
    varden_tensor *values[2];
} workload;

typedef struct {
    const workload *work;
    const char *target;
    varden_session *session;
    varden_status *status;
} runner;

/* On `server`, or else on `target`. */
runner runner_open(const workload *work, varden_server *server, const char *target);
void runner_initialize(const runner *r);
void runner_step(void *r);
void runner_close(runner *r);
void workload_end(workload *work);

/* The task that `tf_config` names, in this process. */
varden_server *serve_here(const char *tf_config);

/* workloads.c */

typedef struct {
    const char *name;
    workload (*build)(void);
} named_workload;

/* Ends with an empty row. */
extern const named_workload workloads[];

/* `count` variables on the ps, each moved toward one on the worker. */
workload exchange_workload(int count, int64_t floats);

/* Adds 64 MB on one task to a variable on another. */
workload transfer_workload(const char *from, const char *to);
workload embedding_workload(int64_t rows);
workload chain_workload(int nodes);

/* Adds the worker's own 64 MB to each of `count` variables on the ps: the targets are named
 * "dense0" and so on, and "sparse0" adds 4,096 random rows. */
workload traffic_workload(int count, int worker);

/* bare.c: the transport with no varden on top, against a child process. */

typedef struct bare bare;

/* Forks, so it must come before anything starts gRPC or a thread. */
bare *bare_start(void);
void bare_stop(bare *b);

/* Each takes a bare. The large ones move 64 MB into the peer's memory, and wait to hear so. */
void bare_tcp_small(void *b);
void bare_tcp_large(void *b);
void bare_stream_large(void *b);
void bare_unary(void *b);

/* Round trips in a row, each started by the I/O thread as the one before ends. */
enum { BARE_ROUND_TRIPS = 100 };
void bare_stream_small(void *b);

/* The sections. `only` names one workload or figure, or is NULL. */
void measure_limits(bare *b);
void measure_workloads(const char *only);
void measure_parameters(const char *only);
void measure_growth(const char *only);
void measure_delay(void);

#endif
