/* How time and memory grow with the graph, the table, the workers and the length of a job. */
#include "tests/bench/bench.h"

#include <stdio.h>
#include <string.h>

#include "api/internal.h"
#include "common/graph/graph_def.h"
#include "master/master.h"
#include "proto/tensorflow/master.pb-c.h"

enum { MANY_WORKERS = 32, LARGE_VARIABLES = 16 };

static test_cluster *start_cluster(int workers)
{
    char *jobs = vd_format("ps=1,worker=%d", workers);
    test_cluster *cluster = test_cluster_new(jobs);
    test_cluster_start_all(cluster, NULL);
    free(jobs);
    return cluster;
}

static pid_t pid_of(test_cluster *cluster, const char *job)
{
    return test_cluster_process(cluster, job, 0)->pid;
}

static const char *target_of(test_cluster *cluster, int worker)
{
    return test_cluster_target(cluster, "worker", worker);
}

static void set_up_session(void *r)
{
    const runner *model = r;
    runner fresh = runner_open(model->work, NULL, model->target);
    runner_step(&fresh);
    runner_close(&fresh);
}

static void nodes(void)
{
    test_cluster *cluster = start_cluster(1);
    for (int count = 10000; count <= 100000; count *= 10) {
        workload work = chain_workload(count);
        runner r = runner_open(&work, NULL, target_of(cluster, 0));
        runner_initialize(&r);
        contender c[] = {{set_up_session, &r}, {runner_step, &r}};
        race(c, 2);
        printf("a chain of %6d nodes: session and first step %.1f ms, step %.2f ms\n", count,
               c[0].milliseconds, c[1].milliseconds);
        runner_close(&r);
        workload_end(&work);
    }
    test_cluster_free(cluster);
}

static void table(void)
{
    test_cluster *cluster = start_cluster(1);
    for (int rows = 1000000; rows <= 10000000; rows *= 10) {
        workload work = embedding_workload(rows);
        runner r = runner_open(&work, NULL, target_of(cluster, 0));
        runner_initialize(&r);
        contender c = {runner_step, &r};
        race(&c, 1);
        printf("a table of %8d rows: sparse step %.2f ms\n", rows, c.milliseconds);
        runner_close(&r);
        workload_end(&work);
    }
    test_cluster_free(cluster);
}

/* A thread that keeps one worker busy. */
typedef struct {
    pthread_t thread;
    workload work;
    runner runner;
    int worker, variables;
    bool dense;
    vd_time until;
    int steps;
} client;

static void *keep_busy(void *context)
{
    client *c = context;
    for (c->steps = 0; vd_now() < c->until; c->steps++) {
        char name[32];
        snprintf(name, sizeof name, "%s%d", c->dense ? "dense" : "sparse",
                 (c->worker + c->steps) % c->variables);
        c->work.target = varden_find_op(c->work.graph, name);
        runner_step(&c->runner);
    }
    return NULL;
}

static client *open_clients(test_cluster *cluster, int count, int variables)
{
    client *clients = vd_alloc((size_t)count, sizeof *clients);
    for (int i = 0; i < count; i++) {
        client *c = &clients[i];
        *c = (client){.work = traffic_workload(variables, i), .worker = i, variables};
        c->runner = runner_open(&c->work, NULL, target_of(cluster, i));
        require(varden_session_initialize(c->runner.session, NULL, c->runner.status),
                c->runner.status);
        c->work.target = varden_local_variables_initializer(c->work.graph);
        runner_step(&c->runner);
    }
    return clients;
}

static void close_clients(client *clients, int count)
{
    for (int i = 0; i < count; i++) {
        runner_close(&clients[i].runner);
        workload_end(&clients[i].work);
    }
    free(clients);
}

/* The first `dense` of them push whole variables, and the rest rows. Gives the steps per second. */
static double run_clients(client *clients, int count, int dense, int seconds)
{
    vd_time began = vd_now();
    for (int i = 0; i < count; i++) {
        clients[i].dense = i < dense;
        clients[i].until = began + seconds * VD_SECOND;
        assert_false(pthread_create(&clients[i].thread, NULL, keep_busy, &clients[i]));
    }
    int steps = 0;
    for (int i = 0; i < count; i++) {
        pthread_join(clients[i].thread, NULL);
        steps += clients[i].steps;
    }
    return steps / ((double)(vd_now() - began) / VD_SECOND);
}

static void workers(void)
{
    test_cluster *cluster = start_cluster(MANY_WORKERS);
    client *clients = open_clients(cluster, MANY_WORKERS, 1);
    run_clients(clients, MANY_WORKERS, 0, 1);
    run_clients(clients, MANY_WORKERS, MANY_WORKERS, 1);
    static const int counts[] = {1, 3, 8, MANY_WORKERS};
    for (size_t i = 0; i < VD_COUNT(counts); i++) {
        double sparse = run_clients(clients, counts[i], 0, 2);
        double dense = run_clients(clients, counts[i], counts[i], 3);
        printf("%2d workers: %.0f sparse steps a second, or %.1f pushes of 64 MB\n", counts[i],
               sparse, dense);
    }
    printf("the ps, with one 64 MB variable, peaked at %.0f MB\n",
           memory_mb(pid_of(cluster, "ps"), "VmHWM"));
    close_clients(clients, MANY_WORKERS);
    test_cluster_free(cluster);
}

static void peak(void)
{
    enum { WORKERS = 12, DENSE = 8 };
    test_cluster *cluster = start_cluster(WORKERS);
    client *clients = open_clients(cluster, WORKERS, LARGE_VARIABLES);
    run_clients(clients, WORKERS, DENSE, 8);
    printf("a ps with %d variables of 64 MB, under %d dense and %d sparse workers, peaked at %.0f "
           "MB\n",
           LARGE_VARIABLES, DENSE, WORKERS - DENSE, memory_mb(pid_of(cluster, "ps"), "VmHWM"));
    close_clients(clients, WORKERS);
    test_cluster_free(cluster);
}

static void print_footprint(test_cluster *cluster, int count, const char *of)
{
    printf("after %7d %s:", count, of);
    static const char *const jobs[] = {"worker", "ps"};
    for (int i = 0; i < 2; i++)
        printf(" %s %.1f MB and %d descriptors%s", jobs[i],
               memory_mb(pid_of(cluster, jobs[i]), "VmRSS"), open_files(pid_of(cluster, jobs[i])),
               i ? "\n" : ",");
}

static void steps(void)
{
    test_cluster *cluster = start_cluster(1);
    workload work = exchange_workload(1, 2);
    runner r = runner_open(&work, NULL, target_of(cluster, 0));
    runner_initialize(&r);
    for (int done = 1; done <= 1000000; done++) {
        runner_step(&r);
        if (done == 100000 || done == 200000 || done == 1000000)
            print_footprint(cluster, done, "steps");
    }
    runner_close(&r);
    workload_end(&work);
    test_cluster_free(cluster);
}

/* As a client that dies does: it connects, runs a step, and never closes its session. */
static void abandon_session(vd_rpc *rpc, const char *address, const workload *work)
{
    vd_arena *arena = vd_arena_new();
    vd_callee master = {vd_channel_new(rpc, address), "the master", address};
    vd_patience patience = {.deadline = VD_NEVER};
    vd_error err;
    Tensorflow__CreateSessionRequest create = TENSORFLOW__CREATE_SESSION_REQUEST__INIT;
    Tensorflow__CreateSessionResponse *session;
    create.graph_def = vd_graph_export(work->graph->nodes, 0, arena);
    assert_ok(vd_ask(&master, VD_MASTER_METHOD("CreateSession"), &create, &patience, arena,
                     &tensorflow__create_session_response__descriptor, &session, &err),
              &err);
    Tensorflow__RunStepRequest step = TENSORFLOW__RUN_STEP_REQUEST__INIT;
    step.session_handle = session->session_handle;
    step.target = (char *[]){(char *)varden_op_name(work->target)};
    step.n_target = 1;
    assert_ok(
        vd_ask(&master, VD_MASTER_METHOD("RunStep"), &step, &patience, NULL, NULL, NULL, &err),
        &err);
    vd_unref(master.channel);
    vd_unref(arena);
}

static void sessions(void)
{
    test_cluster *cluster = start_cluster(1);
    workload work = exchange_workload(1, 2);
    runner r = runner_open(&work, NULL, target_of(cluster, 0));
    runner_initialize(&r);
    runner_close(&r);
    vd_rpc *rpc = vd_rpc_new();
    for (int done = 1; done <= 3000; done++) {
        abandon_session(rpc, test_cluster_address(cluster, "worker", 0), &work);
        if (done == 100 || done == 300 || done == 1000 || done == 3000)
            print_footprint(cluster, done, "abandoned sessions");
    }
    vd_rpc_free(rpc);
    workload_end(&work);
    test_cluster_free(cluster);
}

void measure_growth(const char *only)
{
    static const struct {
        const char *name;
        void (*measure)(void);
    } figures[] = {{"nodes", nodes}, {"table", table}, {"workers", workers},
                   {"peak", peak},   {"steps", steps}, {"sessions", sessions}};
    for (size_t i = 0; i < VD_COUNT(figures); i++)
        if (!only || strcmp(only, figures[i].name) == 0)
            figures[i].measure();
}
