/* A worker's side of the journal: which batches it traces, logs and scores before. For the thread
 * that trains. */
#ifndef VD_DEPLOY_JOURNAL_RECORDER_H
#define VD_DEPLOY_JOURNAL_RECORDER_H

#include "deploy/task.h"
#include "deploy/train/workload.h"
#include "worker/trace.h"

/* Starts zeroed, and ends with vd_recorder_end whether or not a call failed. */
typedef struct {
    const vd_task *task;
    vd_workload *workload;
    vd_journal journal; /* Unused under a launcher, which gets the entries. */
    vd_trace *trace;    /* Of the batch under way. */
    int traced;
    int64_t scored_epoch, scored_step;
} vd_recorder;

typedef struct {
    int64_t epoch, step;
    int replica;
} vd_batch_turn;

/* `workers` is how many the cluster has. */
VD_NODISCARD vd_code vd_recorder_begin(vd_recorder *recorder, const vd_task *task,
                                       vd_workload *workload, int workers, vd_error *err);
void vd_recorder_end(vd_recorder *recorder);

/* Around each run of the trainer. `loss` is NULL if that failed. */
void vd_recorder_before_batch(vd_recorder *recorder, varden_session *session, vd_batch_turn turn);
void vd_recorder_after_batch(vd_recorder *recorder, varden_session *session, vd_batch_turn turn,
                             const float *loss);

#endif
