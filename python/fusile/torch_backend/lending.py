"""Lends a training pass PyTorch's memory, so that a gradient can take the place of a saved tensor that is dead."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


class Lender:
    """The allocator of one call. `tensors` alone holds its arguments, and gets its results.

    `inputs` and `outputs` have the places in that list, by the model's positions.
    """

    def __init__(
        self,
        tensors: list[Any],
        inputs: Sequence[int],
        outputs: Sequence[int],
        make_result: Callable[[int], Tensor],
        device: Any,
    ) -> None:
        self._tensors = tensors
        self._inputs = inputs
        self._outputs = outputs
        self._make_result = make_result
        self._device = device

    def allocate_output(self, position: int) -> Tensor:
        result = self._tensors[self._outputs[position]] = self._make_result(position)
        return result

    def allocate(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, device=self._device)

    def free_input(self, position: int) -> None:
        self._tensors[self._inputs[position]] = None
