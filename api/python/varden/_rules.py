"""Initializers and optimizers. The servers run both, and check their numbers."""

from __future__ import annotations

from dataclasses import asdict, astuple, dataclass
from typing import ClassVar

from . import _messages
from ._messages import InitializerKind, OptimizerKind


@dataclass(frozen=True)
class Initializer:
    """Random values depend only on the cluster's seed, the name, and the element's index or id."""

    _kind: ClassVar[InitializerKind]

    def _message(self) -> _messages.Initializer:
        return _messages.Initializer(self._kind, *map(float, astuple(self)))


@dataclass(frozen=True)
class Constant(Initializer):
    """Every element is `value`."""

    _kind = InitializerKind.CONSTANT
    value: float


@dataclass(frozen=True)
class Uniform(Initializer):
    """In [low, high)."""

    _kind = InitializerKind.UNIFORM
    low: float
    high: float


@dataclass(frozen=True)
class Normal(Initializer):
    """Gaussian."""

    _kind = InitializerKind.NORMAL
    mean: float = 0.0
    deviation: float = 1.0


@dataclass(frozen=True)
class TruncatedNormal(Initializer):
    """Gaussian, within two deviations."""

    _kind = InitializerKind.TRUNCATED_NORMAL
    mean: float = 0.0
    deviation: float = 1.0


@dataclass(frozen=True)
class Glorot(Initializer):
    """Uniform with variance 2 / (fan in + fan out), for a matrix of shape (in, out)."""

    _kind = InitializerKind.GLOROT


@dataclass(frozen=True)
class He(Initializer):
    """Truncated normal with variance 2 / fan in, for a matrix of shape (in, out)."""

    _kind = InitializerKind.HE


@dataclass(frozen=True)
class Optimizer:
    """What a push does. One by ids changes only those rows and their slots."""

    _kind: ClassVar[OptimizerKind]
    rate: float

    def _message(self) -> _messages.Optimizer:
        return _messages.Optimizer(self._kind, **{k: float(v) for k, v in asdict(self).items()})


@dataclass(frozen=True)
class SGD(Optimizer):
    """value -= rate * gradient"""

    _kind = OptimizerKind.SGD


@dataclass(frozen=True)
class Momentum(Optimizer):
    """velocity = momentum * velocity + gradient; value -= rate * velocity"""

    _kind = OptimizerKind.MOMENTUM
    momentum: float = 0.9


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """total += gradient ** 2; value -= rate * gradient / (sqrt(total) + epsilon)"""

    _kind = OptimizerKind.ADAGRAD
    initial_accumulator: float = 0.0
    epsilon: float = 1e-10


@dataclass(frozen=True)
class Adam(Optimizer):
    """TensorFlow's Adam, which adds `epsilon` before the bias correction."""

    _kind = OptimizerKind.ADAM
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8


@dataclass(frozen=True)
class FTRL(Optimizer):
    """FTRL-Proximal, with -0.5 as the power of the rate."""

    _kind = OptimizerKind.FTRL
    initial_accumulator: float = 0.1
    l1: float = 0.0
    l2: float = 0.0
