"""A pull, a push or another request to several servers, from its start to its outcome."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from ._arrays import Array, bytes_of, narrow, widen
from ._errors import DeadlineExceededError, Error
from ._layout import Layout, RowPlan
from ._line import Errand
from ._messages import ElementType, Item, Operation, Request, Turn
from ._servers import Servers
from ._waiting import Wait

T = TypeVar("T")


class Batch:
    """Shares items out among the servers. Its payloads point into the arrays that it is given."""

    def __init__(
        self,
        operation: Operation,
        wire_type: ElementType = ElementType.NO_TYPE,
        rate: float | None = None,
    ) -> None:
        self.operation, self._wire_type, self._rate = operation, wire_type, rate
        self.errands: dict[int, Errand] = {}

    def errand_for(self, server: int) -> Errand:
        if server not in self.errands:
            self.errands[server] = Errand(Request(self.operation))
        return self.errands[server]

    def _narrow_type(self, layout: Layout) -> ElementType:
        """The type in which values travel, if that is not the one in which NumPy has them."""
        if layout.element == ElementType.BFLOAT16:
            return layout.element
        return self._wire_type if layout.element == ElementType.FLOAT32 else ElementType.NO_TYPE

    def _add(self, layout: Layout, plan: RowPlan | None, values: Array) -> None:
        rows = np.atleast_1d(values)
        for server, ranges in (plan.shares if plan else layout.whole_shares()).items():
            ids = plan.ids[ranges[0]] if plan else np.empty(0)
            if plan and not ids.size and self.operation != Operation.PUSH:
                continue
            errand = self.errand_for(server)
            item = Item(layout.ticket, plan is not None, ids.size, self._narrow_type(layout))
            item.has_rate, item.rate = self._rate is not None, float(self._rate or 0)
            errand.request.items.append(item)
            errand.outgoing += [bytes_of(ids)] if ids.size else []
            payload = errand.incoming if self.operation == Operation.PULL else errand.outgoing
            payload += [bytes_of(rows[each]) for each in ranges if rows[each].size]

    def give(self, layout: Layout, plan: RowPlan | None, values: Array) -> None:
        narrow_type = self._narrow_type(layout)
        self._add(layout, plan, narrow(values, narrow_type) if narrow_type else values)

    def take(self, layout: Layout, plan: RowPlan | None, out: Array) -> Callable[[], Array]:
        """Returns what to call for `out` once the answers are in."""
        narrow_type = self._narrow_type(layout)
        arriving = np.empty(out.shape, np.uint16) if narrow_type else out
        self._add(layout, plan, arriving)

        def finish() -> Array:
            if narrow_type:
                widen(arriving, narrow_type, out)
            return out

        return finish


class Transfer(Generic[T]):
    """A pull or push under way. A client's take effect in the order in which they start."""

    def __init__(
        self,
        servers: Servers,
        batch: Batch,
        finish: Callable[[], T],
        turn: Turn | None = None,
        copies: bool = False,
    ) -> None:
        self._servers, self._finish = servers, finish
        self._errands = [(servers.lines[i], errand) for i, errand in sorted(batch.errands.items())]
        self._outcome: list[T] = []
        self._is_reported = False
        for _, errand in self._errands:
            if copies:
                errand.outgoing = [piece.copy() for piece in errand.outgoing]
            request = errand.request
            request.payload_size = sum(map(len, errand.outgoing))
            request.epoch, request.client, request.turn = servers.epoch, servers.client_id, turn
        for line, errand in self._errands:
            line.send(errand)

    def done(self) -> bool:
        """Whether `result` would return, or raise, at once."""
        self._servers.tend()
        return self._is_answered

    def result(self) -> T:
        """Waits, and returns what was pulled. It may be called again, also after Ctrl-C."""
        return self._result(None if self._is_answered else self._servers.begin_call())

    @property
    def _is_answered(self) -> bool:
        return all(errand.done.is_set() for _, errand in self._errands)

    @property
    def _failure(self) -> Error | None:
        return next((errand.failure for _, errand in self._errands if errand.failure), None)

    @property
    def _is_settled(self) -> bool:
        """Whether nobody need hear of it any more."""
        return self._is_reported or (self._is_answered and not self._failure)

    def _await(self, wait: Wait) -> None:
        def explain() -> str:
            links = [line.link for line, errand in self._errands if not errand.done.is_set()]
            if wait.held_by and not any(link.failures for link in links):
                return wait.held_by
            return ", and ".join(link.explain() for link in links) or "an answer"

        try:
            for _, errand in self._errands:
                wait.until(errand.done, explain)
        except DeadlineExceededError as error:
            # Answers come in order, so whatever shares a stream with it cannot go on either.
            self._servers.abandon(error)

    def _result(self, wait: Wait | None) -> T:
        if wait:
            self._await(wait)
        self._is_reported = True
        if failure := self._failure:
            raise failure
        if not self._outcome:
            self._outcome.append(self._finish())
        return self._outcome[0]

    def _block(self, wait: Wait) -> T:
        """For a caller that keeps no hold on the transfer, and has its arrays back in any case."""
        try:
            return self._result(wait)
        finally:
            for line, errand in self._errands:
                if not errand.done.is_set():
                    line.release(errand)
