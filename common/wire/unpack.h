/* The one way to parse a protobuf message: protobuf-c alone would recurse and allocate without
 * limit. */
#ifndef VD_COMMON_WIRE_UNPACK_H
#define VD_COMMON_WIRE_UNPACK_H

#include <protobuf-c/protobuf-c.h>

#include "common/arena.h"

enum { VD_MAX_MESSAGE_DEPTH = 100 };

/* `out` is the address of a pointer to the generated type. The message lives in `arena`.
 * Submessages that are absent, map values included, are NULL. */
VD_NODISCARD vd_code vd_unpack(vd_arena *arena, const ProtobufCMessageDescriptor *type,
                               const void *data, size_t size, void *out, vd_error *err);

/* An initialized message, and an array of pointers to `count` of them, in `arena`. */
void *vd_message_new(vd_arena *arena, const ProtobufCMessageDescriptor *type);
void *vd_messages_new(vd_arena *arena, const ProtobufCMessageDescriptor *type, size_t count);

#endif
