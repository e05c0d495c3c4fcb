/* The variables and tables of a whole cluster, with the parts of each put together. */
#ifndef VD_MASTER_MONITOR_LISTING_H
#define VD_MASTER_MONITOR_LISTING_H

#include "common/shape.h"
#include "master/monitor/census.h"

typedef struct {
    const char *name, *owner;
    vd_shape shape;     /* A table's first size is the rows that it stores. */
    const char *digest; /* NULL unless it is initialized and was hashed. */
    bool is_initialized;
    uint64_t bytes;
} vd_listed;

typedef struct {
    /* With parts it has no owner, and is initialized only if all are there and are. Its digest is
     * then that of their names and digests. */
    vd_listed whole;
    const char *container, *kind;
    const char *dtype; /* NULL if it is not known yet. */
    VD_VEC(vd_listed) parts;
} vd_listed_variable;

typedef struct {
    const char *task, *reason;
    bool is_stock;
} vd_unlisted_task;

typedef struct {
    VD_VEC(vd_listed_variable) variables; /* By name. */
    VD_VEC(vd_unlisted_task) unlisted;
} vd_listing;

/* The result lives in `arena`, and names from it last as long as the census. */
vd_listing vd_census_variables(const vd_census *census, bool with_digests, int64_t timeout_ms,
                               vd_arena *arena);

#endif
