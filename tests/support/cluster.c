#include "tests/support/cluster.h"

#include <signal.h>
#include <string.h>

#include "common/cluster_json.h"
#include "deploy/launch/loopback.h"

typedef struct {
    const vd_member *member;
    char *target, *config;
    test_process process;
} slot;

struct test_cluster {
    vd_loopback loopback;
    slot *slots, *end;
};

test_cluster *test_cluster_new(const char *jobs)
{
    test_cluster *cluster = VD_NEW(test_cluster);
    char *list = vd_strdup(jobs), *rest = list;
    while (rest) {
        char *count = strsep(&rest, ","), *job = strsep(&count, "=");
        vd_error err;
        assert_non_null(count);
        assert_ok(vd_loopback_add_job(&cluster->loopback, job, (int)strtol(count, NULL, 10), &err),
                  &err);
    }
    free(list);

    const vd_cluster *spec = cluster->loopback.cluster;
    cluster->slots = cluster->end = vd_alloc(spec->members.count, sizeof(slot));
    for (int i = 0; i < (int)spec->members.count; i++) {
        const vd_member *member = &spec->members.items[i];
        *cluster->end++ = (slot){member, vd_format("grpc://%s", member->address),
                                 vd_cluster_format_json(spec, i)};
    }
    return cluster;
}

static slot *find(test_cluster *cluster, const char *job, int task)
{
    for (slot *each = cluster->slots; each < cluster->end; each++)
        if (!strcmp(each->member->name.job, job) && each->member->name.task == task)
            return each;
    test_fail(__FILE__, __LINE__, "the cluster has no task %d in job %s", task, job);
}

static void ask_to_stop(test_process *process)
{
    test_process_signal(process, SIGTERM);
    test_process_signal(process, SIGCONT);
}

void test_cluster_free(test_cluster *cluster)
{
    if (!cluster)
        return;
    for (slot *each = cluster->slots; each < cluster->end; each++)
        if (each->process.pid)
            ask_to_stop(&each->process);
    for (slot *each = cluster->slots; each < cluster->end; each++) {
        if (each->process.pid)
            test_process_expect(&each->process, 0);
        test_process_end(&each->process);
        free(each->target);
        free(each->config);
    }
    free(cluster->slots);
    vd_loopback_end(&cluster->loopback);
    free(cluster);
}

static void spawn_server(slot *task, const char *const *flags)
{
    VD_VEC(const char *) words = {0};
    VD_PUSH(&words, "server");
    for (; flags && *flags; flags++)
        VD_PUSH(&words, *flags);
    VD_PUSH(&words, NULL);
    test_process_start(&task->process, task->config, words.items);
    free(words.items);
}

static void await_server(slot *task)
{
    test_process_await(&task->process, TEST_STDERR, "listening on");
}

void test_cluster_start_all(test_cluster *cluster, const char *const *flags)
{
    for (slot *each = cluster->slots; each < cluster->end; each++)
        if (!each->process.pid)
            spawn_server(each, flags);
    for (slot *each = cluster->slots; each < cluster->end; each++)
        await_server(each);
}

void test_cluster_start(test_cluster *cluster, const char *job, int task, const char *const *flags)
{
    spawn_server(find(cluster, job, task), flags);
    await_server(find(cluster, job, task));
}

test_process *test_cluster_spawn(test_cluster *cluster, const char *job, int task,
                                 const char *const *words)
{
    slot *found = find(cluster, job, task);
    test_process_start(&found->process, found->config, words);
    return &found->process;
}

void test_cluster_stop(test_cluster *cluster, const char *job, int task)
{
    test_process *process = test_cluster_process(cluster, job, task);
    ask_to_stop(process);
    test_process_expect(process, 0);
}

void test_cluster_kill(test_cluster *cluster, const char *job, int task)
{
    test_process *process = test_cluster_process(cluster, job, task);
    test_process_signal(process, SIGKILL);
    test_process_expect(process, 128 + SIGKILL);
}

test_process *test_cluster_process(test_cluster *cluster, const char *job, int task)
{
    return &find(cluster, job, task)->process;
}

const char *test_cluster_address(test_cluster *cluster, const char *job, int task)
{
    return find(cluster, job, task)->member->address;
}

const char *test_cluster_target(test_cluster *cluster, const char *job, int task)
{
    return find(cluster, job, task)->target;
}

const char *test_cluster_config(test_cluster *cluster, const char *job, int task)
{
    return find(cluster, job, task)->config;
}
