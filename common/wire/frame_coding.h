/* The bytes of a link. Numbers are varints, and a text or a run is a length and that many bytes.
 *
 * The first message each way is a hello:
 *
 *   version, link id, incarnation, seed, address, task, the address that was dialled (or "")
 *
 * Each later message is a series of whole frames, which start with their type and step:
 *
 *   1 RUN      graph
 *   2 TENSOR   edge, frame, iteration, dtype; unless dtype is 0 (dead): rank, dims, size, run
 *   3 DONE     code, text
 *   4 ABORT    code, text
 *   5 CLEANUP
 *   6 CHUNK    run
 *   7 GRANT
 *
 * A tensor's `size` bytes are those of TensorProto's tensor_content. If its first run is shorter,
 * the following frames of that step are CHUNKs with the rest. One of over VD_UNASKED_BYTES starts
 * with an empty run, and each VD_GRANT_BYTES of it needs a GRANT for that step from the receiver,
 * which so decides when it starts, and that gRPC never buffers much of it. A GRANT overtakes
 * everything.
 *
 * Nothing here locks. */
#ifndef VD_COMMON_WIRE_FRAME_CODING_H
#define VD_COMMON_WIRE_FRAME_CODING_H

#include "common/map.h"
#include "common/wire/frame.h"
#include "common/wire/intake.h"
#include "common/wire/rope_queue.h"

enum { VD_LINK_VERSION = 1, VD_FRAME_CHUNK = 6, VD_FRAME_GRANT = 7 };
enum { VD_CHUNK_BYTES = 1 << 20, VD_UNASKED_BYTES = 8 << 20 };
enum { VD_GRANT_BYTES = 2 << 20, VD_GRANTED_AHEAD = 2 * VD_GRANT_BYTES };

typedef struct {
    vd_identity from;
    uint64_t link_id; /* Tells a second stream of one link from the first of its successor. */
    const char *dialled;
} vd_hello;

void vd_hello_write(vd_rope *rope, const vd_hello *hello);

/* The texts go into `arena`. Another version is FAILED_PRECONDITION. */
VD_NODISCARD vd_code vd_hello_read(vd_reader message, vd_arena *arena, vd_hello *hello,
                                   vd_error *err);

/* Frames that wait to be sent. It starts zeroed. */
typedef struct {
    vd_rope_queue full;
    vd_rope open;
    vd_map lanes; /* By step: a large tensor and the frames behind it. They take turns. */
} vd_frame_writer;

/* `content` is from vd_tensor_to_content, or NULL for a frame with no tensor. */
void vd_frame_writer_add(vd_frame_writer *writer, const vd_frame *frame, vd_tensor *content);

/* The peer has sent a GRANT. */
void vd_frame_writer_resume(vd_frame_writer *writer, uint64_t step);

/* The next message, of less than twice VD_CHUNK_BYTES or so. False if nothing waits. */
bool vd_frame_writer_take(vd_frame_writer *writer, vd_rope *message);

void vd_frame_writer_clear(vd_frame_writer *writer);

/* Starts zeroed, but for the first four, which it borrows. */
typedef struct {
    vd_buffers *buffers;
    vd_intake *intake;
    void (*grant)(void *context, uint64_t step); /* Sends a GRANT. From any thread. */
    void *context;
    vd_map arriving; /* By step: a tensor that lacks chunks. */
} vd_frame_reader;

/* Calls `deliver` for each frame that the message completes. After a failure the reader can only
 * be cleared. */
VD_NODISCARD vd_code vd_frame_reader_feed(vd_frame_reader *reader, vd_reader message,
                                          void (*deliver)(void *context, const vd_frame *frame),
                                          void *context, vd_error *err);

void vd_frame_reader_clear(vd_frame_reader *reader);

#endif
