"""Servers on loopback, for a notebook or a test."""

from __future__ import annotations

import atexit
import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from ._client import Client
from ._errors import InvalidArgumentError, NotFoundError, UnavailableError

_HOST = "127.0.0.1"
_MOST_TASKS = 256
_START_SECONDS, _STOP_SECONDS = 60.0, 10.0


def _program() -> str:
    named = os.environ.get("VARDEN")
    found = shutil.which(named or "varden")
    if found:
        return os.path.abspath(found)
    raise NotFoundError(
        f"VARDEN is '{named}', which is not a program"
        if named
        else "There is no program 'varden' in PATH: install it, or set VARDEN to its path"
    )


def _reserve_port() -> socket.socket:
    """Bound but not listening: only a server that asks for the port by number can have it."""
    holder = socket.socket()
    holder.bind((_HOST, 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder


class _Server:
    """With --supervised, the kernel kills a server when the thread that started it ends. So each
    has a thread of its own, which lasts until the server or this process does."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self.complaint = ""
        started: Future[subprocess.Popen[bytes]] = Future()
        self._keeper = threading.Thread(
            target=self._keep, args=(command, environment, started), name="varden-ps", daemon=True
        )
        self._keeper.start()
        self.process = started.result()

    def _keep(
        self,
        command: list[str],
        environment: dict[str, str],
        started: Future[subprocess.Popen[bytes]],
    ) -> None:
        pipe = subprocess.PIPE
        try:
            # In a session of its own, a server is spared the Ctrl-C that stops a notebook's cell.
            process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True
            )
        except (OSError, ValueError) as error:
            started.set_exception(InvalidArgumentError(f"Cannot run {command[0]}: {error}"))
            return
        started.set_result(process)
        with process:
            for line in process.stdout or ():
                if line.startswith(b'{"error":'):
                    self.complaint = json.loads(line)["error"]

    def await_port(self, name: str, port: int) -> None:
        give_up = time.monotonic() + _START_SECONDS
        while time.monotonic() < give_up:
            with socket.socket() as probe:
                if probe.connect_ex((_HOST, port)) == 0:
                    return
            self._keeper.join(0.01)
            if not self._keeper.is_alive():
                status = f"it exited with status {self.process.returncode}"
                raise UnavailableError(f"Cannot start {name}: {self.complaint or status}")
        raise UnavailableError(f"After {_START_SECONDS:g} s, {name} has not opened port {port}")

    def ask_to_stop(self) -> None:
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)

    def end(self, grace: float) -> None:
        self._keeper.join(grace)
        self.process.kill()
        self.process.wait()


class LocalCluster:
    """Runs `ps` servers until `close`, the end of its `with` block, or the end of this process."""

    def __init__(
        self,
        ps: int = 1,
        *,
        seed: int = 0,
        state_dir: str | os.PathLike[str] | None = None,
        tls: str | os.PathLike[str] | None = None,
        flags: Sequence[str] = (),
    ) -> None:
        """Starts the program that $VARDEN names, or else the `varden` in PATH.

        seed: decides random initial values.
        state_dir: a folder for snapshots, from which a cluster recovers and resumes.
        tls: as for `connect`.
        flags: more arguments for `varden server`, like ["--memory-limit", "2G"].
        """
        if not 1 <= ps <= _MOST_TASKS:
            raise InvalidArgumentError(f"A local cluster has 1 to {_MOST_TASKS} servers, not {ps}")
        self._command = [_program(), "server", "--supervised", "--job=ps", f"--seed={int(seed)}"]
        self._environment = {k: v for k, v in os.environ.items() if k != "VARDEN_TLS"}
        folder = os.environ.get("VARDEN_TLS") if tls is None else tls
        self._tls = os.path.abspath(folder) if folder else ""
        holders = [_reserve_port() for _ in range(ps)]
        self._ports = [holder.getsockname()[1] for holder in holders]
        self._command += [f"--ps_hosts={','.join(self.addresses)}", *flags]
        self._command += [f"--tls={self._tls}"] if self._tls else []
        self._command += [f"--state-dir={os.path.abspath(state_dir)}"] if state_dir else []
        self._servers: list[_Server] = []
        self._holders, self._owner = holders, os.getpid()
        self._clients: weakref.WeakSet[Client] = weakref.WeakSet()
        self._is_running = True
        atexit.register(self.close)
        try:
            self._servers.extend(self._start(task) for task in range(ps))
            for task in range(ps):
                self._await(task)
        except BaseException:
            self.close()
            raise

    def _start(self, task: int) -> _Server:
        return _Server([*self._command, f"--task={task}"], self._environment)

    def _await(self, task: int) -> None:
        self._servers[task].await_port(f"ps {task}", self._ports[task])

    @property
    def addresses(self) -> list[str]:
        return [f"{_HOST}:{port}" for port in self._ports]

    @property
    def target(self) -> str:
        """For `varden.connect` in another process, and for the `varden` command."""
        return f"grpc://{self.addresses[0]}"

    @property
    def pids(self) -> list[int]:
        return [server.process.pid for server in self._servers]

    def connect(self, **options: Any) -> Client:
        """Takes the options of `varden.connect`. The client is closed with the cluster."""
        client = Client(self.target, **{"tls": self._tls, **options})
        self._clients.add(client)
        return client

    def restart(self, task: int) -> None:
        """Kills a server, as a crash would, and starts it again at the same address."""
        if not self._is_running or not 0 <= task < len(self._servers):
            raise InvalidArgumentError(f"The cluster is not running a ps {task}")
        self._servers[task].end(0)
        self._servers[task] = self._start(task)
        self._await(task)

    def close(self) -> None:
        if self._owner != os.getpid():
            return
        self._is_running = False
        atexit.unregister(self.close)
        for client in self._clients:
            client._servers.close()
        for server in self._servers:
            server.ask_to_stop()
        for server in self._servers:
            server.end(_STOP_SECONDS)
        for holder in self._holders:
            holder.close()

    def __enter__(self) -> LocalCluster:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


local_cluster = LocalCluster
