"""What a rule works with, and the table of rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from fusile import GraphBuilder, Size, Value, ops
from fusile.torch_backend.sizes import Sizes

aten = torch.ops.aten
prims = torch.ops.prims

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPE_NAMES = {getattr(torch, name): name for name in ("bool", *_INTEGERS, *_FLOATS, "complex64", "complex128")}

# A rule returns a Value, or as many of the operator's results as it computes. They are cast to the types that PyTorch
# gives them, so a rule may leave them wide.
Rule = TypeVar("Rule", bound=Callable[..., Value | Sequence[Value]])
RULES: dict[Any, Callable[..., Any]] = {}


class Unsupported(Exception):
    """Raised by a rule, with the reason, to leave a node to PyTorch."""


def rule(*operators: Any) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for operator in operators:
            RULES[operator] = function
        return function

    return register


def cast(x: Value, dtype: torch.dtype) -> Value:
    return ops.cast(x, DTYPE_NAMES[dtype])


def widened(dtype: torch.dtype) -> torch.dtype:
    """The type in which PyTorch does arithmetic on elements of this type."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor argument. Its `shape` is PyTorch's, of which a rule may ask questions: each answer becomes a guard."""

    value: Value
    example: Tensor

    @property
    def dtype(self) -> torch.dtype:
        return self.example.dtype

    @property
    def shape(self) -> Sequence[Any]:
        return tuple(self.example.shape)

    @property
    def rank(self) -> int:
        return int(self.example.dim())

    def axis(self, dim: int) -> int:
        return dim % max(self.rank, 1)

    def to(self, dtype: torch.dtype) -> Value:
        if self.dtype.is_complex and not dtype.is_complex and dtype != torch.bool:
            raise Unsupported("its rule takes no complex numbers")
        return self.value if dtype == self.dtype else cast(self.value, dtype)

    def wide(self) -> Value:
        return self.to(widened(self.dtype))

    def varied(self) -> "Operand":
        """A value of its own, whose gradient counts only its own uses."""
        return Operand(ops.stop_gradient(self.value), self.example)


@dataclass(frozen=True)
class Call:
    """One node under translation."""

    builder: GraphBuilder
    size: Sizes
    pass_scalar: Callable[[Any], Value]  # A symbolic float or truth, as a float64 that the caller supplies.
    example: Any  # The result, or a sequence of them.

    @property
    def _first_result(self) -> Tensor:
        return self.example if isinstance(self.example, Tensor) else next(x for x in self.example if x is not None)

    @property
    def dtype(self) -> torch.dtype:
        return self._first_result.dtype

    @property
    def shape(self) -> Sequence[Any]:
        return tuple(self._first_result.shape)

    def sizes(self, shape: Sequence[Any]) -> list[int | Size]:
        return [self.size(size) for size in shape]

    def value(self, x: Any, dtype: torch.dtype) -> Value:
        """An operand or any kind of number, as a value of this type."""
        if isinstance(x, Operand):
            return x.to(dtype)
        if isinstance(x, torch.SymInt):
            return cast(self.builder.constant(self.size(x)), dtype)
        if isinstance(x, torch.SymFloat | torch.SymBool):
            return cast(self.pass_scalar(x), dtype)
        return cast(self.builder.constant(np.array(x)), dtype)

    def iota(self, length: Any) -> Value:
        return self.builder.iota([self.size(length)])

    # PyTorch's guards know more about sizes than the builder can prove, such as that n // 2 * 2 is n. Narrowing an axis
    # to the size that it has anyway gives it PyTorch's spelling, and is gone once a variant is traced.

    def fit(self, x: Value, shape: Sequence[Any]) -> Value:
        """Gives the axes of `x` the sizes at the end of `shape`, except where it has a 1."""
        for axis, (actual, wanted) in enumerate(zip(reversed(x.shape), reversed(self.sizes(shape)), strict=False), 1):
            if actual != 1 and actual != wanted:
                if isinstance(actual, int) and isinstance(wanted, int):
                    raise Unsupported(f"its rule gives the shape {x.shape}, and PyTorch {tuple(shape)}")
                x = ops.narrow(x, -axis, 0, wanted)
        return x

    def broadcast(self, x: Value, shape: Sequence[Any]) -> Value:
        return ops.broadcast_to(self.fit(x, shape), self.sizes(shape))

    def like(self, x: Value, other: Value) -> Value:
        """Gives `x` the spelling of the sizes of `other`."""
        for axis, (actual, wanted) in enumerate(zip(x.shape, other.shape, strict=True)):
            x = x if actual == wanted else ops.narrow(x, axis, 0, wanted)
        return x

    def reshape(self, x: Value, shape: Sequence[Any]) -> Value:
        sizes = self.sizes(shape)
        count, wanted = _product(x.shape), _product(sizes)
        if count != wanted and not (isinstance(count, int) and isinstance(wanted, int)):
            x = ops.narrow(ops.reshape(x, [count]), 0, 0, wanted)
        return ops.reshape(x, sizes)

    def matmul(self, a: Value, b: Value) -> Value:
        if len(b.shape) == 1:
            return a @ self.fit(b, a.shape[-1:])
        batch = [n if m == 1 else m for m, n in zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)]
        return a @ self.fit(b, [*reversed(batch), a.shape[-1], b.shape[-1]])

    def conform(self, x: Value, example: Tensor) -> Operand:
        """A rule's result, with the type and the shape that PyTorch expects."""
        if example.dtype not in DTYPE_NAMES:
            raise Unsupported(f"Fusile does not compute in {example.dtype}")
        return Operand(self.broadcast(cast(x, example.dtype), example.shape), example)


def _product(sizes: Sequence[int | Size]) -> int | Size:
    count: int | Size = 1
    for size in sizes:
        count = count * size
    return count


def align(x: Value, axis: int, rank: int) -> Value:
    """Adds axes of size 1 at the end, so that the first axis of `x` meets `axis` of a tensor of this rank."""
    return ops.reshape(x, [*x.shape, *[1] * (rank - axis - len(x.shape))])
