/* The launcher's part of --state-dir: a lock, and run.json, which records what decides the run's
 * arithmetic, so that a later command resumes the same run or none. */
#ifndef VD_DEPLOY_LAUNCH_RUN_FOLDER_H
#define VD_DEPLOY_LAUNCH_RUN_FOLDER_H

#include "deploy/train/train_request.h"
#include "deploy/train/workload.h"

typedef struct vd_run_folder vd_run_folder;

/* Makes and locks the folder, and removes the pid files of a run that was killed. */
VD_NODISCARD vd_code vd_run_folder_open(const char *path, vd_run_folder **out, vd_error *err);
void vd_run_folder_close(vd_run_folder *folder); /* Accepts NULL. */

/* Takes from the recorded run, if there is one, the seed, the replicas and the number of ps tasks
 * that `asked` leaves open. */
void vd_run_folder_recall(const vd_run_folder *folder, vd_train_request *asked, uint64_t *seed);

/* A new object: the recipe's flags, the seed, and a hash of the training examples. It
 * builds the workload's model, so that workload is of no further use. */
VD_NODISCARD vd_code vd_run_describe(vd_workload *workload, json_t **out, vd_error *err);

/* Records a new run, or fails unless this is the recorded one. */
VD_NODISCARD vd_code vd_run_folder_settle(vd_run_folder *folder, json_t *description, int ps,
                                          vd_error *err);

#endif
