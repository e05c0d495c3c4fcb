/* Binds nodes to their ops, and finds the types of edges. */
#include "common/graph/missing_ops.h"
#include "master/stages.h"

static vd_code check_fed_inputs(vd_graph *graph, const vd_node *node, vd_error *err)
{
    for (size_t i = 0; i < node->inputs.count; i++) {
        const vd_node *source = node->inputs.items[i].node;
        if (node->input_ports[i].is_ref && vd_is_slot(source))
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Input %zu of node %s was passed the value fed as %s, incompatible with "
                           "expected %s_ref: it needs the variable itself",
                           i, node->name, vd_node_text(graph->arena, source, "tensor_name", ""),
                           vd_dtype_name(node->input_ports[i].dtype));
    }
    return VD_OK;
}

vd_code vd_bind_known(vd_graph *graph, const vd_signatures *signatures, vd_error *err)
{
    for (size_t n = 0; n < graph->nodes.count; n++) {
        vd_node *node = graph->nodes.items[n];
        const vd_signature *signature = vd_map_get_text(signatures, node->op);
        bool is_transfer = vd_node_is(node, "_Send") || vd_node_is(node, "_Recv");
        if (vd_is_slot(node) && (!is_transfer || node->inputs.count != vd_node_is(node, "_Send")))
            return vd_fail(err, VD_INVALID_ARGUMENT, "Node '%s' has the reserved attr %s",
                           node->name, VD_MARK_SLOT);
        if (signature && !vd_is_slot(node) && vd_node_bind(graph, node, signature, err) != VD_OK)
            node->signature = NULL;
    }
    for (size_t n = 0; n < graph->nodes.count; n++) {
        const vd_node *node = graph->nodes.items[n];
        if (node->signature) {
            VD_TRY(vd_node_blame(node, vd_node_check_inputs(node, err), err));
            VD_TRY(vd_node_blame(node, check_fed_inputs(graph, node, err), err));
            continue;
        }
        for (size_t i = 0; i < node->inputs.count; i++) {
            vd_output source = node->inputs.items[i];
            if (source.node->signature && source.index >= source.node->output_count)
                return vd_fail(err, VD_INVALID_ARGUMENT,
                               "Node '%s' uses output %d of node '%s', which has %d outputs",
                               node->name, source.index, source.node->name,
                               source.node->output_count);
        }
    }
    return VD_OK;
}

vd_code vd_check_runnable(vd_graph *graph, const vd_signatures *signatures, vd_error *err)
{
    vd_missing_ops missing = {0};
    vd_node *refused = NULL;
    for (size_t n = graph->nodes.count; n-- > 0;) {
        vd_node *node = graph->nodes.items[n];
        if (!node->signature && !vd_is_slot(node) && vd_location_of(node)->is_varden &&
            vd_map_get_text(signatures, node->op))
            refused = node;
    }
    for (size_t n = 0; n < graph->nodes.count; n++) {
        const vd_node *node = graph->nodes.items[n];
        if (!node->signature && !vd_map_get_text(signatures, node->op) &&
            (vd_location_of(node)->is_varden || vd_node_attr(node, VD_MARK_UNKNOWN_PORTS)) &&
            !vd_map_get_text(&missing, node->op))
            vd_map_put_text(&missing, node->op, (void *)node->name);
    }
    vd_code rc = vd_missing_ops_report(&missing, err);
    vd_map_clear(&missing, NULL);
    if (rc == VD_OK && refused)
        rc = vd_node_blame(refused, vd_bind_new(graph, refused, signatures, err), err);
    return rc;
}

vd_code vd_bind_new(vd_graph *graph, vd_node *node, const vd_signatures *signatures, vd_error *err)
{
    return vd_node_bind(graph, node, vd_map_get_text(signatures, node->op), err);
}

vd_port vd_port_of(vd_output output)
{
    if (output.node->signature)
        return output.node->output_ports[output.index];
    bool is_typed_feed = vd_is_slot(output.node);
    return (vd_port){is_typed_feed ? vd_node_type(output.node, "tensor_type", VD_NO_TYPE)
                                   : VD_NO_TYPE};
}

/* Goes by the names that TensorFlow's ops give to the attr that types their outputs. */
static vd_dtype guess_type(vd_output output)
{
    static const char *const lists[] = {"output_types",    "Tout",     "dtypes",
                                        "component_types", "OUT_TYPE", "T"};
    static const char *const singles[] = {"out_type", "output_type", "Tout", "DstT", "dtype", "T"};
    for (size_t i = 0; i < VD_COUNT(lists); i++) {
        const Tensorflow__AttrValue__ListValue *list = vd_node_list(output.node, lists[i]);
        if ((size_t)output.index < list->n_type)
            return (vd_dtype)list->type[output.index];
    }
    vd_dtype type = VD_NO_TYPE;
    for (size_t i = 0; type == VD_NO_TYPE && i < VD_COUNT(singles); i++)
        type = vd_node_type(output.node, singles[i], VD_NO_TYPE);
    return type;
}

vd_dtype vd_edge_type(const vd_node *node, size_t input)
{
    vd_output source = node->inputs.items[input];
    vd_dtype type = vd_port_of(source).dtype;
    if (type != VD_NO_TYPE)
        return type;
    return node->signature ? node->input_ports[input].dtype : guess_type(source);
}
