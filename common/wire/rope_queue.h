/* Messages that wait their turn. A queue starts zeroed, and does no locking. */
#ifndef VD_COMMON_WIRE_ROPE_QUEUE_H
#define VD_COMMON_WIRE_ROPE_QUEUE_H

#include "common/wire/rope.h"

typedef struct {
    struct vd_queued_rope *first, *last;
} vd_rope_queue;

/* Takes the rope. */
void vd_rope_queue_push(vd_rope_queue *queue, vd_rope *rope);

/* False if the queue is empty. */
bool vd_rope_queue_pop(vd_rope_queue *queue, vd_rope *out);

void vd_rope_queue_clear(vd_rope_queue *queue);

#endif
