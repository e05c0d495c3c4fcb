/* Checks from outside that every worker of a cluster reads the same value of each variable. */
#ifndef VD_MASTER_CHECK_H
#define VD_MASTER_CHECK_H

#include "common/arena.h"

/* What one worker got. Exactly one of the last two is set. */
typedef struct {
    const char *reader;
    const char *digest, *error;
} vd_reading;

typedef struct {
    const char *owner, *container, *name;
    const char *digest; /* The owner's own; NULL if the variable is not initialized. */
    VD_VEC(vd_reading) disagreements;
} vd_checked_variable;

typedef struct {
    size_t reader_count; /* The tasks outside the job ps, or all if there is no such task. */
    VD_VEC(vd_checked_variable) variables;
    VD_VEC(const char *) unreachable; /* One message for each task that could not be checked. */
} vd_check_report;

/* `target` is any task's, and `tls` a folder or NULL. Each call to a task may take `timeout_ms`.
 * The report lives in `arena`. Fails only if the target itself cannot describe its cluster. */
VD_NODISCARD vd_code vd_check_cluster(const char *target, const char *tls, int64_t timeout_ms,
                                      vd_arena *arena, vd_check_report *report, vd_error *err);

#endif
