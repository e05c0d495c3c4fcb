"""Ops that pad, repeat or reorder elements, or move them between space, batch and depth."""

import numpy as np
from draw import NUMBERS
from harness import case, each, ops, tf


def margins(g, limits):
    return np.reshape([g.int(0, max(n, 0)) for n in limits for _ in range(2)], [-1, 2]).astype(int)


@each("Pad", "PadV2", tolerance=0, seeds=16)
def pad(g, op):
    shape, dtype = g.shape(), g.dtype()
    paddings = g.feed(margins(g, [2] * len(shape)), g.index_type())
    value = {"constant_values": g.tensor([], dtype)} if g.op == "PadV2" else {}
    return op(input=g.tensor(shape, dtype), paddings=paddings, **value)


@each("MirrorPad", "MirrorPadGrad", seeds=16)
def mirror_pad(g, op):
    shape, mode = g.shape(0, 3), g.choice(["REFLECT", "SYMMETRIC"])
    paddings = margins(g, [n - (mode == "REFLECT") for n in shape])
    if g.op == "MirrorPadGrad":
        shape = shape + paddings.sum(1)
    x = g.tensor(np.array(shape, int), g.dtype(NUMBERS) if g.op == "MirrorPadGrad" else g.dtype())
    return op(input=x, paddings=g.feed(paddings, g.index_type()), mode=mode)


@case("Tile", tolerance=0, seeds=16)
def tile(g):
    shape = g.shape()
    multiples = g.feed([g.size(3) for _ in shape], g.index_type())
    return ops.Tile(input=g.tensor(shape, g.dtype()), multiples=multiples)


@case("BroadcastTo", tolerance=0, seeds=16)
def broadcast_to(g):
    shape = g.shape()
    x = g.tensor(g.broadcastable(shape), g.dtype())
    return ops.BroadcastTo(input=x, shape=g.feed(shape, g.index_type()))


@each("Transpose", "ConjugateTranspose", tolerance=0, seeds=16)
def transpose(g, op):
    shape = [g.int(30, 70) for _ in range(3)] if g.seed < 3 else g.shape(0, 5)
    # Given the order [-1], stock reads past the end of a vector.
    order = g.feed(g.rng.permutation(len(shape)), g.index_type(), mutate=len(shape) != 1)
    return op(x=g.tensor(shape, g.dtype()), perm=order)


@case("InvertPermutation")
def invert_permutation(g):
    return ops.InvertPermutation(x=g.feed(g.rng.permutation(g.size(9)), g.index_type()))


@case("Reverse", "ReverseV2", tolerance=0, seeds=16)
def reverse(g):
    shape = g.shape()
    x, axes = g.tensor(shape, g.dtype()), g.feed(g.axes(len(shape)), g.index_type())
    flags = g.tensor([len(shape)], tf.bool)
    return ops.Reverse(tensor=x, dims=flags), ops.ReverseV2(tensor=x, axis=axes)


@case("ReverseSequence", tolerance=0, seeds=16)
def reverse_sequence(g):
    shape = g.shape(2)
    along, batch = map(int, g.rng.permutation(len(shape))[:2])
    x, lengths = g.tensor(shape, g.dtype()), g.indices([shape[batch]], shape[along] + 1)
    return ops.ReverseSequence(input=x, seq_lengths=lengths, seq_dim=along, batch_dim=batch)


@case("Roll", tolerance=0, seeds=16)
def roll(g):
    shape, listing = g.shape(1), g.shape(0, 1)
    axes = g.tensor(listing, g.index_type(), low=-len(shape), high=len(shape))
    x = g.tensor(shape, g.dtype())
    return ops.Roll(input=x, shift=g.tensor(listing, g.index_type()), axis=axes)


@each("SpaceToBatch", "SpaceToBatchND", "BatchToSpace", "BatchToSpaceND", tolerance=0, seeds=12)
def batch_blocks(g, op):
    is_general = g.op.endswith("ND")
    block = g.shape(0, 3, 3, empty=False) if is_general else [g.int(2, 3)] * 2
    counts = [g.int(1, 3) for _ in block]
    sides = np.multiply(block, counts).astype(int)
    edges, rest = margins(g, sides // 2), g.shape(0, 2) if is_general else [g.size()]
    if g.op.startswith("Space"):
        shape, name = [g.size(2), *(sides - edges.sum(1)), *rest], "paddings"
    else:
        shape, name = [g.size(2) * int(np.prod(block)), *counts, *rest], "crops"
    arguments = {name: g.feed(edges, g.index_type()), "input": g.tensor(shape, g.dtype(NUMBERS))}
    if is_general:
        sides = g.feed(block, g.index_type())
        return op(block_shape=tf.reshape(sides, [len(block)]), **arguments)
    return op(block_size=block[0], **arguments)


@each("SpaceToDepth", "DepthToSpace", tolerance=0)
def depth_blocks(g, op):
    side = g.int(2, 3)
    factors = [1, side, side, 1] if g.op == "SpaceToDepth" else [1, 1, 1, side * side]
    return op(input=g.tensor(np.multiply(g.shape(4, 4, 3), factors), g.dtype()), block_size=side)
