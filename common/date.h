#ifndef VD_COMMON_DATE_H
#define VD_COMMON_DATE_H

#include <time.h>

#include "common/clock.h"

/* The time since 1970. It may jump, so it is for labels and never for spans. */
static inline vd_time vd_date(void)
{
    struct timespec date;
    clock_gettime(CLOCK_REALTIME, &date);
    return date.tv_sec * VD_SECOND + date.tv_nsec;
}

#endif
