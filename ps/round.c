/* A round's monitor is always locked before any variable. */
#include "ps/round.h"

#include <inttypes.h>

#include "common/memory.h"

typedef struct vd_round {
    vd_monitor monitor;
    int64_t epoch, step;
    bool ended;
    int replicas, commits; /* No replicas until the step's first gradient. */
    vd_tensor **gradients;
    bool *committed;
    vd_hyper hyper;
    double decay;
    vd_line waiting;
} vd_round;

static void clear(vd_round *round)
{
    for (int r = 0; r < round->replicas; r++)
        vd_unref(round->gradients[r]);
    free(round->gradients);
    free(round->committed);
    round->gradients = NULL;
    round->committed = NULL;
    round->replicas = round->commits = 0;
}

static void destroy(vd_object *object)
{
    vd_round *round = (vd_round *)object;
    clear(round);
    vd_monitor_finish(&round->monitor);
    free(round);
}

static void explain(const vd_monitor *monitor, const vd_waiter *waiter, vd_error *text)
{
    enum { MOST_LISTED = 16 };
    (void)waiter;
    const vd_round *round = (const vd_round *)monitor;
    int missing = round->replicas - round->commits;
    vd_error_append(text, "replica%s", missing > 1 ? "s" : "");
    for (int r = 0, listed = 0; r < round->replicas && listed < MOST_LISTED; r++)
        if (!round->committed[r])
            vd_error_append(text, "%s %d", listed++ ? "," : "", r);
    if (missing > MOST_LISTED)
        vd_error_append(text, " and %d more", missing - MOST_LISTED);
    vd_error_append(text, " to commit step %" PRId64 " of variable '%s'", round->step,
                    monitor->resource.name);
}

static const vd_class round_class = {"round", destroy};
static const vd_monitor_hooks hooks = {NULL, explain};

/* Locks the variable's round. If there is none, `start` (or NULL) says how to begin one. */
static vd_code enter(vd_var *var, const char *device, const vd_round_turn *start, vd_round **out,
                     vd_error *err)
{
    pthread_mutex_lock(&var->mutex);
    bool is_initialized = var->value != NULL;
    if (is_initialized && start && !var->round) {
        var->round = VD_NEW(vd_round);
        vd_monitor_init(&var->round->monitor, &round_class, &hooks, var->resource.container,
                        var->resource.name);
        var->round->epoch = start->epoch;
        var->round->step = start->step;
    }
    *out = var->round;
    pthread_mutex_unlock(&var->mutex);
    if (!is_initialized)
        return vd_var_uninitialized(var, device, err);
    if (!*out)
        return vd_fail(err, VD_ABORTED,
                       "Synchronous steps have not been started for variable %s on %s. The task "
                       "may have restarted.",
                       var->resource.name, device);
    vd_monitor_enter(&(*out)->monitor);
    return VD_OK;
}

vd_code vd_round_start(vd_var *var, const char *device, int64_t epoch, int64_t step, bool restart,
                       vd_error *err)
{
    vd_round *round;
    VD_TRY(enter(var, device, &(vd_round_turn){epoch, step}, &round, err));
    if (restart || round->ended || round->epoch != epoch) {
        vd_error aborted;
        vd_error_set(&aborted, VD_ABORTED,
                     "Step %" PRId64 " of variable %s was abandoned: training starts again from "
                     "step %" PRId64,
                     round->step, var->resource.name, step);
        vd_line_wake_all(&round->waiting, &aborted);
        clear(round);
        round->epoch = epoch;
        round->step = step;
        round->ended = false;
    }
    vd_monitor_leave(&round->monitor);
    return VD_OK;
}

static vd_code ended(const vd_round *round, vd_error *err)
{
    return vd_fail(err, VD_ABORTED, "Variable %s has been initialized or restored again",
                   round->monitor.resource.name);
}

void vd_round_end(vd_var *var)
{
    pthread_mutex_lock(&var->mutex);
    vd_round *round = var->round;
    pthread_mutex_unlock(&var->mutex);
    if (!round)
        return;
    vd_error aborted;
    (void)ended(round, &aborted);
    vd_monitor_enter(&round->monitor);
    vd_line_wake_all(&round->waiting, &aborted);
    clear(round);
    round->ended = true;
    vd_monitor_leave(&round->monitor);
}

static vd_code check_epoch(const vd_round *round, int64_t epoch, vd_error *err)
{
    if (round->ended)
        return ended(round, err);
    if (epoch == round->epoch)
        return VD_OK;
    return vd_fail(err, VD_ABORTED,
                   "Variable %s is in epoch %" PRId64 ", not %" PRId64
                   ": it has been initialized or restored again",
                   round->monitor.resource.name, round->epoch, epoch);
}

vd_code vd_round_step(vd_var *var, const char *device, int64_t epoch, int64_t *step, vd_error *err)
{
    vd_round *round;
    VD_TRY(enter(var, device, NULL, &round, err));
    vd_code rc = check_epoch(round, epoch, err);
    *step = round->step;
    vd_monitor_leave(&round->monitor);
    return rc;
}

static vd_code check_turn(const vd_round *round, vd_round_turn turn, vd_error *err)
{
    const char *name = round->monitor.resource.name;
    VD_TRY(vd_check_turn(&(vd_turn){.replica = turn.replica, .replicas = turn.replicas}, err));
    VD_TRY(check_epoch(round, turn.epoch, err));
    if (turn.step > round->step)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "Replica %" PRId64 " is at step %" PRId64 ", but variable %s is still at "
                       "step %" PRId64,
                       turn.replica, turn.step, name, round->step);
    if (turn.step == round->step && round->replicas && turn.replicas != round->replicas)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "Step %" PRId64 " of variable %s has %d replicas, not %" PRId64, turn.step,
                       name, round->replicas, turn.replicas);
    return VD_OK;
}

static vd_code stage(vd_round *round, vd_var *var, const char *device, vd_round_turn turn,
                     vd_tensor *gradient, vd_error *err)
{
    VD_TRY(check_turn(round, turn, err));
    if (turn.step < round->step || (round->replicas && round->gradients[turn.replica]))
        return VD_OK;
    /* Checked now, because a bad gradient that was kept would shut out a good one. */
    pthread_mutex_lock(&var->mutex);
    vd_code rc = vd_var_check_like(var, gradient, "its gradient", device, err);
    pthread_mutex_unlock(&var->mutex);
    VD_TRY(rc);
    if (!round->replicas) {
        round->replicas = (int)turn.replicas;
        round->gradients = vd_alloc(turn.replicas, sizeof *round->gradients);
        round->committed = vd_alloc(turn.replicas, sizeof *round->committed);
    }
    round->gradients[turn.replica] = vd_ref(gradient);
    return VD_OK;
}

vd_code vd_round_stage(vd_var *var, const char *device, vd_round_turn turn, vd_tensor *gradient,
                       vd_error *err)
{
    vd_round *round;
    VD_TRY(enter(var, device, NULL, &round, err));
    vd_code rc = stage(round, var, device, turn, gradient, err);
    vd_monitor_leave(&round->monitor);
    return rc;
}

static vd_code apply(vd_round *round, vd_update update, vd_error *err)
{
    update.hyper = round->hyper;
    update.decay = round->decay;
    vd_code rc = vd_update_dense(&update, round->gradients, round->replicas, err);
    vd_line_wake_all(&round->waiting, rc == VD_OK ? NULL : err);
    VD_TRY(rc);
    clear(round);
    round->step++;
    return VD_OK;
}

static vd_code commit(vd_round *round, const vd_update *update, vd_round_turn turn, vd_error *err)
{
    VD_TRY(check_turn(round, turn, err));
    if (turn.step < round->step)
        return VD_OK;
    if (!round->replicas || !round->gradients[turn.replica])
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "Replica %" PRId64 " commits step %" PRId64
                       " of variable %s, but has staged no gradient",
                       turn.replica, turn.step, round->monitor.resource.name);
    if (round->committed[turn.replica])
        return VD_OK;
    if (turn.replica == 0) {
        round->hyper = update->hyper;
        round->decay = update->decay;
    }
    if (round->commits == round->replicas - 1)
        return apply(round, *update, err);
    round->committed[turn.replica] = true;
    round->commits++;
    return VD_OK;
}

void vd_round_commit(const vd_update *update, vd_round_turn turn, bool wait, vd_waiter *waiter)
{
    vd_round *round;
    vd_code rc = enter(update->vars[0], update->device, NULL, &round, waiter->err);
    if (rc != VD_OK) {
        vd_waiter_wake(waiter, rc);
        return;
    }
    rc = commit(round, update, turn, waiter->err);
    if (rc == VD_OK && wait && turn.step == round->step)
        vd_line_join(&round->waiting, &round->monitor, waiter);
    else
        vd_waiter_wake(waiter, rc);
    vd_monitor_leave(&round->monitor);
}
