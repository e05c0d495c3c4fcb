/* In TensorFlow, the Identity of a reference variable (its "v/read") shares the variable's memory,
 * and so does whatever forwards that on the same device. A user there that runs after an update
 * sees the update, and programs count on it. Our values are snapshots, so such a user is made to
 * read the reference itself. So is a Gather, lest a snapshot of a whole table be held for it.
 *
 * Which updates precede a node is kept in 64 bits, which variables share when there are more. A
 * needless rewiring only gives the behaviour that TensorFlow has. */
#include "master/stages.h"

typedef struct {
    vd_graph *graph;
    const vd_topology *topology;
    const vd_pass_context *context;
    vd_variables variables;
    uint64_t *bit_of;     /* By variable; 0 if the step does not update it. */
    uint64_t *updated;    /* By node: the updates that have happened when it ends. */
    int *aliased;         /* By node: the variable whose memory its outputs share, or -1. */
    vd_output *reference; /* By node: the same outputs as a reference, once there is a need. */
    vd_node **chain;
    vd_error *err;
} aliasing;

static const char *reference_form(const vd_node *node)
{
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
    return vd_bind_new(a->graph, twin, a->context->signatures, a->err);
}

/* Gives the forwarders between the variable and `input` twins that forward the reference. */
static vd_code read_reference(aliasing *a, vd_output *input)
{
    size_t length = 0;
    for (vd_output at = *input; !vd_port_of(at).is_ref && !a->reference[at.node->id].node;
         at = at.node->inputs.items[0])
        a->chain[length++] = at.node;
    while (length > 0) {
        const vd_node *node = a->chain[--length];
        vd_output source = node->inputs.items[0];
        VD_TRY(
            mirror(a, node, vd_port_of(source).is_ref ? source : output_as_reference(a, source)));
    }
    *input = output_as_reference(a, *input);
    return VD_OK;
}

static uint64_t updates_by(aliasing *a, const vd_node *node, int *bits_used)
{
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
    if (!node->signature || !reference_form(node))
        return;
    vd_output source = node->inputs.items[0];
    if (source.node->device == node->device)
        a->aliased[node->id] = vd_port_of(source).is_ref ? vd_variable_at(&a->variables, source)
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
        if (variable >= 0 && input->node->device == node->device &&
            vd_location_of(node)->is_varden &&
            ((before & a->bit_of[variable]) || (gathers && i == 0)))
            VD_TRY(read_reference(a, input));
    }
    return VD_OK;
}

vd_code vd_read_through(vd_graph *graph, const vd_topology *topology,
                        const vd_pass_context *context, vd_error *err)
{
    vd_arena *arena = topology->arena;
    size_t count = graph->nodes.count;
    aliasing a = {graph, topology, context, .err = err};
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
    return VD_OK;
}
