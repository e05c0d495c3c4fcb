#include "ps/rules.h"

#include <tgmath.h>

#include "common/cpu.h"
#include "common/halves.h"

#define VECTORIZED_LOOP(name)                                                                      \
    VD_VECTORIZED static void TYPED(name)(void *const *state, const void *gradient, int64_t count, \
                                          const vd_hyper *hyper)

/* The same, for a body that has the variable as `var` and the gradient as `g`. */
#define LOOP(name)                                                                                 \
    VD_INLINE void TYPED(name##_body)(T *, const T *, void *const *, int64_t, const vd_hyper *);   \
    VECTORIZED_LOOP(name)                                                                          \
    {                                                                                              \
        TYPED(name##_body)(state[0], gradient, state, count, hyper);                               \
    }                                                                                              \
    VD_INLINE void TYPED(name##_body)(T * var, const T *g,                                         \
                                      void *const *state __attribute__((unused)), int64_t count,   \
                                      const vd_hyper *hyper __attribute__((unused)))

#define H(k) ((T)hyper->values[k])

#define T float
#define TYPED(name) name##_f32
#include "ps/rule_loops.h"
#undef T
#undef TYPED

#define T double
#define TYPED(name) name##_f64
#include "ps/rule_loops.h" /* NOLINT(readability-duplicate-include): a template. */
#undef T
#undef TYPED

/* Signed and unsigned integers wrap alike. */
#define INTEGER_LOOP(name, type, operator)                                                         \
    static void name(void *const *state, const void *gradient, int64_t count,                      \
                     const vd_hyper *hyper)                                                        \
    {                                                                                              \
        (void)hyper;                                                                               \
        type *var = state[0];                                                                      \
        for (int64_t i = 0; i < count; i++)                                                        \
            var[i] operator((const type *)gradient)[i];                                            \
    }
#define INTEGER_LOOPS(bits)                                                                        \
    INTEGER_LOOP(add_##bits, uint##bits##_t, +=)                                                   \
    INTEGER_LOOP(subtract_##bits, uint##bits##_t, -=)

INTEGER_LOOPS(8)
INTEGER_LOOPS(16)
INTEGER_LOOPS(32)
INTEGER_LOOPS(64)

typedef struct {
    vd_rule_loop *loop;
    const vd_hyper *hyper;
} bound_loop;

static void run_widened(const void *how, float *sum, const float *term, int64_t count)
{
    const bound_loop *bound = how;
    bound->loop((void *[]){sum}, term, count, bound->hyper);
}

static void run_floating(vd_rule_loop *f32, vd_rule_loop *f64, vd_dtype dtype, void *sum,
                         const void *term, int64_t count, const vd_hyper *hyper)
{
    if (dtype == VD_F32 || dtype == VD_F64)
        (dtype == VD_F32 ? f32 : f64)(&sum, term, count, hyper);
    else
        vd_combine_halves(dtype, sum, term, count, run_widened, &(bound_loop){f32, hyper});
}

void vd_elements_add(vd_dtype dtype, void *sum, const void *term, int64_t count)
{
    run_floating(add_f32, add_f64, dtype, sum, term, count, NULL);
}

void vd_elements_divide(vd_dtype dtype, void *sum, int64_t count, int64_t divisor)
{
    run_floating(divide_f32, divide_f64, dtype, sum, sum, count, &(vd_hyper){{(double)divisor}});
}

static vd_code require(bool holds, const char *name, const char *what, double value, vd_error *err)
{
    return holds
               ? VD_OK
               : vd_fail(err, VD_INVALID_ARGUMENT, "%s is not a %s scalar: %g", name, what, value);
}

/* For rules whose hyperparameters start lr, l1, l2. The option lets FTRL's rate be zero. */
static vd_code check_penalties(const vd_hyper *hyper, bool is_sparse, vd_error *err)
{
    (void)is_sparse;
    const double *h = hyper->values;
    VD_TRY(require(h[0] > 0 || (hyper->option && h[0] == 0), "lr", "positive", h[0], err));
    VD_TRY(require(h[1] >= 0, "l1 regularization strength", "non-negative", h[1], err));
    return require(h[2] >= 0, "l2 regularization strength", "non-negative", h[2], err);
}

static vd_code check_ftrl(const vd_hyper *hyper, bool is_sparse, vd_error *err)
{
    VD_TRY(check_penalties(hyper, is_sparse, err));
    return require(!is_sparse || hyper->values[3] <= 0, "lr_power", "non-positive",
                   hyper->values[3], err);
}

static vd_code check_ftrl_v2(const vd_hyper *hyper, bool is_sparse, vd_error *err)
{
    const double *h = hyper->values;
    VD_TRY(check_penalties(hyper, is_sparse, err));
    VD_TRY(require(h[3] >= 0, "l2 shrinkage regularization strength", "non-negative", h[3], err));
    return require(!is_sparse || h[4] <= 0, "lr_power", "non-positive", h[4], err);
}

#define FLOATS(name) [VD_F32] = name##_f32, [VD_F64] = name##_f64
#define INTEGERS(name)                                                                             \
    [VD_I8] = name##_8, [VD_U8] = name##_8, [VD_I16] = name##_16, [VD_U16] = name##_16,            \
    [VD_I32] = name##_32, [VD_U32] = name##_32, [VD_I64] = name##_64, [VD_U64] = name##_64

const vd_rule vd_rule_add = {0, 0, {FLOATS(add), INTEGERS(add)}};
const vd_rule vd_rule_subtract = {0, 0, {FLOATS(subtract), INTEGERS(subtract)}};
const vd_rule vd_rule_moving_average = {0, 1, {FLOATS(moving_average)}};
const vd_rule vd_rule_sgd = {0, 1, {FLOATS(sgd)}};
const vd_rule vd_rule_proximal_sgd = {0, 3, {FLOATS(proximal_sgd)}};
const vd_rule vd_rule_momentum = {1, 2, {FLOATS(momentum)}};
const vd_rule vd_rule_keras_momentum = {1, 2, {FLOATS(keras_momentum)}};
const vd_rule vd_rule_adam = {2, 6, {FLOATS(adam)}};
const vd_rule vd_rule_amsgrad = {3, 6, {FLOATS(amsgrad)}};
const vd_rule vd_rule_adamax = {2, 5, {FLOATS(adamax)}};
const vd_rule vd_rule_adagrad = {1, 1, {FLOATS(adagrad)}};
const vd_rule vd_rule_adagrad_v2 = {1, 2, {FLOATS(adagrad)}};
const vd_rule vd_rule_adagrad_da = {2, 4, {FLOATS(adagrad_da)}};
const vd_rule vd_rule_proximal_adagrad = {1, 3, {FLOATS(proximal_adagrad)}, check_penalties};
const vd_rule vd_rule_adadelta = {2, 3, {FLOATS(adadelta)}};
const vd_rule vd_rule_rmsprop = {2, 4, {FLOATS(rmsprop)}};
const vd_rule vd_rule_centered_rmsprop = {3, 4, {FLOATS(centered_rmsprop)}};
const vd_rule vd_rule_ftrl = {2, 4, {FLOATS(ftrl)}, check_ftrl};
const vd_rule vd_rule_ftrl_v2 = {2, 5, {FLOATS(ftrl_v2)}, check_ftrl_v2};
const vd_rule vd_rule_add_sign = {1, 4, {FLOATS(add_sign)}};
const vd_rule vd_rule_power_sign = {1, 4, {FLOATS(power_sign)}};
