/* float32 exp, log and their relatives, to within a few units in the last place. They have no
 * branch, call or table, so a loop over them in a VD_VECTORIZED function is vectorized, and they
 * use only correctly rounded operations, so every lane, tail and CPU gives the same bits. */
#ifndef VD_COMMON_VECTOR_MATH_H
#define VD_COMMON_VECTOR_MATH_H

#include <float.h>
#include <math.h>
#include <stdint.h>

#include "common/cpu.h"

typedef union {
    float value;
    int32_t bits;
} vd_float_bits;

/* ln 2 in two parts. The first is so short that its product with an exponent is exact. */
#define VD_LN2_HEAD 0x1.62e4p-1f
#define VD_LN2_TAIL 0x1.7f7d1cp-20f

/* For n from -126 to 127. */
VD_INLINE float vd_power_of_two(int32_t n)
{
    return (vd_float_bits){.bits = (int32_t)((uint32_t)(n + 127) << 23)}.value;
}

/* Returns q such that exp(x) = 2^n (1 + q), with x raised to `least`. NaN gives NaN. */
VD_INLINE float vd_split_exp(float x, float least, int32_t *n)
{
    x = x < least ? least : x;
    x = x > 89.0f ? 89.0f : x;
    /* The sum's last bit is worth 1, so the addition rounds to an integer and exposes it. */
    const vd_float_bits shift = {0x1.8p23f}, shifted = {x * 0x1.715476p0f + shift.value};
    *n = shifted.bits - shift.bits;
    float k = shifted.value - shift.value;
    float r = x - k * VD_LN2_HEAD - k * VD_LN2_TAIL, r2 = r * r;
    float high = (1.0f / 720 + r * (1.0f / 5040)) * r2 + (1.0f / 24 + r * (1.0f / 120));
    return r + r2 * (high * r2 + (0.5f + r * (1.0f / 6)));
}

VD_INLINE float vd_expf(float x)
{
    int32_t n;
    float q = vd_split_exp(x, -104.0f, &n);
    return (1.0f + q) * vd_power_of_two(n >> 1) * vd_power_of_two(n - (n >> 1));
}

VD_INLINE float vd_expm1f(float x)
{
    int32_t n;
    float q = vd_split_exp(x, -20.0f, &n), half = vd_power_of_two(n - 1);
    return n == 0 ? q : 2.0f * (half * q + (half - 0.5f));
}

/* Denormals count as zero. */
VD_INLINE float vd_logf(float x)
{
    /* x = 2^e (1 + f) with 1 + f between sqrt(1/2) and sqrt(2), and log(1 + f) = 2 atanh(s). */
    const int32_t root_half = 0x3f3504f3, above = (vd_float_bits){x}.bits - root_half;
    float e = (float)(above >> 23);
    float f = (vd_float_bits){.bits = (above & 0x7fffff) + root_half}.value - 1.0f;
    float s = f / (2.0f + f), z = s * s;
    float series = z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9))));
    float y = e * VD_LN2_HEAD + (f - (s * (f - series) - e * VD_LN2_TAIL));
    y = x <= FLT_MAX ? y : x;
    y = x < FLT_MIN ? -INFINITY : y;
    return x <= -FLT_MIN ? NAN : y;
}

VD_INLINE float vd_log1pf(float x)
{
    /* The quotient makes up for the rounding of 1 + x. */
    float u = 1.0f + x, y = vd_logf(u) * (x / (u - 1.0f));
    y = u == 1.0f ? x : y;
    return x > FLT_MAX ? x : y;
}

VD_INLINE float vd_tanhf(float x)
{
    float size = fabsf(x), t = vd_expm1f(size > 10.0f ? 20.0f : 2.0f * size);
    return copysignf(t / (t + 2.0f), x);
}

/* For code that is generated over float and double. Doubles go to libm. */
#define vd_exp(x) _Generic(x, float : vd_expf, default : exp)(x)
#define vd_expm1(x) _Generic(x, float : vd_expm1f, default : expm1)(x)
#define vd_log(x) _Generic(x, float : vd_logf, default : log)(x)
#define vd_log1p(x) _Generic(x, float : vd_log1pf, default : log1p)(x)
#define vd_tanh(x) _Generic(x, float : vd_tanhf, default : tanh)(x)
#define vd_sigmoid(x) (1 / (1 + vd_exp(-(x))))

/* libm's `name` for the type of x: VD_LIBM(pow, x)(x, y). */
#define VD_LIBM(name, x) _Generic(x, float : name##f, default : name)

#endif
