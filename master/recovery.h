/* Brings the tasks that hold state into one epoch. The coordinator does so for one request at a
 * time, and may die at any point: a task's state and its epoch change together, so tasks that are
 * left in different epochs are simply recovered again. */
#ifndef VD_MASTER_RECOVERY_H
#define VD_MASTER_RECOVERY_H

#include "master/holders.h"

typedef struct {
    uint64_t epoch; /* The one that the client was in, or 0. */
    int64_t step;   /* The furthest that anybody is known to have got. */
    bool accepts_loss;
} vd_recovery_request;

/* Each takes inspected holders, and *record starts as NULL unless it says otherwise. */

/* For holders that keep snapshots. Unless they are in one epoch, it takes them back to the last
 * whole snapshot, or to nothing if there has been none. */
VD_NODISCARD vd_code vd_roll_back(vd_holders *holders, const vd_recovery_request *request,
                                  Varden__V1__EpochRecord **record, vd_error *err);

/* For holders that keep none. Fails if one has come back empty while others, or the client,
 * remember what it held. */
VD_NODISCARD vd_code vd_check_none_lost(const vd_holders *holders,
                                        const vd_recovery_request *request, vd_error *err);

/* Leaves the holders' state as it is, and has all enter the epoch of *record. If that is NULL, it
 * is the one that any of them is in, or a new one if none is or one has restarted. */
VD_NODISCARD vd_code vd_share_epoch(vd_holders *holders, Varden__V1__EpochRecord **record,
                                    vd_error *err);

#endif
