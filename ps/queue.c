#include "ps/queue.h"

#include <inttypes.h>
#include <string.h>

#include "common/memory.h"
#include "common/quota.h"
#include "common/string_bytes.h"

/* Elements without bytes cost a sender nothing, but each takes memory here. */
enum { MOST_EMPTY_ELEMENTS = 1 << 16 };

struct vd_queue {
    vd_monitor monitor;
    vd_queue_spec spec;
    vd_philox_reader random;
    VD_VEC(vd_tensor *) tensors; /* Element after element, from `first` on. */
    size_t first;
    vd_buffers
        *buffers; /* Is charged for the places in `tensors`, whose array may be twice too long. */
    bool is_closed;
    vd_line enqueues, dequeues; /* A close waits among the enqueues. */
    vd_component components[];
};

static const char *const kind_names[] = {"FIFOQueue", "PaddingFIFOQueue", "RandomShuffleQueue"};

/* The arguments of "%s '%s'". */
#define NAMED(queue) kind_names[(queue)->spec.kind], (queue)->monitor.resource.name

static int64_t stored(const vd_queue *queue)
{
    return (int64_t)(queue->tensors.count - queue->first) / queue->spec.width;
}

static vd_tensor **element_at(const vd_queue *queue, int64_t i)
{
    return &queue->tensors.items[queue->first + i * queue->spec.width];
}

/* How many elements a dequeue may take now. */
static int64_t available(const vd_queue *queue)
{
    return VD_MAX(stored(queue) - (queue->is_closed ? 0 : queue->spec.min_after_dequeue), 0);
}

/* Elements that the first waiting dequeue has a claim on take up no room. */
static int64_t unclaimed(const vd_queue *queue)
{
    const vd_queue_request *next = (const vd_queue_request *)queue->dequeues.first;
    return stored(queue) - (next ? VD_MIN(next->count, available(queue)) : 0);
}

static vd_shape without_first_axis(const vd_shape *shape)
{
    vd_shape rest = {shape->rank - 1};
    memcpy(rest.dims, shape->dims + 1, rest.rank * sizeof *rest.dims);
    return rest;
}

static char *address_of(const vd_tensor *tensor, int64_t offset)
{
    return (char *)tensor->data + offset * vd_dtype_size(tensor->dtype);
}

/* Rows are copied, because a view would keep its whole batch alive. */
static vd_code component_of(const vd_queue_request *request, int k, vd_tensor **out)
{
    vd_tensor *from = request->tensors[k];
    if (request->amount == VD_ONE_ELEMENT) {
        *out = vd_ref(from);
        return VD_OK;
    }
    vd_shape shape = without_first_axis(&from->shape);
    VD_TRY(vd_tensor_new(request->buffers, from->dtype, &shape, out, request->waiter.err));
    int64_t count = (*out)->count;
    vd_elements_copy(from->dtype, (*out)->data, address_of(from, request->done * count), count);
    return vd_count_strings(*out, request->waiter.err);
}

static size_t place_bytes(const vd_queue *queue)
{
    return 2 * sizeof(vd_tensor *) * (size_t)queue->spec.width;
}

static vd_code push(vd_queue *queue, vd_queue_request *request)
{
    queue->buffers = request->buffers;
    VD_TRY(vd_quota_charge(queue->buffers, place_bytes(queue), "a queue's element",
                           request->waiter.err));
    for (int k = 0; k < queue->spec.width; k++) {
        vd_tensor *tensor = NULL;
        vd_code rc = component_of(request, k, &tensor);
        if (rc != VD_OK) {
            vd_unref(tensor);
            vd_quota_refund(queue->buffers, place_bytes(queue));
            while (k-- > 0)
                vd_unref(queue->tensors.items[--queue->tensors.count]);
            return rc;
        }
        VD_PUSH(&queue->tensors, tensor);
    }
    request->done++;
    return VD_OK;
}

/* Moves the references of the next element into `element`. */
static void pop(vd_queue *queue, vd_tensor **element)
{
    size_t width = queue->spec.width, bytes = width * sizeof *element;
    vd_quota_refund(queue->buffers, place_bytes(queue));
    if (queue->spec.kind == VD_SHUFFLE_QUEUE) {
        vd_tensor **chosen = element_at(queue, vd_philox_next(&queue->random) % stored(queue));
        memcpy(element, chosen, bytes);
        memmove(chosen, element_at(queue, stored(queue) - 1), bytes);
        queue->tensors.count -= width;
        return;
    }
    memcpy(element, element_at(queue, 0), bytes);
    queue->first += width;
    if (queue->first > queue->tensors.count / 2) {
        queue->tensors.count -= queue->first;
        memmove(queue->tensors.items, element_at(queue, 0), queue->tensors.count * sizeof *element);
        queue->first = 0;
    }
}

/* Copies an element into the corner of row `row` of a batch, whose rows may be larger. */
static void place(vd_tensor *batch, int64_t row, const vd_tensor *element)
{
    const int64_t *outer = batch->shape.dims + 1, *inner = element->shape.dims;
    int axes = element->shape.rank;
    int64_t run = 1, stride = 1;
    while (axes > 0 && run == stride) {
        axes--;
        run *= inner[axes];
        stride *= outer[axes];
    }
    int64_t row_size = batch->count / batch->shape.dims[0];
    for (int64_t at = 0; at < element->count; at += run) {
        int64_t offset = row * row_size, rest = at / run, step = stride;
        for (int d = axes - 1; d >= 0; d--) {
            offset += rest % inner[d] * step;
            rest /= inner[d];
            step *= outer[d];
        }
        vd_elements_copy(batch->dtype, address_of(batch, offset), address_of(element, at), run);
    }
}

static vd_code new_batch(const vd_queue *queue, vd_queue_request *request, int k, int64_t count)
{
    const vd_component *component = &queue->components[k];
    vd_shape shape = {1, {count}};
    VD_TRY(
        vd_shape_extend(&shape, &component->shape, 0, component->shape.rank, request->waiter.err));
    for (int d = 1; d < shape.rank; d++) {
        if (shape.dims[d] >= 0)
            continue;
        shape.dims[d] = 0;
        for (int64_t i = 0; i < count; i++)
            shape.dims[d] = VD_MAX(shape.dims[d], element_at(queue, i)[k]->shape.dims[d - 1]);
    }
    vd_tensor **batch = &request->tensors[k];
    VD_TRY(vd_tensor_new(request->buffers, component->dtype, &shape, batch, request->waiter.err));
    if (!vd_shape_is_known(&component->shape))
        vd_elements_zero(component->dtype, (*batch)->data, (*batch)->count);
    return VD_OK;
}

static vd_code take(vd_queue *queue, vd_queue_request *request, int64_t count)
{
    if (request->amount == VD_ONE_ELEMENT) {
        pop(queue, request->tensors);
        return VD_OK;
    }
    for (int k = 0; k < queue->spec.width; k++)
        VD_TRY(new_batch(queue, request, k, count));
    vd_tensor **element = vd_alloc(queue->spec.width, sizeof *element);
    for (int64_t i = 0; i < count; i++) {
        pop(queue, element);
        for (int k = 0; k < queue->spec.width; k++) {
            place(request->tensors[k], i, element[k]);
            vd_unref(element[k]);
        }
    }
    free(element);
    return VD_OK;
}

/* These two return whether they woke the first in their line. */

static bool serve_enqueue(vd_queue *queue)
{
    vd_queue_request *request = (vd_queue_request *)queue->enqueues.first;
    if (!request)
        return false;
    vd_code rc = VD_OK;
    if (queue->is_closed)
        rc = vd_fail(request->waiter.err, VD_CANCELLED, "%s '%s' is %sclosed.", NAMED(queue),
                     request->tensors ? "" : "already ");
    else if (!request->tensors)
        queue->is_closed = true;
    while (rc == VD_OK && request->done < request->count) {
        if (unclaimed(queue) >= queue->spec.capacity)
            return false;
        rc = push(queue, request);
    }
    vd_waiter_wake(&request->waiter, rc);
    return true;
}

static bool serve_dequeue(vd_queue *queue)
{
    vd_queue_request *request = (vd_queue_request *)queue->dequeues.first;
    if (!request)
        return false;
    int64_t count = VD_MIN(request->count, available(queue));
    if (count < request->count && !queue->is_closed)
        return false;
    vd_code rc;
    if (count == request->count || (count > 0 && request->amount == VD_BATCH_UP_TO))
        rc = take(queue, request, count);
    else
        rc = vd_fail(request->waiter.err, VD_OUT_OF_RANGE,
                     "%s '%s' is closed and has insufficient elements (requested %" PRId64
                     ", current size %" PRId64 ")",
                     NAMED(queue), request->count, count);
    vd_waiter_wake(&request->waiter, rc);
    return true;
}

static void serve(vd_monitor *monitor)
{
    vd_queue *queue = (vd_queue *)monitor;
    while (serve_enqueue(queue) || serve_dequeue(queue))
        continue;
}

static void explain(const vd_monitor *monitor, const vd_waiter *waiter, vd_error *text)
{
    const vd_queue *queue = (const vd_queue *)monitor;
    const vd_queue_request *request = (const vd_queue_request *)waiter;
    if (waiter->line == &queue->dequeues)
        vd_error_append(text, "%" PRId64 " element%s from", request->count,
                        request->count == 1 ? "" : "s");
    else
        vd_error_append(text, request->tensors ? "room in" : "the enqueues before closing");
    vd_error_append(text, " queue '%s', which holds %" PRId64, monitor->resource.name,
                    stored(queue));
}

static void destroy(vd_object *object)
{
    vd_queue *queue = (vd_queue *)object;
    for (size_t i = queue->first; i < queue->tensors.count; i++)
        vd_unref(queue->tensors.items[i]);
    vd_quota_refund(queue->buffers, (size_t)stored(queue) * place_bytes(queue));
    free(queue->tensors.items);
    vd_monitor_finish(&queue->monitor);
    free(queue);
}

/* The type name in TensorFlow's handles. */
const vd_class vd_queue_class = {"N10tensorflow14QueueInterfaceE", destroy};

vd_queue *vd_queue_new(const vd_queue_spec *spec, const char *container, const char *name)
{
    static const vd_monitor_hooks hooks = {serve, explain};
    size_t bytes = spec->width * sizeof *spec->components;
    vd_queue *queue = vd_alloc(1, sizeof *queue + bytes);
    vd_monitor_init(&queue->monitor, &vd_queue_class, &hooks, container, name);
    queue->spec = *spec;
    queue->spec.components = memcpy(queue->components, spec->components, bytes);
    queue->random = (vd_philox_reader){spec->stream};
    return queue;
}

vd_code vd_queue_check_spec(const vd_queue_spec *spec, vd_error *err)
{
    if (spec->width == 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A queue needs at least one component");
    if (spec->kind == VD_SHUFFLE_QUEUE &&
        (spec->min_after_dequeue < 0 || spec->min_after_dequeue >= spec->capacity))
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "min_after_dequeue %" PRId64 " must be >= 0 and < capacity %" PRId64,
                       spec->min_after_dequeue, spec->capacity);
    for (int k = 0; k < spec->width; k++) {
        const vd_shape *shape = &spec->components[k].shape;
        if (spec->kind == VD_PADDING_QUEUE && shape->rank < 0)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Shapes must be provided for all components of a PaddingFIFOQueue");
        if (spec->kind != VD_PADDING_QUEUE && shape->rank >= 0 && !vd_shape_is_known(shape))
            return vd_fail(err, VD_INVALID_ARGUMENT, "Shape %s of a %s is not fully defined",
                           VD_SHAPE_TEXT(shape), kind_names[spec->kind]);
    }
    return VD_OK;
}

static vd_code differs(const vd_queue *queue, const char *what, const char *has, const char *asked,
                       vd_error *err)
{
    return vd_fail(err, VD_INVALID_ARGUMENT, "Shared queue '%s' has %s %s, but %s was requested",
                   queue->monitor.resource.name, what, has, asked);
}

static vd_code same_number(const vd_queue *queue, const char *what, int64_t has, int64_t asked,
                           vd_error *err)
{
    if (has == asked)
        return VD_OK;
    return vd_fail(err, VD_INVALID_ARGUMENT,
                   "Shared queue '%s' has %s %" PRId64 ", but %" PRId64 " was requested",
                   queue->monitor.resource.name, what, has, asked);
}

vd_code vd_queue_matches(const vd_queue *queue, const vd_queue_spec *spec, vd_error *err)
{
    const vd_queue_spec *own = &queue->spec;
    if (own->kind != spec->kind)
        return differs(queue, "type", kind_names[own->kind], kind_names[spec->kind], err);
    VD_TRY(same_number(queue, "capacity", own->capacity, spec->capacity, err));
    VD_TRY(same_number(queue, "min_after_dequeue", own->min_after_dequeue, spec->min_after_dequeue,
                       err));
    if (spec->is_seeded) {
        VD_TRY(same_number(queue, "random seeds that start with", own->stream.key, spec->stream.key,
                           err));
        VD_TRY(same_number(queue, "random seeds that end with", own->stream.high, spec->stream.high,
                           err));
    }
    VD_TRY(same_number(queue, "component types numbering", own->width, spec->width, err));
    for (int k = 0; k < own->width; k++) {
        const vd_component *has = &own->components[k], *asked = &spec->components[k];
        if (has->dtype != asked->dtype)
            return differs(queue, "component types with", vd_dtype_name(has->dtype),
                           vd_dtype_name(asked->dtype), err);
        if (has->shape.rank != asked->shape.rank ||
            !vd_shape_merge(&has->shape, &asked->shape, NULL))
            return differs(queue, "component shapes with", VD_SHAPE_TEXT(&has->shape),
                           VD_SHAPE_TEXT(&asked->shape), err);
    }
    return VD_OK;
}

const vd_queue_spec *vd_queue_spec_of(const vd_queue *queue)
{
    return &queue->spec;
}

int64_t vd_queue_size(vd_queue *queue)
{
    vd_monitor_enter(&queue->monitor);
    int64_t size = unclaimed(queue);
    vd_monitor_leave(&queue->monitor);
    return size;
}

bool vd_queue_is_closed(vd_queue *queue)
{
    vd_monitor_enter(&queue->monitor);
    bool is_closed = queue->is_closed;
    vd_monitor_leave(&queue->monitor);
    return is_closed;
}

static void submit(vd_queue *queue, vd_line *line, vd_queue_request *request)
{
    vd_monitor_enter(&queue->monitor);
    vd_line_join(line, &queue->monitor, &request->waiter);
    vd_monitor_leave(&queue->monitor);
}

/* Also sets the request's count. */
static vd_code check_enqueue(const vd_queue *queue, vd_queue_request *request, vd_error *err)
{
    bool is_batch = request->amount != VD_ONE_ELEMENT, has_bytes = false;
    const vd_shape *first = &request->tensors[0]->shape;
    request->count = is_batch && first->rank > 0 ? first->dims[0] : 1;
    for (int k = 0; k < queue->spec.width; k++) {
        vd_shape shape = request->tensors[k]->shape;
        if (is_batch && (shape.rank == 0 || shape.dims[0] != request->count))
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "All input tensors must have the same size in the 0th dimension. "
                           "Component 0 has shape %s, and component %d has %s",
                           VD_SHAPE_TEXT(first), k, VD_SHAPE_TEXT(&shape));
        if (is_batch)
            shape = without_first_axis(&shape);
        if (!vd_shape_merge(&queue->components[k].shape, &shape, NULL))
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Shape mismatch in tuple component %d. Expected %s, got %s", k,
                           VD_SHAPE_TEXT(&queue->components[k].shape), VD_SHAPE_TEXT(&shape));
        has_bytes |= request->tensors[k]->count > 0;
    }
    if (!has_bytes && request->count > MOST_EMPTY_ELEMENTS)
        return vd_fail(err, VD_RESOURCE_EXHAUSTED, "A batch may hold at most %d empty elements",
                       MOST_EMPTY_ELEMENTS);
    return VD_OK;
}

void vd_queue_enqueue(vd_queue *queue, vd_queue_request *request)
{
    vd_code rc = check_enqueue(queue, request, request->waiter.err);
    if (rc != VD_OK || request->count == 0)
        vd_waiter_wake(&request->waiter, rc);
    else
        submit(queue, &queue->enqueues, request);
}

static vd_code check_dequeue(const vd_queue *queue, const vd_queue_request *request, vd_error *err)
{
    if (request->count < 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Dequeue requested %" PRId64 " < 0 elements",
                       request->count);
    for (int k = 0; k < queue->spec.width && request->amount != VD_ONE_ELEMENT; k++)
        if (queue->components[k].shape.rank < 0)
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "%s's DequeueMany and DequeueUpTo require the components to have "
                           "specified shapes.",
                           kind_names[queue->spec.kind]);
    return VD_OK;
}

void vd_queue_dequeue(vd_queue *queue, vd_queue_request *request)
{
    if (request->amount == VD_ONE_ELEMENT)
        request->count = 1;
    vd_code rc = check_dequeue(queue, request, request->waiter.err);
    if (rc != VD_OK)
        vd_waiter_wake(&request->waiter, rc);
    else if (request->count == 0) /* Touches no element, so it needs no lock. */
        vd_waiter_wake(&request->waiter, take(queue, request, 0));
    else
        submit(queue, &queue->dequeues, request);
}

void vd_queue_close(vd_queue *queue, bool cancel_enqueues, vd_queue_request *request)
{
    if (!cancel_enqueues) {
        submit(queue, &queue->enqueues, request);
        return;
    }
    vd_error cancelled;
    vd_error_set(&cancelled, VD_CANCELLED, "Enqueue operation was cancelled: %s '%s' is closed.",
                 NAMED(queue));
    vd_monitor_enter(&queue->monitor);
    queue->is_closed = true;
    vd_line_wake_all(&queue->enqueues, &cancelled);
    vd_monitor_leave(&queue->monitor);
    vd_waiter_wake(&request->waiter, VD_OK);
}
