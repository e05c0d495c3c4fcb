/* Arithmetic on two or more tensors. */
#include "worker/ops/loops.h"
#include "worker/ops/pieces.h"

/* Sums, products and extremes also carry reductions and updates, so more of their types are fast.
 */
#define CORE_NUMBERS(X, ...)                                                                       \
    X(VD_F32, float, FAST, __VA_ARGS__)                                                            \
    X(VD_F64, double, FAST, __VA_ARGS__)                                                           \
    X(VD_I32, int32_t, FAST, __VA_ARGS__)                                                          \
    X(VD_I8, int8_t, PLAIN, __VA_ARGS__)                                                           \
    X(VD_I16, int16_t, PLAIN, __VA_ARGS__)                                                         \
    X(VD_I64, int64_t, PLAIN, __VA_ARGS__) VD_UNSIGNED(X, __VA_ARGS__)

static void add_strings(void *out, const vd_operand *in, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        const vd_string *x = (const vd_string *)in[0].data + i * in[0].step;
        const vd_string *y = (const vd_string *)in[1].data + i * in[1].step;
        vd_string joined = {vd_alloc(x->size + y->size + 1, 1), x->size + y->size};
        memcpy(joined.data, vd_string_text(x), x->size);
        memcpy(joined.data + x->size, vd_string_text(y), y->size);
        free(((vd_string *)out)[i].data);
        ((vd_string *)out)[i] = joined;
    }
}

CORE_NUMBERS(VD_BINARY, add, x + y)
CORE_NUMBERS(VD_BINARY, sub, x - y)
CORE_NUMBERS(VD_BINARY, mul, (x)*y)
const vd_loops vd_add_loops = {CORE_NUMBERS(VD_ENTRY, add)[VD_STRING] = add_strings};
const vd_loops vd_sub_loops = VD_TABLE(CORE_NUMBERS, sub);
const vd_loops vd_mul_loops = VD_TABLE(CORE_NUMBERS, mul);

VD_FLOATS(VD_BINARY, min, (x < y) | isunordered(x, x) ? x : y)
VD_FLOATS(VD_BINARY, max, (x > y) | isunordered(x, x) ? x : y)
VD_INTEGERS(VD_BINARY, min, VD_MIN(x, y))
VD_INTEGERS(VD_BINARY, max, VD_MAX(x, y))
VD_BOOLS(VD_BINARY, min, (x)&y)
VD_BOOLS(VD_BINARY, max, x | y)
const vd_loops vd_min_loops = VD_TABLE(VD_ORDERED, min);
const vd_loops vd_max_loops = VD_TABLE(VD_ORDERED, max);

/* The processor traps on the least integer divided by -1, as it does on zero. */
static int64_t quotient(int64_t x, int64_t y)
{
    return y == 0 ? 0 : y == -1 ? -x : x / y;
}

static int64_t residue(int64_t x, int64_t y)
{
    return y == 0 || y == -1 ? 0 : x % y;
}

/* Whether rounding the quotient toward zero, which left `rest`, rounded it up. */
static bool rounded_up(double rest, double y)
{
    return rest != 0 && (rest < 0) != (y < 0);
}

static double floor_residue(double x, double y)
{
    double rest = fmod(x, y);
    return rounded_up(rest, y) ? rest + y : rest;
}

static int64_t power(int64_t base, int64_t exponent)
{
    int64_t result = 1;
    for (; exponent > 0; exponent >>= 1, base *= base)
        result *= exponent & 1 ? base : 1;
    return result;
}

VD_FLOATS(VD_BINARY, div, x / y)
VD_SIGNED(VD_BINARY, div, quotient(x, y))
VD_UNSIGNED(VD_BINARY, div, y ? x / y : 0)
const vd_loops vd_div_loops = VD_TABLE(VD_NUMBERS, div);

VD_LIBM_FLOATS(VD_BINARY, truncate_div, VD_LIBM(trunc, x)(x / y))
static const vd_loops truncate_div_loops = {VD_FLOATS(VD_ENTRY, truncate_div)
                                                VD_INTEGERS(VD_ENTRY, div)};

VD_LIBM_FLOATS(VD_BINARY, floor_div, VD_LIBM(floor, x)(x / y))
VD_SIGNED(VD_BINARY, floor_div, quotient(x, y) - rounded_up(residue(x, y), y))
static const vd_loops floor_div_loops = {VD_SIGNED_NUMBERS(VD_ENTRY, floor_div)
                                             VD_UNSIGNED(VD_ENTRY, div)};

VD_LIBM_FLOATS(VD_BINARY, mod, fmod(x, y))
VD_SIGNED(VD_BINARY, mod, residue(x, y))
static const vd_loops mod_loops = VD_TABLE(VD_SIGNED_NUMBERS, mod);

VD_LIBM_FLOATS(VD_BINARY, floor_mod, floor_residue(x, y))
VD_SIGNED(VD_BINARY, floor_mod, residue(x, y) + (rounded_up(residue(x, y), y) ? y : 0))
VD_UNSIGNED(VD_BINARY, floor_mod, y ? x % y : 0)
static const vd_loops floor_mod_loops = VD_TABLE(VD_NUMBERS, floor_mod);

VD_LIBM_FLOATS(VD_BINARY, pow, y == 2 ? x * x : VD_LIBM(pow, x)(x, y))
VD_SIGNED(VD_BINARY, pow, power(x, y))
static const vd_loops pow_loops = VD_TABLE(VD_SIGNED_NUMBERS, pow);

VD_DEFINE(VD_FLOATS, VD_BINARY, div_no_nan, y == 0 ? 0 : x / y)
VD_DEFINE(VD_FLOATS, VD_BINARY, mul_no_nan, y == 0 ? 0 : x * y)
VD_DEFINE(VD_SIGNED_NUMBERS, VD_BINARY, squared_difference, (x - y) * (x - y))
VD_DEFINE(VD_LIBM_FLOATS, VD_BINARY, xdivy, x == 0 ? 0 : x / y)
VD_DEFINE(VD_LIBM_FLOATS, VD_BINARY, xlogy, x == 0 ? 0 : x * vd_log(y))
VD_DEFINE(VD_LIBM_FLOATS, VD_BINARY, xlog1py, x == 0 ? 0 : x * vd_log1p(y))
VD_DEFINE(VD_LIBM_FLOATS, VD_BINARY, atan2, VD_LIBM(atan2, x)(x, y))
VD_DEFINE(VD_LIBM_FLOATS, VD_BINARY, next_after, VD_LIBM(nextafter, x)(x, y))

#define SHIFT_OF(y) VD_MIN((uint64_t)VD_MAX(y, 0), sizeof(T) * 8 - 1)
VD_DEFINE(VD_INTEGERS, VD_BINARY, bitwise_and, (x)&y)
VD_DEFINE(VD_INTEGERS, VD_BINARY, bitwise_or, x | y)
VD_DEFINE(VD_INTEGERS, VD_BINARY, bitwise_xor, x ^ y)
VD_DEFINE(VD_INTEGERS, VD_BINARY, left_shift, (uint64_t)x << SHIFT_OF(y))
VD_DEFINE(VD_INTEGERS, VD_BINARY, right_shift, x >> SHIFT_OF(y))

/* Whether input 1 holds an integer from `least` to `most` that some result depends on. */
static vd_code uses_integer(vd_call *c, int64_t least, int64_t most, bool *found)
{
    *found = false;
    if (c->in[1]->dtype == VD_F32 || c->in[1]->dtype == VD_F64 || c->in[0]->count == 0)
        return VD_OK;
    vd_tensor *wide;
    VD_TRY(vd_converted(c, c->in[1], VD_I64, &wide));
    const int64_t *values = wide->data;
    for (int64_t i = 0; i < wide->count; i++)
        *found |= values[i] >= least && values[i] <= most;
    return VD_OK;
}

static vd_code divide(vd_call *c)
{
    bool by_zero;
    VD_TRY(uses_integer(c, 0, 0, &by_zero));
    VD_TRY(vd_run_broadcast(c));
    return by_zero ? vd_invalid(c, "Integer division by zero") : VD_OK;
}

static vd_code raise_to(vd_call *c)
{
    bool negative;
    VD_TRY(uses_integer(c, INT64_MIN, -1, &negative));
    VD_TRY(vd_run_broadcast(c));
    return negative ? vd_invalid(c, "Integers to negative integer powers are not allowed") : VD_OK;
}

static vd_code clip_by_value(vd_call *c)
{
    for (int i = 1; i <= 2; i++)
        if (c->in[i]->shape.rank > 0 && !vd_shape_equal(&c->in[i]->shape, &c->in[0]->shape))
            return vd_invalid(c,
                              "clip_value_min and clip_value_max must be either of the same shape "
                              "as input, or a scalar, but the input has shape %s and %s has %s",
                              VD_SHAPE_TEXT(&c->in[0]->shape), vd_input_name(c, i),
                              VD_SHAPE_TEXT(&c->in[i]->shape));
    VD_TRY(vd_output_new(c, 0, &c->in[0]->shape));
    vd_tensor *out = c->out[0];
    vd_broadcast_loop(c->pool, vd_min_loops[out->dtype], out, (vd_tensor *[]){c->in[0], c->in[2]},
                      2);
    vd_broadcast_loop(c->pool, vd_max_loops[out->dtype], out, (vd_tensor *[]){out, c->in[1]}, 2);
    return VD_OK;
}

/* Goes through all inputs a stretch at a time, so that the sums stay in cache. */
static void add_range(void *context, int64_t begin, int64_t end)
{
    enum { STRETCH = 2048 };
    const vd_call *c = context;
    vd_dtype dtype = c->out[0]->dtype;
    for (int64_t at = begin; at < end; at += STRETCH) {
        size_t offset = at * vd_dtype_size(dtype);
        char *sum = (char *)c->out[0]->data + offset;
        for (int i = 1; i < c->n_in; i++)
            vd_combine(vd_add_loops[dtype], sum, i == 1 ? (char *)c->in[0]->data + offset : sum,
                       (char *)c->in[i]->data + offset, VD_MIN(STRETCH, end - at));
    }
}

static vd_code add_n(vd_call *c)
{
    if (c->n_in == 0)
        return vd_invalid(c, "%s needs at least one input", c->kernel->op->name);
    const vd_shape *shape = &c->in[0]->shape;
    for (int i = 1; i < c->n_in; i++)
        if (!vd_shape_equal(&c->in[i]->shape, shape))
            return vd_invalid(c,
                              "Inputs to operation %s of type %s must have the same size and "
                              "shape.  Input 0: %s != input %d: %s",
                              c->kernel->node->name, c->kernel->op->name, VD_SHAPE_TEXT(shape), i,
                              VD_SHAPE_TEXT(&c->in[i]->shape));
    if (c->n_in == 1)
        return vd_output_share(c, 0, c->in[0], NULL);
    if (c->in[0]->dtype == VD_VARIANT)
        return vd_add_variants(c);
    /* The sum may replace only the first two inputs, which are read before it is written. */
    for (int i = 0; i < 2 && !c->out[0]; i++)
        if (vd_tensor_is_exclusive(c->in[i]))
            c->out[0] = vd_ref(c->in[i]);
    if (!c->out[0])
        VD_TRY(vd_output_new(c, 0, shape));
    vd_parallel_for(c->pool, c->out[0]->count, VD_ELEMENT_GRAIN, add_range, c);
    return VD_OK;
}

#define DIVISION(name, attrs, loops)                                                               \
    {                                                                                              \
        name, "x: T, y: T -> z: T", attrs, divide, VD_OP_WIDENS, loops                             \
    }

const vd_op vd_arithmetic_ops[] = {
    VD_BINARY_OP("Add", "T: type(floats|halves|ints|string)", vd_add_loops),
    VD_BINARY_OP("AddV2", VD_T_NUMBER, vd_add_loops),
    VD_BINARY_OP("Sub", VD_T_NUMBER, vd_sub_loops),
    VD_BINARY_OP("Mul", VD_T_NUMBER, vd_mul_loops),
    VD_BINARY_OP("Minimum", VD_T_NUMBER, vd_min_loops),
    VD_BINARY_OP("Maximum", VD_T_NUMBER, vd_max_loops),
    VD_BINARY_OP("SquaredDifference", VD_T_SIGNED_NUMBER, squared_difference_loops),
    VD_BINARY_OP("DivNoNan", VD_T_FLOAT, div_no_nan_loops),
    VD_BINARY_OP("MulNoNan", VD_T_FLOAT, mul_no_nan_loops),
    VD_BINARY_OP("Xdivy", VD_T_FLOAT, xdivy_loops),
    VD_BINARY_OP("Xlogy", VD_T_FLOAT, xlogy_loops),
    VD_BINARY_OP("Xlog1py", VD_T_FLOAT, xlog1py_loops),
    VD_BINARY_OP("BitwiseAnd", "T: type(ints)", bitwise_and_loops),
    VD_BINARY_OP("BitwiseOr", "T: type(ints)", bitwise_or_loops),
    VD_BINARY_OP("BitwiseXor", "T: type(ints)", bitwise_xor_loops),
    VD_BINARY_OP("LeftShift", "T: type(ints)", left_shift_loops),
    VD_BINARY_OP("RightShift", "T: type(ints)", right_shift_loops),
    DIVISION("Div", VD_T_NUMBER, vd_div_loops),
    DIVISION("RealDiv", VD_T_NUMBER, vd_div_loops),
    DIVISION("TruncateDiv", VD_T_NUMBER, truncate_div_loops),
    DIVISION("FloorDiv", VD_T_NUMBER, floor_div_loops),
    DIVISION("FloorMod", VD_T_NUMBER, floor_mod_loops),
    DIVISION("Mod", VD_T_SIGNED_NUMBER, mod_loops),
    DIVISION("TruncateMod", VD_T_SIGNED_NUMBER, mod_loops),
    {"Pow", "x: T, y: T -> z: T", VD_T_SIGNED_NUMBER, raise_to, VD_OP_WIDENS, pow_loops},
    {"Atan2", "y: T, x: T -> z: T", VD_T_FLOAT, vd_run_broadcast, VD_OP_WIDENS, atan2_loops},
    {"NextAfter", "x1: T, x2: T -> output: T", "T: type(floats) = float", vd_run_broadcast, 0,
     next_after_loops},
    {"ClipByValue", "t: T, clip_value_min: T, clip_value_max: T -> output: T", VD_T_NUMBER,
     clip_by_value, VD_OP_WIDENS},
    {"AddN", "inputs: N*T -> sum: T", "N: int, T: type(floats|halves|ints|variant)", add_n,
     VD_OP_WIDENS},
    {"AccumulateNV2", "inputs: N*T -> sum: T", "N: int, " VD_T_NUMBER, add_n, VD_OP_WIDENS},
    {0},
};
