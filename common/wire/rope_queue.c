#include "common/wire/rope_queue.h"

typedef struct vd_queued_rope {
    struct vd_queued_rope *next;
    vd_rope rope;
} entry;

void vd_rope_queue_push(vd_rope_queue *queue, vd_rope *rope)
{
    entry *e = VD_NEW(entry);
    e->rope = *rope;
    *rope = (vd_rope){0};
    *(queue->first ? &queue->last->next : &queue->first) = e;
    queue->last = e;
}

bool vd_rope_queue_pop(vd_rope_queue *queue, vd_rope *out)
{
    entry *e = queue->first;
    if (!e)
        return false;
    queue->first = e->next;
    *out = e->rope;
    free(e);
    return true;
}

void vd_rope_queue_clear(vd_rope_queue *queue)
{
    for (vd_rope rope; vd_rope_queue_pop(queue, &rope);)
        vd_rope_clear(&rope);
}
