/* Exponential moving averages of variables. */
#include "api/optimizer.h"
#include "api/parts.h"

varden_output *varden_moving_average(varden_graph *graph, varden_output *variable)
{
    const vd_variable *v = vd_dense_variable_of(graph, variable, "average");
    return v ? vd_variable_companion(graph, v, "ExponentialMovingAverage", NULL) : NULL;
}

/* average -= (1 - decay) * (average - variable), which is one step of gradient descent. */
varden_op *vd_update_average(varden_graph *g, const vd_variable *variable, varden_output *decay)
{
    varden_output *average = varden_moving_average(g, variable->value);
    vd_scope *outer = vd_scope_beside(g, variable);
    decay = varden_cast(g, decay, (varden_dtype)variable->dtype);
    varden_output *share = varden_sub(g, vd_scalar_like(g, decay, 1), decay);
    varden_output *gap = varden_sub(g, average, variable->value);
    const char *type = variable->is_ref ? "ApplyGradientDescent" : "ResourceApplyGradientDescent";
    varden_op *update = varden_build_finish(VD_BEGIN(g, type, average, share, gap));
    g->scope = outer;
    return update;
}

varden_op *varden_update_averages(varden_graph *graph, double decay, size_t count,
                                  varden_output *const *variables)
{
    if (!vd_is_decay(graph, "An average's decay", decay))
        return NULL;
    bool is_default = !variables;
    vd_list_or(graph, VARDEN_TRAINABLE_VARIABLES, &count, &variables);
    varden_output *kept = varden_scalar(graph, VARDEN_FLOAT64, decay);
    vd_outputs leaves = vd_leaves(graph, count, variables);
    vd_ops updates = {0};
    for (size_t i = 0; i < leaves.count; i++) {
        const vd_variable *variable = vd_variable_of(graph, leaves.items[i], "average");
        if (variable && !(variable->table && is_default))
            VD_ARENA_PUSH(graph->nodes->arena, &updates, vd_update_average(graph, variable, kept));
    }
    return varden_group(graph, updates.count, updates.items);
}
