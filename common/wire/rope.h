/* A message as a list of pieces, so that tensor bytes are never gathered into one buffer. A rope
 * is written and a reader is read by one thread at a time. */
#ifndef VD_COMMON_WIRE_ROPE_H
#define VD_COMMON_WIRE_ROPE_H

#include <protobuf-c/protobuf-c.h>

#include "common/arena.h"

/* The longest message that gRPC and protobuf can carry. */
#define VD_MAX_MESSAGE_BYTES ((size_t)INT32_MAX)
VD_NODISCARD vd_code vd_check_message_size(size_t size, vd_error *err);

typedef struct {
    const uint8_t *data;
    size_t size;
    void *owner; /* In a rope, a reference to the vd_object that keeps `data` alive. */
} vd_piece;

/* Starts zeroed. Ended by vd_rope_clear, or by a function that takes it; both leave it empty. */
typedef struct {
    VD_VEC(vd_piece) pieces;
    size_t size;
    struct vd_rope_block *block; /* Where copied bytes go. */
} vd_rope;

void vd_rope_clear(vd_rope *rope);

/* Adds `size` bytes, for the caller to fill. */
VD_NONNULL_RESULT uint8_t *vd_rope_extend(vd_rope *rope, size_t size);
void vd_rope_append(vd_rope *rope, const void *data, size_t size);
void vd_rope_append_varint(vd_rope *rope, uint64_t value);

/* Packs a protobuf-c message. */
void vd_rope_append_message(vd_rope *rope, const void *message);

/* Adds bytes that `owner`, such as a tensor, keeps alive, and holds a reference to it until they
 * are sent. They must not change until then. A short run is copied instead. */
void vd_rope_lend(vd_rope *rope, void *owner, const void *data, size_t size);

/* A position in pieces that someone else owns. A copy reads on independently. */
typedef struct {
    const vd_piece *piece;
    size_t offset; /* Within `piece`. */
    size_t left;
} vd_reader;

vd_reader vd_reader_of(const vd_piece *pieces, size_t count);

/* These return false if too few bytes are left. With a NULL `to`, the bytes are skipped. */
VD_NODISCARD bool vd_reader_copy(vd_reader *reader, void *to, size_t size);
VD_NODISCARD bool vd_reader_varint(vd_reader *reader, uint64_t *value);

/* Skips `size` bytes, and makes `part` a reader of just those. */
VD_NODISCARD bool vd_reader_split(vd_reader *reader, size_t size, vd_reader *part);

/* The same for a varint length and that many bytes. */
VD_NODISCARD bool vd_reader_counted(vd_reader *reader, vd_reader *part);

/* Copies all that is left. */
void vd_reader_drain(vd_reader reader, void *to);

/* vd_unpack of all that is left. */
VD_NODISCARD vd_code vd_reader_unpack(vd_reader reader, vd_arena *arena,
                                      const ProtobufCMessageDescriptor *type, void *out,
                                      vd_error *err);

#endif
