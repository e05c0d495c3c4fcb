"""Reductions, scans, ranking and segments."""

import numpy as np
from draw import FLOATS, INDEX, INTS, NUMBERS
from harness import case, covered_by, each, ops, tf

# Only very old clients can build this one.
covered_by("tests/unit/math_ops_test.c", "TopK")


def reduced(g, op, dtype, **how):
    shape = g.shape(0, 5)
    if shape and g.op != "Prod" and g.chance(0.4):
        shape = [min(size, 3) for size in shape]
        shape[g.axis(len(shape))] = g.choice([33, 150, 4200])
    axes = g.axes(len(shape))
    axis = g.feed(axes[0] if len(axes) == 1 and g.chance() else axes, g.index_type())
    return op(input=g.tensor(shape, dtype, **how), axis=axis, keep_dims=g.chance())


@each("Sum", "Mean", "Prod", "EuclideanNorm", tolerance=20, seeds=20)
def arithmetic(g, op):
    return reduced(g, op, g.dtype(NUMBERS))


@each("Min", "Max", tolerance=0, seeds=22)
def extreme(g, op):
    return reduced(g, op, g.dtype((*FLOATS, *INTS, tf.float16)), special=g.chance(0.3))


@each("All", "Any")
def logical(g, op):
    return reduced(g, op, tf.bool)


@case("L2Loss", seeds=6)
def l2_loss(g):
    return ops.L2Loss(t=g.tensor(g.choice([g.shape(), [70, 71]]), g.dtype(FLOATS)))


@each("Cumsum", "Cumprod", "CumulativeLogsumexp", seeds=12)
def scan(g, op):
    dtype, shape = g.dtype(FLOATS if "Log" in g.op else NUMBERS), g.shape(1)
    axis = g.feed(g.axis(len(shape)), g.index_type())
    return op(x=g.tensor(shape, dtype), axis=axis, exclusive=g.chance(), reverse=g.chance())


@each("ArgMax", "ArgMin", seeds=14)
def position_of_extreme(g, op):
    shape = g.shape(1)
    x = g.tensor(shape, g.dtype((*NUMBERS, tf.bool, tf.float16)))
    return op(input=x, dimension=g.feed(g.axis(len(shape))), output_type=g.index_type())


@case("TopKV2", tolerance=0, seeds=12)
def top_k(g):
    shape = [*g.shape(0, 2), g.size(40)]
    x, k = g.tensor(shape, g.dtype((*NUMBERS, tf.float16))), g.int(0, shape[-1] + 1)
    return tuple(ops.TopKV2(input=x, k=g.feed(k), index_type=g.index_type()))


@each("InTopK", "InTopKV2")
def in_top_k(g, op):
    rows, classes, dtype, k = g.size(20), g.int(1, 6), g.index_type(), g.int(0, 4)
    predictions = g.feed(np.round(g.values([rows, classes])))
    targets = g.tensor([rows], dtype, low=-1, high=classes + 1)
    return op(
        predictions=predictions, targets=targets, k=k if g.op == "InTopK" else g.feed(k, dtype)
    )


@case("Bucketize")
def bucketize(g):
    boundaries = np.round(g.values([g.int(0, 6)])).tolist()
    x = g.tensor(dtype=g.dtype((*FLOATS, *INDEX)), special=True)
    return ops.Bucketize(input=x, boundaries=sorted(boundaries) if g.chance(0.8) else boundaries)


def sorted_ids(g, count, segments):
    return g.feed(np.sort(g.rng.integers(0, segments, count)), g.index_type())


@each("SegmentSum", "SegmentMean", "SegmentProd", "SegmentMin", "SegmentMax", seeds=10)
def segments(g, op):
    shape = [g.size(9), *g.shape(0, 2)]
    return op(data=g.tensor(shape, g.dtype(NUMBERS)), segment_ids=sorted_ids(g, shape[0], 6))


@each("UnsortedSegmentSum", "UnsortedSegmentProd", "UnsortedSegmentMin", "UnsortedSegmentMax")
def unsorted_segments(g, op):
    leading, count = g.shape(0, 2), g.int(1, 6)
    types = NUMBERS if g.op.endswith(("Sum", "Prod")) else (*NUMBERS, tf.float16, tf.bfloat16)
    return op(
        data=g.tensor(leading + g.shape(0, 2), g.dtype(types)),
        segment_ids=g.tensor(leading, g.index_type(), low=-1, high=count),
        num_segments=g.feed(count, g.index_type()),
    )


def sparse_names(*suffixes):
    return [f"SparseSegment{how}{end}" for how in ("Sum", "Mean", "SqrtN") for end in suffixes]


@each(*sparse_names("", "WithNumSegments"))
def sparse_segments(g, op):
    rows, count, extra = g.int(1, 6), g.size(12), {}
    if g.op.endswith("Segments"):
        extra["num_segments"] = g.feed(g.int(4, 7), g.index_type())
    data = g.tensor([rows, *g.shape(0, 2)], g.dtype(FLOATS))
    indices = g.indices([count], rows)
    return op(data=data, indices=indices, segment_ids=sorted_ids(g, count, 5), **extra)


@each(*sparse_names("Grad", "GradV2"))
def sparse_segments_gradient(g, op):
    rows, count = g.int(1, 6), g.int(1, 12)  # With no indices, stock's result is garbage.
    result = op(
        grad=g.tensor([5, *g.shape(0, 2)], g.dtype(FLOATS)),
        indices=g.indices([count], rows),
        segment_ids=sorted_ids(g, count, 5),
        **{"dense_output_dim0" if g.op.endswith("V2") else "output_dim0": g.feed(rows)},
    )
    return tf.nest.flatten(result)


@each("Bincount", "DenseBincount", seeds=12)
def bincount(g, op):
    shape, size = g.shape(1, 2), g.int(0, 8)
    weights = g.tensor(g.choice([shape, [0]]), g.dtype((*FLOATS, *INDEX)))
    if g.op == "Bincount":
        return op(arr=g.indices(shape, 8, tf.int32), size=g.feed(size), weights=weights)
    dtype = g.index_type()
    values = g.indices(shape, 8, dtype)
    return op(input=values, size=g.feed(size, dtype), weights=weights, binary_output=g.chance(0.3))
