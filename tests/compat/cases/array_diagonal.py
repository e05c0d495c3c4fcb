"""Ops on the diagonals of matrices."""

from draw import FLOATS, INDEX
from harness import case, each, ops


@case("Diag", "DiagPart", tolerance=0)
def diag(g):
    shape, dtype = g.shape(1, 3, 3), g.dtype((*FLOATS, *INDEX))
    return ops.Diag(diagonal=g.tensor(shape, dtype)), ops.DiagPart(input=g.tensor(shape * 2, dtype))


def band(g):
    """The shape of some matrices, that of a band of them, and the arguments that choose it."""
    batch, rows, columns = g.shape(0, 2, 3), g.int(1, 5), g.int(1, 5)
    low, high, arguments = 0, 0, {}
    if g.op[-2] == "V":
        low, high = sorted(g.int(1 - rows, columns - 1) for _ in range(2))
        arguments["k"] = g.feed([low, high] if low < high else g.choice([low, [low], [low, low]]))
    if g.op.endswith("V3"):
        arguments["align"] = g.choice(["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"])
    longest = min(rows + min(high, 0), columns - max(low, 0))
    packed = batch + [high - low + 1] * (low < high) + [longest]
    return [*batch, rows, columns], packed, arguments


@each("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3", tolerance=0, seeds=16)
def matrix_diag(g, op):
    shape, packed, arguments = band(g)
    if arguments:
        rows, columns = (g.feed(g.choice([n, -1])) for n in shape[-2:])
        arguments.update(num_rows=rows, num_cols=columns, padding_value=g.tensor([], g.dtype()))
    return op(diagonal=g.tensor(packed, g.dtype()), **arguments)


@each("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", tolerance=0, seeds=16)
def matrix_diag_part(g, op):
    shape, _, arguments = band(g)
    if arguments:
        arguments["padding_value"] = g.tensor([], g.dtype())
    return op(input=g.tensor(shape, g.dtype()), **arguments)


@each("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", tolerance=0, seeds=16)
def matrix_set_diag(g, op):
    shape, packed, arguments = band(g)
    return op(input=g.tensor(shape, g.dtype()), diagonal=g.tensor(packed, g.dtype()), **arguments)


@case("MatrixBandPart", tolerance=0, seeds=16)
def matrix_band_part(g):
    shape, index = g.shape(2), g.index_type()
    lower, upper = (g.feed(g.int(-1, n), index) for n in shape[-2:])
    return ops.MatrixBandPart(input=g.tensor(shape, g.dtype()), num_lower=lower, num_upper=upper)
