#include "common/graph/graph_def.h"

#include "common/wire/unpack.h"

/* The GraphDef version whose op semantics we follow: TensorFlow 2.19's. */
enum { PRODUCER = 2129 };

static vd_code add_node(vd_graph *graph, const Tensorflow__NodeDef *def, size_t first_new,
                        vd_error *err)
{
    if (!def->name[0] || def->name[0] == '^' || strchr(def->name, ':'))
        return vd_fail(err, VD_INVALID_ARGUMENT, "'%s' is not a valid node name", def->name);
    const vd_node *namesake = vd_graph_find(graph, def->name);
    if (namesake && (size_t)namesake->id < first_new)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "GraphDef argument to Extend includes node '%s', which the session already "
                       "has",
                       def->name);
    if (namesake)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Node '%s' is not unique", def->name);

    vd_node *node = vd_graph_add(graph, def->name, def->op);
    node->device = def->device;
    node->attrs.capacity = def->n_attr;
    node->attrs.items = vd_arena_alloc(graph->arena, def->n_attr, sizeof(vd_named_attr));
    for (size_t i = 0; i < def->n_attr; i++)
        if (def->attr[i]->value)
            node->attrs.items[node->attrs.count++] =
                (vd_named_attr){def->attr[i]->key, def->attr[i]->value};
    return VD_OK;
}

static vd_code connect(vd_graph *graph, vd_node *node, const Tensorflow__NodeDef *def,
                       vd_error *err)
{
    for (size_t i = 0; i < def->n_input; i++) {
        bool control = def->input[i][0] == '^';
        vd_output source;
        if (!vd_graph_find_output(graph, def->input[i] + control, &source))
            return vd_fail(err, VD_INVALID_ARGUMENT, "Node '%s': Unknown input node '%s'",
                           def->name, def->input[i]);
        if (control)
            vd_node_add_control(graph, node, source.node);
        else
            vd_node_add_input(graph, node, source.node, source.index);
    }
    return VD_OK;
}

vd_code vd_graph_import(vd_graph *graph, const Tensorflow__GraphDef *def, vd_arena *owner,
                        vd_error *err)
{
    if (!def)
        return VD_OK;
    size_t first = graph->nodes.count;
    if (first + def->n_node > VD_MAX_NODES)
        return vd_fail(err, VD_RESOURCE_EXHAUSTED, "A graph of %zu nodes is past the limit of %d",
                       first + def->n_node, VD_MAX_NODES);
    vd_code rc = VD_OK;
    for (size_t i = 0; rc == VD_OK && i < def->n_node; i++)
        rc = add_node(graph, def->node[i], first, err);
    for (size_t i = 0; rc == VD_OK && i < def->n_node; i++)
        rc = connect(graph, graph->nodes.items[first + i], def->node[i], err);
    if (rc != VD_OK) {
        vd_graph_truncate(graph, first);
        return rc;
    }
    for (size_t i = 0; def->library && i < def->library->n_function; i++) {
        Tensorflow__FunctionDef *function = def->library->function[i];
        if (function->signature)
            vd_map_put_text(&graph->functions, function->signature->name, function);
    }
    if (owner != graph->arena)
        vd_arena_keep(graph->arena, owner);
    return VD_OK;
}

static void export_node(const vd_node *node, Tensorflow__NodeDef *def, vd_arena *arena)
{
    def->name = (char *)node->name;
    def->op = (char *)node->op;
    def->device = (char *)node->device;
    def->input = vd_arena_alloc(arena, node->inputs.count + node->controls.count, sizeof(char *));
    for (size_t i = 0; i < node->inputs.count; i++) {
        vd_output source = node->inputs.items[i];
        def->input[def->n_input++] =
            source.index ? vd_arena_format(arena, "%s:%d", source.node->name, source.index)
                         : (char *)source.node->name;
    }
    for (size_t i = 0; i < node->controls.count; i++)
        def->input[def->n_input++] = vd_arena_format(arena, "^%s", node->controls.items[i]->name);
    def->n_attr = node->attrs.count;
    def->attr = vd_messages_new(arena, &tensorflow__node_def__attr_entry__descriptor, def->n_attr);
    for (size_t i = 0; i < def->n_attr; i++) {
        def->attr[i]->key = (char *)node->attrs.items[i].name;
        def->attr[i]->value = (Tensorflow__AttrValue *)node->attrs.items[i].value;
    }
}

Tensorflow__GraphDef *vd_graph_export(const vd_graph *graph, size_t first, vd_arena *arena)
{
    if (arena != graph->arena)
        vd_arena_keep(arena, graph->arena);
    Tensorflow__GraphDef *def = vd_message_new(arena, &tensorflow__graph_def__descriptor);
    def->versions = vd_message_new(arena, &tensorflow__version_def__descriptor);
    def->versions->producer = PRODUCER;
    def->n_node = graph->nodes.count - first;
    def->node = vd_messages_new(arena, &tensorflow__node_def__descriptor, def->n_node);
    for (size_t i = 0; i < def->n_node; i++)
        export_node(graph->nodes.items[first + i], def->node[i], arena);
    return def;
}

Tensorflow__FunctionDefLibrary *vd_graph_export_functions(const vd_graph *graph, vd_arena *arena)
{
    Tensorflow__FunctionDefLibrary *library =
        vd_message_new(arena, &tensorflow__function_def_library__descriptor);
    library->function =
        vd_arena_alloc(arena, vd_map_count(&graph->functions), sizeof *library->function);
    for (vd_map_entry *e = graph->functions.first; e; e = vd_map_next(e))
        library->function[library->n_function++] = vd_map_value(e);
    return library;
}
