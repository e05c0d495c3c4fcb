/* What the threads of a task are blocked on. Any thread. */
#ifndef VD_COMMON_WAITS_H
#define VD_COMMON_WAITS_H

#include "common/arena.h"
#include "common/clock.h"
#include "common/pool.h"

typedef struct vd_wait {
    const char *what; /* Follows "waiting for". */
    vd_time since;
    struct vd_wait *previous, *next;
} vd_wait;

typedef VD_VEC(vd_wait) vd_wait_list;

/* A thread that waits does no work, so it does not count against its pool's limit. */
typedef struct {
    pthread_mutex_t mutex;
    vd_pool *pool;
    int working_threads, count;
    vd_wait ring;
} vd_waits;

enum { VD_MAX_WAITING_THREADS = 4096 };

void vd_waits_init(vd_waits *waits, vd_pool *pool, int working_threads);

/* `wait` and its text last until it is removed. Both accept a NULL `waits`. */
void vd_waits_add(vd_waits *waits, vd_wait *wait);
void vd_waits_remove(vd_waits *waits, vd_wait *wait);

/* Appends copies, oldest first. `list` grows in `arena`. */
void vd_waits_list(vd_waits *waits, vd_arena *arena, vd_wait_list *list);

#endif
