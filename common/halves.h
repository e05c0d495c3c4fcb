/* Arithmetic on 16-bit floats is done in float32, and rounded once. */
#ifndef VD_COMMON_HALVES_H
#define VD_COMMON_HALVES_H

#include "common/dtype.h"
#include "common/memory.h"

/* Has `combine` change `to` by `from`, a widened block at a time. `dtype` is VD_F16 or VD_BF16. */
static inline void
vd_combine_halves(vd_dtype dtype, uint16_t *to, const uint16_t *from, int64_t count,
                  void (*combine)(const void *how, float *to, const float *from, int64_t count),
                  const void *how)
{
    enum { BLOCK = 256 };
    float wide_to[BLOCK], wide_from[BLOCK];
    for (int64_t at = 0; at < count; at += BLOCK) {
        int64_t size = VD_MIN(BLOCK, count - at);
        vd_widen_halves(dtype, wide_to, to + at, size);
        vd_widen_halves(dtype, wide_from, from + at, size);
        combine(how, wide_to, wide_from, size);
        vd_narrow_halves(dtype, to + at, wide_to, size);
    }
}

#endif
