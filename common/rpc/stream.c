/* A bidirectional stream, of either side. Up to three batches are under way: one that completes
 * when the call is over, a read, and a write. Whoever sets `writing` owns the write, and starts it
 * without the lock, since gRPC sends on the calling thread. */
#include "common/rpc/runtime.h"
#include "common/wire/rope_queue.h"

struct vd_stream {
    vd_object base;
    vd_rpc *rpc;
    vd_channel *channel; /* NULL on the server's side. */
    char *path;
    vd_traffic *traffic;
    vd_dialled dialled;
    vd_watched watched;
    grpc_call *call;
    const vd_stream_events *events;
    void *context;
    vd_event ended, read, written;

    /* The I/O thread's own. */
    vd_received message;
    int cancelled;
    bool call_over, reads_over;

    pthread_mutex_t mutex;
    vd_rope_queue queue;
    int holds;
    bool read_is_due; /* But held back. */
    bool writing;
    bool closing; /* Nothing more is queued. */
    bool shut;    /* Nothing more is sent. */
    vd_error *failure;
};

static void destroy(vd_object *object)
{
    vd_stream *stream = (vd_stream *)object;
    vd_rope_queue_clear(&stream->queue);
    if (!stream->channel)
        grpc_call_unref(stream->call);
    else if (stream->call)
        vd_dialled_end(stream->rpc, &stream->dialled);
    pthread_mutex_destroy(&stream->mutex);
    free(stream->failure);
    free(stream->path);
    vd_unref(stream->channel);
    vd_unref(stream->rpc);
    free(stream);
}

static const vd_class stream_class = {"stream", destroy};

/* Sends `message`, or with NULL the end of our side. */
static void send_one(vd_stream *stream, vd_rope *message)
{
    if (!vd_rpc_enter(stream->rpc)) {
        if (message)
            vd_rope_clear(message);
        return;
    }
    vd_traffic_add(&stream->traffic->sent, message ? message->size : 0);
    grpc_byte_buffer *buffer = message ? vd_rope_to_grpc(message) : NULL;
    grpc_op op = {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = buffer};
    if (!message)
        op = (grpc_op){.op = stream->channel ? GRPC_OP_SEND_CLOSE_FROM_CLIENT
                                             : GRPC_OP_SEND_STATUS_FROM_SERVER};
    vd_rpc_submit(stream->rpc, stream->call, &op, 1, &stream->written);
    grpc_byte_buffer_destroy(buffer);
    vd_rpc_leave(stream->rpc);
}

/* Starts the next write if it may. Returns whether the stream is open and has nothing to send. */
static bool advance_and_unlock(vd_stream *stream)
{
    vd_rope message;
    bool may = !stream->writing && !stream->shut;
    bool popped = may && vd_rope_queue_pop(&stream->queue, &message);
    bool last = may && !popped && stream->closing;
    stream->writing |= popped || last;
    stream->shut |= last;
    pthread_mutex_unlock(&stream->mutex);
    if (popped || last)
        send_one(stream, popped ? &message : NULL);
    return may && !popped && !last;
}

static void written(void *owner, bool ok)
{
    vd_stream *stream = owner;
    pthread_mutex_lock(&stream->mutex);
    stream->writing = false;
    stream->shut |= !ok;
    if (advance_and_unlock(stream) && stream->events->on_writable)
        stream->events->on_writable(stream->context);
}

void vd_stream_write(vd_stream *stream, vd_rope *message)
{
    vd_error err;
    if (vd_check_message_size(message->size, &err) != VD_OK)
        vd_stream_close(stream, &err);
    pthread_mutex_lock(&stream->mutex);
    if (!stream->closing && !stream->shut)
        vd_rope_queue_push(&stream->queue, message);
    advance_and_unlock(stream);
    vd_rope_clear(message);
}

void vd_stream_close(vd_stream *stream, const vd_error *why)
{
    pthread_mutex_lock(&stream->mutex);
    stream->closing = true;
    if (why && !stream->failure) {
        stream->failure = VD_NEW(vd_error);
        *stream->failure = *why;
        stream->shut = true;
    }
    advance_and_unlock(stream);
    if (why && stream->call)
        grpc_call_cancel_with_status(stream->call, (grpc_status_code)why->code, why->message, NULL);
}

static void report_if_over(vd_stream *stream)
{
    if (!stream->call_over || !stream->reads_over)
        return;
    vd_error status = {VD_OK};
    if (stream->channel)
        vd_dialled_status(&stream->dialled, &status);
    else if (stream->cancelled)
        vd_error_set(&status, VD_CANCELLED, "The stream was cancelled, or its connection lost");
    pthread_mutex_lock(&stream->mutex);
    stream->shut = true;
    if (stream->failure)
        status = *stream->failure;
    vd_rope_queue unsent = stream->queue;
    stream->queue = (vd_rope_queue){0};
    pthread_mutex_unlock(&stream->mutex);
    vd_rope_queue_clear(&unsent);
    stream->events->on_close(stream->context, &status);
}

static void start_read(vd_stream *stream)
{
    grpc_op op = {.op = GRPC_OP_RECV_MESSAGE,
                  .data.recv_message.recv_message = &stream->message.buffer};
    vd_rpc_submit(stream->rpc, stream->call, &op, 1, &stream->read);
}

/* Starts the read that is due, unless it is still held back. */
static void change_holds(vd_stream *stream, int change, bool is_due)
{
    pthread_mutex_lock(&stream->mutex);
    stream->holds += change;
    is_due |= stream->read_is_due;
    bool starts = is_due && stream->holds <= 0 && vd_rpc_enter(stream->rpc);
    stream->read_is_due = is_due && !starts;
    pthread_mutex_unlock(&stream->mutex);
    if (starts) {
        start_read(stream);
        vd_rpc_leave(stream->rpc);
    }
}

void vd_stream_hold(vd_stream *stream)
{
    change_holds(stream, 1, false);
}

void vd_stream_resume(vd_stream *stream)
{
    change_holds(stream, -1, false);
}

static void was_read(void *owner, bool ok)
{
    vd_stream *stream = owner;
    bool more = ok && stream->message.buffer;
    if (more && stream->watched.channel)
        atomic_store_explicit(&vd_channel_pulse(stream->watched.channel)->is_heard, true,
                              memory_order_relaxed);
    if (more) {
        vd_reader message = vd_received_open(&stream->message);
        vd_traffic_add(&stream->traffic->received, message.left);
        stream->events->on_message(stream->context, message);
    }
    vd_received_release(&stream->message);
    if (more && stream->call_over)
        start_read(stream);
    else if (more)
        change_holds(stream, 0, true);
    if (more)
        return;
    stream->reads_over = true;
    if (!stream->channel && !stream->call_over) {
        if (stream->events->on_read_end)
            stream->events->on_read_end(stream->context);
        else
            vd_stream_close(stream, NULL);
    }
    report_if_over(stream);
}

static void ended(void *owner, bool ok)
{
    (void)ok;
    vd_stream *stream = owner;
    vd_watch_end(&stream->watched);
    if (!stream->channel)
        stream->rpc->open_streams--;
    else if (!vd_dialled_is_over(&stream->dialled, &stream->ended))
        return;
    stream->call_over = true;
    pthread_mutex_lock(&stream->mutex);
    bool was_held = stream->read_is_due;
    stream->read_is_due = false;
    pthread_mutex_unlock(&stream->mutex);
    if (was_held)
        start_read(stream);
    report_if_over(stream);
}

static void give_up(vd_watched *watched, const vd_error *why)
{
    vd_stream_close(VD_CONTAINER(watched, vd_stream, watched), why);
}

void vd_stream_watch(vd_stream *stream, const char *address)
{
    if (stream->call_over)
        return;
    vd_channel *channel = vd_channel_new(stream->rpc, address);
    stream->watched.may_be_absent = true;
    vd_watch_begin(&stream->watched, channel);
    vd_unref(channel);
}

static vd_stream *new_stream(vd_rpc *rpc)
{
    vd_stream *stream = VD_NEW(vd_stream);
    vd_object_init(&stream->base, &stream_class);
    stream->rpc = vd_ref(rpc);
    stream->watched.give_up = give_up;
    stream->ended = (vd_event){ended, stream};
    stream->read = (vd_event){was_read, stream};
    stream->written = (vd_event){written, stream};
    pthread_mutex_init(&stream->mutex, NULL);
    return stream;
}

vd_stream *vd_stream_accept(vd_rpc *rpc, grpc_call *call, vd_traffic *traffic)
{
    vd_stream *stream = new_stream(rpc);
    rpc->open_streams++;
    stream->call = call;
    stream->traffic = traffic;
    return stream;
}

vd_stream *vd_stream_new(vd_channel *channel, const char *path)
{
    vd_stream *stream = new_stream(vd_channel_rpc(channel));
    stream->channel = vd_ref(channel);
    stream->path = vd_strdup(path);
    stream->traffic = vd_traffic_of(stream->rpc, path);
    return stream;
}

bool vd_stream_start(vd_stream *stream, const vd_stream_events *events, void *context)
{
    if (!vd_rpc_enter(stream->rpc))
        return false;
    stream->events = events;
    stream->context = context;
    grpc_op ops[VD_DIAL_OPS] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA},
        {.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
         .data.recv_close_on_server.cancelled = &stream->cancelled},
    };
    if (stream->channel) {
        vd_dial(stream->channel, stream->path, NULL, &stream->dialled, ops);
        stream->call = stream->dialled.call;
        vd_watch_begin(&stream->watched, stream->channel);
    }
    vd_rpc_submit(stream->rpc, stream->call, ops, stream->channel ? VD_DIAL_OPS : 2,
                  &stream->ended);
    start_read(stream);
    vd_rpc_leave(stream->rpc);
    return true;
}
