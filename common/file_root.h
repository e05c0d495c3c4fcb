/* The files that a peer may name. Every path that comes from one passes through here. Any thread.
 *
 * A path is checked and then used, so this does not hold against a local process that swaps a
 * folder for a link in between. No request can make a symbolic link. */
#ifndef VD_COMMON_FILE_ROOT_H
#define VD_COMMON_FILE_ROOT_H

#include "common/arena.h"

/* Zeroed, or a NULL pointer, allows every file. */
typedef struct {
    char *folder; /* With no link in it. Its owner frees it. */
    bool refuses_all;
} vd_file_root;

/* `folder` must exist. */
VD_NODISCARD vd_code vd_file_root_init(vd_file_root *root, const char *folder, vd_error *err);

/* Sets `*local` to the path to open, which is in `arena` or part of `path`, or fails with
 * PERMISSION_DENIED. The file need not exist. Under a root, a relative path starts there.
 * "file://" is dropped, and any other scheme is UNIMPLEMENTED. */
VD_NODISCARD vd_code vd_confine_path(const vd_file_root *root, vd_arena *arena, const char *path,
                                     const char **local, vd_error *err);

/* The same for a checkpoint: its folder, PREFIX.index and every PREFIX.data-*. */
VD_NODISCARD vd_code vd_confine_prefix(const vd_file_root *root, vd_arena *arena,
                                       const char *prefix, const char **local, vd_error *err);

typedef VD_VEC(const char *) vd_paths;

/* Adds the files that match a shell pattern, in `arena`. No folder outside the root is listed. */
VD_NODISCARD vd_code vd_confined_matches(const vd_file_root *root, vd_arena *arena,
                                         const char *pattern, vd_paths *matches, vd_error *err);

#endif
