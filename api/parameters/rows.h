/* Between the caller's ids, which come in any order and may repeat or be pooled, and those that
 * travel: distinct, and sorted by part and id. Sums are taken in the caller's order, so results do
 * not depend on the number of servers. */
#ifndef VD_API_PARAMETERS_ROWS_H
#define VD_API_PARAMETERS_ROWS_H

#include "api/varden.h"
#include "ps/parameters/outline.h"

typedef struct vd_row_plan {
    int64_t *ids; /* Those that travel. */
    size_t count;
    size_t *part_ends; /* Where each part's ids end. */
    char **rows;       /* Where the row of each is read from, or received into. */

    /* The rest is for the functions below. */
    varden_item item;
    vd_dtype dtype;
    size_t row_bytes;
    uint32_t *positions;  /* The caller's, sorted as their ids travel, and then in order. */
    uint32_t *starts;     /* Where each id's positions start, and last where they end. */
    uint32_t *travels_as; /* For a pooled pull: by position, the index of its id. */
    char *scratch;        /* Rows that are not the caller's lie in here. */
    size_t scratch_bytes;
} vd_row_plan;

typedef enum { VD_ROWS_PULLED, VD_ROWS_SUMMED, VD_ROWS_LAST_COUNTS } vd_row_use;

/* The caller has checked the item's size. The plan is in `arena`, and keeps none of its arrays. */
VD_NODISCARD vd_code vd_row_plan_new(vd_arena *arena, const vd_outline *outline,
                                     const varden_item *item, vd_row_use use, vd_row_plan **out,
                                     vd_error *err);

/* Once a pull's rows have been received: fills in the repeats, or pools the bags. */
void vd_row_plan_spread(const vd_row_plan *plan);

#endif
