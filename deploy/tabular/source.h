/* A user's CSV, TSV or libsvm file. Opening it looks at its first rows to learn how it is written;
 * it is then read once, from start to end. For one thread. */
#ifndef VD_DEPLOY_TABULAR_SOURCE_H
#define VD_DEPLOY_TABULAR_SOURCE_H

#include "common/arena.h"
#include "common/formats/cells.h"
#include "common/formats/csv_rows.h"
#include "common/formats/libsvm.h"
#include "deploy/tabular/dialect.h"

typedef VD_VEC(vd_row) vd_rows;

/* Starts zeroed, and ends with vd_source_end whether or not a call failed. */
typedef struct {
    const char *path;
    bool is_libsvm;
    vd_libsvm_row sparse; /* The latest row of a libsvm file. */

    /* The rest is for CSV and TSV. */
    vd_decimal decimal;
    vd_rows sample;       /* The first rows. There is at least one. */
    size_t first_full;    /* The first of them that is unlike a title. */
    const vd_row *header; /* One of them, or NULL. */
    size_t width;
    vd_row row; /* The latest. */

    vd_arena *arena;
    vd_lines *lines;
    vd_csv *csv;
    int64_t first_line;
} vd_source;

/* Borrows `path`. */
VD_NODISCARD vd_code vd_source_open(vd_source *source, const char *path, const vd_dialect *dialect,
                                    vd_error *err);
void vd_source_end(vd_source *source);

/* For CSV and TSV, before any row is read: says which row of the sample is the header, or with NULL
 * that none is. Whatever stands above a header is skipped; with none, only lines of one phrase. */
void vd_source_set_header(vd_source *source, const vd_row *header);

/* Moves to the next row, or clears *more. A ragged row is an error. */
VD_NODISCARD vd_code vd_source_next(vd_source *source, bool *more, vd_error *err);

/* Of the latest row. */
int64_t vd_source_line(const vd_source *source);

#endif
