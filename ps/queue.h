/* Bounded queues of tuples of tensors, with TensorFlow's semantics. Any thread.
 *
 * Requests are served in order of arrival. A batch may be larger than the capacity. A dequeue takes
 * its elements all at once, so cancelling it loses none; a cancelled enqueue leaves in the queue
 * the part of its batch that had found room. */
#ifndef VD_PS_QUEUE_H
#define VD_PS_QUEUE_H

#include "common/philox.h"
#include "common/tensor.h"
#include "ps/monitor.h"

typedef enum { VD_FIFO_QUEUE, VD_PADDING_QUEUE, VD_SHUFFLE_QUEUE } vd_queue_kind;

typedef struct {
    vd_dtype dtype;
    vd_shape shape; /* Of unknown rank if any will do. Only a padding queue's are partly known. */
} vd_component;

typedef struct {
    vd_queue_kind kind;
    int width;
    const vd_component *components;
    int64_t capacity;
    /* For shuffling. */
    int64_t min_after_dequeue;
    vd_philox stream;
    bool is_seeded;
} vd_queue_spec;

typedef struct vd_queue vd_queue;
extern const vd_class vd_queue_class;

/* Copies the spec, which has passed vd_queue_check_spec. */
vd_queue *vd_queue_new(const vd_queue_spec *spec, const char *container, const char *name);
VD_NODISCARD vd_code vd_queue_check_spec(const vd_queue_spec *spec, vd_error *err);

/* Fails if sharing `queue` would not give what `spec` asks for. */
VD_NODISCARD vd_code vd_queue_matches(const vd_queue *queue, const vd_queue_spec *spec,
                                      vd_error *err);

const vd_queue_spec *vd_queue_spec_of(const vd_queue *queue);
int64_t vd_queue_size(vd_queue *queue);
bool vd_queue_is_closed(vd_queue *queue);

typedef enum {
    VD_ONE_ELEMENT,
    VD_BATCH,       /* Elements are stacked along a first axis. */
    VD_BATCH_UP_TO, /* For a dequeue: accepts what is left in a closed queue. */
} vd_queue_amount;

typedef struct {
    vd_waiter waiter;
    vd_queue_amount amount;
    /* One for each component, of its type: borrowed by an enqueue, and set by a dequeue. The owner
     * releases those, also after a failure. */
    vd_tensor **tensors;
    int64_t count; /* The size of the batch to dequeue. */
    vd_buffers *buffers;
    int64_t done; /* The queue's own. */
} vd_queue_request;

/* A closed queue fails an enqueue with VD_CANCELLED, and a dequeue that it cannot satisfy with
 * VD_OUT_OF_RANGE. */
void vd_queue_enqueue(vd_queue *queue, vd_queue_request *request);
void vd_queue_dequeue(vd_queue *queue, vd_queue_request *request);

/* Waits its turn behind the pending enqueues, or cancels them. The request has no tensors. */
void vd_queue_close(vd_queue *queue, bool cancel_enqueues, vd_queue_request *request);

#endif
