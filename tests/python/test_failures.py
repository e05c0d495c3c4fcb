"""Broken connections, dead and frozen servers, recovery and Ctrl-C."""

import contextlib
import gc
import os
import signal
import socket
import threading
import time

import grpc
import numpy as np
import pytest
from support import LIMIT, Relay, frozen, times_out

import varden

EVERYWHERE = range(100)  # Ids of a table, with some on every server.


def test_a_push_whose_answer_was_lost_is_applied_once():
    with (
        varden.local_cluster() as cluster,
        contextlib.closing(Relay(cluster.addresses[0])) as relay,
        varden.connect(relay.address) as client,
        cluster.connect() as witness,
    ):
        counter = client.variable("n", (), np.int64)
        counter.push(1)
        relay.is_losing_answers = True
        pushes = [counter.start_push(1) for _ in range(100)]
        while witness.find("n").pull() < 1 + 64:  # The most that may be unanswered.
            time.sleep(0.01)
        assert not any(push.done() for push in pushes)
        relay.hang_up()
        assert counter.pull() == 101
        assert [push.result() for push in pushes] == [None] * 100


def test_a_dead_server_is_named(cluster):
    with cluster.connect(patience=1) as client:
        rows = client.table("t", 1).rows(EVERYWHERE)
        os.kill(cluster.pids[1], signal.SIGKILL)
        with pytest.raises(varden.UnavailableError, match=f"ps 1 at {cluster.addresses[1]}"):
            rows.pull()
    with pytest.raises(varden.UnavailableError, match=cluster.addresses[1]):
        cluster.connect(patience=1)


def test_a_frozen_server_is_named_and_may_come_back(cluster):
    with cluster.connect(patience=2) as client, cluster.connect() as hasty:
        rows = client.table("t", 1).rows(EVERYWHERE)
        same = hasty.find("t").rows(EVERYWHERE)
        rows.push(1)
        with frozen(cluster.pids[1]):
            with pytest.raises(
                varden.UnavailableError, match=f"ps 1 at {cluster.addresses[1]}.*froz"
            ):
                rows.pull()
            with times_out(hasty, f"ps 1 at {cluster.addresses[1]}"):
                same.pull()
        with frozen(cluster.pids[0]), pytest.raises(varden.UnavailableError, match="ps 0.*frozen"):
            client.names()
        assert (rows.pull() == 1).all() and (same.pull() == 1).all()


def test_a_healthy_server_may_take_longer_than_the_patience(cluster):
    with cluster.connect(replicas=2, patience=1, timeout=2, mode="sync") as client:
        with pytest.raises(varden.DeadlineExceededError, match="replica 1"):
            client.end_step()


@contextlib.contextmanager
def ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_ends_a_wait_and_gives_the_arrays_back(cluster):
    with cluster.connect(replicas=2) as client:
        values = np.ones(5_000_000, np.float32)
        variable = client.variable("w", values.shape)
        with ctrl_c():
            client.barrier()
        with frozen(cluster.pids[0]), frozen(cluster.pids[1]):
            with ctrl_c():
                variable.push(values)
            values[:] = 7
            with ctrl_c():
                variable.pull(out=values)
        assert (variable.pull() == 1).all() and (values == 7).all()


def take_snapshot(cluster):
    with grpc.insecure_channel(cluster.addresses[0], [("grpc.enable_http_proxy", 0)]) as channel:
        channel.unary_unary("/varden.v1.Coordinator/Snapshot")(b"", timeout=LIMIT)


@pytest.mark.parametrize("victim", [0, 1])
def test_after_a_restart_rejoining_gives_the_step_of_the_snapshot(tmp_path, victim):
    options = {"state_dir": tmp_path, "flags": ["--snapshot-seconds=1000"]}
    with varden.local_cluster(ps=2, **options) as cluster, cluster.connect(mode="sync") as client:
        weight = client.variable("w", value=10)
        rows = client.table("t", 1).rows(EVERYWHERE)

        def train(until):
            while client.step < until:
                client.push({weight: 1, rows: 1})
                client.end_step()

        train(3)
        take_snapshot(cluster)
        train(5)
        cluster.restart(victim)
        with pytest.raises(varden.AbortedError):
            train(8)
        assert client.rejoin() == 3
        train(8)
        assert weight.pull() == 18 and (rows.pull() == 8).all()


def test_a_cluster_that_starts_over_asks_for_given_values_again(tmp_path):
    with varden.local_cluster(state_dir=tmp_path, flags=["--snapshot-seconds=1000"]) as cluster:
        client = cluster.connect()
        weight = client.variable("w", value=10)
        weight.push(1)
        cluster.restart(0)
        with pytest.raises(varden.FailedPreconditionError, match="lost 'w'"):
            client.rejoin()
        client.variable("w", value=10)
        assert client.rejoin() == 0 and weight.pull() == 10


def test_a_server_that_has_moved_is_found(tmp_path):
    with varden.local_cluster(ps=2, state_dir=tmp_path) as cluster, cluster.connect() as client:
        rows = client.table("t", 1).rows(EVERYWHERE)
        rows.push(1)
        take_snapshot(cluster)
        os.kill(cluster.pids[1], signal.SIGKILL)
        with varden._local._reserve_port() as holder:
            cluster._command.append(f"--advertise=127.0.0.1:{holder.getsockname()[1]}")
            cluster._ports[1] = holder.getsockname()[1]
            cluster.restart(1)
            with pytest.raises(varden.AbortedError):
                rows.pull()
            client.rejoin()
            assert (rows.pull() == 1).all()


def test_a_server_that_comes_back_empty_needs_a_restore(cluster, tmp_path):
    with cluster.connect() as client, cluster.connect(accept_loss=True) as mender:
        rows = mender.table("t", 1).rows(EVERYWHERE)
        given = mender.variable("w", 2_000_000, value=5)
        rows.push(1)
        mender.save(tmp_path / "model")
        cluster.restart(1)
        with pytest.raises(varden.FailedPreconditionError):
            client.rejoin()
        mender.rejoin()
        mender.restore(tmp_path / "model")
        assert (rows.pull() == 1).all() and (given.pull() == 5).all()


def test_proxy_variables_are_ignored(shared_cluster, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for variable in "grpc_proxy", "https_proxy", "http_proxy":
            monkeypatch.setenv(variable, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        for variable in "no_proxy", "no_grpc_proxy":
            monkeypatch.delenv(variable, raising=False)
        with shared_cluster.connect(patience=5) as client:
            assert client.variable("unproxied", value=3).pull() == 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "127.0.0.1"}, "host:port"),
        ({"target": "127.0.0.1:99999"}, "host:port"),
        ({"mode": "stale"}, "stale=2"),
        ({"replica": 2, "replicas": 2}, "replica 2 of 2"),
        ({"wire": "int8"}, "int8"),
        ({"timeout": 0}, "positive"),
    ],
)
def test_a_bad_option_is_named(shared_cluster, options, words):
    with pytest.raises(varden.InvalidArgumentError, match=words):
        varden.connect(**{"target": shared_cluster.target, **options})


def test_closing_waits_for_pushes(shared_cluster, client, name):
    counter = client.variable(name)
    with shared_cluster.connect() as other:
        theirs = other.find(name)
        with pytest.raises(varden.InvalidArgumentError, match="another client's"):
            client.pull(theirs)
        for _ in range(100):
            theirs.start_push(1)
    assert counter.pull() == 100
    with pytest.raises(varden.FailedPreconditionError, match="closed"):
        theirs.pull()


@pytest.mark.parametrize("is_closed", [True, False])
def test_a_client_that_is_closed_or_dropped_leaves_no_thread(shared_cluster, name, is_closed):
    before = set(threading.enumerate())
    client = shared_cluster.connect()
    client.table(name, 1).rows(EVERYWHERE).pull()
    threads = set(threading.enumerate()) - before
    if is_closed:
        client.close()
    else:
        del client
        gc.collect()
    for thread in threads:
        thread.join(LIMIT)
    assert threads and not any(thread.is_alive() for thread in threads)
