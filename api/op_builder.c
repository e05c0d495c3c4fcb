/* Adds one node: reads its variables, brings its inputs into the current cond or loop, infers its
 * attrs, and checks its types and shapes. */
#include "api/op_builder.h"

#include "api/parts.h"
#include "api/shapes/rules.h"

bool vd_builder_is_open(const varden_op_builder *builder)
{
    if (!builder)
        return false;
    if (builder->finished)
        vd_build_fail(builder->graph, VD_FAILED_PRECONDITION,
                      "The builder of node '%s' is used after varden_build_finish",
                      builder->draft.name);
    return vd_build_ok(builder->graph);
}

varden_op_builder *varden_build(varden_graph *graph, const char *type, const char *name)
{
    if (!vd_build_ok(graph))
        return NULL;
    if (!type)
        return vd_build_fail(graph, VD_INVALID_ARGUMENT, "NULL was passed for an op type");
    const vd_signature *signature = vd_map_get_text(&graph->table->signatures, type);
    if (!signature)
        return vd_build_fail(graph, VD_NOT_FOUND, "Op type not registered '%s'", type);
    const char *full =
        vd_arena_format(graph->nodes->arena, "%s%s", graph->scope->prefix, name ? name : type);
    if ((name && !name[0]) || strpbrk(full, ":^"))
        return vd_build_fail(graph, VD_INVALID_ARGUMENT,
                             "'%s' is not a valid node name: it is empty, or has a : or ^", full);
    varden_op_builder *builder = VD_GRAPH_ARRAY(graph, varden_op_builder, 1);
    builder->graph = graph;
    builder->draft = (vd_node){.name = full, .op = signature->op};
    builder->signature = signature;
    vd_scope *outer = vd_scope_enter(graph);
    builder->scope = graph->scope;
    graph->scope = outer;
    return builder;
}

void varden_build_inputs(varden_op_builder *builder, size_t count, varden_output *const *inputs)
{
    if (!vd_builder_is_open(builder))
        return;
    varden_graph *g = builder->graph;
    if (!vd_all_usable(g, count, inputs)) {
        vd_error_wrap(&g->error, g->error.code, "Input of %s node '%s'", builder->draft.op,
                      builder->draft.name);
        return;
    }
    for (size_t i = 0; i < count; i++)
        VD_ARENA_PUSH(g->nodes->arena, &builder->inputs, inputs[i]);
    VD_ARENA_PUSH(g->nodes->arena, &builder->widths, count);
}

void varden_build_input(varden_op_builder *builder, varden_output *input)
{
    varden_build_inputs(builder, 1, &input);
}

/* Makes the builder's scope the graph's, and returns the one to put back. */
static vd_scope *resume(varden_op_builder *builder)
{
    vd_scope *outer = builder->graph->scope;
    builder->graph->scope = builder->scope;
    return outer;
}

void varden_build_control(varden_op_builder *builder, varden_op *op)
{
    if (!vd_builder_is_open(builder))
        return;
    vd_scope *outer = resume(builder);
    vd_scope_control(builder->graph, op);
    builder->graph->scope = outer;
}

void varden_build_device(varden_op_builder *builder, const char *device)
{
    if (!vd_builder_is_open(builder))
        return;
    vd_scope *outer = resume(builder);
    vd_scope_device(builder->graph, device);
    builder->graph->scope = outer;
}

static bool takes_list(const vd_signature *signature, const vd_port_spec *port)
{
    return port->count_attr >= 0 || vd_has_type_list(signature, port);
}

/* Unless there was one call for each port, the list ports share what the others leave. */
static size_t width_of(const varden_op_builder *b, size_t port)
{
    const vd_port_specs *ports = &b->signature->inputs;
    if (!takes_list(b->signature, &ports->items[port]))
        return 1;
    if (b->widths.count == ports->count)
        return b->widths.items[port];
    size_t lists = 1;
    for (size_t p = 0; p < ports->count; p++)
        lists += p != port && takes_list(b->signature, &ports->items[p]);
    size_t singles = ports->count - lists;
    return b->inputs.count > singles ? (b->inputs.count - singles) / lists : 0;
}

/* A variable's shared read happens at no particular moment, which will not do under a control
 * dependency, in a branch or in a loop. */
static varden_output *resolve(varden_op_builder *b, const vd_port_spec *port, varden_output *input)
{
    const vd_variable *variable = input->variable;
    bool is_ordered = b->scope->region || b->scope->controls.count;
    bool asks_for_variable = vd_asks_for_variable(port);
    if (vd_whole_of(input) && (asks_for_variable || variable->table))
        return vd_refuse_whole(b, variable);
    if (variable && asks_for_variable)
        input = variable->handle;
    else if (variable && input == variable->value && input != variable->handle && is_ordered)
        input = varden_read(b->graph, input);
    return b->joins_branches ? input : vd_capture(b->graph, b->scope->region, input);
}

static const char *missing_attr(const varden_op_builder *b, int position)
{
    const char *name = position < 0 ? NULL : b->signature->attrs.items[position].name;
    return name && !vd_node_attr(&b->draft, name) ? name : NULL;
}

static void infer_attrs(varden_op_builder *b, const vd_port_spec *port,
                        varden_output *const *inputs, size_t count)
{
    vd_graph *nodes = b->graph->nodes;
    const char *number = missing_attr(b, port->count_attr);
    const char *type = missing_attr(b, port->type_attr);
    if (number)
        vd_node_set_int(nodes, &b->draft, number, (int64_t)count);
    if (type && vd_has_type_list(b->signature, port)) {
        vd_dtype *types = VD_GRAPH_ARRAY(b->graph, vd_dtype, count);
        for (size_t i = 0; i < count; i++)
            types[i] = inputs[i]->dtype;
        vd_node_set_types(nodes, &b->draft, type, types, count);
    } else if (type && count) {
        vd_node_set_type(nodes, &b->draft, type, inputs[0]->dtype);
    }
}

/* An op that reads a resource variable has only the variable to tell its dtype. */
static void infer_variable_type(varden_op_builder *b)
{
    const vd_variable *variable = b->inputs.count ? b->inputs.items[0]->variable : NULL;
    if (!variable || b->inputs.items[0]->dtype != VD_RESOURCE)
        return;
    for (size_t i = 0; i < b->signature->attrs.count; i++) {
        const char *name = missing_attr(b, (int)i);
        if (name && (strcmp(name, "dtype") == 0 || strcmp(name, "T") == 0))
            vd_node_set_type(b->graph->nodes, &b->draft, name, variable->dtype);
    }
}

static bool prepare_inputs(varden_op_builder *b)
{
    const vd_port_specs *ports = &b->signature->inputs;
    size_t wanted = 0;
    for (size_t p = 0; p < ports->count; p++)
        wanted += width_of(b, p);
    if (wanted != b->inputs.count) {
        vd_build_fail(b->graph, VD_INVALID_ARGUMENT, "%s node '%s' takes %zu inputs but has %zu",
                      b->draft.op, b->draft.name, wanted, b->inputs.count);
        return false;
    }
    for (size_t p = 0, first = 0; p < ports->count; p++) {
        size_t width = width_of(b, p);
        for (size_t i = first; i < first + width; i++) {
            b->inputs.items[i] = resolve(b, &ports->items[p], b->inputs.items[i]);
            if (!b->inputs.items[i])
                return false;
        }
        infer_attrs(b, &ports->items[p], width ? b->inputs.items + first : NULL, width);
        first += width;
    }
    infer_variable_type(b);
    return true;
}

/* A value that enters a loop is there in every iteration, even the one that ends it. */
static bool needs_pivot(const varden_op_builder *b)
{
    const vd_region *region = b->scope->region;
    for (size_t i = 0; region && i < b->inputs.count; i++)
        if (region->sibling || b->joins_branches || !vd_is_capture(b->inputs.items[i]->op))
            return false;
    return region && region->pivot;
}

static void place(varden_op_builder *b)
{
    const vd_node *host = b->scope->colocation;
    b->draft.device = host ? host->device : b->scope->device;
    if (!host)
        return;
    vd_graph *nodes = b->graph->nodes;
    const Tensorflow__AttrValue *groups = vd_node_attr(host, "_class");
    if (groups) {
        vd_node_set(nodes, &b->draft, "_class", groups);
    } else {
        const char *group = vd_arena_format(nodes->arena, "loc:@%s", host->name);
        vd_node_set_texts(nodes, &b->draft, "_class", &group, 1);
    }
}

static varden_op *wrap(varden_graph *g, vd_node *node)
{
    varden_op *op = VD_GRAPH_ARRAY(g, varden_op, 1);
    *op = (varden_op){g, node, g->scope->region,
                      VD_GRAPH_ARRAY(g, varden_output, (size_t)node->output_count)};
    for (int i = 0; i < node->output_count; i++)
        op->outputs[i] = (varden_output){
            .op = op,
            .source = {node, i},
            .name = i ? vd_arena_format(g->nodes->arena, "%s:%d", node->name, i) : node->name,
            .dtype = node->output_ports[i].dtype,
            .shape.rank = -1};
    return op;
}

static varden_op *add(varden_op_builder *b)
{
    varden_graph *g = b->graph;
    vd_region *region = b->scope->region;
    if (!prepare_inputs(b))
        return NULL;
    for (size_t i = 0; i < b->scope->controls.count; i++) {
        varden_op *control = vd_capture_control(g, region, b->scope->controls.items[i]);
        if (!control)
            return NULL;
        vd_node_add_control(g->nodes, &b->draft, control->node);
    }
    if (region && needs_pivot(b))
        vd_node_add_control(g->nodes, &b->draft, region->pivot->node);
    place(b);

    vd_node *node = vd_graph_add_copy(g->nodes, &b->draft);
    node->controls = b->draft.controls;
    for (size_t i = 0; i < b->inputs.count; i++)
        vd_node_add_input(g->nodes, node, b->inputs.items[i]->source.node,
                          b->inputs.items[i]->source.index);
    vd_error err;
    vd_code rc = vd_node_bind(g->nodes, node, b->signature, &err);
    if (rc == VD_OK)
        rc = vd_node_check_inputs(node, &err);
    varden_op *op = wrap(g, node);
    if (rc == VD_OK)
        rc = vd_infer_shapes(op, &err);
    if (!vd_build_check(g, rc, &err)) {
        vd_graph_truncate(g->nodes, (size_t)node->id);
        return NULL;
    }
    VD_PUSH(&g->ops, op);
    if (g->open_loops == 0)
        g->complete = g->ops.count;
    if (b->signature->flags & VD_OP_VARIABLE)
        vd_variable_attach(op);
    else if (region && b->signature->flags & (VD_OP_STATEFUL | VD_OP_INITIALIZES | VD_OP_UPDATES))
        VD_ARENA_PUSH(g->nodes->arena, &region->effects, op);
    return op;
}

varden_op *varden_build_finish(varden_op_builder *builder)
{
    if (!vd_builder_is_open(builder))
        return NULL;
    builder->finished = true;
    vd_scope *outer = resume(builder);
    const vd_variable *whole = vd_whole_asked_for(builder);
    varden_op *op = whole ? vd_build_on_parts(builder, whole) : add(builder);
    builder->graph->scope = outer;
    return vd_build_ok(builder->graph) ? op : NULL;
}

varden_op_builder *vd_begin(varden_graph *g, const char *type, const char *name, size_t count,
                            varden_output *const *inputs)
{
    varden_op_builder *builder = varden_build(g, type, name);
    for (size_t i = 0; i < count; i++)
        varden_build_input(builder, inputs ? inputs[i] : NULL);
    return builder;
}

varden_output *vd_finish(varden_op_builder *builder)
{
    varden_op *op = varden_build_finish(builder);
    if (op && op->node->output_count == 0)
        return vd_build_fail(op->graph, VD_INVALID_ARGUMENT, "%s node '%s' has no output",
                             op->node->op, op->node->name);
    return varden_op_output(op, 0);
}

varden_output *varden_call(varden_graph *graph, const char *type, size_t count,
                           varden_output *const *inputs)
{
    return vd_finish(vd_begin(graph, type, NULL, count, inputs));
}
