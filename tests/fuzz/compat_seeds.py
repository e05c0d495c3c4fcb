"""Writes the differential cases of tests/compat as seeds of the graph target, so that it starts
from a valid use of nearly every op. It needs stock TensorFlow.

    python tests/fuzz/compat_seeds.py FOLDER
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "compat"))

import harness
import tensorflow.compat.v1 as tf
from trials import Experiment

SEEDS_PER_CASE = 2
LONGEST = 8192
SEPARATOR = b"\n--\n"
FEED, FETCH, TARGET = 2, 3, 4  # Fields of RunStepRequest.


def field(number, content):
    header, size = [number << 3 | 2], len(content)
    while size > 127:
        header.append(size & 127 | 128)
        size >>= 7
    return bytes([*header, size]) + content


def tensor_of(placeholder, value):
    return tf.make_tensor_proto(value, placeholder.dtype.base_dtype)


def graph_part(experiment):
    """What every step is fed becomes a constant."""
    graph = experiment.graph.as_graph_def()
    nodes = {node.name: node for node in graph.node}
    for placeholder, value in experiment.trials[0].feeds.items():
        node = nodes[placeholder.op.name]
        if node.op == "Placeholder":
            node.op = "Const"
            del node.attr["shape"]
            node.attr["value"].tensor.CopyFrom(tensor_of(placeholder, value))
    return b"g" + graph.SerializeToString()


def step_part(step):
    part = b"s"
    for placeholder, value in step.feeds.items():
        tensor = tensor_of(placeholder, value).SerializeToString()
        part += field(FEED, field(1, placeholder.name.encode()) + field(2, tensor))
    for fetch in tf.nest.flatten(step.fetches, expand_composites=True):
        part += field(TARGET if isinstance(fetch, tf.Operation) else FETCH, fetch.name.encode())
    return part


def main(folder):
    tf.disable_eager_execution()
    for number, case in enumerate(harness.load()[0].values()):
        for seed in range(min(SEEDS_PER_CASE, case.seeds)):
            with Experiment(case, seed) as experiment:
                content = SEPARATOR.join(
                    [graph_part(experiment), *map(step_part, experiment.steps)]
                )
            if len(content) <= LONGEST:
                (folder / f"compat-{number}-{seed}").write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
