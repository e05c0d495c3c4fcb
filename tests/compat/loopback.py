"""Clusters of real processes on loopback ports, each job either varden or stock TensorFlow."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("VARDEN", str(ROOT / "build" / "varden"))
VARDEN, STOCK = "varden", "stock"

_STOCK_TASK = """
import tensorflow as tf
found = tf.distribute.cluster_resolver.TFConfigClusterResolver()
tf.distribute.Server(found.cluster_spec(), found.task_type, found.task_id).join()
"""
_COMMANDS = {VARDEN: [BINARY, "server"], STOCK: [sys.executable, "-c", _STOCK_TASK]}
_PATIENCE_SECONDS = 120


class Task:
    """One server. It keeps its port, so it can be killed and started again."""

    def __init__(self, kind, job, index, port, addresses):
        self.kind, self.port = kind, port
        self.name = f"/job:{job}/task:{index}"
        self.target = f"grpc://127.0.0.1:{port}"
        self.config = {"cluster": addresses, "task": {"type": job, "index": index}}
        self.process = None

    def launch(self):
        environment = dict(os.environ, TF_CONFIG=json.dumps(self.config))
        log = subprocess.DEVNULL if self.kind == STOCK else None
        self.process = subprocess.Popen(_COMMANDS[self.kind], env=environment, stderr=log)

    def await_port(self):
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            assert self.alive, f"{self.name} exited with status {self.process.returncode}"
            assert time.monotonic() < give_up, f"{self.name} never opened its port"
            time.sleep(0.02)

    def start(self):
        self.launch()
        self.await_port()

    @property
    def alive(self):
        return self.process is not None and self.process.poll() is None

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def stop(self):
        """Ends the task. Varden must exit cleanly, which is how a sanitizer's findings surface."""
        try:
            if self.process and self.kind == VARDEN:
                self.process.terminate()
                status = self.process.wait(_PATIENCE_SECONDS)
                assert status == 0, f"{self.name} exited with status {status}"
        finally:
            self.kill()


class Cluster:
    """`with Cluster(ps=[VARDEN, VARDEN], worker=[STOCK]) as c:` runs three tasks.

    `c["worker"][0].target` is a session target, and `c.addresses` is the cluster spec.
    """

    def __init__(self, **jobs):
        self.addresses, self._jobs = {}, {}
        with ExitStack() as reserved:
            for job, kinds in jobs.items():
                holders = [reserved.enter_context(socket.socket()) for _ in kinds]
                for holder in holders:
                    holder.bind(("127.0.0.1", 0))
                ports = [holder.getsockname()[1] for holder in holders]
                self.addresses[job] = [f"127.0.0.1:{port}" for port in ports]
                self._jobs[job] = [
                    Task(kind, job, i, ports[i], self.addresses) for i, kind in enumerate(kinds)
                ]

    def __getitem__(self, job):
        return self._jobs[job]

    def __enter__(self):
        tasks = [task for job in self._jobs.values() for task in job]
        with ExitStack() as started:
            for task in tasks:
                started.callback(task.stop)
                task.launch()
            for task in tasks:
                task.await_port()
            self._started = started.pop_all()
        return self

    def __exit__(self, *_):
        self._started.close()
