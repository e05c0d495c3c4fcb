/* The nodes of a training step.
 *
 * Sync: a replica stages each gradient on its variable's task, and when all are staged commits
 * them; ps/round.h says why. Async: a replica counts its step, which fails once the total has been
 * reached, and only then updates the variables. */
#include <inttypes.h>

#include "api/optimizer.h"
#include "api/trainer.h"
#include "ps/round.h"

varden_trainer *varden_train(varden_graph *graph, varden_mode mode, int replicas, int64_t steps)
{
    if (mode != VARDEN_SYNC && mode != VARDEN_ASYNC)
        return vd_build_fail(graph, VD_INVALID_ARGUMENT, "%d is not a training mode", (int)mode);
    if (replicas < 1 || replicas > VD_MAX_REPLICAS || steps < 0)
        return vd_build_fail(graph, VD_INVALID_ARGUMENT,
                             "Cannot train %d replicas for %" PRId64 " steps: there must be from "
                             "1 to %d replicas, and 0 or more steps",
                             replicas, steps, VD_MAX_REPLICAS);
    varden_trainer *t = VD_GRAPH_ARRAY(graph, varden_trainer, 1);
    *t = (varden_trainer){graph, mode, replicas, steps};
    vd_scope *outer = vd_scope_enter(graph);
    graph->scope->prefix = "";
    t->global_step = varden_variable(graph, "global_step", VARDEN_INT64, VARDEN_NONE,
                                     varden_init_zeros(graph), VARDEN_NOT_TRAINABLE);
    t->step = varden_placeholder(graph, "trainer/step", VARDEN_INT64, VARDEN_NONE);
    t->replica = varden_placeholder(graph, "trainer/replica", VARDEN_INT64, VARDEN_NONE);
    t->epoch = varden_placeholder(graph, "trainer/epoch", VARDEN_INT64, VARDEN_NONE);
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
    if (t && t->cluster_step)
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

/* Lower at first, so that an average soon forgets the initial value. */
static varden_output *average_decay(const varden_trainer *t)
{
    varden_graph *g = t->graph;
    varden_output *step = varden_cast(g, t->step, VARDEN_FLOAT32);
    varden_output *seen = varden_add(g, step, vd_scalar_like(g, step, 1));
    varden_output *early = varden_div(g, seen, varden_add(g, step, vd_scalar_like(g, step, 10)));
    return VD_CALL(g, "Minimum", early, vd_scalar_like(g, step, t->decay));
}

static void build_async(varden_trainer *t, const varden_optimizer *optimizer, vd_descent descent)
{
    varden_graph *g = t->graph;
    vd_scope *outer = vd_scope_beside(g, t->global_step->variable);
    varden_op_builder *count = VD_BEGIN(g, "ResourceCountUpTo", t->global_step);
    g->scope = outer;
    varden_attr_int(count, "limit", t->steps);
    varden_build_control(count, descent.ready);
    t->counted = vd_finish(count);
    descent.ready = varden_output_op(t->counted);
    t->update = vd_optimizer_apply(optimizer, &descent, t->step);
    t->cluster_step = t->global_step;
    if (!t->keeps_averages)
        return;

    varden_output *decay = average_decay(t);
    varden_op **updates = VD_GRAPH_ARRAY(g, varden_op *, descent.count);
    vd_scope_enter(g);
    vd_scope_control(g, t->update);
    for (size_t i = 0; i < descent.count; i++)
        updates[i] = vd_update_average(g, descent.variables[i], decay);
    g->scope = outer;
    t->update = varden_group(g, descent.count, updates);
}

/* Begins one of the ops of worker/ops/sync.c, on the variable's task. */
static varden_op_builder *begin_on(varden_graph *g, const vd_variable *variable, const char *op)
{
    vd_scope *outer = vd_scope_beside(g, variable);
    const char *type =
        vd_arena_format(g->nodes->arena, "Varden%s%s", variable->is_ref ? "Ref" : "", op);
    varden_op_builder *b = vd_begin(g, type, op, 1, &variable->handle);
    g->scope = outer;
    return b;
}

static varden_op *finish_turn(const varden_trainer *t, varden_op_builder *b)
{
    varden_build_input(b, t->epoch);
    varden_build_input(b, t->step);
    varden_build_input(b, t->replica);
    varden_attr_int(b, "replicas", t->replicas);
    return varden_build_finish(b);
}

static varden_op *stage_all(const varden_trainer *t, const vd_descent *descent)
{
    varden_graph *g = t->graph;
    varden_op **staged = VD_GRAPH_ARRAY(g, varden_op *, descent->count + 1);
    for (size_t i = 0; i < descent->count; i++) {
        const vd_variable *variable = descent->variables[i];
        vd_scope *outer = vd_scope_beside(g, variable);
        varden_output *dense = vd_gradient_dense(g, descent->gradients[i], variable->handle);
        vd_scope_after_read(g, variable);
        varden_op_builder *b = begin_on(g, variable, "StageGradient");
        g->scope = outer;
        varden_build_input(b, dense);
        staged[i] = finish_turn(t, b);
    }
    staged[descent->count] = descent->ready;
    return varden_group(g, descent->count + 1, staged);
}

static varden_op *commit(const varden_trainer *t, const varden_optimizer *optimizer,
                         const vd_variable *variable, const vd_outputs *scalars,
                         varden_output *decay, varden_op *staged, bool waits)
{
    static const char *const rules[] = {
        [VD_SGD] = "sgd", [VD_MOMENTUM] = "momentum", [VD_ADAGRAD] = "adagrad", [VD_ADAM] = "adam"};
    varden_graph *g = t->graph;
    vd_outputs slots = vd_optimizer_slots(optimizer, variable);
    varden_output *average = decay ? varden_moving_average(g, variable->value) : NULL;
    varden_op_builder *b = begin_on(g, variable, "CommitStep");
    varden_build_inputs(b, slots.count, slots.items);
    varden_build_inputs(b, scalars->count, scalars->items);
    varden_build_inputs(b, decay != NULL, &average);
    varden_build_inputs(b, decay != NULL, &decay);
    varden_attr_string(b, "rule", rules[optimizer->kind]);
    varden_attr_bool(b, "wait", waits);
    varden_build_control(b, staged);
    return finish_turn(t, b);
}

/* The lowest step that any variable is at. They start at the global step. */
static varden_output *start_all(const varden_trainer *t, const vd_descent *descent)
{
    varden_graph *g = t->graph;
    varden_output **steps = VD_GRAPH_ARRAY(g, varden_output *, descent->count);
    for (size_t i = 0; i < descent->count; i++) {
        varden_op_builder *b = begin_on(g, descent->variables[i], "StartSteps");
        varden_build_input(b, t->epoch);
        varden_build_input(b, t->global_step);
        steps[i] = vd_finish(b);
    }
    varden_output *all = varden_call(g, "Pack", descent->count, steps);
    return VD_CALL(g, "Min", all, vd_int32(g, 0));
}

static void build_sync(varden_trainer *t, const varden_optimizer *optimizer, vd_descent descent)
{
    varden_graph *g = t->graph;
    varden_op *staged = stage_all(t, &descent);
    vd_outputs scalars = vd_optimizer_scalars(optimizer, t->step, VD_F32);
    varden_output *decay = t->keeps_averages ? average_decay(t) : NULL;
    varden_op **commits = VD_GRAPH_ARRAY(g, varden_op *, descent.count);
    for (int waits = 0; waits < 2; waits++) {
        for (size_t i = 0; i < descent.count; i++)
            commits[i] = commit(t, optimizer, descent.variables[i], &scalars, decay, staged, waits);
        *(waits ? &t->update_and_wait : &t->update) = varden_group(g, descent.count, commits);
    }
    t->cluster_step = start_all(t, &descent);
    t->catch_up = varden_assign(g, t->global_step, t->cluster_step);

    varden_output *done = varden_add(g, t->step, vd_int64(g, 1));
    vd_scope *outer = vd_scope_enter(g);
    /* Once one variable has taken the step, nothing can keep the others from it. */
    vd_scope_control(g, commits[0]);
    t->record = varden_assign(g, t->global_step, done);
    g->scope = outer;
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
    (trainer->mode == VARDEN_SYNC ? build_sync : build_async)(trainer, optimizer, descent);
    trainer->graph->scope = outer;
}
