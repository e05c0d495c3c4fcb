/* A callback can keep the I/O thread for long: a cheap kernel may need the lock of a variable that
 * a large update holds. The task is alive all the same, so meanwhile the watching thread takes the
 * queue's events, runs the urgent ones, and leaves the others for the I/O thread, in order. */
#include "common/rpc/runtime.h"

static const vd_time visit = 10 * VD_MILLISECOND;

grpc_event vd_rpc_next_event(vd_rpc *rpc, gpr_timespec deadline)
{
    vd_watcher *w = &rpc->watcher;
    pthread_mutex_lock(&w->polling);
    if (w->next_set_aside == w->set_aside.count)
        w->next_set_aside = w->set_aside.count = 0;
    grpc_event next = w->set_aside.count ? w->set_aside.items[w->next_set_aside++]
                                         : grpc_completion_queue_next(rpc->queue, deadline, NULL);
    w->events_taken++;
    pthread_mutex_unlock(&w->polling);
    return next;
}

static void take_events(vd_rpc *rpc)
{
    for (vd_time end = vd_now() + visit; vd_now() < end;) {
        grpc_event next = grpc_completion_queue_next(rpc->queue, vd_time_to_grpc(end), NULL);
        if (next.type != GRPC_OP_COMPLETE)
            return;
        atomic_load(&rpc->inside); /* As in vd_rpc_run_event. */
        if (((const vd_event *)next.tag)->is_urgent)
            vd_rpc_run_event(rpc, next);
        else
            VD_PUSH(&rpc->watcher.set_aside, next);
    }
}

bool vd_rpc_stand_in(vd_rpc *rpc)
{
    vd_watcher *w = &rpc->watcher;
    if (pthread_mutex_trylock(&w->polling) != 0)
        return true;
    /* Behind a backlog, a health check would wait as long as behind one callback. */
    bool attends = w->events_taken != w->events_noted && w->next_set_aside == w->set_aside.count;
    w->events_noted = w->events_taken;
    if (!attends && w->answers_checks)
        take_events(rpc);
    pthread_mutex_unlock(&w->polling);
    return attends;
}
