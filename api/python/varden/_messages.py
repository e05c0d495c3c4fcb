"""The messages of proto/varden/parameters.proto, which says what they mean."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from ._wire import field


class ElementType(IntEnum):
    NO_TYPE = 0
    FLOAT32 = 1
    FLOAT64 = 2
    INT32 = 3
    UINT8 = 4
    INT16 = 5
    INT8 = 6
    INT64 = 9
    BOOL = 10
    BFLOAT16 = 14
    UINT16 = 17
    FLOAT16 = 19
    UINT32 = 22
    UINT64 = 23


class InitializerKind(IntEnum):
    CONSTANT = 0
    UNIFORM = 1
    NORMAL = 2
    TRUNCATED_NORMAL = 3
    GLOROT = 4
    HE = 5
    GIVEN = 6


class OptimizerKind(IntEnum):
    ADD = 0
    SGD = 1
    MOMENTUM = 2
    ADAGRAD = 3
    ADAM = 4
    FTRL = 5


class Mode(IntEnum):
    ASYNC = 0
    SYNC = 1
    STALE = 2


class Operation(IntEnum):
    PULL = 0
    PUSH = 1
    ASSIGN = 2
    OFFER = 3
    BEGIN = 4
    COMMIT = 5
    REACH = 6


@dataclass
class Initializer:
    kind: int = field("integer")
    a: float = field("double")
    b: float = field("double")


@dataclass
class Optimizer:
    kind: int = field("integer")
    rate: float = field("double")
    momentum: float = field("double")
    initial_accumulator: float = field("double")
    beta1: float = field("double")
    beta2: float = field("double")
    epsilon: float = field("double")
    l1: float = field("double")
    l2: float = field("double")


@dataclass
class TableOptions:
    shards: int = field("integer")
    admit_after: int = field("integer")
    max_age: int = field("integer")
    capacity: int = field("integer")


@dataclass
class Declaration:
    name: str = field("string")
    type: int = field("integer")
    shape: list[int] = field("integer", repeated=True)
    table: TableOptions | None = field(TableOptions)
    initializer: Initializer | None = field(Initializer)
    optimizer: Optimizer | None = field(Optimizer)


@dataclass
class Parameter:
    declaration: Declaration | None = field(Declaration)
    servers: list[int] = field("integer", repeated=True)
    first_rows: list[int] = field("integer", repeated=True)
    ticket: bytes | memoryview = field("bytes")


@dataclass
class JoinRequest:
    epoch: int = field("fixed64")
    accepts_loss: bool = field("bool")


@dataclass
class JoinResponse:
    servers: list[str] = field("string", repeated=True)
    epoch: int = field("fixed64")
    pace_server: int = field("integer")
    step: int = field("integer")


@dataclass
class DeclareRequest:
    declaration: Declaration | None = field(Declaration)
    client: int = field("fixed64")
    epoch: int = field("fixed64")


@dataclass
class DeclareResponse:
    parameter: Parameter | None = field(Parameter)
    needs_values: bool = field("bool")


@dataclass
class ListRequest:
    name: str = field("string")
    epoch: int = field("fixed64")


@dataclass
class ListResponse:
    parameters: list[Parameter] = field(Parameter, repeated=True)


@dataclass
class BarrierRequest:
    name: str = field("string")
    party: int = field("integer")
    parties: int = field("integer")
    client: int = field("fixed64")
    sequence: int = field("integer")
    wait_ms: int = field("integer")


@dataclass
class BarrierResponse:
    passed: bool = field("bool")
    waiting_for: str = field("string")


@dataclass
class SaveRequest:
    prefix: str = field("string")
    epoch: int = field("fixed64")


@dataclass
class RestoreRequest:
    prefix: str = field("string")
    epoch: int = field("fixed64")


@dataclass
class Item:
    ticket: bytes | memoryview = field("bytes")
    by_ids: bool = field("bool")
    id_count: int = field("integer")
    wire_type: int = field("integer")
    has_rate: bool = field("bool")
    rate: float = field("double")


@dataclass
class Turn:
    mode: int = field("integer")
    replicas: int = field("integer")
    replica: int = field("integer")
    staleness: int = field("integer")
    step: int = field("integer")
    run: int = field("integer")


@dataclass
class Request:
    operation: int = field("integer")
    items: list[Item] = field(Item, repeated=True)
    payload_size: int = field("integer")
    epoch: int = field("fixed64")
    turn: Turn | None = field(Turn)
    client: int = field("fixed64")
    sequence: int = field("integer")
    is_retry: bool = field("bool")
    wait_ms: int = field("integer")


@dataclass
class Response:
    code: int = field("integer")
    message: str = field("string")
    payload_size: int = field("integer")
    step: int = field("integer")
    waiting_for: str = field("string")
    run: int = field("integer")


@dataclass
class Frame:
    request: Request | None = field(Request)
    response: Response | None = field(Response)
    data: bytes | memoryview = field("bytes")
