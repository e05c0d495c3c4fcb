/* Ops that initialize variables, and that tell whether they are initialized. */
#include "api/parts.h"

static const vd_variable *with_initializer(varden_graph *g, varden_output *output)
{
    const vd_variable *variable = vd_variable_of(g, output, "initialize");
    if (variable && !variable->initializer)
        return vd_build_fail(g, VD_INVALID_ARGUMENT,
                             "Variable '%s' was made with varden_build, so it has no initializer: "
                             "assign to it instead",
                             variable->name);
    return variable;
}

varden_op *varden_variable_initializer(varden_graph *graph, varden_output *variable)
{
    const vd_variable *v = with_initializer(graph, variable);
    return v ? v->initializer : NULL;
}

varden_op *varden_variables_initializer(varden_graph *graph, size_t count,
                                        varden_output *const *variables)
{
    varden_op_builder *b = varden_build(graph, "NoOp", "init");
    for (size_t i = 0; i < count; i++)
        varden_build_control(b,
                             varden_variable_initializer(graph, variables ? variables[i] : NULL));
    return varden_build_finish(b);
}

static varden_op *initializer_of(varden_graph *g, const char *collection)
{
    const vd_outputs *members = vd_api_collection(g, collection);
    return varden_variables_initializer(g, members->count, members->items);
}

varden_op *varden_global_variables_initializer(varden_graph *graph)
{
    return initializer_of(graph, VARDEN_GLOBAL_VARIABLES);
}

varden_op *varden_local_variables_initializer(varden_graph *graph)
{
    return initializer_of(graph, VARDEN_LOCAL_VARIABLES);
}

static void give(varden_graph *g, varden_output *const *arguments, varden_output **results,
                 void *context)
{
    (void)g, (void)arguments;
    results[0] = ((const vd_variable *)context)->value;
}

static void give_initial(varden_graph *g, varden_output *const *arguments, varden_output **results,
                         void *context)
{
    (void)g, (void)arguments;
    results[0] = ((const vd_variable *)context)->initial;
}

varden_output *varden_initialized_value(varden_graph *graph, varden_output *variable)
{
    const vd_variable *v = with_initializer(graph, variable);
    if (!v || !vd_dense_variable_of(graph, variable, "take the initialized value of"))
        return NULL;
    if (v->part_count)
        return vd_join_each(graph, "initialized_value", v, varden_initialized_value);
    vd_scope *outer = vd_scope_beside(graph, v);
    varden_output *value;
    varden_cond(graph, "initialized_value", vd_is_initialized(graph, v), give, give_initial,
                (void *)v, 1, &value);
    graph->scope = outer;
    return value;
}

static varden_output *has_value(varden_graph *g, const vd_variable *variable)
{
    vd_scope *outer = vd_scope_beside(g, variable);
    const char *type = variable->is_ref ? "IsVariableInitialized" : "VarIsInitializedOp";
    varden_output *check =
        variable->table ? variable->table->is_initialized(g, variable)
                        : vd_finish(vd_begin(g, type, "is_initialized", 1, &variable->handle));
    g->scope = outer;
    return check;
}

varden_output *vd_is_initialized(varden_graph *g, const vd_variable *variable)
{
    if (!variable->part_count)
        return has_value(g, variable);
    varden_output **checks = VD_GRAPH_ARRAY(g, varden_output *, variable->part_count);
    for (int k = 0; k < variable->part_count; k++)
        checks[k] = has_value(g, variable->parts[k]);
    varden_output *each = varden_call(g, "Pack", (size_t)variable->part_count, checks);
    return VD_CALL(g, "All", each, vd_int32(g, 0));
}

static varden_output *names_of_uninitialized(varden_graph *g, const vd_outputs *variables)
{
    int64_t count = (int64_t)variables->count;
    const char **names = VD_GRAPH_ARRAY(g, const char *, variables->count);
    varden_output **checks = VD_GRAPH_ARRAY(g, varden_output *, variables->count);
    for (int64_t i = 0; i < count; i++) {
        const vd_variable *variable = vd_variable_of(g, variables->items[i], "report on it");
        if (!variable)
            return NULL;
        names[i] = variable->name;
        checks[i] = vd_is_initialized(g, variable);
    }
    varden_output *all = varden_constant(g, VARDEN_STRING, 1, &count, names);
    if (count == 0)
        return all;
    varden_output *lacks =
        VD_CALL(g, "LogicalNot", varden_call(g, "Pack", variables->count, checks));
    return varden_gather(g, all, varden_reshape(g, VD_CALL(g, "Where", lacks), VARDEN_INTS(-1)));
}

varden_output *varden_report_uninitialized_variables(varden_graph *graph, size_t count,
                                                     varden_output *const *variables)
{
    vd_outputs list = {(varden_output **)variables, count};
    if (!variables) {
        list.count = 0;
        const char *const collections[] = {VARDEN_GLOBAL_VARIABLES, VARDEN_LOCAL_VARIABLES};
        for (size_t c = 0; c < VD_COUNT(collections); c++) {
            const vd_outputs *members = vd_api_collection(graph, collections[c]);
            for (size_t i = 0; i < members->count; i++)
                VD_ARENA_PUSH(graph->nodes->arena, &list, members->items[i]);
        }
    }
    vd_scope *outer = vd_scope_enter(graph);
    vd_scope_name(graph, "report_uninitialized_variables");
    varden_output *names = names_of_uninitialized(graph, &list);
    graph->scope = outer;
    return names;
}
