"""An exception for each status code that a caller can do something about."""

from __future__ import annotations

import grpc


class Error(Exception):
    """Any failure that varden reports. `code` is the name of its gRPC status code."""

    code = "UNKNOWN"


class InvalidArgumentError(Error, ValueError):
    """The call is wrong whatever the cluster's state."""

    code = "INVALID_ARGUMENT"


class NotFoundError(Error, LookupError):
    """There is no such parameter, checkpoint or program."""

    code = "NOT_FOUND"


class FailedPreconditionError(Error):
    """The call does not fit the cluster's state, as with a declaration that conflicts."""

    code = "FAILED_PRECONDITION"


class AbortedError(Error):
    """The cluster has gone back to an earlier state. Call `rejoin`, and go on from its step."""

    code = "ABORTED"


class UnavailableError(Error, ConnectionError):
    """A task has been dead, frozen or cut off for longer than the client's patience."""

    code = "UNAVAILABLE"


class DeadlineExceededError(Error, TimeoutError):
    """A call has taken longer than the client's timeout."""

    code = "DEADLINE_EXCEEDED"


class UnauthenticatedError(Error):
    """The two ends disagree about TLS."""

    code = "UNAUTHENTICATED"


class PermissionDeniedError(Error):
    """The servers may not touch that file."""

    code = "PERMISSION_DENIED"


class ResourceExhaustedError(Error):
    """A server is at one of its limits."""

    code = "RESOURCE_EXHAUSTED"


class DataLossError(Error):
    """A file or an answer is damaged."""

    code = "DATA_LOSS"


_CLASSES = {kind.code: kind for kind in Error.__subclasses__()}
_NAMES = {status.value[0]: status.name for status in grpc.StatusCode}


def error_of(code: int | str, message: str) -> Error:
    """The exception for a status code, which is given by number or by name."""
    name = code if isinstance(code, str) else _NAMES.get(code, Error.code)
    error = _CLASSES.get(name, Error)(message)
    error.code = name
    return error
