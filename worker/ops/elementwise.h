/* The broadcasting engine, and the inner loops that other families reuse. Any thread may call. */
#ifndef VD_WORKER_OPS_ELEMENTWISE_H
#define VD_WORKER_OPS_ELEMENTWISE_H

#include "worker/op.h"

/* Elements `step` apart. Steps of 1, and of 0 to repeat an element, are the fast ones. */
typedef struct {
    const void *data;
    int64_t step;
} vd_operand;

/* Computes `count` consecutive results. They may take the very place of an operand whose step is 1,
 * and overlap none otherwise. No value makes a loop trap: an integer divided by zero gives zero. */
typedef void (*vd_loop)(void *out, const vd_operand *in, int64_t count);

/* By the type of the operands; NULL for the 16-bit floats and other types that an op lacks. */
typedef vd_loop vd_loops[VD_DTYPE_LIMIT];

extern const vd_loops vd_add_loops, vd_sub_loops, vd_mul_loops, vd_div_loops;
extern const vd_loops vd_min_loops, vd_max_loops; /* NaN wins. On bool, these are `and` and `or`. */
extern const vd_loops vd_square_loops, vd_sqrt_loops;

/* z[i] = loop(x[i], y[i]) */
static inline void vd_combine(vd_loop loop, void *z, const void *x, const void *y, int64_t count)
{
    loop(z, (vd_operand[]){{x, 1}, {y, 1}}, count);
}

/* z[i] = loop(x[i], *y) */
static inline void vd_combine_scalar(vd_loop loop, void *z, const void *x, const void *y,
                                     int64_t count)
{
    loop(z, (vd_operand[]){{x, 1}, {y, 0}}, count);
}

/* The loop of an op with one input and no attr, such as "Tanh" or "Relu", or NULL. */
vd_loop vd_unary_loop(const char *op, vd_dtype dtype);

/* The loop of an activation in `fused_ops`, or NULL. Its second operand is LeakyRelu's alpha. */
vd_loop vd_activation_loop(const char *name, vd_dtype dtype);

/* Converts between any two of bool, the integers, float and double. */
vd_loop vd_cast_loop(vd_dtype to, vd_dtype from);

static inline void vd_cast_elements(vd_dtype to_type, void *to, vd_dtype from_type,
                                    const void *from, int64_t count)
{
    vd_cast_loop(to_type, from_type)(to, &(vd_operand){from, 1}, count);
}

/* `tensor` itself if it has that type, or else a converted copy that lasts until the call ends. */
VD_NODISCARD vd_code vd_converted(vd_call *c, vd_tensor *tensor, vd_dtype dtype, vd_tensor **out);

/* Sets output `i` to `tensor`, converted if its type is another. */
VD_NODISCARD vd_code vd_output_converted(vd_call *c, int i, vd_tensor *tensor);

/* Room for one number of any type. */
typedef union {
    int64_t integer;
    double real;
} vd_number;

static inline vd_number vd_number_of(vd_dtype dtype, double value)
{
    vd_number number;
    vd_cast_elements(dtype, &number, VD_F64, &value, 1);
    return number;
}

/* Enough elements of a cheap loop to be worth a thread. */
enum { VD_ELEMENT_GRAIN = 1 << 17 };

enum { VD_MAX_OPERANDS = 3 };

/* NumPy's rule. `out` may be `a` or `b`, and is untouched on failure. */
VD_NODISCARD vd_code vd_broadcast_shapes(const vd_shape *a, const vd_shape *b, vd_shape *out,
                                         vd_error *err);

/* Fills `out` from inputs whose shapes broadcast to its own. */
void vd_broadcast_loop(vd_pool *pool, vd_loop loop, vd_tensor *out, vd_tensor *const *in, int n_in);

/* Sets output 0 to `loop` over `in`, which are the call's inputs or stand for them. */
VD_NODISCARD vd_code vd_output_loop(vd_call *c, vd_loop loop, vd_tensor *const *in, int n_in);

/* Kernels for rows whose variant is a vd_loops: with one input, with inputs that broadcast, and
 * with two of one shape. */
vd_code vd_run_unary(vd_call *c);
vd_code vd_run_broadcast(vd_call *c);
vd_code vd_run_alike(vd_call *c);

/* Passes the row's first attr, a float, as one more operand. */
vd_code vd_run_with_attr(vd_call *c);

#endif
