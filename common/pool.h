/* Threads that run jobs. They start on demand, and flush denormals to zero. */
#ifndef VD_COMMON_POOL_H
#define VD_COMMON_POOL_H

#include <stdbool.h>
#include <stdint.h>

typedef struct vd_pool vd_pool;

/* Embedded in the submitter's own struct. The pool does not touch it once `run` is called. */
typedef struct vd_job {
    void (*run)(struct vd_job *job);
    struct vd_job *next;
} vd_job;

vd_pool *vd_pool_new(int max_threads);

/* Waits for every job, those that jobs submit included. No other thread may still be inside a
 * call on the pool. Accepts NULL. */
void vd_pool_free(vd_pool *pool);

void vd_pool_submit(vd_pool *pool, vd_job *job);

/* Raises its limit to `max_threads`, if that is more, and starts a job that is queued. */
void vd_pool_widen(vd_pool *pool, int max_threads);

/* Whether jobs are queued for lack of a free thread. */
bool vd_pool_is_behind(vd_pool *pool);

/* Calls body(context, begin, end) for [0, grain), [grain, 2 grain), ... up to `count`, on the
 * calling thread and any idle ones, and returns when all are done. The pieces never depend on the
 * number of threads, so neither do results. A piece should be worth 50 us or more: waking a
 * thread costs about that. With a NULL pool the caller runs them all. */
void vd_parallel_for(vd_pool *pool, int64_t count, int64_t grain,
                     void (*body)(void *context, int64_t begin, int64_t end), void *context);

#endif
