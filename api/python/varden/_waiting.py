"""How long a call waits, and what it says meanwhile."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable

from ._errors import DeadlineExceededError

_GLANCE = 0.05
_FIRST_REPORT = 5.0

_log = logging.getLogger("varden")


class Wait:
    """The time of one public call. `tend` keeps watch on the connections while it waits."""

    def __init__(self, timeout: float | None, tend: Callable[[], None]) -> None:
        self._began = time.monotonic()
        self._deadline = math.inf if timeout is None else self._began + timeout
        self._next_report = _FIRST_REPORT
        self._tend = tend
        self.held_by = ""  # Whom a server has said that it is waiting for.

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def poll_ms(self) -> int:
        """How long a server may hold an answer back."""
        return max(int(min(self.seconds_left, 2) * 500), 1)

    def check(self, explain: Callable[[], str]) -> None:
        if self.seconds_left <= 0:
            raise DeadlineExceededError(f"Timed out waiting for {explain()}")
        waited = time.monotonic() - self._began
        if waited >= self._next_report:
            self._next_report = 2 * waited
            _log.warning("varden: after %d s, still waiting for %s", waited, explain())

    def until(
        self, event: threading.Event, explain: Callable[[], str], at_most: float = math.inf
    ) -> None:
        end = time.monotonic() + at_most
        while (left := end - time.monotonic()) > 0 and not event.wait(min(left, _GLANCE)):
            self._tend()
            self.check(explain)
