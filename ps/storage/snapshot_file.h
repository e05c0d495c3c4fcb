/* One task's part of a snapshot, as a file. Numbers are little-endian.
 *
 *   "vdsnap\r\n", the version (32 bits), a checksum
 *   records: a length (64 bits), a checksum, that many bytes, a checksum
 *
 * A checksum is the masked CRC-32C of all that precedes it in the file, other checksums aside, so
 * records can be neither changed nor moved. The first record is a SnapshotFileHeader, which counts
 * the items that follow (proto/varden/snapshot.proto). Nothing comes after the last. */
#ifndef VD_PS_STORAGE_SNAPSHOT_FILE_H
#define VD_PS_STORAGE_SNAPSHOT_FILE_H

#include "common/formats/files.h"
#include "ps/storage/snapshots.h"

/* The caller closes or abandons the draft. */
VD_NODISCARD vd_code vd_snapshot_file_write(vd_draft *draft, const vd_snapshot_owner *owner,
                                            const vd_snapshot *snapshot, const vd_image *image,
                                            vd_error *err);

typedef struct {
    vd_snapshot_owner owner;
    vd_snapshot snapshot; /* The file does not say whether it is whole. */
} vd_snapshot_label;

/* Reads just the header. The job's name lives in `arena`. */
VD_NODISCARD vd_code vd_snapshot_file_label(vd_arena *arena, const char *path,
                                            vd_snapshot_label *label, vd_error *err);

/* Reads and verifies all of it. */
VD_NODISCARD vd_code vd_snapshot_file_read(const char *path, vd_buffers *buffers, vd_image **out,
                                           vd_error *err);

#endif
