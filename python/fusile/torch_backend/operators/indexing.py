"""Reading and writing at positions."""

from collections.abc import Sequence
from typing import Any

import torch

from fusile import Value, ops
from fusile.torch_backend.operators.call import Call, Operand, Unsupported, align, aten, rule
from fusile.torch_backend.operators.views import first_position


@rule(aten.embedding.default)
def _embedding(call: Call, weight: Operand, indices: Operand, *_: Any) -> Value:
    return ops.take(weight.value, indices.value, 0)


def _at_least_vector(x: Operand) -> Value:
    return x.value if x.rank > 0 else x.value[None]


@rule(aten.index_select.default)
def _index_select(call: Call, x: Operand, dim: int, index: Operand) -> Value:
    return call.reshape(ops.take(_at_least_vector(x), _at_least_vector(index), dim), call.shape)


@rule(aten.gather.default)
def _gather(call: Call, x: Operand, dim: int, index: Operand, *, sparse_grad: bool = False) -> Value:
    return call.reshape(ops.take_along_axis(_at_least_vector(x), _at_least_vector(index), dim), call.shape)


def _by_axis(indices: Sequence[Operand | None]) -> dict[int, Operand]:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
        raise Unsupported("the number of elements that a mask picks depends on data")
    return given


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(call: Call, x: Operand, indices: Sequence[Operand | None]) -> Value:
    given = _by_axis(indices)
    first = min(given)
    if len(given) == 1:
        return ops.take(x.value, given[first].value, first)
    # The indices' common shape takes the place of their axes if those are neighbours, and comes first otherwise.
    place = first if max(given) - first + 1 == len(given) else 0
    depth = max(index.rank for index in given.values())
    common = call.shape[place : place + depth]
    coordinates = ops.concat([call.broadcast(index.to(torch.int64), common)[..., None] for index in given.values()], -1)
    others = [axis for axis in range(x.rank) if axis not in given]
    picked = ops.gather_nd(ops.transpose(x.value, [*given, *others]), coordinates)
    rest = range(depth, len(call.shape))
    return ops.transpose(picked, [*rest[:place], *range(depth), *rest[place:]])


def _put(call: Call, x: Operand, axis: int, positions: Value, updates: Value) -> Value:
    shape = [*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]]
    return ops.put(x.value, positions, call.broadcast(updates, shape), axis)


@rule(aten.index_copy.default)
def _index_copy(call: Call, x: Operand, dim: int, index: Operand, source: Operand) -> Value:
    if x.rank == 0:
        return call.reshape(source.value, [])
    return _put(call, x, x.axis(dim), _at_least_vector(index), source.value)


@rule(aten.index_put.default)
def _index_put(
    call: Call, x: Operand, indices: Sequence[Operand | None], values: Operand, accumulate: bool = False
) -> Value:
    if accumulate:
        raise Unsupported("Fusile does not add up values that meet at one index")
    *skipped, last = indices
    if last is not None and last.dtype == torch.bool and not any(skipped) and values.rank == 0:
        return ops.where(align(last.value, len(skipped), x.rank), values.to(x.dtype), x.value)
    given = _by_axis(indices)
    if len(given) > 1:
        raise Unsupported("Fusile writes at the indices of one axis only")
    ((axis, index),) = given.items()
    # The values may have more leading axes of size 1 than the elements that they replace.
    rank = x.rank - 1 + index.rank
    updates = call.reshape(values.to(x.dtype), values.shape[max(values.rank - rank, 0) :])
    return _put(call, x, axis, index.value, updates)


@rule(aten.slice_scatter.default)
def _slice_scatter(
    call: Call, x: Operand, source: Operand, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Value:
    positions = call.iota(source.shape[dim]) * call.size(step) + call.size(first_position(start, x.shape[dim]))
    return _put(call, x, x.axis(dim), positions, source.to(x.dtype))


@rule(aten.select_scatter.default)
def _select_scatter(call: Call, x: Operand, source: Operand, dim: int, index: Any) -> Value:
    return _put(call, x, x.axis(dim), call.value(index, torch.int64), source.to(x.dtype))
