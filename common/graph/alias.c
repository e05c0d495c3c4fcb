/* Which updates precede a node is kept in 64 bits, which variables share when there are more. A
 * needless rewiring only gives the behaviour that TensorFlow has. */
#include "common/graph/alias.h"

#include "common/graph/attr.h"
#include "common/graph/marks.h"
#include "common/graph/variables.h"

typedef struct {
    vd_graph *graph;
    const vd_topology *topology;
    const vd_signatures *signatures;
    vd_variables variables;
    uint64_t *bit_of;     /* By variable; 0 if the step does not update it. */
    uint64_t *updated;    /* By node: the updates that have happened when it ends. */
    int *aliased;         /* By node: the variable whose memory its outputs share, or -1. */
    vd_output *reference; /* By node: the same outputs as a reference, once there is a need. */
    vd_node **chain;
    vd_error *err;
} aliasing;

static bool is_reference(vd_output output)
{
    return output.node->signature && output.node->output_ports[output.index].is_ref;
}

static bool share_device(const vd_node *a, const vd_node *b)
{
    return strcmp(a->device, b->device) == 0;
}

/* NULL unless the node forwards memory. A read that the master has ordered must stay a read. */
static const char *reference_form(const vd_node *node)
{
    if (!node->signature || vd_node_attr(node, VD_MARK_AWAITS_GATES) ||
        vd_node_attr(node, VD_MARK_INIT_CYCLE))
        return NULL;
    if (vd_node_is(node, "Identity"))
        return "RefIdentity";
    if (vd_node_is(node, "Switch"))
        return "RefSwitch";
    bool is_enter = vd_node_is(node, "Enter");
    return is_enter && vd_node_bool(node, "is_constant", false) ? "RefEnter" : NULL;
}

static vd_output output_as_reference(const aliasing *a, vd_output value)
{
    vd_output reference = a->reference[value.node->id];
    return vd_node_is(value.node, "Switch") ? (vd_output){reference.node, value.index} : reference;
}

static vd_code mirror(aliasing *a, const vd_node *node, vd_output input)
{
    if (vd_node_is(node, "Identity") && node->controls.count == 0) {
        a->reference[node->id] = input;
        return VD_OK;
    }
    vd_node like = *node;
    like.name = vd_arena_format(a->graph->arena, "%s/_ref", node->name);
    like.op = reference_form(node);
    vd_node *twin = vd_graph_add_copy(a->graph, &like);
    vd_node_add_input(a->graph, twin, input.node, input.index);
    for (size_t i = 1; i < node->inputs.count; i++)
        vd_node_add_input(a->graph, twin, node->inputs.items[i].node, node->inputs.items[i].index);
    for (size_t i = 0; i < node->controls.count; i++)
        vd_node_add_control(a->graph, twin, node->controls.items[i]);
    a->reference[node->id] = (vd_output){twin, 0};
    return vd_node_bind(a->graph, twin, vd_map_get_text(a->signatures, twin->op), a->err);
}

/* Gives the forwarders between the variable and `input` twins that forward the reference. */
static vd_code read_reference(aliasing *a, vd_output *input)
{
    size_t length = 0;
    for (vd_output at = *input; !is_reference(at) && !a->reference[at.node->id].node;
         at = at.node->inputs.items[0])
        a->chain[length++] = at.node;
    while (length > 0) {
        const vd_node *node = a->chain[--length];
        vd_output source = node->inputs.items[0];
        VD_TRY(mirror(a, node, is_reference(source) ? source : output_as_reference(a, source)));
    }
    *input = output_as_reference(a, *input);
    return VD_OK;
}

static uint64_t updates_by(aliasing *a, const vd_node *node, int *bits_used)
{
    /* A stock master does not tell what its other tasks wait for. */
    if (a->topology->flow[node->id] == VD_FLOW_RECV && node->signature &&
        !vd_node_attr(node, VD_MARK_PUSHED))
        return UINT64_MAX;
    uint64_t bits = 0;
    for (size_t i = 0;
         vd_node_has(node, VD_OP_UPDATES | VD_OP_INITIALIZES) && i < node->inputs.count; i++) {
        int variable = vd_variable_at(&a->variables, node->inputs.items[i]);
        if (variable < 0 || !node->input_ports[i].is_ref)
            continue;
        if (!a->bit_of[variable])
            a->bit_of[variable] = UINT64_C(1) << ((*bits_used)++ % 64);
        bits |= a->bit_of[variable];
    }
    return bits;
}

static void find_alias(aliasing *a, const vd_node *node)
{
    a->aliased[node->id] = -1;
    if (!reference_form(node))
        return;
    vd_output source = node->inputs.items[0];
    if (share_device(source.node, node))
        a->aliased[node->id] = is_reference(source) ? vd_variable_at(&a->variables, source)
                                                    : a->aliased[source.node->id];
}

static vd_code visit(aliasing *a, vd_node *node, uint64_t in_loop)
{
    uint64_t before = in_loop;
    for (size_t i = 0; i < vd_source_count(node); i++)
        before |= a->updated[vd_source_at(node, i)->id];
    a->updated[node->id] |= before;
    find_alias(a, node);
    if (!node->signature || a->topology->flow[node->id] == VD_FLOW_MERGE)
        return VD_OK;
    bool gathers = vd_node_is(node, "Gather") || vd_node_is(node, "GatherV2");
    for (size_t i = 0; i < node->inputs.count; i++) {
        vd_output *input = &node->inputs.items[i];
        int variable = a->aliased[input->node->id];
        if (variable >= 0 && share_device(input->node, node) &&
            ((before & a->bit_of[variable]) || (gathers && i == 0)))
            VD_TRY(read_reference(a, input));
    }
    return VD_OK;
}

static vd_code rewire(vd_graph *graph, const vd_topology *topology, const vd_signatures *signatures,
                      vd_error *err)
{
    vd_arena *arena = topology->arena;
    size_t count = graph->nodes.count;
    aliasing a = {graph, topology, signatures, .err = err};
    vd_variables_trace(graph, topology, &a.variables);
    a.bit_of = vd_arena_alloc(arena, a.variables.all.count, sizeof *a.bit_of);
    a.updated = vd_arena_alloc(arena, count, sizeof *a.updated);
    a.aliased = vd_arena_alloc(arena, count, sizeof *a.aliased);
    a.reference = vd_arena_alloc(arena, count, sizeof *a.reference);
    a.chain = vd_arena_alloc(arena, count, sizeof *a.chain);

    /* Anything in a loop may follow the updates of an earlier iteration. */
    uint64_t *in_loop = vd_arena_alloc(arena, topology->frames.count, sizeof *in_loop);
    int bits_used = 0;
    for (size_t n = 0; n < count; n++) {
        a.updated[n] = updates_by(&a, graph->nodes.items[n], &bits_used);
        for (int f = topology->frame[n]; f > 0; f = topology->frames.items[f].parent)
            in_loop[f] |= a.updated[n];
    }
    for (size_t n = 0; n < count; n++)
        VD_TRY(visit(&a, topology->order[n], in_loop[topology->frame[topology->order[n]->id]]));

    bool *keep = vd_arena_alloc(arena, graph->nodes.count, sizeof *keep);
    for (size_t n = 0; n < count; n++)
        keep[n] = a.aliased[n] < 0 || vd_is_root(topology, graph->nodes.items[n]);
    vd_graph_sweep(graph, keep);
    return VD_OK;
}

vd_code vd_graph_read_through(vd_graph *graph, const vd_signatures *signatures, vd_error *err)
{
    bool has_alias = false;
    for (size_t n = 0; !has_alias && n < graph->nodes.count; n++) {
        const vd_node *node = graph->nodes.items[n];
        has_alias = reference_form(node) && is_reference(node->inputs.items[0]);
    }
    if (!has_alias)
        return VD_OK;
    vd_topology topology;
    vd_code rc = vd_topology_build(graph, &topology, err);
    if (rc == VD_OK)
        rc = rewire(graph, &topology, signatures, err);
    vd_unref(topology.arena);
    return rc;
}
