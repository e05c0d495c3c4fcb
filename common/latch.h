/* A one-time event that one thread opens and another waits for. Once a wait has succeeded, the
 * opener no longer touches the latch, so it may live on the waiter's stack. */
#ifndef VD_COMMON_LATCH_H
#define VD_COMMON_LATCH_H

#include <sched.h>
#include <stdatomic.h>

#include "common/clock.h"

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t opened;
    atomic_bool is_open;
} vd_latch;

#define VD_CLOSED_LATCH ((vd_latch){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false})

static inline void vd_latch_open(vd_latch *latch)
{
    pthread_mutex_lock(&latch->mutex);
    latch->is_open = true;
    pthread_cond_broadcast(&latch->opened);
    pthread_mutex_unlock(&latch->mutex);
}

/* False if the deadline came first. */
static inline bool vd_latch_wait(vd_latch *latch, vd_time deadline)
{
    pthread_mutex_lock(&latch->mutex);
    while (!latch->is_open && vd_wait_until(&latch->opened, &latch->mutex, deadline))
        continue;
    bool is_open = latch->is_open;
    pthread_mutex_unlock(&latch->mutex);
    return is_open;
}

/* Waits without sleeping until `awake_until`, and then as long as it takes. Waking a thread whose
 * core has gone idle costs tens of microseconds, which matters to a very short wait. */
static inline void vd_latch_watch(vd_latch *latch, vd_time awake_until)
{
    while (!latch->is_open && vd_now() < awake_until)
        sched_yield();
    vd_latch_wait(latch, VD_NEVER);
}

#endif
