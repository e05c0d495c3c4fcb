/* Comparisons, logic on their results, and choosing by them. */
#include <inttypes.h>

#include "worker/ops/loops.h"

static bool same_string(vd_string x, vd_string y)
{
    return x.size == y.size && memcmp(vd_string_text(&x), vd_string_text(&y), x.size) == 0;
}

#define STRINGS(X, ...) X(VD_STRING, vd_string, PLAIN, __VA_ARGS__)
#define COMPARABLE(X, ...) VD_ORDERED(X, __VA_ARGS__) STRINGS(X, __VA_ARGS__)

VD_ORDERED(VD_BINARY_TEST, equal, x == y)
VD_ORDERED(VD_BINARY_TEST, not_equal, x != y)
STRINGS(VD_BINARY_TEST, equal, same_string(x, y))
STRINGS(VD_BINARY_TEST, not_equal, !same_string(x, y))
static const vd_loops equal_loops = VD_TABLE(COMPARABLE, equal);
static const vd_loops not_equal_loops = VD_TABLE(COMPARABLE, not_equal);

VD_DEFINE(VD_NUMBERS, VD_BINARY_TEST, less, x < y)
VD_DEFINE(VD_NUMBERS, VD_BINARY_TEST, less_equal, x <= y)
VD_DEFINE(VD_NUMBERS, VD_BINARY_TEST, greater, x > y)
VD_DEFINE(VD_NUMBERS, VD_BINARY_TEST, greater_equal, x >= y)
VD_DEFINE(VD_BOOLS, VD_UNARY, logical_not, x ^ 1)
VD_DEFINE(VD_FLOATS, VD_UNARY_TEST, is_nan, isunordered(x, x))
VD_DEFINE(VD_FLOATS, VD_UNARY_TEST, is_inf, VD_LIBM(fabs, x)(x) == INFINITY)
VD_DEFINE(VD_FLOATS, VD_UNARY_TEST, is_finite, VD_LIBM(fabs, x)(x) < INFINITY)

#define TERNARY_TEST(dtype, type, speed, name, e) VD_LOOP(name##_##dtype, type, bool, speed, 3, e)
VD_DEFINE(VD_LIBM_FLOATS, TERNARY_TEST, approximately_equal, VD_LIBM(fabs, x)(x - y) <= w)

static vd_code equality(vd_call *c)
{
    enum { INCOMPATIBLE_SHAPE_ERROR };
    vd_shape both;
    if (c->attr[INCOMPATIBLE_SHAPE_ERROR].b ||
        vd_broadcast_shapes(&c->in[0]->shape, &c->in[1]->shape, &both, c->err) == VD_OK)
        return vd_run_broadcast(c);
    bool answer = c->variant == not_equal_loops;
    c->out[0] = vd_tensor_scalar(VD_BOOL, &answer);
    return VD_OK;
}

/* Choosing needs only the size of an element. */
#define CHOOSE(T, speed)                                                                           \
    speed static void choose_##T(void *out, const vd_operand *in, int64_t count)                   \
    {                                                                                              \
        const uint8_t *condition = in[0].data;                                                     \
        const T *yes = in[1].data, *no = in[2].data;                                               \
        const int64_t step = in[0].step, yes_step = in[1].step, no_step = in[2].step;              \
        for (int64_t i = 0; i < count; i++) {                                                      \
            T x = yes[i * yes_step], y = no[i * no_step];                                          \
            ((T *)out)[i] = condition[i * step] ? x : y;                                           \
        }                                                                                          \
    }

CHOOSE(uint8_t, )
CHOOSE(uint16_t, )
CHOOSE(uint32_t, VD_VECTORIZED)
CHOOSE(uint64_t, )

static void choose_strings(void *out, const vd_operand *in, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        const vd_operand *chosen = &in[((const uint8_t *)in[0].data)[i * in[0].step] ? 1 : 2];
        const vd_string *string = (const vd_string *)chosen->data + i * chosen->step;
        vd_string_set((vd_string *)out + i, string->data, string->size);
    }
}

static vd_code choose(vd_call *c, vd_tensor *condition)
{
    static const vd_loop by_size[] = {
        [1] = choose_uint8_t, [2] = choose_uint16_t, [4] = choose_uint32_t, [8] = choose_uint64_t};
    if (condition->shape.rank == 0 && vd_shape_equal(&c->in[1]->shape, &c->in[2]->shape))
        return vd_output_share(c, 0, c->in[*(uint8_t *)condition->data ? 1 : 2], NULL);
    vd_dtype dtype = c->in[1]->dtype;
    vd_loop loop = dtype == VD_STRING         ? choose_strings
                   : vd_dtype_is_plain(dtype) ? by_size[vd_dtype_size(dtype)]
                                              : NULL;
    return vd_output_loop(c, loop, (vd_tensor *[]){condition, c->in[1], c->in[2]}, 3);
}

static vd_code select_v2(vd_call *c)
{
    vd_shape all = c->in[0]->shape;
    for (int i = 1; i <= 2; i++)
        if (vd_broadcast_shapes(&all, &c->in[i]->shape, &all, c->err) != VD_OK)
            return vd_invalid(c, "condition %s, then %s, and else %s must be broadcastable",
                              VD_SHAPE_TEXT(&c->in[0]->shape), VD_SHAPE_TEXT(&c->in[1]->shape),
                              VD_SHAPE_TEXT(&c->in[2]->shape));
    return choose(c, c->in[0]);
}

/* The condition is a scalar, has the shape of the values, or picks whole rows. */
static vd_code select_v1(vd_call *c)
{
    const vd_tensor *condition = c->in[0];
    const vd_shape *shape = &c->in[1]->shape;
    if (!vd_shape_equal(shape, &c->in[2]->shape))
        return vd_invalid(c, "'then' and 'else' must have the same size, but have shapes %s and %s",
                          VD_SHAPE_TEXT(shape), VD_SHAPE_TEXT(&c->in[2]->shape));
    if (condition->shape.rank != 1 || shape->rank < 2) {
        if (condition->shape.rank > 0)
            VD_TRY(vd_inputs_alike(c, 0, 1));
        return choose(c, c->in[0]);
    }
    if (condition->count != shape->dims[0])
        return vd_invalid(c,
                          "Number of batches of 'then' must match size of 'cond', but saw: %" PRId64
                          " vs. %" PRId64,
                          shape->dims[0], condition->count);
    vd_shape column = *shape;
    for (int i = 1; i < column.rank; i++)
        column.dims[i] = 1;
    return choose(c, vd_call_hold(c, vd_tensor_view(c->in[0], 0, &column)));
}

#define TEST_PORTS "x: T, y: T -> z: bool"
#define EQUALITY_ATTRS                                                                             \
    "incompatible_shape_error: bool = true, T: type(floats|halves|ints|bool|string)"
#define SELECT_PORTS "condition: bool, t: T, e: T -> output: T"

const vd_op vd_logic_ops[] = {
    {"Equal", TEST_PORTS, EQUALITY_ATTRS, equality, VD_OP_WIDENS, equal_loops},
    {"NotEqual", TEST_PORTS, EQUALITY_ATTRS, equality, VD_OP_WIDENS, not_equal_loops},
    {"Less", TEST_PORTS, VD_T_NUMBER, vd_run_broadcast, VD_OP_WIDENS, less_loops},
    {"LessEqual", TEST_PORTS, VD_T_NUMBER, vd_run_broadcast, VD_OP_WIDENS, less_equal_loops},
    {"Greater", TEST_PORTS, VD_T_NUMBER, vd_run_broadcast, VD_OP_WIDENS, greater_loops},
    {"GreaterEqual", TEST_PORTS, VD_T_NUMBER, vd_run_broadcast, VD_OP_WIDENS, greater_equal_loops},
    {"ApproximateEqual", TEST_PORTS, "tolerance: float = 1e-5, " VD_T_FLOAT, vd_run_with_attr,
     VD_OP_WIDENS, approximately_equal_loops},
    {"IsNan", "x: T -> y: bool", VD_T_FLOAT, vd_run_unary, VD_OP_WIDENS, is_nan_loops},
    {"IsInf", "x: T -> y: bool", VD_T_FLOAT, vd_run_unary, VD_OP_WIDENS, is_inf_loops},
    {"IsFinite", "x: T -> y: bool", VD_T_FLOAT, vd_run_unary, VD_OP_WIDENS, is_finite_loops},
    {"LogicalAnd", "x: bool, y: bool -> z: bool", "", vd_run_broadcast, 0, vd_min_loops},
    {"LogicalOr", "x: bool, y: bool -> z: bool", "", vd_run_broadcast, 0, vd_max_loops},
    {"LogicalNot", "x: bool -> y: bool", "", vd_run_unary, 0, logical_not_loops},
    {"Select", SELECT_PORTS, "T: type", select_v1},
    {"SelectV2", SELECT_PORTS, "T: type", select_v2},
    {0},
};
