"""Softmax and the norms. A norm's scale and bias apply in float32, so that its result is rounded once."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from fusile import Value, ops
from fusile.torch_backend.operators.call import Call, Operand, Unsupported, align, aten, rule, widened


def _softmax_axes(x: Operand, dim: int) -> list[int]:
    return [dim] if x.rank > 0 else []


@rule(aten._softmax.default)
def _softmax(call: Call, x: Operand, dim: int, half_to_float: bool) -> Value:
    return ops.softmax(x.to(call.dtype), _softmax_axes(x, dim))


@rule(aten._log_softmax.default)
def _log_softmax(call: Call, x: Operand, dim: int, half_to_float: bool) -> Value:
    return ops.log_softmax(x.to(call.dtype), _softmax_axes(x, dim))


@rule(aten._safe_softmax.default)
def _softmax_or_zeros(call: Call, x: Operand, dim: int, dtype: Any = None) -> Value:
    scores, axes = x.to(call.dtype), _softmax_axes(x, dim)
    return ops.where(ops.max(scores, axes, keepdims=True) == -torch.inf, 0, ops.softmax(scores, axes))


def _affine(call: Call, x: Value, weight: Operand | None, bias: Operand | None, first_axis: int) -> Value:
    x, dtype, rank = call.fit(x, call.shape), widened(call.dtype), len(x.shape)
    if weight is not None:
        x = x * call.fit(align(weight.to(dtype), first_axis, rank), call.shape)
    if bias is not None:
        x = x + call.fit(align(bias.to(dtype), first_axis, rank), call.shape)
    return x


def _statistics(x: Value, axes: Sequence[int], epsilon: float) -> list[Value]:
    """The mean, and the reciprocal of the standard deviation. Backward passes read them."""
    return [ops.mean(x, axes, keepdims=True), 1 / ops.sqrt(ops.var(x, axes, keepdims=True) + epsilon)]


@rule(aten.native_layer_norm.default)
def _layer_norm(
    call: Call, x: Operand, shape: Sequence[Any], weight: Operand | None, bias: Operand | None, eps: float
) -> list[Value]:
    wide, axes = x.wide(), range(x.rank - len(shape), x.rank)
    result = _affine(call, ops.layer_norm(wide, list(axes), epsilon=eps), weight, bias, axes.start)
    return [result, *_statistics(wide, list(axes), eps)]


@rule(aten._fused_rms_norm.default)
def _rms_norm(call: Call, x: Operand, shape: Sequence[int], weight: Operand | None, eps: float | None) -> list[Value]:
    axes = range(x.rank - len(shape), x.rank)
    epsilon = torch.finfo(widened(x.dtype)).eps if eps is None else eps
    wide = x.wide()
    result = _affine(call, ops.rms_norm(wide, list(axes), epsilon=epsilon), weight, None, axes.start)
    return [result, 1 / ops.sqrt(ops.mean(wide * wide, list(axes), keepdims=True) + epsilon)]


@rule(aten.native_group_norm.default)
def _group_norm(call: Call, x: Operand, weight: Operand | None, bias: Operand | None, *others: Any) -> list[Value]:
    *_, groups, epsilon = others
    whole_groups = ops.narrow(x.wide(), 1, 0, call.size(x.shape[1]) // int(groups) * int(groups))
    normal = ops.group_norm(whole_groups, int(groups), epsilon=epsilon)
    rows = [x.shape[0], int(groups)]
    by_group = call.reshape(whole_groups, [*rows, math.prod(x.shape[1:]) // int(groups)])
    statistics = [call.reshape(statistic, rows) for statistic in _statistics(by_group, [2], epsilon)]
    return [_affine(call, normal, weight, bias, 1), *statistics]


@rule(aten._native_batch_norm_legit_no_training.default, aten._batch_norm_no_update.default)
def _batch_norm(
    call: Call,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    mean: Operand | None,
    variance: Operand | None,
    momentum: float,
    eps: float,
) -> list[Value]:
    if mean is None or variance is None:
        raise Unsupported("it has no running statistics")
    wide = x.wide()
    statistics = [call.fit(vector.value, wide.shape[1:2]) for vector in (mean, variance)]
    if widened(x.dtype) == x.dtype:
        return [_affine(call, ops.batch_norm(wide, eps, *statistics), weight, bias, 1)]
    # An epilogue then loads two vectors, not four. What this form cancels lies far below a 16-bit rounding.
    center, spread = (ops.cast(vector, wide.dtype) for vector in statistics)
    scale = (1 if weight is None else call.fit(weight.wide(), wide.shape[1:2])) / ops.sqrt(spread + eps)
    shift = (0 if bias is None else call.fit(bias.wide(), wide.shape[1:2])) - center * scale
    return [wide * align(scale, 1, x.rank) + align(shift, 1, x.rank)]
