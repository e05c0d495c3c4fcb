/* Philox4x32-10, the counter-based generator behind every random value. A stream is a plain value:
 * any thread can compute any part of it, with the same bits on every CPU. */
#ifndef VD_COMMON_PHILOX_H
#define VD_COMMON_PHILOX_H

#include <stdint.h>

/* The 128-bit counter is `high` above `low`. Each value of it gives a block of four words. */
typedef struct {
    uint64_t key, low, high;
} vd_philox;

/* The stream that belongs to a name, such as a variable's. `high` starts at 0, and a caller may set
 * it to get an independent stream for each epoch or row. */
vd_philox vd_philox_keyed(uint64_t seed, const char *name);

/* The stream that TensorFlow's stateless ops derive from a pair of seeds. */
vd_philox vd_philox_scrambled(uint64_t seed0, uint64_t seed1);

static inline vd_philox vd_philox_skip(vd_philox stream, uint64_t blocks)
{
    stream.low += blocks;
    stream.high += stream.low < blocks;
    return stream;
}

void vd_philox_block(vd_philox stream, uint32_t words[4]);

/* Many blocks at once: words[w][i] is word w of the block that lies offsets[i] further on. The
 * offsets do not decrease. Whole vectors are computed, so `count` is a multiple of VD_PHILOX_LANES,
 * at most VD_PHILOX_BATCH. */
enum { VD_PHILOX_LANES = 8, VD_PHILOX_BATCH = 256 };
void vd_philox_blocks(vd_philox stream, const uint32_t *offsets, int count,
                      uint32_t words[4][VD_PHILOX_BATCH]);

/* Where `index` goes in the stream's own shuffle of [0, count). It takes constant time and no
 * memory, so a replica can find its batch of an epoch from nothing but the step. */
uint64_t vd_philox_permute(vd_philox stream, uint64_t index, uint64_t count);

/* Hands out a stream's words in order. Starts as (vd_philox_reader){stream}. */
typedef struct {
    vd_philox stream;
    uint32_t words[4];
    int unread;
} vd_philox_reader;

uint32_t vd_philox_next(vd_philox_reader *reader);

/* Uniform in [0, limit), which is not empty. */
uint64_t vd_philox_below(vd_philox_reader *reader, uint64_t limit);

/* Uniform in [0, 1). */
double vd_philox_unit(vd_philox_reader *reader);

#endif
