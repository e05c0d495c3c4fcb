"""Matrix products and Einsum."""

import numpy as np
from draw import FLOATS, INDEX
from harness import case, each, ops, tf

TYPES = (*FLOATS, *INDEX)


def operands(g, types, batches=((), ())):
    """Two stacks of matrices that can be multiplied, and whether each is stored transposed."""
    m, k, n = (g.size(g.choice([5, 40])) for _ in range(3))
    flips = g.chance(), g.chance()
    a = g.tensor([*batches[0], *([k, m] if flips[0] else [m, k])], types[0])
    b = g.tensor([*batches[1], *([n, k] if flips[1] else [k, n])], types[1])
    return a, b, flips, n


@case("MatMul", tolerance=4, seeds=20)
def matmul(g):
    a, b, flips, _ = operands(g, [g.dtype((*TYPES, tf.bfloat16))] * 2)
    return ops.MatMul(a=a, b=b, transpose_a=flips[0], transpose_b=flips[1])


@case("SparseMatMul", tolerance=4, seeds=4)
def mostly_zero_matmul(g):
    a, b, flips, _ = operands(g, [tf.float32] * 2)
    return ops.SparseMatMul(a=a, b=b, transpose_a=flips[0], transpose_b=flips[1])


@each("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", tolerance=4, seeds=12)
def batch_matmul(g, op):
    dtype, batch = g.dtype(TYPES), g.shape(0, 3, size=3)
    batches = [
        batch if g.op == "BatchMatMul" or g.chance() else g.broadcastable(batch) for _ in "ab"
    ]
    extra = {"Tout": dtype} if g.op.endswith("V3") else {}
    x, y, flips, _ = operands(g, [tf.int8 if extra and dtype == tf.int32 else dtype] * 2, batches)
    return op(x=x, y=y, adj_x=flips[0], adj_y=flips[1], **extra)


@case("_FusedMatMul", tolerance=4, seeds=14)
def fused_matmul(g):
    activation = g.cycle([[], ["Relu"], ["Relu6"], ["Elu"], ["LeakyRelu"], ["Tanh"], ["Sigmoid"]])
    m, k, n = (g.int(1, 40) for _ in range(3))
    flips = g.chance(), g.chance()
    return ops._FusedMatMul(
        a=g.tensor([k, m] if flips[0] else [m, k], mutate=False),
        b=g.tensor([n, k] if flips[1] else [k, n], mutate=False),
        args=[g.tensor([n], mutate=False)],
        transpose_a=flips[0],
        transpose_b=flips[1],
        fused_ops=["BiasAdd", *activation],
        leakyrelu_alpha=0.3,
        epsilon=0.0,
    )


@case("SparseTensorDenseMatMul", seeds=12)
def sparse_dense_matmul(g):
    dtype, count = g.dtype((*FLOATS, tf.int32)), g.size(12)
    shape, columns, flips = [g.int(1, 6), g.int(1, 6)], g.size(40), (g.chance(), g.chance())
    inner = shape[0 if flips[0] else 1]
    return ops.SparseTensorDenseMatMul(
        a_indices=g.feed(g.rng.integers(0, shape, [count, 2]), g.index_type()),
        a_values=g.tensor([count], dtype),
        a_shape=g.feed(np.array(shape), tf.int64),
        b=g.tensor([columns, inner] if flips[1] else [inner, columns], dtype),
        adjoint_a=flips[0],
        adjoint_b=flips[1],
    )


@case("Einsum", tolerance=10, seeds=60)
def einsum(g):
    dtype, sizes = g.dtype(TYPES), {label: g.size(4) for label in "abcde"}
    batch = g.shape(0, 2, size=3) if g.chance(0.4) else None

    def term(labels):
        """Random labels with repeats, and the shape that they stand for."""
        chosen = [g.choice(labels) for _ in range(g.int(0, 3) if labels else 0)]
        shape, at = [sizes[label] for label in chosen], g.int(0, len(chosen))
        if batch is not None:
            chosen.insert(at, "...")
            shape[at:at] = g.broadcastable(batch)
        return "".join(chosen), shape

    texts, shapes = zip(*(term("abcde") for _ in range(g.choice([1, 2, 2]))), strict=True)
    output, _ = term(sorted(set("".join(texts)) - {"."}))
    inputs = [g.tensor(shape, dtype) for shape in shapes]
    return ops.Einsum(inputs=inputs, equation=f"{','.join(texts)}->{output}")
