/* One step on one task: its rendezvous, and the run of its partition. It exists from the first
 * message that names it, which need not be the one that starts the run. Any thread; the caller
 * holds a reference throughout each call. */
#ifndef VD_WORKER_STEP_H
#define VD_WORKER_STEP_H

#include "common/clock.h"
#include "worker/program.h"
#include "worker/rendezvous.h"
#include "worker/trace.h"
#include "worker/transport.h"

typedef struct {
    vd_object base;
    uint64_t id;
    vd_rendezvous rendezvous;
    pthread_mutex_t mutex; /* Guards the rest, and the run's inbox. */
    struct vd_run *run;
    vd_trace *trace; /* Or NULL. */
    bool started;
    vd_time idle_since; /* When it was made, or its run ended. */
    vd_time abort_at;   /* VD_NEVER, until it is abandoned. */
} vd_step;

/* A run that fails with DEADLINE_EXCEEDED adds what it was doing, in a line that starts so. */
#define VD_TIMEOUT_DETAIL "\nOn "

vd_step *vd_step_new(uint64_t id);

/* What the calling thread may be kept busy with. */
typedef enum {
    VD_DRIVE_ELSEWHERE, /* Nothing: the pool goes on with the step. */
    VD_DRIVE_BRIEFLY,   /* Cheap kernels, for a moment. For the I/O thread. */
    VD_DRIVE_FULLY,     /* Any kernel. It still never waits for a value. */
} vd_drive;

/* `failure` is NULL on success. By then no kernel of the step is running. */
typedef void vd_step_ended(void *context, vd_step *step, const vd_error *failure);

/* Has the run note its nodes in `trace`, unless it has started or has another. */
void vd_step_trace(vd_step *step, vd_trace *trace);

/* Prepares the run, which begins with the next vd_step_drive. On success `ended` is called once.
 * `transport` is NULL on a task with no socket. `master` (or NULL) is the link that asked for the
 * run and keeps it alive: the run fails if that goes down, and leaves its last flush to `ended`. */
VD_NODISCARD vd_code vd_step_start(vd_step *step, vd_program *program, vd_transport *transport,
                                   vd_link *master, vd_step_ended *ended, void *context,
                                   vd_error *err);

bool vd_step_has_started(vd_step *step);

/* Holds a reference to a frame's `room` until the run has done all that it can with what it has
 * received. So senders are slowed to the pace of the kernels, but never wait for each other. */
void vd_step_hold_room(vd_step *step, void *room);

/* Runs what is ready, unless another thread is doing so. Sending to the rendezvous runs no kernel,
 * so call this afterwards: once for any number of values. */
void vd_step_drive(vd_step *step, vd_drive how);

/* Fails the step, unless it has failed already. Runs no kernel. */
void vd_step_abort(vd_step *step, const vd_error *failure);

/* Has vd_step_watch fail the step in a second or so. For when a peer gives up on it: most likely
 * that peer's part has failed, and its error should be the first that the master hears. */
void vd_step_abandon(vd_step *step);

/* Whether its run belongs to `session`, or depends on `link`. */
bool vd_step_involves(vd_step *step, const vd_worker_session *session, const vd_link *link);

/* If its run is waiting, appends what for, and gives the time at which the run began. */
bool vd_step_explain(vd_step *step, vd_error *text, vd_time *since);

/* Fails an abandoned step, and makes a run that has waited long log what for, at doubling
 * intervals. Returns for how long the step has had no run. */
vd_time vd_step_watch(vd_step *step, vd_time now);

#endif
