"""Trains small models for 200 steps under autocast, and gives each compiler's distance from eager PyTorch's losses."""

import argparse
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bench.zoo import models
from fusile.torch_backend import compile_graph

STEPS = 200
BATCHES = 20
RATE = 3e-4
BACKENDS: dict[str, Any] = {"fusile": compile_graph, "inductor": "inductor"}


def experts() -> models.Case:
    sizes = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
    return models.language_loss(models.causal("qwen3_moe", 2, 256, 4, 2, 512, 4000, **sizes), 8, 128)


CASES: dict[str, Callable[[], models.Case]] = {
    "resnet": lambda: models.image_loss("resnet18", 32, 64),
    "llama": lambda: models.language_loss(models.causal("llama", 2, 256, 4, 2, 1024, 4001), 8, 128),
    "experts": experts,
}


def losses_of(case: str, device: str, backend: Any) -> Tensor:
    """The batches are the case's own, with their elements shuffled, and come round again."""
    torch.manual_seed(0)
    with torch.device(device):
        module, inputs = CASES[case]()
        batches = [[x.flatten()[torch.randperm(x.numel())].view_as(x) for x in inputs] for _ in range(BATCHES)]
    function = torch.compile(module.train(), backend=backend) if backend else module.train()
    optimizer, losses = torch.optim.AdamW(module.parameters(), RATE), []
    for step in range(STEPS):
        with torch.autocast(device, torch.bfloat16):
            loss = function(*batches[step % BATCHES])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach().float())
    return torch.stack(losses)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.training.curves", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"default: {', '.join(CASES)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="default: cpu")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"unknown cases: {', '.join(unknown)}")
    for case in arguments.cases or CASES:
        eager = losses_of(case, arguments.device, None)
        gaps = {name: (losses_of(case, arguments.device, backend) - eager).abs() for name, backend in BACKENDS.items()}
        distances = "; ".join(
            f"{name} {gap.mean():.1e} on average, {gap.max():.1e} at most" for name, gap in gaps.items()
        )
        print(f"{case}: eager falls from {eager[0]:.2f} to {eager[-1]:.2f}; {distances}", flush=True)


if __name__ == "__main__":
    main()
