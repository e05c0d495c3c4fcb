"""Ops on sparse tensors."""

import numpy as np
from draw import FLOATS, INDEX, NUMBERS
from harness import SURVIVE, case, ops, tf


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


def sparse(g, shape, dtype, prefix="", **how):
    found = coordinates(g, shape, False)
    parts = g.feed(found), g.tensor([len(found)], dtype, **how), g.feed(shape, tf.int64)
    return dict(zip([prefix + n for n in ("indices", "values", "shape")], parts, strict=True))


@case("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv", mutate=SURVIVE)
def with_dense(g):
    shape, dtype = g.shape(1, 3, empty=False), g.dtype((*FLOATS, *INDEX))
    x, dense = sparse(g, shape, dtype, "sp_"), g.tensor(g.broadcastable(shape), dtype, low=1)
    kinds = ops.SparseDenseCwiseAdd, ops.SparseDenseCwiseMul, ops.SparseDenseCwiseDiv
    return [op(**x, dense=dense) for op in kinds]


@case("SparseAdd", "SparseAddGrad", "SparseTensorDenseAdd", "SparseReduceSum", mutate=SURVIVE)
def sums(g):
    shape, dtype = g.shape(1, 3, empty=False), g.dtype((*FLOATS, *INDEX))
    a, b = sparse(g, shape, dtype, "a_"), sparse(g, shape, dtype, "b_")
    total = ops.SparseAdd(**a, **b, thresh=g.feed(g.choice([0, 2]), dtype))
    return [
        total,
        ops.SparseAddGrad(
            backprop_val_grad=total[1],
            a_indices=a["a_indices"],
            b_indices=b["b_indices"],
            sum_indices=total[0],
        ),
        ops.SparseTensorDenseAdd(**a, b=g.tensor(shape, dtype)),
        ops.SparseReduceSum(
            **sparse(g, shape, dtype, "input_"),
            reduction_axes=g.feed(g.axes(len(shape)), tf.int32),
            keep_dims=g.chance(),
        ),
    ]


@case("SparseSlice", "SparseSliceGrad", mutate=SURVIVE)
def sparse_slice(g):
    shape = g.shape(1, 3)
    x, start = sparse(g, shape, g.dtype(NUMBERS)), g.indices([len(shape)], 3, tf.int64)
    part = ops.SparseSlice(**x, start=start, size=g.indices([len(shape)], 7, tf.int64))
    return part, ops.SparseSliceGrad(
        backprop_val_grad=part[1],
        input_indices=x["indices"],
        input_start=start,
        output_indices=part[0],
    )


@case("SparseConcat", tolerance=0, mutate=SURVIVE)
def sparse_concat(g):
    shape, parts = g.shape(1, 3, empty=False), []
    axis = g.axis(len(shape))
    for _ in range(g.int(2, 3)):
        shape[axis] = g.size()
        parts.append(sparse(g, shape, g.dtype()).values())
    indices, values, shapes = zip(*parts, strict=True)
    return ops.SparseConcat(indices=indices, values=values, shapes=shapes, concat_dim=axis)


@case(
    "DenseToDenseSetOperation",
    "DenseToSparseSetOperation",
    "SparseToSparseSetOperation",
    "SetSize",
    mutate=SURVIVE,
)
def sets(g):
    groups, dtype = g.shape(1, 2, 3, empty=False), g.dtype((*INDEX, tf.string, tf.uint8, tf.int8))
    how = {"set_operation": g.cycle(["a-b", "b-a", "intersection", "union"])}
    a, b = (g.tensor([*groups, g.size()], dtype, low=0, high=5) for _ in range(2))
    x, y, z = (sparse(g, [*groups, 9], dtype, n, low=0, high=5) for n in ("set1_", "set2_", "set_"))
    return [
        ops.DenseToDenseSetOperation(set1=a, set2=b, **how),
        ops.DenseToSparseSetOperation(set1=a, **y, **how),
        ops.SparseToSparseSetOperation(**x, **y, **how),
        ops.SetSize(**z),
    ]


@case("SparseCross", mutate=SURVIVE)
def sparse_cross(g):
    batch, is_hashed, kinds = g.int(1, 4), g.seed % 2 == 0, (tf.int64, tf.string)
    kinds = kinds if is_hashed else [tf.string]
    columns = [sparse(g, [batch, 7], g.choice(kinds)) for _ in range(g.int(0, 2))]
    return ops.SparseCross(
        indices=[column["indices"] for column in columns],
        values=[column["values"] for column in columns],
        shapes=[column["shape"] for column in columns],
        dense_inputs=[g.tensor([batch, 2], g.choice(kinds)) for _ in range(g.int(not columns, 2))],
        hashed_output=is_hashed,
        num_buckets=g.choice([0, 100]),
        hash_key=g.int(0, 2**40),
        out_type=tf.int64 if is_hashed else tf.string,
        internal_type=tf.int64 if is_hashed else tf.string,
    )


@case(
    "AddSparseToTensorsMap",
    "AddManySparseToTensorsMap",
    "TakeManySparseFromTensorsMap",
    tolerance=0,
    mutate=SURVIVE,
)
def batching(g):
    dtype, rank, name = g.dtype(), g.int(1, 2), {"shared_name": "waiting"}
    one, rows = (sparse(g, g.shape(n, n, empty=False), dtype, "sparse_") for n in (rank, rank + 1))
    parked = (
        [ops.AddSparseToTensorsMap(**one, **name)],
        ops.AddManySparseToTensorsMap(**rows, **name),
    )
    handles = tf.concat(parked if g.seed else parked * 2, 0)
    return ops.TakeManySparseFromTensorsMap(sparse_handles=handles, dtype=dtype, **name)
