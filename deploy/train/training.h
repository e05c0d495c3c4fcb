/* The part of one worker in `varden train`. */
#ifndef VD_DEPLOY_TRAIN_TRAINING_H
#define VD_DEPLOY_TRAIN_TRAINING_H

#include "deploy/task.h"
#include "deploy/train/outcome.h"
#include "deploy/train/workload.h"

/* `task` has started, and is in the job that trains, in a cluster with a job ps. Under a launcher
 * the workers wait for each other before and after training, and share out the test examples. On
 * its own a worker waits for no other, so it may join late, or again, and it scores them all. The
 * first worker writes the model folder. */
VD_NODISCARD vd_code vd_train_as_worker(const vd_task *task, vd_workload *workload,
                                        vd_outcome *outcome, vd_error *err);

#endif
