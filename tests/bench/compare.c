/* Steps against the transport's limits, and against stock TensorFlow. */
#include "tests/bench/bench.h"

#include <stdio.h>
#include <string.h>

/* One ps and one worker. */
typedef struct {
    const char *name;
    test_cluster *cluster;
    varden_server *worker; /* If that is in this process. */
} setting;

static setting embedded_worker(void)
{
    setting s = {"in-process", test_cluster_new("ps=1,worker=1")};
    test_cluster_start(s.cluster, "ps", 0, NULL);
    s.worker = serve_here(test_cluster_config(s.cluster, "worker", 0));
    return s;
}

/* `program` stands in for `varden server`. */
static setting separate_worker(const char *name, const char *program)
{
    char *usual = vd_strdup(getenv("VARDEN"));
    setenv("VARDEN", program ? program : usual, 1);
    setting s = {name, test_cluster_new("ps=1,worker=1")};
    vd_time began = vd_now();
    test_cluster_start_all(s.cluster, NULL);
    double seconds = (double)(vd_now() - began) / VD_SECOND;
    printf("%-12s listening after %.3f s, idle ps %.0f MB\n", name, seconds,
           memory_mb(test_cluster_process(s.cluster, "ps", 0)->pid, "VmRSS"));
    setenv("VARDEN", usual, 1);
    free(usual);
    return s;
}

static void end_setting(setting *s)
{
    varden_server_free(s->worker);
    test_cluster_free(s->cluster);
}

static runner prepare(const setting *s, const workload *work)
{
    runner r = runner_open(work, s->worker, test_cluster_target(s->cluster, "worker", 0));
    runner_initialize(&r);
    return r;
}

/* Also drops the variables, which the next workload may have in other shapes. */
static void clear(runner *r)
{
    require(varden_session_reset(r->session, 0, NULL, r->status), r->status);
    runner_close(r);
}

static workload build(const char *name)
{
    const named_workload *row = workloads;
    while (strcmp(row->name, name) != 0)
        row++;
    return row->build();
}

void measure_limits(bare *b)
{
    setting s = embedded_worker();
    workload tiny = build("tiny"), push = build("push");
    workload add = transfer_workload(WORKER, WORKER);
    runner small = prepare(&s, &tiny), large = prepare(&s, &push), sum = prepare(&s, &add);
    enum { TCP, STREAM, UNARY, TINY, LARGE_TCP, LARGE_STREAM, PUSH, ADD };
    contender c[] = {{bare_tcp_small, b},   {bare_stream_small, b}, {bare_unary, b},
                     {runner_step, &small}, {bare_tcp_large, b},    {bare_stream_large, b},
                     {runner_step, &large}, {runner_step, &sum}};
    race(c, VD_COUNT(c));
    double round_trip = c[STREAM].milliseconds / BARE_ROUND_TRIPS;
    printf("8-byte round trip: TCP %.1f us, gRPC stream %.1f us, gRPC unary call %.1f us\n",
           1e3 * c[TCP].milliseconds, 1e3 * round_trip, 1e3 * c[UNARY].milliseconds);
    printf("64 MB: TCP %.1f ms, gRPC stream %.1f ms\n", c[LARGE_TCP].milliseconds,
           c[LARGE_STREAM].milliseconds);
    printf("tiny step: %.1f us, %.2f times two stream round trips\n", 1e3 * c[TINY].milliseconds,
           c[TINY].milliseconds / (2 * round_trip));
    printf("push step: %.1f ms, %.2f times the stream; the addition alone takes %.1f ms\n",
           c[PUSH].milliseconds, c[PUSH].milliseconds / c[LARGE_STREAM].milliseconds,
           c[ADD].milliseconds);
    runner_close(&small);
    runner_close(&large);
    runner_close(&sum);
    workload_end(&tiny);
    workload_end(&push);
    workload_end(&add);
    end_setting(&s);
}

void measure_workloads(const char *only)
{
    const char *stock = getenv("STOCK_SERVER");
    setting settings[3] = {embedded_worker(), separate_worker("varden", NULL)};
    size_t count = 2;
    if (stock)
        settings[count++] = separate_worker("tensorflow", stock);
    printf("%-12s", "ms per step");
    for (size_t i = 0; i < count; i++)
        printf("%12s", settings[i].name);
    puts(stock ? "    speed-up" : "");

    for (const named_workload *row = workloads; row->name; row++) {
        if (only && strcmp(only, row->name) != 0)
            continue;
        workload work = row->build();
        runner runners[3];
        contender contenders[3];
        for (size_t i = 0; i < count; i++) {
            runners[i] = prepare(&settings[i], &work);
            contenders[i] = (contender){runner_step, &runners[i]};
        }
        race(contenders, count);
        printf("%-12s", row->name);
        for (size_t i = 0; i < count; i++) {
            printf("%12.3f", contenders[i].milliseconds);
            clear(&runners[i]);
        }
        if (stock)
            printf("%11.1fx", contenders[2].milliseconds / contenders[1].milliseconds);
        puts("");
        workload_end(&work);
    }
    for (size_t i = 0; i < count; i++)
        end_setting(&settings[i]);
}
