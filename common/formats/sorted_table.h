/* The LevelDB-style table that indexes a checkpoint: checksummed blocks of entries, an empty
 * metaindex block, an index block that locates the data blocks, and a footer. */
#ifndef VD_COMMON_FORMATS_SORTED_TABLE_H
#define VD_COMMON_FORMATS_SORTED_TABLE_H

#include <protobuf-c/protobuf-c.h>

#include "common/formats/files.h"

typedef ProtobufCBinaryData vd_bytes;

/* Bytewise, as memcmp; a prefix comes first. */
int vd_bytes_compare(vd_bytes a, vd_bytes b);

typedef struct {
    vd_bytes key;
    const void *message; /* A protobuf-c message. */
} vd_table_row;

/* The keys must rise strictly. */
void vd_table_write(vd_draft *file, const vd_table_row *rows, size_t count);

/* Checks every byte, and calls `visit` for each entry in order of key. Keys live in `arena` and are
 * followed by a NUL; a value lasts only for the call. */
typedef vd_code vd_table_visitor(void *context, vd_bytes key, vd_bytes value, vd_error *err);
VD_NODISCARD vd_code vd_table_read(const char *path, vd_arena *arena, vd_table_visitor *visit,
                                   void *context, vd_error *err);

#endif
