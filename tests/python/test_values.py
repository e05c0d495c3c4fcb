"""What one client pulls after it has declared and pushed."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import varden

SPLIT = (300_000, 5)  # Large enough to be cut into parts.


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (3,), (2, 3, 4), SPLIT])
def test_a_push_adds_to_what_was_given(client, name, shape):
    start = noise(*shape)
    variable = client.variable(name, value=start)
    assert (variable.name, variable.shape, variable.dtype) == (name, shape, np.float32)
    variable.push(np.asfortranarray(start, np.float64).reshape(shape))
    assert_array_equal(variable.pull(), 2 * start)
    variable.assign(7)
    out = np.zeros(shape, np.float32)
    assert variable.pull(out=out) is out
    assert_array_equal(out, np.full(shape, 7))


@pytest.mark.parametrize("dtype", "f2 f8 i1 i2 i4 i8 u1 u2 u4 u8 >i4".split())
def test_each_type_keeps_its_values(client, name, dtype):
    variable = client.variable(name, value=np.array([1, 2, 100], dtype))
    variable.push([1, 1, 1])
    variable.rows([0, 0]).push([3, 4])
    assert variable.pull().dtype.name == np.dtype(dtype).name
    assert variable.pull().tolist() == [9, 3, 101]


def test_bools_and_bfloat16(client, name):
    flags = client.variable(name, 2, bool)
    flags.assign([True, False])
    assert flags.pull().tolist() == [True, False]
    with pytest.raises(varden.InvalidArgumentError, match="bools"):
        flags.push([True, True])
    short = client.variable(name + "b", dtype="bfloat16", value=[1.001, -3])
    short.push(1)
    assert short.pull().tolist() == [2, -2]


def test_python_and_a_graph_in_c_see_the_same_initial_values():
    program = Path(os.environ["VARDEN"]).parent / "tests" / "initial_values"
    from_c = subprocess.run([program], stdout=subprocess.PIPE, check=True).stdout
    with varden.local_cluster(ps=2, seed=42) as cluster, cluster.connect() as client:
        values = client.pull(
            client.variable("uniform", (3, 5), initializer=varden.Uniform(-1, 2)),
            client.variable("normal", SPLIT, initializer=varden.Normal(1, 0.5)),
            client.variable("truncated", (3, 5), initializer=varden.TruncatedNormal(0, 2)),
            client.variable("glorot", (3, 5), initializer=varden.Glorot()),
            client.variable("he", (3, 5), initializer=varden.He()),
            client.table("table", 5, initializer=varden.Normal()).rows([7, -1, 2**63 - 1, 0]),
        )
    assert_array_equal(np.concatenate(values).ravel(), np.frombuffer(from_c, np.float32))
    assert all(each.std() > 0.1 for each in values)


def test_a_declaration_is_idempotent_and_a_conflict_shows_both(client, name):
    first = client.variable(name, value=[1, 2], optimizer=varden.SGD(0.5))
    assert client.variable(name, value=[8, 9], optimizer=varden.SGD(0.5)) is first
    assert client.find(name) is first and name in client.names()
    assert first.pull().tolist() == [1, 2]
    with pytest.raises(varden.FailedPreconditionError) as conflict:
        client.variable(name, value=[1, 2], optimizer=varden.SGD(0.25))
    assert "rate=0.5" in str(conflict.value) and "rate=0.25" in str(conflict.value)
    with pytest.raises(varden.NotFoundError, match="absent"):
        client.find("absent")


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (varden.SGD(0.5), -2),
        (varden.Momentum(0.5, momentum=0.25), -2.25),
        (varden.Adagrad(0.5, initial_accumulator=5, epsilon=1), -1 / 4 - 1 / (13**0.5 + 1)),
        (varden.Adam(0.5, beta1=0.5, beta2=0.75, epsilon=1), -1 / 4 - 7**0.5 / (2 * 7**0.5 + 4)),
        (varden.FTRL(0.5, 5, l1=1, l2=2), (1 - 4 - (13**0.5 - 3) / 5) / (2 * 13**0.5 + 4)),
    ],
)
def test_each_optimizer_after_two_gradients_of_2(client, name, optimizer, expected):
    variable = client.variable(name, 1, optimizer=optimizer)
    row = client.table(name + "t", 1, optimizer=optimizer).rows(5)
    for _ in range(2):
        client.push({variable: [2], row: [2]})
    assert_allclose(client.pull(variable, row), [[expected]] * 2, rtol=1e-5)


def test_a_push_can_bring_its_own_rate(client, name):
    variable = client.variable(name, optimizer=varden.SGD(1))
    variable.push(1, rate=0.25)
    variable.push(1, rate=0)
    assert variable.pull() == -0.25


@pytest.mark.parametrize("is_table", [False, True])
def test_rows_that_repeat_are_summed_in_order(client, name, is_table):
    rng = np.random.default_rng(1)
    keys = rng.integers(-(2**63), 2**63, 500) if is_table else rng.permutation(SPLIT[0])[:500]
    parameter = client.table(name, 5) if is_table else client.variable(name, SPLIT)
    picks = rng.zipf(1.3, (40, 50)) % 500
    gradient, expected = noise(40, 50, 5), np.zeros((500, 5), np.float32)
    np.add.at(expected, picks, gradient)
    rows = parameter.rows(keys[picks])
    rows.push(gradient)
    assert_array_equal(rows.pull(), expected[picks])
    assert_array_equal(parameter.rows(keys).pull(), expected)
    parameter.rows([]).push(np.empty((0, 5)))
    assert parameter.rows([]).pull().shape == (0, 5)


def test_of_a_row_that_is_assigned_twice_the_last_counts(client, name):
    variable = client.variable(name, 3)
    variable.rows([2, 0, 2]).assign([1, 2, 3])
    assert variable.pull().tolist() == [2, 0, 3]


def test_a_hash_is_an_id(client, name):
    table = client.table(name, 1)
    table.rows(np.array([2**64 - 1], np.uint64)).push([[4]])
    assert table.rows(-1).pull().tolist() == [4]


def test_bags(client, name):
    table = client.table(name, 1)
    table.rows([1, 2, 3]).push([[1], [10], [100]])
    ids, offsets = [1, 2, 2, 3], [0, 3, 3]
    assert table.bags(ids, offsets).pull().tolist() == [[21], [0], [100]]
    assert table.bags([[1, 3], [2, 2]], mean=True).pull().tolist() == [[50.5], [10]]
    table.bags(ids, offsets, mean=True).push([[3], [50], [5]])
    assert table.rows([1, 2, 3]).pull().tolist() == [[2], [12], [105]]


def test_a_table_admits_and_evicts(client, name):
    row = client.table(name, 1, admit_after=2).rows(9)
    row.push(1)
    assert row.pull() == 0
    row.push(1)
    assert row.pull() == 1
    for option in {"capacity": 2}, {"max_age": 2}:
        table = client.table(f"{name}{option}", 1, shards=1, **option)
        for key in range(6):
            table.rows(key).push(1)
        assert table.rows([0, 5]).pull().tolist() == [[0], [1]]


@pytest.mark.parametrize(("wire", "step"), [("float16", 2**-10), ("bfloat16", 2**-7)])
def test_narrow_values_round_to_even_both_ways(shared_cluster, client, name, wire, step):
    given = np.resize(np.float32([1 + step / 2, 1 + 3 * step / 2, -np.inf, np.nan, 3]), SPLIT)
    given.view(np.uint32)[0, 3] = 0x7FFFFFFF  # A NaN that rounding would carry over.
    rounded = np.resize(np.float32([1, 1 + 2 * step, -np.inf, np.nan, 3]), SPLIT)
    with shared_cluster.connect(wire=wire) as narrow:
        variable = narrow.variable(name, value=given)
        assert_array_equal(client.find(name).pull(), given)
        assert_array_equal(variable.pull(), rounded)
        assert_array_equal(variable.rows([9, 0]).pull(), rounded[:2])
        variable.assign(0)
        variable.push(given)
        assert_array_equal(client.find(name).pull(), rounded)


def test_transfers_take_effect_in_the_order_in_which_they_start(client, name):
    counter, one, pulls = client.variable(name, 1, np.int64), np.zeros(1, np.int64), []
    for _ in range(200):
        one[0] = 1
        counter.start_push(one)
        one[0] = 1000
        pulls.append(counter.start_pull())
    assert [int(pull.result()[0]) for pull in reversed(pulls)] == list(range(200, 0, -1))
    assert all(pull.done() for pull in pulls)
    assert client.start_pull(counter, counter).result() == [200, 200]


def test_the_failure_of_a_push_that_nobody_waits_for_is_raised_once(client, name):
    client.variable(name, optimizer=varden.SGD(1)).start_push(1, rate=-1)
    with pytest.raises(varden.InvalidArgumentError, match="rate"):
        client.barrier()
    client.barrier()


def test_a_checkpoint_moves_to_another_number_of_servers(tmp_path):
    def declare(client):
        rule = varden.Adam(0.1)
        dense = client.variable("dense", SPLIT, optimizer=rule)
        return {
            dense: noise(*SPLIT),
            client.table("t", 2, optimizer=rule).rows([3, -8]): noise(2, 2),
        }

    with varden.local_cluster(ps=2) as cluster, cluster.connect(mode="sync") as client:
        gradients = declare(client)
        client.push(gradients)
        client.end_step()
        client.save(tmp_path / "model")
        client.push(gradients)
        client.end_step()
        expected = client.pull(*gradients)
    with varden.local_cluster(ps=3) as cluster, cluster.connect(mode="sync") as client:
        gradients = declare(client)
        with pytest.raises(varden.NotFoundError, match="absent"):
            client.restore(tmp_path / "absent")
        assert client.restore(tmp_path / "model") == 1
        client.push(gradients)
        client.end_step()
        for found, value in zip(client.pull(*gradients), expected):
            assert_array_equal(found, value)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda c, v, t: v.push(np.ones((2, 3))), r"shape \(2, 3\), not \(3, 2\)"),
        (lambda c, v, t: v.push(0.5), "float64, not int8"),
        (lambda c, v, t: v.push(300), "do not fit in int8"),
        (lambda c, v, t: v.pull(out=np.empty((3, 2))), "`out`"),
        (lambda c, v, t: v.rows([3]), "Row 3 is out of range"),
        (lambda c, v, t: v.rows([0, -1]), "Row -1 is out of range"),
        (lambda c, v, t: v.bags([[0]]), "need floats"),
        (lambda c, v, t: t.pull(), "is a table"),
        (lambda c, v, t: t.rows([1.5]), "integers, not float64"),
        (lambda c, v, t: t.rows([1]).assign(0), "cannot be assigned"),
        (lambda c, v, t: t.bags([1, 2]), "matrix of ids"),
        (lambda c, v, t: t.bags([1, 2], [0, 3]), "offsets"),
        (lambda c, v, t: t.bags([1, 2], [1]), "offsets"),
        (lambda c, v, t: c.pull([v, t]), "not a list"),
        (lambda c, v, t: c.variable("a\0b"), "NUL"),
        (lambda c, v, t: c.variable("x", -1), "'x'"),
        (lambda c, v, t: c.variable("x", 2**64 + 1), "64 bits"),
        (lambda c, v, t: c.variable("x", 1, complex), "complex128"),
        (lambda c, v, t: c.variable("x", initializer=np.ones(2)), "value=ARRAY"),
        (lambda c, v, t: c.variable("x", value=1, initializer=varden.He()), "not both"),
        (lambda c, v, t: c.variable("x", optimizer=varden.SGD), "varden.SGD"),
        (lambda c, v, t: c.table("x", 1, optimizer=varden.Adam(1, beta1=1)), "beta1"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(client, mistake, words):
    variable, table = client.variable("bytes", (3, 2), np.int8), client.table("rows", 2)
    with pytest.raises(varden.InvalidArgumentError, match=words):
        mistake(client, variable, table)
    assert not variable.pull().any() and "x" not in client.names()


@pytest.mark.skipif("VARDEN_LARGE" not in os.environ, reason="takes 8 GB: set VARDEN_LARGE=1")
def test_a_value_over_2_gib():
    values = np.arange(600_000_000, dtype=np.int32)
    with varden.local_cluster() as cluster, cluster.connect() as client:
        variable = client.variable("large", value=values)
        variable.push(values)
        assert variable.rows(599_999_999).pull() == 2 * 599_999_999
        values *= 2
        assert np.array_equal(variable.pull(), values)
