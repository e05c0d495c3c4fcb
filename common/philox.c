#include "common/philox.h"

#include "common/hash.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

enum { ROUNDS = 10 };
static const uint32_t multiplier[2] = {0xD2511F53, 0xCD9E8D57};
static const uint32_t key_step[2] = {0x9E3779B9, 0xBB67AE85};

static uint64_t join(uint32_t low, uint32_t high)
{
    return (uint64_t)high << 32 | low;
}

vd_philox vd_philox_keyed(uint64_t seed, const char *name)
{
    return (vd_philox){.key = vd_hash_text(name, seed)};
}

vd_philox vd_philox_scrambled(uint64_t seed0, uint64_t seed1)
{
    uint32_t w[4];
    vd_philox_block((vd_philox){0x02461e293ec8f720, seed0, seed1}, w);
    return (vd_philox){.key = join(w[0], w[1]), .high = join(w[2], w[3])};
}

void vd_philox_block(vd_philox stream, uint32_t words[4])
{
    uint32_t c0 = stream.low, c1 = stream.low >> 32, c2 = stream.high, c3 = stream.high >> 32;
    uint32_t k0 = stream.key, k1 = stream.key >> 32;
#pragma GCC unroll 10
    for (int round = 0; round < ROUNDS; round++, k0 += key_step[0], k1 += key_step[1]) {
        uint64_t a = (uint64_t)c0 * multiplier[0], b = (uint64_t)c2 * multiplier[1];
        c0 = (uint32_t)(b >> 32) ^ c1 ^ k0;
        c1 = b;
        c2 = (uint32_t)(a >> 32) ^ c3 ^ k1;
        c3 = a;
    }
    words[0] = c0;
    words[1] = c1;
    words[2] = c2;
    words[3] = c3;
}

#if defined(__x86_64__)
/* Compilers spend most of a vectorized round on shuffling products. Here a word stays in the low
 * half of a 64-bit lane, whatever lands in the high half, and even and odd blocks run side by side.
 * The counter's lowest word must not carry. */
__attribute__((target("avx2"))) static void blocks_avx2(vd_philox stream, const uint32_t *offsets,
                                                        int count,
                                                        uint32_t words[4][VD_PHILOX_BATCH])
{
    const __m256i m0 = _mm256_set1_epi32(multiplier[0]), m1 = _mm256_set1_epi32(multiplier[1]);
    __m256i keys[ROUNDS][2];
    for (uint32_t round = 0; round < ROUNDS; round++)
        for (int k = 0; k < 2; k++)
            keys[round][k] = _mm256_set1_epi32((stream.key >> 32 * k) + round * key_step[k]);

    for (int i = 0; i < count; i += VD_PHILOX_LANES) {
        __m256i lowest = _mm256_add_epi32(_mm256_loadu_si256((const __m256i *)(offsets + i)),
                                          _mm256_set1_epi32(stream.low));
        __m256i c[4][2] = {{lowest, _mm256_srli_epi64(lowest, 32)}};
        c[1][0] = c[1][1] = _mm256_set1_epi32(stream.low >> 32);
        c[2][0] = c[2][1] = _mm256_set1_epi32(stream.high);
        c[3][0] = c[3][1] = _mm256_set1_epi32(stream.high >> 32);
#pragma GCC unroll 20
        for (int step = 0; step < 2 * ROUNDS; step++) {
            int odd = step % 2;
            __m256i a = _mm256_mul_epu32(c[0][odd], m0), b = _mm256_mul_epu32(c[2][odd], m1);
            c[0][odd] = _mm256_srli_epi64(b, 32) ^ (c[1][odd] ^ keys[step / 2][0]);
            c[1][odd] = b;
            c[2][odd] = _mm256_srli_epi64(a, 32) ^ (c[3][odd] ^ keys[step / 2][1]);
            c[3][odd] = a;
        }
#pragma GCC unroll 4
        for (int w = 0; w < 4; w++)
            _mm256_storeu_si256((__m256i *)&words[w][i],
                                _mm256_blend_epi32(c[w][0], _mm256_slli_epi64(c[w][1], 32), 0xAA));
    }
}
#endif

void vd_philox_blocks(vd_philox stream, const uint32_t *offsets, int count,
                      uint32_t words[4][VD_PHILOX_BATCH])
{
#if defined(__x86_64__)
    if (count > 0 && offsets[count - 1] <= UINT32_MAX - (uint32_t)stream.low &&
        __builtin_cpu_supports("avx2")) {
        blocks_avx2(stream, offsets, count, words);
        return;
    }
#endif
    for (int i = 0; i < count; i++) {
        uint32_t block[4];
        vd_philox_block(vd_philox_skip(stream, offsets[i]), block);
        for (int w = 0; w < 4; w++)
            words[w][i] = block[w];
    }
}

/* A Feistel network permutes the next power of four, and is applied until it lands in range. */
uint64_t vd_philox_permute(vd_philox stream, uint64_t index, uint64_t count)
{
    int half = 2; /* Narrower networks favour some orders. */
    while (half < 32 && (count - 1) >> 2 * half)
        half++;
    uint64_t mask = ((uint64_t)1 << half) - 1;
    do {
        uint64_t left = index >> half, right = index & mask;
        for (uint32_t round = 0; round < 8; round++) {
            uint32_t words[4];
            vd_philox_block(vd_philox_skip(stream, join(right, round)), words);
            uint64_t mixed = (left + words[0]) & mask;
            left = right;
            right = mixed;
        }
        index = left << half | right;
    } while (index >= count);
    return index;
}

uint32_t vd_philox_next(vd_philox_reader *reader)
{
    if (reader->unread == 0) {
        vd_philox_block(reader->stream, reader->words);
        reader->stream = vd_philox_skip(reader->stream, 1);
        reader->unread = 4;
    }
    return reader->words[4 - reader->unread--];
}

uint64_t vd_philox_below(vd_philox_reader *reader, uint64_t limit)
{
    uint64_t surplus = -limit % limit; /* Values below this would favour small results. */
    for (;;) {
        uint32_t low = vd_philox_next(reader);
        uint64_t value = join(low, vd_philox_next(reader));
        if (value >= surplus)
            return value % limit;
    }
}

double vd_philox_unit(vd_philox_reader *reader)
{
    uint32_t high = vd_philox_next(reader) & 0xFFFFF;
    return (double)join(vd_philox_next(reader), high) * 0x1p-52;
}
