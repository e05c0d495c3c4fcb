"""Varden and stock TensorFlow restore each other's checkpoints, through tf.train.Saver."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from loopback import VARDEN, Cluster


@pytest.fixture(scope="module")
def cluster():
    with Cluster(ps=[VARDEN, VARDEN], worker=[VARDEN]) as running:
        yield running


def model(partitions):
    """The names are long enough for an index of several blocks."""
    rng = np.random.default_rng(1)
    values = {f"{i}/{'x' * 8000}": rng.random([i % 3, 2]) for i in range(40)}
    values |= {"step": np.int64(7), "half": rng.random(3).astype(np.float16)}
    values["words"] = np.array([b"", b"a\0b", b"long " * 99], object)
    variables = {name: tf.Variable(value) for name, value in values.items()}
    values["table"] = rng.random([9000, 3]).astype(np.float32)
    variables["table"] = tf.get_variable(
        "table",
        initializer=tf.constant(values["table"]),
        partitioner=tf.fixed_size_partitioner(partitions),
    )
    reads = {name: tf.convert_to_tensor(variable) for name, variable in variables.items()}
    return values, reads, tf.train.Saver(variables, sharded=True)


@pytest.mark.parametrize("varden_writes", [True, False])
def test_each_restores_what_the_other_saved(cluster, tmp_path, varden_writes):
    for writing in (True, False):
        on_varden = writing == varden_writes
        placement = tf.train.replica_device_setter(ps_tasks=2 if on_varden else 0)
        with tf.Graph().as_default() as graph, tf.device(placement):
            values, reads, saver = model(partitions=13 if writing else 2)
            initializer = tf.global_variables_initializer()
        target = cluster["worker"][0].target if on_varden else ""
        config = tf.ConfigProto(isolate_session_state=True)
        with tf.Session(target, graph, config) as session:
            if writing:
                session.run(initializer)
                for _ in range(2):
                    saver.save(session, str(tmp_path / "model"), write_meta_graph=False)
                continue
            saver.restore(session, tf.train.latest_checkpoint(str(tmp_path)))
            for name, value in session.run(reads).items():
                np.testing.assert_array_equal(value, values[name])
    shards = 2 if varden_writes else 1
    assert len(list(tmp_path.glob("model*"))) == 1 + shards
