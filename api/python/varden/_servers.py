"""A client's connections to the cluster, and the epoch that they are for."""

from __future__ import annotations

import _thread
import math
import os
import secrets
import threading
import time
import weakref
from typing import Any

import grpc

from . import _wire
from ._errors import (
    AbortedError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    error_of,
)
from ._line import Line
from ._link import Link
from ._messages import JoinRequest, JoinResponse
from ._tls import Tls
from ._waiting import Wait

_FAILURES_BEFORE_PROBE = 2
_PROBE_INTERVAL, _PROBE_TIMEOUT = 1.0, 10.0
_RESTARTED = "A ps has restarted since this client joined: call rejoin()"


def _close_lines(lines: list[Line], process: int) -> None:
    if process == os.getpid():
        for line in lines:
            line.close(error_of("CANCELLED", "The client has left its servers"))


class Servers:
    """For one thread at a time."""

    def __init__(self, address: str, tls: Tls | None, timeout: float | None, patience: float):
        self._address, self._tls, self._timeout, self._patience = address, tls, timeout, patience
        self._target = Link("the task", address, tls, patience)
        self._first = self._target  # For unary calls other than Join.
        self._calling: Link | None = None
        self._probe: Any = None
        self._next_probe = 0.0
        self._process = os.getpid()
        self._is_closed = False
        self.lines: list[Line] = []
        self.epoch = self.client_id = self.pace_server = 0
        # The collector may run in a thread that holds a lock which closing needs.
        arguments = self.lines, self._process
        self._collect = weakref.finalize(self, _thread.start_new_thread, _close_lines, arguments)
        self._collect.atexit = False  # type: ignore[misc]  # It is a property, which stubs lack.

    @property
    def is_usable(self) -> bool:
        return not self._is_closed and self._process == os.getpid()

    def begin_call(self) -> Wait:
        if self._is_closed:
            raise FailedPreconditionError("The client has been closed")
        if self._process != os.getpid():
            raise FailedPreconditionError(
                "A client cannot be used after a fork. Start the process with multiprocessing's "
                "'spawn' method, and connect there"
            )
        return Wait(self._timeout, self.tend)

    def join(self, accepts_loss: bool, wait: Wait) -> int:
        """Enters the current epoch, and returns the value of "global_step"."""
        answer = self._call(self._target, "Join", JoinRequest(self.epoch, accepts_loss), wait)
        joined = _wire.decode(JoinResponse, answer)
        if not 0 <= joined.pace_server < len(joined.servers):
            raise DataLossError(f"The answer of {self._target.name} names no server for steps")
        if self.lines and len(joined.servers) != len(self.lines):
            raise FailedPreconditionError(
                f"The cluster now has {len(joined.servers)} ps tasks in place of "
                f"{len(self.lines)}: make a new client"
            )
        *links, first = (
            Link(f"ps {i}", joined.servers[i] or self._address, self._tls, self._patience)
            for i in (*range(len(joined.servers)), 0)
        )
        self.abandon(AbortedError("The client has rejoined since this transfer started"))
        self._hang_up()
        self.lines[:], self._first = [Line(link) for link in links], first
        self.epoch, self.pace_server = joined.epoch, joined.pace_server
        self.client_id = secrets.randbits(64) | 1  # The new lines count their pushes from 1.
        return joined.step

    def call(self, method: str, request: object, wait: Wait) -> bytes:
        """Asks the first server, again and again if need be."""
        return self._call(self._first, method, request, wait)

    def _call(self, link: Link, method: str, request: object, wait: Wait) -> bytes:
        def explain() -> str:
            return link.explain() if link.failures else wait.held_by or link.explain()

        link.begin_afresh()
        self._calling, call = link, None
        try:
            while True:
                wait.check(explain)
                # The server learns the deadline, and a little before it says whom it waits for.
                left = wait.seconds_left
                call = link.start_call(
                    method, _wire.encode(request), None if left == math.inf else left
                )
                ended = threading.Event()
                call.add_done_callback(lambda _, event=ended: event.set())
                wait.until(ended, explain)
                code, details = call.code().name, call.details() or ""
                if code == "OK":
                    return bytes(call.result())
                if code == DeadlineExceededError.code and "waiting for" not in details:
                    details = f"Timed out waiting for {explain()}"
                wait.until(threading.Event(), explain, at_most=link.failed(code, details))
        finally:
            self._calling = None
            if call is not None:
                call.cancel()

    def tend(self) -> None:
        """Keeps watch on every task that owes an answer."""
        links = [line.link for line in self.lines if line.is_busy]
        links += [self._calling] if self._calling else []
        for link in links:
            link.watch()
        if self._calling is self._target:
            return
        if any(link.failures >= _FAILURES_BEFORE_PROBE for link in links) and self._epoch_is_over():
            self.abandon(AbortedError(_RESTARTED))
            if self._calling:
                raise AbortedError(_RESTARTED)

    def _epoch_is_over(self) -> bool:
        """A ps that stays away may be back at another address, which only Join can tell."""
        if self._probe is None and time.monotonic() >= self._next_probe:
            self._target.disconnect()
            request = _wire.encode(JoinRequest(self.epoch))
            self._probe = self._target.start_call("Join", request, _PROBE_TIMEOUT)
        if self._probe is None or not self._probe.done():
            return False
        probe, self._probe = self._probe, None
        self._next_probe = time.monotonic() + _PROBE_INTERVAL
        if probe.code() == grpc.StatusCode.OK:
            return _wire.decode(JoinResponse, probe.result()).epoch != self.epoch
        return bool(probe.code() == grpc.StatusCode.FAILED_PRECONDITION)

    def abandon(self, why: Error) -> None:
        for line in self.lines:
            line.abandon(why)

    def _hang_up(self) -> None:
        self._probe = None
        _close_lines(self.lines, self._process)
        self._first.disconnect()
        self._target.disconnect()

    def close(self) -> None:
        if self.is_usable:
            self._is_closed = True
            self._collect.detach()
            self._hang_up()
