"""Ops on sparse tensors."""

import numpy as np
from draw import NUMBERS
from harness import case, ops, tf


def coordinates(g, shape, shuffled):
    found = np.argwhere(g.rng.random(shape) < 0.3)
    return g.rng.permutation(found) if shuffled else found


@case("SparseToDense", tolerance=0, seeds=24)
def sparse_to_dense(g):
    shape, dtype, index = g.shape(1, 3), g.dtype(), g.index_type()
    found = coordinates(g, shape, g.chance(0.3))
    return ops.SparseToDense(
        sparse_indices=g.feed(found[:, 0] if len(shape) == 1 and g.chance() else found, index),
        output_shape=g.feed(shape, index),
        sparse_values=g.tensor([len(found)] if g.chance(0.7) else [], dtype),
        default_value=g.tensor([], dtype),
        validate_indices=g.chance(),
    )


@case("SparseFillEmptyRows", tolerance=0, seeds=16)
def fill_empty_rows(g):
    shape, dtype = g.shape(1, 3), g.dtype()
    found = coordinates(g, shape, g.chance())
    return ops.SparseFillEmptyRows(
        indices=g.feed(found),
        values=g.tensor([len(found)], dtype),
        dense_shape=g.feed(shape, tf.int64),
        default_value=g.tensor([], dtype),
    )


@case("SparseFillEmptyRowsGrad")
def fill_empty_rows_grad(g):
    count = g.size(9)
    places = g.feed(g.rng.permutation(count)[: g.int(0, count)])
    grad = g.tensor([count], g.dtype(NUMBERS))
    return ops.SparseFillEmptyRowsGrad(reverse_index_map=places, grad_values=grad)


@case("SparseReshape", seeds=16)
def sparse_reshape(g):
    shape = g.shape(1, 3)
    wanted = g.rng.permutation([*shape, 1])
    if g.chance():
        wanted[g.axis(len(wanted))] = -1
    return ops.SparseReshape(
        input_indices=g.feed(coordinates(g, shape, True)),
        input_shape=g.feed(shape, tf.int64),
        new_shape=g.feed(wanted),
    )


@case("SparseReorder", tolerance=0)
def sparse_reorder(g):
    shape = g.shape(1, 3)
    found = coordinates(g, shape, True)
    # Damage would repeat coordinates, whose order stock leaves to chance.
    return ops.SparseReorder(
        input_indices=g.feed(found, mutate=False),
        input_values=g.tensor([len(found)], g.dtype()),
        input_shape=g.feed(shape, tf.int64),
    )
