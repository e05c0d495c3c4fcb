#include "common/wire/frame_coding.h"
#include "common/wire/tensor_proto.h"

/* A tensor that comes in chunks. Plain elements go straight to their place: `content` is then the
 * tensor itself. */
typedef struct {
    vd_object base;
    vd_transfer transfer;
    vd_intake *intake;
    vd_frame_reader *reader; /* Until the last chunk. */
    uint64_t step;
    vd_frame_key key;
    vd_dtype dtype;
    vd_shape shape;
    vd_tensor *content; /* Made when the first bytes come. */
    size_t filled;
    char *refusal; /* Why there was no room for it. Its bytes are then dropped. */
} arrival;

static vd_code malformed(const char *what, vd_error *err)
{
    return vd_fail(err, VD_INVALID_ARGUMENT, "A malformed %s was received", what);
}

static bool read_text(vd_reader *reader, char text[VD_MESSAGE_SIZE])
{
    vd_reader bytes;
    if (!vd_reader_counted(reader, &bytes) || bytes.left >= VD_MESSAGE_SIZE)
        return false;
    vd_reader_drain(bytes, text);
    text[bytes.left] = '\0';
    return true;
}

vd_code vd_hello_read(vd_reader message, vd_arena *arena, vd_hello *hello, vd_error *err)
{
    uint64_t version;
    if (!vd_reader_varint(&message, &version))
        return malformed("hello", err);
    if (version != VD_LINK_VERSION)
        return vd_fail(err, VD_FAILED_PRECONDITION,
                       "One task speaks version %llu of varden's link protocol and the other "
                       "version %d. Run the same release on every task",
                       (unsigned long long)version, VD_LINK_VERSION);
    if (!vd_reader_varint(&message, &hello->link_id) ||
        !vd_reader_varint(&message, &hello->from.incarnation) ||
        !vd_reader_varint(&message, &hello->from.seed))
        return malformed("hello", err);
    const char **texts[] = {&hello->from.address, &hello->from.task, &hello->dialled};
    for (size_t i = 0; i < VD_COUNT(texts); i++) {
        char text[VD_MESSAGE_SIZE];
        if (!read_text(&message, text))
            return malformed("hello", err);
        *texts[i] = vd_arena_strdup(arena, text);
    }
    return message.left ? malformed("hello", err) : VD_OK;
}

static bool read_shape(vd_reader *message, vd_shape *shape)
{
    uint64_t rank;
    if (!vd_reader_varint(message, &rank) || rank > VD_MAX_RANK)
        return false;
    shape->rank = (int)rank;
    for (int i = 0; i < shape->rank; i++)
        if (!vd_reader_varint(message, (uint64_t *)&shape->dims[i]))
            return false;
    return true;
}

static bool needs_grant(const arrival *a)
{
    return a->transfer.size > VD_UNASKED_BYTES;
}

static void admit(vd_transfer *transfer)
{
    const arrival *a = VD_CONTAINER(transfer, arrival, transfer);
    for (int bytes = 0; bytes < VD_GRANTED_AHEAD; bytes += VD_GRANT_BYTES)
        a->reader->grant(a->reader->context, a->step);
}

static vd_code fill(arrival *a, vd_reader run, vd_error *err)
{
    if (run.left > a->transfer.size - a->filled || (needs_grant(a) && !a->transfer.is_admitted))
        return malformed("chunk", err);
    bool plain = vd_dtype_is_plain(a->dtype);
    if (!a->content && !a->refusal &&
        vd_tensor_new(a->reader->buffers, plain ? a->dtype : VD_U8,
                      plain ? &a->shape : VD_SHAPE((int64_t)a->transfer.size), &a->content,
                      err) != VD_OK)
        a->refusal = vd_strdup(err->message);
    if (a->content)
        vd_reader_drain(run, (uint8_t *)a->content->data + a->filled);
    size_t before = a->filled;
    a->filled += run.left;
    /* Keeps the sender VD_GRANTED_AHEAD ahead, and leaves no grant over for its next tensor. */
    size_t through = a->filled / VD_GRANT_BYTES * VD_GRANT_BYTES;
    if (through > before && through + VD_GRANTED_AHEAD - VD_GRANT_BYTES < a->transfer.size &&
        needs_grant(a))
        a->reader->grant(a->reader->context, a->step);
    a->transfer.last_heard = vd_now();
    return VD_OK;
}

static void destroy_arrival(vd_object *object)
{
    arrival *a = (arrival *)object;
    if (needs_grant(a))
        vd_intake_remove(a->intake, &a->transfer);
    vd_unref(a->content);
    free(a->refusal);
    free(a);
}

static const vd_class arrival_class = {"arrival", destroy_arrival};

/* Sets `frame->tensor` to a new reference, or else `*pending` if chunks will follow. */
static vd_code read_tensor(vd_frame_reader *reader, vd_reader *message, vd_frame *frame,
                           bool *pending, vd_error *err)
{
    uint64_t dtype, size;
    vd_shape shape;
    vd_reader run;
    if (!vd_reader_varint(message, &frame->key.edge) ||
        !vd_reader_varint(message, &frame->key.frame) ||
        !vd_reader_varint(message, &frame->key.iteration) || !vd_reader_varint(message, &dtype) ||
        dtype >= VD_DTYPE_LIMIT)
        return malformed("tensor frame", err);
    if (dtype == VD_NO_TYPE)
        return VD_OK;
    if (!read_shape(message, &shape) || !vd_reader_varint(message, &size) ||
        !vd_reader_counted(message, &run) || run.left > size)
        return malformed("tensor frame", err);
    if (run.left == size)
        return vd_tensor_from_content(reader->buffers, dtype, &shape, run, &frame->tensor, err);

    VD_TRY(vd_check_content(dtype, &shape, size, err));
    if (size > VD_UNASKED_BYTES && run.left)
        return malformed("tensor frame", err);
    arrival *a = VD_NEW(arrival);
    *a = (arrival){{0},         {size, admit}, reader->intake, reader,
                   frame->step, frame->key,    dtype,          shape};
    vd_object_init(&a->base, &arrival_class);
    vd_map_put(&reader->arriving, &frame->step, sizeof frame->step, a);
    *pending = true;
    if (!needs_grant(a))
        return fill(a, run, err);
    vd_intake_add(reader->intake, &a->transfer);
    return VD_OK;
}

static vd_code read_chunk(vd_frame_reader *reader, vd_reader *message, arrival *a, vd_frame *frame,
                          bool *pending, vd_error *err)
{
    vd_reader run;
    size_t size = a->transfer.size;
    if (!vd_reader_counted(message, &run))
        return malformed("chunk", err);
    VD_TRY(fill(a, run, err));
    *pending = a->filled < size;
    if (*pending)
        return VD_OK;
    frame->type = VD_FRAME_TENSOR;
    frame->key = a->key;
    vd_code rc = VD_OK;
    if (!a->content) {
        rc = vd_fail(err, VD_RESOURCE_EXHAUSTED, "%s", a->refusal);
    } else if (vd_dtype_is_plain(a->dtype)) {
        vd_normalize_bools(a->content);
        frame->tensor = vd_ref(a->content);
    } else {
        vd_piece whole = {a->content->data, size, NULL};
        rc = vd_tensor_from_content(reader->buffers, a->dtype, &a->shape, vd_reader_of(&whole, 1),
                                    &frame->tensor, err);
    }
    vd_map_remove(&reader->arriving, &frame->step, sizeof frame->step);
    vd_unref(a->content);
    a->content = NULL;
    if (rc == VD_OK && needs_grant(a))
        frame->room = a;
    else
        vd_unref(a);
    return rc;
}

static vd_code read_frame(vd_frame_reader *reader, vd_reader *message, vd_frame *frame,
                          char text[VD_MESSAGE_SIZE], bool *pending, vd_error *err)
{
    uint64_t type, code;
    if (!vd_reader_varint(message, &type) || !vd_reader_varint(message, &frame->step))
        return malformed("frame", err);
    arrival *a = vd_map_get(&reader->arriving, &frame->step, sizeof frame->step);
    if (a && type != VD_FRAME_GRANT)
        return type == VD_FRAME_CHUNK ? read_chunk(reader, message, a, frame, pending, err)
                                      : malformed("series of chunks", err);
    frame->type = (vd_frame_type)type;
    switch (type) {
    case VD_FRAME_RUN:
        if (!vd_reader_varint(message, &frame->graph))
            return malformed("run frame", err);
        return VD_OK;
    case VD_FRAME_TENSOR:
        return read_tensor(reader, message, frame, pending, err);
    case VD_FRAME_DONE:
    case VD_FRAME_ABORT:
        if (!vd_reader_varint(message, &code) || !read_text(message, text))
            return malformed("status frame", err);
        frame->code = vd_code_from_wire((long long)code);
        frame->message = text;
        return VD_OK;
    case VD_FRAME_CLEANUP:
    case VD_FRAME_GRANT:
        return VD_OK;
    default:
        return malformed("frame type", err);
    }
}

vd_code vd_frame_reader_feed(vd_frame_reader *reader, vd_reader message,
                             void (*deliver)(void *context, const vd_frame *frame), void *context,
                             vd_error *err)
{
    while (message.left) {
        vd_frame frame = {0};
        char text[VD_MESSAGE_SIZE];
        bool pending = false;
        vd_code rc = read_frame(reader, &message, &frame, text, &pending, err);
        /* A tensor with no room has still been read to its end: its step fails, and not the link.
         */
        if (rc == VD_RESOURCE_EXHAUSTED)
            frame = (vd_frame){VD_FRAME_ABORT, frame.step, .code = rc, .message = err->message};
        else if (rc != VD_OK)
            return rc;
        if (!pending)
            deliver(context, &frame);
        vd_unref(frame.tensor);
        vd_unref(frame.room);
    }
    return VD_OK;
}

void vd_frame_reader_clear(vd_frame_reader *reader)
{
    vd_map_clear(&reader->arriving, vd_unref);
}
