"""PyTorch modules whose rows live on a varden cluster, and an optimizer that runs there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from . import _rules
from ._arrays import Array
from ._client import Client
from ._errors import InvalidArgumentError
from ._parameters import Parameter, Selection

__all__ = ["Embedding", "EmbeddingBag", "Optimizer"]


def _to_numpy(tensor: torch.Tensor) -> Array:
    plain = tensor.detach().cpu()
    values: Array = (plain.float() if plain.dtype == torch.bfloat16 else plain).numpy()
    return values


class _LookUp(torch.nn.Module):
    """Pulls the rows that a batch needs, and keeps their gradients until the optimizer's step."""

    def __init__(self, table: Parameter) -> None:
        super().__init__()
        if len(table.shape) != 2 or table.dtype.kind != "f":
            raise InvalidArgumentError(f"An embedding needs a table or a float matrix, not {table}")
        self.table = table
        self.embedding_dim = table.shape[1]
        self._gradients: list[tuple[Array, Array]] = []  # Ids, and a row for each.

    def _pull(self, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """For each id the index of its row, and the distinct rows, both on the device of `ids`."""
        distinct, places = torch.unique(ids, return_inverse=True)
        keys = _to_numpy(distinct)
        rows = torch.from_numpy(self.table.rows(keys).pull()).to(ids.device)
        if torch.is_grad_enabled() and self.table.rate is not None:
            rows.requires_grad_().register_hook(
                lambda gradient: self._gradients.append((keys, _to_numpy(gradient).copy()))
            )
        return places, rows

    def extra_repr(self) -> str:
        return repr(self.table)


class Embedding(_LookUp):
    """Like torch.nn.Embedding, over a table or a matrix. One with no optimizer is frozen."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.embedding(*self._pull(input))


class EmbeddingBag(_LookUp):
    """Like torch.nn.EmbeddingBag, over a table or a matrix. One with no optimizer is frozen."""

    def __init__(
        self, table: Parameter, mode: str = "mean", *, include_last_offset: bool = False
    ) -> None:
        super().__init__(table)
        if mode not in ("sum", "mean", "max"):
            raise InvalidArgumentError(f"A bag's mode is 'sum', 'mean' or 'max', not {mode!r}")
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        places, rows = self._pull(input)
        return torch.nn.functional.embedding_bag(
            places,
            rows,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
        )


class Optimizer(torch.optim.Optimizer):
    """Trains a model on the cluster.

    Each parameter of `model` that needs a gradient becomes the variable `prefix` + its name, which
    `rule` updates. It starts from one replica's values unless it exists, and the model is then set
    to the cluster's values. The model's embeddings are updated by their tables' own optimizers.

    `param_groups` has one group for the parameters and then one for each table, so a scheduler
    changes every rate.
    """

    def __init__(
        self, client: Client, model: torch.nn.Module, rule: _rules.Optimizer, *, prefix: str = ""
    ) -> None:
        if not isinstance(model, torch.nn.Module) or not isinstance(rule, _rules.Optimizer):
            raise InvalidArgumentError(
                "An optimizer takes the model itself and a rule of varden's, as in "
                "Optimizer(client, model, varden.SGD(0.1))"
            )
        self.client = client
        self._variables = {
            client.variable(prefix + name, value=_to_numpy(tensor), optimizer=rule): tensor
            for name, tensor in model.named_parameters()
            if tensor.requires_grad
        }
        for variable, tensor in self._variables.items():
            client._catalog.spare_values[variable.name] = _to_numpy(tensor).copy()
        self._look_ups: dict[Parameter, list[_LookUp]] = {}
        for module in model.modules():
            if isinstance(module, _LookUp) and module.table.rate is not None:
                self._look_ups.setdefault(client._check_own(module.table), []).append(module)
        groups: list[dict[str, Any]] = [{"params": list(self._variables.values())}]
        groups += [{"params": [], "lr": each.rate, "table": each.name} for each in self._look_ups]
        super().__init__(groups, {"lr": rule.rate})
        self.pull()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if len(self.param_groups) > len(self._look_ups):
            raise InvalidArgumentError("To train more parameters, make a new Optimizer")
        super().add_param_group(param_group)

    def pull(self) -> None:
        """Sets the model's parameters to the cluster's values, as after `Client.restore`."""
        with torch.no_grad():
            for tensor, value in zip(self._variables.values(), self.client.pull(*self._variables)):
                tensor.copy_(torch.from_numpy(value))

    def rejoin(self) -> int:
        """After an AbortedError: drops the batch, and returns the step to go on from."""
        self.client.rejoin()
        self.zero_grad()
        self.pull()
        return self.client.step

    def zero_grad(self, set_to_none: bool = True) -> None:
        super().zero_grad(set_to_none)
        for modules in self._look_ups.values():
            for module in modules:
                module._gradients.clear()

    def _dense_gradients(self) -> dict[Selection, Array]:
        gradients: dict[Selection, Array] = {}
        for variable, tensor in self._variables.items():
            if tensor.grad is None:
                continue
            if tensor.grad.is_sparse and tensor.grad.sparse_dim() == 1:
                merged = tensor.grad.coalesce()
                gradients[variable.rows(_to_numpy(merged.indices()[0]))] = _to_numpy(
                    merged.values()
                )
            else:
                gradients[variable] = _to_numpy(tensor.grad.to_dense())
        return gradients

    def _table_gradients(self, table: Parameter) -> dict[Selection, Array]:
        """Takes them away, because `model.zero_grad()` does not know of them."""
        pieces = []
        for module in self._look_ups[table]:
            pieces += module._gradients
            module._gradients.clear()
        if not pieces:
            return {}
        ids, rows = map(np.concatenate, zip(*pieces))
        return {table.rows(ids): rows}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Pushes the gradients, ends the client's step, and pulls the parameters."""
        with torch.enable_grad():
            loss = closure() if closure else None
        gradients = [self._dense_gradients(), *map(self._table_gradients, self._look_ups)]
        for group, each in zip(self.param_groups, gradients):
            self.client.start_push(each, rate=float(group["lr"]))
        self.client.end_step()
        self.pull()
        return loss
