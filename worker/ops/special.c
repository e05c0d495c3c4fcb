/* The gamma function's relatives, and the inverse of the error function. All work in double. */
#include "worker/ops/loops.h"

static double log_gamma(double x)
{
    int sign; /* lgamma would write it to a global. */
    return lgamma_r(x, &sign);
}

/* B(2k) for k from 1, the coefficients of the Euler-Maclaurin formula. */
static const double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

/* From here on, the terms above give full precision. */
enum { ASYMPTOTIC = 12 };

static double digamma(double x)
{
    double sum = 0;
    if (x <= 0) {
        if (x == floor(x))
            return NAN;
        sum = -M_PI / tan(M_PI * (x - round(x)));
        x = 1 - x;
    }
    for (int i = 0; i < ASYMPTOTIC && x < ASYMPTOTIC; i++)
        sum -= 1 / x++;
    double power = 1;
    for (size_t k = 0; k < VD_COUNT(bernoulli); k++) {
        power /= x * x;
        sum -= bernoulli[k] * power / (double)(2 * k + 2);
    }
    return sum + log(x) - 0.5 / x;
}

/* The sum of (q + i)^-s over all i from 0, for positive q. */
static double zeta_of_positive(double s, double q)
{
    double sum = 0;
    for (int i = 0; i < ASYMPTOTIC; i++)
        sum += pow(q++, -s);
    double first = pow(q, -s);
    if (first == 0)
        return sum + pow(q, 1 - s) / (s - 1);
    sum += first * (q / (s - 1) + 0.5);
    double term = first * s / (2 * q);
    for (size_t k = 0; k < VD_COUNT(bernoulli); k++) {
        double n = (double)(2 * k + 2);
        sum += bernoulli[k] * term;
        term *= (s + n - 1) * (s + n) / ((n + 1) * (n + 2) * q * q);
    }
    return sum;
}

static double zeta(double s, double q)
{
    if (s <= 1)
        return s == 1 ? INFINITY : NAN;
    if (!(q <= 0))
        return zeta_of_positive(s, q);
    bool is_even = fmod(s, 2) == 0;
    if (q == floor(q))
        return is_even ? INFINITY : NAN;
    if (s != floor(s))
        return NAN;
    /* The terms with a negative base mirror a stretch of another such series. */
    double fraction = q - floor(q);
    double mirrored = zeta_of_positive(s, 1 - fraction) - zeta_of_positive(s, 1 - q);
    return zeta_of_positive(s, fraction) + (is_even ? mirrored : -mirrored);
}

static double polygamma(double n, double x)
{
    if (n != floor(n) || n < 0)
        return NAN;
    return n == 0 ? digamma(x) : (fmod(n, 2) == 0 ? -1 : 1) * tgamma(n + 1) * zeta(n + 1, x);
}

/* The x with erf(x) = y, given also 1 - |y|, which the caller may know more precisely. Halley's
 * method triples the digits of a guess that inverts erf(x)^2 = 1 - exp(-x^2 (4/pi + a x^2) /
 * (1 + a x^2)). */
static double inverse_erf(double y, double tail)
{
    if (!(tail > 0))
        return tail == 0 ? copysign(INFINITY, y) : NAN;
    const double a = 0.147, size = fabs(y), level = log(tail * (1 + size));
    double middle = M_2_PI / a + level / 2;
    double x = size < 0.01 ? size / M_2_SQRTPI : sqrt(sqrt(middle * middle - level / a) - middle);
    for (int i = 0; i < 5; i++) {
        double excess = size < 0.5 ? erf(x) - size : tail - erfc(x);
        x -= excess / (M_2_SQRTPI * exp(-x * x) + x * excess);
    }
    return copysign(x, y);
}

VD_DEFINE(VD_LIBM_FLOATS, VD_UNARY, lgamma, log_gamma(x))
VD_DEFINE(VD_LIBM_FLOATS, VD_UNARY, digamma, digamma(x))
VD_DEFINE(VD_LIBM_FLOATS, VD_UNARY, erfinv, inverse_erf(x, 1 - fabs(x)))
VD_DEFINE(VD_LIBM_FLOATS, VD_UNARY, ndtri,
          inverse_erf(2.0 * x - 1, 2 * VD_MIN(x, 1.0 - x)) * M_SQRT2)
VD_DEFINE(VD_LIBM_FLOATS, VD_BINARY, zeta, zeta(x, y))
VD_DEFINE(VD_LIBM_FLOATS, VD_BINARY, polygamma, polygamma(x, y))

const vd_op vd_special_ops[] = {
    VD_UNARY_OP("Lgamma", VD_T_FLOAT, lgamma_loops),
    VD_UNARY_OP("Digamma", VD_T_FLOAT, digamma_loops),
    VD_UNARY_OP("Erfinv", VD_T_FLOAT, erfinv_loops),
    VD_UNARY_OP("Ndtri", VD_T_FLOAT, ndtri_loops),
    {"Zeta", "x: T, q: T -> z: T", "T: type(floats)", vd_run_broadcast, 0, zeta_loops},
    {"Polygamma", "a: T, x: T -> z: T", "T: type(floats)", vd_run_broadcast, 0, polygamma_loops},
    {0},
};
