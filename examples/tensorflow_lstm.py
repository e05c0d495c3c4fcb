"""An ordinary tf.compat.v1 ps job, in which an LSTM learns to echo tokens two steps late.

Run one process for each task, with the cluster in TF_CONFIG:

    cluster='"cluster": {"ps": ["localhost:2222"], "worker": ["localhost:2223"]}'
    export PATH="$PWD/build:$PATH"
    TF_CONFIG="{$cluster, \\"task\\": {\\"type\\": \\"ps\\", \\"index\\": 0}}" \\
        python examples/tensorflow_lstm.py &
    TF_CONFIG="{$cluster, \\"task\\": {\\"type\\": \\"worker\\", \\"index\\": 0}}" \\
        python examples/tensorflow_lstm.py

Only `serve` knows about varden. With --stock the same job runs on tf.train.Server.
"""

import argparse
import contextlib
import os
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import tensorflow.compat.v1 as tf

TOKENS, UNITS, DELAY, BATCH = 8, 32, 2, 32


@contextlib.contextmanager
def serve(cluster: tf.train.ClusterSpec, job: str, index: int, stock: bool) -> Iterator[str]:
    """Starts this task's server and yields its session target. On a ps it never returns."""
    if stock:
        server = tf.train.Server(cluster, job, index)
        if job == "ps":
            server.join()
        yield server.target
        return

    command = ["varden", "server"]  # It reads TF_CONFIG too.
    if job == "ps":
        os.execvp(command[0], command)
    with subprocess.Popen(command) as process:
        try:
            yield f"grpc://{cluster.task_address(job, index)}"
        finally:
            process.terminate()


@dataclass
class Model:
    loss: tf.Tensor
    train: tf.Operation
    batch: Callable[[np.random.Generator], dict[tf.Tensor, np.ndarray]]


def lstm(inputs: tf.Tensor) -> tf.Tensor:
    """Maps [time, batch, UNITS] to the same shape, for a length that is only known when run."""
    weights = tf.get_variable("weights", [2 * UNITS, 4 * UNITS])
    biases = tf.get_variable("biases", [4 * UNITS], initializer=tf.zeros_initializer())

    def step(
        time: tf.Tensor, hidden: tf.Tensor, cell: tf.Tensor, outputs: tf.TensorArray
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.TensorArray]:
        gates = tf.nn.bias_add(tf.concat([inputs[time], hidden], 1) @ weights, biases)
        write, forget, read, candidate = tf.split(gates, 4, axis=1)
        cell = cell * tf.sigmoid(forget + 1) + tf.sigmoid(write) * tf.tanh(candidate)
        hidden = tf.sigmoid(read) * tf.tanh(cell)
        return time + 1, hidden, cell, outputs.write(time, hidden)

    length, blank = tf.shape(inputs)[0], tf.zeros([BATCH, UNITS])
    start = (0, blank, blank, tf.TensorArray(tf.float32, length))
    return tf.while_loop(lambda time, *_: time < length, step, start)[-1].stack()


def echo_model() -> Model:
    tokens = tf.placeholder(tf.int32, [None, BATCH])
    states = lstm(tf.nn.embedding_lookup(tf.get_variable("embedding", [TOKENS, UNITS]), tokens))
    logits = tf.tensordot(states[DELAY:], tf.get_variable("readout", [UNITS, TOKENS]), 1)
    loss = tf.losses.sparse_softmax_cross_entropy(tokens[:-DELAY], logits)

    variables = tf.trainable_variables()
    gradients, _ = tf.clip_by_global_norm(tf.gradients(loss, variables), 1.0)
    train = tf.train.AdamOptimizer(0.02).apply_gradients(
        zip(gradients, variables, strict=True), tf.train.get_or_create_global_step()
    )

    def batch(rng: np.random.Generator) -> dict[tf.Tensor, np.ndarray]:
        return {tokens: rng.integers(0, TOKENS, (rng.integers(6, 12), BATCH))}

    return Model(loss, train, batch)


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs one task of a job that trains an LSTM.")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--stock", action="store_true", help="serve with TensorFlow, not varden")
    args = parser.parse_args()

    tf.disable_eager_execution()
    config = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    cluster, job, index = config.cluster_spec(), config.task_type, config.task_id
    if job is None:
        parser.error("TF_CONFIG must name the cluster and this task")

    with serve(cluster, job, index, args.stock) as target:
        own_device = f"/job:{job}/task:{index}"
        with tf.device(tf.train.replica_device_setter(cluster=cluster, worker_device=own_device)):
            model = echo_model()
        rng = np.random.default_rng(index)
        stop = tf.train.StopAtStepHook(last_step=args.steps)
        with tf.train.MonitoredTrainingSession(target, index == 0, hooks=[stop]) as session:
            while not session.should_stop():
                loss, _ = session.run([model.loss, model.train], model.batch(rng))
                print(f"loss {loss:.4f}")


if __name__ == "__main__":
    main()
