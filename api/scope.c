/* Name, device, colocation and control scopes. */
#include "api/builder.h"
#include "common/device_name.h"

vd_scope *vd_scope_enter(varden_graph *g)
{
    vd_scope *outer = g->scope;
    g->scope = vd_arena_copy(g->nodes->arena, outer, sizeof *outer);
    g->scope->outer = NULL;
    /* A full vector is copied by the next push, which leaves the outer scope's alone. */
    g->scope->controls.capacity = outer->controls.count;
    return outer;
}

void vd_scope_name(varden_graph *g, const char *name)
{
    if (!name || !name[0])
        vd_build_fail(g, VD_INVALID_ARGUMENT, "A name scope needs a name");
    else
        g->scope->prefix = vd_arena_format(g->nodes->arena, "%s%s/", g->scope->prefix, name);
}

void vd_scope_device(varden_graph *g, const char *device)
{
    vd_error err;
    vd_device_name name, outer;
    if (!vd_build_check(g, vd_device_parse(device ? device : "", &name, &err), &err) ||
        !vd_build_check(g, vd_device_parse(g->scope->device, &outer, &err), &err))
        return;
    vd_device_complete(&name, &outer);
    g->scope->device = vd_arena_strdup(g->nodes->arena, VD_DEVICE_TEXT(&name));
}

void vd_scope_colocate(varden_graph *g, const varden_output *output)
{
    if (vd_usable(g, output))
        g->scope->colocation =
            (output->variable ? vd_leaf(output->variable, 0)->handle : output)->source.node;
}

void vd_scope_control(varden_graph *g, varden_op *op)
{
    if (!op || op->graph != g)
        vd_build_fail(g, VD_INVALID_ARGUMENT, "A control dependency is %s",
                      op ? "an op of another graph" : "NULL");
    else
        VD_ARENA_PUSH(g->nodes->arena, &g->scope->controls, op);
}

void vd_scope_region(varden_graph *g, vd_region *region)
{
    g->scope->region = region;
    g->scope->controls = (vd_ops){0};
}

vd_scope *vd_scope_beside(varden_graph *g, const vd_variable *variable)
{
    vd_scope *outer = vd_scope_enter(g);
    g->scope->prefix = "";
    vd_scope_name(g, variable->name);
    vd_scope_colocate(g, vd_leaf(variable, 0)->handle);
    return outer;
}

static void push(varden_graph *g)
{
    vd_scope *outer = vd_scope_enter(g);
    g->scope->outer = outer;
}

void varden_push_name(varden_graph *graph, const char *name)
{
    push(graph);
    vd_scope_name(graph, name);
}

void varden_push_device(varden_graph *graph, const char *device)
{
    push(graph);
    vd_scope_device(graph, device);
}

void varden_push_colocation(varden_graph *graph, varden_output *output)
{
    push(graph);
    vd_scope_colocate(graph, output);
}

void varden_push_control(varden_graph *graph, size_t count, varden_op *const *ops)
{
    push(graph);
    for (size_t i = 0; i < count; i++)
        vd_scope_control(graph, ops ? ops[i] : NULL);
}

void varden_pop(varden_graph *graph)
{
    if (graph->scope->outer)
        graph->scope = graph->scope->outer;
    else
        vd_build_fail(graph, VD_INVALID_ARGUMENT, "varden_pop has no matching push");
}
