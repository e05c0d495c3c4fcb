/* The flags that say how a data file is written, for where that cannot be seen. */
#ifndef VD_DEPLOY_TABULAR_DIALECT_H
#define VD_DEPLOY_TABULAR_DIALECT_H

#include "deploy/command.h"

enum { VD_HEADER_UNKNOWN, VD_HEADER_YES, VD_HEADER_NO };

/* Zero leaves a field to be detected. */
typedef struct {
    int header;
    int separator; /* From 1, a position in VD_SEPARATORS. */
    int decimal;   /* A vd_decimal. */
} vd_dialect;

/* Between two that fit a file equally well, the earlier is the less likely to be there by chance.
 */
#define VD_SEPARATORS "\t;,|"

enum { VD_DIALECT_FLAG_COUNT = 3 };

/* Writes VD_DIALECT_FLAG_COUNT rows that parse into `dialect`. */
void vd_dialect_flag_rows(vd_dialect *dialect, vd_flag *rows);

#endif
