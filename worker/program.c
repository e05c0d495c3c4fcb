#include "worker/program.h"

#include "common/graph/alias.h"
#include "common/graph/attr.h"
#include "common/graph/lower.h"
#include "common/graph/marks.h"
#include "common/graph/missing_ops.h"
#include "common/hash.h"
#include "worker/kernel.h"

typedef struct {
    vd_program *program;
    vd_arena *arena;
    vd_topology topology;
    vd_map gates; /* The plan's gate numbers to the program's, which have no gaps. */
    vd_error *err;
} compiler;

static void destroy(vd_object *object)
{
    vd_program *program = (vd_program *)object;
    for (size_t i = 0; i < program->kernel_count; i++)
        if (program->instructions[i].kernel.op)
            vd_kernel_release(&program->instructions[i].kernel);
    vd_graph_free(program->graph);
    vd_unref(program->session);
    free(program);
}

static const vd_class program_class = {"program", destroy};

static bool is_feed_or_fetch(const vd_node *node)
{
    vd_flow flow = vd_node_flow(node);
    return (flow == VD_FLOW_SEND || flow == VD_FLOW_RECV) && vd_node_attr(node, VD_MARK_SLOT);
}

static vd_code bind(vd_graph *graph, const vd_op_table *ops, vd_error *err)
{
    for (size_t n = 0; n < graph->nodes.count; n++) {
        vd_node *node = graph->nodes.items[n];
        if (is_feed_or_fetch(node)) {
            bool sends = vd_node_flow(node) == VD_FLOW_SEND;
            if (node->inputs.count != (size_t)sends)
                return vd_fail(err, VD_INVALID_ARGUMENT,
                               "%s node '%s' has the wrong number of inputs", node->op, node->name);
            node->signature = NULL;
            node->output_count = !sends;
        } else if (!node->signature) {
            VD_TRY(vd_node_bind(graph, node, vd_map_get_text(&ops->signatures, node->op), err));
        }
    }
    for (size_t n = 0; n < graph->nodes.count; n++) {
        const vd_node *node = graph->nodes.items[n];
        if (node->signature)
            VD_TRY(vd_node_check_inputs(node, err));
        for (size_t i = 0; i < node->inputs.count; i++)
            if (node->inputs.items[i].index >= node->inputs.items[i].node->output_count)
                return vd_fail(err, VD_INVALID_ARGUMENT, "Node '%s' has no output %d",
                               node->inputs.items[i].node->name, node->inputs.items[i].index);
    }
    return VD_OK;
}

static int gate_numbered(compiler *c, int64_t number)
{
    int *gate = vd_map_get(&c->gates, &number, sizeof number);
    if (!gate) {
        gate = vd_arena_alloc(c->arena, 1, sizeof *gate);
        *gate = (int)c->program->gate_assignments.count;
        VD_ARENA_PUSH(c->arena, &c->program->gate_assignments, 0);
        vd_map_put(&c->gates, &number, sizeof number, gate);
    }
    return *gate;
}

static vd_code add_gates(compiler *c, const vd_node *node, vd_instruction *instruction)
{
    instruction->opens_gate = -1;
    if (vd_node_attr(node, VD_MARK_OPENS_GATE)) {
        instruction->opens_gate = gate_numbered(c, vd_node_int(node, VD_MARK_OPENS_GATE, 0));
        c->program->gate_assignments.items[instruction->opens_gate]++;
    }
    const Tensorflow__AttrValue__ListValue *list = vd_node_list(node, VD_MARK_AWAITS_GATES);
    if (list->n_i < 3)
        return VD_OK;
    vd_gate_wait *waits = vd_arena_alloc(c->arena, list->n_i / 3, sizeof *waits);
    instruction->waits = waits;
    for (size_t i = 0; i + 3 <= list->n_i; i += 3) {
        if ((uint64_t)list->i[i] >= node->inputs.count)
            return vd_fail(c->err, VD_INVALID_ARGUMENT, "%s names an input that the node lacks",
                           VD_MARK_AWAITS_GATES);
        waits[instruction->wait_count++] =
            (vd_gate_wait){(int)list->i[i], gate_numbered(c, list->i[i + 1]), list->i[i + 2] != 0};
    }
    return VD_OK;
}

static void add_wires(compiler *c, const vd_node *node, vd_instruction *instruction)
{
    const vd_edge *edges = c->topology.edges + c->topology.first_edge[node->id];
    size_t count = c->topology.first_edge[node->id + 1] - c->topology.first_edge[node->id];
    vd_wire *wires = vd_arena_alloc(c->arena, count, sizeof *wires);
    bool *used_later = vd_arena_alloc(c->topology.arena, (size_t)node->output_count, sizeof(bool));
    for (size_t i = count; i-- > 0;) {
        int output = edges[i].output;
        wires[i] = (vd_wire){&c->program->instructions[edges[i].target->id], output, edges[i].input,
                             output != VD_CONTROL && !used_later[output]};
        if (output != VD_CONTROL)
            used_later[output] = true;
    }
    instruction->wires = wires;
    instruction->wires_end = wires + count;
}

static vd_code add_flow(compiler *c, const vd_node *node, vd_instruction *instruction)
{
    vd_program *program = c->program;
    vd_frame_layout *frame = &program->frames[c->topology.frame[node->id]];
    bool sends = instruction->flow == VD_FLOW_SEND;
    if (instruction->flow == VD_FLOW_ENTER) {
        instruction->child_frame = c->topology.output_frame[node->id];
        instruction->is_constant = vd_node_bool(node, "is_constant", false);
        vd_frame_layout *child = &program->frames[instruction->child_frame];
        child->enter_count++;
        child->parallel_iterations = VD_MAX(vd_node_int(node, "parallel_iterations", 10), 1);
    } else if (instruction->flow == VD_FLOW_EXIT) {
        instruction->exit_index = (int)frame->exits.count;
        VD_ARENA_PUSH(c->arena, &frame->exits, instruction);
    } else if (instruction->flow == VD_FLOW_MERGE) {
        for (size_t i = 0; i < node->inputs.count; i++)
            instruction->dead_limit +=
                c->topology.flow[node->inputs.items[i].node->id] != VD_FLOW_NEXT_ITERATION;
        if (instruction->dead_limit == 0)
            return vd_fail(c->err, VD_INVALID_ARGUMENT,
                           "A Merge needs an input from outside its loop");
    } else if (sends || instruction->flow == VD_FLOW_RECV) {
        VD_TRY(vd_route_of(program->graph, node, sends, program->session->cluster,
                           program->session->member, &program->peers, &instruction->route, c->err));
        program->serves_pulls |= sends && instruction->route->kind == VD_ROUTE_PULLED;
    } else if (!vd_op_of(node->signature)->run) {
        return vd_fail(c->err, VD_UNIMPLEMENTED, "%s cannot run in a registered graph", node->op);
    }
    return VD_OK;
}

static vd_code add_instruction(compiler *c, const vd_node *node)
{
    vd_program *program = c->program;
    vd_instruction *instruction = &program->instructions[node->id];
    vd_frame_layout *frame = &program->frames[c->topology.frame[node->id]];
    instruction->flow = c->topology.flow[node->id];
    instruction->index = (int)frame->start.count;
    instruction->first_slot = frame->slot_count;
    instruction->cost = vd_arena_alloc(c->arena, 1, sizeof(vd_cost));
    atomic_init(&instruction->cost->nanoseconds, -1);
    frame->slot_count += (int)node->inputs.count;
    program->max_outputs = VD_MAX(program->max_outputs, node->output_count);

    size_t missing =
        node->controls.count + (instruction->flow == VD_FLOW_MERGE ? 0 : node->inputs.count);
    VD_ARENA_PUSH(c->arena, &frame->start, (vd_progress){.missing = (int)missing});
    if (node->controls.count + node->inputs.count == 0)
        VD_ARENA_PUSH(c->arena, &program->roots, instruction);
    add_wires(c, node, instruction);
    VD_TRY(add_gates(c, node, instruction));
    VD_TRY(add_flow(c, node, instruction));

    if (node->signature)
        VD_TRY(
            vd_kernel_init(&instruction->kernel, node, &program->session->env, c->arena, c->err));
    else
        instruction->kernel = (vd_kernel){.node = node,
                                          .env = &program->session->env,
                                          .n_in = (int)node->inputs.count,
                                          .n_out = node->output_count};
    program->kernel_count++;
    return VD_OK;
}

static vd_code compile(compiler *c, const vd_op_table *ops)
{
    vd_program *program = c->program;
    vd_graph *graph = program->graph;
    VD_TRY(vd_graph_lower(graph, &ops->signatures, c->err));
    VD_TRY(vd_graph_check_ops(graph, &ops->signatures, c->err));
    VD_TRY(bind(graph, ops, c->err));
    VD_TRY(vd_graph_read_through(graph, &ops->signatures, c->err));
    VD_TRY(vd_topology_build(graph, &c->topology, c->err));

    program->instructions = vd_arena_alloc(c->arena, graph->nodes.count, sizeof(vd_instruction));
    program->frames = vd_arena_alloc(c->arena, c->topology.frames.count, sizeof(vd_frame_layout));
    for (size_t f = 0; f < c->topology.frames.count; f++) {
        const char *name = c->topology.frames.items[f].name;
        program->frames[f].name_hash = vd_tf_hash(name, strlen(name));
        if (f > 0)
            program->frames[f].child_index =
                program->frames[c->topology.frames.items[f].parent].child_count++;
    }
    for (size_t n = 0; n < graph->nodes.count; n++) {
        const vd_node *node = graph->nodes.items[n];
        VD_TRY(vd_node_blame(node, add_instruction(c, node), c->err));
    }
    return VD_OK;
}

vd_code vd_program_new(vd_graph *graph, const vd_op_table *ops, vd_worker_session *session,
                       vd_program **out, vd_error *err)
{
    vd_program *program = VD_NEW(vd_program);
    vd_object_init(&program->base, &program_class);
    program->graph = graph;
    program->session = vd_ref(session);

    compiler c = {.program = program, .arena = graph->arena, .err = err};
    vd_code rc = compile(&c, ops);
    vd_unref(c.topology.arena);
    vd_map_clear(&c.gates, NULL);
    if (rc == VD_OK)
        *out = program;
    else
        vd_unref(program);
    return rc;
}
