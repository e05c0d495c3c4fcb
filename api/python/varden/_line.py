"""The stream to one server.

Errands stay in line until they are answered, so after a broken connection all of them are simply
sent again: the server knows which pushes it has had. The line's own thread connects and reads, and
a thread of gRPC's writes.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import grpc

from . import _wire
from ._arrays import Array
from ._errors import DataLossError, Error, error_of
from ._link import Link
from ._messages import Frame, Operation, Request, Response

_WINDOW = 64
_FRAME_BYTES = 1 << 20
_DATA_FIELD = 3


@dataclass(eq=False)
class Errand:
    """One request to one server. Both payloads are lists of byte arrays."""

    request: Request
    outgoing: list[Array] = field(default_factory=list)
    incoming: list[Array] = field(default_factory=list)
    is_wanted: bool = True  # Or else `incoming` is left alone.
    done: threading.Event = field(default_factory=threading.Event)
    response: Response = field(default_factory=Response)
    failure: Error | None = None


def _frames_of(header: bytes, pieces: list[Array]) -> Iterator[bytes]:
    """Looks each piece up anew for every frame, because it may be swapped for a copy meanwhile."""
    index = at = 0
    while header or index < len(pieces):
        data, size = [], 0
        while index < len(pieces) and size < _FRAME_BYTES:
            data.append(pieces[index][at : at + _FRAME_BYTES - size].data)
            size += len(data[-1])
            at += len(data[-1])
            if at == len(pieces[index]):
                index, at = index + 1, 0
        yield b"".join([header, _wire.delimiter(_DATA_FIELD, size), *data])
        header = b""


class _Arrival:
    """A response whose payload is on its way."""

    def __init__(self, errand: Errand, response: Response) -> None:
        self.errand, self.response = errand, response
        self._spaces = deque(() if response.code else errand.incoming)
        expected = sum(map(len, self._spaces))
        if response.payload_size != expected:
            raise DataLossError(f"it has {response.payload_size} bytes in place of {expected}")

    def fill(self, data: bytes | memoryview) -> bool:
        """Whether that was the last."""
        while data:
            if not self._spaces:
                raise DataLossError("its payload is too long")
            space = self._spaces.popleft()
            size = min(len(space), len(data))
            if self.errand.is_wanted:
                space.data[:size] = data[:size]
            if size < len(space):
                self._spaces.appendleft(space[size:])
            data = data[size:]
        return not self._spaces


@dataclass
class _Stream:
    call: Any = None
    begun: int = 0  # How many of the errands in line it has started to send.
    arrival: _Arrival | None = None


class Line:
    """Any thread."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._changed = threading.Condition()
        self._errands: deque[Errand] = deque()
        self._sequence = 0
        self._stream: _Stream | None = None
        self._is_closed = False
        self._thread = threading.Thread(target=self._serve, name="varden-line", daemon=True)
        self._thread.start()

    @property
    def is_busy(self) -> bool:
        return bool(self._errands)

    def send(self, errand: Errand) -> None:
        with self._changed:
            if errand.request.operation in (Operation.PUSH, Operation.ASSIGN):
                errand.request.sequence = self._sequence = self._sequence + 1
            if not self._errands:
                self.link.begin_afresh()
            self._errands.append(errand)
            self._changed.notify_all()

    def release(self, errand: Errand) -> None:
        """Lets the errand go on without the memory that it was given."""
        with self._changed:
            errand.is_wanted = False
            errand.outgoing[:] = [piece.copy() for piece in errand.outgoing]

    def abandon(self, why: Error) -> None:
        """Fails all that is unanswered."""
        with self._changed:
            if self._errands:
                self._end_stream()
            while self._errands:
                self._finish_first(why)

    def close(self, why: Error) -> None:
        with self._changed:
            self._is_closed = True
            self.abandon(why)
            self._end_stream()
        self.link.disconnect()

    def _end_stream(self) -> None:
        if self._stream:
            self._stream.call.cancel()
        self._stream = None
        self._changed.notify_all()

    def _finish_first(self, failure: Error | None) -> None:
        errand = self._errands.popleft()
        errand.failure, errand.outgoing = failure, []
        errand.done.set()

    def _frames(self, stream: _Stream) -> Iterator[bytes]:
        while True:
            with self._changed:
                while self._stream is stream and stream.begun >= min(len(self._errands), _WINDOW):
                    self._changed.wait()
                if self._stream is not stream:
                    return
                errand = self._errands[stream.begun]
                stream.begun += 1
                header = _wire.encode(Frame(errand.request))
                errand.request.is_retry = True
            yield from _frames_of(header, errand.outgoing)
            del errand  # Or an idle line would keep its values alive.

    def _take(self, stream: _Stream, frame: Frame) -> None:
        if frame.response and stream.begun and not stream.arrival:
            stream.arrival = _Arrival(self._errands[0], frame.response)
        elif frame.response or not stream.arrival:
            raise DataLossError("a frame is out of place")
        self.link.heard()
        if stream.arrival.fill(frame.data):
            stream.arrival.errand.response = response = stream.arrival.response
            stream.arrival = None
            stream.begun -= 1
            self.link.begin_afresh()
            self._finish_first(error_of(response.code, response.message) if response.code else None)
            if stream.begun < len(self._errands):
                self._changed.notify_all()

    def _read(self, stream: _Stream) -> tuple[str, str]:
        """Returns the status that ended the stream."""
        try:
            for message in stream.call:
                with self._changed:
                    if self._stream is stream:
                        self._take(stream, _wire.decode(Frame, message))
        except grpc.RpcError:
            return stream.call.code().name, stream.call.details() or ""
        except DataLossError as error:
            return error.code, f"An answer from {self.link.name} is not valid: {error}"
        return "UNAVAILABLE", "it closed the stream"

    def _serve(self) -> None:
        while not self._is_closed:
            try:
                self._run_stream()
            except Error as error:
                self.abandon(error)
            except Exception as error:  # Such as a lack of memory. Nobody may be left waiting.
                self.abandon(Error(f"The stream to {self.link.name} has failed: {error!r}"))

    def _run_stream(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._errands or self._is_closed)
            if self._is_closed:
                return
            stream = _Stream()
            stream.call = self.link.start_stream(self._frames(stream))
            self._stream = stream
        status = self._read(stream)
        with self._changed:
            has_failed = self._stream is stream and self.is_busy
            self._end_stream()
        if has_failed:
            pause = self.link.failed(*status)
            with self._changed:
                self._changed.wait_for(lambda: self._is_closed, pause)
