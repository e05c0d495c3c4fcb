#include "tests/bench/bench.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>

enum { ROUNDS = 7 };
static const vd_time round_length = 300 * VD_MILLISECOND;

void require(varden_code code, const varden_status *status)
{
    if (code == VARDEN_OK)
        return;
    fprintf(stderr, "varden_bench: %s\n", varden_status_message(status));
    exit(1);
}

static double time_round(const contender *c)
{
    vd_time began = vd_now(), now;
    int runs = 0;
    do {
        c->run(c->context);
        runs++;
    } while ((now = vd_now()) - began < round_length);
    return (double)(now - began) / VD_MILLISECOND / runs;
}

static int by_value(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

void race(contender *contenders, size_t count)
{
    double(*rounds)[ROUNDS] = vd_alloc(count, sizeof *rounds);
    for (size_t i = 0; i < count; i++)
        time_round(&contenders[i]);
    for (int round = 0; round < ROUNDS; round++)
        for (size_t i = 0; i < count; i++)
            rounds[i][round] = time_round(&contenders[i]);
    for (size_t i = 0; i < count; i++) {
        qsort(rounds[i], ROUNDS, sizeof(double), by_value);
        contenders[i].milliseconds = rounds[i][ROUNDS / 2];
    }
    free(rounds);
}

double memory_mb(pid_t pid, const char *field)
{
    char *path = vd_format("/proc/%d/status", pid), line[256];
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    double kibibytes = 0;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, field, strlen(field)) == 0)
            kibibytes = strtod(line + strlen(field) + 1, NULL);
    fclose(file);
    free(path);
    return kibibytes * 1024 / 1e6;
}

int open_files(pid_t pid)
{
    char *path = vd_format("/proc/%d/fd", pid);
    DIR *folder = opendir(path);
    assert_non_null(folder);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    free(path);
    return count;
}

runner runner_open(const workload *work, varden_server *server, const char *target)
{
    runner r = {work, target, .status = varden_status_new()};
    r.session = server ? varden_session_new_on(work->graph, server, NULL, r.status)
                       : varden_session_new(work->graph, target, NULL, r.status);
    require(varden_status_code(r.status), r.status);
    return r;
}

void runner_initialize(const runner *r)
{
    varden_graph *graph = r->work->graph;
    varden_op *initializers[] = {varden_global_variables_initializer(graph),
                                 varden_local_variables_initializer(graph)};
    require(
        varden_session_run(r->session, 0, NULL, NULL, 0, NULL, NULL, 2, initializers, r->status),
        r->status);
}

void runner_step(void *r)
{
    const runner *self = r;
    const workload *work = self->work;
    require(varden_session_run(self->session, work->feed_count, work->feeds, work->values, 0, NULL,
                               NULL, 1, &work->target, self->status),
            self->status);
}

void runner_close(runner *r)
{
    varden_session_free(r->session);
    varden_status_free(r->status);
}

void workload_end(workload *work)
{
    for (size_t i = 0; i < work->feed_count; i++)
        varden_tensor_free(work->values[i]);
    varden_graph_free(work->graph);
}

varden_server *serve_here(const char *tf_config)
{
    varden_status *status = varden_status_new();
    varden_server_options *options = varden_server_options_new();
    varden_server_options_set_cluster(options, tf_config);
    varden_server *server = varden_server_start(options, status);
    require(varden_status_code(status), status);
    varden_server_options_free(options);
    varden_status_free(status);
    return server;
}
