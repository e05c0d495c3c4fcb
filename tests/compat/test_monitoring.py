"""Traces, events and metrics, as TensorFlow's timeline, TensorBoard and promtool read them."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
import urllib.request
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from google.protobuf.any_pb2 import Any
from google.protobuf.wrappers_pb2 import BytesValue
from loopback import BINARY, STOCK, VARDEN, Cluster
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.client import timeline

PROMTOOL = shutil.which("promtool") or Path.home() / ".cache/varden-promtool/usr/bin/promtool"
FULL = tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE)


@pytest.fixture(scope="module")
def cluster():
    with Cluster(ps=[VARDEN, STOCK], worker=[VARDEN, STOCK]) as running:
        yield running


def varden(*words):
    return subprocess.run([BINARY, *words], check=True, stdout=subprocess.PIPE).stdout


def chain():
    """Each task multiplies once. Returns the input, the result, and each device's node."""
    x = y = tf.placeholder(tf.float32, [64, 64])
    nodes = {}
    for job, task in [("ps", 0), ("ps", 1), ("worker", 0), ("worker", 1)]:
        device = f"/job:{job}/replica:0/task:{task}/device:CPU:0"
        with tf.device(device):
            y = tf.matmul(y, y, name=f"on_{job}_{task}")
        nodes[device] = y.op.name
    return x, y, nodes


def check_timeline(metadata, nodes, began):
    previous = began * 1e6
    for device, name in nodes.items():
        stats = [
            s for d in metadata.step_stats.dev_stats if d.device == device for s in d.node_stats
        ]
        (node,) = [s for s in stats if s.node_name == name]
        assert previous <= node.all_start_micros <= time.time() * 1e6
        previous = node.all_start_micros
    trace = timeline.Timeline(metadata.step_stats).generate_chrome_trace_format(show_memory=True)
    spans = [event for event in json.loads(trace)["traceEvents"] if event["ph"] == "X"]
    assert set(nodes.values()) <= {e["args"]["name"] for e in spans if "MatMul" in e["name"]}


@pytest.mark.parametrize("master", [0, 1], ids=["varden_master", "stock_master"])
def test_a_full_trace_has_every_task(cluster, master):
    with tf.Graph().as_default(), tf.Session(cluster["worker"][master].target) as session:
        x, y, nodes = chain()
        for options in [FULL, None, FULL]:
            metadata, began = tf.RunMetadata(), time.time()
            value = session.run(y, {x: np.eye(64)}, options, metadata)
            np.testing.assert_array_equal(value, np.eye(64))
            if options:
                check_timeline(metadata, nodes, began)
            else:
                assert not metadata.step_stats.dev_stats


@pytest.mark.parametrize("level", ["SOFTWARE_TRACE", "HARDWARE_TRACE"])
def test_lower_levels_are_traced(cluster, level):
    options = tf.RunOptions(trace_level=level)
    with tf.Graph().as_default(), tf.Session(cluster["worker"][0].target) as session:
        x, y, nodes = chain()
        metadata, began = tf.RunMetadata(), time.time()
        session.run(y, {x: np.eye(64)}, options, metadata)
        check_timeline(metadata, nodes, began)


def test_a_callable_is_traced(cluster):
    """TensorFlow's client drops the metadata, so this calls the master itself. Any stands in for
    each message of a text and a submessage."""
    with tf.Graph().as_default() as graph, tf.device("/job:ps/task:0"):
        target = tf.random.uniform([], name="drawn").op.name
    options = config_pb2.CallableOptions(target=[target], run_options=FULL).SerializeToString()
    address = cluster.addresses["worker"][0]
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:

        def call(method, request):
            return channel.unary_unary(f"/tensorflow.MasterService/{method}")(request)

        packed = BytesValue(value=graph.as_graph_def().SerializeToString()).SerializeToString()
        session = Any(type_url=Any.FromString(call("CreateSession", packed)).type_url)
        made = call(
            "MakeCallable", Any(type_url=session.type_url, value=options).SerializeToString()
        )
        handle = b"\x10" + made[1:] if made else b""
        answer = call("RunCallable", session.SerializeToString() + handle)
    stats = tf.RunMetadata.FromString(Any.FromString(answer).value).step_stats
    assert any(s.node_name.startswith("drawn") for d in stats.dev_stats for s in d.node_stats)


def test_a_traced_step_may_fail_time_out_or_loop_for_long(cluster):
    with tf.Graph().as_default(), tf.Session(cluster["worker"][0].target) as session:
        with tf.device("/job:ps/task:0"):
            failing = tf.check_numerics(tf.placeholder_with_default(np.nan, []), "traced")
            blocked = tf.FIFOQueue(1, tf.int32, name="empty").dequeue()
            count = tf.while_loop(lambda i: i < 30_000, lambda i: i + 1, [0])
        with pytest.raises(tf.errors.InvalidArgumentError, match="traced"):
            session.run(failing + 1, options=FULL)
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(blocked, options=tf.RunOptions(trace_level="FULL_TRACE", timeout_in_ms=500))
        metadata = tf.RunMetadata()
        assert session.run(count, options=FULL, run_metadata=metadata) == 30_000
        assert max(len(d.node_stats) for d in metadata.step_stats.dev_stats) == 100_000


def test_status_and_vars_see_past_stock_tasks(cluster):
    target = cluster["worker"][0].target
    with tf.Graph().as_default(), tf.Session(target) as session, tf.device("/job:ps/task:0"):
        step = tf.train.create_global_step()
        blank = tf.Variable(tf.zeros([2, 3]), name="blank")
        session.run([step.assign(41), tf.is_variable_initialized(blank)])
    status = json.loads(varden("status", target, "--json", "--interval=.01", "--timeout=60"))
    assert [task["health"] for task in status["tasks"]] == ["ok", "stock"] * 2
    assert status["step"] == 41
    listed = json.loads(varden("vars", target, "--json"))
    assert [(v["name"], v["shape"], v["initialized"]) for v in listed["variables"]] == [
        ("blank", [2, 3], False),
        ("global_step", [], True),
    ]
    assert len(listed["unlisted"]) == 2


def test_promtool_accepts_any_variable_name():
    names = [b'quo"te', b"back\\slash\\", b"line\nbreak\r", b"\xff", b"\xfe", b"} 1\n# TYPE x"]
    command = [BINARY, "server", "--metrics", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = server.stderr.readline() + server.stderr.readline()
            with tf.Graph().as_default(), tf.Session(re.search(r"grpc://\S+", said)[0]) as session:
                for name in names:
                    variable = tf.raw_ops.VariableV2(shape=[2], dtype=tf.float32, shared_name=name)
                    session.run(tf.assign(variable, [1, 2]))
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            page = direct.open(re.search(r"http://\S+", said)[0]).read()
        finally:
            server.terminate()
    assert server.returncode == 0
    series = {line for line in page.split(b"\n") if line.startswith(b"varden_variable_bytes{")}
    assert len(series) == len(names)
    subprocess.run([PROMTOOL, "check", "metrics"], input=page, check=True)
    unescaped = page.replace(b'\\"', b'"')
    assert subprocess.run([PROMTOOL, "check", "metrics"], input=unescaped, check=False).returncode


def curves(folder):
    events = EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload()
    return {
        tag: [(e.step, float(tf.make_ndarray(e.tensor_proto))) for e in events.Tensors(tag)]
        for tag in events.Tags()["tensors"]
    }


def test_tensorboard_shows_one_curve_through_a_failure_and_a_restart(tmp_path):
    def words(name):
        flags = ["train", "--json", "--steps=200", "--batch=8", "--snapshot-steps=75"]
        flags.append("--score-steps=100")
        return [*flags, "--state-dir", tmp_path / f"{name}-state", "--logdir", tmp_path / name]

    result = json.loads(varden(*words("calm")))
    calm = curves(tmp_path / "calm")
    assert [step for step, _ in calm["loss"]] == list(range(200))
    assert [step for step, _ in calm["test_accuracy"]] == [0, 100, 200]
    assert calm["test_accuracy"][-1][1] == pytest.approx(result["test_accuracy"])

    def await_step(run, least):
        while int(re.match(r"(?:step (\d+))?", next(run.stderr))[1] or 0) < least:
            pass

    with subprocess.Popen([BINARY, *words("rough")], stderr=subprocess.PIPE, text=True) as run:
        try:
            await_step(run, 20)
            os.kill(int((tmp_path / "rough-state/ps-1.pid").read_text()), signal.SIGKILL)
            await_step(run, 80)
        finally:
            run.terminate()
    varden(*words("rough"))
    assert curves(tmp_path / "rough")["loss"] == calm["loss"]
