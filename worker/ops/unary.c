/* Functions of one tensor, and the ops that give their gradients. */
#include "worker/ops/loops.h"

VD_NUMBERS(VD_UNARY, square, (x)*x)
VD_FLOATS(VD_UNARY, sqrt, VD_LIBM(sqrt, x)(x))
const vd_loops vd_square_loops = VD_TABLE(VD_NUMBERS, square);
const vd_loops vd_sqrt_loops = VD_TABLE(VD_FLOATS, sqrt);

VD_FLOATS(VD_UNARY, abs, VD_LIBM(fabs, x)(x))
VD_SIGNED(VD_UNARY, abs, x < 0 ? -x : x)
static const vd_loops abs_loops = VD_TABLE(VD_SIGNED_NUMBERS, abs);

VD_FLOATS(VD_UNARY, round, VD_LIBM(rint, x)(x))
VD_SIGNED(VD_UNARY, round, x)
static const vd_loops round_loops = VD_TABLE(VD_SIGNED_NUMBERS, round);

VD_DEFINE(VD_SIGNED_NUMBERS, VD_UNARY, neg, -x)
VD_DEFINE(VD_SIGNED_NUMBERS, VD_UNARY, sign, x > 0 ? 1 : x < 0 ? -1 : x)
VD_DEFINE(VD_INTEGERS, VD_UNARY, invert, ~x)
VD_DEFINE(VD_FLOATS, VD_UNARY, reciprocal, 1 / x)
VD_DEFINE(VD_FLOATS, VD_UNARY, rsqrt, 1 / VD_LIBM(sqrt, x)(x))
VD_DEFINE(VD_FLOATS, VD_UNARY, floor, VD_LIBM(floor, x)(x))
VD_DEFINE(VD_FLOATS, VD_UNARY, ceil, VD_LIBM(ceil, x)(x))
VD_DEFINE(VD_FLOATS, VD_UNARY, exp, vd_exp(x))
VD_DEFINE(VD_FLOATS, VD_UNARY, expm1, vd_expm1(x))
VD_DEFINE(VD_FLOATS, VD_UNARY, log, vd_log(x))
VD_DEFINE(VD_FLOATS, VD_UNARY, log1p, vd_log1p(x))
VD_DEFINE(VD_FLOATS, VD_UNARY, tanh, vd_tanh(x))
VD_DEFINE(VD_FLOATS, VD_UNARY, sigmoid, vd_sigmoid(x))

#define FROM_LIBM(name) VD_DEFINE(VD_LIBM_FLOATS, VD_UNARY, name, VD_LIBM(name, x)(x))
FROM_LIBM(sin)
FROM_LIBM(cos)
FROM_LIBM(tan)
FROM_LIBM(asin)
FROM_LIBM(acos)
FROM_LIBM(atan)
FROM_LIBM(sinh)
FROM_LIBM(cosh)
FROM_LIBM(asinh)
FROM_LIBM(acosh)
FROM_LIBM(atanh)
FROM_LIBM(erf)
FROM_LIBM(erfc)

#define BIT_COUNT(dtype, type, speed, name, e) VD_LOOP(name##_##dtype, type, uint8_t, speed, 1, e)
VD_DEFINE(VD_INTEGERS, BIT_COUNT, population_count,
          __builtin_popcountll((uint64_t)x << (64 - 8 * sizeof(T))))

/* Here x is the function's result, and y the gradient that arrives at it. */
VD_DEFINE(VD_FLOATS, VD_BINARY, tanh_grad, (1 - x * x) * y)
VD_DEFINE(VD_FLOATS, VD_BINARY, sigmoid_grad, (y * x) * (1 - x))
VD_DEFINE(VD_FLOATS, VD_BINARY, sqrt_grad, (T)0.5 * y / x)
VD_DEFINE(VD_FLOATS, VD_BINARY, rsqrt_grad, (T)-0.5 * (y * x) * (x * x))
VD_DEFINE(VD_FLOATS, VD_BINARY, reciprocal_grad, -y *(x *x))

vd_loop vd_unary_loop(const char *op, vd_dtype dtype)
{
    const vd_op *const families[] = {vd_unary_ops, vd_activation_ops, vd_special_ops};
    for (size_t i = 0; i < VD_COUNT(families); i++)
        for (const vd_op *row = families[i]; row->name; row++)
            if (row->run == vd_run_unary && strcmp(row->name, op) == 0)
                return ((const vd_loop *)row->variant)[dtype];
    return NULL;
}

enum { OP_NAMES, TYPE };

static vd_code prepare_composition(vd_kernel *kernel, vd_error *err)
{
    const vd_attr *names = &kernel->attr[OP_NAMES];
    if (names->count == 0)
        return vd_fail(err, VD_INVALID_ARGUMENT, "Unary op composition must have at least one op");
    vd_loop *loops = kernel->state = vd_arena_alloc(kernel->arena, names->count, sizeof *loops);
    for (size_t i = 0; i < names->count; i++) {
        loops[i] =
            vd_unary_loop(names->items[i].s, kernel->widens ? VD_F32 : kernel->attr[TYPE].type);
        if (!loops[i])
            return vd_fail(err, VD_INVALID_ARGUMENT,
                           "Do not have a compute function registered for op: %s",
                           names->items[i].s);
    }
    return VD_OK;
}

static void compose_range(void *context, int64_t begin, int64_t end)
{
    enum { STRETCH = 2048 };
    const vd_call *c = context;
    const vd_loop *loops = c->kernel->state;
    for (int64_t at = begin; at < end; at += STRETCH) {
        size_t offset = at * vd_dtype_size(c->out[0]->dtype);
        char *out = (char *)c->out[0]->data + offset;
        for (size_t i = 0; i < c->attr[OP_NAMES].count; i++)
            loops[i](out, &(vd_operand){i ? out : (char *)c->in[0]->data + offset, 1},
                     VD_MIN(STRETCH, end - at));
    }
}

static vd_code compose(vd_call *c)
{
    VD_TRY(vd_output_reusing(c, 0, &c->in[0]->shape));
    vd_parallel_for(c->pool, c->out[0]->count, VD_ELEMENT_GRAIN, compose_range, c);
    return VD_OK;
}

#define FLOAT_OP(name, loops) VD_UNARY_OP(name, VD_T_FLOAT, loops)
#define GRADIENT_OP(name, loops)                                                                   \
    {                                                                                              \
        name, "y: T, dy: T -> z: T", VD_T_FLOAT, vd_run_alike, VD_OP_WIDENS, loops                 \
    }

const vd_op vd_unary_ops[] = {
    VD_UNARY_OP("Neg", VD_T_SIGNED_NUMBER, neg_loops),
    VD_UNARY_OP("Abs", VD_T_SIGNED_NUMBER, abs_loops),
    VD_UNARY_OP("Sign", VD_T_SIGNED_NUMBER, sign_loops),
    VD_UNARY_OP("Round", VD_T_SIGNED_NUMBER, round_loops),
    VD_UNARY_OP("Square", VD_T_NUMBER, vd_square_loops),
    VD_UNARY_OP("Invert", "T: type(ints)", invert_loops),
    {"PopulationCount", "x: T -> y: uint8", "T: type(ints)", vd_run_unary, 0,
     population_count_loops},
    FLOAT_OP("Sqrt", vd_sqrt_loops),
    FLOAT_OP("Rsqrt", rsqrt_loops),
    FLOAT_OP("Reciprocal", reciprocal_loops),
    FLOAT_OP("Inv", reciprocal_loops),
    FLOAT_OP("Floor", floor_loops),
    FLOAT_OP("Ceil", ceil_loops),
    FLOAT_OP("Rint", round_loops),
    FLOAT_OP("Exp", exp_loops),
    FLOAT_OP("Expm1", expm1_loops),
    FLOAT_OP("Log", log_loops),
    FLOAT_OP("Log1p", log1p_loops),
    FLOAT_OP("Tanh", tanh_loops),
    FLOAT_OP("Sigmoid", sigmoid_loops),
    FLOAT_OP("Sin", sin_loops),
    FLOAT_OP("Cos", cos_loops),
    FLOAT_OP("Tan", tan_loops),
    FLOAT_OP("Asin", asin_loops),
    FLOAT_OP("Acos", acos_loops),
    FLOAT_OP("Atan", atan_loops),
    FLOAT_OP("Sinh", sinh_loops),
    FLOAT_OP("Cosh", cosh_loops),
    FLOAT_OP("Asinh", asinh_loops),
    FLOAT_OP("Acosh", acosh_loops),
    FLOAT_OP("Atanh", atanh_loops),
    FLOAT_OP("Erf", erf_loops),
    FLOAT_OP("Erfc", erfc_loops),
    GRADIENT_OP("TanhGrad", tanh_grad_loops),
    GRADIENT_OP("SigmoidGrad", sigmoid_grad_loops),
    GRADIENT_OP("SqrtGrad", sqrt_grad_loops),
    GRADIENT_OP("RsqrtGrad", rsqrt_grad_loops),
    GRADIENT_OP("ReciprocalGrad", reciprocal_grad_loops),
    GRADIENT_OP("InvGrad", reciprocal_grad_loops),
    {"_UnaryOpsComposition", "x: T -> y: T", "op_names: list(string), " VD_T_FLOAT, compose,
     VD_OP_WIDENS, .prepare = prepare_composition},
    {0},
};
