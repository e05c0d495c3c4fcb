"""Stock TensorFlow's in-process sessions, in a child process because bad inputs can abort it."""

import faulthandler
import os
import resource
import signal
import traceback
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection

import harness
from trials import TIMEOUT_SECONDS, Experiment


def _fork(work):
    """Runs `work` in a child that never returns into pytest."""
    pid = os.fork()
    if pid == 0:
        try:
            work()
        finally:
            os._exit(0)
    return pid


def _answer(connection):
    while True:
        name, seed, numbers = connection.recv()
        try:
            with Experiment(harness.load()[0][name], seed) as experiment:
                for number in numbers:
                    signal.alarm(2 * TIMEOUT_SECONDS)
                    connection.send(experiment.run("", number))
                    signal.alarm(0)
        except Exception:  # noqa: BLE001 - The parent raises it.
            connection.send(RuntimeError(traceback.format_exc()))
            return


def _breed(requests):
    """Forks a child for each connection received, which spares it importing TensorFlow."""
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    while True:
        with Connection(reduction.recv_handle(requests)) as connection:
            _fork(lambda: _answer(connection))


class Oracle:
    """Must be made before the process has opened a session: threads do not survive a fork."""

    def __init__(self):
        self._requests, theirs = Pipe()
        self._breeder = _fork(lambda: (self._requests.close(), _breed(theirs)))
        theirs.close()
        self._child = None

    def close(self):
        self._drop_child()
        self._requests.close()
        os.waitpid(self._breeder, 0)

    def _drop_child(self):
        if self._child:
            self._child.close()
            self._child = None

    def run(self, name, seed, numbers):
        """The outcomes of each numbered trial. Those that killed or hung stock are left out."""
        answers, pending, is_fresh = {}, list(numbers), False
        while pending:
            if not self._child:
                self._child, theirs = Pipe()
                with theirs:
                    reduction.send_handle(self._requests, theirs.fileno(), self._breeder)
                is_fresh = True
            try:
                self._child.send((name, seed, pending))
                while pending:
                    answer = self._child.recv()
                    if isinstance(answer, RuntimeError):
                        self._drop_child()
                        raise answer
                    answers[pending.pop(0)] = answer
            except (EOFError, ConnectionError):
                self._drop_child()
                # An earlier case may have corrupted the heap, so only a new child's death counts.
                if is_fresh:
                    pending.pop(0)
        return answers
