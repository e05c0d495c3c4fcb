"""What a parameter looks like, and which server holds which of its rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from . import _messages
from ._arrays import Array, numpy_type
from ._errors import DataLossError, InvalidArgumentError
from ._messages import ElementType

Shares = dict[int, list[slice]]  # For each server that holds a part: its rows of an array.


@dataclass(frozen=True)
class RowPlan:
    """Ids as they travel: each once, in order of server, part and value."""

    ids: Array
    places: Array  # For each id as given, its index in `ids`.
    shares: Shares


def _table_parts(ids: Array, parts: int) -> Array:
    x = ids.view(np.uint64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x = (x ^ x >> np.uint64(shift)) * np.uint64(factor)
    x ^= x >> np.uint64(31)
    return ((x >> np.uint64(32)) * np.uint64(parts) >> np.uint64(32)).astype(np.intp)


class Layout:
    """Good for one epoch."""

    def __init__(self, message: _messages.Parameter | None, servers: int) -> None:
        if not (message and message.declaration and message.servers):
            raise DataLossError("A server has described a parameter only in part")
        self.declaration = message.declaration
        self.name = self.declaration.name
        self.is_table = self.declaration.table is not None
        if not all(0 <= server < servers for server in message.servers) or not (
            self.is_table or len(message.first_rows) == len(message.servers)
        ):
            raise DataLossError(f"The parts of '{self.name}' do not fit {servers} servers")
        self.element = ElementType(self.declaration.type)
        self.dtype = numpy_type(self.element)
        self.shape = (-1,) * self.is_table + tuple(self.declaration.shape)
        self.ticket = message.ticket
        self._servers, self._first_rows = message.servers, message.first_rows

    def whole_shares(self) -> Shares:
        shares: Shares = {}
        ends = [*self._first_rows[1:], None]
        for server, first, end in zip(self._servers, self._first_rows, ends):
            shares.setdefault(server, []).append(slice(first, end))
        return shares

    def _parts_of(self, ascending: Array) -> Array:
        if self.is_table:
            return _table_parts(ascending, len(self._servers))
        for row in (*ascending[:1], *ascending[-1:]):
            if not 0 <= row < self.shape[0]:
                raise InvalidArgumentError(
                    f"Row {row} is out of range: '{self.name}' has {self.shape[0]} rows"
                )
        return np.searchsorted(self._first_rows, ascending, side="right") - 1

    def plan(self, ids: Array) -> RowPlan:
        distinct, places = np.unique(ids.reshape(-1), return_inverse=True)
        parts = self._parts_of(distinct)
        servers = np.array(self._servers)[parts]
        order = np.argsort(servers * len(self._servers) + parts, kind="stable")
        moved_to = np.empty_like(order)
        moved_to[order] = np.arange(order.size)
        bounds = np.searchsorted(servers[order], np.arange(max(self._servers) + 2)).tolist()
        shares = {server: [slice(*bounds[server : server + 2])] for server in set(self._servers)}
        return RowPlan(distinct[order], moved_to[places], shares)
