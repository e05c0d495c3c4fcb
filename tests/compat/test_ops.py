"""Runs every differential case. harness.py says how to write one."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import harness
import pytest
from loopback import BINARY, ROOT, VARDEN, Cluster
from trials import Experiment, Failure

CASES, COVERED_ELSEWHERE = harness.load()


@pytest.fixture(scope="module")
def cluster():
    with Cluster(worker=[VARDEN]) as running:
        yield running


@pytest.fixture
def server(cluster):
    """Started again if the case before crashed it."""
    task = cluster["worker"][0]
    if not task.alive:
        task.start()
    return task


def seeds_of(case):
    first, _, end = os.environ.get("VARDEN_SEEDS", str(case.seeds)).rpartition(":")
    return range(int(first or 0), int(end))


def failed(outcome):
    return isinstance(outcome, Failure)


def check_results(case, ours, stock):
    for a, b in harness.paired(ours, stock):
        assert a.dtype == b.dtype, f"dtype {a.dtype}, but stock has {b.dtype}"
    if case.compare:
        case.compare(ours, stock)
    else:
        harness.assert_close(ours, stock, case.tolerance)


def check_step(case, ours, stock, is_damaged):
    if failed(stock):
        if not failed(ours):
            raise AssertionError(f"varden succeeds, but stock gives {stock}")
        is_allowed = is_damaged or ours.code == stock.code or (stock.code, ours.code) in case.codes
        assert is_allowed, f"varden gives {ours}, but stock gives {stock}"
        if case.same_message and (phrase := re.search(case.same_message, stock.message)):
            assert phrase[0] in ours.message, f"varden gives {ours}, but stock says {phrase[0]!r}"
    elif failed(ours):
        assert is_damaged, f"stock succeeds, but varden gives {ours}"
    else:
        check_results(case, ours, stock)


def check_trial(case, ours, stock, is_damaged):
    """`stock` is None if the trial was kept from it, or killed it."""
    if stock is None:
        assert not any(failed(o) and o.code == "DeadlineExceeded" for o in ours), "varden hangs"
        assert is_damaged or any(map(failed, ours)), "varden accepts what stock cannot run"
        return
    for position, pair in enumerate(zip(ours, stock, strict=False)):
        try:
            check_step(case, *pair, is_damaged)
        except AssertionError as error:
            raise AssertionError(f"step {position}: {error}") from None


@contextmanager
def blaming(experiment, seed, number):
    try:
        yield
    except AssertionError as error:
        report = f"seed {seed}, {error}\n{experiment.describe(number)}"
        raise pytest.fail.Exception(report, pytrace=False) from None


def check_seed(case, seed, server, oracle):
    """Returns the ops that were part of a successful step."""
    with Experiment(case, seed) as experiment, ThreadPoolExecutor(1) as meanwhile:
        numbers = [n for n, trial in enumerate(experiment.trials) if trial.is_for_stock]
        answers = meanwhile.submit(oracle.run, case.name, seed, numbers)
        ours = []
        for number in range(len(experiment.trials)):
            with blaming(experiment, seed, number):
                ours.append(experiment.run(server.target, number))
                assert server.alive, f"varden died with status {server.process.returncode}"
        stock = answers.result()
        drawn = stock.get(0, [])
        if any(failed(o) and "No OpKernel was registered" in o.message for o in drawn):
            return set()
        for number, outcomes in enumerate(ours):
            with blaming(experiment, seed, number):
                check_trial(case, outcomes, stock.get(number), is_damaged=number > 0)
        passed = [step for step, o in zip(experiment.steps, drawn, strict=False) if not failed(o)]
        return set().union(*map(experiment.ops_in, passed))


@pytest.mark.parametrize("name", CASES)
def test_op(name, server, oracle):
    case = CASES[name]
    seeds = seeds_of(case)
    enough = len(seeds) if "VARDEN_SEEDS" in os.environ else len(seeds) // 2
    exercised = set()
    for done, seed in enumerate(seeds, 1):
        exercised |= check_seed(case, seed, server, oracle)
        if done >= enough and exercised >= set(case.ops):
            break
    assert not set(case.ops) - exercised, "these ops were in no step that succeeded"


def test_every_op_is_covered():
    listing = subprocess.run([BINARY, "ops"], check=True, capture_output=True, text=True)
    listed = set(listing.stdout.split())
    covered = {op for case in CASES.values() for op in case.ops} | set(COVERED_ELSEWHERE)
    assert "Const" in listed
    assert not listed - covered, f"no case covers {sorted(listed - covered)}"
    assert not [path for path in COVERED_ELSEWHERE.values() if not (ROOT / path).is_file()]
