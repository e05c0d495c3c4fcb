/* Gives each group of colocated nodes a device. A task is asked about its devices only once a
 * group has been given to it, so a step never waits for a task that it does not use. */
#include "master/stages.h"

enum { MOST_TASKS_LISTED = 24 };

typedef struct {
    const vd_task_info *info;
    vd_location *locations; /* One for each device. */
    size_t first_cpu;
} known_task;

typedef struct {
    vd_graph *graph;
    const vd_topology *topology;
    const vd_pass_context *context;
    vd_colocation colocation;
    known_task *tasks;          /* By member. */
    const vd_location **chosen; /* By group. */
    vd_error *err;
} placing;

static bool is_visible(const placing *p, int member)
{
    return !p->context->visible || p->context->visible[member] || member == p->context->local;
}

static int choose_member(const placing *p, const vd_device_name *request)
{
    const vd_cluster *cluster = p->context->cluster;
    if (vd_device_compatible(&cluster->members.items[p->context->home].name, request))
        return p->context->home;
    int first = vd_cluster_find(cluster, request);
    for (int m = first; m >= 0 && (size_t)m < cluster->members.count; m++)
        if (is_visible(p, m) && vd_device_compatible(&cluster->members.items[m].name, request))
            return m;
    return -1;
}

static vd_code meet(placing *p, int member)
{
    known_task *task = &p->tasks[member];
    const vd_task_info *info;
    if (task->info)
        return VD_OK;
    VD_TRY(p->context->describe(p->context->context, member, &info, p->err));
    size_t cpu = 0;
    while (cpu < info->device_count && strcmp(info->devices[cpu].type, "CPU") != 0)
        cpu++;
    if (cpu == info->device_count)
        return vd_fail(p->err, VD_FAILED_PRECONDITION, "Task %s reports no CPU device",
                       p->context->cluster->members.items[member].text);
    vd_location *locations = vd_arena_alloc(p->graph->arena, info->device_count, sizeof *locations);
    for (size_t i = 0; i < info->device_count; i++) {
        locations[i] = (vd_location){&locations[info->is_varden ? cpu : i], member, info->is_varden,
                                     info->incarnations[i]};
        vd_device_format(&info->devices[i], locations[i].device);
    }
    *task = (known_task){info, locations, cpu};
    return VD_OK;
}

static vd_code refuse(const placing *p, const vd_group *group, bool task_exists)
{
    const vd_cluster *cluster = p->context->cluster;
    vd_error_set(p->err, VD_INVALID_ARGUMENT,
                 "Cannot assign a device for operation %s: it was explicitly assigned to %s but "
                 "available devices are [",
                 group->spokesman->name, VD_DEVICE_TEXT(&group->request));
    int listed = 0;
    for (int m = 0; (size_t)m < cluster->members.count; m++) {
        const known_task *task = &p->tasks[m];
        if (!is_visible(p, m) || (listed >= MOST_TASKS_LISTED && !task->info))
            continue;
        if (!task->info)
            vd_error_append(p->err, "%s %s/device:CPU:0", listed++ ? "," : "",
                            cluster->members.items[m].text);
        for (size_t i = 0; task->info && i < task->info->device_count; i++)
            vd_error_append(p->err, "%s %s", listed++ ? "," : "", task->locations[i].device);
    }
    vd_error_append(p->err, "%s ]. %s", listed >= MOST_TASKS_LISTED ? ", ..." : "",
                    task_exists ? "With allow_soft_placement it would run on the CPU."
                                : "Check the name against the cluster and the device filters.");
    return vd_node_blame(group->spokesman, VD_INVALID_ARGUMENT, p->err);
}

static vd_code place_group(placing *p, int index)
{
    const vd_group *group = &p->colocation.groups[index];
    if (p->chosen[index] || !group->spokesman)
        return VD_OK;
    int member = choose_member(p, &group->request);
    if (member < 0)
        return refuse(p, group, false);
    VD_TRY(meet(p, member));
    const known_task *task = &p->tasks[member];
    size_t count = task->info->device_count;
    for (size_t i = 0; i < count && !p->chosen[index]; i++) {
        size_t device = (task->first_cpu + i) % count;
        if (vd_device_compatible(&task->info->devices[device], &group->request))
            p->chosen[index] = &task->locations[device];
    }
    if (!p->chosen[index] && !p->context->soft_placement)
        return refuse(p, group, true);
    if (!p->chosen[index])
        p->chosen[index] = &task->locations[task->first_cpu];
    return VD_OK;
}

static const vd_location **choice_for(const placing *p, const vd_node *node)
{
    return &p->chosen[p->colocation.group_of[node->id]];
}

static bool is_alone(const placing *p, const vd_node *node)
{
    return p->colocation.groups[p->colocation.group_of[node->id]].size == 1;
}

static bool follows_input(const placing *p, const vd_node *node)
{
    if (node->inputs.count == 0 || !is_alone(p, node))
        return false;
    bool reads_shape =
        vd_node_is(node, "Shape") || vd_node_is(node, "Size") || vd_node_is(node, "Rank");
    return (reads_shape && !node->device[0]) || vd_node_bool(node, VD_MARK_FOLLOWS, false);
}

static bool follows_users(const placing *p, const vd_node *node)
{
    return node->signature && node->inputs.count == 0 && node->output_count == 1 &&
           !node->device[0] && is_alone(p, node) && !p->colocation.is_state[node->id] &&
           !vd_node_has(node, VD_OP_STATEFUL);
}

/* NULL unless all that have a device have the same. */
static const vd_location *location_of_users(const placing *p, const vd_node *node)
{
    const vd_topology *t = p->topology;
    const vd_location *common = NULL;
    for (size_t e = t->first_edge[node->id]; e < t->first_edge[node->id + 1]; e++) {
        const vd_location *location = *choice_for(p, t->edges[e].target);
        if (location && common && location != common)
            return NULL;
        common = location ? location : common;
    }
    return common;
}

static vd_code choose_devices(placing *p)
{
    size_t count = p->graph->nodes.count;
    vd_node **order = p->topology->order;
    const int *group_of = p->colocation.group_of;
    for (size_t n = 0; n < count; n++) {
        const vd_node *node = p->graph->nodes.items[n];
        if (!follows_input(p, node) && !follows_users(p, node))
            VD_TRY(place_group(p, group_of[n]));
    }
    for (size_t n = 0; n < count; n++) {
        if (follows_users(p, order[n]))
            *choice_for(p, order[n]) = location_of_users(p, order[n]);
        else if (follows_input(p, order[n]))
            *choice_for(p, order[n]) = *choice_for(p, order[n]->inputs.items[0].node);
        VD_TRY(place_group(p, group_of[order[n]->id]));
    }
    return VD_OK;
}

static vd_code remember(const placing *p, const vd_node *node, const vd_location *location)
{
    const known_task *task = &p->tasks[location->member];
    if (vd_placements_claim(p->context->placements, node->name,
                            &task->info->devices[location - task->locations]))
        return VD_OK;
    return vd_fail(p->err, VD_INVALID_ARGUMENT,
                   "Cannot assign a device for operation %s: this step needs it on %s, and another "
                   "has put it elsewhere",
                   node->name, location->device);
}

vd_code vd_place(vd_graph *graph, const vd_topology *topology, const vd_pass_context *context,
                 vd_error *err)
{
    size_t count = graph->nodes.count;
    placing p = {graph, topology, context, .err = err};
    p.tasks = vd_arena_alloc(topology->arena, context->cluster->members.count, sizeof *p.tasks);
    p.chosen = vd_arena_alloc(topology->arena, count, sizeof *p.chosen);
    VD_TRY(vd_colocate(graph, topology, context, &p.colocation, err));
    VD_TRY(choose_devices(&p));

    bool *keep = vd_arena_alloc(topology->arena, count, sizeof *keep);
    for (size_t n = 0; n < count; n++) {
        vd_node *node = graph->nodes.items[n];
        const vd_location *location = *choice_for(&p, node);
        keep[n] = !vd_node_attr(node, VD_MARK_STAND_IN);
        if (!keep[n] && topology->first_edge[n] < topology->first_edge[n + 1])
            return vd_fail(err, VD_INVALID_ARGUMENT, "Node '%s' has the reserved attr %s",
                           node->name, VD_MARK_STAND_IN);
        if (location && p.colocation.is_state[n])
            VD_TRY(remember(&p, node, location));
        if (location)
            node->device = location->device;
    }
    vd_graph_filter(graph, keep);
    return VD_OK;
}
