/* A variable's task depends only on the marked variables before it in the session's graph. So it
 * stays put as the graph grows, and workers that build the same graph agree on it. */
#include "common/layout.h"
#include "common/wire/tensor_proto.h"
#include "master/stages.h"

typedef struct {
    double bytes;
    int turn; /* In a job's first task: whose turn it is. */
} task_load;

static double size_of(const vd_node *variable)
{
    const Tensorflow__AttrValue *attr = vd_node_attr(variable, "shape");
    double bytes = (double)vd_dtype_size(vd_node_type(variable, "dtype", VD_F32));
    vd_shape shape;
    vd_error ignored;
    if (attr && attr->value_case == TENSORFLOW__ATTR_VALUE__VALUE_SHAPE &&
        vd_shape_from_proto(attr->shape, &shape, &ignored) == VD_OK)
        for (int i = 0; i < shape.rank; i++)
            bytes *= shape.dims[i] < 0 ? 1 : (double)shape.dims[i];
    return bytes;
}

static int lightest(const task_load *loads, int count)
{
    int best = 0;
    for (int i = 1; i < count; i++)
        if (loads[i].bytes < loads[best].bytes)
            best = i;
    return best;
}

static int named_task(vd_arena *arena, const vd_node *variable, int count)
{
    const char *whole = vd_node_text(arena, variable, VD_MARK_PART_OF, variable->name);
    int64_t index = vd_node_int(variable, VD_MARK_PART_INDEX, 0);
    return vd_part_task(whole, index > 0 ? (int)(index % count) : 0, count);
}

/* A request that names no job of the cluster is left for placement to judge. */
static vd_code spread_variable(const vd_node *variable, const vd_cluster *cluster, task_load *loads,
                               vd_graph *pruned, vd_error *err)
{
    const char *policy = vd_node_text(pruned->arena, variable, VD_MARK_SPREAD, "");
    bool by_size = strcmp(policy, "by_size") == 0, by_name = strcmp(policy, "by_name") == 0;
    vd_node *copy = vd_graph_find(pruned, variable->name);
    if (!by_size && !by_name && strcmp(policy, "round_robin") != 0)
        return copy ? vd_fail(err, VD_INVALID_ARGUMENT,
                              "Variable '%s' asks to be spread '%s': use round_robin, by_size or "
                              "by_name",
                              variable->name, policy)
                    : VD_OK;
    vd_device_name name;
    vd_error ignored;
    if (vd_device_parse(variable->device, &name, &ignored) != VD_OK)
        return VD_OK;
    int count, first = vd_cluster_job(cluster, name.job, &count);
    int member = vd_cluster_find(cluster, &name);
    if (first < 0 || member < 0)
        return VD_OK;
    if (name.task < 0 && by_name)
        member = first + named_task(pruned->arena, variable, count);
    else if (name.task < 0)
        member = first + (by_size ? lightest(loads + first, count) : loads[first].turn++ % count);
    loads[member].bytes += size_of(variable);
    if (copy) {
        vd_device_complete(&name, &cluster->members.items[member].name);
        copy->device = vd_arena_strdup(pruned->arena, VD_DEVICE_TEXT(&name));
    }
    return VD_OK;
}

vd_code vd_spread(const vd_graph *graph, const vd_cluster *cluster, vd_graph *pruned, vd_error *err)
{
    bool wanted = false;
    for (size_t n = 0; !wanted && n < pruned->nodes.count; n++)
        wanted = vd_node_attr(pruned->nodes.items[n], VD_MARK_SPREAD) != NULL;
    if (!wanted)
        return VD_OK;
    task_load *loads = vd_arena_alloc(pruned->arena, cluster->members.count, sizeof *loads);
    for (size_t n = 0; n < graph->nodes.count; n++)
        if (vd_node_attr(graph->nodes.items[n], VD_MARK_SPREAD))
            VD_TRY(spread_variable(graph->nodes.items[n], cluster, loads, pruned, err));
    return VD_OK;
}
