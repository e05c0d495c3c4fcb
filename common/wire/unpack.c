#include "common/wire/unpack.h"

#include "common/machine.h"
#include "common/wire/varint.h"

/* An honest graph unpacks to about ten times its size, and a list of small numbers to eight. */
enum { BUDGET_PER_BYTE = 32, BASE_BUDGET = 1 << 20, SURVEYED_BYTES = 32 << 20 };

typedef struct {
    vd_arena *arena;
    size_t left;
    size_t unsurveyed; /* Taken since the machine was last asked for room. */
    bool exhausted, starved;
} budget;

static void *budget_alloc(void *context, size_t size)
{
    budget *b = context;
    if ((b->unsurveyed += size) >= SURVEYED_BYTES) {
        b->starved |= !vd_machine_has_room(b->unsurveyed);
        b->unsurveyed = 0;
    }
    void *memory = size <= b->left && !b->starved ? vd_arena_try_alloc(b->arena, size) : NULL;
    if (memory)
        b->left -= size;
    else
        b->exhausted = true;
    return memory;
}

static void budget_free(void *context, void *memory)
{
    (void)context;
    (void)memory;
}

static vd_code malformed(const ProtobufCMessageDescriptor *type, vd_error *err)
{
    return vd_fail(err, VD_INVALID_ARGUMENT, "The bytes are not a valid %s", type->name);
}

static vd_code check_depth(const ProtobufCMessageDescriptor *type, const uint8_t *at,
                           const uint8_t *end, int depth, vd_error *err)
{
    if (depth > VD_MAX_MESSAGE_DEPTH)
        return vd_fail(err, VD_INVALID_ARGUMENT, "A %s is nested more than %d messages deep",
                       type->name, VD_MAX_MESSAGE_DEPTH);
    while (at < end) {
        uint64_t tag, length;
        /* protobuf-c lets in a field number of zero if it is padded, and then writes it back. */
        if (!vd_varint_get(&at, end, &tag) || tag > UINT32_MAX || tag >> 3 == 0)
            return malformed(type, err);
        unsigned wire_type = tag & 7;
        if (wire_type == PROTOBUF_C_WIRE_TYPE_64BIT || wire_type == PROTOBUF_C_WIRE_TYPE_32BIT)
            length = wire_type == PROTOBUF_C_WIRE_TYPE_64BIT ? 8 : 4;
        else if (wire_type > PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED ||
                 !vd_varint_get(&at, end, &length))
            return malformed(type, err);
        if (wire_type == PROTOBUF_C_WIRE_TYPE_VARINT)
            continue;
        if (length > (size_t)(end - at))
            return malformed(type, err);
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, (unsigned)(tag >> 3));
        if (field && field->type == PROTOBUF_C_TYPE_MESSAGE)
            VD_TRY(check_depth(field->descriptor, at, at + length, depth + 1, err));
        at += length;
    }
    return VD_OK;
}

vd_code vd_unpack(vd_arena *arena, const ProtobufCMessageDescriptor *type, const void *data,
                  size_t size, void *out, vd_error *err)
{
    const uint8_t *bytes = size ? data : (const uint8_t *)"";
    VD_TRY(check_depth(type, bytes, bytes + size, 1, err));
    budget b = {arena, BASE_BUDGET + BUDGET_PER_BYTE * size};
    ProtobufCAllocator allocator = {budget_alloc, budget_free, &b};
    ProtobufCMessage *message = protobuf_c_message_unpack(type, &allocator, size, bytes);
    if (b.starved)
        return vd_fail(err, VD_RESOURCE_EXHAUSTED,
                       "The machine has no memory for a %s of %zu bytes", type->name, size);
    if (b.exhausted)
        return vd_fail(err, VD_RESOURCE_EXHAUSTED,
                       "A %s of %zu bytes would take more than %d times that in memory", type->name,
                       size, BUDGET_PER_BYTE);
    if (!message)
        return malformed(type, err);
    *(void **)out = message;
    return VD_OK;
}

void *vd_message_new(vd_arena *arena, const ProtobufCMessageDescriptor *type)
{
    void *message = vd_arena_alloc(arena, 1, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

void *vd_messages_new(vd_arena *arena, const ProtobufCMessageDescriptor *type, size_t count)
{
    void **messages = vd_arena_alloc(arena, count, sizeof *messages);
    for (size_t i = 0; i < count; i++)
        messages[i] = vd_message_new(arena, type);
    return messages;
}
