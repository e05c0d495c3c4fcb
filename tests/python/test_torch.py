"""varden.torch against PyTorch's own modules and optimizers."""

import copy

import pytest
import torch
import torch_replica as recommender
from support import LIMIT, python_process, run_replicas
from torch.testing import assert_close

import varden
import varden.torch


def test_two_processes_match_one_on_the_combined_batch_and_plain_pytorch(cluster):
    with (
        python_process(recommender.__file__, cluster.target) as other,
        cluster.connect(mode="sync", replicas=2, timeout=LIMIT) as client,
    ):
        two = {n: recommender.train_on(client, n, slice(0, None, 2)) for n in recommender.RULES}
        assert other.wait(LIMIT) == 0
    with varden.local_cluster() as single, single.connect(mode="sync") as client:
        for name, (rule, plain_optimizer) in recommender.RULES.items():
            table = client.table(
                name, recommender.WIDTH, initializer=recommender.START, optimizer=rule
            )
            start = torch.from_numpy(table.rows(range(recommender.IDS)).pull())
            plain = recommender.Model(
                torch.nn.EmbeddingBag.from_pretrained(start.clone(), freeze=False)
            )
            recommender.train(plain, plain_optimizer(plain.parameters()))
            one = recommender.train_on(client, name)
            assert_close(two[name], one)
            assert_close(
                two[name], [p.detach() for p in (*plain.top.parameters(), plain.bag.weight)]
            )
            assert (one[-1] - start).abs().max() > 1e-3


@pytest.mark.parametrize(
    ("rule", "plain_optimizer"),
    [
        (varden.Momentum(0.1, 0.8), lambda p: torch.optim.SGD(p, 0.1, momentum=0.8)),
        (varden.Adam(0.01, epsilon=1e-12), lambda p: torch.optim.Adam(p, 0.01, eps=1e-12)),
    ],
)
def test_dense_optimizers_match(client, name, rule, plain_optimizer):
    model = recommender.Model(torch.nn.EmbeddingBag(recommender.IDS, recommender.WIDTH))
    plain = copy.deepcopy(model)
    recommender.train(model, varden.torch.Optimizer(client, model, rule, prefix=name))
    recommender.train(plain, plain_optimizer(plain.parameters()))
    assert_close(model.state_dict(), plain.state_dict())


IDS, OFFSETS = torch.tensor([4, 1, 4, 0, 9]), torch.tensor([0, 3, 3])


@pytest.mark.parametrize(
    ("kind", "options", "arguments"),
    [
        ("Embedding", {}, [IDS.reshape(5, 1)]),
        ("EmbeddingBag", {}, [IDS.int(), OFFSETS.int()]),
        ("EmbeddingBag", {"mode": "max"}, [IDS, OFFSETS]),
        ("EmbeddingBag", {"mode": "sum"}, [IDS, OFFSETS, torch.arange(5.0)]),
        ("EmbeddingBag", {"include_last_offset": True}, [IDS, torch.tensor([0, 2, 5])]),
        ("EmbeddingBag", {}, [IDS[:0], OFFSETS[:1]]),
    ],
)
def test_look_ups_and_their_accumulated_gradients_match(client, name, kind, options, arguments):
    plain = getattr(torch.nn, kind)(10, 3, **options)
    matrix = client.variable(name, value=plain.weight.detach().numpy(), optimizer=varden.SGD(0.5))
    ours = getattr(varden.torch, kind)(matrix, **options)
    assert_close(ours(*arguments), plain(*arguments))
    for module, optimizer in [
        (ours, varden.torch.Optimizer(client, ours, varden.SGD(9))),
        (plain, torch.optim.SGD(plain.parameters(), 0.5)),
    ]:
        module(*arguments).sum().backward()
        optimizer.zero_grad()
        for _ in range(2):
            module(*arguments).square().sum().backward()
        optimizer.step()
    assert_close(torch.from_numpy(matrix.pull()), plain.weight.detach())


def test_sparse_unused_and_frozen_parameters(cluster):
    def work(client, replica):
        sparse = torch.nn.Embedding.from_pretrained(torch.zeros(3, 1), freeze=False, sparse=True)
        frozen = varden.torch.Embedding(client.table("frozen", 1))
        model = torch.nn.ModuleDict({"sparse": sparse, "frozen": frozen})
        model.rare = torch.nn.Parameter(torch.zeros(()))
        model.fixed = torch.nn.Parameter(torch.zeros(()), requires_grad=False)
        optimizer = varden.torch.Optimizer(client, model, varden.SGD(1))
        ids = torch.tensor([replica, 2])
        ((sparse(ids) + frozen(ids)).sum() + (model.rare if replica else 0)).backward()
        optimizer.step()
        assert "fixed" not in client.names() and not frozen(ids).any()
        return [*sparse.weight.flatten().tolist(), model.rare.item()]

    assert run_replicas(cluster, 2, work, mode="sync") == [[-0.5, -0.5, -1, -0.5]] * 2


def test_after_an_abort_the_model_goes_back_with_the_cluster(cluster, tmp_path):
    with cluster.connect(mode="sync") as client, cluster.connect() as other:
        model = torch.nn.Linear(1, 1)
        optimizer = varden.torch.Optimizer(client, model, varden.SGD(1))

        def closure():
            model(torch.ones(1)).backward()

        optimizer.step(closure)
        client.save(tmp_path / "model")
        saved = copy.deepcopy(model.state_dict())
        optimizer.step(closure)
        other.restore(tmp_path / "model")
        with pytest.raises(varden.AbortedError):
            optimizer.step(closure)
        assert optimizer.rejoin() == 1
        assert_close(model.state_dict(), saved, rtol=0, atol=0)
        assert model.weight.grad is None


def test_a_cluster_that_starts_over_gets_the_first_parameters_again(tmp_path):
    with varden.local_cluster(state_dir=tmp_path, flags=["--snapshot-seconds=1000"]) as cluster:
        model = torch.nn.Linear(1, 1)
        first = copy.deepcopy(model.state_dict())
        optimizer = varden.torch.Optimizer(cluster.connect(mode="sync"), model, varden.SGD(1))
        model(torch.ones(1)).backward()
        optimizer.step()
        cluster.restart(0)
        with pytest.raises(varden.AbortedError):
            optimizer.step()
        assert optimizer.rejoin() == 0
        assert_close(model.state_dict(), first, rtol=0, atol=0)


def test_a_data_loader_may_fork_but_not_use_the_client(client, name):
    bag = varden.torch.EmbeddingBag(client.table(name, 1, initializer=varden.Constant(2)))
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": LIMIT}
    loader = torch.utils.data.DataLoader(torch.arange(4).reshape(2, 2), **options)
    assert [bag(ids).item() for ids in loader] == [2, 2]

    def look_up(batch):
        with pytest.raises(varden.FailedPreconditionError) as refusal:
            bag(batch[0][None])
        return str(refusal.value)

    [message] = torch.utils.data.DataLoader([IDS], collate_fn=look_up, **options)
    assert "after a fork" in message
