/* Loss, accuracy and AUC from a stream of logits, in memory that does not grow with it. */
#ifndef VD_DEPLOY_TABULAR_SCORING_H
#define VD_DEPLOY_TABULAR_SCORING_H

#include <stdint.h>

#include "deploy/train/scores.h"

/* The likeliest class: the first, if several are. */
int vd_likeliest(const float *logits, int classes);

/* The logarithm of the sum of their exponentials: a logit less this is a log-probability. */
double vd_log_total(const float *logits, int classes);

typedef struct vd_scorer vd_scorer;

vd_scorer *vd_scorer_new(int classes);
void vd_scorer_free(vd_scorer *scorer);
void vd_scorer_add(vd_scorer *scorer, const float *logits, int class);

/* The AUC is the mean, over the classes that some examples have and some lack, of that class
 * against the rest. With no such class there is none. */
vd_scores vd_scorer_result(const vd_scorer *scorer);

#endif
