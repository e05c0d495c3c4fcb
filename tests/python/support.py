"""Replicas in threads, Python in other processes, and a connection that keeps breaking."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import varden

ROOT = Path(__file__).resolve().parents[2]
LIMIT = 300  # Seconds, for what should take a few. It only turns a hang into a failure.


def run_replicas(cluster, replicas, work, **options):
    """Returns work(client, replica) of each."""

    def run(replica):
        with cluster.connect(replica=replica, replicas=replicas, timeout=LIMIT, **options) as c:
            return work(c, replica)

    with ThreadPoolExecutor(replicas) as pool:
        return list(pool.map(run, range(replicas)))


@contextlib.contextmanager
def times_out(client, words):
    """Gives the client a short timeout for just the call that must meet it."""
    client._servers._timeout = 1
    with pytest.raises(varden.DeadlineExceededError, match=words):
        yield
    client._servers._timeout = LIMIT


def output_of(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, timeout=LIMIT, check=True, **options)
    return done.stdout.decode()


@contextlib.contextmanager
def python_process(*arguments):
    command = [sys.executable, "-u", *map(str, arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def frozen(pid):
    """For a child of this process."""
    os.kill(pid, signal.SIGSTOP)
    os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOWAIT)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


class Relay:
    """Passes loopback connections on to `address`. It can lose an answer and then hang up."""

    def __init__(self, address):
        host, port = address.split(":")
        self._server = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.is_losing_answers = False
        self._connections = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(self._server)
                self._connections += [near, far]
                for way in (near, far, False), (far, near, True):
                    threading.Thread(target=self._copy, args=way, daemon=True).start()

    def _copy(self, source, sink, is_answer):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if not (is_answer and self.is_losing_answers):
                    sink.sendall(data)

    def hang_up(self):
        connections, self._connections = self._connections, []
        for connection in connections:
            with connection, contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.is_losing_answers = False

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.hang_up()
