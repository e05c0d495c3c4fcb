/* The folder in which one ps keeps its parts of the cluster's snapshots: STATE_DIR/JOB-INDEX/.
 *
 * A part is first written, which makes it durable. Once every ps has written its own, the
 * coordinator has them marked whole. A mark on any one task therefore vouches for the part of that
 * id on all tasks, marked or not.
 *
 * Any thread. All calls block on the disk, but a write or a load does not hold up the others. */
#ifndef VD_PS_STORAGE_SNAPSHOTS_H
#define VD_PS_STORAGE_SNAPSHOTS_H

#include <stdint.h>

#include "common/buffers.h"
#include "common/error.h"
#include "ps/storage/image.h"

/* Whose snapshots they are. Those of another owner are FAILED_PRECONDITION, saying what differs. */
typedef struct {
    const char *job;
    int index;
    int tasks; /* How many the ps job has. */
    uint64_t seed;
} vd_snapshot_owner;

typedef struct {
    uint64_t id; /* Chosen by the coordinator, and increasing. */
    int64_t step;
    uint64_t epoch;
    bool whole;
} vd_snapshot;

typedef struct vd_snapshots vd_snapshots;

/* Makes the folder if need be, locks it until vd_snapshots_close, and removes what unfinished
 * writes left. Waits two seconds for a dying holder of the lock, and is then UNAVAILABLE. */
VD_NODISCARD vd_code vd_snapshots_open(const char *state_dir, const vd_snapshot_owner *owner,
                                       vd_snapshots **out, vd_error *err);
void vd_snapshots_close(vd_snapshots *folder); /* Accepts NULL. */

/* The durable parts, newest first, in an array that the caller frees. It reads only names, so a
 * damaged part is listed until it is set aside. */
VD_NODISCARD vd_code vd_snapshots_list(vd_snapshots *folder, vd_snapshot **out, size_t *count,
                                       vd_error *err);

/* Writes a part, not yet whole whatever `snapshot` says. An id that is listed already is
 * ALREADY_EXISTS. Failing leaves the folder as it was. */
VD_NODISCARD vd_code vd_snapshots_write(vd_snapshots *folder, const vd_snapshot *snapshot,
                                        const vd_image *image, vd_error *err);

/* Marks a part whole, if it is not yet. Then removes all that is older, except the newest whole one
 * before it. */
VD_NODISCARD vd_code vd_snapshots_mark_whole(vd_snapshots *folder, uint64_t id, vd_error *err);

/* Removes a part that will never be whole, because another task failed to write its own. One that
 * is absent or marked whole is left alone. */
void vd_snapshots_discard(vd_snapshots *folder, uint64_t id);

/* Reads a part and verifies every byte, for vd_image_install. Damage is DATA_LOSS, naming the file,
 * and an id that is not listed is NOT_FOUND. `buffers` may be NULL. */
VD_NODISCARD vd_code vd_snapshots_load(vd_snapshots *folder, uint64_t id, vd_buffers *buffers,
                                       vd_image **out, vd_error *err);

/* Takes a part out of the list, so that it is not one of the two that are kept. For a snapshot that
 * is damaged on any task, call it on all. The file stays for inspection, until the next is set
 * aside. An id that is not listed is left alone. */
VD_NODISCARD vd_code vd_snapshots_set_aside(vd_snapshots *folder, uint64_t id, vd_error *err);

#endif
