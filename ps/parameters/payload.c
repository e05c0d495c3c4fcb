#include "ps/parameters/payload.h"

#include <string.h>

enum {
    /* Small enough that the peer works on one frame while the next is sent, and within its cache.
     */
    FRAME_BYTES = 512 << 10,
    HALVES_AT_ONCE = 1024,
    DATA_FIELD = 3,
    COUNTED = 2, /* Protobuf's wire type for bytes and messages. */
};

void vd_payload_add(vd_payload *payload, const void *data, size_t size, vd_dtype wire_type,
                    void *owner)
{
    size_t shrink = wire_type ? 2 : 1;
    size /= shrink;
    payload->size += size;
    if (payload->runs.count) {
        vd_payload_run *last = &payload->runs.items[payload->runs.count - 1];
        if (last->data && last->data + last->size * shrink == data &&
            last->wire_type == wire_type && last->owner == owner) {
            last->size += size;
            return;
        }
    }
    if (size)
        VD_PUSH(&payload->runs, (vd_payload_run){(uint8_t *)data, size, wire_type, owner});
}

void vd_payload_rewind(vd_payload *payload)
{
    payload->moved = payload->run = payload->offset = 0;
}

void vd_payload_clear(vd_payload *payload)
{
    free(payload->runs.items);
    *payload = (vd_payload){0};
}

static void advance(vd_payload *payload, size_t size)
{
    payload->moved += size;
    payload->offset += size;
    if (payload->offset == payload->runs.items[payload->run].size) {
        payload->run++;
        payload->offset = 0;
    }
}

static void begin_field(vd_rope *frame, unsigned field, size_t size)
{
    vd_rope_append_varint(frame, field << 3 | COUNTED);
    vd_rope_append_varint(frame, size);
}

/* Runs of halves start and end on an element, but may follow a run of odd length. */
static size_t frame_size(const vd_payload *payload)
{
    size_t left = payload->size - payload->moved;
    if (left <= FRAME_BYTES + FRAME_BYTES / 4)
        return left;
    size_t end = payload->offset + FRAME_BYTES;
    const vd_payload_run *run = &payload->runs.items[payload->run];
    for (; end > run->size; run++)
        end -= run->size;
    return FRAME_BYTES - (run->wire_type ? end % 2 : 0);
}

vd_rope vd_payload_next_frame(vd_payload *payload, vd_header_field field, const void *header)
{
    vd_rope frame = {0};
    if (header) {
        begin_field(&frame, field, protobuf_c_message_get_packed_size(header));
        vd_rope_append_message(&frame, header);
    }
    size_t left = frame_size(payload);
    if (left)
        begin_field(&frame, DATA_FIELD, left);
    for (size_t size; left; left -= size) {
        const vd_payload_run *run = &payload->runs.items[payload->run];
        size = VD_MIN(left, run->size - payload->offset);
        if (run->wire_type) {
            uint16_t halves[HALVES_AT_ONCE];
            size = VD_MIN(size, sizeof halves);
            vd_narrow_halves(run->wire_type, halves, (float *)run->data + payload->offset / 2,
                             (int64_t)size / 2);
            vd_rope_append(&frame, halves, size);
        } else if (run->owner) {
            vd_rope_lend(&frame, run->owner, run->data + payload->offset, size);
        } else {
            vd_rope_append(&frame, run->data + payload->offset, size);
        }
        advance(payload, size);
    }
    return frame;
}

/* Returns how many of the `size` bytes it has taken. */
static size_t widen(vd_payload *payload, const vd_payload_run *run, vd_reader data, size_t size)
{
    uint16_t halves[HALVES_AT_ONCE];
    uint8_t *bytes = (uint8_t *)halves;
    size_t held = payload->offset % 2;
    bytes[0] = payload->odd_byte;
    data.left = VD_MIN(size, sizeof halves - held);
    vd_reader_drain(data, bytes + held);
    vd_widen_halves(run->wire_type, (float *)run->data + payload->offset / 2, halves,
                    (int64_t)(held + data.left) / 2);
    payload->odd_byte = bytes[held + data.left - 1];
    return data.left;
}

vd_code vd_payload_fill(vd_payload *payload, vd_reader data, vd_error *err)
{
    bool fits = data.left <= payload->size - payload->moved;
    while (fits && data.left) {
        const vd_payload_run *run = &payload->runs.items[payload->run];
        size_t size = VD_MIN(data.left, run->size - payload->offset);
        uint8_t *to = NULL;
        if (run->wire_type)
            size = widen(payload, run, data, size);
        else if (run->data)
            to = run->data + payload->offset;
        fits = vd_reader_copy(&data, to, size);
        advance(payload, size);
    }
    return fits ? VD_OK
                : vd_fail(err, VD_INVALID_ARGUMENT,
                          "A frame's data runs past the end of a payload of %zu bytes",
                          payload->size);
}

static bool skip_value(vd_reader *frame, uint64_t wire_type)
{
    enum { VARINT = 0, FIXED64 = 1, FIXED32 = 5 };
    uint64_t value;
    if (wire_type == VARINT)
        return vd_reader_varint(frame, &value);
    return (wire_type == FIXED64 || wire_type == FIXED32) &&
           vd_reader_copy(frame, NULL, wire_type == FIXED64 ? 8 : 4);
}

vd_code vd_split_frame(vd_reader frame, vd_header_field field, vd_frame_parts *out, vd_error *err)
{
    *out = (vd_frame_parts){0};
    while (frame.left) {
        uint64_t tag;
        vd_reader value;
        if (!vd_reader_varint(&frame, &tag) ||
            !(tag % 8 == COUNTED ? vd_reader_counted(&frame, &value) : skip_value(&frame, tag % 8)))
            return vd_fail(err, VD_INVALID_ARGUMENT, "A message is not a varden.v1.Frame");
        if (tag == (field << 3 | COUNTED)) {
            out->has_header = true;
            out->header = value;
        } else if (tag == (DATA_FIELD << 3 | COUNTED)) {
            out->data = value;
        }
    }
    return VD_OK;
}
