"""Several replicas: sync, stale=N, async and barriers."""

import numpy as np
import pytest
from support import run_replicas, times_out

import varden


def test_a_sync_step_applies_the_mean_everywhere(cluster):
    def work(client, replica):
        weight = client.variable("w", optimizer=varden.SGD(1))
        table = client.table("t", 1, optimizer=varden.SGD(1))
        seen = []
        while client.step < 5:
            client.start_push({weight: replica + 1, table.rows([replica, 100]): 3})
            client.end_step()
            seen.append([float(weight.pull()), *table.rows([0, 1, 2, 100]).pull().ravel()])
        return seen

    expected = [[-2 * n, -n, -n, -n, -3 * n] for n in range(1, 6)]
    assert run_replicas(cluster, 3, work, mode="sync") == [expected] * 3


def test_a_second_push_in_one_step_is_refused_unless_the_first_failed(cluster):
    with cluster.connect(mode="sync") as client:
        weight = client.variable("w", 2, optimizer=varden.SGD(1))
        with pytest.raises(varden.InvalidArgumentError):
            weight.push(1, rate=-1)
        with pytest.raises(varden.FailedPreconditionError, match="step 0 already"):
            client.push({weight.rows(0): 1, weight.rows(1): 1})
        weight.push(1)
        with pytest.raises(varden.FailedPreconditionError, match="step 0 already"):
            weight.push(1)
        assert client.end_step() == 1
        assert weight.pull().tolist() == [-1, -1]


@pytest.mark.parametrize("bound", [0, 2])
def test_a_fast_replica_gets_just_n_steps_ahead_of_a_slow_one(cluster, bound):
    options = {"mode": f"stale={bound}", "replicas": 2}
    with cluster.connect(replica=0, **options) as slow:
        counts = slow.variable("counts", 2, np.int64)
        with cluster.connect(replica=1, **options) as fast:
            for slow_step in range(2):
                while fast.step < slow_step + bound:
                    fast.find("counts").push([0, 1])
                    fast.end_step()
                fast.find("counts").push([0, 1])
                with times_out(fast, "replica 0"):
                    fast.end_step()
                assert counts.pull().tolist() == [slow_step, slow_step + bound + 1]
                counts.push([1, 0])
                slow.end_step()
                assert fast.end_step() == slow_step + bound + 1


def test_async_loses_no_increment(cluster):
    def work(client, replica):
        counter, table = client.variable("n", 3, np.int64), client.table("t", 1)
        rows = table.rows(range(10))
        for i in range(100):
            (client.start_push if i % 4 else client.push)({counter: 1, rows: 1})
        client.barrier()
        return [set(values.flat) for values in client.pull(counter, rows)]

    assert run_replicas(cluster, 4, work) == [[{400}, {400}]] * 4


def test_of_several_given_values_one_is_taken_whole(cluster):
    def work(client, replica):
        return set(np.unique(client.variable("w", (2_000_000,), value=replica + 1).pull()))

    first, *others = run_replicas(cluster, 3, work)
    assert len(first) == 1 and first <= {1, 2, 3} and others == [first] * 2


def test_a_barrier_says_whom_it_waits_for_and_can_be_resumed(cluster, caplog, monkeypatch):
    monkeypatch.setattr(varden._waiting, "_FIRST_REPORT", 0.8)
    with cluster.connect(replicas=2) as early:
        with times_out(early, "party 1 of 2 at barrier 'epoch'"):
            early.barrier("epoch")
        assert "still waiting for party 1 of 2" in caplog.text
        with cluster.connect(replica=1, replicas=2) as late:
            late.barrier("epoch")
        early.barrier("epoch")


def test_a_restore_sends_other_replicas_back_to_its_step(cluster, tmp_path):
    with cluster.connect(mode="sync") as trainer, cluster.connect() as other:
        weight = trainer.variable("w")
        for step in range(4):
            if step == 2:
                trainer.save(tmp_path / "model")
            weight.push(1)
            trainer.end_step()
        other.restore(tmp_path / "model")
        with pytest.raises(varden.AbortedError):
            weight.push(1)
            trainer.end_step()
        assert trainer.rejoin() == 2
        assert weight.pull() == 2
