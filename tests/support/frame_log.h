/* Records frames, and compares records. */
#ifndef VD_TESTS_SUPPORT_FRAME_LOG_H
#define VD_TESTS_SUPPORT_FRAME_LOG_H

#include "common/arena.h"
#include "common/wire/frame.h"

typedef struct {
    vd_arena *arena; /* Made by the caller. Holds the frames and what they point to. */
    VD_VEC(vd_frame) frames;
} frame_log;

void frame_log_add(void *log, const vd_frame *frame);

/* Adds and returns a random frame, now and then with a tensor of several chunks. */
const vd_frame *frame_log_sample(frame_log *log, uint64_t *seed, uint64_t step);

/* Asserts that the two have the same frames, and each step's in the same order. */
void assert_same_frames(const frame_log *sent, const frame_log *received);

#endif
