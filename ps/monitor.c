#include "ps/monitor.h"

#include "common/latch.h"

void vd_monitor_init(vd_monitor *monitor, const vd_class *class, const vd_monitor_hooks *hooks,
                     const char *container, const char *name)
{
    vd_resource_init(&monitor->resource, class, container, name);
    pthread_mutex_init(&monitor->mutex, NULL);
    monitor->hooks = hooks;
}

void vd_monitor_finish(vd_monitor *monitor)
{
    pthread_mutex_destroy(&monitor->mutex);
    vd_resource_finish(&monitor->resource);
}

void vd_monitor_enter(vd_monitor *monitor)
{
    vd_ref(monitor);
    pthread_mutex_lock(&monitor->mutex);
}

void vd_monitor_leave(vd_monitor *monitor)
{
    if (monitor->hooks->serve)
        monitor->hooks->serve(monitor);
    pthread_mutex_unlock(&monitor->mutex);
    vd_unref(monitor);
}

void vd_line_join(vd_line *line, vd_monitor *monitor, vd_waiter *waiter)
{
    waiter->monitor = monitor;
    waiter->line = line;
    waiter->previous = line->last;
    waiter->next = NULL;
    *(line->last ? &line->last->next : &line->first) = waiter;
    line->last = waiter;
}

void vd_waiter_wake(vd_waiter *waiter, vd_code rc)
{
    vd_line *line = waiter->line;
    if (line) {
        *(waiter->previous ? &waiter->previous->next : &line->first) = waiter->next;
        *(waiter->next ? &waiter->next->previous : &line->last) = waiter->previous;
        waiter->line = NULL;
    }
    waiter->wake(waiter, rc);
}

void vd_line_wake_all(vd_line *line, const vd_error *failure)
{
    while (line->first) {
        if (failure)
            *line->first->err = *failure;
        vd_waiter_wake(line->first, failure ? failure->code : VD_OK);
    }
}

void vd_wake_latch(vd_waiter *waiter, vd_code rc)
{
    waiter->err->code = rc;
    vd_latch_open(waiter->context);
}

void vd_waiter_cancel(vd_waiter *waiter)
{
    vd_monitor *monitor = waiter->monitor;
    if (!monitor)
        return;
    vd_monitor_enter(monitor);
    if (waiter->line) {
        vd_error_set(waiter->err, VD_CANCELLED, "The operation was cancelled while waiting for ");
        monitor->hooks->explain(monitor, waiter, waiter->err);
        vd_waiter_wake(waiter, VD_CANCELLED);
    }
    vd_monitor_leave(monitor);
}

void vd_waiter_explain(vd_waiter *waiter, vd_error *text)
{
    vd_monitor *monitor = waiter->monitor;
    if (!monitor)
        return;
    vd_monitor_enter(monitor);
    if (waiter->line)
        monitor->hooks->explain(monitor, waiter, text);
    vd_monitor_leave(monitor);
}
