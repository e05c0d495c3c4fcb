/* Turns a Philox stream into the values that TensorFlow draws from it. An element depends only on
 * the stream and its index. Normals use no maths library, so every CPU gives the same bits. */
#ifndef VD_COMMON_DISTRIBUTIONS_H
#define VD_COMMON_DISTRIBUTIONS_H

#include "common/dtype.h"
#include "common/philox.h"
#include "common/pool.h"

typedef enum {
    VD_UNIFORM, /* In [0, 1), or over all values of an integer type. */
    VD_NORMAL,
    VD_TRUNCATED_NORMAL, /* Standard normals of magnitude below 2. */
} vd_distribution;

/* Writes the elements [first, first + count) to `out`. `dtype` is a floating type, or for
 * VD_UNIFORM an integer type of 32 or 64 bits. `pool` may be NULL. */
void vd_random_fill(vd_pool *pool, vd_philox stream, vd_distribution distribution, vd_dtype dtype,
                    void *out, uint64_t first, int64_t count);

#endif
