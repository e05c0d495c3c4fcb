/* Reads a user's input file, gzipped or not: into memory, or as a stream. */
#ifndef VD_COMMON_FORMATS_DATA_FILE_H
#define VD_COMMON_FORMATS_DATA_FILE_H

#include <stddef.h>
#include <stdint.h>
#include <zlib.h>

#include "common/error.h"

typedef struct {
    uint8_t *bytes; /* The caller frees them. */
    size_t size;
} vd_data_file;

/* Stops after `limit` bytes of content, and allocates no more than the file turns out to need.
 * Errors name the file, and leave *out untouched. */
VD_NODISCARD vd_code vd_data_file_read(const char *path, size_t limit, vd_data_file *out,
                                       vd_error *err);

/* The caller ends the stream with gzclose. */
VD_NODISCARD vd_code vd_data_stream_open(const char *path, gzFile *out, vd_error *err);

/* Whether all reads of it so far went well. */
VD_NODISCARD vd_code vd_data_stream_check(gzFile stream, const char *path, vd_error *err);

#endif
