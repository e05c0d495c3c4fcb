#include "common/graph/graph.h"

vd_graph *vd_graph_new(void)
{
    vd_graph *graph = VD_NEW(vd_graph);
    graph->arena = vd_arena_new();
    return graph;
}

vd_graph *vd_graph_derive(const vd_graph *source)
{
    vd_graph *graph = vd_graph_new();
    vd_arena_keep(graph->arena, source->arena);
    for (vd_map_entry *e = source->functions.first; e; e = vd_map_next(e))
        vd_map_put_text(&graph->functions, vd_map_key(e), vd_map_value(e));
    return graph;
}

void vd_graph_free(vd_graph *graph)
{
    if (!graph)
        return;
    vd_map_clear(&graph->by_name, NULL);
    vd_map_clear(&graph->functions, NULL);
    free(graph->nodes.items);
    vd_unref(graph->arena);
    free(graph);
}

vd_node *vd_graph_find(const vd_graph *graph, const char *name)
{
    return vd_map_get_text(&graph->by_name, name);
}

bool vd_graph_find_output(const vd_graph *graph, const char *name, vd_output *out)
{
    const char *colon = strrchr(name, ':');
    size_t digits = colon ? strspn(colon + 1, "0123456789") : 0;
    bool indexed = digits > 0 && digits < 10 && colon[1 + digits] == '\0';
    out->node = vd_map_get(&graph->by_name, name, indexed ? (size_t)(colon - name) : strlen(name));
    out->index = indexed ? (int)strtol(colon + 1, NULL, 10) : 0;
    return out->node != NULL;
}

vd_node *vd_graph_add(vd_graph *graph, const char *name, const char *op)
{
    vd_node *node = vd_arena_alloc(graph->arena, 1, sizeof *node);
    *node = (vd_node){.id = (int)graph->nodes.count, .name = name, .op = op, .device = ""};
    while (vd_graph_find(graph, node->name))
        node->name = vd_arena_format(graph->arena, "%s_%d", name, ++graph->next_suffix);
    vd_map_put_text(&graph->by_name, node->name, node);
    VD_PUSH(&graph->nodes, node);
    return node;
}

vd_node *vd_graph_add_copy(vd_graph *graph, const vd_node *original)
{
    vd_node *node = vd_graph_add(graph, original->name, original->op);
    node->device = original->device;
    node->attrs.count = node->attrs.capacity = original->attrs.count;
    node->attrs.items = vd_arena_copy(graph->arena, original->attrs.items,
                                      original->attrs.count * sizeof(vd_named_attr));
    node->signature = original->signature;
    node->input_ports = original->input_ports;
    node->output_ports = original->output_ports;
    node->output_count = original->output_count;
    return node;
}

void vd_graph_filter(vd_graph *graph, const bool *keep)
{
    size_t kept = 0;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        vd_node *node = graph->nodes.items[i];
        if (keep[i]) {
            node->id = (int)kept;
            graph->nodes.items[kept++] = node;
        } else {
            vd_map_remove_text(&graph->by_name, node->name);
        }
    }
    graph->nodes.count = kept;
}

void vd_graph_sweep(vd_graph *graph, bool *keep)
{
    vd_node **pending = vd_alloc(graph->nodes.count, sizeof *pending);
    size_t count = 0;
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (keep[i])
            pending[count++] = graph->nodes.items[i];
    while (count > 0) {
        const vd_node *node = pending[--count];
        for (size_t i = 0; i < vd_source_count(node); i++) {
            vd_node *source = vd_source_at(node, i);
            if (!keep[source->id])
                pending[count++] = source;
            keep[source->id] = true;
        }
    }
    free(pending);
    vd_graph_filter(graph, keep);
}

void vd_graph_truncate(vd_graph *graph, size_t count)
{
    while (graph->nodes.count > count)
        vd_map_remove_text(&graph->by_name, graph->nodes.items[--graph->nodes.count]->name);
}

void vd_node_add_input(vd_graph *graph, vd_node *node, vd_node *source, int index)
{
    VD_ARENA_PUSH(graph->arena, &node->inputs, (vd_output){source, index});
}

void vd_node_add_control(vd_graph *graph, vd_node *node, vd_node *source)
{
    VD_ARENA_PUSH(graph->arena, &node->controls, source);
}

vd_code vd_node_blame(const vd_node *node, vd_code rc, vd_error *err)
{
    if (rc != VD_OK)
        vd_error_append(err, "\n\t [[{{node %s}}]]", node->name);
    return rc;
}
