"""Arithmetic, comparisons, casts and activations."""

import numpy as np
from draw import ANY, FLOATS, HALVES, INDEX, INTS, NUMBERS
from harness import case, each, ops, tf

REALS = (*FLOATS, *HALVES)
SIGNED = (*REALS, *INDEX, tf.int8, tf.int16)
EVERY_NUMBER = (*REALS, *INTS)


def some_shape(g):
    """Now and then long enough for whole vectors and a tail."""
    return [g.int(1, 3), g.int(30, 70)] if g.chance(0.3) else g.shape()


def two_shapes(g):
    shape = some_shape(g)
    shapes = [g.broadcastable(shape), shape if g.chance() else g.broadcastable(shape)]
    return shapes[:: g.choice([1, -1])]


def pair(g, dtype, **how):
    return [g.tensor(shape, dtype, **how) for shape in two_shapes(g)]


def apply(g, *inputs, **attrs):
    """Calls the op under test with its inputs in order, whatever they are called."""
    names = [arg.name for arg in tf.get_default_graph().op_def_for_type(g.op).input_arg]
    return getattr(ops, g.op)(**dict(zip(names, inputs, strict=True)), **attrs)


@each("AddV2", "Sub", "Mul", "Maximum", "Minimum", seeds=12)
@each("Less", "LessEqual", "Greater", "GreaterEqual", seeds=12)
def any_numbers(g, _):
    return apply(g, *pair(g, g.dtype(EVERY_NUMBER), special=True))


@case("Add")
def add(g):
    return apply(g, *pair(g, g.dtype((*NUMBERS, tf.string))))


@case("SquaredDifference")
def squared_difference(g):
    return apply(g, *pair(g, g.dtype((*REALS, *INDEX))))


@each("DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py", "Atan2", "RealDiv", seeds=6)
def two_reals(g, _):
    return apply(g, *pair(g, g.dtype(REALS), special=True))


@case("NextAfter", tolerance=0, seeds=4)
def next_after(g):
    return apply(g, *pair(g, g.dtype(FLOATS)))


@each("Div", "TruncateDiv", "FloorDiv", "FloorMod", seeds=12)
def division(g, _):
    dtype = g.dtype((*FLOATS, *INTS))
    return divide(g, dtype)


@each("Mod", "TruncateMod")
def remainder(g, _):
    return divide(g, g.dtype((*FLOATS, *INDEX)))


def divide(g, dtype):
    x, y = (g.values(shape, dtype) for shape in two_shapes(g))
    if g.chance(0.8):
        y = np.where(y == 0, 3, y)
    return apply(g, g.feed(x, dtype), g.feed(y, dtype))


@case("Pow", seeds=12)
def power(g):
    dtype = g.dtype(SIGNED)
    x, y = two_shapes(g)
    exponent = g.tensor(y, dtype, low=g.choice([0, 0, -1]), high=4, special=True)
    return apply(g, g.tensor(x, dtype, special=True), exponent)


@each("BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift")
def bitwise(g, _):
    return apply(g, *pair(g, g.dtype(INTS), high=70))


@each("Invert", "PopulationCount")
def bits(g, op):
    return op(x=g.tensor(some_shape(g), g.dtype(INTS), high=100))


@each("Equal", "NotEqual", seeds=12)
def equality(g, _):
    dtype = g.dtype((*ANY, tf.int8, tf.uint16))
    inputs = (
        pair(g, dtype, special=True) if g.chance(0.7) else [g.tensor([n], dtype) for n in (2, 3)]
    )
    return apply(g, *inputs, incompatible_shape_error=g.chance())


@case("ApproximateEqual", seeds=4)
def approximate_equal(g):
    dtype, shape = g.dtype(FLOATS), some_shape(g)
    attrs = {"tolerance": 1.5} if g.chance() else {}
    return apply(g, *(g.tensor(shape, dtype, special=True) for _ in range(2)), **attrs)


@case("LogicalAnd", "LogicalOr", "LogicalNot")
def logic(g):
    x, y = pair(g, tf.bool)
    return ops.LogicalAnd(x=x, y=y), ops.LogicalOr(x=x, y=y), ops.LogicalNot(x=x)


@case("Select", tolerance=0, seeds=16)
def select(g):
    dtype, shape = g.dtype(), some_shape(g)
    condition = g.tensor(g.choice([shape, shape[:1], []]), tf.bool)
    return ops.Select(condition=condition, x=g.tensor(shape, dtype), y=g.tensor(shape, dtype))


@case("SelectV2", tolerance=0, seeds=16)
def select_broadcasting(g):
    dtype, shape = g.dtype(), some_shape(g)
    return apply(g, *(g.tensor(g.broadcastable(shape), t) for t in (tf.bool, dtype, dtype)))


@case("ClipByValue", tolerance=0)
def clip(g):
    dtype, shape = g.dtype((*NUMBERS, tf.float16)), some_shape(g)
    low = g.tensor(g.choice([shape, []]), dtype, high=1)
    high = g.tensor(g.choice([shape, []]), dtype, low=1)
    return apply(g, g.tensor(shape, dtype), low, high)


@each("AddN", "AccumulateNV2", tolerance=2)
def add_many(g, op):
    dtype, shape = g.dtype((*NUMBERS, tf.float16)), some_shape(g)
    inputs = [g.tensor(shape, dtype, mutate=g.op == "AddN") for _ in range(g.int(1, 10))]
    return op(inputs=inputs, **({} if g.op == "AddN" else {"shape": shape}))


@case("Cast", tolerance=0, seeds=14)
def cast(g):
    types = (*EVERY_NUMBER, tf.bool)
    source = g.dtype((*types, tf.string))
    x = g.tensor(some_shape(g), source, low=0, high=100)
    truncate = g.chance()
    results = [ops.Cast(x=x, DstT=t, Truncate=truncate) for t in types]
    if source in SIGNED:
        x = g.tensor(some_shape(g), source, low=-100, high=100)
        results += [ops.Cast(x=x, DstT=t) for t in (*SIGNED, tf.bool)]
    return results


@each("Neg", "Abs", "Sign", "Square")
def signed(g, op):
    return op(x=g.tensor(some_shape(g), g.dtype(SIGNED), special=True))


@each("Sqrt", "Rsqrt", "Reciprocal", "Inv", "Exp", "Expm1", "Log", "Log1p", "Tanh", seeds=4)
@each("Sigmoid", "Floor", "Ceil", "Rint", "IsNan", "IsInf", "IsFinite", "Erf", "Erfc", seeds=4)
@each("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Round", seeds=4)
@each("Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Lgamma", seeds=4)
@each("Relu6", "Elu", "Selu", "Softplus", "Softsign", seeds=4)
def real(g, _):
    dtype = g.dtype(REALS)
    wide = g.tensor([67], dtype, mutate=False, low=-30, high=30)
    return apply(g, g.tensor(some_shape(g), dtype, special=True)), apply(g, wide)


@each("Erfinv", "Ndtri", seeds=4)
def quantile(g, op):
    return op(x=g.tensor([90], g.dtype(FLOATS), low=-1.1, high=1.1, special=True))


@case("Digamma", "Polygamma", "Zeta", tolerance=20, seeds=4)
def gamma_derivatives(g):
    dtype = g.dtype(FLOATS)
    x = g.tensor([40], dtype, low=-4 if dtype == tf.float64 else 0, high=15)
    order = g.feed(g.rng.integers(0, 5, [40]), dtype)
    return ops.Digamma(x=x), ops.Polygamma(a=order, x=x), ops.Zeta(x=order + 1, q=x)


@each("TanhGrad", "SigmoidGrad", "SqrtGrad", "RsqrtGrad", "ReciprocalGrad", "InvGrad", seeds=4)
@each("EluGrad", "SeluGrad", "SoftplusGrad", "SoftsignGrad", seeds=4)
def gradient(g, _):
    dtype, shape = g.dtype(REALS), some_shape(g)
    return apply(g, g.tensor(shape, dtype), g.tensor(shape, dtype))


@case("Relu", "ReluGrad", "Relu6Grad", tolerance=0, seeds=12)
def rectifier(g):
    dtype, shape = g.dtype(EVERY_NUMBER), some_shape(g)
    x, dy = (g.tensor(shape, dtype, high=9, special=True) for _ in range(2))
    gradients = [op(gradients=dy, features=x) for op in (ops.ReluGrad, ops.Relu6Grad)]
    return ops.Relu(features=x), gradients


@case("LeakyRelu", "LeakyReluGrad")
def leaky_rectifier(g):
    dtype, shape = g.dtype(REALS), some_shape(g)
    x, dy = (g.tensor(shape, dtype, special=True) for _ in range(2))
    attrs = g.choice([{}, {"alpha": -0.5}, {"alpha": 3.0}])
    return ops.LeakyRelu(features=x, **attrs), ops.LeakyReluGrad(gradients=dy, features=x, **attrs)


@case("BiasAdd", "BiasAddV1", "BiasAddGrad", tolerance=4, seeds=12)
def bias(g):
    dtype, shape, layout = g.dtype(NUMBERS), g.shape(2, 5), g.choice(["NHWC", "NCHW"])
    x, channels = g.tensor(shape, dtype), shape[1 if layout == "NCHW" else -1]
    return (
        ops.BiasAdd(value=x, bias=g.tensor([channels], dtype), data_format=layout),
        ops.BiasAddV1(value=x, bias=g.tensor(shape[-1:], dtype)),
        ops.BiasAddGrad(out_backprop=x, data_format=layout),
    )


@case("_UnaryOpsComposition", tolerance=4)
def composition(g):
    known = ["Abs", "Cos", "Neg", "Relu", "Relu6", "Elu", "Selu", "Sigmoid", "Tanh", "Asinh"]
    names = [g.choice(known) for _ in range(g.int(1, 4))] + ["Unheard"] * g.chance(0.15)
    shape = [5000] if g.chance(0.3) else g.shape()
    return ops._UnaryOpsComposition(x=g.tensor(shape, g.dtype(FLOATS)), op_names=names)


@each("BroadcastArgs", "BroadcastGradientArgs", seeds=16)
def broadcast_shapes(g, _):
    dtype = g.index_type()
    return tf.nest.flatten(apply(g, *(g.feed(shape, dtype) for shape in two_shapes(g))))


@case("Range", seeds=16)
def number_range(g):
    dtype = g.dtype((*FLOATS, *INDEX))
    start, limit = g.values([2], dtype)
    delta = g.values([], dtype, low=0, high=3) * (1 if (limit > start) == g.chance(0.9) else -1)
    return apply(g, *(g.feed(value, dtype) for value in (start, limit, delta)))


@case("LinSpace")
def evenly_spaced(g):
    dtype = g.dtype(FLOATS)
    count = g.feed(g.choice([0, 1, 2, 7, 50]), g.index_type())
    return apply(g, g.tensor([], dtype), g.tensor([], dtype), count)
