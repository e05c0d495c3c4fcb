"""A connection to one task: finding that it is dead or frozen, and when to give up on it."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Iterator
from typing import Any

import grpc

from ._errors import InvalidArgumentError, UnavailableError, error_of
from ._tls import Tls, check_agreement

_SERVICE = "/varden.v1.Parameters/"
_HEALTH_CHECK = "/grpc.health.v1.Health/Check"
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):([0-9]{1,5})")
_SETTINGS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.max_receive_message_length", -1),
    # Or a new channel would inherit the back-off of an old one.
    ("grpc.use_local_subchannel_pool", 1),
]
# gRPC reports some broken connections with the last three.
_WORTH_RETRYING = {"UNAVAILABLE", "CANCELLED", "UNKNOWN", "INTERNAL"}
_LONGEST_SILENCE = 5.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25
_DIAGNOSIS_INTERVAL = 2.0


class Link:
    """For one call or stream at a time. Another thread may watch it and close it."""

    def __init__(self, role: str, address: str, tls: Tls | None, patience: float) -> None:
        match = _ADDRESS.fullmatch(address)
        if not match or not 0 < int(match[3]) < 1 << 16:
            raise InvalidArgumentError(f"'{address}' is not of the form host:port")
        self.name = f"{role} at {address}"
        # Servers take this name to be that address, and do not look it up.
        host = "127.0.0.1" if match[2] == "localhost" else match[1] or match[2]
        self._endpoint = host, int(match[3])
        self._target = f"dns:///[{host}]:{match[3]}" if match[1] else f"dns:///{host}:{match[3]}"
        self._tls, self._patience = tls, patience
        self._settings: list[tuple[str, int | str]] = [*_SETTINGS]
        if tls:
            self._settings.append(
                ("grpc.ssl_target_name_override", tls.name_of(match[1] or match[2]))
            )
        self._silence = min(_LONGEST_SILENCE, patience)
        self._lock = threading.RLock()
        self._channel: Any = None
        self._probe: Any = None
        self._probed_at = self._diagnosed_at = -_DIAGNOSIS_INTERVAL
        self.begin_afresh()

    def begin_afresh(self) -> None:
        """The task has answered, or is being asked something new after a rest."""
        self._heard_at = time.monotonic()
        self._troubled_since = 0.0
        self._was_silent = False
        self.failures = 0
        self._trouble = ""

    def explain(self) -> str:
        return f"{self.name} to answer" + (f" ({self._trouble})" if self._trouble else "")

    def _connected(self) -> Any:
        if self._channel is None and self._tls:
            self._channel = grpc.secure_channel(self._target, self._tls.credentials, self._settings)
        elif self._channel is None:
            self._channel = grpc.insecure_channel(self._target, self._settings)
        return self._channel

    def start_call(self, method: str, request: bytes, timeout: float | None = None) -> Any:
        """Returns a grpc.Future."""
        with self._lock:
            return self._connected().unary_unary(_SERVICE + method).future(request, timeout=timeout)

    def start_stream(self, frames: Iterator[bytes]) -> Any:
        with self._lock:
            return self._connected().stream_stream(_SERVICE + "Exchange")(frames)

    def disconnect(self) -> None:
        """Ends what is under way as CANCELLED. The next call connects anew."""
        with self._lock:
            channel, self._channel, self._probe = self._channel, None, None
            if channel is not None:
                channel.close()

    def watch(self) -> None:
        """Called now and then while an answer is due. Hangs up on a task that shows no life."""
        with self._lock:
            now = time.monotonic()
            if self._probe is not None and self._probe.done():
                is_mute = self._probe.code() == grpc.StatusCode.DEADLINE_EXCEEDED
                self._probe = None
                if is_mute and self._heard_at <= self._probed_at:
                    self._was_silent = True
                    self.disconnect()
                self._heard_at = now
            elif self._probe is None and self._channel and now - self._heard_at > self._silence / 5:
                self._probed_at = now
                check = self._channel.unary_unary(_HEALTH_CHECK)
                self._probe = check.future(b"", timeout=self._silence * 4 / 5)

    def heard(self) -> None:
        self._heard_at = time.monotonic()

    def failed(self, code: str, details: str) -> float:
        """Notes how an attempt has ended. Returns the pause before the next, or raises."""
        was_silent, self._was_silent = self._was_silent, False
        if code not in _WORTH_RETRYING:
            is_about_peer = code in ("UNIMPLEMENTED", "UNAUTHENTICATED")
            raise error_of(code, f"Calling {self.name}: {details}" if is_about_peer else details)
        self.disconnect()
        now = time.monotonic()
        if not self.failures:
            self._troubled_since = now - self._silence * was_silent
        self.failures += 1
        self._trouble = "it is silent, as if frozen or cut off" if was_silent else details
        if not was_silent and now - self._diagnosed_at >= _DIAGNOSIS_INTERVAL:
            check_agreement(self._tls, self._endpoint, self.name)
            self._diagnosed_at = time.monotonic()
        if now - self._troubled_since >= self._patience:
            raise UnavailableError(f"Gave up waiting for {self.explain()}")
        return min(_FIRST_PAUSE * ((1 << min(self.failures - 1, 8)) - 1), _LONGEST_PAUSE)
