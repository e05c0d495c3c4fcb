#include "common/ticker.h"

#include "common/latch.h"
#include "common/memory.h"
#include "common/pool.h"

struct vd_ticker {
    vd_job job;
    vd_pool *thread;
    vd_latch stop;
    vd_time period;
    void (*tick)(void *context, vd_time now);
    void *context;
};

static void keep_time(vd_job *job)
{
    vd_ticker *ticker = (vd_ticker *)job;
    while (!vd_latch_wait(&ticker->stop, vd_now() + ticker->period))
        ticker->tick(ticker->context, vd_now());
}

vd_ticker *vd_ticker_start(vd_time period, void (*tick)(void *context, vd_time now), void *context)
{
    vd_ticker *ticker = VD_NEW(vd_ticker);
    *ticker = (vd_ticker){{keep_time}, vd_pool_new(1), VD_CLOSED_LATCH, period, tick, context};
    vd_pool_submit(ticker->thread, &ticker->job);
    return ticker;
}

void vd_ticker_stop(vd_ticker *ticker)
{
    if (!ticker)
        return;
    vd_latch_open(&ticker->stop);
    vd_pool_free(ticker->thread);
    free(ticker);
}
