#include "common/graph/topology.h"

#include "common/graph/attr.h"
#include "common/graph/marks.h"

vd_flow vd_node_flow(const vd_node *node)
{
    static const struct {
        const char *op;
        vd_flow flow;
    } roles[] = {
        {"Switch", VD_FLOW_SWITCH},
        {"RefSwitch", VD_FLOW_SWITCH},
        {"_SwitchN", VD_FLOW_SWITCH},
        {"Merge", VD_FLOW_MERGE},
        {"RefMerge", VD_FLOW_MERGE},
        {"Enter", VD_FLOW_ENTER},
        {"RefEnter", VD_FLOW_ENTER},
        {"Exit", VD_FLOW_EXIT},
        {"RefExit", VD_FLOW_EXIT},
        {"NextIteration", VD_FLOW_NEXT_ITERATION},
        {"RefNextIteration", VD_FLOW_NEXT_ITERATION},
        {"LoopCond", VD_FLOW_LOOP_COND},
        {"ControlTrigger", VD_FLOW_TRIGGER},
        {"_Send", VD_FLOW_SEND},
        {"_HostSend", VD_FLOW_SEND},
        {"_Recv", VD_FLOW_RECV},
        {"_HostRecv", VD_FLOW_RECV},
    };
    for (size_t i = 0; i < VD_COUNT(roles); i++)
        if (node->op[0] == roles[i].op[0] && strcmp(node->op, roles[i].op) == 0)
            return roles[i].flow;
    return VD_FLOW_NONE;
}

static bool is_back_edge(const vd_topology *t, const vd_node *source, const vd_node *target)
{
    return t->flow[source->id] == VD_FLOW_NEXT_ITERATION && t->flow[target->id] == VD_FLOW_MERGE;
}

static void index_edges(const vd_graph *graph, vd_topology *t)
{
    size_t count = graph->nodes.count;
    size_t *end = t->first_edge = vd_arena_alloc(t->arena, count + 1, sizeof *end);
    for (size_t n = 0; n < count; n++)
        for (size_t i = 0; i < vd_source_count(graph->nodes.items[n]); i++)
            end[vd_source_at(graph->nodes.items[n], i)->id]++;
    for (size_t n = 0; n < count; n++)
        end[n + 1] += end[n];
    /* Filling each range from its end leaves `end` holding the beginnings. */
    t->edges = vd_arena_alloc(t->arena, end[count], sizeof *t->edges);
    for (size_t n = count; n-- > 0;) {
        vd_node *node = graph->nodes.items[n];
        for (size_t i = vd_source_count(node); i-- > 0;)
            t->edges[--end[vd_source_at(node, i)->id]] =
                i < node->inputs.count ? (vd_edge){node, node->inputs.items[i].index, (int)i}
                                       : (vd_edge){node, VD_CONTROL, VD_CONTROL};
    }
}

static const vd_node *unordered_source(const vd_topology *t, const vd_node *node,
                                       const size_t *waiting)
{
    size_t i = 0;
    while (!waiting[vd_source_at(node, i)->id] || is_back_edge(t, vd_source_at(node, i), node))
        i++;
    return vd_source_at(node, i);
}

static vd_code name_cycle(const vd_graph *graph, const vd_topology *t, const size_t *waiting,
                          vd_error *err)
{
    size_t first = 0;
    while (!waiting[first])
        first++;
    bool *seen = vd_arena_alloc(t->arena, graph->nodes.count, sizeof *seen);
    const vd_node *node = graph->nodes.items[first];
    for (; !seen[node->id]; node = unordered_source(t, node, waiting))
        seen[node->id] = true;
    vd_error_set(err, VD_INVALID_ARGUMENT, "The graph has a cycle: '%s'", node->name);
    const vd_node *next = node;
    for (int shown = 0; shown == 0 || (next != node && shown < 20); shown++) {
        next = unordered_source(t, next, waiting);
        vd_error_append(err, "%s needs '%s'", shown ? ", which" : "", next->name);
    }
    if (next != node)
        vd_error_append(err, ", and so on");
    return VD_INVALID_ARGUMENT;
}

static vd_code sort(const vd_graph *graph, vd_topology *t, vd_error *err)
{
    size_t count = graph->nodes.count, sorted = 0;
    size_t *waiting = vd_arena_alloc(t->arena, count, sizeof *waiting);
    t->order = vd_arena_alloc(t->arena, count, sizeof *t->order);
    for (size_t n = 0; n < count; n++) {
        vd_node *node = graph->nodes.items[n];
        for (size_t i = 0; i < vd_source_count(node); i++)
            waiting[n] += !is_back_edge(t, vd_source_at(node, i), node);
        if (!waiting[n])
            t->order[sorted++] = node;
    }
    for (size_t done = 0; done < sorted; done++) {
        const vd_node *node = t->order[done];
        for (size_t e = t->first_edge[node->id]; e < t->first_edge[node->id + 1]; e++) {
            vd_node *target = t->edges[e].target;
            if (!is_back_edge(t, node, target) && --waiting[target->id] == 0)
                t->order[sorted++] = target;
        }
    }
    return sorted == count ? VD_OK : name_cycle(graph, t, waiting, err);
}

static vd_code enter_frame(vd_topology *t, const vd_node *node, vd_map *by_name, vd_error *err)
{
    int parent = t->frame[node->id];
    const char *name = vd_node_text(t->arena, node, "frame_name", "");
    int *known = vd_map_get_text(by_name, name);
    if (!known) {
        vd_loop_frame frame = {name, parent, t->frames.items[parent].depth + 1};
        if (frame.depth > VD_MAX_LOOP_DEPTH)
            return vd_fail(err, VD_INVALID_ARGUMENT, "Loop '%s' is nested more than %d deep", name,
                           VD_MAX_LOOP_DEPTH);
        known = &t->output_frame[node->id];
        *known = (int)t->frames.count;
        VD_ARENA_PUSH(t->arena, &t->frames, frame);
        vd_map_put_text(by_name, name, known);
    }
    t->output_frame[node->id] = *known;
    if (t->frames.items[*known].parent != parent)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Loop '%s' is entered from two different frames",
                       name);
    return VD_OK;
}

static vd_code assign_frame(vd_topology *t, const vd_node *node, vd_map *by_name, vd_error *err)
{
    int frame = 0;
    for (size_t i = 0; i < vd_source_count(node); i++)
        if (!is_back_edge(t, vd_source_at(node, i), node))
            frame = t->output_frame[vd_source_at(node, i)->id];
    t->frame[node->id] = t->output_frame[node->id] = frame;
    vd_flow flow = t->flow[node->id];
    if ((flow == VD_FLOW_EXIT || flow == VD_FLOW_NEXT_ITERATION) && frame == 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "%s node '%s' is not inside a loop", node->op,
                       node->name);
    if (flow == VD_FLOW_EXIT)
        t->output_frame[node->id] = t->frames.items[frame].parent;
    return flow == VD_FLOW_ENTER ? enter_frame(t, node, by_name, err) : VD_OK;
}

static vd_code check_frames(const vd_topology *t, const vd_node *node, vd_error *err)
{
    for (size_t i = 0; i < vd_source_count(node); i++) {
        const vd_node *source = vd_source_at(node, i);
        if (t->output_frame[source->id] != t->frame[node->id])
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Node '%s' has inputs from different frames: '%s' is in frame '%s', and "
                           "another is in frame '%s'",
                           node->name, source->name,
                           t->frames.items[t->output_frame[source->id]].name,
                           t->frames.items[t->frame[node->id]].name);
    }
    return VD_OK;
}

vd_code vd_topology_build(const vd_graph *graph, vd_topology *topology, vd_error *err)
{
    vd_topology *t = topology;
    size_t count = graph->nodes.count;
    *t = (vd_topology){.arena = vd_arena_new()};
    t->flow = vd_arena_alloc(t->arena, count, sizeof *t->flow);
    t->frame = vd_arena_alloc(t->arena, count, sizeof *t->frame);
    t->output_frame = vd_arena_alloc(t->arena, count, sizeof *t->output_frame);
    VD_ARENA_PUSH(t->arena, &t->frames, (vd_loop_frame){"", -1, 0});
    for (size_t n = 0; n < count; n++)
        t->flow[n] = vd_node_flow(graph->nodes.items[n]);
    index_edges(graph, t);

    vd_map by_name = {0};
    vd_code rc = sort(graph, t, err);
    for (size_t n = 0; rc == VD_OK && n < count; n++)
        rc = assign_frame(t, t->order[n], &by_name, err);
    for (size_t n = 0; rc == VD_OK && n < count; n++)
        rc = check_frames(t, t->order[n], err);
    vd_map_clear(&by_name, NULL);
    return rc;
}

bool vd_is_root(const vd_topology *topology, const vd_node *node)
{
    /* A partition's control loop has no user, yet drives the iterations of its frame. */
    return topology->first_edge[node->id] == topology->first_edge[node->id + 1] ||
           topology->flow[node->id] == VD_FLOW_NEXT_ITERATION ||
           vd_node_bool(node, VD_MARK_TARGET, false);
}
