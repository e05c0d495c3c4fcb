"""Factorizations, and what they solve."""

import harness
import numpy as np
from draw import FLOATS
from harness import case, each, ops


def invertible(g, batch, size):
    """Far from singular, but with rows in an order that needs pivoting."""
    strong = g.values([*batch, size, size], g.dtype(FLOATS)) / 4 + size * np.eye(size)
    return g.feed(strong[..., g.rng.permutation(size), :], g.dtype(FLOATS))


@each("MatrixDeterminant", "LogMatrixDeterminant", seeds=4, tolerance=10)
def determinant(g, op):
    return op(input=invertible(g, g.shape(0, 2, 3), g.size()))


@case("MatrixInverse", "MatrixSolve", tolerance=10)
def solve(g):
    batch, size, dtype = g.shape(0, 2, 3), g.size(), g.dtype(FLOATS)
    matrix = invertible(g, batch, size) if g.seed else g.feed(np.ones([*batch, size, size]), dtype)
    rhs = g.tensor([*batch, size, g.size()], dtype)
    return [
        ops.MatrixInverse(input=matrix, adjoint=g.chance()),
        ops.MatrixSolve(matrix=matrix, rhs=rhs, adjoint=g.chance()),
    ]


@case("MatrixTriangularSolve", tolerance=10)
def triangular_solve(g):
    batch, size, dtype = g.shape(0, 2, 3), g.size(), g.dtype(FLOATS)
    return ops.MatrixTriangularSolve(
        matrix=g.tensor([*g.broadcastable(batch), size, size], dtype, low=1),
        rhs=g.tensor([*g.broadcastable(batch), size, g.size()], dtype),
        lower=g.chance(),
        adjoint=g.chance(),
    )


def same_factor(ours, stock):
    """Above the diagonal of a factor that failed, stock leaves whatever was in memory."""
    for a, b in harness.paired(ours, stock):
        harness.assert_close([a], [np.tril(b)], 10)


@case("Cholesky", compare=same_factor)
def cholesky(g):
    size, dtype = g.size(), g.dtype(FLOATS)
    x = g.values([*g.shape(0, 2, 3), size, size], dtype)
    return ops.Cholesky(input=g.feed(x + np.eye(size) * (20 if g.seed else -20), dtype))


@case("Qr", tolerance=20)
def qr(g):
    return ops.Qr(input=g.tensor(g.shape(2, 4), g.dtype(FLOATS)), full_matrices=g.chance())
