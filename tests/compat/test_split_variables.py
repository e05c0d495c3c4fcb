"""To stock TensorFlow, a checkpoint of a split variable holds a partitioned variable."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from loopback import BINARY, VARDEN, Cluster

SHAPE = [1031, 1024]
NAMES = ["w", "w/Adagrad"]


@pytest.fixture(scope="module")
def cluster():
    with Cluster(ps=[VARDEN, VARDEN], worker=[VARDEN]) as running:
        yield running


def stock_variables(values, partitions):
    partitioner = tf.fixed_size_partitioner(partitions) if partitions else None
    return [
        tf.get_variable(name, initializer=tf.constant(value), partitioner=partitioner)
        for name, value in zip(NAMES, values, strict=True)
    ]


@pytest.mark.parametrize(("written_in", "read_in"), [(None, 12), (5, 7), (12, None)])
def test_stock_saves_varden_trains_and_stock_restores(cluster, tmp_path, written_in, read_in):
    w, slot = np.random.default_rng(1).random([2, *SHAPE], np.float32) + 0.5
    before, after = str(tmp_path / "before"), str(tmp_path / "after")
    with tf.Graph().as_default(), tf.Session() as session:
        stock_variables([w, slot], written_in)
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, before, write_meta_graph=False)

    program = Path(BINARY).parent / "tests" / "split_step"
    subprocess.run([program, cluster["worker"][0].target, before, after], check=True)

    assert len(list(tmp_path.glob("after.data-*"))) == 2
    assert tf.train.list_variables(after) == [(name, SHAPE) for name in NAMES]
    with tf.Graph().as_default(), tf.Session() as session:
        variables = stock_variables(np.zeros([2, *SHAPE], np.float32), read_in)
        tf.train.Saver().restore(session, after)
        got = session.run([tf.convert_to_tensor(variable) for variable in variables])
    np.testing.assert_array_equal(got[1], slot + w * w)
    np.testing.assert_allclose(got[0], w - 0.5 * w / np.sqrt(slot + w * w), atol=1e-6)
    np.testing.assert_array_equal(tf.train.load_variable(after, "w"), got[0])
