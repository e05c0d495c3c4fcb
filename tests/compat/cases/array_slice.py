"""Ops that cut tensors apart and join them."""

import numpy as np
from draw import NUMBERS
from harness import case, each, ops, tf


@case("Slice", tolerance=0, seeds=16)
def slice_(g):
    shape, index = g.shape(size=12), g.index_type()
    begin = [g.int(0, n // 2) for n in shape]
    size = [-1 if g.chance() else g.int(0, n - b) for n, b in zip(shape, begin, strict=True)]
    x = g.tensor(shape, g.dtype())
    return ops.Slice(input=x, begin=g.feed(begin, index), size=g.feed(size, index))


def strided(g, shape, index):
    """The arguments of a random slice, and the shape of what it selects."""
    entries = []
    for n in shape:
        ends = [g.choice([None, None, g.int(-n - 2, n + 2)]) for _ in range(2)]
        step = g.choice([1, 1, 1, 2, -1, -3])
        entries.append(g.axis(n) if n and g.chance(0.25) else slice(*ends, step))
    first = g.int(0, len(entries))
    if g.chance():
        entries[first : g.int(first, len(entries))] = [Ellipsis]
    elif g.chance(0.3):
        del entries[first:]
    for _ in range(g.choice([0, 0, 1, 2])):
        entries.insert(g.int(0, len(entries)), None)

    def mask(test):
        return sum(1 << i for i, entry in enumerate(entries) if test(entry))

    ranges = [
        e if isinstance(e, slice) else slice(e if isinstance(e, int) else 0, 1, 1) for e in entries
    ]
    arguments = {
        "begin": g.feed([r.start or 0 for r in ranges], index),
        "end": g.feed([r.stop or 0 for r in ranges], index),
        "strides": g.feed([r.step for r in ranges], index),
        "begin_mask": mask(lambda e: isinstance(e, slice) and e.start is None),
        "end_mask": mask(lambda e: isinstance(e, slice) and e.stop is None),
        "ellipsis_mask": mask(lambda e: e is Ellipsis),
        "new_axis_mask": mask(lambda e: e is None),
        "shrink_axis_mask": mask(lambda e: isinstance(e, int)),
    }
    return arguments, list(np.empty(shape)[tuple(entries)].shape)


@case("StridedSlice", tolerance=0, seeds=40)
def strided_slice(g):
    shape = g.shape(size=7)
    arguments, _ = strided(g, shape, g.index_type())
    if g.chance(0.3):
        arguments[g.choice([name for name in arguments if "mask" in name])] = g.int(0, 15)
    return ops.StridedSlice(input=g.tensor(shape, g.dtype()), **arguments)


@case("StridedSliceGrad", tolerance=0, seeds=16)
def strided_slice_grad(g):
    shape, index = g.shape(), g.index_type()
    arguments, part = strided(g, shape, index)
    dy = g.tensor(part, g.dtype(NUMBERS))
    return ops.StridedSliceGrad(shape=g.feed(shape, index), dy=dy, **arguments)


@case("TensorStridedSliceUpdate", tolerance=0, seeds=16)
def strided_slice_update(g):
    shape, dtype = g.shape(1), g.dtype()
    arguments, part = strided(g, shape, g.index_type())
    value = g.tensor(g.broadcastable(part) if g.chance() else part, dtype)
    return ops.TensorStridedSliceUpdate(input=g.tensor(shape, dtype), value=value, **arguments)


def shapes_to_join(g):
    shape = g.shape(1)
    axis = g.axis(len(shape))
    shapes = [list(shape) for _ in range(g.int(2, 4))]
    for part in shapes:
        part[axis] = g.int(0, 4)
    return shapes, axis


@each("Concat", "ConcatV2", tolerance=0, seeds=16)
def concat(g, op):
    shapes, axis = ([[], []], 0) if g.seed == 9 else shapes_to_join(g)
    values = [g.tensor(shape, g.dtype()) for shape in shapes]
    if g.op == "Concat":
        return op(concat_dim=g.feed(axis), values=values)
    return op(values=values, axis=g.feed(axis, g.index_type()))


@case("ConcatOffset")
def concat_offset(g):
    (shapes, axis), index = shapes_to_join(g), g.index_type()
    return ops.ConcatOffset(concat_dim=g.feed(axis), shape=[g.feed(s, index) for s in shapes])


@case("Pack", tolerance=0, seeds=16)
def pack(g):
    shape = g.shape()
    values = [g.tensor(shape, g.dtype()) for _ in range(g.int(1, 4))]
    return ops.Pack(values=values, axis=g.axis(len(shape) + 1))


@case("Unpack", tolerance=0, seeds=16)
def unpack(g):
    shape = g.shape(1, size=9)
    axis = g.axis(len(shape))
    shape[axis] = g.int(1, 4)
    return ops.Unpack(value=g.tensor(shape, g.dtype()), num=shape[axis], axis=axis)


@case("Split", tolerance=0, seeds=16)
def split(g):
    shape, ways = g.shape(1, size=7), g.int(1, 3)
    axis = g.axis(len(shape))
    shape[axis] *= ways
    return ops.Split(axis=g.feed(axis), value=g.tensor(shape, g.dtype()), num_split=ways)


@case("SplitV", tolerance=0, seeds=16)
def split_v(g):
    shape, sizes = g.shape(1), [g.int(0, 4) for _ in range(g.int(1, 4))]
    axis = g.axis(len(shape))
    shape[axis] = sum(sizes)
    if g.chance():
        sizes[g.axis(len(sizes))] = -1
    return ops.SplitV(
        value=g.tensor(shape, g.dtype()),
        size_splits=g.feed(sizes, g.choice([tf.int8, tf.int32, tf.int64])),
        axis=g.feed(axis),
        num_split=len(sizes),
    )
