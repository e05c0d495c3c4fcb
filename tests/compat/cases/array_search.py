"""Ops that find elements."""

import numpy as np
from draw import NUMBERS
from harness import case, each, ops, tf


def repetitive(g, shape, dtype):
    # Stock tells a half float's -0 from its 0, though not always.
    values = g.values(shape, dtype, 0, 4, special=dtype != tf.float16)
    return g.feed(np.floor(values) if dtype.is_floating else values, dtype)


@case("Where", seeds=12)
def where(g):
    return ops.Where(condition=repetitive(g, g.shape(1), g.dtype((tf.bool, *NUMBERS))))


@each("Unique", "UniqueWithCounts", tolerance=0, seeds=16)
def unique(g, op):
    if g.seed in (2, 3):
        return op(x=g.tensor([5000], g.dtype(), low=-2000, high=2000))
    return op(x=repetitive(g, [g.size(30)], g.dtype()), out_idx=g.index_type())


@each("UniqueV2", "UniqueWithCountsV2", tolerance=0, seeds=16)
def unique_along_axis(g, op):
    shape = g.shape(1, 3, 2)
    axis = g.axis(len(shape))
    shape[axis] = g.size(30)
    listed = g.feed([] if len(shape) == 1 and g.chance() else [axis], g.index_type())
    return op(x=repetitive(g, shape, g.dtype()), axis=listed, out_idx=g.index_type())


@case("ListDiff", tolerance=0, seeds=16)
def list_diff(g):
    x, y = (repetitive(g, [g.size(size)], g.dtype()) for size in (12, 4))
    return ops.ListDiff(x=x, y=y, out_idx=g.index_type())


@each("LowerBound", "UpperBound")
def search_sorted(g, op):
    rows, dtype = g.size(), g.dtype(NUMBERS)
    ordered = g.feed(np.sort(g.values([rows, g.size(12)], dtype)), dtype, mutate=False)
    values = g.tensor([rows, g.size()], dtype)
    return op(sorted_inputs=ordered, values=values, out_type=g.index_type())


@case("UnravelIndex", seeds=12)
def unravel_index(g):
    dims, index = g.shape(1), g.index_type()
    indices = g.indices(g.shape(0, 1), int(np.prod(dims)), index)
    return ops.UnravelIndex(indices=indices, dims=g.feed(dims, index))
