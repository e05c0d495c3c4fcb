/* Turns the snapshots in a state folder into a checkpoint, with no cluster. */
#ifndef VD_PS_STORAGE_SNAPSHOT_EXPORT_H
#define VD_PS_STORAGE_SNAPSHOT_EXPORT_H

#include <stdint.h>

#include "common/error.h"

/* Takes the newest whole snapshot that is sound, and logs those that are not. `state_dir` must have
 * the folders of all ps tasks, and is not changed. Memory holds one task's part at a time. A
 * failure leaves `prefix` as it was. */
VD_NODISCARD vd_code vd_export_snapshot(const char *state_dir, const char *prefix, int64_t *step,
                                        vd_error *err);

#endif
