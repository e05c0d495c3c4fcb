/* The names of a task's snapshot files, which are all the record that its folder keeps:
 * "ID-step-STEP-epoch-EPOCH" and then ".written", ".whole" or ".damaged". So each change of state
 * is one rename. */
#ifndef VD_PS_STORAGE_SNAPSHOT_NAMES_H
#define VD_PS_STORAGE_SNAPSHOT_NAMES_H

#include "common/arena.h"
#include "ps/storage/snapshots.h"

const char *vd_snapshot_folder(vd_arena *arena, const char *state_dir, const char *job, int index);
const char *vd_snapshot_path(vd_arena *arena, const char *folder, const vd_snapshot *snapshot);
const char *vd_snapshot_damaged_path(vd_arena *arena, const char *folder,
                                     const vd_snapshot *snapshot);

/* All in an arena. Files that varden did not name are in none of the lists. */
typedef struct {
    VD_VEC(vd_snapshot) parts;            /* Newest first. */
    VD_VEC(const char *) drafts, damaged; /* Paths. */
} vd_snapshot_listing;

VD_NODISCARD vd_code vd_snapshot_scan(vd_arena *arena, const char *folder,
                                      vd_snapshot_listing *listing, vd_error *err);

/* NULL if it is not listed. */
const vd_snapshot *vd_snapshot_find(const vd_snapshot_listing *listing, uint64_t id);

/* Reads a listed part, as vd_snapshots_load does, but needs no lock on the folder. */
VD_NODISCARD vd_code vd_snapshot_load(const char *folder, const vd_snapshot_owner *owner,
                                      const vd_snapshot *snapshot, vd_buffers *buffers,
                                      vd_image **out, vd_error *err);

/* Reads only its header, and fails as loading it would for what that says. */
VD_NODISCARD vd_code vd_snapshot_check_label(const char *folder, const vd_snapshot_owner *owner,
                                             const vd_snapshot *snapshot, vd_error *err);

#endif
