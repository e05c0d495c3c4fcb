/* The ops for synchronous training in the graphs of release 0.1, over ps/round.h. Each has a form
 * for resource variables and, as VardenRef..., one for reference variables.
 *
 *   StartSteps     Once after an initialization or a restore: sets the epoch and the first step.
 *   VariableStep   The step that a variable is at. A worker that rejoins runs the lowest again.
 *   StageGradient  Stores one replica's gradient.
 *   CommitStep     Runs once all of the replica's gradients are staged. `slots` and `hyper` are the
 *                  rule's, as ps/rules.h lists them. `average` and `decay` may be absent. */
#include "ps/round.h"
#include "worker/ops/state.h"

enum { REPLICAS, RULE, SLOTS, HYPERS, AVERAGES, USE_NESTEROV, WAIT };

static const vd_rule *const rules[] = {&vd_rule_sgd, &vd_rule_momentum, &vd_rule_adam,
                                       &vd_rule_adagrad};

static vd_code output_step(vd_call *c, vd_var *var, int64_t epoch)
{
    int64_t step;
    VD_TRY(vd_round_step(var, vd_input_device(c, 0), epoch, &step, c->err));
    c->out[0] = vd_tensor_scalar(VD_I64, &step);
    return VD_OK;
}

static vd_code start_steps(vd_call *c)
{
    enum { RESTART };
    vd_var *var;
    int64_t epoch, step;
    VD_TRY(vd_input_var(c, 0, &var));
    VD_TRY(vd_input_int(c, 1, &epoch));
    VD_TRY(vd_input_int(c, 2, &step));
    VD_TRY(vd_round_start(var, vd_input_device(c, 0), epoch, step, c->attr[RESTART].b, c->err));
    return output_step(c, var, epoch);
}

static vd_code variable_step(vd_call *c)
{
    vd_var *var;
    int64_t epoch;
    VD_TRY(vd_input_var(c, 0, &var));
    VD_TRY(vd_input_int(c, 1, &epoch));
    return output_step(c, var, epoch);
}

/* From the last three inputs. */
static vd_code input_turn(vd_call *c, vd_round_turn *turn)
{
    turn->replicas = c->attr[REPLICAS].i;
    VD_TRY(vd_input_int(c, c->n_in - 3, &turn->epoch));
    VD_TRY(vd_input_int(c, c->n_in - 2, &turn->step));
    return vd_input_int(c, c->n_in - 1, &turn->replica);
}

static vd_code stage_gradient(vd_call *c)
{
    vd_var *var;
    vd_round_turn turn;
    VD_TRY(vd_input_var(c, 0, &var));
    VD_TRY(input_turn(c, &turn));
    return vd_round_stage(var, vd_input_device(c, 0), turn, c->in[1], c->err);
}

static vd_code prepare_commit(vd_kernel *kernel, vd_error *err)
{
    const vd_attr *attr = kernel->attr;
    const vd_rule *rule = rules[attr[RULE].i];
    if (attr[SLOTS].i != rule->slots || attr[HYPERS].i != rule->hypers)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Rule %s takes %d slots and %d hyperparameters",
                       attr[RULE].s, rule->slots, rule->hypers);
    if (attr[AVERAGES].i > 1)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A variable can have only one moving average");
    if (attr[USE_NESTEROV].b && rule != &vd_rule_momentum && rule != &vd_rule_adam)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Rule %s has no Nesterov form", attr[RULE].s);
    return VD_OK;
}

static vd_code commit_step(vd_call *c)
{
    vd_update update;
    VD_TRY(vd_input_update(c, rules[c->attr[RULE].i], &update));
    update.hyper.option = c->attr[USE_NESTEROV].b;
    int next = 1 + update.rule->slots;
    for (int k = 0; k < update.rule->hypers; k++)
        VD_TRY(vd_input_hyper(c, next++, &update.hyper.values[k]));
    if (c->attr[AVERAGES].i) {
        VD_TRY(vd_input_var(c, next, &update.average));
        VD_TRY(vd_input_hyper(c, next + 1, &update.decay));
    }
    vd_round_turn turn;
    VD_TRY(input_turn(c, &turn));
    vd_round_commit(&update, turn, c->attr[WAIT].b, vd_call_wait(c, sizeof(vd_waiter)));
    return VD_OK;
}

#define TURN "epoch: int64, step: int64, replica: int64 ->"
#define START "epoch: int64, step: int64 -> step: int64"
#define STAGE_ATTRS "replicas: int, T: type(floats|halves)"
#define COMMIT_ATTRS                                                                               \
    "replicas: int, rule: enum(sgd|momentum|adam|adagrad), N: int = 0, M: int, A: int = 0, "       \
    "use_nesterov: bool = false, wait: bool = true"

const vd_op vd_rounds_ops[] = {
    {"VardenStartSteps", "variable: resource, " START, "restart: bool = false", start_steps,
     VD_OP_WRITES},
    {"VardenRefStartSteps", "variable: ref T, " START, "restart: bool = false, T: type",
     start_steps, VD_OP_WRITES},
    {"VardenVariableStep", "variable: resource, epoch: int64 -> step: int64", "", variable_step,
     VD_OP_STATEFUL},
    {"VardenRefVariableStep", "variable: ref T, epoch: int64 -> step: int64", "T: type",
     variable_step, VD_OP_STATEFUL},
    {"VardenStageGradient", "variable: resource, gradient: T, " TURN, STAGE_ATTRS, stage_gradient,
     VD_OP_WRITES | VD_OP_INSTANT},
    {"VardenRefStageGradient", "variable: ref T, gradient: T, " TURN, STAGE_ATTRS, stage_gradient,
     VD_OP_WRITES | VD_OP_INSTANT},
    {"VardenCommitStep",
     "variable: resource, slots: N*resource, hyper: M*float, average: A*resource, "
     "decay: A*float, " TURN,
     COMMIT_ATTRS, commit_step, VD_OP_WRITES, .prepare = prepare_commit, VD_WAITS},
    {"VardenRefCommitStep",
     "variable: ref T, slots: ref N*T, hyper: M*float, average: ref A*T, decay: A*float, " TURN,
     COMMIT_ATTRS ", T: type", commit_step, VD_OP_WRITES, .prepare = prepare_commit, VD_WAITS},
    {0},
};
