"""Variables and tables, and the selections of them that are pulled and pushed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, converted, integers, sum_runs
from ._errors import InvalidArgumentError
from ._layout import Layout, RowPlan
from ._messages import Operation
from ._transfer import Batch, Transfer

if TYPE_CHECKING:
    from ._client import Client


class Selection(ABC):
    """A whole variable, or rows or bags of a variable or table."""

    @property
    @abstractmethod
    def parameter(self) -> Parameter:
        """What it is selected from."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """That of the values which a pull gives and a push takes."""

    def pull(self, out: Array | None = None) -> Array:
        """The current values, in `out` if that is given."""
        client = self.parameter.client
        return client._pull([(self, out)], lambda values: values[0], blocks=True).result()

    def start_pull(self) -> Transfer[Array]:
        return self.parameter.client._pull([(self, None)], lambda values: values[0], blocks=False)

    def push(self, gradient: ArrayLike, *, rate: float | None = None) -> None:
        """Gives a gradient to the optimizer, with `rate` in place of its own. With none, adds."""
        self.parameter.client.push({self: gradient}, rate=rate)

    def start_push(self, gradient: ArrayLike, *, rate: float | None = None) -> Transfer[None]:
        return self.parameter.client.start_push({self: gradient}, rate=rate)

    def assign(self, values: ArrayLike) -> None:
        """Sets the values of a variable, at once in any mode."""
        self.parameter.client.assign({self: values})

    def _converted(self, values: ArrayLike) -> Array:
        return converted(values, self.parameter.dtype, self.shape, f"'{self.parameter.name}'")

    def _destination(self, out: Array | None) -> Array:
        dtype = self.parameter.dtype
        if out is None:
            return np.empty(self.shape, dtype)
        if (out.shape, out.dtype) != (self.shape, dtype) or not out.flags.carray:
            raise InvalidArgumentError(
                f"`out` for '{self.parameter.name}' must be a writable, C-contiguous array of "
                f"{dtype} with shape {self.shape}"
            )
        return out

    @abstractmethod
    def _take(self, batch: Batch, out: Array | None) -> Callable[[], Array]:
        """Adds a pull, and returns what to call for its values once the answers are in."""

    @abstractmethod
    def _give(self, batch: Batch, values: ArrayLike) -> None:
        """Adds a push, an assignment or an offer."""


class Parameter(Selection):
    """A variable or table, from `Client.variable`, `Client.table` or `Client.find`."""

    def __init__(self, client: Client, layout: Layout) -> None:
        self.client = client
        self._layout = layout

    @property
    def parameter(self) -> Parameter:
        return self

    @property
    def name(self) -> str:
        return self._layout.name

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._layout.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """A table's is (-1, width)."""
        return self._layout.shape

    @property
    def rate(self) -> float | None:
        """The rate of its optimizer, or None if a push just adds."""
        optimizer = self._layout.declaration.optimizer
        return optimizer.rate if optimizer and optimizer.kind else None

    def rows(self, ids: ArrayLike) -> Rows:
        """Rows of a variable by number, or of a table by any int64. `ids` may have any shape."""
        return Rows(self, ids)

    def bags(self, ids: ArrayLike, offsets: ArrayLike | None = None, *, mean: bool = False) -> Bags:
        """Sums or means of rows. Bag i starts at ids[offsets[i]] and runs up to the next.

        Without `offsets`, `ids` is a matrix with a row for each bag.
        """
        return Bags(self, ids, offsets, mean)

    def __repr__(self) -> str:
        kind = "table" if self._layout.is_table else "variable"
        return f"<varden {kind} {self.name!r} of {self.dtype} {self.shape}>"

    def _whole(self) -> Layout:
        if self._layout.is_table:
            raise InvalidArgumentError(f"'{self.name}' is a table: select .rows(ids) or .bags(ids)")
        return self._layout

    def _take(self, batch: Batch, out: Array | None) -> Callable[[], Array]:
        return batch.take(self._whole(), None, self._destination(out))

    def _give(self, batch: Batch, values: ArrayLike) -> None:
        batch.give(self._whole(), None, self._converted(values))


class Rows(Selection):
    """Each id travels once. Of one that repeats, a push sends the sum, and `assign` the last."""

    def __init__(self, parameter: Parameter, ids: ArrayLike) -> None:
        if not parameter.shape:
            raise InvalidArgumentError(f"'{parameter.name}' is a scalar, and has no rows")
        self._parameter = parameter
        self._ids = integers(ids, f"ids for '{parameter.name}'")
        self._planned = parameter._layout, parameter._layout.plan(self._ids)

    @property
    def parameter(self) -> Parameter:
        return self._parameter

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self._ids.shape, *self._parameter.shape[1:])

    def _plan(self) -> tuple[Layout, RowPlan]:
        layout = self._parameter._layout
        if layout is not self._planned[0]:
            self._planned = layout, layout.plan(self._ids)
        return self._planned

    def _take_distinct(self, batch: Batch) -> tuple[Callable[[], Array], Array]:
        """Adds a pull of the distinct rows. Also returns, for each id, which of them is its own."""
        layout, plan = self._plan()
        rows = np.empty((plan.ids.size, *layout.shape[1:]), layout.dtype)
        return batch.take(layout, plan, rows), plan.places

    def _take(self, batch: Batch, out: Array | None) -> Callable[[], Array]:
        result = self._destination(out)
        distinct, places = self._take_distinct(batch)

        def finish() -> Array:
            # Any mode but "raise" spares NumPy a buffer.
            np.take(distinct(), places.reshape(self._ids.shape), axis=0, out=result, mode="clip")
            return result

        return finish

    def _give_merged(self, batch: Batch, rows: Array, sources: Array) -> None:
        """Id i comes with the values rows[sources[i]]."""
        layout, plan = self._plan()
        picks = sources[np.argsort(plan.places, kind="stable")]
        counts = np.bincount(plan.places)
        if batch.operation == Operation.PUSH and counts.size < picks.size:
            batch.give(layout, plan, sum_runs(rows, picks, counts))
        else:
            batch.give(layout, plan, rows[picks[np.cumsum(counts) - 1]])

    def _give(self, batch: Batch, values: ArrayLike) -> None:
        rows = self._converted(values).reshape(self._ids.size, *self._parameter.shape[1:])
        self._give_merged(batch, rows, np.arange(self._ids.size))


class Bags(Selection):
    """A pull gives a row for each bag, zero for an empty one. A push takes the gradient of that."""

    def __init__(
        self, parameter: Parameter, ids: ArrayLike, offsets: ArrayLike | None, mean: bool
    ) -> None:
        self._rows, self._mean = Rows(parameter, ids), mean
        name, given = parameter.name, self._rows._ids
        if parameter.dtype.kind != "f":
            raise InvalidArgumentError(f"Bags need floats, and '{name}' holds {parameter.dtype}")
        if given.ndim != (2 if offsets is None else 1):
            raise InvalidArgumentError(
                f"Bags of '{name}' take a matrix of ids, or a vector of them with offsets"
            )
        if offsets is None:
            offsets = np.arange(len(given)) * given.shape[1]
        starts = integers(offsets, f"offsets for '{name}'")
        bounds = np.append(starts, given.size)
        self._counts = np.diff(bounds)
        if starts.ndim != 1 or bounds[0] != 0 or (bounds[1:] < bounds[:-1]).any():
            raise InvalidArgumentError(
                f"The offsets for '{name}' must be a vector that rises from 0 to at most "
                f"{given.size}, the number of ids"
            )

    @property
    def parameter(self) -> Parameter:
        return self._rows.parameter

    @property
    def shape(self) -> tuple[int, ...]:
        return (self._counts.size, *self.parameter.shape[1:])

    def _scaled(self, rows: Array) -> Array:
        if not self._mean:
            return rows
        scaled: Array = (rows.T / np.maximum(self._counts, 1).astype(rows.dtype)).T
        return scaled

    def _take(self, batch: Batch, out: Array | None) -> Callable[[], Array]:
        result = self._destination(out)
        distinct, places = self._rows._take_distinct(batch)

        def finish() -> Array:
            result[...] = self._scaled(sum_runs(distinct(), places, self._counts))
            return result

        return finish

    def _give(self, batch: Batch, values: ArrayLike) -> None:
        if batch.operation != Operation.PUSH:
            raise InvalidArgumentError(f"Bags of '{self.parameter.name}' cannot be assigned")
        bag_of_id = np.repeat(np.arange(self._counts.size), self._counts)
        self._rows._give_merged(batch, self._scaled(self._converted(values)), bag_of_id)
