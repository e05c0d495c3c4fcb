"""The client of a cluster."""

from __future__ import annotations

import operator
import os
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _messages
from ._arrays import Array, converted, element_type, numpy_type
from ._catalog import Catalog, check_text
from ._errors import AbortedError, FailedPreconditionError, InvalidArgumentError
from ._messages import ElementType, InitializerKind, Mode, Operation
from ._parameters import Parameter, Selection
from ._rules import Constant, Initializer, Optimizer
from ._servers import Servers
from ._steps import Steps, first_turn
from ._tls import Tls
from ._transfer import Batch, Transfer
from ._waiting import Wait

T = TypeVar("T")
S = TypeVar("S", bound=Selection)

_JOIN_ATTEMPTS = 8  # An epoch may end again before it has been joined.
_ZEROS = Constant(0)


def _int64(value: int, what: str) -> int:
    if not -(1 << 63) <= operator.index(value) < 1 << 63:
        raise InvalidArgumentError(f"{what} does not fit in 64 bits: {value}")
    return operator.index(value)


def _declaration(
    name: str, initializer: Initializer, optimizer: Optimizer | None
) -> _messages.Declaration:
    if not isinstance(initializer, Initializer):
        raise InvalidArgumentError(
            f"The initializer of '{name}' must be like varden.Normal(0, 0.1), not a "
            f"{type(initializer).__name__}. A variable also takes value=ARRAY"
        )
    if optimizer is not None and not isinstance(optimizer, Optimizer):
        raise InvalidArgumentError(
            f"The optimizer of '{name}' must be like varden.SGD(0.1), not {optimizer!r}"
        )
    return _messages.Declaration(
        name,
        ElementType.FLOAT32,
        initializer=initializer._message(),
        optimizer=optimizer._message() if optimizer else None,
    )


class Client:
    """A connection to a cluster. It and all that is made from it are for one thread at a time."""

    def __init__(
        self,
        target: str,
        *,
        mode: str = "async",
        replica: int = 0,
        replicas: int = 1,
        wire: DTypeLike = "float32",
        tls: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
        patience: float = 60.0,
        accept_loss: bool = False,
    ) -> None:
        """Joins the cluster of the task at `target`, "grpc://host:port" or "host:port".

        mode: "sync", "async" or "stale=N". This client is number `replica` of `replicas`.
        wire: "float16" or "bfloat16" has float32 values pulled and pushed in that type.
        tls: a folder with ca.pem, cert.pem and key.pem. Default: $VARDEN_TLS. "" for plaintext.
        timeout: the seconds that any call may take. With none, a long wait logs whom it is for.
        patience: the seconds for which a task may be dead, frozen or cut off.
        accept_loss: join even if a ps has restarted empty, in order to restore a checkpoint.
        """
        wire_type = element_type(wire)
        if wire_type not in (ElementType.FLOAT32, ElementType.FLOAT16, ElementType.BFLOAT16):
            raise InvalidArgumentError(f"Values can travel as float16 or bfloat16, not as {wire}")
        if not patience > 0 or not (timeout is None or timeout > 0):
            raise InvalidArgumentError("The patience and the timeout must be positive")
        turn = first_turn(mode, replica, replicas)
        folder = os.environ.get("VARDEN_TLS") if tls is None else tls
        address = target.strip().removeprefix("grpc://")
        self._servers = Servers(address, Tls(folder) if folder else None, timeout, patience)
        self._steps = Steps(self._servers, turn)
        self._catalog = Catalog(self, self._servers)
        self._wire_type = ElementType.NO_TYPE if wire_type == ElementType.FLOAT32 else wire_type
        self._accepts_loss = accept_loss
        self._unsettled: deque[Transfer[None]] = deque()  # Pushes that may have news.
        self._pushed: dict[Parameter, Transfer[None]] = {}  # In this step.
        try:
            self.rejoin()
        except BaseException:
            self._servers.close()
            raise

    def close(self) -> None:
        """Waits for the pushes that are under way, and disconnects."""
        try:
            if self._unsettled and self._servers.is_usable:
                self._settle()
        finally:
            self._servers.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        """After an exception it waits for nothing."""
        if exception_type:
            self._servers.close()
        self.close()

    # ---- Parameters ----

    def variable(
        self,
        name: str,
        shape: int | Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        *,
        initializer: Initializer = _ZEROS,
        value: ArrayLike | None = None,
        optimizer: Optimizer | None = None,
    ) -> Parameter:
        """Makes a variable unless it exists, and never changes the values of one that does.

        It starts from `initializer`, or from the `value` that one client has given. The shape and
        type default to those of an array in `value`, and else to a scalar of float32. Without an
        optimizer, a push adds. A declaration that differs from an earlier one is an error.
        """
        declaration = _declaration(name, initializer, optimizer)
        if shape is None:
            shape = () if value is None else np.shape(value)
        sizes = shape if isinstance(shape, Iterable) else (shape,)
        declaration.shape = [_int64(size, f"A dimension of '{name}'") for size in sizes]
        if dtype is None:
            dtype = np.asarray(value).dtype if hasattr(value, "dtype") else np.float32
        declaration.type = element = element_type(dtype)
        if value is not None:
            if initializer is not _ZEROS:
                raise InvalidArgumentError(f"Give '{name}' an initializer or a value, not both")
            declaration.initializer = _messages.Initializer(InitializerKind.GIVEN)
            value = converted(value, numpy_type(element), tuple(declaration.shape), f"'{name}'")
        return self._catalog.declare(declaration, value, self._servers.begin_call())

    def table(
        self,
        name: str,
        width: int,
        *,
        initializer: Initializer = _ZEROS,
        optimizer: Optimizer | None = None,
        shards: int = 0,
        admit_after: int = 0,
        max_age: int = 0,
        capacity: int = 0,
    ) -> Parameter:
        """Like `variable`, for rows of `width` float32 values that are keyed by any int64.

        An id has its initial value until the push number `admit_after` that names it. A row goes
        after `max_age` steps with no update, or to keep the table within `capacity` rows. 0 stands
        for no limit, and for 24 `shards`.
        """
        declaration = _declaration(name, initializer, optimizer)
        declaration.shape = [_int64(width, f"The width of '{name}'")]
        options = shards, admit_after, max_age, capacity
        declaration.table = _messages.TableOptions(
            *(_int64(option, f"An option of '{name}'") for option in options)
        )
        return self._catalog.declare(declaration, None, self._servers.begin_call())

    def find(self, name: str) -> Parameter:
        """One that any client or graph has made."""
        return self._catalog.find(name, self._servers.begin_call())

    def names(self) -> list[str]:
        """Of all variables and tables, optimizers' slots included."""
        return [layout.name for layout in self._catalog.layouts("", self._servers.begin_call())]

    # ---- Pull and push ----

    def pull(self, *selections: Selection) -> list[Array]:
        """The values of each, with one request to each server."""
        return self._pull([(each, None) for each in selections], list, blocks=True).result()

    def start_pull(self, *selections: Selection) -> Transfer[list[Array]]:
        return self._pull([(each, None) for each in selections], list, blocks=False)

    def push(self, gradients: Mapping[S, ArrayLike], *, rate: float | None = None) -> None:
        """Each server takes its share whole or not at all, and once even if a connection breaks."""
        self._give(Batch(Operation.PUSH, self._wire_type, rate), gradients, blocks=True)

    def start_push(
        self, gradients: Mapping[S, ArrayLike], *, rate: float | None = None
    ) -> Transfer[None]:
        """Copies the gradients. If nobody asks for the result, a failure is raised by the next
        `end_step`, `barrier`, `save` or `close`."""
        return self._give(Batch(Operation.PUSH, self._wire_type, rate), gradients, blocks=False)

    def assign(self, values: Mapping[S, ArrayLike]) -> None:
        """Sets variables, or rows of them, at once in any mode. Optimizers' slots stay."""
        self._give(Batch(Operation.ASSIGN), values, blocks=True)

    def _check_own(self, selection: Selection) -> Parameter:
        if not isinstance(selection, Selection):
            raise InvalidArgumentError(
                f"Expected a parameter, or its rows or bags, not a {type(selection).__name__}"
            )
        if selection.parameter.client is not self:
            raise InvalidArgumentError(f"'{selection.parameter.name}' is another client's")
        return selection.parameter

    def _pull(
        self,
        items: list[tuple[Selection, Array | None]],
        arrange: Callable[[list[Array]], T],
        blocks: bool,
    ) -> Transfer[T]:
        wait = self._servers.begin_call()
        batch = Batch(Operation.PULL, self._wire_type)
        for selection, _ in items:
            self._check_own(selection)
        takers = [selection._take(batch, out) for selection, out in items]
        transfer = Transfer(self._servers, batch, lambda: arrange([take() for take in takers]))
        if blocks:
            transfer._block(wait)
        return transfer

    def _check_push(self, parameters: list[Parameter]) -> None:
        seen = set()
        for parameter in parameters:
            if parameter.dtype == np.bool_:
                raise InvalidArgumentError(f"'{parameter.name}' holds bools: assign to it")
            # A server would take a second push in one step for a repeat, and ignore it.
            earlier = self._pushed.get(parameter)
            if parameter in seen or (earlier and not earlier._failure):
                raise FailedPreconditionError(
                    f"'{parameter.name}' has been pushed in step {self.step} already: "
                    "call end_step() first"
                )
            if self._steps.turn.mode != Mode.ASYNC:
                seen.add(parameter)

    def _give(self, batch: Batch, values: Mapping[Any, ArrayLike], blocks: bool) -> Transfer[None]:
        wait = self._servers.begin_call()
        parameters = [self._check_own(selection) for selection in values]
        is_push = batch.operation == Operation.PUSH
        if is_push:
            self._check_push(parameters)
        for selection, value in values.items():
            selection._give(batch, value)
        turn = self._steps.turn if is_push and self._steps.turn.mode != Mode.ASYNC else None
        transfer = Transfer(self._servers, batch, lambda: None, turn, copies=not blocks)
        if turn:
            self._pushed.update(dict.fromkeys(parameters, transfer))
        while self._unsettled and self._unsettled[0]._is_settled:
            self._unsettled.popleft()
        self._unsettled.append(transfer)
        if blocks:
            transfer._block(wait)
        return transfer

    def _settle(self, raises: bool = True) -> Wait:
        """Begins a call by waiting for pushes. Raises the first failure that nobody has seen."""
        wait = self._servers.begin_call()
        for transfer in self._unsettled:
            transfer._await(wait)
        failed = [transfer for transfer in self._unsettled if not transfer._is_settled]
        self._unsettled.clear()
        if failed and raises:
            failed[0].result()
        return wait

    # ---- Steps ----

    @property
    def step(self) -> int:
        """The step that this replica is at, from 0."""
        return self._steps.turn.step

    def end_step(self) -> int:
        """Waits until the mode lets this replica go on, and returns its new step.

        Unless the mode is "async", a step pushes each parameter at most once. After a timeout or
        Ctrl-C, call it again.
        """
        self._steps.end_step(self._settle())
        self._pushed.clear()
        return self.step

    def barrier(self, name: str = "barrier") -> None:
        """Waits for this client's pushes, and then until all replicas have come to this barrier."""
        self._steps.barrier(check_text(name, "A barrier's name"), self._settle())

    def rejoin(self) -> int:
        """After an AbortedError: has the cluster recover, and returns the step to go on from.

        Parameters stay valid. Pushes that were under way are void, or have been applied.
        """
        return self._rejoin(self._settle(raises=False))

    def _rejoin(self, wait: Wait) -> int:
        attempts = 0
        while True:
            try:
                step = self._servers.join(self._accepts_loss, wait)
                self._catalog.refresh(self._accepts_loss, wait)
                self._steps.enter_epoch(step, wait)
            except AbortedError:
                if (attempts := attempts + 1) == _JOIN_ATTEMPTS:
                    raise
            else:
                self._pushed.clear()
                return self.step

    # ---- Checkpoints ----

    def save(self, prefix: str | os.PathLike[str]) -> None:
        """Has the servers write all variables and tables as a TensorFlow checkpoint."""
        path = check_text(os.fspath(prefix), "A prefix")
        self._servers.call("Save", _messages.SaveRequest(path, self._servers.epoch), self._settle())

    def restore(self, prefix: str | os.PathLike[str]) -> int:
        """Sets all that has been declared, or none of it, and returns the checkpoint's step.

        Other replicas that count steps get an AbortedError, and rejoin.
        """
        path = check_text(os.fspath(prefix), "A prefix")
        wait = self._settle(raises=False)
        self._servers.call("Restore", _messages.RestoreRequest(path, self._servers.epoch), wait)
        return self._rejoin(wait)


connect = Client
