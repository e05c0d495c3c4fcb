/* Rewrites that leave less to send, since transfers are most of what a small step costs. */
#include "common/wire/tensor_proto.h"
#include "master/stages.h"

enum { LARGEST_COPIED_CONSTANT = 4096 };

typedef struct {
    vd_graph *graph;
    const vd_pass_context *context;
    vd_map made; /* An output and a site to the node that serves that site. */
    vd_error *err;
} localizing;

static bool is_small_constant(const vd_node *node)
{
    if (!node->signature || !vd_node_is(node, "Const") || node->controls.count > 0)
        return false;
    vd_shape shape;
    int64_t count;
    vd_error ignored;
    const Tensorflow__TensorProto *value = vd_node_attr(node, "value")->tensor;
    return value && vd_shape_from_proto(value->tensor_shape, &shape, &ignored) == VD_OK &&
           vd_shape_count(&shape, &count, &ignored) == VD_OK && count <= LARGEST_COPIED_CONSTANT;
}

/* With an Enter of its own, a site receives the value once instead of in each iteration. */
static bool is_loop_constant(const vd_node *node)
{
    return node->signature && vd_node_is(node, "Enter") && vd_node_bool(node, "is_constant", false);
}

static vd_node *add_copy(localizing *l, const vd_node *original, const vd_location *site)
{
    vd_node like = *original;
    like.name = vd_arena_format(l->graph->arena, "%s/_copy", original->name);
    like.device = site->device;
    vd_node *copy = vd_graph_add_copy(l->graph, &like);
    for (size_t i = 0; i < original->inputs.count; i++)
        vd_node_add_input(l->graph, copy, original->inputs.items[i].node,
                          original->inputs.items[i].index);
    for (size_t i = 0; i < original->controls.count; i++)
        vd_node_add_control(l->graph, copy, original->controls.items[i]);
    return copy;
}

/* A reference cannot leave its task, and the read needs a node to wait for the initializer. */
static vd_code add_read(localizing *l, vd_output reference, vd_node **out)
{
    const char *name = vd_arena_format(l->graph->arena, "%s/_read", reference.node->name);
    *out = vd_graph_add(l->graph, name, "Identity");
    (*out)->device = reference.node->device;
    vd_node_set_type(l->graph, *out, "T", vd_port_of(reference).dtype);
    vd_node_add_input(l->graph, *out, reference.node, reference.index);
    return vd_bind_new(l->graph, *out, l->context->signatures, l->err);
}

static vd_code localize_input(localizing *l, const vd_node *node, vd_output *input)
{
    const vd_location *site = vd_site_of(node);
    bool is_fetch = vd_is_slot(node), is_remote = vd_site_of(input->node) != site;
    bool needs_read = vd_port_of(*input).is_ref && (is_remote || is_fetch);
    /* Fetching a constant is how programs find out whether its task is up. */
    if (!needs_read && (!is_remote || is_fetch ||
                        !(is_small_constant(input->node) || is_loop_constant(input->node))))
        return VD_OK;
    uintptr_t key[] = {(uintptr_t)input->node, (uintptr_t)input->index, (uintptr_t)site};
    vd_node *local = vd_map_get(&l->made, key, sizeof key);
    if (!local && needs_read)
        VD_TRY(add_read(l, *input, &local));
    else if (!local)
        local = add_copy(l, input->node, site);
    vd_map_put(&l->made, key, sizeof key, local);
    *input = (vd_output){local, 0};
    return VD_OK;
}

vd_code vd_localize(vd_graph *graph, const vd_pass_context *context, vd_error *err)
{
    localizing l = {graph, context, .err = err};
    vd_code rc = VD_OK;
    /* New nodes get their turn too: the Enter of an inner loop may take that of an outer one. */
    for (size_t n = 0; rc == VD_OK && n < graph->nodes.count; n++) {
        vd_node *node = graph->nodes.items[n];
        for (size_t i = 0; rc == VD_OK && i < node->inputs.count; i++)
            rc = localize_input(&l, node, &node->inputs.items[i]);
    }
    vd_map_clear(&l.made, NULL);
    return rc;
}

static bool only_gathers(const vd_node *node)
{
    return vd_node_is(node, "NoOp") && node->inputs.count == 0 && node->controls.count > 0;
}

void vd_drop_sinks(vd_graph *graph)
{
    bool *keep = vd_alloc(graph->nodes.count, sizeof *keep);
    for (size_t n = 0; n < graph->nodes.count; n++)
        keep[n] = !only_gathers(graph->nodes.items[n]);
    vd_graph_sweep(graph, keep);
    free(keep);
}
