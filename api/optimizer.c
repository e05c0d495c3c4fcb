/* Optimizers: their slots, and the ops that update variables where they live. */
#include "api/optimizer.h"

#include "api/parts.h"
#include "common/layout.h"

static const struct {
    const char *name;
    size_t slots;
    size_t before_gradient; /* How many of its scalars the Apply op takes before the gradient. */
    size_t constants;
    const char *rule;
} kinds[] = {
    [VD_SGD] = {"GradientDescent", 0, 1, 0, "sgd"},
    [VD_MOMENTUM] = {"Momentum", 1, 1, 1, "momentum"},
    [VD_ADAGRAD] = {"Adagrad", 1, 1, 0, "adagrad"},
    [VD_ADAM] = {"Adam", 2, 6, 3, "adam"},
    [VD_FTRL] = {"Ftrl", 2, 0, 3, "ftrl"},
};

bool vd_is_decay(varden_graph *g, const char *name, double decay)
{
    if (!(decay >= 0 && decay < 1))
        vd_build_fail(g, VD_INVALID_ARGUMENT, "%s must be at least 0 and below 1, not %g", name,
                      decay);
    return vd_build_ok(g);
}

static varden_optimizer *make(varden_optimizer recipe)
{
    varden_graph *g = recipe.graph;
    if (!vd_usable(g, recipe.rate))
        return NULL;
    if (recipe.rate->shape.rank > 0)
        return vd_build_fail(g, VD_INVALID_ARGUMENT,
                             "A rate must be a scalar, but '%s' has shape %s",
                             varden_output_name(recipe.rate), VD_SHAPE_TEXT(&recipe.rate->shape));
    vd_arena *arena = g->nodes->arena;
    recipe.name = kinds[recipe.kind].name;
    for (int n = 2; vd_map_put_text(&g->taken_names, recipe.name, g); n++)
        recipe.name = vd_arena_format(arena, "%s%d", kinds[recipe.kind].name, n);
    return vd_arena_copy(arena, &recipe, sizeof recipe);
}

varden_optimizer *varden_sgd(varden_graph *graph, varden_output *rate)
{
    return make((varden_optimizer){graph, VD_SGD, .rate = rate});
}

varden_optimizer *varden_momentum(varden_graph *graph, varden_output *rate, double momentum)
{
    return make((varden_optimizer){graph, VD_MOMENTUM, .rate = rate, .constants = {momentum}});
}

varden_optimizer *varden_adagrad(varden_graph *graph, varden_output *rate,
                                 double initial_accumulator)
{
    if (!(initial_accumulator > 0))
        vd_build_fail(graph, VD_INVALID_ARGUMENT,
                      "Adagrad's initial accumulator must be positive, not %g",
                      initial_accumulator);
    return make(
        (varden_optimizer){graph, VD_ADAGRAD, .rate = rate, .slot_start = initial_accumulator});
}

varden_optimizer *varden_adam(varden_graph *graph, varden_output *rate, double beta1, double beta2,
                              double epsilon)
{
    if (!vd_is_decay(graph, "Adam's beta1", beta1) || !vd_is_decay(graph, "Adam's beta2", beta2))
        return NULL;
    return make(
        (varden_optimizer){graph, VD_ADAM, .rate = rate, .constants = {beta1, beta2, epsilon}});
}

varden_optimizer *varden_ftrl(varden_graph *graph, varden_output *rate, double initial_accumulator,
                              double l1, double l2)
{
    const double rate_power = -0.5;
    if (!(initial_accumulator > 0 && l1 >= 0 && l2 >= 0))
        vd_build_fail(graph, VD_INVALID_ARGUMENT,
                      "FTRL needs a positive initial accumulator and penalties that are not "
                      "negative, not %g, %g and %g",
                      initial_accumulator, l1, l2);
    return make((varden_optimizer){graph, VD_FTRL, .rate = rate, .slot_start = initial_accumulator,
                                   .constants = {l1, l2, rate_power}});
}

const char *vd_optimizer_rule(const varden_optimizer *optimizer)
{
    return kinds[optimizer->kind].rule;
}

vd_outputs vd_optimizer_slots(const varden_optimizer *optimizer, const vd_variable *variable)
{
    varden_graph *g = optimizer->graph;
    vd_outputs slots = {0};
    for (size_t i = 0; i < kinds[optimizer->kind].slots; i++) {
        /* What follows the variable's name and a slash. */
        const char *suffix = vd_slot_name(g->nodes->arena, "", optimizer->name, (int)i) + 1;
        VD_ARENA_PUSH(
            g->nodes->arena, &slots,
            vd_variable_companion(g, variable, suffix,
                                  varden_init_constant(g, i ? 0 : optimizer->slot_start)));
    }
    return slots;
}

vd_outputs vd_optimizer_scalars(const varden_optimizer *optimizer, varden_output *step,
                                vd_dtype dtype)
{
    varden_graph *g = optimizer->graph;
    varden_dtype type = (varden_dtype)dtype;
    vd_outputs scalars = {0};
    size_t constants = kinds[optimizer->kind].constants;
    if (optimizer->kind == VD_ADAM) {
        varden_output *count = varden_cast(g, varden_add(g, step, vd_int64(g, 1)), VARDEN_FLOAT64);
        for (int i = 0; i < 2; i++) {
            varden_output *beta = varden_scalar(g, VARDEN_FLOAT64, optimizer->constants[i]);
            VD_ARENA_PUSH(g->nodes->arena, &scalars,
                          varden_cast(g, VD_CALL(g, "Pow", beta, count), type));
        }
    }
    VD_ARENA_PUSH(g->nodes->arena, &scalars, varden_cast(g, optimizer->rate, type));
    for (size_t i = 0; i < constants; i++)
        VD_ARENA_PUSH(g->nodes->arena, &scalars, varden_scalar(g, type, optimizer->constants[i]));
    return scalars;
}

void vd_scope_after_read(varden_graph *g, const vd_variable *variable)
{
    if (variable->value != variable->handle && !g->scope->region)
        vd_scope_control(g, variable->value->op);
}

/* Squaring or decaying needs each row's whole gradient at once. */
static vd_gradient merge_repeats(varden_graph *g, vd_gradient gradient)
{
    varden_op *unique = varden_build_finish(VD_BEGIN(g, "Unique", gradient.rows));
    varden_output *rows = varden_op_output(unique, 0), *count = VD_CALL(g, "Size", rows);
    return (vd_gradient){
        VD_CALL(g, "UnsortedSegmentSum", gradient.values, varden_op_output(unique, 1), count),
        rows};
}

static varden_op_builder *begin_update(varden_graph *g, const vd_variable *variable,
                                       const char *form, const char *rule)
{
    const char *type =
        vd_arena_format(g->nodes->arena, "%s%s%s", variable->is_ref ? "" : "Resource", form, rule);
    return vd_begin(g, type, NULL, 1, &variable->handle);
}

static varden_op *update(const varden_optimizer *optimizer, const vd_variable *variable,
                         vd_gradient gradient, const vd_outputs *scalars, varden_op *ready)
{
    varden_graph *g = optimizer->graph;
    vd_optimizer_kind kind = optimizer->kind;
    vd_outputs slots = vd_optimizer_slots(optimizer, variable);
    if (gradient.rows && kind == VD_SGD)
        gradient.values = varden_mul(g, gradient.values, scalars->items[0]);
    else if (gradient.rows)
        gradient = merge_repeats(g, gradient);

    vd_scope *outer = vd_scope_beside(g, variable);
    if (!gradient.rows) /* Holding all of a table's rows would make its updates copy them. */
        vd_scope_after_read(g, variable);
    if (gradient.rows && kind == VD_ADAM) /* Its moments decay in every row. */
        gradient = (vd_gradient){vd_gradient_dense(g, gradient, variable->handle)};
    vd_scope_control(g, ready);
    varden_op_builder *b;
    if (gradient.rows && kind == VD_SGD) {
        b = begin_update(g, variable, "Scatter", "Sub");
        varden_build_input(b, gradient.rows);
        varden_build_input(b, gradient.values);
    } else {
        b = begin_update(g, variable, gradient.rows ? "SparseApply" : "Apply", kinds[kind].name);
        size_t before = kinds[kind].before_gradient;
        varden_build_inputs(b, slots.count, slots.items);
        varden_build_inputs(b, before, scalars->items);
        varden_build_input(b, gradient.values);
        varden_build_inputs(b, gradient.rows != NULL, &gradient.rows);
        varden_build_inputs(b, scalars->count - before, scalars->items + before);
    }
    g->scope = outer;
    return varden_build_finish(b);
}

varden_op *vd_optimizer_apply(const varden_optimizer *optimizer, const vd_descent *descent,
                              varden_output *step)
{
    varden_graph *g = optimizer->graph;
    vd_outputs scalars[VD_DTYPE_LIMIT] = {0};
    varden_op **updates = VD_GRAPH_ARRAY(g, varden_op *, descent->count);
    for (size_t i = 0; i < descent->count; i++) {
        const vd_variable *variable = descent->variables[i];
        if (variable->table) {
            updates[i] = variable->table->update(optimizer, variable, descent->gradients[i], step,
                                                 descent->ready);
            continue;
        }
        if (!scalars[variable->dtype].count)
            scalars[variable->dtype] = vd_optimizer_scalars(optimizer, step, variable->dtype);
        updates[i] = update(optimizer, variable, descent->gradients[i], &scalars[variable->dtype],
                            descent->ready);
    }
    return varden_group(g, descent->count, updates);
}

/* Adam's bias correction needs a count of its updates. */
static varden_op *apply_counting(const varden_optimizer *optimizer, const vd_descent *descent)
{
    varden_graph *g = optimizer->graph;
    if (optimizer->kind != VD_ADAM)
        return vd_optimizer_apply(optimizer, descent, NULL);
    vd_scope *outer = vd_scope_enter(g);
    g->scope->prefix = "";
    const char *name = vd_arena_format(g->nodes->arena, "%s/step", optimizer->name);
    varden_output *step = varden_find_output(g, name);
    if (!step)
        step = varden_variable(g, name, VARDEN_INT64, VARDEN_NONE, varden_init_zeros(g),
                               VARDEN_NOT_TRAINABLE);
    g->scope->prefix = outer->prefix;
    vd_scope_control(g, vd_optimizer_apply(optimizer, descent, step));
    varden_op *counted = varden_assign_add(g, step, vd_int64(g, 1));
    g->scope = outer;
    return counted;
}

static bool is_own(varden_graph *g, const varden_optimizer *optimizer)
{
    if (!optimizer || optimizer->graph != g)
        vd_build_fail(g, VD_INVALID_ARGUMENT, "The optimizer is NULL, or of another graph");
    return optimizer && vd_build_ok(g);
}

/* Keeps the variables that have a gradient. */
static bool select_trained(varden_graph *g, size_t count, varden_output *const *variables,
                           vd_gradient *gradients, varden_output *loss, vd_descent *descent)
{
    *descent = (vd_descent){0, VD_GRAPH_ARRAY(g, vd_variable *, count), gradients};
    varden_op_builder *ready = varden_build(g, "NoOp", "gradients_ready");
    if (loss)
        varden_build_control(ready, loss->op);
    vd_map seen = {0};
    for (size_t i = 0; i < count && vd_build_ok(g); i++) {
        vd_variable *variable = vd_variable_of(g, variables[i], "train");
        if (!variable || !gradients[i].values)
            continue;
        vd_shape *shape = &gradients[i].values->shape;
        if (vd_map_put_text(&seen, variable->name, variable))
            vd_build_fail(g, VD_INVALID_ARGUMENT, "Variable '%s' is listed twice",
                          (variable->whole ? variable->whole : variable)->name);
        else if (!gradients[i].rows && !vd_shape_merge(shape, &variable->shape, NULL))
            vd_build_fail(g, VD_INVALID_ARGUMENT, "Variable '%s' has shape %s, but its gradient %s",
                          variable->name, VD_SHAPE_TEXT(&variable->shape), VD_SHAPE_TEXT(shape));
        /* The ids of one look-up are distinct already. */
        if (variable->table && gradients[i].rows &&
            !vd_op_is(gradients[i].rows->op, "VardenTableSplit"))
            gradients[i] = merge_repeats(g, gradients[i]);
        varden_build_control(ready, varden_output_op(gradients[i].values));
        descent->variables[descent->count] = variable;
        gradients[descent->count++] = gradients[i];
    }
    vd_map_clear(&seen, NULL);
    descent->ready = varden_build_finish(ready);
    return vd_build_ok(g);
}

bool vd_descent_of(varden_graph *g, const varden_optimizer *optimizer, varden_output *loss,
                   size_t count, varden_output *const *variables, vd_descent *descent)
{
    if (!is_own(g, optimizer))
        return false;
    vd_list_or(g, VARDEN_TRAINABLE_VARIABLES, &count, &variables);
    vd_outputs leaves = vd_leaves(g, count, variables);
    vd_gradient *gradients = VD_GRAPH_ARRAY(g, vd_gradient, leaves.count);
    vd_backpropagate(g, loss, leaves.count, leaves.items, gradients);
    if (!vd_build_ok(g) || !select_trained(g, leaves.count, leaves.items, gradients, loss, descent))
        return false;
    if (descent->count == 0)
        vd_build_fail(g, VD_INVALID_ARGUMENT, "The loss '%s' depends on none of the %zu variables",
                      varden_output_name(loss), count);
    return vd_build_ok(g);
}

varden_op *varden_minimize(varden_graph *graph, varden_optimizer *optimizer, varden_output *loss,
                           size_t count, varden_output *const *variables)
{
    vd_descent descent;
    if (!vd_descent_of(graph, optimizer, loss, count, variables, &descent))
        return NULL;
    return apply_counting(optimizer, &descent);
}

varden_op *varden_apply_gradients(varden_graph *graph, varden_optimizer *optimizer, size_t count,
                                  varden_output *const *variables, varden_output *const *gradients)
{
    if (!is_own(graph, optimizer) || !vd_all_usable(graph, count, variables) ||
        !vd_all_usable(graph, count, gradients))
        return NULL;
    vd_outputs leaves = vd_leaves(graph, count, variables);
    vd_gradient *dense = VD_GRAPH_ARRAY(graph, vd_gradient, leaves.count), *next = dense;
    for (size_t i = 0; i < count; i++) {
        const vd_variable *variable =
            vd_dense_variable_of(graph, variables[i], "apply a whole gradient to");
        if (!variable)
            return NULL;
        varden_output *const *pieces =
            variable->part_count ? vd_cut_like(graph, variable, gradients[i]) : &gradients[i];
        /* A gradient that is a variable must be read in time. */
        for (int k = 0; k < vd_leaf_count(variable); k++)
            next++->values = varden_cast(graph, pieces[k], varden_output_dtype(pieces[k]));
    }
    vd_descent descent;
    if (!select_trained(graph, leaves.count, leaves.items, dense, NULL, &descent))
        return NULL;
    return apply_counting(optimizer, &descent);
}
