"""Builds one seed of a case, derives damaged inputs from it, and runs them on a target."""

import tempfile
import zlib
from contextlib import ExitStack
from dataclasses import dataclass
from unittest import mock

import numpy as np
import tensorflow.compat.v1 as tf
from draw import Draw
from harness import SURVIVE, Steps
from tensorflow.python.framework import error_interpolation

MUTANTS_PER_SEED = 4
TIMEOUT_SECONDS = 30


@dataclass
class Failure:
    code: str
    message: str


@dataclass
class Trial:
    label: str
    feeds: dict
    is_for_stock: bool


def _session_config():
    config = tf.ConfigProto(
        isolate_session_state=True, operation_timeout_in_ms=TIMEOUT_SECONDS * 1000
    )
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def _plain(fetches):
    """Without the named tuples of tf.raw_ops, which cannot be pickled."""
    if isinstance(fetches, dict):
        return {key: _plain(value) for key, value in fetches.items()}
    return [_plain(f) for f in fetches] if isinstance(fetches, list | tuple) else fetches


def _damage(g, value):
    """Returns the damaged array, and whether stock's answer to it means anything."""
    shape = list(value.shape)
    if value.dtype in (np.int32, np.int64) and value.size and g.chance(0.6):
        damaged = value.copy()
        at = g.int(0, value.size - 1)
        # Stock truncates or overflows on these. As int32 they would be sizes that fit in memory.
        if value.dtype == np.int64 and g.chance(0.3):
            damaged.flat[at] = g.choice([-(2**63), 2**63 - 1, 2**62])
            return damaged, False
        damaged.flat[at] = g.choice([-100, -2, -1, 0, min(int(value.max()), 99) + 1, 100])
        return damaged, True
    if not shape or g.chance(0.25):
        shape.insert(g.int(0, len(shape)), g.int(1, 2))
    elif g.chance(0.3):
        del shape[g.int(0, len(shape) - 1)]
    else:
        axis = g.int(0, len(shape) - 1)
        shape[axis] = g.choice([0, abs(shape[axis] - 1), shape[axis] + 1])
    filler = value if value.size else g.values([1], tf.as_dtype(value.dtype))
    return np.resize(filler, shape), True


class Experiment(ExitStack):
    """One seed of a case. Trial 0 has the inputs as drawn; the rest each have one damaged."""

    def __init__(self, case, seed):
        super().__init__()
        # The client would spend a third of its time adding Python tracebacks to errors.
        self.enter_context(
            mock.patch.object(error_interpolation, "interpolate_graph", lambda text, graph: text)
        )
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="varden-case-"))
        g = Draw([zlib.crc32(case.name.encode()), seed], seed, case.ops[0], folder)
        with tf.Graph().as_default() as self.graph:
            built = case.build(g)
        self.steps = built if isinstance(built, Steps) else Steps(built)
        self.trials = [Trial("as drawn", g.feeds, g.is_for_stock)]
        for _ in range(MUTANTS_PER_SEED if case.mutate and g.mutable else 0):
            victim = g.choice(g.mutable)
            value, is_telling = _damage(g, g.feeds[victim])
            is_for_stock = is_telling and g.is_for_stock and case.mutate != SURVIVE
            feeds = {**g.feeds, victim: value}
            self.trials.append(Trial(f"{victim.op.name} damaged", feeds, is_for_stock))
        self._has_state = any(op.op_def.is_stateful for op in self.graph.get_operations())
        self._session = None

    def run(self, target, number):
        """The result or Failure of each step. A damaged trial ends at its first failure."""
        if self._has_state or not self._session:
            self._session = tf.Session(target, self.graph, _session_config())
            self.callback(self._session.close)
        outcomes = []
        for step in self.steps:
            try:
                feeds = self.trials[number].feeds | step.feeds
                outcomes.append(self._session.run(_plain(step.fetches), feeds))
            except tf.errors.OpError as error:
                outcomes.append(Failure(type(error).__name__.removesuffix("Error"), error.message))
                if number > 0:
                    break
        return outcomes

    def ops_in(self, step):
        """The types of the ops that a step depends on, with those in the graph's functions."""
        pending = [getattr(fetch, "op", fetch) for fetch in tf.nest.flatten(step.fetches)]
        seen = set()
        while pending:
            op = pending.pop()
            if op not in seen:
                seen.add(op)
                pending += [tensor.op for tensor in op.inputs] + op.control_inputs
        functions = self.graph.as_graph_def().library.function
        return {op.type for op in seen} | {node.op for f in functions for node in f.node_def}

    def describe(self, number):
        trial = self.trials[number]
        lines = [f"inputs ({trial.label}):"]
        for placeholder, value in trial.feeds.items():
            users = ",".join(op.type for op in placeholder.consumers())
            text = np.array2string(value.ravel(), threshold=24, max_line_width=200)
            lines.append(f"  {placeholder.op.name} -> {users}: {value.dtype}{value.shape} {text}")
        for op in [op for op in self.graph.get_operations() if op.type != "Placeholder"][-4:]:
            attrs = {name: op.get_attr(name) for name in op.node_def.attr if name != "value"}
            lines.append(f"  {op.type} {attrs}")
        return "\n".join(lines)
