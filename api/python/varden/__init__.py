"""Keeps NumPy arrays and embedding tables on varden parameter servers.

    with varden.local_cluster(ps=2) as cluster, cluster.connect() as client:
        weights = client.variable("weights", (3,), optimizer=varden.SGD(0.1))
        weights.push([1, 2, 3])
        print(weights.pull())

`varden.torch`, which is imported separately, does the same for PyTorch.
"""

from ._client import Client, connect
from ._errors import (
    AbortedError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from ._local import LocalCluster, local_cluster
from ._parameters import Bags, Parameter, Rows, Selection
from ._rules import (
    FTRL,
    SGD,
    Adagrad,
    Adam,
    Constant,
    Glorot,
    He,
    Initializer,
    Momentum,
    Normal,
    Optimizer,
    TruncatedNormal,
    Uniform,
)
from ._transfer import Transfer

__version__ = "0.2.0"

__all__ = [
    "FTRL",
    "SGD",
    "AbortedError",
    "Adagrad",
    "Adam",
    "Bags",
    "Client",
    "Constant",
    "DataLossError",
    "DeadlineExceededError",
    "Error",
    "FailedPreconditionError",
    "Glorot",
    "He",
    "Initializer",
    "InvalidArgumentError",
    "LocalCluster",
    "Momentum",
    "Normal",
    "NotFoundError",
    "Optimizer",
    "Parameter",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "Rows",
    "Selection",
    "Transfer",
    "TruncatedNormal",
    "UnauthenticatedError",
    "UnavailableError",
    "Uniform",
    "connect",
    "local_cluster",
]
