"""A worker's layers: compiled, checked and timed. Only a worker process imports this."""

import contextlib
import math
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from bench.cuda.contest import ERROR_FACTOR, allow_tf32
from bench.cuda.contestants import wait_for_gpu
from bench.estimates import Profile
from bench.exports import as_list
from bench.floor import Ceilings, Cost
from bench.race import TOLERANCE, Result, reason_for
from bench.sweep.layers import Layer, Operand, draw_layer
from bench.sweep.plan import Outcome, SweepPlan
from bench.zoo.clocks import CpuClock, CudaClock
from bench.zoo.steps import Step, relative_error
from fusile.torch_backend import FallbackWarning, compile_graph, explain
from fusile.torch_backend.explanation import Explanation

TURN_SECONDS = {"cpu": 0.02, "cuda": 0.002}
# Launching a CUDA graph takes microseconds, so a short layer is captured several times over.
LEAST_REPLAY_SECONDS = 30e-6
MOST_CALLS_IN_A_REPLAY = 8
TF32_EPSILON = 2**-10
FLOAT32_ONE = 0x3F800000
FLOATS_UP_TO_256 = 8 << 23


class Sample:
    """A layer's operands, and the results that they should give."""

    def __init__(self, layer: Layer, plan: SweepPlan) -> None:
        torch.manual_seed(0)
        self._layer, self._device, self._dtype = layer, plan.device, getattr(torch, layer.dtype)
        # Which of equal elements is picked, and so gets the gradient, is open. In 16 bits many are equal.
        self._backward = plan.backward and (layer.positions_along is None or self._dtype.itemsize > 2)
        self._operands = [self._make(operand) for operand in layer.operands.values()]
        self._cotangent: Any = None
        self._expected: list[Any] = []
        self.own_errors: list[float] = []

    def step_of(self, function: Callable[..., Any], calls: int = 1) -> Step:
        def step() -> list[Any]:
            for _ in range(calls - 1):
                self._run(function, self._operands)
            return self._run(function, self._operands)

        return step

    def find_reference(self, function: Callable[..., Any]) -> None:
        """In float64 where that is quick: PyTorch's long sums in float32 have errors of their own."""
        own = self.step_of(function)()
        wide = torch.promote_types(self._dtype, torch.float32) if self._layer.flops else torch.float64
        # Contiguous: on CUDA, PyTorch 2.11 has a wrong gradient for a padded average pool with channels last.
        operands = [
            x.detach().to(wide).contiguous().requires_grad_(x.requires_grad) if x.is_floating_point() else x
            for x in self._operands
        ]
        allow_tf32(False)
        try:
            self._expected = self._comparable(self._run(function, operands))
        finally:
            allow_tf32(True)
        self.own_errors = self.errors_of(own)

    def errors_of(self, results: Sequence[Any]) -> list[float]:
        return [relative_error([x], [y]) for x, y in zip(self._comparable(results), self._expected, strict=True)]

    def limits(self) -> list[float]:
        has_tf32 = self._device == "cuda" and self._dtype == torch.float32 and self._layer.flops > 0
        least = max(TOLERANCE, ERROR_FACTOR * TF32_EPSILON if has_tf32 else torch.finfo(self._dtype).eps)
        return [max(ERROR_FACTOR * error, least) for error in self.own_errors]

    def cost(self) -> Cost:
        result_bytes = self._layer.results * self._dtype.itemsize
        moved = result_bytes * (1 + self._backward)
        for operand, x in zip(self._layer.operands.values(), self._operands, strict=True):
            moved += (min(x.nbytes, result_bytes) if operand.role == "table" else x.nbytes) + x.nbytes * x.requires_grad
        return Cost(self._layer.flops * (3 if self._backward else 1), moved)

    def _make(self, operand: Operand) -> Any:
        order = operand.order or range(len(operand.shape))
        stored = [operand.shape[axis] for axis in order]
        if operand.role == "indices":
            x = torch.randint(int(operand.scale), stored, device=self._device)
        elif operand.role == "statistics":
            x = (torch.rand(stored, device=self._device) + 0.5).to(self._dtype)
        elif self._backward and self._layer.positions_along is not None:
            # No two are equal, and they lie far enough apart for a wrong pick to show.
            count = math.prod(stored)
            bits = FLOAT32_ONE + torch.randperm(count, device=self._device) * max(FLOATS_UP_TO_256 // count, 1)
            x = bits.int().view(torch.float32).view(stored).to(self._dtype)
        else:
            x = torch.randn(stored, device=self._device).mul_(operand.scale).to(self._dtype)
        x = x.permute([order.index(axis) for axis in range(len(stored))]).detach()
        return x.requires_grad_(self._backward and operand.role in ("values", "table"))

    def _run(self, function: Callable[..., Any], operands: Sequence[Any]) -> list[Any]:
        results = as_list(function(*operands))
        if not self._backward:
            return results
        if self._cotangent is None:
            self._cotangent = torch.randn_like(results[0])
        cotangent = self._cotangent.to(results[0].dtype)
        gradients = torch.autograd.grad(results[0], [x for x in operands if x.requires_grad], cotangent)
        # A view of the cotangent is no work done. `backward` would copy it too.
        copies = [x.clone() if x.data_ptr() == cotangent.data_ptr() else x for x in gradients]
        return [x.detach() for x in (*results, *copies)]

    def _comparable(self, results: Sequence[Any]) -> list[Any]:
        """Positions stand for the elements there."""
        x, axis = self._operands[0].detach(), self._layer.positions_along or 0

        def picked(positions: Any) -> Any:
            positions = positions if positions.ndim == x.ndim else positions.unsqueeze(axis)
            return x.gather(axis, positions.clamp(0, x.shape[axis] - 1)).float()

        return [y if y.is_floating_point() else picked(y) for y in results]


class Trial:
    """It keeps no tensors, since hundreds of trials wait for their turn."""

    def __init__(self, layer: Layer) -> None:
        # Each has code of its own, under which Dynamo keeps what it compiles, unless that is from no file.
        source = f"lambda {', '.join(layer.operands)}: {layer.expression}"
        self.layer = layer
        self.eager = eval(compile(source, __file__, "eval"), {"torch": torch, "F": torch.nn.functional})
        self.compiled = torch.compile(self.eager, backend=compile_graph, fullgraph=True, dynamic=False)
        self.explanation = Explanation()
        self.compile_seconds: float | None = None

    def compile(self, sample: Sample) -> None:
        if self.compile_seconds is None:
            start = time.perf_counter()
            with explain() as explanation:
                sample.step_of(self.compiled)()
            self.explanation, self.compile_seconds = explanation, time.perf_counter() - start


class Trials:
    """A worker calls `prepare` and `start_profiler` beside the others, and the rest alone on the device."""

    def __init__(self, plan: SweepPlan) -> None:
        self._on_cuda = plan.device == "cuda"
        torch.set_num_threads(1 if self._on_cuda else plan.threads)
        torch.set_grad_enabled(plan.backward)
        allow_tf32(True)
        warnings.simplefilter("ignore", FallbackWarning)
        self._plan = plan
        self._clock = (CudaClock if self._on_cuda else CpuClock)(TURN_SECONDS[plan.device])
        self._trials: dict[str, Trial] = {}

    def ceilings(self) -> dict[str, Ceilings]:
        return self._clock.ceilings()

    def prepare(self, name: str) -> None:
        """Also has PyTorch load its kernels. `race` meets any error again, and reports it."""
        trial = self._trial(name)
        with contextlib.suppress(Exception):
            sample = Sample(trial.layer, self._plan)
            trial.compile(sample)
            sample.find_reference(trial.eager)
            del sample
        self._settle()

    def race(self, name: str, ceilings: Ceilings) -> Outcome:
        trial, result = self._trial(name), Result(name)
        self._race(trial, ceilings, result)
        self._settle()
        kernels = [kernel for report in trial.explanation.reports for kernel in report.kernels]
        return Outcome(result, [f"estimated {kernel.estimated_us:.1f} µs: {kernel.description}" for kernel in kernels])

    def start_profiler(self) -> None:
        self._clock.start_profiler()

    def profile(self, name: str) -> Profile:
        trial = self._trial(name)
        sample = Sample(trial.layer, self._plan)
        trial.compile(sample)
        return self._clock.profile(name, sample.step_of(trial.compiled))

    def _trial(self, name: str) -> Trial:
        if name not in self._trials:
            self._trials[name] = Trial(draw_layer(name, self._plan.device))
        return self._trials[name]

    def _settle(self) -> None:
        """Raises after a fault on the GPU, which ends the worker at the layer that caused it."""
        if self._on_cuda:
            wait_for_gpu()
        self._clock.rest()

    def _race(self, trial: Trial, ceilings: Ceilings, result: Result) -> None:
        def check(contestant: str, results: Sequence[Any]) -> None:
            if contestant == "fusile":
                errors = sample.errors_of(results)
                result.relative_errors["fusile"] = max(errors)
                for position, (error, limit) in enumerate(zip(errors, sample.limits(), strict=True)):
                    if error > limit:
                        result.refusals["fusile"] = f"result {position} has an error of {error:.2g}, over {limit:.2g}"

        try:
            sample = Sample(trial.layer, self._plan)
            sample.find_reference(trial.eager)
            result.relative_errors["eager"] = max(sample.own_errors)
            trial.compile(sample)
            check("fusile", sample.step_of(trial.compiled)())
        except Exception as error:  # Each library has exceptions of its own.
            result.refusals["fusile" if "eager" in result.relative_errors else "eager"] = reason_for(error)
        if result.refusals:
            return
        result.compile_seconds["fusile"] = trial.compile_seconds or 0
        result.fallbacks = list(map(str, trial.explanation.fallbacks))
        result.floor_seconds = floor = ceilings.floor_seconds(sample.cost())
        calls = min(math.ceil(LEAST_REPLAY_SECONDS / floor), MOST_CALLS_IN_A_REPLAY) if self._on_cuda else 1
        steps = {"fusile": sample.step_of(trial.compiled, calls), "eager": sample.step_of(trial.eager, calls)}
        # An error here ends the worker: a capture that fails leaves PyTorch in disorder.
        turns = self._clock.race(steps, self._plan.rounds, check)
        result.seconds = {contestant: [seconds / calls for seconds in each] for contestant, each in turns.items()}
