#include "common/wire/rope.h"

#include <string.h>

#include "common/machine.h"
#include "common/wire/unpack.h"
#include "common/wire/varint.h"

/* Lending costs an allocation and an I/O vector, about as much as copying SHORTEST_LOAN bytes. */
enum { FIRST_BLOCK = 512, LARGEST_BLOCK = 32 << 10, SHORTEST_LOAN = 2048 };

typedef struct vd_rope_block {
    vd_object base;
    size_t used, capacity;
    uint8_t bytes[];
} block;

static void destroy_block(vd_object *object)
{
    free(object);
}

static const vd_class block_class = {"rope block", destroy_block};

void vd_rope_clear(vd_rope *rope)
{
    for (size_t i = 0; i < rope->pieces.count; i++)
        vd_unref(rope->pieces.items[i].owner);
    free(rope->pieces.items);
    vd_unref(rope->block);
    *rope = (vd_rope){0};
}

static void add_block(vd_rope *rope, size_t size)
{
    size_t capacity = rope->block ? VD_MIN(4 * rope->block->capacity, LARGEST_BLOCK) : FIRST_BLOCK;
    capacity = VD_MAX(capacity, size);
    block *fresh = vd_realloc(NULL, 1, sizeof *fresh + capacity);
    vd_object_init(&fresh->base, &block_class);
    fresh->used = 0;
    fresh->capacity = capacity;
    vd_unref(rope->block);
    rope->block = fresh;
}

uint8_t *vd_rope_extend(vd_rope *rope, size_t size)
{
    if (!rope->block || size > rope->block->capacity - rope->block->used)
        add_block(rope, size);
    uint8_t *room = rope->block->bytes + rope->block->used;
    rope->block->used += size;
    rope->size += size;
    size_t count = rope->pieces.count;
    if (count && rope->pieces.items[count - 1].owner == rope->block)
        rope->pieces.items[count - 1].size += size;
    else if (size)
        VD_PUSH(&rope->pieces, (vd_piece){room, size, vd_ref(rope->block)});
    return room;
}

void vd_rope_append(vd_rope *rope, const void *data, size_t size)
{
    if (size)
        memcpy(vd_rope_extend(rope, size), data, size);
}

void vd_rope_append_varint(vd_rope *rope, uint64_t value)
{
    uint8_t bytes[VD_MAX_VARINT];
    vd_rope_append(rope, bytes, vd_varint_put(bytes, value));
}

void vd_rope_append_message(vd_rope *rope, const void *message)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    if (size)
        protobuf_c_message_pack(message, vd_rope_extend(rope, size));
}

void vd_rope_lend(vd_rope *rope, void *owner, const void *data, size_t size)
{
    if (size < SHORTEST_LOAN) {
        vd_rope_append(rope, data, size);
        return;
    }
    VD_PUSH(&rope->pieces, (vd_piece){data, size, vd_ref(owner)});
    rope->size += size;
}

vd_reader vd_reader_of(const vd_piece *pieces, size_t count)
{
    vd_reader reader = {.piece = pieces};
    for (size_t i = 0; i < count; i++)
        reader.left += pieces[i].size;
    return reader;
}

/* How many bytes can be read in one run. Some must be left. */
static size_t settle(vd_reader *reader)
{
    while (reader->offset == reader->piece->size) {
        reader->piece++;
        reader->offset = 0;
    }
    return reader->piece->size - reader->offset;
}

bool vd_reader_copy(vd_reader *reader, void *to, size_t size)
{
    if (size > reader->left)
        return false;
    reader->left -= size;
    for (size_t done = 0, run; done < size; done += run) {
        run = settle(reader);
        run = VD_MIN(run, size - done);
        if (to)
            memcpy((uint8_t *)to + done, reader->piece->data + reader->offset, run);
        reader->offset += run;
    }
    return true;
}

bool vd_reader_varint(vd_reader *reader, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64 && reader->left; shift += 7) {
        settle(reader);
        uint8_t byte = reader->piece->data[reader->offset++];
        reader->left--;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

bool vd_reader_split(vd_reader *reader, size_t size, vd_reader *part)
{
    *part = (vd_reader){reader->piece, reader->offset, size};
    return vd_reader_copy(reader, NULL, size);
}

bool vd_reader_counted(vd_reader *reader, vd_reader *part)
{
    uint64_t size;
    return vd_reader_varint(reader, &size) && vd_reader_split(reader, size, part);
}

void vd_reader_drain(vd_reader reader, void *to)
{
    bool enough = vd_reader_copy(&reader, to, reader.left);
    (void)enough;
}

vd_code vd_reader_unpack(vd_reader reader, vd_arena *arena, const ProtobufCMessageDescriptor *type,
                         void *out, vd_error *err)
{
    if (reader.left == 0)
        return vd_unpack(arena, type, NULL, 0, out, err);
    if (settle(&reader) >= reader.left)
        return vd_unpack(arena, type, reader.piece->data + reader.offset, reader.left, out, err);
    uint8_t *flat = vd_machine_has_room(reader.left) ? malloc(reader.left) : NULL;
    if (!flat)
        return vd_fail(err, VD_RESOURCE_EXHAUSTED, "There is no memory for a %s of %zu bytes",
                       type->name, reader.left);
    vd_reader_drain(reader, flat);
    vd_code rc = vd_unpack(arena, type, flat, reader.left, out, err);
    free(flat);
    return rc;
}

vd_code vd_check_message_size(size_t size, vd_error *err)
{
    if (size <= VD_MAX_MESSAGE_BYTES)
        return VD_OK;
    return vd_fail(err, VD_INVALID_ARGUMENT, "A message of %zu bytes exceeds the limit of 2 GiB",
                   size);
}
