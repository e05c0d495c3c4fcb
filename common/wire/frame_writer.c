#include <string.h>

#include "common/wire/frame_coding.h"
#include "common/wire/varint.h"

/* A frame that cannot be encoded yet, with references to its tensors and a copy of its text. */
typedef struct held {
    struct held *next;
    vd_frame frame;
    vd_tensor *content;
} held;

/* `first` is a large tensor, of which `sent` bytes have been encoded. */
typedef struct {
    held *first, *last;
    size_t sent, granted;
    bool announced;
} lane;

static void put_numbers(vd_rope *rope, const uint64_t *numbers, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += vd_varint_size(numbers[i]);
    uint8_t *at = vd_rope_extend(rope, size);
    for (size_t i = 0; i < count; i++)
        at += vd_varint_put(at, numbers[i]);
}

#define PUT(rope, ...)                                                                             \
    put_numbers(rope, (uint64_t[]){__VA_ARGS__}, VD_COUNT(((uint64_t[]){__VA_ARGS__})))

static void put_text(vd_rope *rope, const char *text)
{
    size_t length = text ? strnlen(text, VD_MESSAGE_SIZE - 1) : 0;
    vd_rope_append_varint(rope, length);
    vd_rope_append(rope, text, length);
}

/* The next chunk's worth from `offset` on. Returns its size. */
static size_t put_run(vd_rope *rope, vd_tensor *content, size_t offset)
{
    size_t size = VD_MIN(vd_tensor_bytes(content) - offset, (size_t)VD_CHUNK_BYTES);
    vd_rope_append_varint(rope, size);
    vd_rope_lend(rope, content, (const uint8_t *)content->data + offset, size);
    return size;
}

void vd_hello_write(vd_rope *rope, const vd_hello *hello)
{
    PUT(rope, VD_LINK_VERSION, hello->link_id, hello->from.incarnation, hello->from.seed);
    put_text(rope, hello->from.address);
    put_text(rope, hello->from.task);
    put_text(rope, hello->dialled);
}

static vd_rope *open_message(vd_frame_writer *writer)
{
    if (writer->open.size >= VD_CHUNK_BYTES)
        vd_rope_queue_push(&writer->full, &writer->open);
    return &writer->open;
}

static bool needs_grant(const vd_tensor *content)
{
    return vd_tensor_bytes(content) > VD_UNASKED_BYTES;
}

/* Returns how many bytes of `content` it covers. */
static size_t put_frame(vd_rope *rope, const vd_frame *frame, vd_tensor *content)
{
    PUT(rope, frame->type, frame->step);
    if (frame->type == VD_FRAME_RUN) {
        PUT(rope, frame->graph);
    } else if (frame->type == VD_FRAME_DONE || frame->type == VD_FRAME_ABORT) {
        PUT(rope, frame->code);
        put_text(rope, frame->message);
    } else if (frame->type == VD_FRAME_TENSOR) {
        PUT(rope, frame->key.edge, frame->key.frame, frame->key.iteration,
            content ? frame->tensor->dtype : VD_NO_TYPE);
    }
    if (!content)
        return 0;
    const vd_shape *shape = &frame->tensor->shape;
    PUT(rope, (uint64_t)shape->rank);
    put_numbers(rope, (const uint64_t *)shape->dims, (size_t)shape->rank);
    PUT(rope, vd_tensor_bytes(content));
    if (!needs_grant(content))
        return put_run(rope, content, 0);
    PUT(rope, 0);
    return 0;
}

static bool is_large(const vd_tensor *content)
{
    return content && vd_tensor_bytes(content) > VD_CHUNK_BYTES;
}

void vd_frame_writer_add(vd_frame_writer *writer, const vd_frame *frame, vd_tensor *content)
{
    lane *l = vd_map_get(&writer->lanes, &frame->step, sizeof frame->step);
    if ((!l && !is_large(content)) || (int)frame->type == VD_FRAME_GRANT) {
        put_frame(open_message(writer), frame, content);
        return;
    }
    if (!l) {
        l = VD_NEW(lane);
        vd_map_put(&writer->lanes, &frame->step, sizeof frame->step, l);
    }
    held *h = VD_NEW(held);
    h->frame = *frame;
    h->frame.tensor = content ? vd_ref(frame->tensor) : NULL;
    h->frame.message = frame->message ? vd_strdup(frame->message) : NULL;
    h->content = vd_ref(content);
    *(l->first ? &l->last->next : &l->first) = h;
    l->last = h;
}

static void drop_first(lane *l)
{
    held *h = l->first;
    l->first = h->next;
    l->sent = l->granted = 0;
    l->announced = false;
    vd_unref(h->frame.tensor);
    vd_unref(h->content);
    free((char *)h->frame.message);
    free(h);
}

/* Encodes one chunk, and after a tensor's last one the small frames that waited for it. */
static void advance(vd_frame_writer *writer, lane *l)
{
    vd_rope *rope = open_message(writer);
    if (!l->announced) {
        l->sent = put_frame(rope, &l->first->frame, l->first->content);
        l->announced = true;
    } else {
        PUT(rope, VD_FRAME_CHUNK, l->first->frame.step);
        l->sent += put_run(rope, l->first->content, l->sent);
    }
    if (l->sent < vd_tensor_bytes(l->first->content))
        return;
    for (drop_first(l); l->first && !is_large(l->first->content); drop_first(l))
        put_frame(open_message(writer), &l->first->frame, l->first->content);
}

void vd_frame_writer_resume(vd_frame_writer *writer, uint64_t step)
{
    lane *l = vd_map_get(&writer->lanes, &step, sizeof step);
    if (l)
        l->granted += VD_GRANT_BYTES;
}

static bool awaits_grant(const lane *l)
{
    return l->announced && needs_grant(l->first->content) && l->sent >= l->granted;
}

bool vd_frame_writer_take(vd_frame_writer *writer, vd_rope *message)
{
    vd_map_entry *next = writer->lanes.first;
    while (next && awaits_grant(vd_map_value(next)))
        next = vd_map_next(next);
    if (next) {
        lane *l = vd_map_value(next);
        vd_map_erase(&writer->lanes, next);
        advance(writer, l);
        if (l->first)
            vd_map_put(&writer->lanes, &l->first->frame.step, sizeof(uint64_t), l);
        else
            free(l);
    }
    if (vd_rope_queue_pop(&writer->full, message))
        return true;
    *message = writer->open;
    writer->open = (vd_rope){0};
    return message->size > 0;
}

static void free_lane(void *value)
{
    lane *l = value;
    while (l->first)
        drop_first(l);
    free(l);
}

void vd_frame_writer_clear(vd_frame_writer *writer)
{
    vd_rope_queue_clear(&writer->full);
    vd_rope_clear(&writer->open);
    vd_map_clear(&writer->lanes, free_lane);
}
