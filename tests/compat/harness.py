"""Differential cases: one graph, run on a varden server and on stock TensorFlow.

    python -m pytest tests/compat/test_ops.py -k "array and Slice"

$VARDEN names the binary. $VARDEN_SEEDS is how many seeds each case gets (`40`), or a range of
them (`7:8`). Without it a case stops half way, if each of its ops has succeeded by then.
Each module in cases/ is a family and is found by itself:

    from draw import FLOATS
    from harness import Steps, case, each, ops, tf

    @case("Transpose")                      # The ops that it covers.
    def transpose(g):                       # g is a Draw: see draw.py.
        shape = g.shape()
        order = g.feed(g.rng.permutation(len(shape)), g.index_type())
        return ops.Transpose(x=g.tensor(shape, g.dtype()), perm=order)

    @each("Exp", "Tanh", tolerance=4)       # One test for each op. g.op is its name.
    def unary(g, op):
        return op(x=g.tensor(dtype=g.dtype(FLOATS), special=True))

    @case("VariableV2", "Assign")
    def assign(g):
        v = ops.VariableV2(shape=[2], dtype=tf.float32)
        return Steps(v, ops.Assign(ref=v, value=g.tensor([2])), v)

A case returns fetches (a tensor, an operation or any nest of them), or Steps of them to run in
order in one session with fresh state. A step may be Step(fetches, {placeholder: value}). Inputs
from g.tensor, g.indices and g.feed have no static shape, so bad ones reach the kernel. `ops` is
tf.raw_ops, plus internal ops such as `ops._FusedMatMul`.

Every step must give stock's dtypes, shapes and values, or stock's error code. Each op named must
be part of a step that succeeds for some seed. A seed that stock has no kernel for is skipped.

Each seed is then run again with one fed input damaged: another rank, another size, or an integer
out of range. Varden must survive, must fail if stock fails, and must agree if both succeed; it may
refuse what stock lets through. Stock runs in a child process, so it is free to abort. Where it
returns garbage or blocks instead, use `mutate=False` on that input or on the case, or
`mutate=SURVIVE`; for a bad input that the case builds on purpose, call g.keep_from_stock().

Options of @case and @each:

    tolerance=N   Multiplies TOLERANCE, which is both relative and absolute. 0 is exact.
    compare=f     f(ours, stock) asserts on the results of a step, once dtypes have matched.
                  `same_distribution` is one, and `assert_close` the default.
    codes={("NotFound", "FailedPrecondition"): "why"}
                  Where stock gives the first code, varden deliberately may give the second.
    same_message= A regular expression whose match in stock's error must be in varden's too.
    mutate=       False for no damaged inputs; SURVIVE to run them on varden alone.
    seeds=N       Instead of 8, for a case with many variants or a slow one.

An op that no client can build is declared with covered_by("tests/unit/x_test.c", "_Send").
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.framework import op_def_library

TOLERANCE = {"float64": 1e-11, "float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2}
SURVIVE = "survive"

_cases = {}
_covered_elsewhere = {}


class _Ops:
    def __getattr__(self, name):
        internal = functools.partial(op_def_library.apply_op, name, name=name.lstrip("_"))
        return getattr(tf.raw_ops, name, internal)


ops = _Ops()


@dataclass
class Step:
    fetches: object
    feeds: dict = field(default_factory=dict)


class Steps(list):
    def __init__(self, *steps):
        super().__init__(s if isinstance(s, Step) else Step(s) for s in steps)


@dataclass
class Case:
    name: str
    ops: tuple
    build: Callable
    tolerance: float = 1
    compare: Callable | None = None
    codes: dict = field(default_factory=dict)
    same_message: str | None = None
    mutate: bool | str = True
    seeds: int = 8


def _register(function, names, build, options):
    family = function.__module__.rpartition(".")[2]
    name = "-".join([family, function.__name__, *names])
    assert name not in _cases, f"there are two cases called {name}"
    _cases[name] = Case(name, names, build, **options)


def case(*names, **options):
    def decorate(function):
        _register(function, names, function, options)
        return function

    return decorate


def each(*names, **options):
    def decorate(function):
        for name in names:
            _register(function, (name,), lambda g: function(g, getattr(ops, g.op)), options)
        return function

    return decorate


def covered_by(test_path, *names):
    """`test_path` is relative to the project's root."""
    _covered_elsewhere.update(dict.fromkeys(names, test_path))


@functools.cache
def load():
    """Every case by name, and the test of each op that has no case."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent / "cases")]):
        importlib.import_module(f"cases.{module.name}")
    return _cases, _covered_elsewhere


def paired(ours, stock):
    """The arrays of two results, side by side. Operations, which give None, are left out."""
    pairs = zip(tf.nest.flatten(ours), tf.nest.flatten(stock), strict=True)
    return [(_as_array(a), _as_array(b)) for a, b in pairs if b is not None]


def _as_array(value):
    return np.asarray(value, object if isinstance(value, bytes) else None)


def assert_close(ours, stock, tolerance=1):
    for a, b in paired(ours, stock):
        assert a.shape == b.shape, f"shape {a.shape}, but stock has {b.shape}"
        if b.dtype.name in TOLERANCE:
            bound = TOLERANCE[b.dtype.name] * tolerance
            np.testing.assert_allclose(a.astype(float), b.astype(float), bound, bound)
        else:
            np.testing.assert_array_equal(a, b)


def same_distribution(ours, stock):
    """A Kolmogorov-Smirnov test that errs once in a million. Give it thousands of values."""
    for a, b in paired(ours, stock):
        assert a.shape == b.shape, f"shape {a.shape}, but stock has {b.shape}"
        if a.size:
            samples = [np.sort(x.astype(float), axis=None) for x in (a, b)]
            below = [np.searchsorted(x, np.concatenate(samples), "right") for x in samples]
            gap = np.abs(below[0] - below[1]).max() / a.size
            assert gap <= 2.7 * np.sqrt(2 / a.size), f"the distributions are {gap:.3f} apart"
