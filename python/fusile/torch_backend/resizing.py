"""Nearest-neighbour resizing that picks the pixels of eager PyTorch, whose decomposition rounds positions otherwise.

Eager has two kernels on the CPU, which differ at ties and for scales near 1 and 2: a *separable* one, and a direct one
that also serves every backward pass. CUDA's is direct, and for images leaves an axis alone that keeps its size.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from fusile.torch_backend.tangents import is_transformed

aten = torch.ops.aten


@dataclass(frozen=True)
class _Axis:
    number: int
    old: Any
    new: Any
    scale: float | None
    is_exact: bool

    def repeats(self) -> int | None:
        """How often each pixel is repeated, if every kernel does just that."""
        if self.scale is not None:
            count = int(self.scale) if self.scale % 1 == 0 else 0
        else:
            count = self.new // self.old if isinstance(self.new // self.old, int) else 0
        if count == 0 or not statically_known_true(self.new == self.old * count):
            return None
        # In float32, 41 × (1 / 41) is less than 1.
        (step,) = struct.unpack("f", struct.pack("f", 1 / count))
        return count if step * count >= 1 - 2**-25 else None

    def sources(self, x: Tensor, *, is_separable: bool) -> Tensor:
        targets = torch.arange(self.new, device=x.device)
        if self.scale is not None and x.device.type == "cpu" and not is_separable and not self.is_exact:
            for count in 1, 2:
                if abs(self.scale - count) < 1 and guard_or_false(self.new == count * self.old):
                    return targets >> (count - 1)
        real = torch.float64 if is_separable and x.dtype == torch.float64 else torch.float32
        if self.scale is None:
            step = x.new_full((), self.old, dtype=real) / x.new_full((), self.new, dtype=real)
        else:
            step = x.new_full((), 1 / self.scale, dtype=real)
        centres = targets.to(real) + 0.5 if self.is_exact else targets.to(real)
        if self.is_exact and is_separable:  # It subtracts a half in a fused multiply-add, and adds it again.
            positions = (centres.double() * step.double() - 0.5).to(real).double() + 0.5
        else:
            positions = centres * step
        return positions.float().long().clamp(max=self.old - 1)


class _Pick(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor, axis: _Axis, sources: Tensor) -> Tensor:
        context.axis = axis
        return _pick(x, axis, sources)

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        axis, shape = context.axis, list(cotangent.shape)
        shape[axis.number] = axis.old
        sources = axis.sources(cotangent, is_separable=False)
        return cotangent.new_zeros(shape).index_add(axis.number, sources, cotangent), None, None


def _pick(x: Tensor, axis: _Axis, sources: Tensor) -> Tensor:
    return aten._unsafe_index(x, [*[None] * axis.number, sources])


def _is_separable(x: Tensor, sizes: Sequence[Any]) -> bool:
    if x.device.type != "cpu":
        return False
    channels_last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.dim())
    if channels_last is not None and x.is_contiguous(memory_format=channels_last) and x.shape[1] > 3:
        return False
    return not (x.dim() == 4 and guard_or_false(sum(sizes) <= 128))


def resize_nearest(x: Tensor, sizes: Sequence[Any], scales: Sequence[float | None], exact: bool = False) -> Tensor:
    """Takes the place of the function in which all of PyTorch's decompositions for nearest resizing end."""
    sides = list(zip(x.shape[2:], sizes, scales, strict=True))
    torch._check(x.shape[1] > 0, lambda: "resizing needs at least one channel")
    for old, new, _ in sides:
        torch._check((old > 0) & (new > 0), lambda: "Input and output sizes should be greater than 0")
    if not x.is_floating_point() and x.dtype != torch.uint8:
        raise NotImplementedError(f"nearest resizing is not implemented for {x.dtype}")

    result = x
    for number, (old, new, scale) in enumerate(sides, 2):
        if x.is_cuda and x.dim() == 4 and guard_or_false(old == new):
            continue
        axis = _Axis(number, old, new, float(scale) if scale and scale > 0 else None, exact)
        if count := axis.repeats():
            apart = result.unsqueeze(number + 1)
            result = apart.expand(*apart.shape[: number + 1], count, *apart.shape[number + 2 :]).flatten(
                number, number + 1
            )
            continue
        # Asking for the kernel may add a guard, and here both agree.
        is_either = not exact and axis.scale is None and x.dtype != torch.float64
        sources = axis.sources(x, is_separable=not is_either and _is_separable(x, sizes))
        result = (_pick if is_transformed(x) else _Pick.apply)(result, axis, sources)
    return result.clone(memory_format=suggest_memory_format(x))
