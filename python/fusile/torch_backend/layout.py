"""Strides. Fusile reads and writes row-major arrays, so a strided tensor crosses as a row-major view of itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from fusile.torch_backend.sizes import SYMBOLIC

# They cross as bytes, and can only be converted to another type.
FLOAT8_NAMES = {
    getattr(torch, name): name for name in ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
}


def typical(number: Any) -> int:
    """The value in the traced call. One that depends on data counts as large."""
    if isinstance(number, int):
        return number
    return int(number.node.hint) if number.node.has_hint() else 1 << 40


def bytes_of(example: Any) -> int:
    return math.prod(map(typical, example.shape)) * example.itemsize if isinstance(example, Tensor) else 0


@dataclass(frozen=True)
class Layout:
    """Any layout gives the right elements. That of the tensor at hand also needs no copy, unless it has gaps."""

    order: tuple[int, ...]  # The axes from the outermost in memory to the innermost.
    repeated: tuple[int, ...]  # The axes with a stride of zero, of which one element crosses.

    @staticmethod
    def of(example: Tensor) -> "Layout":
        sizes, strides = [typical(n) for n in example.shape], [typical(n) for n in example.stride()]
        long = [axis for axis, size in enumerate(sizes) if size > 1]
        repeated = tuple(axis for axis in long if statically_known_true(example.stride(axis) == 0))
        moving = [axis for axis in long if axis not in repeated]
        by_stride = iter(sorted(moving, key=lambda axis: -strides[axis]))
        return Layout(tuple(next(by_stride) if axis in moving else axis for axis in range(len(sizes))), repeated)

    @property
    def inverse(self) -> list[int]:
        return [self.order.index(axis) for axis in range(len(self.order))]

    @property
    def is_row_major(self) -> bool:
        return not self.repeated and self.order == tuple(sorted(self.order))

    def view(self, tensor: Tensor) -> Tensor:
        for axis in self.repeated:
            tensor = tensor.narrow(axis, 0, 1)
        return (tensor.view(torch.uint8) if tensor.dtype in FLOAT8_NAMES else tensor).permute(self.order)


def memory_order(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """Unlike `Layout`, it places axes of one element too: they decide whether a tensor counts as channels-last."""
    return tuple(sorted(range(len(shape)), key=lambda axis: (-strides[axis], shape[axis] <= 1)))


def strides_in_order(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    return [math.prod(shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(shape))]


def is_dense(example: Tensor, holds: Callable[[Any], bool] = guard_or_false) -> bool:
    """Whether the elements fill a block of memory, once each. By default, the answer becomes a guard."""
    step = 1
    for axis in reversed(Layout.of(example).order):
        size = example.shape[axis]
        if not statically_known_true(size == 1) and not holds(example.stride(axis) == step):
            return False
        step = step * size
    return True


def is_surely_dense(example: Tensor) -> bool:
    """From the start of its storage, and at any sizes."""
    return statically_known_true(example.storage_offset() == 0) and is_dense(example, statically_known_true)


def has_gaps(example: Tensor) -> bool:
    """In the traced call: the answer adds no guard, so only speed may depend on it."""
    axes = [(typical(size), typical(stride)) for size, stride in zip(example.shape, example.stride(), strict=True)]
    span = 1 + sum((size - 1) * stride for size, stride in axes)
    return span > math.prod(size for size, stride in axes if stride != 0)


def geometry_of(example: Tensor) -> tuple[Any, ...]:
    return example.shape, example.stride(), example.storage_offset()


def likeness(x: Any) -> tuple[Any, ...]:
    """Equal for examples, or nested arguments with examples in them, that no rule can tell apart."""
    if isinstance(x, Tensor):
        numbers = (*x.shape, *x.stride(), x.storage_offset())
        return (
            tuple(n if isinstance(n, int) else n.node.expr for n in numbers),
            x.dtype,
            x.device,
            x.is_conj(),
            x.is_neg(),
        )
    if isinstance(x, list | tuple):
        return tuple(map(likeness, x))
    return type(x), x.node.expr if isinstance(x, SYMBOLIC) else repr(x)


def allocate(shape: Sequence[int], strides: Sequence[int], offset: int, dtype: Any, device: Any) -> Tensor:
    """An updated copy of a view has that view's gaps and offset, and PyTorch rebuilds aliases of an input from them."""
    if offset == 0:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)
    span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
    return torch.empty(offset + span, dtype=dtype, device=device).as_strided(shape, strides, offset)


def have_same_strides(a: Tensor, b: Tensor) -> bool:
    pairs = zip((*a.shape, *a.stride()), (*b.shape, *b.stride()), strict=True)
    return a.dim() == b.dim() and all(statically_known_true(m == n) for m, n in pairs)
