#include "common/clock.h"

#include <uv.h>

vd_time vd_now(void)
{
    return (vd_time)uv_hrtime();
}

vd_time vd_deadline_in(int64_t milliseconds)
{
    if (milliseconds <= 0 || milliseconds > VD_NEVER / 2 / VD_MILLISECOND)
        return VD_NEVER;
    return vd_now() + milliseconds * VD_MILLISECOND;
}

bool vd_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex, vd_time deadline)
{
    if (deadline == VD_NEVER)
        return pthread_cond_wait(condition, mutex) == 0;
    struct timespec moment = {deadline / VD_SECOND, deadline % VD_SECOND};
    return pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &moment) == 0;
}
