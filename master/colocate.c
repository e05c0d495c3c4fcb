/* Groups the nodes that must share a device, and decides what each group asks for.
 *
 * A group with state in it goes where the state asks to be, whatever its other members ask. They
 * differ from step to step, and the state must not move. */
#include "master/stages.h"

/* Whose request counts in a group, strongest first. */
typedef enum {
    PLACED_STATE,    /* Placed by an earlier plan. */
    STATE,           /* Colocated with nothing. */
    COLOCATED_STATE, /* Also the nodes that it is colocated with. */
    HANDLE_MAKER,    /* Of state that ends with the step, such as a TensorArray. */
    ORDINARY,
    RANK_COUNT,
} rank;

typedef struct {
    vd_graph *graph;
    const vd_topology *topology;
    const vd_pass_context *context;
    vd_colocation *result;
    vd_device_name *requests;
    rank *ranks;
    vd_error *err;
} grouping;

bool vd_holds_state(const vd_signature *signature)
{
    if (!signature || signature->inputs.count > 0 || signature->outputs.count == 0)
        return false;
    const vd_port_spec *port = &signature->outputs.items[0];
    return vd_is_handle((vd_port){port->dtype, port->is_ref});
}

vd_node *vd_colocation_target(const vd_graph *graph, const Tensorflow__AttrValue__ListValue *class,
                              size_t i)
{
    size_t prefix = strlen(VD_COLOCATION_PREFIX);
    ProtobufCBinaryData text = class->s[i];
    if (text.len <= prefix || memcmp(text.data, VD_COLOCATION_PREFIX, prefix) != 0)
        return NULL;
    return vd_map_get(&graph->by_name, text.data + prefix, text.len - prefix);
}

static int root_of(const grouping *g, int id)
{
    int *parent = g->result->group_of;
    while (parent[id] != id)
        id = parent[id] = parent[parent[id]];
    return id;
}

static void join(grouping *g, const vd_node *a, const vd_node *b)
{
    int x = root_of(g, a->id), y = root_of(g, b->id);
    g->result->group_of[VD_MAX(x, y)] = VD_MIN(x, y);
}

static vd_code read_request(grouping *g, const vd_node *node)
{
    vd_device_name *request = &g->requests[node->id];
    vd_code rc = vd_device_parse(node->device, request, g->err);
    if (rc != VD_OK)
        return vd_node_blame(
            node, vd_error_wrap(g->err, rc, "Cannot assign a device for operation %s", node->name),
            g->err);
    bool is_state = vd_holds_state(node->signature) || vd_node_bool(node, VD_MARK_STAND_IN, false);
    g->result->is_state[node->id] = is_state;
    g->result->group_of[node->id] = node->id;
    if (is_state)
        g->ranks[node->id] =
            vd_placements_get(g->context->placements, node->name, request) ? PLACED_STATE : STATE;
    else if (vd_node_has(node, VD_OP_STATEFUL) && node->output_count > 0 &&
             node->output_ports[0].dtype == VD_RESOURCE)
        g->ranks[node->id] = HANDLE_MAKER;
    else
        g->ranks[node->id] = ORDINARY;
    return VD_OK;
}

static void join_colocated(grouping *g, const vd_node *node)
{
    const Tensorflow__AttrValue__ListValue *class = vd_node_list(node, "_class");
    for (size_t i = 0; i < class->n_s; i++) {
        const vd_node *target = vd_colocation_target(g->graph, class, i);
        if (!target || target == node || vd_is_slot(target))
            continue;
        join(g, node, target);
        if (g->ranks[node->id] == STATE)
            g->ranks[node->id] = COLOCATED_STATE;
        if (g->result->is_state[node->id])
            g->ranks[target->id] = VD_MIN(g->ranks[target->id], COLOCATED_STATE);
    }
}

/* An IdentityN may carry handles of several tasks, so their users go around it. */
static void bypass_identity_n(grouping *g, vd_node *node, vd_output *input)
{
    vd_node *source = input->node;
    if (source->signature && vd_node_is(source, "IdentityN") &&
        source->output_ports[input->index].dtype == VD_RESOURCE) {
        *input = source->inputs.items[input->index];
        vd_node_add_control(g->graph, node, source);
    }
}

/* Such a value exists in one iteration only, while a _Recv waits in each. */
static bool stays_with_users(const grouping *g, const vd_node *node)
{
    vd_flow flow = g->topology->flow[node->id];
    return flow == VD_FLOW_NEXT_ITERATION ||
           (flow == VD_FLOW_ENTER && !vd_node_bool(node, "is_constant", false));
}

static bool needs_source_device(const grouping *g, const vd_node *node, size_t i)
{
    vd_output source = node->inputs.items[i];
    if (vd_is_slot(source.node) || vd_node_is(node, "IdentityN"))
        return false;
    if (node->signature)
        return vd_is_handle(node->input_ports[i]);
    /* An op that we do not know may want a reference, and may be given a handle. */
    vd_port port = vd_port_of(source);
    return port.dtype == VD_RESOURCE ||
           ((port.is_ref || port.dtype == VD_NO_TYPE) &&
            vd_device_compatible(&g->requests[node->id], &g->requests[source.node->id]));
}

static void join_sources(grouping *g, vd_node *node)
{
    for (size_t i = 0; i < node->inputs.count; i++) {
        if (g->topology->flow[node->id] != VD_FLOW_MERGE)
            bypass_identity_n(g, node, &node->inputs.items[i]);
        if (needs_source_device(g, node, i))
            join(g, node, node->inputs.items[i].node);
    }
    for (size_t i = 0; i < vd_source_count(node); i++)
        if (stays_with_users(g, vd_source_at(node, i)))
            join(g, node, vd_source_at(node, i));
}

static vd_code refuse(const grouping *g, const vd_node *a, const vd_device_name *at_a,
                      const vd_node *b, const vd_device_name *at_b)
{
    vd_error_set(g->err, VD_INVALID_ARGUMENT,
                 "Cannot colocate nodes '%s' and '%s': Cannot merge devices with incompatible "
                 "names '%s' and '%s'",
                 a->name, b->name, VD_DEVICE_TEXT(at_a), VD_DEVICE_TEXT(at_b));
    return vd_node_blame(a, VD_INVALID_ARGUMENT, g->err);
}

/* `leaders` has the member of each group whose request was heard first. */
static vd_code hear_request(grouping *g, const vd_node *node, const vd_node **leaders)
{
    int index = g->result->group_of[node->id];
    vd_group *group = &g->result->groups[index];
    const vd_device_name *request = &g->requests[node->id];
    rank own = g->ranks[node->id];
    if (group->size++ == 0) {
        leaders[index] = node;
        group->request = VD_ANY_DEVICE;
        group->holds_state = own < HANDLE_MAKER;
    }
    bool is_real = !vd_node_attr(node, VD_MARK_STAND_IN);
    if (is_real && (!group->spokesman || (!group->spokesman->device[0] && !group->holds_state)))
        group->spokesman = node;

    vd_device_name task = vd_device_task(request);
    if (own <= STATE && !vd_device_compatible(&group->request, &task))
        return refuse(g, node, request, leaders[index], &group->request);
    if ((!group->holds_state || own == g->ranks[leaders[index]->id]) &&
        vd_device_compatible(&group->request, request))
        vd_device_complete(&group->request, request);
    return VD_OK;
}

static vd_code check_colocations(const grouping *g, const vd_node *node)
{
    const Tensorflow__AttrValue__ListValue *class = vd_node_list(node, "_class");
    if (g->result->groups[g->result->group_of[node->id]].holds_state)
        return VD_OK;
    for (size_t i = 0; i < class->n_s; i++) {
        const vd_node *target = vd_colocation_target(g->graph, class, i);
        if (target && !vd_device_compatible(&g->requests[node->id], &g->requests[target->id]))
            return refuse(g, node, &g->requests[node->id], target, &g->requests[target->id]);
    }
    return VD_OK;
}

vd_code vd_colocate(vd_graph *graph, const vd_topology *topology, const vd_pass_context *context,
                    vd_colocation *out, vd_error *err)
{
    vd_arena *arena = topology->arena;
    size_t count = graph->nodes.count;
    vd_node **nodes = graph->nodes.items;
    grouping g = {graph, topology, context, out, .err = err};
    g.requests = vd_arena_alloc(arena, count, sizeof *g.requests);
    g.ranks = vd_arena_alloc(arena, count, sizeof *g.ranks);
    out->group_of = vd_arena_alloc(arena, count, sizeof *out->group_of);
    out->groups = vd_arena_alloc(arena, count, sizeof *out->groups);
    out->is_state = vd_arena_alloc(arena, count, sizeof *out->is_state);
    const vd_node **leaders = vd_arena_alloc(arena, count, sizeof *leaders);

    for (size_t n = 0; n < count; n++)
        VD_TRY(read_request(&g, nodes[n]));
    for (size_t n = 0; n < count; n++) {
        if (!vd_is_slot(topology->order[n])) {
            join_colocated(&g, topology->order[n]);
            join_sources(&g, topology->order[n]);
        }
    }
    for (size_t n = 0; n < count; n++)
        out->group_of[n] = root_of(&g, (int)n);
    for (rank r = 0; r < RANK_COUNT; r++)
        for (size_t n = 0; n < count; n++)
            if (g.ranks[n] == r)
                VD_TRY(hear_request(&g, nodes[n], leaders));
    for (size_t n = 0; !context->soft_placement && n < count; n++)
        VD_TRY(check_colocations(&g, nodes[n]));
    return VD_OK;
}
