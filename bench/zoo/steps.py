"""One step of a case, and how far its results are from the reference. Only a worker process imports this."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from bench.cuda.contest import ERROR_FACTOR, allow_tf32, widen, with_channels_last
from bench.race import TOLERANCE
from bench.zoo.drawn import build

# It returns the module's result, followed in training by the gradients.
Step = Callable[[], list[Any]]

# A loss is one number, whose error in PyTorch can be near zero by chance. A quarter of a rounding of bfloat16.
LEAST_LIMIT_ON_CUDA = 2**-11
# Another order of sums rounds at every layer, and not only the weights.
SENSITIVITY_FACTOR = 4


def relative_error(tensors: Sequence[Any], expected: Sequence[Any]) -> float:
    """Of all as one vector: a gradient that should vanish, such as that of a key's bias, is nothing but noise."""
    pairs = list(zip(tensors, expected, strict=True))
    if any(tensor.shape != reference.shape for tensor, reference in pairs):
        return math.inf
    differences = torch.stack([(tensor.float() - reference).norm() for tensor, reference in pairs])
    error = float(differences.norm() / torch.stack([reference.norm() for reference in expected]).norm())
    return math.inf if math.isnan(error) else error


class Subject:
    """A case's module and inputs, as every contestant gets them."""

    def __init__(self, name: str, device: str) -> None:
        self._on_cuda = device == "cuda"
        with torch.device(device):
            module, inputs = build(name, self._on_cuda)
        if self._on_cuda and not module.training:
            module, inputs = module.bfloat16(), tuple(x.bfloat16() if x.is_floating_point() else x for x in inputs)
        self.module, self._inputs = with_channels_last(module, inputs)
        # A module may cache what it computes from its weights, so the reference has a twin with the same tensors.
        tensors = [*self.module.parameters(), *self.module.buffers()]
        self._twin = copy.deepcopy(self.module, {id(x): x for x in tensors})
        self._expected: list[Any] = []
        self.own_errors: list[float] = []
        self.limits: list[float] = []

    def step_of(self, function: Callable[..., Any]) -> Step:
        parameters = list(self.module.parameters())
        return lambda: self._run(lambda: function(*self._inputs), parameters, autocast=self._on_cuda)

    def find_reference(self) -> None:
        allow_tf32(False)
        self._expected = self._in_float32(widen)
        allow_tf32(True)
        if self._on_cuda:
            self.own_errors = self.errors_of(self.step_of(self.module)())
            self.limits = [max(ERROR_FACTOR * error, LEAST_LIMIT_ON_CUDA) for error in self.own_errors]
        else:
            self.own_errors = self.errors_of(self._in_float32(lambda x: x * (1 + 2**-23 * torch.randn_like(x))))
            self.limits = [max(SENSITIVITY_FACTOR * error, TOLERANCE) for error in self.own_errors]

    def errors_of(self, results: Sequence[Any]) -> list[float]:
        """Of the module's result, and in training of the gradients."""
        parts = [slice(1), slice(1, None)] if self.module.training else [slice(1)]
        return [relative_error(results[part], self._expected[part]) for part in parts]

    def _in_float32(self, convert: Callable[[Any], Any]) -> list[Any]:
        weights = {
            name: convert(x.detach()).requires_grad_(x.requires_grad) for name, x in self.module.named_parameters()
        }
        state = weights | {name: widen(x) for name, x in self.module.named_buffers()}
        inputs = tuple(map(widen, self._inputs))
        return self._run(lambda: torch.func.functional_call(self._twin, state, inputs), list(weights.values()), False)

    def _run(self, forward: Callable[[], Any], parameters: Sequence[Any], autocast: bool) -> list[Any]:
        if not self.module.training:
            with torch.no_grad():
                return [forward()]
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            loss = forward()
        gradients = torch.autograd.grad(loss, [x for x in parameters if x.requires_grad], materialize_grads=True)
        return [loss.detach(), *gradients]
