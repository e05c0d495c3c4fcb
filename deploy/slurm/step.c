#include "deploy/slurm/step.h"

#include <stdio.h>

#include "common/hash.h"
#include "deploy/slurm/node_list.h"

/* Each step has a block of ports below those that the kernel hands out. Consecutive jobs have
 * consecutive blocks, and a prime count keeps a job's steps apart. */
enum { FIRST_PORT = 10000, BLOCK_SIZE = 32, BLOCKS = 683, BLOCKS_PER_STEP = 97, LAST_PORT = 65535 };

enum { TASKS_PER_PS = 4 };

typedef struct {
    vd_node_list nodes;
    int *counts; /* Of tasks, on each node. */
    int tasks, most;
    long node, local, first_port;
} step;

static const char *text_of(const char *variable)
{
    const char *text = getenv(variable);
    return text ? text : "";
}

static vd_code read_number(const char *variable, long *number, vd_error *err)
{
    const char *text = text_of(variable), *rest = text;
    *number = vd_take_number(&rest);
    if (*number < 0 || *rest)
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s is '%s', not a whole number", variable, text);
    return VD_OK;
}

bool vd_slurm_is_step(void)
{
    long tasks;
    return read_number("SLURM_STEP_NUM_TASKS", &tasks, &(vd_error){0}) == VD_OK && tasks > 1 &&
           getenv("SLURM_PROCID") && !getenv("SLURM_PTY_PORT");
}

uint64_t vd_slurm_seed(void)
{
    return vd_hash_text(text_of("SLURM_JOB_ID"), vd_hash_text(text_of("SLURM_CLUSTER_NAME"), 0));
}

static vd_code choose_ports(step *s, vd_error *err)
{
    if (getenv("VARDEN_FIRST_PORT")) {
        VD_TRY(read_number("VARDEN_FIRST_PORT", &s->first_port, err));
        if (!s->first_port || s->first_port + s->most - 1 > LAST_PORT)
            return vd_fail(err, VD_INVALID_ARGUMENT, "VARDEN_FIRST_PORT must be from 1 to %d",
                           LAST_PORT + 1 - s->most);
        return VD_OK;
    }
    const char *reserved = text_of("SLURM_STEP_RESV_PORTS"); /* Like "12000-12004,12009". */
    long last = s->first_port = vd_take_number(&reserved);
    if (*reserved++ == '-')
        last = vd_take_number(&reserved);
    if (s->first_port > 0 && last - s->first_port + 1 >= s->most && last <= LAST_PORT)
        return VD_OK;
    long job, number;
    VD_TRY(read_number("SLURM_JOB_ID", &job, err));
    VD_TRY(read_number("SLURM_STEP_ID", &number, err));
    s->first_port = FIRST_PORT + (job + BLOCKS_PER_STEP * number) % BLOCKS * BLOCK_SIZE;
    return VD_OK;
}

static vd_code blame(const char *variable, vd_code rc, vd_error *err)
{
    return vd_error_wrap(err, rc, "%s is '%.200s'", variable, text_of(variable));
}

static vd_code read_step(vd_arena *arena, step *s, vd_error *err)
{
    static const char nodes[] = "SLURM_STEP_NODELIST", counts[] = "SLURM_STEP_TASKS_PER_NODE";
    VD_TRY(blame(nodes, vd_expand_node_list(arena, text_of(nodes), &s->nodes, err), err));
    s->counts = vd_arena_alloc(arena, s->nodes.count, sizeof *s->counts);
    VD_TRY(
        blame(counts, vd_expand_task_counts(text_of(counts), s->counts, s->nodes.count, err), err));
    for (size_t i = 0; i < s->nodes.count; i++) {
        s->tasks += s->counts[i];
        s->most = VD_MAX(s->most, s->counts[i]);
        if (s->tasks > VD_MAX_SLURM_COUNT)
            return blame(counts, vd_fail(err, VD_INVALID_ARGUMENT, "that is too many tasks"), err);
    }
    VD_TRY(read_number("SLURM_NODEID", &s->node, err));
    VD_TRY(read_number("SLURM_LOCALID", &s->local, err));
    if ((size_t)s->node >= s->nodes.count || s->local >= s->counts[s->node])
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "SLURM_NODEID %ld and SLURM_LOCALID %ld name no task of this step", s->node,
                       s->local);
    return choose_ports(s, err);
}

static vd_code count_ps(const step *s, int *ps, int workers, vd_error *err)
{
    if (!*ps)
        *ps = workers ? s->tasks - workers : VD_MAX(s->tasks / TASKS_PER_PS, 1);
    if (*ps < 1 || *ps >= s->tasks || (workers && *ps + workers != s->tasks))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "srun started %d tasks: --ps and --workers must add up to that, with at "
                       "least one of each",
                       s->tasks);
    return VD_OK;
}

/* Ranks depend on srun's --distribution, so tasks are told apart by node and local id. */
static vd_code add_tasks(const step *s, int ps, vd_cluster_config *config, vd_error *err)
{
    for (int local = 0, position = 0; local < s->most; local++) {
        for (size_t node = 0; node < s->nodes.count; node++) {
            if (local >= s->counts[node])
                continue;
            const char *job = position < ps ? "ps" : "worker";
            int task = position < ps ? position : position - ps;
            position++;
            char *address =
                vd_format("%s:%ld", s->nodes.count > 1 ? s->nodes.items[node] : "127.0.0.1",
                          s->first_port + local);
            vd_code rc = vd_cluster_add(config->cluster, job, task, address, err);
            free(address);
            VD_TRY(rc);
            if ((long)node == s->node && local == s->local) {
                snprintf(config->job, sizeof config->job, "%s", job);
                config->task = task;
            }
        }
    }
    return VD_OK;
}

vd_code vd_slurm_cluster(int ps, int workers, vd_cluster_config *out, vd_error *err)
{
    vd_arena *arena = vd_arena_new();
    vd_cluster_config config = {vd_cluster_new()};
    step s = {0};
    vd_code rc = read_step(arena, &s, err);
    if (rc == VD_OK)
        rc = count_ps(&s, &ps, workers, err);
    if (rc == VD_OK)
        rc = add_tasks(&s, ps, &config, err);
    if (rc == VD_OK)
        *out = config;
    else
        vd_unref(config.cluster);
    vd_unref(arena);
    return rc;
}
