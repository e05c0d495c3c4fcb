/* Images as checkpoints in TensorFlow's format. A part of a variable is saved as a slice of its
 * whole, and a part of a table as one tensor for each column, "NAME/part_K/COLUMN". Notes are left
 * out. Any thread; all calls block on the disk.
 *
 * To save, each task writes a shard into a scratch folder beside the prefix, on a file system that
 * they share. Then one of them merges the shards, which alone touches the prefix. If any of this
 * fails, the caller abandons the save. */
#ifndef VD_PS_STORAGE_CHECKPOINT_H
#define VD_PS_STORAGE_CHECKPOINT_H

#include "common/buffers.h"
#include "common/file_root.h"
#include "ps/storage/image.h"

typedef struct {
    const vd_file_root *files; /* Every function confines `prefix` to it. */
    const char *prefix;
    uint64_t id; /* Random, and the same on all tasks. It names the scratch folder. */
} vd_save;

/* The scratch folder's path. */
const char *vd_save_folder(vd_arena *arena, const char *prefix, uint64_t id);

/* Where a shard goes, for one who writes it with a vd_bundle_writer. */
VD_NODISCARD vd_code vd_save_shard_prefix(const vd_save *save, vd_arena *arena, int shard,
                                          const char **out, vd_error *err);

/* `shard` is in [0, shards) of the merge. An image with nothing in it still makes a shard. */
VD_NODISCARD vd_code vd_save_write(const vd_save *save, int shard, const vd_image *image,
                                   vd_error *err);

/* Refuses shards that lack a part of some variable or table. Removes the scratch folder, whether
 * it succeeds or not. */
VD_NODISCARD vd_code vd_save_merge(const vd_save *save, int shards, vd_error *err);

/* Removes the scratch folder, with what it holds. */
void vd_save_abandon(const vd_save *save);

/* Reads and verifies the saved values of all initialized variables and tables of `store`, for
 * vd_image_assign, and changes nothing. It does not matter how many tasks saved them. One that the
 * checkpoint lacks is NOT_FOUND, except for a variable whose name `may_lack` (or NULL) accepts. */
VD_NODISCARD vd_code vd_checkpoint_load(const vd_file_root *files, const char *prefix,
                                        vd_store *store, bool (*may_lack)(const char *name),
                                        vd_buffers *buffers, vd_image **out, vd_error *err);

#endif
