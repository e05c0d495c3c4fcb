"""Element types, and the arithmetic that a client does on values."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._errors import InvalidArgumentError
from ._messages import ElementType

Array = NDArray[Any]

_BLOCK = 1 << 16  # Elements converted at a time, so that temporaries stay in the cache.
_LONG_RUN = 32


def element_type(dtype: DTypeLike) -> ElementType:
    name = "bfloat16" if str(dtype) == "bfloat16" else np.dtype(dtype).name
    if name.upper() not in ElementType.__members__:
        raise InvalidArgumentError(f"A variable holds real numbers or bools, not {name}")
    return ElementType[name.upper()]


def numpy_type(element: ElementType) -> np.dtype[Any]:
    """NumPy has no bfloat16, so such values are shown as float32."""
    return np.dtype("float32" if element == ElementType.BFLOAT16 else element.name.lower())


def converted(values: ArrayLike, dtype: np.dtype[Any], shape: tuple[int, ...], what: str) -> Array:
    """A contiguous array. Floats may be rounded, and a scalar is repeated, but nothing else."""
    given = np.asarray(values)
    if given.shape != shape and given.ndim:
        raise InvalidArgumentError(f"The values for {what} have shape {given.shape}, not {shape}")
    if given.size and given.dtype.kind not in ("biuf" if dtype.kind == "f" else "biu"):
        raise InvalidArgumentError(f"The values for {what} are {given.dtype}, not {dtype}")
    result = given.astype(dtype, order="C", copy=False)
    if dtype.kind != "f" and result is not given and not np.array_equal(result, given):
        raise InvalidArgumentError(f"The values for {what} do not fit in {dtype}")
    return result if given.shape == shape else np.full(shape, result)


def integers(values: ArrayLike, what: str) -> NDArray[np.int64]:
    """A copy. A uint64, such as a hash, keeps its bits."""
    given = np.asarray(values)
    if given.size and given.dtype.kind not in "iu":
        raise InvalidArgumentError(f"The {what} must be 64-bit integers, not {given.dtype}")
    return given.astype(np.int64, order="C")


def bytes_of(contiguous: Array) -> NDArray[np.uint8]:
    return contiguous.reshape(-1).view(np.uint8)


def narrow(values: Array, element: ElementType) -> Array:
    """Rounds contiguous float32 values to even, as float16 or as the bits of bfloat16."""
    if element == ElementType.FLOAT16:
        return values.astype(np.float16)
    out = np.empty(values.size, np.uint16)
    for at in range(0, values.size, _BLOCK):
        block = values.reshape(-1)[at : at + _BLOCK]
        bits = block.view(np.uint32)
        rounded = (bits + (bits >> 16 & 1) + 0x7FFF) >> 16
        out[at : at + _BLOCK] = np.where(np.isnan(block), bits >> 16 | 0x40, rounded)
    return out.reshape(values.shape)


def widen(bits: NDArray[np.uint16], element: ElementType, out: Array) -> None:
    if element == ElementType.FLOAT16:
        out[...] = bits.view(np.float16)
    else:
        np.left_shift(bits, 16, out=out.view(np.uint32), dtype=np.uint32)


def sum_runs(rows: Array, picks: Array, counts: Array) -> Array:
    """Result i is the sum of the rows that the next counts[i] of `picks` name.

    Rows are added in that order, as by `np.add.at`, which takes many times as long.
    """
    starts = np.cumsum(counts) - counts
    out = np.zeros((len(counts), *rows.shape[1:]), rows.dtype)
    for run in np.flatnonzero(counts > _LONG_RUN):
        terms = rows[picks[starts[run] : starts[run] + counts[run]]]
        out[run] = np.add.accumulate(terms, dtype=rows.dtype)[-1]
    runs = np.flatnonzero(counts <= _LONG_RUN)
    for term in range(_LONG_RUN):
        runs = runs[counts[runs] > term]
        if not runs.size:
            break
        out[runs] += rows[picks[starts[runs] + term]]
    return out
