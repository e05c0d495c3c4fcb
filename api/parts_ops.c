/* An op that asks for a split variable itself, and not for its value, becomes nodes on the parts.
 * The caller gets one last node, which has the op's name and outputs and follows the others. */
#include "api/op_builder.h"
#include "api/parts.h"

static varden_op_builder *begin_last(const varden_op_builder *original, const char *type,
                                     size_t count, varden_output *const *inputs)
{
    varden_op_builder *b = vd_begin(original->graph, type, NULL, count, inputs);
    if (b)
        b->draft.name = original->draft.name;
    return b;
}

static varden_op *giving(const varden_op_builder *original, varden_output *value)
{
    return varden_build_finish(begin_last(original, "Identity", 1, &value));
}

/* The attrs that the caller gave, which type inference has yet to add to. */
static void copy_given_attrs(varden_op_builder *b, const varden_op_builder *original)
{
    for (size_t i = 0; b && i < b->signature->attrs.count; i++) {
        const char *name = b->signature->attrs.items[i].name;
        const Tensorflow__AttrValue *value = vd_node_attr(&original->draft, name);
        if (value && strcmp(name, "Tindices") != 0)
            vd_node_set(b->graph->nodes, &b->draft, name, value);
    }
}

static varden_op *read(varden_op_builder *b, const vd_variable *whole)
{
    return giving(b, varden_read(b->graph, whole->value));
}

static varden_op *is_initialized(varden_op_builder *b, const vd_variable *whole)
{
    return giving(b, vd_is_initialized(b->graph, whole));
}

static varden_op *shape(varden_op_builder *b, const vd_variable *whole)
{
    return giving(b, vd_index_vector(b->graph, vd_node_type(&b->draft, "out_type", VD_I32),
                                     (size_t)whole->shape.rank, whole->shape.dims));
}

static varden_op *gather(varden_op_builder *b, const vd_variable *whole)
{
    varden_graph *g = b->graph;
    int64_t batch_dims = vd_node_int(&b->draft, "batch_dims", 0);
    if (batch_dims == 0)
        return giving(b, vd_gather_parts(g, whole, b->inputs.items[1], strstr(b->draft.op, "Nd")));
    /* Every row takes part. */
    varden_op_builder *last = begin_last(
        b, "GatherV2", VARDEN_OUTPUTS(whole->value, b->inputs.items[1], vd_int64(g, batch_dims)));
    varden_attr_int(last, "batch_dims", batch_dims);
    return varden_build_finish(last);
}

static int port_named(const varden_op_builder *b, const char *name)
{
    for (size_t i = 0; i < b->signature->inputs.count; i++)
        if (strcmp(b->signature->inputs.items[i].name, name) == 0)
            return (int)i;
    return -1;
}

/* The input that has an element for each of the variable's, or for each chosen one. */
static int elementwise_port(const varden_op_builder *b)
{
    static const char *const names[] = {"value", "delta", "grad", "updates"};
    int port = -1;
    for (size_t i = 0; port < 0 && i < VD_COUNT(names); i++)
        port = port_named(b, names[i]);
    return port;
}

static varden_output **outputs_from(varden_graph *g, varden_op *op, int first, int count)
{
    varden_output **outputs = VD_GRAPH_ARRAY(g, varden_output *, count);
    for (int k = 0; k < count; k++)
        outputs[k] = varden_op_output(op, first + k);
    return outputs;
}

/* For each input, what each part gets in its place, or NULL if all get it as it is. */
static varden_output ***share_out(varden_op_builder *b, const vd_variable *whole)
{
    varden_graph *g = b->graph;
    varden_output **inputs = b->inputs.items;
    varden_output ***shares = VD_GRAPH_ARRAY(g, varden_output **, b->inputs.count);
    for (size_t i = 0; i < b->inputs.count; i++) {
        if (!vd_asks_for_variable(&b->signature->inputs.items[i]))
            continue;
        const vd_variable *other = vd_whole_of(inputs[i]);
        if (!other || other->table || other->part_count != whole->part_count)
            return vd_build_fail(
                g, VD_INVALID_ARGUMENT,
                "%s node '%s' takes the split variable '%s' and also '%s', which is "
                "not split alike. Colocate them, or make both with VARDEN_WHOLE",
                b->draft.op, b->draft.name, whole->name, varden_output_name(inputs[i]));
        shares[i] = vd_leaves(g, 1, &inputs[i]).items;
    }
    int values = elementwise_port(b), indices = port_named(b, "indices");
    if (indices >= 0) {
        varden_op_builder *router = vd_begin_routing(
            g, "VardenRouteUpdates", whole, inputs[indices], strstr(b->draft.op, "ScatterNd"));
        varden_build_input(router, inputs[values]);
        copy_given_attrs(router, b);
        varden_op *routes = varden_build_finish(router);
        shares[indices] = outputs_from(g, routes, 0, whole->part_count);
        shares[values] = outputs_from(g, routes, whole->part_count, whole->part_count);
    } else if (values >= 0) {
        shares[values] = vd_cut_like(g, whole, inputs[values]);
    }
    return shares;
}

/* The reference form of an update gives the variable, which here is read once it has changed. */
static varden_op *after(varden_op_builder *b, const vd_variable *whole, size_t count,
                        varden_op *const *updates)
{
    varden_graph *g = b->graph;
    vd_scope *outer = vd_scope_enter(g);
    for (size_t k = 0; k < count; k++)
        vd_scope_control(g, updates[k]);
    varden_op *last = b->signature->outputs.count
                          ? read(b, whole)
                          : varden_build_finish(begin_last(b, "NoOp", VARDEN_NONE));
    g->scope = outer;
    return last;
}

static varden_op *update(varden_op_builder *b, const vd_variable *whole)
{
    varden_graph *g = b->graph;
    varden_output ***shares = share_out(b, whole);
    if (!shares)
        return NULL;
    varden_op **updates = VD_GRAPH_ARRAY(g, varden_op *, whole->part_count);
    for (int k = 0; k < whole->part_count; k++) {
        vd_scope *outer = vd_scope_beside(g, whole->parts[k]);
        varden_op_builder *own = varden_build(g, b->draft.op, NULL);
        g->scope = outer;
        for (size_t i = 0; i < b->inputs.count; i++)
            varden_build_input(own, shares[i] ? shares[i][k] : b->inputs.items[i]);
        copy_given_attrs(own, b);
        updates[k] = varden_build_finish(own);
    }
    return after(b, whole, (size_t)whole->part_count, updates);
}

/* Slicing the numbers of all the elements tells which ones to set. */
static varden_op *assign_slice(varden_op_builder *b, const vd_variable *whole)
{
    varden_graph *g = b->graph;
    varden_output **in = b->inputs.items;
    const vd_shape *dims = &whole->shape;
    varden_output *sizes = vd_index_vector(g, VD_I64, (size_t)dims->rank, dims->dims);
    varden_output *count = vd_int64(g, vd_shape_product(dims, 0, dims->rank));
    varden_output *numbers = VD_CALL(g, "Range", vd_int64(g, 0), count, vd_int64(g, 1));
    varden_op_builder *slice =
        VD_BEGIN(g, "StridedSlice", VD_CALL(g, "Reshape", numbers, sizes), in[1], in[2], in[3]);
    copy_given_attrs(slice, b);
    varden_attr_type(slice, "T", VARDEN_INT64);
    varden_output *chosen = vd_finish(slice);
    varden_output *values = VD_CALL(g, "BroadcastTo", in[4], vd_shape_of(g, chosen));
    varden_output *axes =
        VD_CALL(g, "UnravelIndex", varden_reshape(g, chosen, VARDEN_INTS(-1)), sizes);
    varden_output *indices = VD_CALL(g, "Transpose", axes, VD_INT32S(g, 1, 0));
    return varden_build_finish(begin_last(
        b, whole->is_ref ? "ScatterNdUpdate" : "ResourceScatterNdUpdate",
        VARDEN_OUTPUTS(whole->value, indices, varden_reshape(g, values, VARDEN_INTS(-1)))));
}

typedef varden_op *rewrite(varden_op_builder *b, const vd_variable *whole);

static rewrite *rewrite_for(const char *op)
{
    static const struct {
        const char *start; /* Of the op's name, after any "Resource". */
        rewrite *build;
    } rewrites[] = {
        {"ReadVariableOp", read},
        {"VarIsInitializedOp", is_initialized},
        {"IsVariableInitialized", is_initialized},
        {"VariableShape", shape},
        {"Gather", gather},
        {"Assign", update},
        {"Apply", update},
        {"SparseApply", update},
        {"Scatter", update},
        {"DestroyResourceOp", update},
        {"DisableCopyOnRead", update},
        {"StridedSliceAssign", assign_slice},
    };
    if (strncmp(op, "Resource", strlen("Resource")) == 0)
        op += strlen("Resource");
    for (size_t i = 0; i < VD_COUNT(rewrites); i++)
        if (strncmp(op, rewrites[i].start, strlen(rewrites[i].start)) == 0)
            return rewrites[i].build;
    return NULL;
}

const vd_variable *vd_whole_asked_for(const varden_op_builder *b)
{
    const vd_port_specs *ports = &b->signature->inputs;
    for (size_t i = 0; ports->count == b->inputs.count && i < ports->count; i++)
        if (vd_asks_for_variable(&ports->items[i]) && vd_whole_of(b->inputs.items[i]))
            return vd_whole_of(b->inputs.items[i]);
    return NULL;
}

void *vd_refuse_whole(const varden_op_builder *b, const vd_variable *whole)
{
    return vd_build_fail(b->graph, VD_INVALID_ARGUMENT,
                         whole->table ? "%s node '%s' cannot take the table '%s': look up its rows"
                                      : "%s node '%s' cannot take '%s', which is split among the "
                                        "tasks. Make the variable with the flag VARDEN_WHOLE",
                         b->draft.op, b->draft.name, whole->name);
}

varden_op *vd_build_on_parts(varden_op_builder *b, const vd_variable *whole)
{
    rewrite *build = rewrite_for(b->draft.op);
    return build && !whole->table ? build(b, whole) : vd_refuse_whole(b, whole);
}
