/* Biases and activations, with their gradients. */
#include "worker/ops/loops.h"
#include "worker/ops/reduce.h"

#define SELU_SCALE ((T)1.0507009873554804934)
#define SELU_FLOOR ((T)1.7580993408473768599) /* The scale times alpha. */

/* These are written so that NaN passes through. */
VD_DEFINE(VD_NUMBERS, VD_UNARY, relu, x <= 0 ? 0 : x)
VD_DEFINE(VD_NUMBERS, VD_UNARY, relu6, x <= 0 ? 0 : x > 6 ? 6 : x)
VD_DEFINE(VD_FLOATS, VD_BINARY, leaky_relu, x > 0 ? x : x * y)
VD_DEFINE(VD_FLOATS, VD_UNARY, elu, x < 0 ? vd_expm1(x) : x)
VD_DEFINE(VD_FLOATS, VD_UNARY, selu, x < 0 ? SELU_FLOOR * vd_expm1(x) : SELU_SCALE * x)
VD_DEFINE(VD_FLOATS, VD_UNARY, softplus, VD_MAX(x, 0) + vd_log1p(vd_exp(-VD_LIBM(fabs, x)(x))))
VD_DEFINE(VD_FLOATS, VD_UNARY, softsign, x / (1 + VD_LIBM(fabs, x)(x)))
VD_DEFINE(VD_LIBM_FLOATS, VD_UNARY, gelu_exact, x / 2 * VD_LIBM(erfc, x)(-x * (T)M_SQRT1_2))
VD_DEFINE(VD_FLOATS, VD_UNARY, gelu_approximate,
          vd_sigmoid((T)(M_2_SQRTPI *M_SQRT2) * (x + (T)0.044715 * x * x * x)) * x)

/* Here x is the gradient, and y the features or, for Elu and Selu, the outputs. A product keeps a
 * NaN gradient visible where the unit is off. */
VD_DEFINE(VD_NUMBERS, VD_BINARY, relu_grad, (y > 0 ? (T)1 : (T)0) * x)
VD_DEFINE(VD_NUMBERS, VD_BINARY, relu6_grad, ((y > 0) & (y < 6) ? (T)1 : (T)0) * x)
VD_DEFINE(VD_FLOATS, VD_TERNARY, leaky_relu_grad, y > 0 ? x : x * w)
VD_DEFINE(VD_FLOATS, VD_BINARY, elu_grad, y < 0 ? x * (y + 1) : x)
VD_DEFINE(VD_FLOATS, VD_BINARY, selu_grad, y < 0 ? x * (y + SELU_FLOOR) : x * SELU_SCALE)
VD_DEFINE(VD_FLOATS, VD_BINARY, softplus_grad, x / (1 + vd_exp(-y)))
VD_DEFINE(VD_FLOATS, VD_BINARY, softsign_grad,
          x / ((1 + VD_LIBM(fabs, y)(y)) * (1 + VD_LIBM(fabs, y)(y))))

vd_loop vd_activation_loop(const char *name, vd_dtype dtype)
{
    if (strcmp(name, "LeakyRelu") == 0)
        return leaky_relu_loops[dtype];
    if (strcmp(name, "GeluExact") == 0)
        return gelu_exact_loops[dtype];
    if (strcmp(name, "GeluApproximate") == 0)
        return gelu_approximate_loops[dtype];
    return vd_unary_loop(name, dtype);
}

static vd_code channel_axis(vd_call *c, int *axis)
{
    enum { DATA_FORMAT, NCHW = 1 };
    const vd_shape *shape = &c->in[0]->shape;
    if (shape->rank < 2)
        return vd_invalid(c, "Input tensor must be at least 2D: %s", VD_SHAPE_TEXT(shape));
    *axis = c->attr[DATA_FORMAT].i == NCHW ? 1 : shape->rank - 1;
    return VD_OK;
}

static vd_code bias_add(vd_call *c)
{
    int axis;
    VD_TRY(channel_axis(c, &axis));
    vd_tensor *value = c->in[0], *bias = c->in[1];
    if (bias->shape.rank != 1)
        return vd_invalid(c, "Biases must be 1D: %s", VD_SHAPE_TEXT(&bias->shape));
    if (bias->count != value->shape.dims[axis])
        return vd_invalid(c,
                          "Must provide as many biases as the last dimension of the input tensor: "
                          "%s vs. %s",
                          VD_SHAPE_TEXT(&bias->shape), VD_SHAPE_TEXT(&value->shape));
    vd_tensor aligned = {.dtype = bias->dtype, .count = bias->count, .data = bias->data};
    for (int i = axis; i < value->shape.rank; i++)
        aligned.shape.dims[aligned.shape.rank++] = i == axis ? bias->count : 1;
    return vd_output_loop(c, vd_add_loops[value->dtype], (vd_tensor *[]){value, &aligned}, 2);
}

static vd_code bias_add_grad(vd_call *c)
{
    int axis;
    VD_TRY(channel_axis(c, &axis));
    vd_tensor *sums;
    VD_TRY(vd_reduce(c, &vd_sum, c->in[0], ~(1u << axis), &sums));
    return vd_output_share(c, 0, sums, NULL);
}

#define FORWARD "features: T -> activations: T"
#define FROM_FEATURES "gradients: T, features: T -> backprops: T"
#define FROM_OUTPUTS "gradients: T, outputs: T -> backprops: T"
#define LEAKY_ATTRS "alpha: float = 0.2, " VD_T_FLOAT " = float"
#define BIAS_ATTRS "data_format: enum(NHWC|NCHW) = NHWC, " VD_T_NUMBER

const vd_op vd_activation_ops[] = {
    {"Relu", FORWARD, VD_T_NUMBER, vd_run_unary, VD_OP_WIDENS, relu_loops},
    {"Relu6", FORWARD, VD_T_NUMBER, vd_run_unary, VD_OP_WIDENS, relu6_loops},
    {"LeakyRelu", FORWARD, LEAKY_ATTRS, vd_run_with_attr, VD_OP_WIDENS, leaky_relu_loops},
    {"Elu", FORWARD, VD_T_FLOAT, vd_run_unary, VD_OP_WIDENS, elu_loops},
    {"Selu", FORWARD, VD_T_FLOAT, vd_run_unary, VD_OP_WIDENS, selu_loops},
    {"Softplus", FORWARD, VD_T_FLOAT, vd_run_unary, VD_OP_WIDENS, softplus_loops},
    {"Softsign", FORWARD, VD_T_FLOAT, vd_run_unary, VD_OP_WIDENS, softsign_loops},
    {"ReluGrad", FROM_FEATURES, VD_T_NUMBER, vd_run_alike, VD_OP_WIDENS, relu_grad_loops},
    {"Relu6Grad", FROM_FEATURES, VD_T_NUMBER, vd_run_alike, VD_OP_WIDENS, relu6_grad_loops},
    {"LeakyReluGrad", FROM_FEATURES, LEAKY_ATTRS, vd_run_with_attr, VD_OP_WIDENS,
     leaky_relu_grad_loops},
    {"EluGrad", FROM_OUTPUTS, VD_T_FLOAT, vd_run_alike, VD_OP_WIDENS, elu_grad_loops},
    {"SeluGrad", FROM_OUTPUTS, VD_T_FLOAT, vd_run_alike, VD_OP_WIDENS, selu_grad_loops},
    {"SoftplusGrad", FROM_FEATURES, VD_T_FLOAT, vd_run_alike, VD_OP_WIDENS, softplus_grad_loops},
    {"SoftsignGrad", FROM_FEATURES, VD_T_FLOAT, vd_run_alike, VD_OP_WIDENS, softsign_grad_loops},
    {"BiasAdd", "value: T, bias: T -> output: T", BIAS_ATTRS, bias_add, VD_OP_WIDENS},
    {"BiasAddV1", "value: T, bias: T -> output: T", BIAS_ATTRS, bias_add, VD_OP_WIDENS},
    {"BiasAddGrad", "out_backprop: T -> output: T", BIAS_ATTRS, bias_add_grad, VD_OP_WIDENS},
    {0},
};
