/* The one gate through which training changes a task's state. Any thread.
 *
 * In sync mode a replica submits its changes on every task and then commits at the pace (pace.h).
 * So once the pace has moved past a step, every gradient of it is staged, and anybody may have the
 * ledgers reach the next one. Whoever takes over from a dead worker just runs its turn again:
 * repeats are ignored, and the result does not depend on who came first.
 *
 * A request from another epoch or run is VD_ABORTED. */
#ifndef VD_PS_LEDGER_H
#define VD_PS_LEDGER_H

#include "ps/change.h"
#include "ps/pace.h"
#include "ps/storage/image.h"

typedef struct vd_ledger vd_ledger;

/* A new reference to the store's ledger, which lasts as long as the store. `task` is for messages.
 */
vd_ledger *vd_ledger_of(vd_store *store, const char *task);

/* For any other request that reads or writes the state of an epoch. */
VD_NODISCARD vd_code vd_ledger_check_epoch(vd_ledger *ledger, uint64_t epoch, vd_error *err);

/* Calls `write`, such as an assignment, within the epoch and not during a capture. */
VD_NODISCARD vd_code vd_ledger_guard(vd_ledger *ledger, uint64_t epoch,
                                     vd_code (*write)(void *context, vd_error *err), void *context,
                                     vd_error *err);

/* vd_pace_join within the epoch, giving a turn with no replica. A latecomer from an earlier epoch
 * must not end the present run, whose last step some tasks may not have applied yet. */
VD_NODISCARD vd_code vd_ledger_join(vd_ledger *ledger, vd_pace *pace, vd_var *counter,
                                    int64_t staleness, vd_turn *turn, vd_error *err);

/* Checks all of the changes, and then in sync mode stages them. Otherwise it applies them before it
 * returns, which takes as long as that does. A change that this replica has submitted for this step
 * or a later one is ignored, so a turn has at most one for each target. */
VD_NODISCARD vd_code vd_ledger_submit(vd_ledger *ledger, const vd_turn *turn,
                                      const vd_change *changes, size_t count, vd_error *err);

/* Wakes `waiter` once all steps before turn->step have been applied. Call it on every task with
 * what the pace answers, also to a join, before reading or submitting anything for that turn. It
 * blocks only for a little work, and gives more to `pool`. Outside sync mode, once is enough. */
void vd_ledger_reach(vd_ledger *ledger, const vd_turn *turn, vd_pool *pool, vd_waiter *waiter);

/* The rest is for snapshots and recovery, and may block while updates finish. */

typedef struct {
    uint64_t epoch; /* 0 until the cluster is initialized. */
    /* The furthest step that a change has completed, or the number of pushes that count none. */
    int64_t progress;
    bool was_reset;    /* By a client, since it last had an epoch. */
    uint64_t requests; /* Grows with each that could change something. */
} vd_ledger_state;

vd_ledger_state vd_ledger_describe(vd_ledger *ledger);

/* Moves from the epoch `from` to `to`, or is VD_ABORTED if it is in another. Calls `between` (or
 * NULL) while no update runs. Whatever is staged is dropped. */
VD_NODISCARD vd_code vd_ledger_turn_over(vd_ledger *ledger, uint64_t from, vd_ledger_state to,
                                         void (*between)(void *context), void *context,
                                         vd_error *err);

/* For a client's reset: leaves the epoch, whichever it is. */
void vd_ledger_reset(vd_ledger *ledger);

/* An image of the store between two updates. In a sync run it is of exactly turn->step, which the
 * pace must be holding. *progress is the ledger's at that moment. */
VD_NODISCARD vd_code vd_ledger_capture(vd_ledger *ledger, const vd_turn *turn, vd_store *store,
                                       vd_image **image, int64_t *progress, vd_error *err);

#endif
