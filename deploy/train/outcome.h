/* What a worker found in a training run, and the verdict of all of them. */
#ifndef VD_DEPLOY_TRAIN_OUTCOME_H
#define VD_DEPLOY_TRAIN_OUTCOME_H

#include <jansson.h>

#include "api/varden.h"
#include "deploy/train/scores.h"

typedef struct {
    json_int_t steps;        /* The cluster's count at the end. */
    json_int_t batches;      /* Gradients computed. */
    json_int_t late_batches; /* Those of the last tenth of the steps, */
    double late_loss;        /* and the sum of their losses. */
    vd_scores scores;
    double seconds; /* Of training alone. */
    char initial_digest[VARDEN_DIGEST_SIZE], final_digest[VARDEN_DIGEST_SIZE];
    json_int_t lost;    /* Updates that recoveries undid. */
    json_int_t history; /* Workers with the same one must find the same final digest. */
    int workers;        /* How many it speaks for. */
    bool disagree;
    int restarts; /* Of tasks, by the launcher. */
} vd_outcome;

/* For the trip from a worker to the launcher. */
json_t *vd_outcome_pack(const vd_outcome *outcome);
bool vd_outcome_unpack(json_t *packed, vd_outcome *outcome);

/* Adds a worker to `total`, which starts zeroed. */
void vd_outcome_add(vd_outcome *total, const vd_outcome *worker);

/* Writes to standard output. Only an outcome that speaks for all `workers` tells of agreement. */
void vd_outcome_print(const vd_outcome *outcome, int workers, uint64_t seed, bool as_json);

#endif
