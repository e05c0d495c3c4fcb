"""A small recommender, on a cluster or in plain PyTorch. As a program, one of two replicas."""

import sys

import torch

import varden
import varden.torch

IDS, WIDTH, BATCH, STEPS = 50, 4, 8, 6
START = varden.Normal(0, 0.5)
RULES = {
    "sgd": (varden.SGD(0.1), lambda p: torch.optim.SGD(p, 0.1)),
    "adagrad": (varden.Adagrad(0.1), lambda p: torch.optim.Adagrad(p, 0.1)),
}


class Model(torch.nn.Module):
    def __init__(self, bag):
        super().__init__()
        torch.manual_seed(0)
        self.bag = bag
        self.top = torch.nn.Sequential(
            torch.nn.Linear(WIDTH, 5), torch.nn.Tanh(), torch.nn.Linear(5, 1)
        )

    def forward(self, ids):
        return self.top(self.bag(ids) + self.bag(ids[:, :1]))


def train(model, optimizer, share=slice(None)):
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    for step in range(STEPS):
        ids = torch.randint(IDS, (BATCH, 3), generator=torch.Generator().manual_seed(step))[share]
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(ids), ids[:, :1] / IDS).backward()
        optimizer.step()
        schedule.step()


def train_on(client, name, share=slice(None)):
    """Returns the dense parameters and then the rows."""
    rule = RULES[name][0]
    table = client.table(name, WIDTH, initializer=START, optimizer=rule)
    model = Model(varden.torch.EmbeddingBag(table))
    train(model, varden.torch.Optimizer(client, model, rule, prefix=f"{name}/"), share)
    return [
        *(p.detach() for p in model.parameters()),
        torch.from_numpy(table.rows(range(IDS)).pull()),
    ]


if __name__ == "__main__":
    with varden.connect(sys.argv[1], mode="sync", replica=1, replicas=2) as client:
        for name in RULES:
            train_on(client, name, slice(1, None, 2))
