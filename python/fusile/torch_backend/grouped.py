"""A grouped product in any type, with its gradients.

PyTorch's own compiles only in bfloat16. For other types Transformers has an operator whose gradient reads the offsets
on the host, and so cannot be traced.
"""

import itertools
from typing import Any

import torch
from torch import Tensor

from fusile.torch_backend.own_operators import define

# By name, since it exists only once that library is imported.
OF_TRANSFORMERS = "transformers.grouped_mm_fallback"


def _multiply(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    """As `torch._grouped_mm` of a matrix: the groups divide its rows if `b` is a stack, and else the depth."""
    groups = list(itertools.starmap(slice, itertools.pairwise([0, *offs.tolist()])))
    if b.dim() == 2:
        return torch.stack([a[:, group] @ b[group] for group in groups])
    further = a.new_zeros(len(a) - groups[-1].stop, b.shape[2])
    return torch.cat([*(a[group] @ matrix for group, matrix in zip(groups, b, strict=True)), further])


def _example(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    return a.new_empty(*(offs.shape if b.dim() == 2 else ()), a.shape[0], b.shape[-1])


class _GroupedProduct(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor, weights: Tensor, offs: Tensor) -> Tensor:
        context.save_for_backward(x, weights, offs)
        return GROUPED_MM(x, weights, offs)

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weights, offs = context.saved_tensors
        is_transposed = weights.mT.is_contiguous()
        # In the layout of the weights, autograd need not copy it.
        of_weights = GROUPED_MM(cotangent.T, x, offs).mT if is_transposed else GROUPED_MM(x.T, cotangent, offs)
        return GROUPED_MM(cotangent, weights.mT, offs), of_weights, None


GROUPED_MM = define(
    "grouped_mm(Tensor a, Tensor b, Tensor offs) -> Tensor",
    _multiply,
    example=_example,
    with_gradients=_GroupedProduct.apply,
)


def whole_grouped_mm(input: Tensor, weight: Tensor, offs: Tensor) -> Tensor:
    return GROUPED_MM(input, weight, offs)
