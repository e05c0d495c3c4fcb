/* Decides which turn each worker takes next. It lives with the int64 variable that counts the
 * steps, and keeps that up to date. Any thread.
 *
 * No replica gets a turn more than `staleness` steps ahead of the slowest, and in sync mode none
 * ahead at all. A worker has either fixed replicas or whichever need doing. In the second case a
 * turn that takes much longer than usual is given out again, to a worker with nothing to do. That
 * is safe whether its first holder is dead, frozen or just slow, because ledgers ignore repeats. */
#ifndef VD_PS_PACE_H
#define VD_PS_PACE_H

#include "common/clock.h"
#include "ps/monitor.h"
#include "ps/turn.h"
#include "ps/var.h"

typedef struct vd_pace vd_pace;

/* A new reference to the store's pace, which lasts as long as the store. */
vd_pace *vd_pace_of(vd_store *store);

/* Sets turn->run and turn->step, the slowest replica's, from the mode and replicas in `turn`. The
 * first to join starts a run at the counter's value. Other settings than those of a run that is in
 * mid-step are VD_INVALID_ARGUMENT. */
VD_NODISCARD vd_code vd_pace_join(vd_pace *pace, vd_var *counter, int64_t staleness, vd_turn *turn,
                                  vd_error *err);

typedef struct {
    vd_waiter waiter;
    /* The turn that is done, whose changes every ledger has accepted, or one with replica -1 for
     * none. A repeat is ignored. Once woken: the next turn, or replica -1 at the final step. */
    vd_turn turn;
    int64_t limit; /* Training is over at this step. */
    /* The worker has the replicas whose number, modulo `workers`, is `worker`. With no workers it
     * takes any, and `worker` is any number but 0 that tells it from the others. */
    int64_t worker, workers;
} vd_pace_request;

/* Wakes the request when it has a turn. Being cancelled does not undo the commit. */
void vd_pace_next(vd_pace *pace, vd_pace_request *request);

/* Several times a second: gives out overdue turns. */
void vd_pace_tick(vd_pace *pace);

/* The present run, at the counter's step. Its number is 0 if there is none. */
vd_turn vd_pace_describe(vd_pace *pace);

typedef struct {
    int64_t replica, step;
    int64_t worker;         /* Who had it last. */
    vd_time usual, present; /* Its recent turns with that worker, and the one under way or 0. */
} vd_replica_pace;

/* The replicas that have had a turn in this run, in an array that the caller frees. */
vd_replica_pace *vd_pace_list(vd_pace *pace, size_t *count);

/* A new number for a worker that takes any replica, from which its task can be told. `task` is NULL
 * for a client of another process. */
int64_t vd_pace_new_worker(const char *task);
bool vd_pace_worker_is_on(int64_t worker, const char *task);

/* For a snapshot. Waits until `deadline` for the first step from `least` on that is a multiple of
 * `multiple`, and keeps a sync run there, for a few seconds at most. Sets the mode, run and step of
 * `turn`; the run is 0 if there is none. False if that step has not come. */
bool vd_pace_hold(vd_pace *pace, int64_t least, int64_t multiple, vd_time deadline, vd_turn *turn);

/* Lets the run go on. False if it had moved on from `turn` by itself. */
bool vd_pace_release(vd_pace *pace, const vd_turn *turn);

#endif
