/* Back-pressure: how many large tensors a task has arriving or not yet dealt with, over all its
 * links. The rest wait with their senders, first come first served, and take no memory here. Any
 * thread. */
#ifndef VD_COMMON_WIRE_INTAKE_H
#define VD_COMMON_WIRE_INTAKE_H

#include <stdatomic.h>
#include <stddef.h>

#include "common/clock.h"

/* A tensor larger than this is admitted alone. */
enum { VD_INTAKE_BYTES = 128 << 20 };

/* Embedded in the receiver's own struct. */
typedef struct vd_transfer {
    size_t size;
    /* Called once, with the intake locked. */
    void (*admit)(struct vd_transfer *transfer);
    atomic_bool is_admitted;
    atomic_llong last_heard; /* The receiver sets it as bytes arrive. */

    struct vd_transfer *next;
} vd_transfer;

/* Starts as VD_EMPTY_INTAKE. */
typedef struct {
    pthread_mutex_t mutex;
    vd_transfer *first;
} vd_intake;

#define VD_EMPTY_INTAKE ((vd_intake){PTHREAD_MUTEX_INITIALIZER, NULL})

void vd_intake_add(vd_intake *intake, vd_transfer *transfer);
void vd_intake_remove(vd_intake *intake, vd_transfer *transfer);

/* A transfer that has gone quiet stops counting, so that it cannot hold up the others. That is
 * noticed as often as this is called. */
void vd_intake_review(vd_intake *intake, vd_time now);

#endif
