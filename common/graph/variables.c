#include "common/graph/variables.h"

#include "common/graph/attr.h"

/* The shared name by which TensorFlow asks for a variable that nobody shares. */
#define ANONYMOUS "cd2c89b7-88b7-44c8-ad83-06c2a9158347"

int vd_variable_at(const vd_variables *variables, vd_output output)
{
    if (!output.node->signature)
        return -1;
    return variables->of_output[variables->first_output[output.node->id] + (size_t)output.index];
}

static int declare(vd_variables *variables, vd_arena *arena, vd_map *known, const vd_node *node)
{
    const char *name = vd_node_text(arena, node, "shared_name", "");
    if (!name[0] || strcmp(name, ANONYMOUS) == 0)
        name = node->name;
    const char *device = strstr(node->device, "/device:");
    int task_length = (int)(device ? (size_t)(device - node->device) : strlen(node->device));
    const char *key = vd_arena_format(arena, "%.*s %d %s %s", task_length, node->device,
                                      node->output_ports[0].is_ref,
                                      vd_node_text(arena, node, "container", ""), name);
    const int *index = vd_map_get_text(known, key);
    if (index)
        return *index;
    vd_map_put_text(known, key, &variables->of_output[variables->first_output[node->id]]);
    VD_ARENA_PUSH(arena, &variables->all, (vd_variable){node, name});
    return (int)variables->all.count - 1;
}

/* The variable that all the inputs of a Merge name, taking its back edges on trust. */
static int merged(const vd_variables *variables, const vd_topology *t, const vd_node *node)
{
    int common = -1;
    for (size_t i = 0; i < node->inputs.count; i++) {
        vd_output input = node->inputs.items[i];
        if (t->flow[input.node->id] == VD_FLOW_NEXT_ITERATION)
            continue;
        int variable = vd_variable_at(variables, input);
        if (variable < 0 || (common >= 0 && variable != common))
            return -1;
        common = variable;
    }
    return common;
}

static int forwarded(const vd_variables *variables, const vd_topology *t, const vd_node *node,
                     int output)
{
    vd_port port = node->output_ports[output];
    if (!vd_is_handle(port) || node->inputs.count == 0)
        return -1;
    if (t->flow[node->id] == VD_FLOW_MERGE)
        return merged(variables, t, node);
    size_t input = vd_node_is(node, "IdentityN") ? (size_t)output : 0;
    bool forwards = port.is_ref ? node->input_ports[input].is_ref
                                : vd_node_has(node, VD_OP_HANDLE_ONLY) &&
                                      node->input_ports[input].dtype == VD_RESOURCE;
    return forwards ? vd_variable_at(variables, node->inputs.items[input]) : -1;
}

void vd_variables_trace(const vd_graph *graph, const vd_topology *topology, vd_variables *out)
{
    vd_arena *arena = topology->arena;
    size_t count = graph->nodes.count, outputs = 0;
    *out = (vd_variables){.first_output = vd_arena_alloc(arena, count, sizeof(size_t))};
    for (size_t n = 0; n < count; n++) {
        out->first_output[n] = outputs;
        if (graph->nodes.items[n]->signature)
            outputs += (size_t)graph->nodes.items[n]->output_count;
    }
    out->of_output = vd_arena_alloc(arena, outputs, sizeof *out->of_output);
    vd_map known = {0};
    for (size_t n = 0; n < count; n++) {
        const vd_node *node = topology->order[n];
        for (int i = 0; node->signature && i < node->output_count; i++)
            out->of_output[out->first_output[node->id] + (size_t)i] =
                i == 0 && vd_node_has(node, VD_OP_VARIABLE) ? declare(out, arena, &known, node)
                                                            : forwarded(out, topology, node, i);
    }
    vd_map_clear(&known, NULL);
}
