/* How a model did on test examples. */
#ifndef VD_DEPLOY_TRAIN_SCORES_H
#define VD_DEPLOY_TRAIN_SCORES_H

#include <jansson.h>
#include <stdbool.h>

/* All zero for no examples. */
typedef struct {
    json_int_t scored, correct;
    double loss; /* Summed over them. */
    bool has_auc;
    double auc; /* Only a share that holds all the examples has one. */
} vd_scores;

void vd_scores_add(vd_scores *total, const vd_scores *share);

/* For the trip from a worker to the launcher. */
json_t *vd_scores_pack(const vd_scores *scores);
bool vd_scores_unpack(json_t *packed, vd_scores *scores);

/* The result's keys, and its lines on standard output. No examples give neither. */
void vd_scores_set_keys(const vd_scores *scores, json_t *result);
void vd_scores_print(const vd_scores *scores);

#endif
