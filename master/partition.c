/* Replaces each edge between two sites by a _Send and a _Recv, and cuts the graph up by task.
 *
 * A _Recv has no input to tell it its frame and iteration. So each site that takes part in a loop
 * gets a control loop: a variable that is always live and goes round as long as the real loop's
 * predicate is true. The site's _Recv nodes in that frame hang off its Merge, that of the predicate
 * included. When the real loop is dead, so is the predicate, and the control loop ends at once. */
#include "master/stages.h"

typedef struct {
    const vd_node *enter; /* Any of them. */
    vd_node *predicate;
    int predicate_count;
    bool iterates;
} loop;

typedef struct {
    vd_graph *graph;
    const vd_topology *topology;
    const vd_pass_context *context;
    loop *loops;          /* By frame. */
    vd_map received;      /* An output, or a node and VD_CONTROL, and a site to the node there. */
    vd_map control_loops; /* A frame and a site to the node that runs in each iteration. */
    vd_tensor *nothing;   /* What a control edge carries. */
    long plan;
    int transfer_count;
    vd_error *err;
} partitioning;

/* A stock task caches stateful kernels by node name for a whole session. */
static vd_node *add(partitioning *p, const vd_node *base, const char *role, const char *op,
                    const vd_location *site)
{
    const char *name = vd_arena_format(p->graph->arena, "%s/_%s_%zu_S%ld", base->name, role,
                                       p->graph->nodes.count, p->plan);
    vd_node *node = vd_graph_add(p->graph, name, op);
    node->device = site->device;
    return node;
}

static vd_node *add_unary(partitioning *p, const vd_node *base, const char *role, const char *op,
                          const vd_location *site, vd_dtype type, vd_output input)
{
    vd_node *node = add(p, base, role, op, site);
    vd_node_set_type(p->graph, node, "T", type);
    vd_node_add_input(p->graph, node, input.node, input.index);
    return node;
}

/* An empty constant that follows `after`, unless that is NULL. */
static vd_code add_signal(partitioning *p, const vd_node *base, const vd_location *site,
                          vd_node *after, vd_output *out)
{
    *out = (vd_output){add(p, base, "signal", "Const", site), 0};
    if (after)
        vd_node_add_control(p->graph, out->node, after);
    vd_node_set_type(p->graph, out->node, "dtype", VD_F32);
    return vd_node_set_tensor(p->graph, out->node, "value", p->nothing, p->err);
}

static vd_code bring(partitioning *p, vd_output value, vd_dtype type, const vd_location *site,
                     vd_output *out);

/* The recursion through here is as deep as loops are nested, which the topology limits. */
static vd_code control_loop(partitioning *p, int frame, const vd_location *site, vd_node **out)
{
    uintptr_t key[] = {(uintptr_t)frame, (uintptr_t)site};
    *out = vd_map_get(&p->control_loops, key, sizeof key);
    if (*out || frame == 0)
        return VD_OK;
    const loop *real = &p->loops[frame];
    const vd_loop_frame *about = &p->topology->frames.items[frame];
    if (real->iterates && real->predicate_count != 1)
        return vd_fail(p->err, VD_INVALID_ARGUMENT,
                       "Loop '%s' spans tasks, so it needs one LoopCond node, but it has %d",
                       about->name, real->predicate_count);
    vd_node *outer;
    vd_output start, predicate;
    VD_TRY(control_loop(p, about->parent, site, &outer));
    VD_TRY(add_signal(p, real->enter, site, outer, &start));
    vd_node *enter = add_unary(p, real->enter, "cloop", "Enter", site, VD_F32, start);
    vd_node_set_text(p->graph, enter, "frame_name", about->name);
    const Tensorflow__AttrValue *parallel = vd_node_attr(real->enter, "parallel_iterations");
    if (parallel)
        vd_node_set(p->graph, enter, "parallel_iterations", parallel);
    *out = real->iterates
               ? add_unary(p, real->enter, "cloop", "Merge", site, VD_F32, (vd_output){enter})
               : enter;
    vd_map_put(&p->control_loops, key, sizeof key, *out);
    if (!real->iterates)
        return VD_OK;

    VD_TRY(bring(p, (vd_output){real->predicate}, VD_BOOL, site, &predicate));
    vd_node *fork = add_unary(p, real->enter, "cloop", "Switch", site, VD_F32, (vd_output){*out});
    vd_node_add_input(p->graph, fork, predicate.node, predicate.index);
    vd_node *next =
        add_unary(p, real->enter, "cloop", "NextIteration", site, VD_F32, (vd_output){fork, 1});
    vd_node_add_input(p->graph, *out, next, 0);
    vd_node_set_int(p->graph, *out, "N", 2);
    return VD_OK;
}

static void address(partitioning *p, vd_node *node, const char *tensor, const vd_location *from,
                    const vd_location *to)
{
    vd_node_set_text(p->graph, node, "tensor_name", tensor);
    vd_node_set_text(p->graph, node, "send_device", from->device);
    vd_node_set_int(p->graph, node, "send_device_incarnation", (int64_t)from->incarnation);
    vd_node_set_text(p->graph, node, "recv_device", to->device);
    vd_node_set_bool(p->graph, node, "client_terminated", false);
    if (from->is_varden && to->is_varden)
        vd_node_set_bool(p->graph, node, VD_MARK_PUSHED, true);
}

static vd_node *add_transfer(partitioning *p, const vd_node *source, vd_output value, vd_dtype type,
                             const vd_location *to)
{
    const vd_location *from = vd_site_of(source);
    const char *tensor =
        vd_arena_format(p->topology->arena, "edge_%d_%s", p->transfer_count++, source->name);
    address(p, add_unary(p, source, "send", "_Send", from, type, value), tensor, from, to);
    vd_node *receiver = add(p, source, "recv", "_Recv", to);
    vd_node_set_type(p->graph, receiver, "tensor_type", type);
    address(p, receiver, tensor, from, to);
    return receiver;
}

static vd_code keep_in_step(partitioning *p, const vd_node *source, vd_node *receiver)
{
    int frame = p->topology->output_frame[source->id];
    vd_node *iteration;
    VD_TRY(control_loop(p, frame, vd_site_of(source), &iteration));
    VD_TRY(control_loop(p, frame, vd_site_of(receiver), &iteration));
    if (iteration)
        vd_node_add_control(p->graph, receiver, iteration);
    return VD_OK;
}

static vd_node *find_received(const partitioning *p, vd_output value, const vd_location *site)
{
    uintptr_t key[] = {(uintptr_t)value.node, (uintptr_t)value.index, (uintptr_t)site};
    return vd_map_get(&p->received, key, sizeof key);
}

static void note_received(partitioning *p, vd_output value, const vd_location *site, vd_node *node)
{
    uintptr_t key[] = {(uintptr_t)value.node, (uintptr_t)value.index, (uintptr_t)site};
    vd_map_put(&p->received, key, sizeof key, node);
}

/* Gives the output that has `value` at `site`. */
static vd_code bring(partitioning *p, vd_output value, vd_dtype type, const vd_location *site,
                     vd_output *out)
{
    *out = vd_site_of(value.node) == site ? value : (vd_output){find_received(p, value, site), 0};
    if (out->node)
        return VD_OK;
    if (type == VD_NO_TYPE)
        return vd_fail(p->err, VD_INVALID_ARGUMENT,
                       "Output %d of node '%s' must go to %s, but varden cannot tell the types of "
                       "op %s: pass it through an Identity on the node's own device",
                       value.index, value.node->name, site->device, value.node->op);
    out->node = add_transfer(p, value.node, value, type, site);
    note_received(p, value, site, out->node);
    return keep_in_step(p, value.node, out->node);
}

/* Gives the node at `site` whose control edges stand for those of `source`. That is an Identity,
 * because a _Recv of a dead value is not dead itself. */
static vd_code bring_control(partitioning *p, vd_node *source, const vd_location *site,
                             vd_node **out)
{
    vd_output control = {source, VD_CONTROL};
    *out = vd_site_of(source) == site ? source : find_received(p, control, site);
    if (*out)
        return VD_OK;
    /* A value that goes there anyway tells as much, unless it can be dead on its own. */
    vd_flow flow = p->topology->flow[source->id];
    vd_node *receiver = flow == VD_FLOW_SWITCH ? NULL : find_received(p, (vd_output){source}, site);
    if (!receiver) {
        vd_output signal;
        VD_TRY(add_signal(p, source, vd_site_of(source), source, &signal));
        receiver = add_transfer(p, source, signal, VD_F32, site);
        VD_TRY(keep_in_step(p, source, receiver));
    }
    *out = add_unary(p, source, "arrived", "Identity", site,
                     vd_node_type(receiver, "tensor_type", VD_F32), (vd_output){receiver});
    note_received(p, control, site, *out);
    return VD_OK;
}

static void survey_loops(partitioning *p)
{
    const vd_topology *t = p->topology;
    p->loops = vd_arena_alloc(t->arena, t->frames.count, sizeof *p->loops);
    for (size_t n = 0; n < p->graph->nodes.count; n++) {
        loop *around = &p->loops[t->output_frame[n]];
        if (t->flow[n] == VD_FLOW_ENTER)
            around->enter = p->graph->nodes.items[n];
        if (t->flow[n] == VD_FLOW_LOOP_COND) {
            around->predicate = p->graph->nodes.items[n];
            around->predicate_count++;
        }
        around->iterates |= t->flow[n] == VD_FLOW_NEXT_ITERATION;
    }
}

static vd_code add_transfers(partitioning *p)
{
    size_t count = p->graph->nodes.count;
    VD_TRY(vd_tensor_new(NULL, VD_F32, VD_SHAPE(0), &p->nothing, p->err));
    survey_loops(p);
    for (size_t n = 0; n < count; n++) {
        vd_node *node = p->graph->nodes.items[n];
        for (size_t i = 0; i < node->inputs.count; i++)
            if (vd_site_of(node->inputs.items[i].node) != vd_site_of(node))
                VD_TRY(bring(p, node->inputs.items[i], vd_edge_type(node, i), vd_site_of(node),
                             &node->inputs.items[i]));
    }
    for (size_t n = 0; n < count; n++) {
        vd_node *node = p->graph->nodes.items[n];
        for (size_t i = 0; i < node->controls.count; i++)
            VD_TRY(bring_control(p, node->controls.items[i], vd_site_of(node),
                                 &node->controls.items[i]));
    }
    for (size_t n = count; n < p->graph->nodes.count; n++) {
        vd_node *node = p->graph->nodes.items[n];
        if (vd_location_of(node)->is_varden)
            VD_TRY(vd_bind_new(p->graph, node, p->context->signatures, p->err));
    }
    return VD_OK;
}

static void split(const vd_graph *graph, const vd_cluster *cluster, vd_partitions *out)
{
    vd_graph **parts = vd_alloc(cluster->members.count, sizeof *parts);
    vd_node **copies = vd_alloc(graph->nodes.count, sizeof *copies);
    for (size_t n = 0; n < graph->nodes.count; n++) {
        vd_graph **part = &parts[vd_location_of(graph->nodes.items[n])->member];
        if (!*part)
            *part = vd_graph_derive(graph);
        copies[n] = vd_graph_add_copy(*part, graph->nodes.items[n]);
    }
    for (size_t n = 0; n < graph->nodes.count; n++) {
        const vd_node *node = graph->nodes.items[n];
        vd_graph *part = parts[vd_location_of(node)->member];
        for (size_t i = 0; i < node->inputs.count; i++)
            vd_node_add_input(part, copies[n], copies[node->inputs.items[i].node->id],
                              node->inputs.items[i].index);
        for (size_t i = 0; i < node->controls.count; i++)
            vd_node_add_control(part, copies[n], copies[node->controls.items[i]->id]);
    }
    *out = (vd_partitions){0};
    for (size_t m = 0; m < cluster->members.count; m++)
        if (parts[m])
            VD_PUSH(out, (vd_partition){(int)m, parts[m]});
    free(copies);
    free(parts);
}

vd_code vd_partition_graph(vd_graph *graph, const vd_topology *topology,
                           const vd_pass_context *context, vd_partitions *out, vd_error *err)
{
    partitioning p = {graph, topology, context, .err = err};
    p.plan = atomic_fetch_add(context->name_counter, 1);
    vd_code rc = add_transfers(&p);
    if (rc == VD_OK)
        split(graph, context->cluster, out);
    vd_unref(p.nothing);
    vd_map_clear(&p.received, NULL);
    vd_map_clear(&p.control_loops, NULL);
    return rc;
}
