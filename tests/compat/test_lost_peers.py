"""A stock TensorFlow task is watched like a varden one."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow.compat.v1 as tf
from loopback import STOCK, VARDEN, Cluster

PAST_THE_PEER_TIMEOUT = 7


def test_a_stock_task_may_be_slow_but_not_frozen():
    with Cluster(ps=[STOCK], worker=[VARDEN]) as cluster, tf.Graph().as_default():
        (ps,) = cluster["ps"]
        with tf.device(ps.name):
            queue = tf.FIFOQueue(2, tf.int32, [()])
            put, take = queue.enqueue(5), queue.dequeue()
        with tf.Session(cluster["worker"][0].target) as session, ThreadPoolExecutor() as pool:
            taken = pool.submit(session.run, take)
            time.sleep(PAST_THE_PEER_TIMEOUT)
            session.run(put)
            assert taken.result() == 5

            ps.process.send_signal(signal.SIGSTOP)
            with pytest.raises(tf.errors.UnavailableError, match=f"task:0 at 127.0.0.1:{ps.port}"):
                session.run(take)
            ps.process.send_signal(signal.SIGCONT)
            session.run(put)
