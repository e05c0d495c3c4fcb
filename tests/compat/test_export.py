"""Stock TensorFlow reads what `varden checkpoint export` writes, and the rows of saved tables."""

import subprocess

import numpy as np
import tensorflow.compat.v1 as tf
from loopback import BINARY, ROOT, VARDEN, Cluster


def checkpoint(*words):
    command = [BINARY, "checkpoint", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_a_saver_restores_an_export(tmp_path):
    values = {
        "large": np.random.default_rng(1).random([1500, 1000], np.float32),
        "empty": np.zeros([0, 3], np.int32),
        "words": np.array([b"", b"a\0b"], object),
        "step": np.int64(7),
    }
    prefix = str(tmp_path / "model")
    with Cluster(ps=[VARDEN, VARDEN], worker=[VARDEN]) as cluster:
        target = cluster["worker"][0].target
        with tf.Graph().as_default(), tf.device(tf.train.replica_device_setter(ps_tasks=2)):
            for name, value in values.items():
                tf.Variable(value, name=name)
            with tf.Session(target) as session:
                session.run(tf.global_variables_initializer())
        checkpoint("export", target, prefix)

    with tf.Graph().as_default(), tf.Session() as session:
        variables = {n: tf.Variable(tf.zeros_like(v), name=n) for n, v in values.items()}
        tf.train.Saver().restore(session, prefix)
        for name, value in session.run(variables).items():
            np.testing.assert_array_equal(value, values[name])


def test_a_tables_rows_are_plain_tensors():
    prefix = str(ROOT / "tests/unit/checkpoint_v1/m")
    reader = tf.train.load_checkpoint(prefix)
    parts = range(reader.get_tensor("table/part_0/state")[2])
    ids = np.concatenate([reader.get_tensor(f"table/part_{k}/ids") for k in parts])
    rows = np.concatenate([reader.get_tensor(f"table/part_{k}/values") for k in parts])
    printed = np.loadtxt(checkpoint("cat", prefix, "table").splitlines(), np.float32)
    assert rows.shape == (6, 2)
    np.testing.assert_array_equal(printed, np.column_stack([ids, rows]))
