/* A thread that calls a function at a steady rate, for deadlines and housekeeping. */
#ifndef VD_COMMON_TICKER_H
#define VD_COMMON_TICKER_H

#include "common/clock.h"

typedef struct vd_ticker vd_ticker;

vd_ticker *vd_ticker_start(vd_time period, void (*tick)(void *context, vd_time now), void *context);

/* Waits for a tick in progress. Accepts NULL. */
void vd_ticker_stop(vd_ticker *ticker);

#endif
