/* The file operations behind checkpoints. Errors name the file. */
#ifndef VD_COMMON_FORMATS_FILES_H
#define VD_COMMON_FORMATS_FILES_H

#include <stdio.h>

#include "common/arena.h"

/* Reports errno as "Cannot VERB PATH: reason", with the code that TensorFlow gives it. */
vd_code vd_file_error(vd_error *err, const char *verb, const char *path);

#define vd_file_damaged(err, path, why) vd_fail(err, VD_DATA_LOSS, "%s is damaged: %s", path, why)

/* The folder that holds `path`. */
const char *vd_folder_of(vd_arena *arena, const char *path);

/* Also makes the missing folders above it. */
VD_NODISCARD vd_code vd_make_folder(const char *path, vd_error *err);

/* Makes renames in the folder survive a crash. */
VD_NODISCARD vd_code vd_sync_folder(const char *path, vd_error *err);

/* The names in a folder, in no order and without "." and "..". They live in `arena`. */
typedef VD_VEC(const char *) vd_file_names;
VD_NODISCARD vd_code vd_list_folder(vd_arena *arena, const char *path, vd_file_names *names,
                                    vd_error *err);

/* Removes the files of a folder that `matches` accepts, or all if it is NULL, as far as it can. */
void vd_remove_files(const char *folder, bool (*matches)(const char *name, const void *context),
                     const void *context);

/* A regular file, open for reading. It borrows `path`, and the caller closes `fd`. */
typedef struct {
    const char *path;
    int fd;
    uint64_t size;
} vd_input_file;

VD_NODISCARD vd_code vd_input_file_open(const char *path, vd_input_file *file, vd_error *err);

/* Both give DATA_LOSS if the file ends too soon. */
VD_NODISCARD vd_code vd_input_file_check(const vd_input_file *file, uint64_t offset, uint64_t size,
                                         vd_error *err);
VD_NODISCARD vd_code vd_input_file_read(const vd_input_file *file, uint64_t offset, void *to,
                                        size_t size, vd_error *err);

/* The same, and extends the CRC-32C `*crc` by the bytes. */
VD_NODISCARD vd_code vd_input_file_read_summed(const vd_input_file *file, uint64_t offset, void *to,
                                               size_t size, uint32_t *crc, vd_error *err);

/* A file written under a temporary name, for the caller to rename or remove. */
typedef struct {
    const char *path;
    FILE *stream;
    uint64_t size;
    int failure; /* The first errno. */
    char *block; /* Gathers the bytes, if they bypass the cache. */
} vd_draft;

/* The name starts with `final_path`, and lives in `arena`. */
VD_NODISCARD vd_code vd_draft_open(vd_arena *arena, const char *final_path, vd_draft *draft,
                                   vd_error *err);

/* Optional, before the first write: sends the bytes to the disk without the kernel's cache, where
 * the file system can. That takes a fraction of the CPU time, but each write waits for the disk. */
void vd_draft_bypass_cache(vd_draft *draft);

void vd_draft_write(vd_draft *draft, const void *data, size_t size);

/* The same, and extends the CRC-32C `crc` by the bytes. */
uint32_t vd_draft_write_summed(vd_draft *draft, uint32_t crc, const void *data, size_t size);

/* Reports a write that has failed, so that a long job can stop early. */
VD_NODISCARD vd_code vd_draft_check(const vd_draft *draft, vd_error *err);

/* Removes the file, unless the draft has been closed or never opened. */
void vd_draft_abandon(vd_draft *draft);

/* Brings the bytes to the disk. If that or any write failed, the file is removed. */
VD_NODISCARD vd_code vd_draft_close(vd_draft *draft, vd_error *err);

#endif
