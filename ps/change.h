/* One gradient for one variable or one part of a table, with the rule that applies it. Any thread.
 */
#ifndef VD_PS_CHANGE_H
#define VD_PS_CHANGE_H

#include "ps/tables/table.h"
#include "ps/update.h"

/* Borrows all that it points to, unless it comes from vd_change_keep. */
typedef struct {
    vd_update update;  /* For a table, without variables. */
    vd_table *table;   /* NULL for a variable. */
    double slot_start; /* Of a table's new rows. */
    vd_tensor *gradient;
    vd_tensor *rows; /* Indices or ids, which may repeat. NULL for a dense gradient. */
} vd_change;

/* The variable or table. */
vd_resource *vd_change_target(const vd_change *change);

/* A copy with references of its own, and its end, which accepts NULL. */
vd_change *vd_change_keep(const vd_change *change);
void vd_change_free(vd_change *change);

/* Whether it could be applied, as one of the gradients of `replicas` replicas. */
VD_NODISCARD vd_code vd_change_check(const vd_change *change, int64_t replicas, vd_error *err);

/* Applies checked changes of one target, all dense or all not, as one update with the first one's
 * rule. The gradient is their sum, in order, divided by `replicas`; the rule `add` takes the sum
 * itself. `step` ages a table's rows, and with -1 the table counts its own updates. */
VD_NODISCARD vd_code vd_changes_apply(const vd_change *const *changes, int count, int64_t replicas,
                                      int64_t step, vd_error *err);

#endif
