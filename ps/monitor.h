/* State that requests can wait on without blocking a thread. Any thread.
 *
 * A request that has been submitted is woken exactly once, possibly before the submission returns,
 * and always with the monitor locked: `wake` must not call back into it. */
#ifndef VD_PS_MONITOR_H
#define VD_PS_MONITOR_H

#include <pthread.h>

#include "common/error.h"
#include "ps/store.h"

/* Where a store keeps what is the task's own. No request can name it. */
#define VD_OWN_CONTAINER ""

typedef struct vd_monitor vd_monitor;
typedef struct vd_waiter vd_waiter;

/* First come, first served. Starts zeroed. */
typedef struct {
    vd_waiter *first, *last;
} vd_line;

/* The first member of a request. Its owner sets the first two fields, zeroes the rest, and keeps
 * it and a reference to the monitor until it is woken. */
struct vd_waiter {
    void (*wake)(vd_waiter *waiter, vd_code rc);
    vd_error *err;
    void *context; /* The owner's. */

    vd_monitor *monitor;
    vd_line *line; /* NULL unless it is waiting. */
    vd_waiter *previous, *next;
};

/* Both run with the monitor locked. */
typedef struct {
    void (*serve)(vd_monitor *monitor); /* Wakes those who can go on. Optional. */
    void (*explain)(const vd_monitor *monitor, const vd_waiter *waiter, vd_error *text);
} vd_monitor_hooks;

/* The first member of such state. */
struct vd_monitor {
    vd_resource resource;
    pthread_mutex_t mutex;
    const vd_monitor_hooks *hooks;
};

/* A `wake` for a thread that blocks: stores the code in `err`, and opens the vd_latch `context`. */
void vd_wake_latch(vd_waiter *waiter, vd_code rc);

/* Wakes a request with VD_CANCELLED, unless it has been woken. */
void vd_waiter_cancel(vd_waiter *waiter);

/* Appends what a request waits for, unless it has been woken. */
void vd_waiter_explain(vd_waiter *waiter, vd_error *text);

/* The rest is for the kinds of monitor. */

void vd_monitor_init(vd_monitor *monitor, const vd_class *class, const vd_monitor_hooks *hooks,
                     const char *container, const char *name);
void vd_monitor_finish(vd_monitor *monitor);

/* Lock, and serve and unlock. A reference is held in between, because a woken request may drop the
 * last other one. */
void vd_monitor_enter(vd_monitor *monitor);
void vd_monitor_leave(vd_monitor *monitor);

/* With the monitor locked. vd_waiter_wake takes the request out of any line. */
void vd_line_join(vd_line *line, vd_monitor *monitor, vd_waiter *waiter);
void vd_waiter_wake(vd_waiter *waiter, vd_code rc);

/* Wakes everybody with a copy of `failure`, or with success if that is NULL. */
void vd_line_wake_all(vd_line *line, const vd_error *failure);

#endif
