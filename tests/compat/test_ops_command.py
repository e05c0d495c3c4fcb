"""`varden ops --check` on the files that stock TensorFlow writes."""

import subprocess

import pytest
import tensorflow.compat.v1 as tf
from loopback import BINARY


def ops(*arguments):
    return subprocess.run([BINARY, "ops", *map(str, arguments)], capture_output=True, text=True)


def write_all_forms(folder, body):
    """A graph that calls `body` inside a function, so that the library has to be searched."""
    with tf.Graph().as_default() as graph, tf.Session() as session:
        x = tf.placeholder(tf.float32, [2, 2])
        tf.function(body, autograph=False)(x)
        tf.io.write_graph(graph, str(folder), "graph.pb", as_text=False)
        tf.io.write_graph(graph, str(folder), "graph.pbtxt")
        tf.train.export_meta_graph(str(folder / "graph.meta"))
        builder = tf.saved_model.Builder(str(folder / "saved"))
        builder.add_meta_graph_and_variables(session, ["train"])
        builder.save()
    return [folder / "graph.pb", folder / "graph.meta", folder / "saved" / "saved_model.pb"]


def test_a_supported_graph_passes(tmp_path):
    for path in write_all_forms(tmp_path, lambda x: tf.nn.relu(x @ x)):
        result = ops("--check", path)
        assert (result.returncode, result.stderr) == (0, "")
        assert "has every op" in result.stdout


def test_missing_ops_are_listed_with_a_node(tmp_path):
    def body(x):
        return tf.math.real(tf.signal.fft(tf.complex(x, x, name="pair"), name="spectrum"))

    known = ops().stdout.split()
    assert known == sorted(known) and "MatMul" in known and "FFT" not in known
    for path in write_all_forms(tmp_path, body):
        result = ops("--check", path)
        assert result.returncode == 1
        assert "FFT (node spectrum)" in result.stdout.splitlines()
        listed = {line.split()[0] for line in result.stdout.splitlines()}
        assert listed == {"Complex", "FFT", "Real"} - set(known)


@pytest.mark.parametrize("keep", [0, 0.5])
def test_other_files_are_refused(tmp_path, keep):
    path = write_all_forms(tmp_path, tf.negative)[0]
    whole = path.read_bytes()
    path.write_bytes(whole[: int(len(whole) * keep)])
    for file, words in [(path, "not a GraphDef"), (tmp_path / "graph.pbtxt", "as_text=False")]:
        result = ops("--check", file)
        assert (result.returncode, result.stdout) == (1, "")
        assert f"{file}: " in result.stderr and words in result.stderr
