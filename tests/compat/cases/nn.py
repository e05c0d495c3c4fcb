"""Softmax, convolution, pooling, normalization and resizing."""

from dataclasses import dataclass

import numpy as np
from draw import FLOATS, HALVES
from harness import assert_close, case, covered_by, each, ops, paired, tf

REALS = (tf.float32, *FLOATS, *HALVES)
SINGLES = (tf.float32, tf.float32, *HALVES)

covered_by("tests/unit/conv_test.c", "_FusedDepthwiseConv2dNative")


def close_at_scale(ours, stock):
    """A long sum's error goes with the size of its terms, not with its own."""
    for a, b in paired(ours, stock):
        if b.dtype.name != "int32":
            scale = b.dtype.type(np.abs(b.astype(float)).max(initial=1))
            a, b = a / scale, b / scale
        assert_close(a, b, tolerance=3)


@each("Softmax", "LogSoftmax", tolerance=2)
def softmax(g, op):
    return op(logits=g.tensor([*g.shape(0, 2), g.size(40)], g.dtype(REALS), special=g.chance(0.2)))


@case("SoftmaxCrossEntropyWithLogits", tolerance=2)
def dense_loss(g):
    shape, dtype = [g.size(), g.int(1, 20)], g.dtype(REALS)
    labels = g.tensor(g.broadcastable(shape) if g.chance() else shape, dtype, low=0, high=1)
    return list(ops.SoftmaxCrossEntropyWithLogits(features=g.tensor(shape, dtype), labels=labels))


@case("SparseSoftmaxCrossEntropyWithLogits", tolerance=2)
def sparse_loss(g):
    rows, classes = g.size(), g.int(1, 20)
    logits = g.tensor([rows, classes], g.dtype((*FLOATS, tf.float16)))
    labels = g.indices([rows], classes)
    return list(ops.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=labels))


@dataclass
class Sweep:
    """A window over images: the op's attrs, and the sizes without channels."""

    attrs: dict
    window: list
    input: list
    output: list


def sweep(g, axes=2, dilated=False, explicit=False, equal_strides=False):
    padding = g.choice(["SAME", "VALID", "EXPLICIT"][: 2 + explicit])
    window = [g.int(1, 4) for _ in range(axes)]
    strides = [g.int(1, 3)] * axes if equal_strides else [g.int(1, 3) for _ in range(axes)]
    dilations = [g.int(1, 2) if dilated else 1 for _ in range(axes)]
    inputs, outputs, pads = [g.size(3)], [], []
    for size, stride, dilation in zip(window, strides, dilations, strict=True):
        span = (size - 1) * dilation + 1
        pads += [g.int(0, span - 1) if padding == "EXPLICIT" else 0 for _ in range(2)]
        inputs.append(span + g.int(-span + 1 if padding == "SAME" else 0, 16 // axes))
        starts = inputs[-1] if padding == "SAME" else inputs[-1] + sum(pads[-2:]) - span + 1
        outputs.append(-(-starts // stride))
    attrs = {"strides": [1, *strides, 1], "padding": padding}
    if dilated:
        attrs["dilations"] = [1, *dilations, 1]
    if padding == "EXPLICIT":
        attrs["explicit_paddings"] = [0, 0, *pads, 0, 0]
    return Sweep(attrs, window, inputs, [inputs[0], *outputs])


def convolve(g, op, s, dtype, channels, filter_channels, out_channels):
    """Builds whichever of the three ops g.op is."""
    shapes = {
        "input": [*s.input, channels],
        "filter": [*s.window, *filter_channels],
        "out_backprop": [*s.output, out_channels],
    }
    result = "input" if "Input" in g.op else "filter" if "Filter" in g.op else "out_backprop"
    sizes = shapes.pop(result)
    inputs = {name: g.tensor(shape, dtype) for name, shape in shapes.items()}
    if result != "out_backprop":
        inputs[f"{result}_sizes"] = g.feed(sizes)
    return op(**inputs, **s.attrs)


@each("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter", compare=close_at_scale, seeds=12)
def conv(g, op):
    forward = g.op == "Conv2D"  # Stock's gradients take neither groups nor dilations.
    dtype = g.dtype(REALS if "Filter" in g.op else (*REALS, tf.int32))
    s = sweep(g, dilated=forward and g.chance(0.4), explicit=True)
    groups = g.int(2, 3) if forward and g.chance(0.3) else 1
    depth, width = g.int(1, 20), groups * g.int(1, 20)
    return convolve(g, op, s, dtype, groups * depth, [depth, width], width)


@each("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter", compare=close_at_scale, seeds=2)
def wide_conv(g, op):
    size = g.cycle([3, 5])
    s = Sweep({"strides": [1] * 4, "padding": "SAME"}, [size] * 2, [32, 12, 11], [32, 12, 11])
    return convolve(g, op, s, tf.float32, 32, [32, 48], 48)


@each(
    "DepthwiseConv2dNative",
    "DepthwiseConv2dNativeBackpropInput",
    "DepthwiseConv2dNativeBackpropFilter",
    compare=close_at_scale,
)
def depthwise(g, op):
    depth, multiplier = g.int(1, 40), g.int(1, 3)
    s = sweep(g, explicit=True, equal_strides=True)
    s.input[0] = s.output[0] = g.int(1, 3)  # Stock leaves an empty batch's gradient unwritten.
    return convolve(g, op, s, g.dtype(FLOATS), depth, [depth, multiplier], depth * multiplier)


@each("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2", compare=close_at_scale)
def conv3d(g, op):
    depth, width = g.int(1, 12), g.int(1, 12)
    return convolve(g, op, sweep(g, axes=3), g.dtype(FLOATS), depth, [depth, width], width)


@case("_FusedConv2D", compare=close_at_scale, seeds=12)
def fused_conv(g):
    s, depth, width, dtype = sweep(g, explicit=True), g.int(1, 20), g.int(1, 20), g.choice(FLOATS)
    first, count = g.choice([("BiasAdd", 1), ("FusedBatchNorm", 4)])
    return ops._FusedConv2D(
        input=g.tensor([*s.input, depth], dtype),
        filter=g.tensor([*s.window, depth, width], dtype),
        args=[g.tensor([width], dtype, low=0.1, mutate=False) for _ in range(count)],
        host_args=[],
        num_args=count,
        fused_ops=[first, *g.cycle([[], ["Relu"], ["Relu6"], ["Elu"], ["LeakyRelu"]])],
        filter_format="HWIO",
        use_cudnn_on_gpu=True,
        data_format="NHWC",
        dilations=[1] * 4,
        epsilon=0.01,
        leakyrelu_alpha=0.3,
        **{"explicit_paddings": [], **s.attrs},
    )


def pool_arguments(g, explicit):
    s = sweep(g, axes=3 if "3D" in g.op else 2, explicit=explicit)
    # With gaps between its windows, stock's 3-D pooling disagrees with its own gradient.
    while "3D" in g.op and np.any(np.greater(s.attrs["strides"][1:-1], s.window)):
        s = sweep(g, axes=3)
    attrs = {**s.attrs, "ksize": [1, *s.window, 1]}
    channels = g.int(1, 70)
    return attrs, [*s.input, channels], [*s.output, channels]


def with_window_inputs(g, attrs):
    names = ("ksize", "strides") if g.op.endswith("V2") else ()
    return attrs | {name: g.feed(attrs[name]) for name in names}


@each("MaxPool", "MaxPoolV2", "MaxPool3D", tolerance=0)
def max_pool(g, op):
    attrs, shape, _ = pool_arguments(g, explicit=g.op == "MaxPool")
    dtype = g.dtype(SINGLES if "3D" in g.op else (*REALS, tf.int32, tf.int64, tf.uint8))
    return op(input=g.tensor(shape, dtype), **with_window_inputs(g, attrs))


@case("MaxPool", tolerance=0)
def max_pool_across_channels(g):
    window = [1, 1, 1, g.int(2, 4)]
    shape = [*g.shape(3, 3), window[3] * g.int(1, 4) + g.chance(0.2)]
    return ops.MaxPool(input=g.tensor(shape), ksize=window, strides=window, padding="VALID")


@each(
    "MaxPoolGrad",
    "MaxPoolGradV2",
    "MaxPool3DGrad",
    "MaxPoolGradGrad",
    "MaxPoolGradGradV2",
    "MaxPool3DGradGrad",
)
def max_pool_gradient(g, op):
    attrs, shape, pooled = pool_arguments(g, explicit=g.op == "MaxPoolGrad")
    dtype = tf.float32 if "3D" in g.op else g.dtype((*FLOATS, tf.int32))
    full_of_ties = g.feed(g.values(shape, tf.int32), dtype)
    output = (ops.MaxPool3D if "3D" in g.op else ops.MaxPool)(input=full_of_ties, **attrs)
    grad = g.tensor(shape if "GradGrad" in g.op else pooled, dtype)
    attrs = with_window_inputs(g, attrs)
    return op(orig_input=full_of_ties, orig_output=output, grad=grad, **attrs)


@each("AvgPool", "AvgPool3D", "AvgPoolGrad", "AvgPool3DGrad", tolerance=2)
def average_pool(g, op):
    attrs, shape, pooled = pool_arguments(g, explicit=False)
    dtype = tf.float32 if "3D" in g.op else g.dtype((*FLOATS, tf.float16))
    if "Grad" in g.op:
        return op(orig_input_shape=g.feed(shape), grad=g.tensor(pooled, dtype), **attrs)
    return op(**{"input" if "3D" in g.op else "value": g.tensor(shape, dtype)}, **attrs)


@case("LRN", "LRNGrad", tolerance=4)
def lrn(g):
    shape, dtype = [*g.shape(3, 3), g.int(1, 70)], g.dtype((tf.float32, tf.float32, tf.float16))
    attrs = {"depth_radius": g.int(0, 6), "bias": g.rng.uniform(1, 2), "alpha": g.rng.random()}
    attrs["beta"] = g.choice([0.5, 0.75, 1, 0.3])
    x, dy = g.tensor(shape, dtype), g.tensor(shape, dtype)
    y = ops.LRN(input=x, **attrs)
    return y, ops.LRNGrad(input_grads=dy, input_image=x, output_image=y, **attrs)


def batch_norm_inputs(g):
    layout = g.choice(["NHWC", "NCHW", "NDHWC", "NCDHW"][: 4 if g.op.endswith("V3") else 2])
    shape = [g.int(2, 4) for _ in layout]
    shape[layout.index("C")] = channels = g.int(1, 20)
    dtype = g.dtype(SINGLES) if "V" in g.op else tf.float32
    attrs = {"data_format": layout, "is_training": g.chance(), "epsilon": g.choice([1e-4, 0.1])}
    return lambda: g.tensor(shape, dtype), lambda: g.tensor([channels], low=0.1), attrs


@each("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", tolerance=4)
def batch_norm(g, op):
    images, vector, attrs = batch_norm_inputs(g)
    vectors = {name: vector() for name in ("scale", "offset", "mean", "variance")}
    outputs = op(x=images(), exponential_avg_factor=g.choice([1, 0.1]), **vectors, **attrs)
    return list(outputs[: 5 if attrs["is_training"] else 3])  # Stock does not write the others.


@each("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3", compare=close_at_scale)
def batch_norm_gradient(g, op):
    images, vector, attrs = batch_norm_inputs(g)
    attrs["is_training"] |= attrs["data_format"].startswith("NC")  # Stock has no other kernel.
    spaces = {f"reserve_space_{i}": vector() for i in (1, 2, 3)[: 2 + g.op.endswith("V3")]}
    return list(op(y_backprop=images(), x=images(), scale=vector(), **spaces, **attrs))


@each("ResizeBilinear", "ResizeBilinearGrad", "ResizeNearestNeighbor", "ResizeNearestNeighborGrad")
def resize(g, op):
    shape, size = [g.size(2), g.int(1, 9), g.int(1, 9), g.int(1, 3)], [g.int(1, 12), g.int(1, 12)]
    attrs = g.choice([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    if g.op == "ResizeBilinearGrad":
        original = g.tensor([shape[0], *size, shape[3]], g.dtype(SINGLES))
        return op(grads=g.tensor(shape), original_image=original, **attrs)
    images = g.tensor(shape, g.dtype((*FLOATS, tf.int32, tf.uint8)))
    return op(**{"grads" if "Grad" in g.op else "images": images}, size=g.feed(size), **attrs)
