"""Declaring and finding parameters."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from . import _wire
from ._errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from ._layout import Layout
from ._messages import (
    Declaration,
    DeclareRequest,
    DeclareResponse,
    ListRequest,
    ListResponse,
    Operation,
)
from ._parameters import Parameter
from ._servers import Servers
from ._transfer import Batch, Transfer
from ._waiting import Wait

if TYPE_CHECKING:
    from ._client import Client


def check_text(text: str, what: str) -> str:
    """A server would cut a string short at a NUL."""
    if not text or "\0" in text:
        raise InvalidArgumentError(f"{what} cannot be empty or hold a NUL, as {text!r} does")
    return text


class Catalog:
    """Has one Parameter for each name, and keeps it good from one epoch to the next."""

    def __init__(self, client: Client, servers: Servers) -> None:
        self._client, self._servers = client, servers
        self._known: dict[str, Parameter] = {}
        self._declared: set[str] = set()
        self.spare_values: dict[str, ArrayLike] = {}  # To give again if the cluster starts over.

    def _adopt(self, layout: Layout) -> Parameter:
        parameter = self._known.setdefault(layout.name, Parameter(self._client, layout))
        parameter._layout = layout
        return parameter

    def declare(self, declaration: Declaration, values: ArrayLike | None, wait: Wait) -> Parameter:
        servers = self._servers
        check_text(declaration.name, "A parameter's name")
        request = DeclareRequest(declaration, servers.client_id, servers.epoch)
        while True:
            answer = _wire.decode(DeclareResponse, servers.call("Declare", request, wait))
            layout = Layout(answer.parameter, len(servers.lines))
            if not answer.needs_values:
                self._declared.add(layout.name)
                return self._adopt(layout)
            if values is None:
                raise FailedPreconditionError(
                    f"The cluster has lost '{layout.name}', whose values were given: "
                    "declare it again, and then rejoin"
                )
            batch = Batch(Operation.OFFER)
            Parameter(self._client, layout)._give(batch, values)
            Transfer(servers, batch, lambda: None)._block(wait)

    def layouts(self, name: str, wait: Wait) -> list[Layout]:
        """Of all parameters if `name` is empty."""
        answer = self._servers.call("List", ListRequest(name, self._servers.epoch), wait)
        servers = len(self._servers.lines)
        return [Layout(each, servers) for each in _wire.decode(ListResponse, answer).parameters]

    def find(self, name: str, wait: Wait) -> Parameter:
        for layout in self.layouts(check_text(name, "A parameter's name"), wait):
            return self._adopt(layout)
        raise NotFoundError(f"There is no parameter '{name}'")

    def refresh(self, fills: bool, wait: Wait) -> None:
        """With `fills`, a variable whose given values are lost gets zeros."""
        for name, parameter in self._known.items():
            # Its owner may yet make it again. Until then, using it says that it is not there.
            with contextlib.suppress(NotFoundError):
                if name in self._declared:
                    values = self.spare_values.get(name, 0 if fills else None)
                    self.declare(parameter._layout.declaration, values, wait)
                else:
                    self.find(name, wait)
