/* Checkpoints in TensorFlow's bundle format: PREFIX.index, a sorted table that describes each
 * tensor, and PREFIX.data-SHARD-of-SHARDS, their bytes.
 *
 * Whatever becomes of a writer, the prefix names a whole checkpoint: the new one, or the one that
 * was there before, if any. A damaged or truncated file is DATA_LOSS, and the error names it. */
#ifndef VD_COMMON_FORMATS_BUNDLE_H
#define VD_COMMON_FORMATS_BUNDLE_H

#include "common/formats/bundle_slice.h"

typedef struct {
    const char *name;
    const vd_tensor *tensor;
    const vd_bundle_slice *slice; /* Which part of the named tensor this is, or NULL for all. */
} vd_bundle_item;

/* Writes one shard, and makes its folder if need be. */
VD_NODISCARD vd_code vd_bundle_write(const char *prefix, const vd_bundle_item *items, size_t count,
                                     vd_error *err);

/* Moves the shards of the checkpoints `parts` under `prefix`, with one index. */
VD_NODISCARD vd_code vd_bundle_merge(const char *const *parts, size_t count, const char *prefix,
                                     vd_error *err);

/* Whether the prefix has an index. */
bool vd_bundle_exists(const char *prefix);

/* A checkpoint's index. Reference-counted and immutable, so any thread may read through it. */
typedef struct vd_bundle vd_bundle;

VD_NODISCARD vd_code vd_bundle_open(const char *prefix, vd_bundle **out, vd_error *err);

typedef struct {
    const char *name; /* The bundle's. */
    vd_dtype dtype;   /* Perhaps one that varden lacks. */
    vd_shape shape;
    size_t slices; /* 0 for a tensor that was saved whole. */
} vd_bundle_info;

/* The names of the tensors, in order. */
size_t vd_bundle_names(const vd_bundle *bundle, const char *const **names);

/* Both give NOT_FOUND for a name that the checkpoint lacks. */
VD_NODISCARD vd_code vd_bundle_describe(const vd_bundle *bundle, const char *name,
                                        vd_bundle_info *info, vd_error *err);

/* Reads `slice`, or with NULL the whole tensor, however it was cut when saved. Every byte has
 * passed its checksum before *out is set. */
VD_NODISCARD vd_code vd_bundle_read(const vd_bundle *bundle, vd_buffers *buffers, const char *name,
                                    const vd_bundle_slice *slice, vd_tensor **out, vd_error *err);

#endif
