"""Learns ratings from users' and items' ids, with both embedding tables on parameter servers.

    python examples/pytorch_recommender.py                         (starts two servers itself)
    python examples/pytorch_recommender.py grpc://HOST:PORT 0 2 &  (or as replica 0 of 2 ...)
    python examples/pytorch_recommender.py grpc://HOST:PORT 1 2

If the servers have a --state-dir, training goes on after one of them has been restarted.
"""

import sys

import torch

import varden
import varden.torch

STEPS, BATCH, WIDTH = 150, 256, 8


class Recommender(torch.nn.Module):
    def __init__(self, client: varden.Client) -> None:
        super().__init__()
        start, rule = varden.Normal(0, 0.1), varden.Adagrad(0.2)
        users = client.table("users", WIDTH, initializer=start, optimizer=rule)
        items = client.table("items", WIDTH, initializer=start, optimizer=rule)
        self.user = varden.torch.Embedding(users)
        self.basket = varden.torch.EmbeddingBag(items, mode="mean")
        self.score = torch.nn.Linear(WIDTH, 1)

    def forward(self, users: torch.Tensor, baskets: torch.Tensor) -> torch.Tensor:
        return self.score(self.user(users) * self.basket(baskets)).squeeze(1)


def batch(number: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Depends only on its number, so a step that is repeated after a failure gets the same one."""
    generator = torch.Generator().manual_seed(number)
    users = torch.randint(200, (BATCH,), generator=generator)
    baskets = torch.randint(300, (BATCH, 3), generator=generator)
    ratings = users.sin() * baskets.cos().sum(1)
    return users << 40, baskets, ratings  # An id may be any int64.


def train(target: str, replica: int, replicas: int) -> None:
    with varden.connect(target, mode="sync", replica=replica, replicas=replicas) as client:
        model = Recommender(client)
        optimizer = varden.torch.Optimizer(client, model, varden.Adam(0.02))
        while client.step < STEPS:
            users, baskets, ratings = batch(client.step * replicas + replica)
            try:
                optimizer.zero_grad()
                loss = torch.nn.functional.mse_loss(model(users, baskets), ratings)
                loss.backward()
                optimizer.step()
                if client.step % 25 == 0 or client.step == 1:
                    print(f"step {client.step}: loss {loss.item():.4f}")
            except varden.AbortedError:
                print(f"the cluster has gone back to step {optimizer.rejoin()}")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        with varden.local_cluster(ps=2) as cluster:
            train(cluster.target, 0, 1)
    elif len(sys.argv) == 4:
        train(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    else:
        sys.exit(f"usage: {sys.argv[0]} [grpc://HOST:PORT REPLICA REPLICAS]")
