/* The coordinator's thread that takes snapshots when they are due. It learns from the ps tasks
 * whether and how often they want them, so a coordinator that restarts carries on. Any thread. */
#ifndef VD_MASTER_STEWARD_H
#define VD_MASTER_STEWARD_H

#include "common/rpc/turnstile.h"
#include "worker/keeper.h"

typedef struct vd_steward vd_steward;

/* It takes `snapshotting` for each snapshot. Both arguments must outlast it. */
vd_steward *vd_steward_start(vd_keeper *local, vd_turnstile *snapshotting);
void vd_steward_stop(vd_steward *steward); /* Its thread ends, but it can still be called. */
void vd_steward_free(vd_steward *steward);

/* Says that the cluster has entered an epoch. With `is_due`, the next snapshot should not wait. */
void vd_steward_wake(vd_steward *steward, bool is_due);

/* The furthest step that it has seen in that epoch, or 0. */
int64_t vd_steward_furthest(vd_steward *steward, uint64_t epoch);

#endif
