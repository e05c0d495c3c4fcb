/* Applies a rule to a variable and its slots, atomically: a reader sees all of an update or none,
 * and one that fails changes nothing. Any thread. */
#ifndef VD_PS_UPDATE_H
#define VD_PS_UPDATE_H

#include "common/pool.h"
#include "ps/rules.h"
#include "ps/var.h"

/* Borrows all that it points to. */
typedef struct {
    const vd_rule *rule;
    vd_hyper hyper;
    vd_var *vars[1 + VD_MAX_SLOTS]; /* The variable, then the rule's slots. */

    vd_var *average; /* Optional: moved toward the variable's new value. */
    double decay;
    int64_t divisor; /* Of the sum of dense gradients. 0 for their number. */

    const char *device; /* For messages. */
    vd_pool *pool;
    vd_buffers *buffers;
} vd_update;

/* Whether the gradient would be accepted, with `indices` (or NULL) as in vd_update_rows. */
VD_NODISCARD vd_code vd_update_check(const vd_update *update, const vd_tensor *gradient,
                                     const vd_tensor *indices, vd_error *err);

/* Applies the mean of one or more gradients, which are added in their order. */
VD_NODISCARD vd_code vd_update_dense(const vd_update *update, vd_tensor *const *gradients,
                                     int count, vd_error *err);

/* Applies row i of `gradient` to row indices[i], in order. `indices` is int32 or int64. */
VD_NODISCARD vd_code vd_update_rows(const vd_update *update, const vd_tensor *gradient,
                                    const vd_tensor *indices, vd_error *err);

#endif
