/* Synchronous training of one variable, as programs that were linked with release 0.1 ask for it.
 * Later ones use ledger.h and pace.h, which also recover. Any thread.
 *
 * In each step every logical replica stages a gradient and later commits it. A replica commits only
 * once all its gradients are staged on every task, so whoever takes over from a dead worker can
 * always finish the step, by running it again: repeats are ignored. When all have committed, the
 * mean is applied once and the step advances. The result does not depend on who came first.
 *
 * An epoch names one initialization of the cluster. A request from another is VD_ABORTED. */
#ifndef VD_PS_ROUND_H
#define VD_PS_ROUND_H

#include "ps/monitor.h"
#include "ps/turn.h"
#include "ps/update.h"

typedef struct {
    int64_t epoch, step, replica, replicas;
} vd_round_turn;

/* Makes `step` the variable's next one, dropping what is staged and aborting those who wait. Does
 * nothing if the variable already steps in this epoch, unless `restart`. */
VD_NODISCARD vd_code vd_round_start(vd_var *var, const char *device, int64_t epoch, int64_t step,
                                    bool restart, vd_error *err);

/* For a variable that is given an initial value anew: aborts those who wait, and every request
 * until the next vd_round_start. */
void vd_round_end(vd_var *var);

/* The step that the variable is collecting gradients for. */
VD_NODISCARD vd_code vd_round_step(vd_var *var, const char *device, int64_t epoch, int64_t *step,
                                   vd_error *err);

/* Takes its own reference to `gradient`. A repeat or a past step is ignored. */
VD_NODISCARD vd_code vd_round_stage(vd_var *var, const char *device, vd_round_turn turn,
                                    vd_tensor *gradient, vd_error *err);

/* Commits to `update`, with replica 0's hyperparameters and decay. Wakes `waiter` at once, or if
 * `wait` when the step has been applied; being cancelled does not undo the commit. If applying
 * fails, all who wait get the error, and the last commit is not counted. The waiter's owner keeps a
 * reference to the variable. */
void vd_round_commit(const vd_update *update, vd_round_turn turn, bool wait, vd_waiter *waiter);

#endif
