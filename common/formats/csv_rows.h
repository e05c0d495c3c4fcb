/* Streams the rows of a CSV or TSV file. For one thread. */
#ifndef VD_COMMON_FORMATS_CSV_ROWS_H
#define VD_COMMON_FORMATS_CSV_ROWS_H

#include "common/formats/text_lines.h"

enum { VD_MAX_COLUMNS = 1 << 14 };

typedef struct {
    int64_t line; /* Where it starts. */
    size_t count;
    const char **cells; /* Without quotes, or spaces around them. */
} vd_row;

typedef struct vd_csv vd_csv;

/* Borrows `lines`. */
vd_csv *vd_csv_new(vd_lines *lines, char separator);
void vd_csv_free(vd_csv *csv);

/* The next row that has something in it, valid until the next call. After the last its count is 0.
 */
VD_NODISCARD vd_code vd_csv_next(vd_csv *csv, vd_row *row, vd_error *err);

#endif
