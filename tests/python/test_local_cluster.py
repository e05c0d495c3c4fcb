"""Local servers last as long as they are wanted, and no longer."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import LIMIT, python_process

import varden

OWNER = """
import signal, varden
signal.signal(signal.SIGINT, signal.default_int_handler)
cluster = varden.local_cluster(ps=2)
cluster.connect().variable("w").push(1)
print(*cluster.pids)
input()
"""


def test_servers_end_with_the_block():
    with varden.local_cluster(ps=2) as cluster:
        os.kill(cluster.pids[1], signal.SIGSTOP)
    for pid in cluster.pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def has_ended(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_servers_end_with_their_owner(ending):
    with python_process("-c", OWNER) as owner:
        pids = [int(pid) for pid in owner.stdout.readline().split()]
        assert len(pids) == 2 and not any(map(has_ended, pids))
        os.kill(pids[0], signal.SIGSTOP)
        owner.send_signal(ending)
        owner.wait(LIMIT)
    for _ in range(LIMIT * 100):
        if all(map(has_ended, pids)):
            return
        time.sleep(0.01)
    pytest.fail("a server has outlived its owner")


def test_servers_outlast_the_thread_that_started_them():
    with ThreadPoolExecutor() as pool:
        cluster = pool.submit(varden.local_cluster).result()
    with cluster, cluster.connect(patience=5) as client:
        assert client.variable("w", value=3).pull() == 3


def test_a_server_that_cannot_start_says_why():
    with pytest.raises(varden.UnavailableError, match="ps 0: --memory-limit takes a size"):
        varden.local_cluster(ps=2, flags=["--memory-limit=plenty"])


def test_the_program_is_in_varden_or_else_in_path(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", os.path.dirname(os.environ["VARDEN"]))
    monkeypatch.setenv("VARDEN", str(tmp_path / "absent"))
    with pytest.raises(varden.NotFoundError, match="absent"):
        varden.local_cluster()
    monkeypatch.delenv("VARDEN")
    varden.local_cluster().close()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(varden.NotFoundError, match="PATH"):
        varden.local_cluster()
