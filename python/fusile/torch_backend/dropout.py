"""Dropout as a function of one seed, so that it fuses and a backward pass can repeat it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx

import fusile
from fusile.torch_backend.own_operators import define

aten = torch.ops.aten

_SEEDS = 1 << 62


def _draw_seed(device: Any) -> Tensor:
    return torch.randint(_SEEDS, (), device=device)


def _uniform(seed: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.tensor(fusile.uniform(int(seed), shape).numpy(), device=seed.device)


# It is drawn from PyTorch's generator, so torch.manual_seed repeats a run.
SEED = define("seed(Device device) -> Tensor", _draw_seed, tags=(torch.Tag.nondeterministic_seeded,))
UNIFORM = define(
    "uniform(Tensor seed, SymInt[] shape) -> Tensor",
    _uniform,
    example=lambda seed, shape: seed.new_empty(shape, dtype=torch.float32),
)


def dropout_scale(rate: float) -> float:
    torch._check(0 <= rate <= 1, lambda: f"dropout probability has to be between 0 and 1, but got {rate}")
    return 1 / (1 - rate) if rate < 1 else 0.0


def native_dropout(x: Tensor, rate: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False or rate == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    is_kept = UNIFORM(SEED(x.device), x.shape) >= rate
    return x * is_kept * dropout_scale(rate), is_kept


def share_seeds(graph: fx.Graph) -> None:
    """Draws one seed for each device, before all else. The other draws become that plus a number of their own."""
    firsts: dict[Any, fx.Node] = {}
    for number, node in enumerate(graph.find_nodes(op="call_function", target=SEED)):
        first = firsts.setdefault(node.args[0], node)
        if first is node:
            next(other for other in graph.nodes if other.op != "placeholder").prepend(node)
            # A checkpointed block must not draw again.
            node.meta.pop("recompute", None)
        else:
            node.target, node.args = aten.add.Tensor, (first, number)
