/* What the text of a table's cell stands for. */
#ifndef VD_COMMON_FORMATS_CELLS_H
#define VD_COMMON_FORMATS_CELLS_H

#include <stdbool.h>

/* The decimal mark. Where it is unknown a point is one, and "1,234" is no number. */
typedef enum { VD_DECIMAL_UNKNOWN, VD_DECIMAL_POINT, VD_DECIMAL_COMMA } vd_decimal;

/* Digits with a sign, a point and an exponent, and nothing else. The value is within ±1e100, so
 * sums of squares stay finite. */
bool vd_cell_plain_number(const char *cell, double *value);

/* The same, or a number as spreadsheets show one: 1,234.5  $12  12%  (3.5)  −3.5 */
bool vd_cell_number(const char *cell, vd_decimal decimal, double *value);

/* Nothing, "?", "NA" and the like. */
bool vd_cell_is_missing(const char *cell);

/* Those, and what could be a word but says "no value" among numbers: "none", "-", "#DIV/0!". */
bool vd_cell_is_missing_number(const char *cell);

#endif
