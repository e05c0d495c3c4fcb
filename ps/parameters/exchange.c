/* The server's end of an Exchange stream.
 *
 * An order arrives, waits, runs, and is sent, and orders pass through each stage in turn. The I/O
 * thread runs a brief one itself if none is ahead of it. Any other goes to a runner, so that the
 * next can arrive meanwhile. Nothing more is read while the orders in hand hold too much memory,
 * and a response is cut into frames only as fast as they leave. */
#include "ps/parameters/internal.h"

#include "common/wire/unpack.h"

enum {
    MAX_BYTES_IN_HAND = 32 << 20,
    MIN_ORDER_BYTES = 128 << 10, /* So that the number of orders is bounded too. */
    MAX_HEADER_BYTES = 16 << 20,
    /* A larger payload waits its turn among those of all streams, before it is given memory. */
    ADMITTED_AT_ONCE = 8 << 20,
};

typedef struct {
    vd_order *first, *last;
} line;

typedef struct {
    vd_object base;
    vd_job job;
    vd_parameter_service *service;
    vd_stream *stream;
    atomic_bool is_closed;

    /* The I/O thread's own. */
    vd_order_cache cache;
    vd_order *arriving;
    vd_piece early; /* The data of its first frame, until it is prepared. */
    bool is_prepared, is_broken;

    pthread_mutex_t mutex;
    line waiting, sending;
    size_t bytes_in_hand;
    bool is_running, is_writing, has_sent_header, is_held, has_read_all;
} exchange;

static void join_line(line *l, vd_order *order)
{
    order->next = NULL;
    *(l->first ? &l->last->next : &l->first) = order;
    l->last = order;
}

static vd_order *leave_line(line *l)
{
    vd_order *order = l->first;
    if (order)
        l->first = order->next;
    return order;
}

static size_t weight_of(const vd_order *order)
{
    return VD_MAX(VD_MIN(order->bytes, (size_t)MAX_BYTES_IN_HAND + 1), (size_t)MIN_ORDER_BYTES);
}

static void leave_intake(exchange *e, vd_order *order)
{
    if (order->admission.size)
        vd_intake_remove(&e->service->intake, &order->admission);
    order->admission.size = 0;
}

static void free_order(exchange *e, vd_order *order)
{
    leave_intake(e, order);
    vd_payload_clear(&order->in);
    vd_payload_clear(&order->out);
    vd_unref(order->arena);
}

static void destroy(vd_object *object)
{
    exchange *e = (exchange *)object;
    for (vd_order *order; (order = leave_line(&e->waiting)) || (order = leave_line(&e->sending));)
        free_order(e, order);
    vd_offers_withdraw(e->service, e->stream);
    vd_order_cache_clear(&e->cache);
    vd_unref(e->stream);
    pthread_mutex_destroy(&e->mutex);
    free(e);
}

static const vd_class exchange_class = {"exchange", destroy};

/* Writes the next frame if it may. Whoever sets `is_writing` owns the first order being sent. */
static void advance_and_unlock(exchange *e)
{
    vd_order *order = e->is_writing ? NULL : e->sending.first;
    bool is_over = e->has_read_all && !e->is_running && !e->is_writing && !order;
    e->is_writing |= order != NULL;
    pthread_mutex_unlock(&e->mutex);
    if (is_over)
        vd_stream_close(e->stream, NULL);
    if (!order)
        return;
    vd_rope frame = vd_payload_next_frame(&order->out, VD_RESPONSE_FIELD,
                                          e->has_sent_header ? NULL : &order->response);
    e->has_sent_header = !vd_payload_is_through(&order->out);
    if (!e->has_sent_header) {
        pthread_mutex_lock(&e->mutex);
        leave_line(&e->sending);
        e->bytes_in_hand -= weight_of(order);
        bool resumes = e->is_held && e->bytes_in_hand <= MAX_BYTES_IN_HAND;
        e->is_held &= !resumes;
        pthread_mutex_unlock(&e->mutex);
        /* First, so that the client's next push finds nobody holding what it has just pulled. */
        free_order(e, order);
        if (resumes)
            vd_stream_resume(e->stream);
    }
    vd_stream_write(e->stream, &frame);
}

static void on_writable(void *context)
{
    exchange *e = context;
    pthread_mutex_lock(&e->mutex);
    e->is_writing = false;
    advance_and_unlock(e);
}

static void run_waiting(vd_job *job)
{
    exchange *e = VD_CONTAINER(job, exchange, job);
    for (bool more = true; more;) {
        pthread_mutex_lock(&e->mutex);
        vd_order *order = leave_line(&e->waiting);
        pthread_mutex_unlock(&e->mutex);
        if (!e->is_closed)
            vd_order_run(e->service, order, &e->is_closed);
        leave_intake(e, order);
        pthread_mutex_lock(&e->mutex);
        join_line(&e->sending, order);
        more = e->is_running = e->waiting.first != NULL;
        advance_and_unlock(e);
    }
    vd_unref(e);
}

static void dispatch(exchange *e, vd_order *order)
{
    pthread_mutex_lock(&e->mutex);
    e->bytes_in_hand += weight_of(order);
    if (!e->is_held && e->bytes_in_hand > MAX_BYTES_IN_HAND) {
        e->is_held = true;
        vd_stream_hold(e->stream);
    }
    bool is_idle = !e->is_running, runs_here = is_idle && order->is_brief;
    if (!runs_here) {
        join_line(&e->waiting, order);
        e->is_running = true;
    }
    pthread_mutex_unlock(&e->mutex);
    if (runs_here) {
        vd_order_run(e->service, order, &e->is_closed);
        leave_intake(e, order);
        pthread_mutex_lock(&e->mutex);
        join_line(&e->sending, order);
        advance_and_unlock(e);
    } else if (is_idle && !vd_submit_to_runner(e->service, &((exchange *)vd_ref(e))->job)) {
        static const vd_error stopping = {VD_UNAVAILABLE, "The task is stopping"};
        vd_stream_close(e->stream, &stopping);
        vd_unref(e);
    }
}

static void admitted(vd_transfer *admission)
{
    vd_stream_resume(VD_CONTAINER(admission, vd_order, admission)->stream);
}

static vd_code begin_order(exchange *e, vd_reader header, vd_error *err)
{
    if (e->arriving)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A request began inside another's payload");
    if (header.left > MAX_HEADER_BYTES)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A request of %zu bytes exceeds the limit of %d",
                       header.left, MAX_HEADER_BYTES);
    vd_arena *arena = vd_arena_new();
    vd_order *order = e->arriving = vd_arena_alloc(arena, 1, sizeof *order);
    order->arena = arena;
    order->stream = e->stream;
    order->response = (Varden__V1__Response)VARDEN__V1__RESPONSE__INIT;
    e->is_prepared = false;
    e->early = (vd_piece){0};
    return vd_reader_unpack(header, arena, &varden__v1__request__descriptor, &order->request, err);
}

static vd_code await_admission(exchange *e, vd_reader data, vd_error *err)
{
    vd_order *order = e->arriving;
    void *copy = vd_arena_try_alloc(order->arena, data.left);
    if (!copy)
        return vd_fail(err, VD_RESOURCE_EXHAUSTED, "There is no memory for a frame");
    vd_reader_drain(data, copy);
    e->early = (vd_piece){copy, data.left};
    order->admission.size = VD_MIN(order->request->payload_size, (size_t)VD_INTAKE_BYTES);
    order->admission.admit = admitted;
    vd_stream_hold(e->stream);
    vd_intake_add(&e->service->intake, &order->admission);
    return VD_OK;
}

static vd_code take_frame(exchange *e, vd_reader message, vd_error *err)
{
    vd_frame_parts frame;
    VD_TRY(vd_split_frame(message, VD_REQUEST_FIELD, &frame, err));
    if (frame.has_header)
        VD_TRY(begin_order(e, frame.header, err));
    vd_order *order = e->arriving;
    if (!order)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A frame belongs to no request");
    uint64_t size = order->request->payload_size;
    if (frame.has_header && size > ADMITTED_AT_ONCE && size > frame.data.left)
        return await_admission(e, frame.data, err);
    if (!e->is_prepared) {
        vd_order_prepare(e->service, &e->cache, order);
        e->is_prepared = true;
        VD_TRY(vd_payload_fill(&order->in, vd_reader_of(&e->early, 1), err));
    }
    if (order->admission.size)
        order->admission.last_heard = vd_now();
    VD_TRY(vd_payload_fill(&order->in, frame.data, err));
    if (vd_payload_is_through(&order->in)) {
        e->arriving = NULL;
        dispatch(e, order);
    }
    return VD_OK;
}

static void break_off(exchange *e, const vd_error *why)
{
    e->is_broken = true;
    vd_stream_close(e->stream, why);
}

static void on_message(void *context, vd_reader message)
{
    exchange *e = context;
    vd_error err;
    if (!e->is_broken && take_frame(e, message, &err) != VD_OK)
        break_off(e, &err);
}

static void on_read_end(void *context)
{
    static const vd_error cut_short = {VD_INVALID_ARGUMENT, "The stream ended inside a payload"};
    exchange *e = context;
    if (e->arriving) {
        break_off(e, &cut_short);
        return;
    }
    pthread_mutex_lock(&e->mutex);
    e->has_read_all = true;
    advance_and_unlock(e);
}

static void on_close(void *context, const vd_error *status)
{
    (void)status;
    exchange *e = context;
    e->is_closed = true;
    if (e->arriving)
        free_order(e, e->arriving);
    vd_unref(e);
}

void vd_accept_exchange(void *service, vd_stream *stream)
{
    static const vd_stream_events events = {on_message, on_writable, on_close, on_read_end};
    exchange *e = VD_NEW(exchange);
    vd_object_init(&e->base, &exchange_class);
    e->job.run = run_waiting;
    e->service = service;
    e->stream = vd_ref(stream);
    pthread_mutex_init(&e->mutex, NULL);
    if (!vd_stream_start(stream, &events, e))
        vd_unref(e);
}
