/* The passes, in order. */
#include "common/graph/alias.h"
#include "common/graph/lower.h"
#include "master/stages.h"

static vd_code refresh(const vd_graph *graph, vd_topology *topology, vd_error *err)
{
    vd_unref(topology->arena);
    return vd_topology_build(graph, topology, err);
}

static bool is_fetch(const vd_node *node)
{
    return vd_is_slot(node) && node->inputs.count > 0;
}

static vd_code check_fetches(vd_graph *graph, const vd_topology *topology, vd_error *err)
{
    for (size_t n = 0; n < graph->nodes.count; n++) {
        const vd_node *node = graph->nodes.items[n];
        if (topology->frame[n] != 0 && is_fetch(node))
            return vd_fail(
                err, VD_INVALID_ARGUMENT,
                "Tensor %s is not fetchable: it is inside the loop '%s', and has a value "
                "for each iteration. Return it from the loop instead.",
                vd_node_text(graph->arena, node, "tensor_name", ""),
                topology->frames.items[topology->frame[n]].name);
    }
    return VD_OK;
}

static void drop_unused(vd_graph *graph)
{
    bool *keep = vd_alloc(graph->nodes.count, sizeof *keep);
    for (size_t n = 0; n < graph->nodes.count; n++)
        keep[n] = is_fetch(graph->nodes.items[n]) ||
                  vd_node_bool(graph->nodes.items[n], VD_MARK_TARGET, false);
    vd_graph_sweep(graph, keep);
    free(keep);
}

static vd_code compile(vd_graph *graph, vd_topology *topology, const vd_pass_context *context,
                       vd_partitions *out, vd_error *err)
{
    VD_TRY(vd_graph_lower(graph, context->signatures, err));
    VD_TRY(vd_bind_known(graph, context->signatures, err));
    VD_TRY(refresh(graph, topology, err));
    VD_TRY(check_fetches(graph, topology, err));
    VD_TRY(vd_place(graph, topology, context, err));
    VD_TRY(vd_check_runnable(graph, context->signatures, err));

    VD_TRY(vd_skip_unread(graph, context->signatures, err));
    VD_TRY(vd_graph_read_through(graph, context->signatures, err));
    VD_TRY(vd_localize(graph, context, err));
    drop_unused(graph);
    vd_drop_sinks(graph);

    VD_TRY(refresh(graph, topology, err));
    vd_order_initializers(graph, topology, context->cluster);
    return vd_partition_graph(graph, topology, context, out, err);
}

vd_code vd_compile(vd_graph *pruned, const vd_pass_context *context, vd_partitions *out,
                   vd_error *err)
{
    vd_topology topology = {0};
    vd_code rc = compile(pruned, &topology, context, out, err);
    vd_unref(topology.arena);
    vd_graph_free(pruned);
    return rc;
}
