/* A pure node whose outputs nobody reads matters only for when it ends, so it becomes a NoOp after
 * its inputs. TensorFlow's optimizers tie each gradient to its siblings by control edges, and would
 * otherwise have us compute the gradient of the loss with respect to the training data. */
#include "master/stages.h"

/* These are run for the errors that they raise. */
static bool is_check(const vd_node *node)
{
    return vd_node_is(node, "EnsureShape") || vd_node_is(node, "CheckNumerics") ||
           vd_node_is(node, "CheckNumericsV2");
}

static bool is_target(const vd_node *node)
{
    return vd_node_bool(node, VD_MARK_TARGET, false);
}

static bool can_skip(const vd_node *node)
{
    if (!node->signature || vd_node_has(node, VD_OP_STATEFUL) || node->inputs.count == 0 ||
        node->output_count == 0 || vd_node_flow(node) != VD_FLOW_NONE || is_check(node))
        return false;
    /* A control edge would not say which output of a Switch is dead, nor read a variable. */
    for (size_t i = 0; i < node->inputs.count; i++)
        if (vd_node_flow(node->inputs.items[i].node) == VD_FLOW_SWITCH ||
            vd_is_handle(vd_port_of(node->inputs.items[i])))
            return false;
    return true;
}

static bool is_free_constant(const vd_node *node)
{
    return vd_node_is(node, "Const") && node->controls.count == 0;
}

/* What a client asks to run, directly or as a group, counts as read. */
static size_t *count_readers(const vd_graph *graph)
{
    size_t *readers = vd_alloc(graph->nodes.count, sizeof *readers);
    for (size_t n = 0; n < graph->nodes.count; n++) {
        const vd_node *node = graph->nodes.items[n];
        for (size_t i = 0; i < node->inputs.count; i++)
            readers[node->inputs.items[i].node->id]++;
        if (!is_target(node))
            continue;
        readers[n]++;
        for (size_t i = 0; i < node->controls.count; i++)
            readers[node->controls.items[i]->id]++;
    }
    return readers;
}

vd_code vd_skip_unread(vd_graph *graph, const vd_signatures *signatures, vd_error *err)
{
    size_t *readers = count_readers(graph);
    VD_VEC(vd_node *) unread = {0};
    for (size_t n = 0; n < graph->nodes.count; n++)
        if (readers[n] == 0)
            VD_PUSH(&unread, graph->nodes.items[n]);
    vd_code rc = VD_OK;
    while (rc == VD_OK && unread.count) {
        vd_node *node = unread.items[--unread.count];
        if (!can_skip(node))
            continue;
        for (size_t i = 0; i < node->inputs.count; i++) {
            vd_node *source = node->inputs.items[i].node;
            if (!is_free_constant(source))
                vd_node_add_control(graph, node, source);
            if (--readers[source->id] == 0)
                VD_PUSH(&unread, source);
        }
        node->op = "NoOp";
        node->inputs.count = node->attrs.count = 0;
        rc = vd_bind_new(graph, node, signatures, err);
    }
    free(unread.items);
    free(readers);
    return rc;
}
