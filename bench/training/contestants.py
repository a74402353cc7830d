"""One step of training, with AdamW, by each contestant. Each lives in a process of its own, which counts its memory."""

import functools
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import fusile
from bench.race import time_calls
from examples.train_gpt import Gpt, State, train_step

RATE = 1e-4
CHECKED_STEPS = 3
Step = Callable[[], float]


@dataclass(frozen=True)
class Task:
    gpt: Gpt
    batch: int
    device: str

    def tokens_and_targets(self) -> Any:
        return np.random.default_rng(0).integers(self.gpt.vocabulary, size=(2, self.batch, self.gpt.context))


def with_tensors(task: Task) -> Step:
    state = State.at_start(task.gpt.initial_weights(0, task.device))
    tokens, targets = (fusile.tensor(x, device=task.device) for x in task.tokens_and_targets())
    compiled = fusile.jit(train_step, static_argnums=0)

    def step() -> float:
        nonlocal state
        state, loss = compiled(task.gpt, state, tokens, targets, RATE)
        return float(loss)

    return step


def with_pytorch(backend: str | None, task: Task) -> Step:
    import torch

    from bench.training.gpt import TorchGpt
    from fusile.torch_backend import FallbackWarning

    warnings.simplefilter("error", FallbackWarning)
    module = TorchGpt(task.gpt, task.gpt.initial_weights(0, "cpu")).to(task.device)
    function = torch.compile(module, backend=backend, fullgraph=True) if backend else module
    optimizer = torch.optim.AdamW(module.parameters(), RATE, fused=True)
    tokens, targets = torch.from_numpy(task.tokens_and_targets()).to(task.device)

    def step() -> float:
        with torch.autocast(task.device, torch.bfloat16, enabled=task.gpt.dtype == "bfloat16"):
            loss = function(tokens, targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    return step


CONTESTANTS: dict[str, Callable[[Task], Step]] = {
    "tensors": with_tensors,
    "backend": functools.partial(with_pytorch, "fusile"),
    "inductor": functools.partial(with_pytorch, "inductor"),
    "eager": functools.partial(with_pytorch, None),
}


def resident_bytes(field: str) -> int:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024


@dataclass(frozen=True)
class Start:
    losses: list[float]
    first_seconds: float
    # The peak during later steps, beyond what the libraries take.
    host_bytes: int


class Trainee:
    """The state of a worker process."""

    step: Step

    @classmethod
    def start(cls, name: str, task: Task) -> Start:
        import torch._inductor.compile_fx  # noqa: F401

        before = resident_bytes("VmRSS")
        cls.step = CONTESTANTS[name](task)
        start = time.perf_counter()
        losses = [cls.step()]
        first_seconds = time.perf_counter() - start
        if task.device != "cpu":
            return Start([*losses, *(cls.step() for _ in range(CHECKED_STEPS - 1))], first_seconds, 0)
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of compiling.
        losses += [cls.step() for _ in range(CHECKED_STEPS - 1)]
        return Start(losses, first_seconds, resident_bytes("VmHWM") - before)

    @classmethod
    def take_turn(cls, seconds: float) -> float:
        return statistics.median(time_calls(cls.step, seconds, fewest=1))
