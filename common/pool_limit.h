/* For a pool whose jobs may wait. */
#ifndef VD_COMMON_POOL_LIMIT_H
#define VD_COMMON_POOL_LIMIT_H

#include "common/pool.h"

/* Raises its limit to `max_threads`, if that is more, and starts a job that is queued. */
void vd_pool_widen(vd_pool *pool, int max_threads);

#endif
