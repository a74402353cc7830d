"""Sorting, searching what is sorted, and counting. Every sort is stable, also where PyTorch does not promise that."""

import math
from typing import Any

import torch

from fusile import Value, ops
from fusile.torch_backend.operators.call import Call, Operand, Unsupported, aten, cast, rule, widened


@rule(aten.sort.default, aten.sort.stable)
def _sort(call: Call, x: Operand, dim: int = -1, descending: bool = False, *, stable: Any = None) -> list[Value]:
    return _first(call, x, dim, descending, None)


@rule(aten.topk.default)
def _topk(call: Call, x: Operand, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Value]:
    return _first(call, x, dim, largest, k)


def _first(call: Call, x: Operand, dim: int, descending: bool, count: Any) -> list[Value]:
    if x.rank == 0:
        return [x.value, call.value(0, torch.int64)]
    order = ops.argsort(x.value, dim, descending=descending)
    if count is not None:
        order = ops.narrow(order, dim, 0, call.size(count))
    return [ops.take_along_axis(x.value, order, dim), order]


@rule(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def _searchsorted(
    call: Call,
    sequence: Operand,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Operand | None = None,
) -> Value:
    dtype = torch.result_type(sequence.example, values.example if isinstance(values, Operand) else values)
    table = sequence.value if sorter is None else ops.take_along_axis(sequence.value, sorter.value, -1)
    return ops.searchsorted(cast(table, dtype), call.value(values, dtype), right=right or side == "right")


@rule(aten.bucketize.Tensor, aten.bucketize.Scalar)
def _bucketize(call: Call, values: Any, boundaries: Operand, *, out_int32: bool = False, right: bool = False) -> Value:
    return _searchsorted(call, boundaries, values, right=right)


@rule(aten.histc.default)
def _histc(call: Call, x: Operand, bins: Any = 100, min: Any = 0, max: Any = 0) -> Value:
    kinds = int | float if x.dtype.is_floating_point else int
    if not (isinstance(min, kinds) and isinstance(max, kinds) and -math.inf < min < max < math.inf):
        raise Unsupported("its range is not given as two ascending numbers")
    if x.dtype != widened(x.dtype):
        raise Unsupported("PyTorch rounds the bins and the counts of 16-bit floats")
    dtype = x.dtype if x.dtype.is_floating_point else torch.int64
    return ops.histogram(x.to(dtype), call.size(bins), call.value(min, dtype), call.value(max, dtype))
