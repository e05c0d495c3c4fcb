#include "deploy/journal/spans.h"

#include <string.h>

#include "common/escape.h"

/* Waits for values get lanes apart, below those of kernels. */
enum { KERNELS, WAITS, GROUPS, LANES_IN_GROUP = 1 << 12 };

typedef Tensorflow__NodeExecStats node_stats;

typedef struct {
    json_t *spans;
    vd_arena *arena;
    const vd_member *runner;
    int first_thread;
    json_int_t step;
    int replica;
} layout;

/* When each lane is free again. */
typedef VD_VEC(int64_t) lanes;

static void add_name(const layout *l, const char *of, int process, int thread, const char *name)
{
    json_array_append_new(l->spans, json_pack("{s:s,s:s,s:i,s:i,s:{s:s}}", "ph", "M", "name", of,
                                              "pid", process, "tid", thread, "args", "name", name));
}

/* From a label of the form "NAME = OP(INPUTS)". */
static const char *op_of(vd_arena *arena, const node_stats *node)
{
    const char *op = strstr(node->timeline_label, " = ");
    op = op ? op + 3 : node->node_name;
    return vd_valid_utf8(arena, vd_arena_strndup(arena, op, strcspn(op, "(")));
}

static void add_span(const layout *l, int process, lanes groups[GROUPS], const node_stats *node)
{
    const char *op = op_of(l->arena, node);
    int group = !strcmp(op, "_Recv") || !strcmp(op, "_HostRecv") ? WAITS : KERNELS;
    lanes *free_at = &groups[group];
    size_t lane = 0;
    while (lane < free_at->count && free_at->items[lane] > node->all_start_micros)
        lane++;
    if (lane == LANES_IN_GROUP)
        return;
    int thread = l->first_thread + group * LANES_IN_GROUP + (int)lane;
    if (lane == free_at->count) {
        VD_ARENA_PUSH(l->arena, free_at, 0);
        add_name(l, "thread_name", process, thread,
                 vd_arena_format(l->arena, "%s:%d %s", l->runner->name.job, l->runner->name.task,
                                 group == WAITS ? "waits" : "kernels"));
    }
    free_at->items[lane] = node->all_start_micros + node->all_end_rel_micros;
    json_array_append_new(l->spans, json_pack("{s:s,s:s,s:i,s:i,s:I,s:I,s:{s:s,s:I,s:i}}", "ph",
                                              "X", "name", op, "pid", process, "tid", thread, "ts",
                                              (json_int_t)node->all_start_micros, "dur",
                                              (json_int_t)node->all_end_rel_micros, "args", "node",
                                              vd_valid_utf8(l->arena, node->node_name), "step",
                                              l->step, "replica", l->replica));
}

static int by_start(const void *a, const void *b)
{
    const node_stats *x = *(node_stats *const *)a, *y = *(node_stats *const *)b;
    if (x->all_start_micros != y->all_start_micros)
        return x->all_start_micros < y->all_start_micros ? -1 : 1;
    return (x->all_end_rel_micros > y->all_end_rel_micros) -
           (x->all_end_rel_micros < y->all_end_rel_micros);
}

json_t *vd_spans_of(Tensorflow__StepStats *stats, const vd_cluster *cluster,
                    const vd_member *runner, int64_t step, int replica)
{
    const vd_member *members = cluster->members.items;
    layout l = {json_array(), vd_arena_new(),
                runner,       (int)(runner - members + 1) * GROUPS * LANES_IN_GROUP,
                step,         replica};
    lanes(*groups)[GROUPS] = vd_arena_alloc(l.arena, cluster->members.count, sizeof *groups);
    for (size_t d = 0; d < stats->n_dev_stats; d++) {
        Tensorflow__DeviceStepStats *device = stats->dev_stats[d];
        vd_device_name name;
        int member = vd_device_parse(device->device, &name, &(vd_error){0}) == VD_OK
                         ? vd_cluster_find(cluster, &name)
                         : -1;
        if (member < 0 || !device->n_node_stats)
            continue;
        add_name(&l, "process_name", member + 1, 0, members[member].text);
        qsort(device->node_stats, device->n_node_stats, sizeof *device->node_stats, by_start);
        for (size_t n = 0; n < device->n_node_stats; n++)
            add_span(&l, member + 1, groups[member], device->node_stats[n]);
    }
    vd_unref(l.arena);
    return l.spans;
}
