"""Where a replica is in training: its steps and barriers."""

from __future__ import annotations

import dataclasses
import re

from . import _wire
from ._errors import InvalidArgumentError
from ._messages import BarrierRequest, BarrierResponse, Mode, Operation, Response, Turn
from ._servers import Servers
from ._transfer import Batch, Transfer
from ._waiting import Wait


def first_turn(mode: str, replica: int, replicas: int) -> Turn:
    match = re.fullmatch(r"(sync|async)|stale=([0-9]{1,9})", mode)
    if not match:
        raise InvalidArgumentError(f"The mode is 'sync', 'async' or like 'stale=2', not {mode!r}")
    if not 0 <= replica < replicas < 1 << 31:
        raise InvalidArgumentError(
            f"There is no replica {replica} of {replicas}: they count from 0"
        )
    return Turn(Mode[(match[1] or "stale").upper()], replicas, replica, int(match[2] or 0))


class Steps:
    """`turn` is replaced and never changed, because requests that are under way refer to it."""

    def __init__(self, servers: Servers, turn: Turn) -> None:
        self._servers, self.turn = servers, turn
        self._barriers = 0

    def enter_epoch(self, step: int, wait: Wait) -> None:
        self.turn = dataclasses.replace(self.turn, step=step, run=0)
        # An async client that never counts steps must not disturb those that train.
        if self.turn.mode != Mode.ASYNC:
            self._take_turn(Operation.BEGIN, wait)

    def end_step(self, wait: Wait) -> None:
        if self.turn.mode == Mode.ASYNC and not self.turn.run:
            self._take_turn(Operation.BEGIN, wait)
        self._take_turn(Operation.COMMIT, wait)

    def _ask_pace(self, operation: Operation, wait: Wait) -> Response:
        while True:
            batch = Batch(operation)
            errand = batch.errand_for(self._servers.pace_server)
            errand.request.wait_ms = wait.poll_ms
            Transfer(self._servers, batch, lambda: None, self.turn)._block(wait)
            wait.held_by = errand.response.waiting_for
            if not wait.held_by:
                return errand.response
            wait.check(lambda: wait.held_by)

    def _take_turn(self, operation: Operation, wait: Wait) -> None:
        """Moves on only once every server has, so that a failed call can be repeated."""
        answer = self._ask_pace(operation, wait)
        turn = dataclasses.replace(self.turn, step=answer.step, run=answer.run)
        if turn.mode == Mode.SYNC or (turn.mode == Mode.STALE and turn.run != self.turn.run):
            batch = Batch(Operation.REACH)
            for server in set(range(len(self._servers.lines))) - {self._servers.pace_server}:
                batch.errand_for(server)
            Transfer(self._servers, batch, lambda: None, turn)._block(wait)
        self.turn = turn

    def barrier(self, name: str, wait: Wait) -> None:
        request = BarrierRequest(
            name, self.turn.replica, self.turn.replicas, self._servers.client_id, self._barriers + 1
        )
        while True:
            request.wait_ms = wait.poll_ms
            answer = _wire.decode(BarrierResponse, self._servers.call("Barrier", request, wait))
            if answer.passed:
                self._barriers += 1
                return
            wait.held_by = answer.waiting_for
