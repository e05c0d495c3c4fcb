/* The part of the task `evaluator` in `varden train`: it scores the model while others train it. */
#ifndef VD_DEPLOY_TRAIN_EVALUATION_H
#define VD_DEPLOY_TRAIN_EVALUATION_H

#include "deploy/task.h"
#include "deploy/train/workload.h"

/* Prints a score now and then, until the last step or until the cluster has gone. It changes
 * nothing there. A task that is listed in the cluster has started. */
VD_NODISCARD vd_code vd_evaluate(const vd_task *task, vd_workload *workload, bool as_json,
                                 vd_error *err);

#endif
