/* Where the values of one step wait for their receivers, or the receivers for them. A value is
 * delivered once, and NULL is a dead one. Any thread; callbacks run with no lock held. */
#ifndef VD_WORKER_RENDEZVOUS_H
#define VD_WORKER_RENDEZVOUS_H

#include <pthread.h>

#include "common/tensor.h"
#include "worker/route.h"

/* Embedded in the receiver's own struct. */
typedef struct vd_receiver {
    vd_key key;
    /* Called once: with a reference to the value, or with the reason why none will come. */
    void (*arrived)(struct vd_receiver *receiver, vd_tensor *value, const vd_error *failure);
    bool needs_run; /* Only this task's run can send it, so it fails when that has ended. */

    struct vd_receiver *next;
    vd_tensor *value;
} vd_receiver;

typedef struct {
    pthread_mutex_t mutex;
    vd_receiver **buckets;
    size_t bucket_count, count;
    bool run_ended;
    _Atomic(vd_error *) failure; /* Set once, and then fixed. */
} vd_rendezvous;

void vd_rendezvous_init(vd_rendezvous *r);

/* No receiver may be waiting. */
void vd_rendezvous_destroy(vd_rendezvous *r);

/* Takes over `value`. */
void vd_rendezvous_send(vd_rendezvous *r, vd_key key, vd_tensor *value);

/* Takes a value that is already there. */
bool vd_rendezvous_poll(vd_rendezvous *r, vd_key key, vd_tensor **value);

/* May call the receiver back before it returns. */
void vd_rendezvous_receive(vd_rendezvous *r, vd_receiver *receiver);

/* Drops the values and fails every receiver, later ones too. False if it had already failed. */
bool vd_rendezvous_fail(vd_rendezvous *r, const vd_error *failure);

void vd_rendezvous_end_run(vd_rendezvous *r);

static inline const vd_error *vd_rendezvous_failure(vd_rendezvous *r)
{
    return atomic_load_explicit(&r->failure, memory_order_acquire);
}

#endif
