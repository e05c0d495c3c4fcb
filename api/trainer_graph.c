/* The nodes of a training step, which worker/ops/sync.c describes: a replica submits each gradient
 * on its variable's task, takes its next turn beside the step counter, and has every task reach
 * that. Async workers with fixed replicas have a plainer way: they count the step, which fails
 * once the total has been reached, and then update the variables. */
#include <inttypes.h>

#include "api/optimizer.h"
#include "api/trainer.h"
#include "common/layout.h"
#include "ps/turn.h"

enum { DEFAULT_PATIENCE_MS = 60000 };

varden_trainer *varden_train(varden_graph *graph, varden_mode mode, int replicas, int64_t steps)
{
    if (mode != VARDEN_SYNC && mode != VARDEN_ASYNC && mode != VARDEN_STALE)
        return vd_build_fail(graph, VD_INVALID_ARGUMENT, "%d is not a training mode", (int)mode);
    if (replicas < 1 || replicas > VD_MAX_REPLICAS || steps < 0)
        return vd_build_fail(graph, VD_INVALID_ARGUMENT,
                             "Cannot train %d replicas for %" PRId64 " steps: there must be from "
                             "1 to %d replicas, and 0 or more steps",
                             replicas, steps, VD_MAX_REPLICAS);
    varden_trainer *t = VD_GRAPH_ARRAY(graph, varden_trainer, 1);
    *t = (varden_trainer){graph, mode, replicas, 1, steps, .patience_ms = DEFAULT_PATIENCE_MS};
    vd_scope *outer = vd_scope_enter(graph);
    graph->scope->prefix = "";
    t->global_step = varden_variable(graph, VD_STEP_COUNTER, VARDEN_INT64, VARDEN_NONE,
                                     varden_init_zeros(graph), VARDEN_NOT_TRAINABLE);
    t->step = varden_placeholder(graph, "trainer/step", VARDEN_INT64, VARDEN_NONE);
    t->replica = varden_placeholder(graph, "trainer/replica", VARDEN_INT64, VARDEN_NONE);
    t->turn = varden_placeholder(graph, "trainer/turn", VARDEN_INT64, VARDEN_INTS(4));
    t->worker = varden_placeholder(graph, "trainer/worker", VARDEN_INT64, VARDEN_INTS(2));
    graph->scope = outer;
    return vd_build_ok(graph) ? t : NULL;
}

varden_output *varden_trainer_step(const varden_trainer *trainer)
{
    return trainer ? trainer->step : NULL;
}

varden_output *varden_trainer_replica(const varden_trainer *trainer)
{
    return trainer ? trainer->replica : NULL;
}

static bool is_unfinished(const varden_trainer *t, const char *call)
{
    if (t && t->joined.turn)
        vd_build_fail(t->graph, VD_FAILED_PRECONDITION,
                      "%s cannot be called after varden_trainer_minimize", call);
    return t && vd_build_ok(t->graph);
}

void varden_trainer_keep_averages(varden_trainer *trainer, double decay)
{
    if (is_unfinished(trainer, __func__) &&
        vd_is_decay(trainer->graph, "An average's decay", decay)) {
        trainer->keeps_averages = true;
        trainer->decay = decay;
    }
}

void varden_trainer_set_staleness(varden_trainer *trainer, int steps)
{
    if (!is_unfinished(trainer, __func__))
        return;
    if (steps < 0 || trainer->mode != VARDEN_STALE)
        vd_build_fail(trainer->graph, VD_INVALID_ARGUMENT,
                      "A staleness is for the mode VARDEN_STALE, and is 0 or more");
    trainer->staleness = steps;
}

/* Lower at first, so that an average soon forgets the initial value. */
static varden_output *average_decay(const varden_trainer *t)
{
    varden_graph *g = t->graph;
    varden_output *step = varden_cast(g, t->step, VARDEN_FLOAT32);
    varden_output *seen = varden_add(g, step, vd_scalar_like(g, step, 1));
    varden_output *early = varden_div(g, seen, varden_add(g, step, vd_scalar_like(g, step, 10)));
    return VD_CALL(g, "Minimum", early, vd_scalar_like(g, step, t->decay));
}

static void build_counting(varden_trainer *t, const varden_optimizer *optimizer, vd_descent descent)
{
    varden_graph *g = t->graph;
    vd_scope *outer = vd_scope_beside(g, t->global_step->variable);
    varden_op_builder *count = VD_BEGIN(g, "ResourceCountUpTo", t->global_step);
    g->scope = outer;
    varden_attr_int(count, "limit", t->steps);
    varden_build_control(count, descent.ready);
    t->counted = vd_finish(count);
    descent.ready = varden_output_op(t->counted);
    t->counted_update = vd_optimizer_apply(optimizer, &descent, t->step);
    if (!t->keeps_averages)
        return;

    varden_output *decay = average_decay(t);
    varden_op **updates = VD_GRAPH_ARRAY(g, varden_op *, descent.count);
    vd_scope_enter(g);
    vd_scope_control(g, t->counted_update);
    for (size_t i = 0; i < descent.count; i++)
        updates[i] = descent.variables[i]->table
                         ? t->counted_update
                         : vd_update_average(g, descent.variables[i], decay);
    g->scope = outer;
    t->counted_update = varden_group(g, descent.count, updates);
}

/* Ends one of the ops of worker/ops/sync.c. */
static varden_op *finish_turn(const varden_trainer *t, varden_op_builder *b, varden_output *turn)
{
    static const char *const modes[] = {
        [VARDEN_SYNC] = "sync", [VARDEN_ASYNC] = "async", [VARDEN_STALE] = "stale"};
    varden_build_input(b, turn);
    varden_attr_string(b, "mode", modes[t->mode]);
    varden_attr_int(b, "replicas", t->replicas);
    return varden_build_finish(b);
}

static varden_op *submit(const varden_trainer *t, const varden_optimizer *optimizer,
                         const vd_variable *variable, vd_gradient gradient,
                         const vd_outputs *scalars, varden_output *decay, varden_op *ready)
{
    varden_graph *g = t->graph;
    vd_outputs slots = variable->table ? (vd_outputs){0} : vd_optimizer_slots(optimizer, variable);
    varden_output *average =
        decay && !variable->table ? varden_moving_average(g, variable->value) : NULL;
    /* These rules, and an average, also change the rows that have no gradient. */
    bool moves_all = average || optimizer->kind == VD_MOMENTUM || optimizer->kind == VD_ADAM;
    vd_scope *outer = vd_scope_beside(g, variable);
    if (gradient.rows && moves_all && !variable->table)
        gradient = (vd_gradient){vd_gradient_dense(g, gradient, variable->handle)};
    if (!gradient.rows) /* Holding all of a table's rows would make its updates copy them. */
        vd_scope_after_read(g, variable);
    varden_op_builder *b = vd_begin(g, variable->is_ref ? "VardenRefSubmit" : "VardenSubmit",
                                    "Submit", 1, &variable->handle);
    g->scope = outer;
    varden_build_inputs(b, slots.count, slots.items);
    varden_build_inputs(b, scalars->count, scalars->items);
    varden_build_inputs(b, average != NULL, &average);
    varden_build_inputs(b, average != NULL, &decay);
    varden_build_input(b, gradient.values);
    varden_build_inputs(b, gradient.rows != NULL, &gradient.rows);
    varden_attr_string(b, "rule", vd_optimizer_rule(optimizer));
    varden_attr_float(b, "slot_start", (float)optimizer->slot_start);
    if (t->mode != VARDEN_SYNC) /* It is applied at once. */
        varden_build_control(b, ready);
    return finish_turn(t, b, t->turn);
}

static varden_op_builder *begin_at_pace(const varden_trainer *t, const char *type)
{
    varden_graph *g = t->graph;
    vd_scope *outer = vd_scope_beside(g, t->global_step->variable);
    varden_op_builder *b = vd_begin(g, type, NULL, 1, &t->global_step->variable->handle);
    g->scope = outer;
    return b;
}

static varden_op_builder *begin_next_turn(const varden_trainer *t)
{
    varden_op_builder *b = begin_at_pace(t, "VardenNextTurn");
    varden_build_input(b, t->worker);
    varden_attr_int(b, "limit", t->steps);
    return b;
}

/* Ends the op that gives a turn, and has the tasks of the first `count` variables reach it. Which
 * of those share a task is not known here. */
static struct vd_turn_source finish_source(const varden_trainer *t, varden_op_builder *b,
                                           vd_variable *const *variables, size_t count)
{
    varden_graph *g = t->graph;
    varden_output *turn = varden_op_output(finish_turn(t, b, t->turn), 0);
    varden_op **reached = VD_GRAPH_ARRAY(g, varden_op *, count);
    for (size_t i = 0; i < count; i++) {
        vd_scope *outer = vd_scope_beside(g, variables[i]);
        vd_scope_control(g, variables[i]->handle->op);
        reached[i] = finish_turn(t, varden_build(g, "VardenReach", "Reach"), turn);
        g->scope = outer;
    }
    return (struct vd_turn_source){turn, count ? varden_group(g, count, reached) : NULL};
}

static void build_paced(varden_trainer *t, const varden_optimizer *optimizer, vd_descent descent)
{
    vd_outputs scalars = vd_optimizer_scalars(optimizer, t->step, VD_F32);
    varden_output *decay = t->keeps_averages ? average_decay(t) : NULL;
    varden_op_builder *commit = begin_next_turn(t);
    varden_build_control(commit, descent.ready);
    for (size_t i = 0; i < descent.count; i++)
        varden_build_control(commit, submit(t, optimizer, descent.variables[i],
                                            descent.gradients[i], &scalars, decay, descent.ready));
    size_t waiting = t->mode == VARDEN_SYNC ? descent.count : 0;
    t->after_batch = finish_source(t, commit, descent.variables, waiting);
    t->first = finish_source(t, begin_next_turn(t), descent.variables, waiting);
    varden_op_builder *join = begin_at_pace(t, "VardenJoinPace");
    varden_attr_int(join, "staleness", t->staleness);
    t->joined = finish_source(t, join, descent.variables, descent.count);
}

void varden_trainer_minimize(varden_trainer *trainer, varden_optimizer *optimizer,
                             varden_output *loss, size_t count, varden_output *const *variables)
{
    vd_descent descent;
    if (!is_unfinished(trainer, __func__) ||
        !vd_descent_of(trainer->graph, optimizer, loss, count, variables, &descent))
        return;
    vd_scope *outer = vd_scope_enter(trainer->graph);
    vd_scope_name(trainer->graph, "trainer");
    build_paced(trainer, optimizer, descent);
    if (trainer->mode == VARDEN_ASYNC)
        build_counting(trainer, optimizer, descent);
    trainer->graph->scope = outer;
}
