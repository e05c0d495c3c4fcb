/* Elements come in groups of 16 bytes: four floats or two doubles. A group is made from one block,
 * except that a truncated normal reads on until it has enough. Groups are computed in batches, as
 * one array for each position in the group, which is what lets the loops vectorize. */
#include "common/distributions.h"

#include <math.h>
#include <string.h>

#include "common/cpu.h"
#include "common/memory.h"

enum { BATCH = VD_PHILOX_BATCH, GROUP_BYTES = 16, GROUPS_PER_PIECE = 32 * BATCH };

typedef uint32_t batch_words[4][BATCH];

#define BIT_CAST(from, to, value)                                                                  \
    ((union {                                                                                      \
         from in;                                                                                  \
         to out;                                                                                   \
     }){value}                                                                                     \
         .out)

/* The next functions fill in the mantissa of a number in [1, 2). */
VD_INLINE float unit_float(uint32_t word)
{
    return BIT_CAST(uint32_t, float, 0x3F800000 | (word & 0x7FFFFF)) - 1.0f;
}

VD_INLINE double unit_double(uint32_t high, uint32_t low)
{
    return BIT_CAST(uint64_t, double, (uint64_t)(0x3FF00000 | (high & 0xFFFFF)) << 32 | low) - 1.0;
}

/* These give e and m with x = m 2^e and m within a factor of sqrt(2) of 1. */
VD_INLINE float split_float(float x, float *m)
{
    int32_t bits = BIT_CAST(float, int32_t, x), e = (bits - 0x3F3504F3) >> 23;
    *m = BIT_CAST(int32_t, float, bits - e * (1 << 23));
    return (float)e;
}

VD_INLINE double split_double(double x, double *m)
{
    int64_t bits = BIT_CAST(double, int64_t, x);
    int32_t e = ((int32_t)(bits >> 32) - 0x3FE6A09E) >> 20;
    *m = BIT_CAST(uint64_t, double, bits - ((uint64_t)e << 52));
    return e;
}

/* Box-Muller from two uniforms. The logarithm is the series of 2 atanh((m - 1) / (m + 1)); sine and
 * cosine are Taylor series about the nearest quarter turn. The angle is rounded as TensorFlow's. */
#define DEFINE_BOX_MULLER(T, SQRT, LOG_TERMS, SINE_TERMS)                                          \
    VD_INLINE void box_muller_##T(T u, T w, T *first, T *second)                                   \
    {                                                                                              \
        T m, e = split_##T(u < (T)1e-7 ? (T)1e-7 : u, &m);                                         \
        T s = (m - 1) / (m + 1), series = (T)(1.0 / (2 * LOG_TERMS + 1));                          \
        _Pragma("GCC unroll 16") for (int k = LOG_TERMS - 1; k > 0; k--) series =                  \
            series * (s * s) + (T)(1.0 / (2 * k + 1));                                             \
        T radius = SQRT(-2 * (e * (T)M_LN2 + (s + s * (s * s) * series) * 2));                     \
                                                                                                   \
        int32_t quarter = (int32_t)(w * 4 + (T)0.5);                                               \
        const T coarse = (T)0x1.921p0; /* Its multiples are exact. */                              \
        T y = ((T)(2 * M_PI * w) - quarter * coarse) - quarter * (T)(M_PI_2 - coarse), z = y * y;  \
        T sine = (T)inverse_factorial[2 * SINE_TERMS + 1];                                         \
        T cosine = (T)inverse_factorial[2 * SINE_TERMS];                                           \
        _Pragma("GCC unroll 16") for (int k = SINE_TERMS - 1; k > 0; k--)                          \
        {                                                                                          \
            sine = (T)inverse_factorial[2 * k + 1] - z * sine;                                     \
            cosine = (T)inverse_factorial[2 * k] - z * cosine;                                     \
        }                                                                                          \
        sine = (y - y * z * sine) * radius;                                                        \
        cosine = (1 - z * cosine) * radius;                                                        \
        T a = quarter & 1 ? cosine : sine, b = quarter & 1 ? -sine : cosine;                       \
        *first = quarter & 2 ? -a : a;                                                             \
        *second = quarter & 2 ? -b : b;                                                            \
    }

static const double inverse_factorial[] = {1,
                                           1,
                                           1.0 / 2,
                                           1.0 / 6,
                                           1.0 / 24,
                                           1.0 / 120,
                                           1.0 / 720,
                                           1.0 / 5040,
                                           1.0 / 40320,
                                           1.0 / 362880,
                                           1.0 / 3628800,
                                           1.0 / 39916800,
                                           1.0 / 479001600,
                                           1.0 / 6227020800,
                                           1.0 / 87178291200,
                                           1.0 / 1307674368000,
                                           1.0 / 20922789888000,
                                           1.0 / 355687428096000};

DEFINE_BOX_MULLER(float, sqrtf, 4, 4)
DEFINE_BOX_MULLER(double, sqrt, 10, 8)

/* From here on, `count` is in groups and a multiple of VD_PHILOX_LANES. */

VD_VECTORIZED static void normals_float(batch_words words, int count, float (*restrict x)[BATCH])
{
    for (int k = 0; k < 4; k += 2)
        for (int i = 0; i < count; i++)
            box_muller_float(unit_float(words[k][i]), unit_float(words[k + 1][i]), &x[k][i],
                             &x[k + 1][i]);
}

VD_VECTORIZED static void normals_double(batch_words words, int count, double (*restrict x)[BATCH])
{
    for (int i = 0; i < count; i++)
        box_muller_double(unit_double(words[0][i], words[1][i]),
                          unit_double(words[2][i], words[3][i]), &x[0][i], &x[1][i]);
}

VD_INLINE int round_to_lanes(int count)
{
    return (count + VD_PHILOX_LANES - 1) / VD_PHILOX_LANES * VD_PHILOX_LANES;
}

/* Most groups are done with their first block. The others are gathered into a smaller batch, again
 * and again, and no branch depends on a value. */
#define DEFINE_NORMAL_GROUPS(T, ABS, G)                                                            \
    VD_VECTORIZED static void normal_groups_##T(vd_philox stream, bool truncated, int count,       \
                                                T *restrict out)                                   \
    {                                                                                              \
        uint32_t offsets[BATCH] = {0}, rejects[BATCH], stride = truncated ? 64 * G : 1;            \
        batch_words words;                                                                         \
        T x[G][BATCH], kept[BATCH][2 * G];                                                         \
        for (int i = 0; i < count; i++)                                                            \
            offsets[i] = i * stride;                                                               \
        vd_philox_blocks(stream, offsets, count, words);                                           \
        normals_##T(words, count, x);                                                              \
        for (int i = 0; i < count; i++) {                                                          \
            rejects[i] = 0;                                                                        \
            for (int k = 0; k < G; k++) {                                                          \
                out[i * G + k] = x[k][i];                                                          \
                rejects[i] |= ABS(x[k][i]) >= 2;                                                   \
            }                                                                                      \
        }                                                                                          \
        int open[BATCH], filled[BATCH], left = 0;                                                  \
        for (int i = 0; truncated && i < count; i++) {                                             \
            open[left] = i;                                                                        \
            left += rejects[i];                                                                    \
        }                                                                                          \
        for (int j = 0; j < left; j++) {                                                           \
            int i = open[j], n = 0;                                                                \
            for (int k = 0; k < G; k++) {                                                          \
                kept[i][n] = x[k][i];                                                              \
                n += ABS(x[k][i]) < 2;                                                             \
            }                                                                                      \
            filled[i] = n;                                                                         \
        }                                                                                          \
        while (left > 0) {                                                                         \
            int tried = left, padded = round_to_lanes(left);                                       \
            for (int j = 0; j < padded; j++)                                                       \
                offsets[j] = open[VD_MIN(j, tried - 1)] * stride;                                  \
            stream = vd_philox_skip(stream, 1);                                                    \
            vd_philox_blocks(stream, offsets, padded, words);                                      \
            normals_##T(words, padded, x);                                                         \
            left = 0;                                                                              \
            for (int j = 0; j < tried; j++) {                                                      \
                int i = open[j], n = filled[i];                                                    \
                for (int k = 0; k < G; k++) {                                                      \
                    kept[i][n] = x[k][j];                                                          \
                    n += ABS(x[k][j]) < 2;                                                         \
                }                                                                                  \
                filled[i] = n;                                                                     \
                for (int k = 0; k < G; k++)                                                        \
                    out[i * G + k] = kept[i][k];                                                   \
                open[left] = i;                                                                    \
                left += n < G;                                                                     \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_NORMAL_GROUPS(float, fabsf, 4)
DEFINE_NORMAL_GROUPS(double, fabs, 2)

/* Halves come out as floats, which narrow exactly. */
VD_VECTORIZED static void uniform_groups(vd_philox stream, vd_dtype dtype, int count,
                                         void *restrict out)
{
    uint32_t offsets[BATCH] = {0};
    batch_words words;
    for (int i = 0; i < count; i++)
        offsets[i] = i;
    vd_philox_blocks(stream, offsets, count, words);
    if (dtype == VD_F64) {
        for (int i = 0; i < count; i++)
            for (int k = 0; k < 2; k++)
                ((double *)out)[2 * i + k] = unit_double(words[2 * k][i], words[2 * k + 1][i]);
    } else if (dtype == VD_F32 || dtype == VD_F16 || dtype == VD_BF16) {
        int shift = dtype == VD_F16 ? 13 : dtype == VD_BF16 ? 16 : 0;
        for (int i = 0; i < count; i++)
            for (int k = 0; k < 4; k++)
                ((float *)out)[4 * i + k] = unit_float(words[k][i] << shift);
    } else {
        for (int i = 0; i < count; i++)
            for (int k = 0; k < 4; k++)
                ((uint32_t *)out)[4 * i + k] = words[k][i];
    }
}

typedef struct {
    vd_philox stream;
    vd_distribution distribution;
    vd_dtype dtype;
    char *out;
    uint64_t first;
    size_t element_size;
    int group_size;
} fill_job;

static void make_groups(const fill_job *job, uint64_t group, int count, void *out)
{
    bool truncated = job->distribution == VD_TRUNCATED_NORMAL;
    vd_philox stream = vd_philox_skip(job->stream, group * (truncated ? 64 * job->group_size : 1));
    if (job->distribution == VD_UNIFORM)
        uniform_groups(stream, job->dtype, count, out);
    else if (job->dtype == VD_F64)
        normal_groups_double(stream, truncated, count, out);
    else
        normal_groups_float(stream, truncated, count, out);
}

static void fill_piece(void *context, int64_t begin, int64_t end)
{
    const fill_job *job = context;
    int size = job->group_size;
    bool halves = job->element_size == 2;
    union {
        float floats[4 * BATCH];
        double doubles[2 * BATCH];
    } staged;
    while (begin < end) {
        uint64_t index = job->first + (uint64_t)begin;
        int skipped = (int)(index % size), taken = (int)VD_MIN(end - begin, BATCH * size - skipped);
        char *to = job->out + begin * job->element_size;
        bool in_place = taken == BATCH * size && !halves;
        make_groups(job, index / size, round_to_lanes((skipped + taken + size - 1) / size),
                    in_place ? (void *)to : &staged);
        if (halves)
            vd_narrow_halves(job->dtype, (uint16_t *)to, staged.floats + skipped, taken);
        else if (!in_place)
            memcpy(to, (char *)&staged + skipped * job->element_size, taken * job->element_size);
        begin += taken;
    }
}

void vd_random_fill(vd_pool *pool, vd_philox stream, vd_distribution distribution, vd_dtype dtype,
                    void *out, uint64_t first, int64_t count)
{
    size_t size = vd_dtype_size(dtype);
    fill_job job = {stream, distribution, dtype, out, first, size, GROUP_BYTES / VD_MAX(size, 4)};
    vd_parallel_for(pool, count, GROUPS_PER_PIECE * job.group_size, fill_piece, &job);
}
