/* One cluster-wide snapshot, from the coordinator's side. Each function takes inspected holders,
 * and the caller lets only one run at a time. */
#ifndef VD_MASTER_SNAPSHOT_H
#define VD_MASTER_SNAPSHOT_H

#include "master/holders.h"

typedef struct {
    uint64_t image;
    int64_t step; /* -1 if no run counts steps. */
} vd_capture;

/* Has every holder take an image, at the first multiple of `multiple` from step `least` on. If that
 * step does not come within a moment, the image is 0, and the run will wait there for a while. */
VD_NODISCARD vd_code vd_capture_cluster(vd_holders *holders, int64_t least, int64_t multiple,
                                        vd_capture *capture, vd_error *err);

/* Has every holder write the image, and then mark it whole. The outcome is logged. */
VD_NODISCARD vd_code vd_persist_cluster(vd_holders *holders, const vd_capture *capture,
                                        uint64_t *snapshot, vd_error *err);

#endif
