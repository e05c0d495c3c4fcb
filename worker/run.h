/* The inside of the executor, shared by executor.c, transfer.c and step.c.
 *
 * One thread at a time drives a run, and touches its state with no lock. It runs cheap kernels
 * itself. Costly kernels, blocked ones and receives become pending: they report back through the
 * inbox, and whoever then finds the run without a driver takes over. So a step changes threads
 * only where it would otherwise keep one waiting. */
#ifndef VD_WORKER_RUN_H
#define VD_WORKER_RUN_H

#include "worker/dataflow.h"
#include "worker/step.h"

typedef struct vd_run vd_run;
typedef struct vd_pending vd_pending;

typedef struct vd_report {
    struct vd_report *next;
    vd_pending *pending;
} vd_report;

struct vd_pending {
    vd_run *run;
    vd_pending *previous, *next;
    vd_ready ready;
    vd_code rc;
    vd_time began, ended;         /* 0 unless the step is traced. */
    vd_report returned, finished; /* A deferred kernel makes both reports, in either order. */
    bool has_returned, has_finished, is_cancelled;
    union {
        struct {
            vd_receiver receiver;
            vd_outgoing *pull;
        };
        struct {
            vd_call call;
            vd_job job;
        };
    };
    vd_tensor *out[]; /* And after them, for a kernel, its vd_error. */
};

typedef struct {
    int assignments_left;
    VD_VEC(vd_ready) parked;
} vd_gate;

typedef struct {
    vd_link *link;
    bool needs_flush;
} vd_peer;

typedef VD_VEC(void *) vd_rooms; /* See vd_step_hold_room. */

struct vd_run {
    vd_step *step;
    vd_program *program;
    vd_transport *transport;
    vd_peer *peers;
    vd_link *master;
    vd_step_ended *ended;
    void *context;
    vd_job resume;
    vd_trace *trace; /* The step's. */

    /* Under the step's mutex. */
    vd_report *inbox;
    vd_rooms new_rooms;
    bool has_driver, needs_driver, must_explain;
    vd_time started, next_explanation;

    /* The driver's. */
    vd_dataflow flow;
    vd_pending *pending;
    vd_job *jobs; /* Pending kernels that no thread has been given yet. */
    size_t unreturned_kernels;
    vd_rooms rooms;
    vd_gate *gates;
    size_t parked_count;
    vd_error *timeout; /* The failure, with what the run was waiting for when time ran out. */
    vd_tensor **out;
    vd_error err;
};

/* executor.c */

/* The caller has set `has_driver`. */
void vd_run_drive(vd_run *run, vd_drive how);
vd_pending *vd_run_add_pending(vd_run *run, const vd_ready *ready, size_t extra);

/* Any thread; afterwards the run may be gone. vd_run_post leaves the driving to a later
 * vd_step_drive. */
void vd_run_report(vd_report *report, vd_drive how);
void vd_run_post(vd_report *report);

/* For the driver. If the run waits, appends `opening` and what for. Returns how many things. */
size_t vd_run_explain(const vd_run *run, const char *opening, vd_error *text);

/* Fails the step with `err`, naming the instruction's node. */
void vd_run_fail(vd_run *run, const vd_instruction *instruction, vd_error *err);

/* transfer.c */

void vd_run_send(vd_run *run, vd_ready *ready);
void vd_run_receive(vd_run *run, vd_ready *ready);

/* Sends what has been pushed, except over `spared` (or NULL). */
void vd_run_flush(vd_run *run, const vd_link *spared);

/* step.c */

/* With the step's mutex held: makes the caller the driver, if the run needs one and has none. */
bool vd_run_claim(vd_run *run);

void vd_rooms_release(vd_rooms *rooms);

/* For the last driver, once nothing is left. */
void vd_run_end(vd_run *run);

#endif
