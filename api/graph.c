/* A graph's life, its first error, and what can be asked of its ops and outputs. */
#include "api/builder.h"

varden_graph *varden_graph_new(void)
{
    varden_graph *g = VD_NEW(varden_graph);
    g->nodes = vd_graph_new();
    g->table = vd_op_table_new();
    g->scope = VD_GRAPH_ARRAY(g, vd_scope, 1);
    g->scope->prefix = g->scope->device = "";
    return g;
}

void varden_graph_free(varden_graph *graph)
{
    if (!graph)
        return;
    vd_map_clear(&graph->collections, NULL);
    vd_map_clear(&graph->taken_names, NULL);
    vd_map_clear(&graph->captures, NULL);
    free(graph->ops.items);
    vd_graph_free(graph->nodes);
    vd_unref(graph->table);
    free(graph);
}

void *vd_build_fail(varden_graph *g, vd_code code, const char *format, ...)
{
    if (vd_build_ok(g)) {
        va_list args;
        va_start(args, format);
        vd_error_vset(&g->error, code, format, args);
        va_end(args);
    }
    return NULL;
}

bool vd_build_check(varden_graph *g, vd_code rc, const vd_error *err)
{
    if (rc != VD_OK)
        vd_build_fail(g, rc, "%s", err->message);
    return rc == VD_OK && vd_build_ok(g);
}

bool vd_usable(varden_graph *g, const varden_output *output)
{
    if (!output)
        vd_build_fail(g, VD_INVALID_ARGUMENT, "NULL was passed for an output");
    else if (output->op->graph != g)
        vd_build_fail(g, VD_INVALID_ARGUMENT, "'%s' belongs to another graph", output->name);
    return output && vd_build_ok(g);
}

bool vd_all_usable(varden_graph *g, size_t count, varden_output *const *outputs)
{
    for (size_t i = 0; i < count; i++)
        if (!vd_usable(g, outputs ? outputs[i] : NULL))
            return false;
    return vd_build_ok(g);
}

vd_code vd_api_graph_error(const varden_graph *graph, vd_error *err)
{
    if (!vd_build_ok(graph))
        *err = graph->error;
    return graph->error.code;
}

varden_code varden_graph_check(const varden_graph *graph, varden_status *status)
{
    return vd_api_report(status, graph->error.code, &graph->error);
}

vd_code vd_api_check_reachable(const varden_graph *graph, const varden_op *op, const char *use,
                               vd_error *err)
{
    if (!op)
        return vd_fail(err, VD_INVALID_ARGUMENT, "NULL is not %s", use);
    if (op->graph != graph)
        return vd_fail(err, VD_INVALID_ARGUMENT, "'%s' is not %s: it belongs to another graph",
                       op->node->name, use);
    if (op->region) {
        const char *kind = op->region->sibling ? "cond" : "while loop";
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "Operation '%s' is not %s: it was made inside %s '%s'. Return its value as "
                       "a result of the %s, or make it outside",
                       op->node->name, use, kind, op->region->name, kind);
    }
    if ((size_t)op->node->id >= graph->complete)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "Operation '%s' is not %s until the loop that is being built is complete",
                       op->node->name, use);
    return VD_OK;
}

varden_op *varden_find_op(const varden_graph *graph, const char *name)
{
    const vd_node *node = name ? vd_graph_find(graph->nodes, name) : NULL;
    return node ? graph->ops.items[node->id] : NULL;
}

varden_output *varden_find_output(const varden_graph *graph, const char *name)
{
    vd_output found;
    if (!name || !vd_graph_find_output(graph->nodes, name, &found))
        return NULL;
    varden_output *output = varden_op_output(graph->ops.items[found.node->id], found.index);
    bool is_variable = output && output->variable && output == output->variable->handle;
    return is_variable ? output->variable->value : output;
}

const char *varden_op_name(const varden_op *op)
{
    return op ? op->node->name : "";
}

const char *varden_op_type(const varden_op *op)
{
    return op ? op->node->op : "";
}

int varden_op_output_count(const varden_op *op)
{
    return op ? op->node->output_count : 0;
}

varden_output *varden_op_output(const varden_op *op, int index)
{
    return op && index >= 0 && index < op->node->output_count ? &op->outputs[index] : NULL;
}

varden_op *varden_output_op(const varden_output *output)
{
    return output ? output->op : NULL;
}

const char *varden_output_name(const varden_output *output)
{
    if (!output)
        return "";
    bool is_variable = output->variable && output == output->variable->value;
    return is_variable ? output->variable->name : output->name;
}

varden_dtype varden_output_dtype(const varden_output *output)
{
    return output ? (varden_dtype)output->dtype : VARDEN_NO_TYPE;
}

int varden_output_rank(const varden_output *output)
{
    return output ? output->shape.rank : -1;
}

int64_t varden_output_dim(const varden_output *output, int axis)
{
    int rank = varden_output_rank(output);
    if (rank <= 0 || axis < -rank || axis >= rank)
        return -1;
    return output->shape.dims[axis < 0 ? axis + rank : axis];
}
