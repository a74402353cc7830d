"""How each device times a step, counts its memory and lists its kernels. Only a worker process imports this."""

import contextlib
import ctypes
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from bench.cuda.contest import TURN_SECONDS
from bench.cuda.contestants import Replayable, device_seconds, time_kernels_of, wait_for_gpu
from bench.cuda.plan import MATMUL_SIDE
from bench.cuda.profile import profile, start_profiler
from bench.estimates import Profile, profile_of_reports
from bench.floor import Ceilings, measure_ceilings
from bench.race import TURN_SECONDS as CPU_TURN_SECONDS
from bench.race import in_turn, take_turns
from bench.training.contestants import resident_bytes
from bench.zoo.steps import Step
from fusile import Error
from fusile.torch_backend import explain

FLOAT_TYPES = ("bfloat16", "float16", "float32", "float64")

# It takes a contestant's name and results.
Check = Callable[[str, Sequence[Any]], None]


class CpuClock:
    def __init__(self, turn_seconds: float = CPU_TURN_SECONDS) -> None:
        self._turn_seconds = turn_seconds

    def ceilings(self) -> dict[str, Ceilings]:
        """By type. Those of 16 bits are computed in float32."""
        single = measure_ceilings(torch.get_num_threads())
        double = Ceilings(single.flops_per_second / 2, single.bytes_per_second)
        return dict.fromkeys(FLOAT_TYPES, single) | {"float64": double}

    def rest(self) -> None:
        ctypes.CDLL(None).malloc_trim(0)

    def peak_bytes(self, step: Step) -> int:
        self.rest()
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
        before = resident_bytes("VmRSS")
        step()
        return resident_bytes("VmHWM") - before

    def race(self, steps: Mapping[str, Step], rounds: int, check: Check) -> dict[str, list[float]]:
        seconds = take_turns(steps, rounds, self._turn_seconds)
        for name, step in steps.items():
            check(name, step())
        return seconds

    def start_profiler(self) -> None:
        pass

    def profile(self, title: str, step: Step) -> Profile:
        with explain(profile=True) as explanation:
            step()
        return profile_of_reports(title, explanation.reports)


def waits_for_gpu(step: Step) -> bool:
    """Such a step cannot be captured, and a capture that fails leaves PyTorch in disorder."""
    # Not its warnings: those of an operator that is called through `torch.ops` never reach Python.
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    except RuntimeError as error:
        if "called a synchronizing" not in str(error):
            raise
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


class CudaClock:
    def __init__(self, turn_seconds: float = TURN_SECONDS) -> None:
        self._turn_seconds = turn_seconds
        # The default stream cannot be captured, and autograd ties a parameter to the stream that first used it.
        self._stream = torch.cuda.Stream()
        torch.cuda.set_stream(self._stream)

    def ceilings(self) -> dict[str, Ceilings]:
        """By type: the rates of a large product in cuBLAS, and of a copy well beyond the L2 cache."""
        halves = torch.empty(2, 2**27, device="cuda")
        bandwidth = halves.nbytes / device_seconds(lambda: halves[0].copy_(halves[1]), 5)
        ceilings = {}
        for name in FLOAT_TYPES:
            x = torch.randn(MATMUL_SIDE, MATMUL_SIDE, dtype=getattr(torch, name), device="cuda")
            seconds = device_seconds(functools.partial(torch.mm, x, x), 5)
            ceilings[name] = Ceilings(2 * MATMUL_SIDE**3 / seconds, bandwidth)
        return ceilings

    def rest(self) -> None:
        torch.cuda.empty_cache()

    def peak_bytes(self, step: Step) -> int:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        wait_for_gpu()
        return int(torch.cuda.max_memory_allocated() - before)

    def race(self, steps: Mapping[str, Step], rounds: int, check: Check) -> dict[str, list[float]]:
        graphs = {name: self._captured(step) for name, step in steps.items()}
        turns = {}
        for name, graph in graphs.items():
            works = [steps[name], *([graph.graph.replay] if graph else [])]
            each, work = min(((device_seconds(work, 2), work) for work in works), key=lambda trial: trial[0])
            turns[name] = (work, math.ceil(self._turn_seconds / each))
        seconds: dict[str, list[float]] = {}
        for name in in_turn(list(steps), rounds):
            seconds.setdefault(name, []).append(device_seconds(*turns[name]))
        # A race between kernels may show only now that they have the GPU to themselves.
        for name, graph in graphs.items():
            check(name, graph.outputs() if graph else steps[name]())
        return seconds

    def start_profiler(self) -> None:
        start_profiler()

    def profile(self, title: str, step: Step) -> Profile:
        graph = self._captured(step)
        return profile(title, graph.graph.replay if graph else step, time_kernels_of(step))

    def _captured(self, step: Step) -> Replayable | None:
        if not waits_for_gpu(step):
            # Fusile refuses a capture in which it would have to wait.
            with contextlib.suppress(Error):
                return Replayable(step, (), stream=self._stream)
        return None
