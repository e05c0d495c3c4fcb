"""Ops that pick or place elements by index."""

import numpy as np
from draw import ANY, NUMBERS
from harness import case, each, ops, tf


@case("Gather", tolerance=0, seeds=16)
def gather(g):
    shape, listing = ([500, 40], [4000]) if g.seed == 0 else (g.shape(1), g.shape(0, 2))
    return ops.Gather(params=g.tensor(shape, g.dtype()), indices=g.indices(listing, shape[0]))


@case("GatherV2", tolerance=0, seeds=32)
def gather_v2(g):
    shape = g.shape(1)
    axis = g.int(0, len(shape) - 1)
    batch = g.int(0, axis)
    listing = shape[:batch] + g.shape(0, 2)
    return ops.GatherV2(
        params=g.tensor(shape, g.dtype()),
        indices=g.indices(listing, shape[axis], g.choice([tf.int16, tf.int32, tf.int64])),
        axis=g.feed(axis - len(shape) * g.chance(0.3), g.index_type()),
        batch_dims=batch - len(listing) * g.chance(0.3),
    )


def positions(g, shape, index, least_depth=1, least_rank=1):
    """Indices into `shape`, the shape of what they select, and a policy for those out of range."""
    depth, listing = g.int(least_depth, len(shape)), g.shape(least_rank, 2)
    policy = g.choice(["", "", "ERROR", "IGNORE"])
    limits = np.maximum(shape[:depth], 1).astype(int) + (policy == "IGNORE")
    indices = g.feed(g.rng.integers(0, limits, [*listing, depth]), index)
    return {"indices": indices, "bad_indices_policy": policy}, listing + shape[depth:]


@case("GatherNd", tolerance=0, seeds=24)
def gather_nd(g):
    shape = g.shape(1)
    arguments, _ = positions(g, shape, g.index_type(), 0, 0)
    return ops.GatherNd(params=g.tensor(shape, g.dtype()), **arguments)


@case("ScatterNd", seeds=24)
def scatter_nd(g):
    shape, index = g.shape(1), g.index_type()
    arguments, part = positions(g, shape, index)
    updates = g.tensor(part, g.dtype((*NUMBERS, tf.bool, tf.float16)))
    return ops.ScatterNd(updates=updates, shape=g.feed(shape, index), **arguments)


@each(
    *[f"TensorScatter{how}" for how in ("Update", "Add", "Sub", "Min", "Max")],
    "ScatterNdNonAliasingAdd",
    seeds=12,
)
def tensor_scatter(g, op):
    shape, dtype = g.shape(1), g.dtype(ANY if "Update" in g.op else NUMBERS)
    arguments, part = positions(g, shape, g.index_type(), least_rank=int(g.chance(0.9)))
    arguments["tensor" if "Tensor" in g.op else "input"] = g.tensor(shape, dtype)
    return op(updates=g.tensor(part, dtype), **arguments)


@case("OneHot", tolerance=0, seeds=16)
def one_hot(g):
    shape, dtype = g.shape(0, 3), g.dtype()
    return ops.OneHot(
        indices=g.tensor(shape, g.choice([tf.uint8, tf.int8, tf.int32, tf.int64])),
        depth=g.feed(g.size(9)),
        on_value=g.tensor([], dtype),
        off_value=g.tensor([], dtype),
        axis=g.int(-1, len(shape)),
    )


@case("DynamicPartition", tolerance=0, seeds=16)
def dynamic_partition(g):
    listing, parts = g.shape(0, 2), g.int(1, 4)
    data, chosen = g.tensor(listing + g.shape(0, 2), g.dtype()), g.indices(listing, parts, tf.int32)
    return ops.DynamicPartition(data=data, partitions=chosen, num_partitions=parts)


@each("DynamicStitch", "ParallelDynamicStitch", tolerance=0, seeds=16)
def dynamic_stitch(g, op):
    listings, row = [g.shape(0, 2) for _ in range(g.int(1, 3))], g.shape(0, 2)
    sizes = [int(np.prod(listing)) for listing in listings]
    # Stock leaves a row that no index names uninitialized, so every row is named.
    order = g.rng.permutation(sum(sizes)) // (2 if g.op == "DynamicStitch" else 1)
    pieces = zip(np.split(order, np.cumsum(sizes)[:-1]), listings, strict=True)
    indices = [g.feed(piece.reshape(listing), tf.int32, mutate=False) for piece, listing in pieces]
    return op(indices=indices, data=[g.tensor(listing + row, g.dtype()) for listing in listings])


@case("DynamicStitch")
def stitch_at_a_negative_index(g):
    return ops.DynamicStitch(indices=[g.feed([0, g.cycle([1, -1])], mutate=False)], data=[[1, 2]])
