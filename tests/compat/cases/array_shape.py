"""Ops that report, change or fill a shape."""

import numpy as np
from draw import FLOATS, HALVES, INTS
from harness import case, each, ops, tf


@case("Shape", "ShapeN", "Size", "Rank")
def describe(g):
    dtype, out = g.dtype(), g.index_type()
    x, y = g.tensor(dtype=dtype), g.tensor(dtype=dtype)
    shapes = ops.Shape(input=x, out_type=out), ops.ShapeN(input=[x, y], out_type=out)
    return shapes, ops.Size(input=x, out_type=out), ops.Rank(input=x)


@case("Reshape", tolerance=0, seeds=24)
def reshape(g):
    shape = g.shape()
    wanted = [int(n) for n in g.rng.permutation([*shape, 1])]
    if len(wanted) > 2 and g.chance():
        wanted[:2] = [wanted[0] * wanted[1]]
    if g.chance():
        wanted[g.axis(len(wanted))] = -1
    return ops.Reshape(tensor=g.tensor(shape, g.dtype()), shape=g.feed(wanted, g.index_type()))


@case("ExpandDims", tolerance=0)
def expand_dims(g):
    shape = g.shape()
    axis = g.feed(g.axis(len(shape) + 1), g.index_type())
    return ops.ExpandDims(input=g.tensor(shape, g.dtype()), axis=axis)


@case("Squeeze", tolerance=0, seeds=16)
def squeeze(g):
    shape = g.shape(size=2)
    axes = [a for a in g.axes(len(shape)) if shape[a] == 1 or g.chance(0.2)]
    return ops.Squeeze(input=g.tensor(shape, g.dtype()), axis=axes)


@case("EnsureShape", tolerance=0)
def ensure_shape(g):
    shape = g.shape()
    expected = [g.choice([n, n, n, None, 2]) for n in shape] if g.chance(0.8) else None
    return ops.EnsureShape(input=g.tensor(shape, g.dtype()), shape=expected)


@case("Bitcast", tolerance=0, seeds=16)
def bitcast(g):
    source, target = g.choice((*FLOATS, *HALVES, *INTS)), g.dtype(INTS)
    shape = g.shape() + [target.size // source.size] * (target.size > source.size)
    return ops.Bitcast(input=g.tensor(shape, source), type=target)


@case("Fill", tolerance=0, seeds=16)
def fill(g):
    shape = [700, 300] if g.seed == 0 else g.shape()
    dims = g.feed(shape, g.index_type(), mutate=g.seed > 0)
    return ops.Fill(dims=dims, value=g.tensor([], g.dtype()))


@each("ZerosLike", "DeepCopy", tolerance=0)
def alike(g, op):
    return op(x=g.tensor(dtype=g.dtype()))


@case("OnesLike", tolerance=0, seeds=13)
def ones_like(g):
    return ops.OnesLike(x=g.tensor(dtype=g.dtype((*FLOATS, *HALVES, *INTS, tf.bool))))


@case("GuaranteeConst", tolerance=0)
def guarantee_const(g):
    return ops.GuaranteeConst(input=g.tensor(dtype=g.dtype()))


@case("Empty", tolerance=0)
def empty(g):
    return ops.Empty(shape=g.feed(np.array(g.shape(), np.int32)), dtype=g.dtype(), init=True)
