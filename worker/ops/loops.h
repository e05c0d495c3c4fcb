/* Generates vd_loop functions over element types.
 *
 *   VD_DEFINE(VD_FLOATS, VD_BINARY, hypot, sqrt(x * x + y * y))
 *
 * defines one loop for each float type and the table `hypot_loops`. The expression sees the
 * operands as x, y and w, and their type as T. */
#ifndef VD_WORKER_OPS_LOOPS_H
#define VD_WORKER_OPS_LOOPS_H

#include "common/vector_math.h"
#include "worker/ops/elementwise.h"

/* Type sets call X(dtype, C type, FAST or PLAIN, ...) for each member. Vectorizing is slow to
 * compile, so only the types that models compute in are FAST. */
#define VD_FLOATS(X, ...) X(VD_F32, float, FAST, __VA_ARGS__) X(VD_F64, double, PLAIN, __VA_ARGS__)
#define VD_LIBM_FLOATS(X, ...)                                                                     \
    X(VD_F32, float, PLAIN, __VA_ARGS__) X(VD_F64, double, PLAIN, __VA_ARGS__)
#define VD_SIGNED(X, ...)                                                                          \
    X(VD_I8, int8_t, PLAIN, __VA_ARGS__)                                                           \
    X(VD_I16, int16_t, PLAIN, __VA_ARGS__)                                                         \
    X(VD_I32, int32_t, PLAIN, __VA_ARGS__) X(VD_I64, int64_t, PLAIN, __VA_ARGS__)
#define VD_UNSIGNED(X, ...)                                                                        \
    X(VD_U8, uint8_t, PLAIN, __VA_ARGS__)                                                          \
    X(VD_U16, uint16_t, PLAIN, __VA_ARGS__)                                                        \
    X(VD_U32, uint32_t, PLAIN, __VA_ARGS__) X(VD_U64, uint64_t, PLAIN, __VA_ARGS__)
#define VD_BOOLS(X, ...) X(VD_BOOL, uint8_t, FAST, __VA_ARGS__)
#define VD_INTEGERS(X, ...) VD_SIGNED(X, __VA_ARGS__) VD_UNSIGNED(X, __VA_ARGS__)
#define VD_SIGNED_NUMBERS(X, ...) VD_FLOATS(X, __VA_ARGS__) VD_SIGNED(X, __VA_ARGS__)
#define VD_NUMBERS(X, ...) VD_FLOATS(X, __VA_ARGS__) VD_INTEGERS(X, __VA_ARGS__)
#define VD_ORDERED(X, ...) VD_NUMBERS(X, __VA_ARGS__) VD_BOOLS(X, __VA_ARGS__)

/* The same sets in a row's attrs. */
#define VD_T_FLOAT "T: type(floats|halves)"
#define VD_T_NUMBER "T: type(floats|halves|ints)"
#define VD_T_SIGNED_NUMBER "T: type(floats|halves|int8|int16|index)"

#define VD_ENTRY(dtype, type, speed, name) [dtype] = name##_##dtype,
#define VD_TABLE(TYPES, name)                                                                      \
    {                                                                                              \
        TYPES(VD_ENTRY, name)                                                                      \
    }
#define VD_DEFINE(TYPES, KIND, name, expression)                                                   \
    TYPES(KIND, name, expression)                                                                  \
    static const vd_loops name##_loops = VD_TABLE(TYPES, name);

/* Kinds of loop. A test gives bool, and a conversion gives the type R. */
#define VD_UNARY(dtype, type, speed, name, e) VD_LOOP(name##_##dtype, type, type, speed, 1, e)
#define VD_BINARY(dtype, type, speed, name, e) VD_LOOP(name##_##dtype, type, type, speed, 2, e)
#define VD_TERNARY(dtype, type, speed, name, e) VD_LOOP(name##_##dtype, type, type, speed, 3, e)
#define VD_UNARY_TEST(dtype, type, speed, name, e) VD_LOOP(name##_##dtype, type, bool, speed, 1, e)
#define VD_BINARY_TEST(dtype, type, speed, name, e) VD_LOOP(name##_##dtype, type, bool, speed, 2, e)

#define VD_LOOP(name, type, R, speed, arity, e) VD_##speed##_LOOP(name, type, R, arity, e)

#ifdef __clang__
#define VD_INDEPENDENT
#else
#define VD_INDEPENDENT _Pragma("GCC ivdep")
#endif

/* An operand beyond the arity repeats the last one, and costs nothing since nothing uses it. */
#define VD_LOOP_BODY(type, R, arity, e, x_step, y_step, w_step)                                    \
    {                                                                                              \
        typedef type T;                                                                            \
        const T *xs = in[0].data, *ys = in[arity > 1].data, *ws = in[arity - 1].data;              \
        const int64_t dx = x_step, dy = y_step, dw = w_step;                                       \
        VD_INDEPENDENT for (int64_t i = 0; i < count; i++)                                         \
        {                                                                                          \
            __attribute__((unused)) const T x = xs[i * dx], y = ys[i * dy], w = ws[i * dw];        \
            ((R *)out)[i] = (R)(e);                                                                \
        }                                                                                          \
    }

#define VD_PLAIN_LOOP(name, type, R, arity, e)                                                     \
    __attribute__((noinline)) static void name(void *out, const vd_operand *in, int64_t count)     \
        VD_LOOP_BODY(type, R, arity, e, in[0].step, in[arity > 1].step, in[arity - 1].step)

/* Vectorizes consecutive operands, and those with a scalar at either end. */
#define VD_FAST_LOOP(name, type, R, arity, e)                                                      \
    VD_PLAIN_LOOP(name##_strided, type, R, arity, e)                                               \
    VD_VECTORIZED static void name(void *out, const vd_operand *in, int64_t count)                 \
    {                                                                                              \
        int64_t first = in[0].step, second = in[arity > 1].step, last = in[arity - 1].step;        \
        if (arity < 3 && first == 1 && last == 1)                                                  \
            VD_LOOP_BODY(type, R, arity, e, 1, 1, 1)                                               \
        else if (arity > 1 && first == 1 && second == (arity > 2) && last == 0)                    \
            VD_LOOP_BODY(type, R, arity, e, 1, arity > 2, 0)                                       \
        else if (arity == 2 && first == 0 && last == 1)                                            \
            VD_LOOP_BODY(type, R, arity, e, 0, 1, 1)                                               \
        else                                                                                       \
            name##_strided(out, in, count);                                                        \
    }

/* Rows for the ops that are nothing but a table of loops. */
#define VD_UNARY_OP(name, attrs, loops)                                                            \
    {                                                                                              \
        name, "x: T -> y: T", attrs, vd_run_unary, VD_OP_WIDENS, loops                             \
    }
#define VD_BINARY_OP(name, attrs, loops)                                                           \
    {                                                                                              \
        name, "x: T, y: T -> z: T", attrs, vd_run_broadcast, VD_OP_WIDENS, loops                   \
    }

#endif
