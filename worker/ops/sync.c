/* Varden's own ops for training on a cluster, over ps/pace.h and ps/ledger.h. A `turn` is the
 * vector [epoch, run, step, replica].
 *
 *   JoinPace  Beside the step counter. Gives a turn with the cluster's step and no replica.
 *   Submit    One gradient of a turn, for a variable or a part of a table. `slots` and `hyper` are
 *             the rule's, as ps/rules.h lists them; a table keeps its own slots. `average`, `decay`
 *             and `rows` may be absent. VardenRefSubmit is the form for reference variables.
 *   NextTurn  Beside the counter, once all are submitted. `worker` is [worker, workers].
 *   Reach     On each task that is trained, with what JoinPace or NextTurn gave. */
#include "ps/ledger.h"
#include "ps/pace.h"
#include "worker/ops/state.h"

enum { MODE, REPLICAS };

static vd_code input_vector(vd_call *c, int i, int64_t count, const int64_t **values)
{
    if (c->in[i]->count != count)
        return vd_invalid(c, "%s must have %d elements, but is %s", vd_input_name(c, i), (int)count,
                          VD_SHAPE_TEXT(&c->in[i]->shape));
    *values = c->in[i]->data;
    return VD_OK;
}

/* From the last input. */
static vd_code input_turn(vd_call *c, vd_turn *turn)
{
    const int64_t *v;
    VD_TRY(input_vector(c, c->n_in - 1, 4, &v));
    *turn =
        (vd_turn){(vd_mode)c->attr[MODE].i, (uint64_t)v[0], v[1], v[2], v[3], c->attr[REPLICAS].i};
    return VD_OK;
}

/* Into the output that has been made. */
static void write_turn(vd_call *c, const vd_turn *turn)
{
    const int64_t values[] = {(int64_t)turn->epoch, turn->run, turn->step, turn->replica};
    memcpy(c->out[0]->data, values, sizeof values);
}

static vd_code find_pace(vd_kernel *kernel, vd_error *err)
{
    (void)err;
    kernel->state = vd_pace_of(kernel->env->shared);
    return VD_OK;
}

static vd_code find_ledger(vd_kernel *kernel, vd_error *err)
{
    (void)err;
    kernel->state = vd_ledger_of(kernel->env->shared, kernel->env->task);
    return VD_OK;
}

static void release_state(vd_kernel *kernel)
{
    vd_unref(kernel->state);
}

static vd_code join_pace(vd_call *c)
{
    enum { STALENESS = REPLICAS + 1 };
    vd_var *counter;
    vd_turn turn;
    VD_TRY(vd_input_var(c, 0, &counter));
    VD_TRY(input_turn(c, &turn));
    VD_TRY(vd_output_new(c, 0, VD_SHAPE(4)));
    const vd_environment *env = c->kernel->env;
    VD_TRY(vd_ledger_join(vd_call_hold(c, vd_ledger_of(env->shared, env->task)), c->kernel->state,
                          counter, c->attr[STALENESS].i, &turn, c->err));
    write_turn(c, &turn);
    return VD_OK;
}

static void give_turn(vd_waiter *waiter, vd_code rc)
{
    write_turn(waiter->context, &((vd_pace_request *)waiter)->turn);
    vd_call_finish(waiter->context, rc);
}

static vd_code next_turn(vd_call *c)
{
    enum { LIMIT = REPLICAS + 1 };
    vd_turn turn;
    const int64_t *worker;
    VD_TRY(input_vector(c, 1, 2, &worker));
    VD_TRY(input_turn(c, &turn));
    VD_TRY(vd_output_new(c, 0, VD_SHAPE(4)));
    vd_pace_request *request = vd_call_wait(c, sizeof *request);
    *request = (vd_pace_request){request->waiter, turn, c->attr[LIMIT].i, worker[0], worker[1]};
    request->waiter.wake = give_turn;
    vd_pace_next(c->kernel->state, request);
    return VD_OK;
}

static vd_code reach(vd_call *c)
{
    vd_turn turn;
    VD_TRY(input_turn(c, &turn));
    vd_ledger_reach(c->kernel->state, &turn, c->pool, vd_call_wait(c, sizeof(vd_waiter)));
    return VD_OK;
}

enum { RULE = REPLICAS + 1, SLOTS, HYPERS, AVERAGES, ROWS, SLOT_START };

static vd_code input_target(vd_call *c, const vd_rule *rule, vd_change *change)
{
    void *target;
    VD_TRY(vd_input_resource(c, 0, NULL, &target));
    change->table = vd_cast(target, &vd_table_class);
    int slots = change->table ? 0 : rule->slots;
    if (c->attr[SLOTS].i != slots || c->attr[HYPERS].i != rule->hypers)
        return vd_invalid(c, "Rule %s takes %d slots and %d hyperparameters here", c->attr[RULE].s,
                          slots, rule->hypers);
    if (c->attr[AVERAGES].i > !change->table || c->attr[ROWS].i > 1)
        return vd_invalid(c, "There are too many moving averages or lists of rows");
    if (!change->table)
        return vd_input_update(c, rule, &change->update);
    change->update = (vd_update){.rule = rule, .pool = c->pool, .buffers = c->kernel->env->buffers};
    return VD_OK;
}

static vd_code submit(vd_call *c)
{
    static const vd_rule *const rules[] = {&vd_rule_sgd, &vd_rule_momentum, &vd_rule_adam,
                                           &vd_rule_adagrad, &vd_rule_ftrl};
    vd_change change = {.slot_start = c->attr[SLOT_START].f};
    vd_update *update = &change.update;
    VD_TRY(input_target(c, rules[c->attr[RULE].i], &change));
    int next = 1 + (int)c->attr[SLOTS].i;
    for (int k = 0; k < update->rule->hypers; k++)
        VD_TRY(vd_input_hyper(c, next++, &update->hyper.values[k]));
    if (c->attr[AVERAGES].i) {
        VD_TRY(vd_input_var(c, next++, &update->average));
        VD_TRY(vd_input_hyper(c, next++, &update->decay));
    }
    change.gradient = c->in[next++];
    change.rows = c->attr[ROWS].i ? c->in[next] : NULL;
    vd_turn turn;
    VD_TRY(input_turn(c, &turn));
    return vd_ledger_submit(c->kernel->state, &turn, &change, 1, c->err);
}

#define RUN "mode: enum(sync|async|stale), replicas: int"
#define GRADIENT "decay: A*float, gradient: T, rows: S*Tindices, turn: int64 ->"
#define SUBMIT_ATTRS                                                                               \
    RUN ", rule: enum(sgd|momentum|adam|adagrad|ftrl), N: int = 0, M: int, A: int = 0, "           \
        "S: int = 0, slot_start: float = 0, T: type(floats|halves), Tindices: type(index) = int64"
#define AT_PACE .prepare = find_pace, .release = release_state
#define AT_LEDGER .prepare = find_ledger, .release = release_state

const vd_op vd_sync_ops[] = {
    {"VardenJoinPace", "counter: resource, turn: int64 -> turn: int64", RUN ", staleness: int = 0",
     join_pace, VD_OP_WRITES, AT_PACE},
    {"VardenNextTurn", "counter: resource, worker: int64, turn: int64 -> turn: int64",
     RUN ", limit: int", next_turn, VD_OP_WRITES | VD_OP_INSTANT, AT_PACE, VD_WAITS},
    {"VardenReach", "turn: int64 ->", RUN, reach, VD_OP_STATEFUL | VD_OP_INSTANT, AT_LEDGER,
     VD_WAITS},
    {"VardenSubmit",
     "variable: resource, slots: N*resource, hyper: M*float, average: A*resource, " GRADIENT,
     SUBMIT_ATTRS, submit, VD_OP_WRITES, AT_LEDGER},
    {"VardenRefSubmit",
     "variable: ref T, slots: ref N*T, hyper: M*float, average: ref A*T, " GRADIENT, SUBMIT_ATTRS,
     submit, VD_OP_WRITES, AT_LEDGER},
    {0},
};
