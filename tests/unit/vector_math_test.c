#include "common/vector_math.h"

#include "common/memory.h"
#include "tests/support/test.h"
#include "worker/ops/elementwise.h"

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static const struct {
    const char *op;
    double (*exact)(double);
} functions[] = {{"Exp", exp},     {"Expm1", expm1}, {"Log", log},
                 {"Log1p", log1p}, {"Tanh", tanh},   {"Sigmoid", sigmoid}};

/* A stride through all bit patterns, after the values that a stride would miss. */
enum { SAMPLES = 200003 };

static float sample(uint32_t i)
{
    const float edges[] = {0, -0.0f, 1, -1, INFINITY, -INFINITY, NAN, FLT_MAX, 88.72f, 88.73f, -87};
    return i < VD_COUNT(edges) ? edges[i] : (vd_float_bits){.bits = (int32_t)(i * 21473)}.value;
}

static void check(const char *op, float x, float y, double exact)
{
    bool is_right = isnan(exact) ? isnan(y)
                    : isinf((float)exact)
                        ? y == (float)exact
                        : fabs(y - exact) <= 2 * FLT_EPSILON * fabs(exact) + FLT_MIN;
    if (!is_right && fpclassify(x) != FP_SUBNORMAL)
        test_fail(__FILE__, __LINE__, "%s(%a) is %a, not %a", op, x, y, exact);
}

static void results_are_accurate_and_the_same_in_a_tail(void **state)
{
    float *x = *state, *y = x + SAMPLES;
    for (uint32_t i = 0; i < SAMPLES; i++)
        x[i] = sample(i);
    for (size_t f = 0; f < VD_COUNT(functions); f++) {
        vd_loop loop = vd_unary_loop(functions[f].op, VD_F32);
        loop(y, &(vd_operand){x, 1}, SAMPLES);
        for (int i = 0; i < SAMPLES; i++) {
            check(functions[f].op, x[i], y[i], functions[f].exact(x[i]));
            vd_float_bits alone;
            loop(&alone.value, &(vd_operand){&x[i], 0}, 1);
            assert_true(isnan(y[i]) ? isnan(alone.value)
                                    : alone.bits == (vd_float_bits){y[i]}.bits);
        }
    }
}

static int allocate(void **state)
{
    *state = vd_alloc(2 * SAMPLES, sizeof(float));
    return 0;
}

static int release(void **state)
{
    free(*state);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_are_accurate_and_the_same_in_a_tail),
    };
    return cmocka_run_group_tests(tests, allocate, release);
}
