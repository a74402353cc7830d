"""Operators that only move elements about."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from fusile import Value, ops
from fusile.torch_backend.layout import Layout, is_dense
from fusile.torch_backend.operators.call import DTYPE_NAMES, Call, Operand, Unsupported, aten, rule


@rule(aten.alias.default, aten.detach.default, aten.expand.default)
def _same(call: Call, x: Operand, *_: Any, **__: Any) -> Value:
    return x.value


@rule(aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default)
@rule(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def _reshape(call: Call, x: Operand, *_: Any) -> Value:
    return call.reshape(x.value, call.shape)


@rule(aten.view.dtype)
def _bitcast(call: Call, x: Operand, dtype: Any) -> Value:
    if dtype.itemsize != x.dtype.itemsize:
        raise Unsupported("the element types differ in size")
    return ops.bitcast(x.value, DTYPE_NAMES[dtype])


@rule(aten.permute.default)
def _permute(call: Call, x: Operand, dims: Sequence[int]) -> Value:
    return ops.transpose(x.value, dims)


def first_position(start: Any, size: Any) -> Any:
    """Where a slice starts. PyTorch has asked the same questions, so they add no guards."""
    if start is None:
        return 0
    if start < 0:
        return 0 if start + size < 0 else start + size
    return size if start > size else start


def strided_slice(call: Call, x: Value, axis: int, start: Any, length: Any, step: Any) -> Value:
    if guard_or_false(length == 0):
        return ops.narrow(x, axis, 0, 0)
    step = int(step)
    span = ops.narrow(x, axis, call.size(start), call.size((length - 1) * step + 1))
    return span if step == 1 else span[(*[slice(None)] * axis, slice(None, None, step))]


@rule(aten.slice.Tensor)
def _slice(call: Call, x: Operand, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Value:
    return strided_slice(call, x.value, x.axis(dim), first_position(start, x.shape[dim]), call.shape[dim], step)


@rule(aten.select.int)
def _select(call: Call, x: Operand, dim: int, index: Any) -> Value:
    position = index + x.shape[dim] if index < 0 else index
    return call.reshape(ops.narrow(x.value, dim, call.size(position), 1), call.shape)


@rule(aten.split_with_sizes.default)
def _split(call: Call, x: Operand, lengths: Sequence[Any], dim: int = 0) -> list[Value]:
    starts = [sum(lengths[:part]) for part in range(len(lengths))]
    return [ops.narrow(x.value, dim, *call.sizes(place)) for place in zip(starts, lengths, strict=True)]


@rule(aten.diagonal.default)
def _diagonal(call: Call, x: Operand, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    return ops.diagonal(x.value, int(offset), dim1, dim2)


@rule(aten.unfold.default)
def _unfold(call: Call, x: Operand, dim: int, size: int, step: int) -> Value:
    if x.rank == 0:
        return x.value
    axis = x.axis(dim)
    windows = ops.take(x.value, call.iota(call.shape[axis])[:, None] * step + call.iota(size), axis)
    return ops.moveaxis(windows, axis + 1, -1)


def _memory_of(call: Call, x: Operand, shape: Sequence[Any], strides: Sequence[Any], offset: Any) -> tuple[Value, Any]:
    """The elements of `x` in the order in which they are stored, and where among them a strided view starts."""
    count = math.prod(x.shape)
    first = 0 if offset is None else offset - x.example.storage_offset()
    last = first + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if not is_dense(x.example) or first < 0 or last >= count:
        raise Unsupported("it may reach memory that is no part of its operand")
    return call.reshape(ops.transpose(x.value, Layout.of(x.example).order), [count]), first


def _from_memory(call: Call, memory: Value) -> Value:
    layout = Layout.of(call.example)
    return ops.transpose(call.reshape(memory, [call.shape[axis] for axis in layout.order]), layout.inverse)


def _strided_positions(call: Call, first: Any, shape: Sequence[Any], strides: Sequence[Any]) -> Value:
    positions = call.value(first, torch.int64)
    for size, stride in zip(shape, strides, strict=True):
        positions = positions[..., None] + call.iota(size) * call.size(stride)
    return positions


@rule(aten.as_strided.default)
def _as_strided(call: Call, x: Operand, shape: Sequence[Any], strides: Sequence[Any], offset: Any = None) -> Value:
    memory, first = _memory_of(call, x, shape, strides, offset)
    if is_dense(call.example):
        return _from_memory(call, ops.narrow(memory, 0, call.size(first), call.size(math.prod(shape))))
    return ops.take(memory, _strided_positions(call, first, shape, strides), 0)


@rule(aten.as_strided_scatter.default)
def _as_strided_scatter(
    call: Call, x: Operand, source: Operand, shape: Sequence[Any], strides: Sequence[Any], offset: Any = None
) -> Value:
    memory, first = _memory_of(call, x, shape, strides, offset)
    return _from_memory(call, ops.put(memory, _strided_positions(call, first, shape, strides), source.to(x.dtype), 0))


@rule(aten.flip.default)
def _flip(call: Call, x: Operand, dims: Sequence[int]) -> Value:
    return ops.flip(x.value, dims if x.rank > 0 else [])


@rule(aten.repeat.default)
def _repeat(call: Call, x: Operand, repeats: Sequence[Any]) -> Value:
    return ops.tile(x.value, call.sizes(repeats))


@rule(aten.cat.default)
def _cat(call: Call, tensors: Sequence[Operand], dim: int = 0) -> Value:
    # An empty vector may stand in for an empty tensor of any shape.
    parts = [x for x in tensors if x.rank == len(call.shape) and not statically_known_true(x.shape[dim] == 0)]
    if not parts:
        return call.value(0, call.dtype)

    def shape_of(part: Operand) -> list[Any]:
        return [part.shape[axis] if axis == part.axis(dim) else size for axis, size in enumerate(call.shape)]

    return ops.concat([call.fit(part.to(call.dtype), shape_of(part)) for part in parts], dim)


@rule(aten.constant_pad_nd.default)
def _pad(call: Call, x: Operand, pad: Sequence[Any], value: Any = 0) -> Value:
    amounts = call.sizes(pad)
    padding = list(zip(amounts[::2], amounts[1::2], strict=True))
    return ops.pad(x.value, padding[::-1], call.value(value, call.dtype))
