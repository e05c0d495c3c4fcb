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

/* Whether `name` is that of a file of the checkpoint whose prefix, in the same folder, is `stem`.
 */
bool vd_is_bundle_file(const char *name, const char *stem);

/* Writes one shard, and makes its folder if need be. */
VD_NODISCARD vd_code vd_bundle_write(const char *prefix, const vd_bundle_item *items, size_t count,
                                     vd_error *err);

/* The same, a tensor or a chunk at a time. One thread at a time. After a failure it can only be
 * freed. */
typedef struct vd_bundle_writer vd_bundle_writer;

VD_NODISCARD vd_code vd_bundle_writer_new(const char *prefix, vd_bundle_writer **out,
                                          vd_error *err);

/* Leaves no file behind unless it has committed. Accepts NULL. */
void vd_bundle_writer_free(vd_bundle_writer *writer);

VD_NODISCARD vd_code vd_bundle_add(vd_bundle_writer *writer, const vd_bundle_item *item,
                                   vd_error *err);

/* Starts a tensor of a plain type, or with `slice` a part of one. All its bytes are appended before
 * the next one starts. */
VD_NODISCARD vd_code vd_bundle_begin(vd_bundle_writer *writer, const char *name, vd_dtype dtype,
                                     const vd_shape *shape, const vd_bundle_slice *slice,
                                     vd_error *err);
VD_NODISCARD vd_code vd_bundle_append(vd_bundle_writer *writer, const void *bytes, size_t size,
                                      vd_error *err);

VD_NODISCARD vd_code vd_bundle_commit(vd_bundle_writer *writer, vd_error *err);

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

/* How many elements the slices that are listed for a tensor add up to. */
int64_t vd_bundle_stored_elements(const vd_bundle *bundle, const char *name);

/* Reads `slice`, or with NULL the whole tensor, however it was cut when saved. Every byte has
 * passed its checksum before *out is set. */
VD_NODISCARD vd_code vd_bundle_read(const vd_bundle *bundle, vd_buffers *buffers, const char *name,
                                    const vd_bundle_slice *slice, vd_tensor **out, vd_error *err);

/* Reads several slices of one tensor, in one pass over what they need. Beside the results it holds
 * only a chunk, except for strings. On failure it sets none of `out`. */
VD_NODISCARD vd_code vd_bundle_read_slices(const vd_bundle *bundle, vd_buffers *buffers,
                                           const char *name, const vd_bundle_slice *slices,
                                           size_t count, vd_tensor **out, vd_error *err);

/* The bytes of a plain tensor that was saved whole, from first to last. Reference-counted, and for
 * one thread at a time. */
typedef struct vd_bundle_cursor vd_bundle_cursor;

VD_NODISCARD vd_code vd_bundle_cursor_new(const vd_bundle *bundle, const char *name,
                                          vd_bundle_cursor **out, vd_error *err);

/* The read that reaches the end checks the checksum: until then nothing that was read is sure. */
VD_NODISCARD vd_code vd_bundle_cursor_read(vd_bundle_cursor *cursor, void *to, size_t size,
                                           vd_error *err);

#endif
