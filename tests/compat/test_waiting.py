"""Ops that wait for other steps, which the differential cases cannot run."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from loopback import VARDEN, Cluster

PS = "/job:ps/task:0"


@pytest.fixture(scope="module")
def cluster():
    with Cluster(ps=[VARDEN], worker=[VARDEN]) as running:
        yield running


@pytest.fixture
def session(cluster):
    config = tf.ConfigProto(isolate_session_state=True, operation_timeout_in_ms=60_000)
    with tf.Graph().as_default(), tf.Session(cluster["worker"][0].target, config=config) as s:
        yield s


def test_queue_runners_deliver_every_example_once_per_epoch(session):
    (number,) = tf.train.slice_input_producer([tf.range(101)], num_epochs=2, capacity=4)
    with tf.device(PS):
        batch = tf.train.shuffle_batch(
            [number], 8, 6, 3, num_threads=3, allow_smaller_final_batch=True
        )
    session.run(tf.local_variables_initializer())
    coordinator = tf.train.Coordinator()
    threads = tf.train.start_queue_runners(session, coordinator)
    seen = []
    with pytest.raises(tf.errors.OutOfRangeError, match="closed and has insufficient elements"):
        for _ in range(99):
            seen += session.run(batch).tolist()
    coordinator.request_stop()
    coordinator.join(threads)
    assert sorted(seen) == sorted(2 * list(range(101)))


def test_threads_share_a_reader_that_survives_timeouts_while_waiting(session, tmp_path):
    lines = [f"{i}".encode() for i in range(60)]
    paths = [tmp_path / name for name in "abc"]
    for i, path in enumerate(paths):
        path.write_bytes(b"\n".join(lines[i::3]))
    names = tf.FIFOQueue(3, tf.string, name="names")
    _, line = tf.TextLineReader().read(names)

    def time_out(_):
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(line, options=tf.RunOptions(timeout_in_ms=300))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(time_out, range(4)))
        seen = pool.map(session.run, [line] * len(lines))
        session.run(names.enqueue_many([list(map(str, paths))]))
        assert sorted(seen) == sorted(lines)


def test_a_dequeue_that_times_out_names_the_queue_and_loses_nothing(session):
    with tf.device(PS):
        queue = tf.FIFOQueue(2, tf.int32, [()], name="tokens")
    session.run(queue.enqueue_many([[1, 2]]))
    with pytest.raises(tf.errors.DeadlineExceededError, match="3 elements from queue 'tokens'"):
        session.run(queue.dequeue_many(3), options=tf.RunOptions(timeout_in_ms=1000))
    assert session.run(queue.dequeue_many(2)).tolist() == [1, 2]


@pytest.mark.parametrize("use_resource", [True, False])
def test_concurrent_updates_are_all_applied_and_never_seen_in_part(session, use_resource):
    with tf.device(PS):
        v = tf.Variable(tf.zeros([200_000]), use_resource=use_resource)
        add = tf.group(v.assign_add(tf.ones_like(v)))
        value = tf.identity(v)
        spread = tf.reduce_max(value) - tf.reduce_min(value)
    session.run(v.initializer)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(session.run, [add, spread] * 40))
    assert results[1::2] == [0] * 40
    np.testing.assert_array_equal(session.run(v), 40)
