/* A trainer's nodes are made by trainer_graph.c and run by trainer.c. */
#ifndef VD_API_TRAINER_H
#define VD_API_TRAINER_H

#include "api/internal.h"
#include "common/clock.h"

/* As the ops of worker/ops/sync.c carry it. */
typedef struct {
    int64_t epoch, run, step, replica;
} vd_packed_turn;

struct varden_trainer {
    varden_graph *graph;
    varden_mode mode;
    int replicas, staleness;
    int64_t steps;
    varden_output *step, *replica, *turn, *worker; /* Fed in every run. */
    varden_output *global_step;
    bool keeps_averages;
    double decay;

    /* Each gives a turn, which the ps tasks have reached once the op beside it has run. */
    struct vd_turn_source {
        varden_output *turn; /* NULL until minimize. */
        varden_op *reached;
    } joined, first, after_batch;
    /* For async workers with fixed replicas, who do without the pace: the number of steps before
     * this update, and the update. */
    varden_output *counted;
    varden_op *counted_update;

    varden_session *session; /* NULL until joined, and after a failure. */
    int64_t share[2];        /* The `worker` and `workers` of ps/pace.h. */
    vd_packed_turn next;     /* Its replica is -1 until the pace has given one. */

    /* For a worker that has enlisted. */
    int64_t patience_ms, lost;
    vd_time failing_since; /* 0 since the last batch that went through. */
    vd_error first_failure;
    bool must_recover;
};

/* For an enlisted worker whose own request has failed with `status`, or that wants to be sure that
 * what it has read is still the cluster's state. VARDEN_ABORTED means that it may not be, and that
 * varden_trainer_next will recover. Any other failure is final. */
varden_code vd_trainer_confirm(varden_trainer *trainer, varden_status *status);

#endif
