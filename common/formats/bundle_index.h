/* The index of a bundle, which its reader and its writer share. */
#ifndef VD_COMMON_FORMATS_BUNDLE_INDEX_H
#define VD_COMMON_FORMATS_BUNDLE_INDEX_H

#include "common/formats/bundle.h"

typedef Tensorflow__BundleEntryProto vd_bundle_entry;

/* Everything lives in the arena. An entry's shape is valid, and its shard exists. */
struct vd_bundle {
    vd_object base;
    vd_arena *arena;
    const char *prefix, *index_path;
    int shards;
    VD_VEC(vd_table_row) rows; /* Each is a vd_bundle_entry, in order of key. */
    VD_VEC(const char *) names;
};

enum { VD_MAX_SHARDS = 99999 };

const char *vd_bundle_index_path(vd_arena *arena, const char *prefix);
const char *vd_bundle_data_path(vd_arena *arena, const char *prefix, int shard, int shards);

/* A string tensor is stored as its lengths, their checksum, and its bytes. Checksums see a length
 * as a fixed-width number, not as the varint that is stored. */
uint32_t vd_bundle_crc_length(uint32_t crc, uint64_t length);

/* Puts a checkpoint in place: renames the `data` files, which are on the disk already, and writes
 * an index of `rows`, in any order. */
VD_NODISCARD vd_code vd_bundle_publish(vd_arena *arena, const char *prefix, const char *const *data,
                                       int shards, const vd_table_row *rows, size_t count,
                                       vd_error *err);

#endif
