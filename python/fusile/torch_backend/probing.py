"""Asks eager PyTorch what it makes of a traced call, by running the operator once on a miniature of its operands.

Fake tensors and decompositions accept types, shapes and numbers that the real kernels refuse, and often give other
strides. Which ones depends on the device and on the release, so no table could say.
"""

import functools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import no_python_dispatcher
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from fusile.torch_backend.layout import memory_order, typical
from fusile.torch_backend.sizes import SYMBOLIC

# Sizes up to this one stay as they are in a miniature.
_SMALL = 8


@dataclass(frozen=True)
class Answer:
    refusal: str | None = None
    # For each result, its axes from the outermost in memory; nothing for one that has gaps or is no new tensor.
    orders: tuple[tuple[int, ...] | None, ...] = ()


@dataclass(frozen=True)
class _Tensor:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    device: Any


@dataclass(frozen=True)
class _Count:
    """An argument that is a size or a position, and shrinks with the tensors."""

    number: int


@dataclass(frozen=True)
class _Other:
    value: Any
    kind: type  # Or 1, 1.0 and True would share an answer.


_Call = tuple[tuple[Any, ...], tuple[tuple[str, Any], ...]]  # The arguments by position, and by name.


def ask_eager(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Answer:
    """An operator's arguments all come as `keywords`. The answer is empty where no miniature can be made."""
    if not all(map(_has_miniature, tree_leaves((arguments, keywords)))):
        return Answer()
    parameters = function._schema.arguments if hasattr(function, "_schema") else ()
    scalars = {parameter.name for parameter in parameters if "int" not in str(parameter.type)}
    named = tuple((name, _describe(x, name not in scalars)) for name, x in keywords.items())
    return _ask(function, (_describe(arguments, True), named), tuple(map(torch.is_autocast_enabled, ("cpu", "cuda"))))


def _has_miniature(x: Any) -> bool:
    if isinstance(x, Tensor) and (x.layout != torch.strided or x.is_nested or x.device.type not in ("cpu", "cuda")):
        return False
    # A kernel that meets an index into an empty tensor would end the process's use of the GPU.
    if isinstance(x, Tensor) and x.is_cuda and 0 in map(typical, x.shape):
        return False
    return not (isinstance(x, (Tensor, *SYMBOLIC)) and has_free_unbacked_symbols(x))


def _describe(x: Any, is_count: bool) -> Any:
    if isinstance(x, Tensor):
        return _Tensor(tuple(map(typical, x.shape)), tuple(map(typical, x.stride())), x.dtype, x.device)
    if isinstance(x, list | tuple):
        return tuple(_describe(item, is_count) for item in x)
    value = x.node.hint if isinstance(x, SYMBOLIC) else x
    return _Count(value) if is_count and type(value) is int else _Other(value, type(value))


def _sizes_in(x: Any) -> list[int]:
    if isinstance(x, tuple):
        return [size for item in x for size in _sizes_in(item)]
    return list(x.shape) if isinstance(x, _Tensor) else [abs(x.number)] if isinstance(x, _Count) else []


@functools.lru_cache(4096)
def _ask(function: Any, call: _Call, _autocast: tuple[bool, ...]) -> Answer:
    large = sorted({size for size in _sizes_in(call) if size > _SMALL})
    answer = _run(function, call, {size: rank for rank, size in enumerate(large, _SMALL + 1)})
    # Shrinking keeps the order of sizes, but not their sums and products.
    return _run(function, call, {}) if answer.refusal and large else answer


def _run(function: Any, call: _Call, shrunk: Mapping[int, int]) -> Answer:
    # Integers are divisors in one kind of operator, and indices in the others.
    is_arithmetic = torch.Tag.pointwise in getattr(function, "tags", ()) or "floor_divide" in function.__name__

    def build(x: Any) -> Any:
        if isinstance(x, _Tensor):
            return _miniature(x, shrunk, fill=int(is_arithmetic or x.dtype.is_floating_point))
        if isinstance(x, _Count):
            return shrunk.get(abs(x.number), abs(x.number)) * (-1 if x.number < 0 else 1)
        return list(map(build, x)) if isinstance(x, tuple) else x.value

    with _disable_current_modes(), no_python_dispatcher(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            arguments, keywords = build(call[0]), {name: build(x) for name, x in call[1]}
            results = tree_leaves(function(*arguments, **keywords))
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            is_too_large = isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)
            return Answer(None if is_too_large else str(error).partition("\n")[0])
        operands = [x for x in tree_leaves((arguments, keywords)) if isinstance(x, Tensor)]
        return Answer(orders=tuple(_order_of(x, operands) for x in results))


def _miniature(x: _Tensor, shrunk: Mapping[int, int], fill: int) -> Tensor:
    """With its axes in the same order in memory, and with the same of them repeated or set apart by gaps."""
    shape, strides = [shrunk.get(size, size) for size in x.shape], [0] * len(x.shape)
    span = true_span = 1
    for axis in reversed(memory_order(x.shape, x.strides)):
        if x.strides[axis] != 0:
            strides[axis] = span if x.strides[axis] <= true_span else 2 * span
            if shape[axis] > 1:
                span, true_span = strides[axis] * shape[axis], x.strides[axis] * x.shape[axis]
    return torch.full([span], fill, dtype=x.dtype, device=x.device).as_strided(shape, strides)


def _order_of(x: Any, operands: Sequence[Tensor]) -> tuple[int, ...] | None:
    if not isinstance(x, Tensor) or x.layout != torch.strided or x.numel() == 0:
        return None
    if any(torch._C._is_alias_of(x, operand) for operand in operands):
        return None
    order = memory_order(x.shape, x.stride())
    return order if x.permute(order).is_contiguous() else None
