/* A table of text on standard output, whose columns are as wide as they need to be. */
#ifndef VD_DEPLOY_COLUMNS_H
#define VD_DEPLOY_COLUMNS_H

#include "common/arena.h"

enum { VD_MAX_COLUMNS = 12 };

typedef struct {
    const char *cells[VD_MAX_COLUMNS]; /* Safe to print. The first NULL ends the row. */
} vd_text_row;

typedef VD_VEC(vd_text_row) vd_text_rows;

/* `alignment` has an 'l' or an 'r' for each column. A row's last cell is not padded on its right,
 * and then does not widen its column. */
void vd_print_columns(const vd_text_rows *rows, const char *alignment);

/* Like "512 B" or "1.5 MiB", in `arena`. */
const char *vd_size_text(vd_arena *arena, double bytes);

/* "/job:ps/replica:0/task:1" as "ps:1", printable, in `arena`. */
const char *vd_short_task_name(vd_arena *arena, const char *task);

#endif
