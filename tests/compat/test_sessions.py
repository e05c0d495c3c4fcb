"""The session features of both services, as a stock client and a stock master use them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from loopback import STOCK, VARDEN, Cluster
from tensorflow.core.protobuf import config_pb2

PS, WORKER = "/job:ps/task:0", "/job:worker/task:0"


@pytest.fixture(scope="module")
def mixed():
    with Cluster(ps=[VARDEN], worker=[VARDEN], stock=[STOCK]) as cluster:
        yield cluster


@pytest.fixture(params=["worker", "stock"], ids=["our-master", "stock-master"])
def target(request, mixed):
    address = mixed[request.param][0].target
    tf.Session.reset(address)
    return address


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default():
        yield


def initialized(target, variable, **config):
    with tf.Session(target, config=tf.ConfigProto(**config)) as session:
        return session.run(tf.is_variable_initialized(variable))


def test_a_session_follows_its_growing_graph(target):
    with tf.Session(target) as session, tf.device(PS):
        total = tf.constant(0)
        for i in range(1, 5):
            total += i
            assert session.run(total) == i * (i + 1) // 2


def test_callables(target):
    x = tf.placeholder(tf.float32, [], name="x")
    with tf.device(PS):
        double, square = x * 2, x * x
    options = config_pb2.CallableOptions(feed=[x.name], fetch=[square.name, double.name])
    with tf.Session(target) as session:
        call = session._make_callable_from_options(options)
        assert call(np.float32(3)) == [9, 6]
        assert call(np.float32(5)) == [25, 10]
        del call


def test_partial_runs(target):
    a, b, c = (tf.placeholder(tf.float32, []) for _ in range(3))
    with tf.device(PS):
        first = a + b
    with tf.device(WORKER):
        second = first * c
    with tf.Session(target) as session:
        handles = [session.partial_run_setup([first, second], [a, b, c]) for _ in range(2)]
        assert session.partial_run(handles[0], first, {a: 1, b: 2}) == 3
        assert session.partial_run(handles[1], first, {a: 5, b: 2}) == 7
        assert session.partial_run(handles[1], second, {c: 2}) == 14
        assert session.partial_run(handles[0], second, {c: 10}) == 30
        with pytest.raises(tf.errors.InvalidArgumentError):
            session.partial_run(handles[0], second, {c: 10})

        handle = session.partial_run_setup([first, second], [a, b, c])
        with pytest.raises(tf.errors.InvalidArgumentError, match="can't be computed"):
            session.partial_run(handle, second, {a: 1, b: 2})
        assert session.partial_run(handle, first, {a: 1, b: 2}) == 3
        with pytest.raises(tf.errors.InvalidArgumentError, match="already been fed"):
            session.partial_run(handle, second, {a: 1, c: 2})


def test_fetching_from_a_branch_that_was_not_taken_is_the_callers_error(mixed):
    with tf.device(PS):
        skipped, _ = tf.raw_ops.Switch(data=1.0, pred=tf.placeholder_with_default(True, []))
    with tf.Session(mixed["worker"][0].target) as session:
        session.run(skipped.op)
        with pytest.raises(tf.errors.InvalidArgumentError, match="was not valid"):
            session.run(skipped)


def test_reset_clears_only_the_named_container(target):
    with tf.device(PS):
        plain = tf.Variable(1, name="plain")
        with tf.container("kept"):
            kept = tf.Variable(2, name="kept")
    old = tf.Session(target)
    old.run(tf.global_variables_initializer())
    tf.Session.reset(target)
    with pytest.raises(tf.errors.AbortedError):
        old.run(kept)
    assert (initialized(target, plain), initialized(target, kept)) == (False, True)
    tf.Session.reset(target, ["kept"])
    assert not initialized(target, kept)


def test_isolated_sessions_share_nothing(target):
    with tf.device(PS):
        v = tf.Variable(1)
    with tf.Session(target, config=tf.ConfigProto(isolate_session_state=True)) as session:
        session.run(v.initializer)
        assert session.run(v) == 1
        assert not initialized(target, v)
    with tf.Session(target) as session:
        session.run(v.initializer)
    assert initialized(target, v)
    assert not initialized(target, v, isolate_session_state=True)


def test_a_cluster_def_renames_the_tasks(mixed, target):
    others = [a for [a] in mixed.addresses.values() if "grpc://" + a != target]
    spec = tf.train.ClusterSpec({"front": [target.removeprefix("grpc://")], "back": others})
    total = tf.constant(1.0)
    for device in ("/job:back/task:0", "/job:back/task:1", "/job:back/task:0", "/job:front"):
        with tf.device(device):
            total += tf.Variable(2.0)
    with tf.Session(target, config=tf.ConfigProto(cluster_def=spec.as_cluster_def())) as session:
        jobs = [tf.DeviceSpec.from_string(d.name).job for d in session.list_devices()]
        session.run(tf.global_variables_initializer())
        assert session.run(total) == 9
    assert sorted(jobs) == ["back", "back", "front"]


def test_device_filters_hide_tasks(mixed):
    with tf.device("/job:stock"):
        hidden = tf.Variable(1)
    config = tf.ConfigProto(device_filters=["/job:ps"])
    with tf.Session(mixed["worker"][0].target, config=config) as session:
        jobs = [tf.DeviceSpec.from_string(d.name).job for d in session.list_devices()]
        assert jobs == ["worker", "ps"]
        with pytest.raises(tf.errors.InvalidArgumentError, match="Cannot assign a device"):
            session.run(hidden.initializer)


def empty_queue():
    with tf.device(PS):
        queue = tf.queue.FIFOQueue(4, tf.int32, [], shared_name="tokens")
        return queue.enqueue(7), queue.dequeue()


def test_a_timeout_cancels_the_step(target):
    enqueue, dequeue = empty_queue()
    with tf.Session(target) as session:
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(dequeue, options=tf.RunOptions(timeout_in_ms=300))
        # A stock master cancels in the background, so the dead step may yet take one element.
        session.run(enqueue)
        session.run(enqueue)
        assert session.run(dequeue) == 7


def test_a_timeout_says_what_the_step_waited_for(mixed):
    _, dequeue = empty_queue()
    target = mixed["worker"][0].target
    tf.Session.reset(target)
    with tf.Session(target, config=tf.ConfigProto(operation_timeout_in_ms=2000)) as session:
        # The client's own deadline can win the race on a busy machine.
        messages = []
        while len(messages) < 5 and not any("tokens" in m for m in messages):
            with pytest.raises(tf.errors.DeadlineExceededError) as caught:
                session.run(dequeue)
            messages.append(caught.value.message)
    assert "tokens" in messages[-1] and "/job:ps/replica:0/task:0" in messages[-1]


def test_closing_a_session_cancels_its_blocked_step(target):
    _, dequeue = empty_queue()
    with tf.device(PS):
        started = tf.queue.FIFOQueue(1, tf.bool, [])
        announce, await_start = started.enqueue(True), started.dequeue()
    session = tf.Session(target)
    with ThreadPoolExecutor(1) as pool:
        blocked = pool.submit(session.run, [dequeue, announce])
        session.run(await_start)
        session.close()
        with pytest.raises(tf.errors.CancelledError):
            blocked.result(60)


def test_a_stock_task_that_fails_while_it_receives_gives_its_own_error(mixed):
    _, never = empty_queue()
    with tf.device("/job:stock/task:0"):
        waits = tf.raw_ops.Neg(x=never)
        with tf.device(WORKER):
            one = tf.placeholder_with_default(1.0, [])
        fails = tf.Variable(0.0, use_resource=False).assign_add(one)
    target = mixed["worker"][0].target
    tf.Session.reset(target)
    with tf.Session(target) as session:
        with pytest.raises(tf.errors.FailedPreconditionError, match="uninitialized"):
            session.run([waits.op, fails.op])


def test_an_endless_loop_can_be_timed_out(mixed):
    with tf.device(PS):
        endless = tf.while_loop(lambda x: x < 1, lambda x: x * 0.5, [0.5])
    with tf.Session(mixed["worker"][0].target) as session:
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(endless, options=tf.RunOptions(timeout_in_ms=200))
        with tf.device(PS):
            assert session.run(tf.constant(2) * 3) == 6


def test_large_tensors_cross_every_kind_of_edge(target):
    value = np.arange(6 << 20, dtype=np.float32)
    y = x = tf.placeholder(tf.float32)
    for device in (PS, "/job:stock", WORKER, PS):
        with tf.device(device):
            y = tf.reverse(y, [0]) + 1
    with tf.Session(target) as session:
        np.testing.assert_array_equal(session.run(y, {x: value}), value + 4)


@pytest.mark.parametrize("job", ["worker", "stock"], ids=["our-master", "stock-master"])
def test_monitored_training_recovers_from_a_ps_restart(mixed, job, tmp_path):
    target = mixed[job][0].target
    tf.Session.reset(target)
    with tf.device(tf.train.replica_device_setter(1, worker_device=f"/job:{job}/task:0")):
        weight = tf.Variable(1.0)
        train = tf.train.GradientDescentOptimizer(0.25).minimize(
            weight * weight, tf.train.get_or_create_global_step()
        )
    with tf.train.MonitoredTrainingSession(
        target, checkpoint_dir=str(tmp_path), save_checkpoint_steps=3, save_summaries_steps=None
    ) as session:
        for _ in range(4):
            session.run(train)
        assert session.run(weight) == 0.5**4
        mixed["ps"][0].kill()
        mixed["ps"][0].start()
        assert session.run(weight) == 0.5**3
        session.run(train)
        assert session.run([weight, tf.train.get_global_step()]) == [0.5**4, 4]
