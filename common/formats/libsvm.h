/* The lines of a libsvm file: "LABEL INDEX:VALUE INDEX:VALUE # comment". */
#ifndef VD_COMMON_FORMATS_LIBSVM_H
#define VD_COMMON_FORMATS_LIBSVM_H

#include "common/formats/text_lines.h"

typedef struct {
    int64_t index;
    double value; /* NaN if it is missing. */
} vd_libsvm_entry;

/* Starts zeroed, and its owner frees entries.items. */
typedef struct {
    int64_t line;      /* 0 after the last row. */
    const char *label; /* "" if the line starts with an entry. Valid until `lines` moves on. */
    VD_VEC(vd_libsvm_entry) entries; /* By index. */
} vd_libsvm_row;

/* Skips blank lines and comments. */
VD_NODISCARD vd_code vd_libsvm_next(vd_lines *lines, vd_libsvm_row *row, vd_error *err);

#endif
