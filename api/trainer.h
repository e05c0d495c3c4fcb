/* A trainer's nodes are made by trainer_graph.c and run by trainer.c. */
#ifndef VD_API_TRAINER_H
#define VD_API_TRAINER_H

#include "api/internal.h"

struct varden_trainer {
    varden_graph *graph;
    varden_mode mode;
    int replicas;
    int64_t steps;
    varden_output *step, *replica, *epoch; /* Fed in every run. */
    varden_output *global_step;
    bool keeps_averages;
    double decay;

    varden_output *cluster_step; /* Where a worker that joins picks up. NULL until minimize. */
    varden_op *update;           /* A replica's whole step. */
    /* Sync. */
    varden_op *update_and_wait; /* Also waits for the other replicas. */
    varden_op *record;          /* After that, counts the step. For one worker to run. */
    varden_op *catch_up;        /* Sets the count to cluster_step. */
    /* Async. */
    varden_output *counted; /* The number of steps before this update. */

    varden_session *session; /* NULL until joined, and after a failure. */
    int worker, workers;
    int64_t next_step;
    int next_replica;
};

#endif
