/* The queue ops, each with a resource handle (V2) and with a reference to a name. */
#include "ps/queue.h"
#include "worker/ops/random_stream.h"
#include "worker/ops/state.h"

enum { COMPONENT_TYPES, SHAPES, CAPACITY, CONTAINER, SHARED_NAME, MIN_AFTER_DEQUEUE, SEED, SEED2 };

static void *create_queue(const void *spec, const char *container, const char *name)
{
    return vd_queue_new(spec, container, name);
}

static vd_code adopt_queue(const void *spec, void *queue, vd_error *err)
{
    return vd_queue_matches(queue, spec, err);
}

static vd_code prepare_queue(vd_kernel *kernel, vd_error *err)
{
    static const vd_state_maker maker = {create_queue, adopt_queue};
    const vd_attr *attr = kernel->attr, *types = &attr[COMPONENT_TYPES], *shapes = &attr[SHAPES];
    if (shapes->count && shapes->count != types->count)
        return vd_fail(err, VD_INVALID_ARGUMENT,
                       "Different number of component types (%zu) and shapes (%zu)", types->count,
                       shapes->count);
    vd_component *components = vd_arena_alloc(kernel->arena, types->count, sizeof *components);
    for (size_t k = 0; k < types->count; k++)
        components[k] = (vd_component){types->items[k].type,
                                       shapes->count ? *shapes->items[k].shape : (vd_shape){-1}};
    vd_queue_spec *spec = vd_arena_alloc(kernel->arena, 1, sizeof *spec);
    *spec = (vd_queue_spec){*(const vd_queue_kind *)kernel->op->variant, (int)types->count,
                            components, attr[CAPACITY].i < 0 ? INT32_MAX : attr[CAPACITY].i};
    if (spec->kind == VD_SHUFFLE_QUEUE) {
        spec->min_after_dequeue = attr[MIN_AFTER_DEQUEUE].i;
        spec->stream = vd_node_stream(kernel);
        spec->is_seeded = attr[SEED].i || attr[SEED2].i;
    }
    VD_TRY(vd_queue_check_spec(spec, err));
    return vd_declare_state(kernel, &maker, spec, &attr[CONTAINER], attr[SHARED_NAME].count, err);
}

/* For the ops that move elements, whose attrs are the types of the components and a timeout. */
static vd_code input_queue(vd_call *c, vd_queue **queue)
{
    enum { TYPES, TIMEOUT_MS };
    if (c->attr[TIMEOUT_MS].i != -1)
        return vd_invalid(c, "timeout_ms is not supported: give the step a timeout instead");
    VD_TRY(vd_input_resource(c, 0, &vd_queue_class, queue));
    const vd_queue_spec *spec = vd_queue_spec_of(*queue);
    const vd_attr *types = &c->attr[TYPES];
    if (types->count != (size_t)spec->width)
        return vd_invalid(c, "Signature mismatch: the queue has %d components, not %zu",
                          spec->width, types->count);
    for (int k = 0; k < spec->width; k++)
        if (types->items[k].type != spec->components[k].dtype)
            return vd_invalid(c, "Signature mismatch: component %d of the queue is %s, not %s", k,
                              vd_dtype_name(spec->components[k].dtype),
                              vd_dtype_name(types->items[k].type));
    return VD_OK;
}

static vd_queue_request *request_for(vd_call *c, vd_tensor **tensors, int64_t count)
{
    vd_queue_request *request = vd_call_wait(c, sizeof *request);
    request->amount = *(const vd_queue_amount *)c->variant;
    request->tensors = tensors;
    request->count = count;
    request->buffers = c->kernel->env->buffers;
    return request;
}

static vd_code enqueue(vd_call *c)
{
    vd_queue *queue;
    VD_TRY(input_queue(c, &queue));
    vd_queue_enqueue(queue, request_for(c, c->in + 1, 0));
    return VD_OK;
}

static vd_code dequeue(vd_call *c)
{
    vd_queue *queue;
    int64_t count = 1;
    VD_TRY(input_queue(c, &queue));
    if (c->n_in > 1)
        VD_TRY(vd_input_int(c, 1, &count));
    vd_queue_dequeue(queue, request_for(c, c->out, count));
    return VD_OK;
}

static vd_code close_queue(vd_call *c)
{
    enum { CANCEL_PENDING_ENQUEUES };
    vd_queue *queue;
    VD_TRY(vd_input_resource(c, 0, &vd_queue_class, &queue));
    vd_queue_close(queue, c->attr[CANCEL_PENDING_ENQUEUES].b,
                   vd_call_wait(c, sizeof(vd_queue_request)));
    return VD_OK;
}

static vd_code queue_size(vd_call *c)
{
    vd_queue *queue;
    VD_TRY(vd_input_resource(c, 0, &vd_queue_class, &queue));
    c->out[0] = vd_tensor_scalar(VD_I32, &(int32_t){(int32_t)vd_queue_size(queue)});
    return VD_OK;
}

static vd_code queue_is_closed(vd_call *c)
{
    vd_queue *queue;
    VD_TRY(vd_input_resource(c, 0, &vd_queue_class, &queue));
    c->out[0] = vd_tensor_scalar(VD_BOOL, &(bool){vd_queue_is_closed(queue)});
    return VD_OK;
}

static vd_code as_reference(vd_call *c)
{
    vd_queue *queue;
    VD_TRY(vd_input_resource(c, 0, &vd_queue_class, &queue));
    c->out[0] = vd_handle_to(c->kernel, queue);
    return VD_OK;
}

#define QUEUE(name, kind, attrs)                                                                   \
    VD_STATE_ROWS(name, name "V2", "-> handle: ", "",                                              \
                  "component_types: list(type), shapes: list(shape) = [], capacity: int = "        \
                  "-1, " VD_STATE_NAME_ATTRS attrs,                                                \
                  vd_output_declared, VD_OP_INSPECTS, &(const vd_queue_kind){kind}, prepare_queue, \
                  vd_release_declared)
#define USE(name, ports, ...) VD_STATE_ROWS(name, name "V2", "handle: ", ports, __VA_ARGS__)
#define MOVE(name, ports, types, kernel, amount)                                                   \
    USE(name, ports, types ": list(type), timeout_ms: int = -1", kernel, VD_OP_STATEFUL,           \
        &(const vd_queue_amount){amount}, VD_WAITS)
#define ENQUEUE(name, amount)                                                                      \
    MOVE(name, ", components: Tcomponents ->", "Tcomponents", enqueue, amount)
#define DEQUEUE(name, inputs, amount)                                                              \
    MOVE(name, inputs " -> components: component_types", "component_types", dequeue, amount)

const vd_op vd_queues_ops[] = {
    QUEUE("FIFOQueue", VD_FIFO_QUEUE, ""),
    QUEUE("PaddingFIFOQueue", VD_PADDING_QUEUE, ""),
    QUEUE("RandomShuffleQueue", VD_SHUFFLE_QUEUE,
          ", min_after_dequeue: int = 0, seed: int = 0, seed2: int = 0"),
    ENQUEUE("QueueEnqueue", VD_ONE_ELEMENT),
    ENQUEUE("QueueEnqueueMany", VD_BATCH),
    DEQUEUE("QueueDequeue", "", VD_ONE_ELEMENT),
    DEQUEUE("QueueDequeueMany", ", n: int32", VD_BATCH),
    DEQUEUE("QueueDequeueUpTo", ", n: int32", VD_BATCH_UP_TO),
    USE("QueueClose", " ->", "cancel_pending_enqueues: bool = false", close_queue, VD_OP_STATEFUL,
        VD_WAITS),
    USE("QueueSize", " -> size: int32", "", queue_size, VD_OP_STATEFUL),
    USE("QueueIsClosed", " -> is_closed: bool", "", queue_is_closed, VD_OP_STATEFUL),
    {"FakeQueue", "resource: resource -> handle: ref string", "", as_reference, VD_OP_INSPECTS},
    {0},
};
