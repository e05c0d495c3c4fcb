/* Streams the lines of a user's UTF-8 text file, gzipped or not, whatever its line ends. The file
 * may be a pipe. For one thread. */
#ifndef VD_COMMON_FORMATS_TEXT_LINES_H
#define VD_COMMON_FORMATS_TEXT_LINES_H

#include "common/memory.h"

enum { VD_MAX_LINE = 16 << 20 };

typedef struct vd_lines vd_lines;

/* Borrows `path`. At first only the head of the file, a few MiB, can be read, any number of times.
 */
VD_NODISCARD vd_code vd_lines_open(const char *path, vd_lines **out, vd_error *err);
void vd_lines_free(vd_lines *lines);

/* Back to the first line. After `for_good`, the whole file can be read, once. */
void vd_lines_rewind(vd_lines *lines, bool for_good);

/* Sets *line to the next one, composed (NFC) and without its end, or to NULL after the last. It is
 * valid until the next call, and may be written to. */
VD_NODISCARD vd_code vd_lines_next(vd_lines *lines, char **line, vd_error *err);

/* Of the latest line, from 1. */
int64_t vd_lines_number(const vd_lines *lines);
const char *vd_lines_path(const vd_lines *lines);

/* An INVALID_ARGUMENT that starts "PATH:LINE: ". */
#define vd_fail_at(err, path, line, ...)                                                           \
    (vd_error_set(err, VD_INVALID_ARGUMENT, __VA_ARGS__),                                          \
     vd_error_wrap(err, VD_INVALID_ARGUMENT, "%s:%lld", path, (long long)(line)),                  \
     VD_INVALID_ARGUMENT)

#endif
