/* Seeded random tensors, and ways to compare and cut up what they turn into. */
#ifndef VD_TESTS_SUPPORT_SAMPLES_H
#define VD_TESTS_SUPPORT_SAMPLES_H

#include "common/tensor.h"
#include "common/wire/rope.h"

/* A number below `limit`. Advances `*seed`. */
uint64_t sample_below(uint64_t *seed, uint64_t limit);

/* These belong to `arena`. The second has any type that can be saved, and a small shape. */
vd_tensor *sample_tensor_of(vd_arena *arena, uint64_t *seed, vd_dtype dtype, const vd_shape *shape);
vd_tensor *sample_tensor(vd_arena *arena, uint64_t *seed);

/* For plain and string tensors. */
bool same_tensor(const vd_tensor *a, const vd_tensor *b);

/* The rope's bytes in one piece, in `arena`. Clears the rope. */
ProtobufCBinaryData flatten_rope(vd_arena *arena, vd_rope *rope);

/* Reads `bytes` through pieces of random sizes, empty ones included. */
vd_reader sample_slicing(vd_arena *arena, uint64_t *seed, ProtobufCBinaryData bytes);

#endif
