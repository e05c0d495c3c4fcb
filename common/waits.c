#include "common/waits.h"

#include "common/pool.h"

void vd_waits_init(vd_waits *waits, vd_pool *pool, int working_threads)
{
    *waits = (vd_waits){PTHREAD_MUTEX_INITIALIZER, pool, working_threads,
                        .ring = {.previous = &waits->ring, .next = &waits->ring}};
}

void vd_waits_add(vd_waits *waits, vd_wait *wait)
{
    if (!waits)
        return;
    pthread_mutex_lock(&waits->mutex);
    wait->next = &waits->ring;
    wait->previous = waits->ring.previous;
    wait->previous->next = wait->next->previous = wait;
    int count = ++waits->count;
    pthread_mutex_unlock(&waits->mutex);
    vd_pool_widen(waits->pool, waits->working_threads + VD_MIN(count, VD_MAX_WAITING_THREADS));
}

void vd_waits_remove(vd_waits *waits, vd_wait *wait)
{
    if (!waits)
        return;
    pthread_mutex_lock(&waits->mutex);
    wait->previous->next = wait->next;
    wait->next->previous = wait->previous;
    waits->count--;
    pthread_mutex_unlock(&waits->mutex);
}

void vd_waits_list(vd_waits *waits, vd_arena *arena, vd_wait_list *list)
{
    pthread_mutex_lock(&waits->mutex);
    for (const vd_wait *w = waits->ring.next; w != &waits->ring; w = w->next)
        VD_ARENA_PUSH(arena, list, (vd_wait){vd_arena_strdup(arena, w->what), w->since});
    pthread_mutex_unlock(&waits->mutex);
}
