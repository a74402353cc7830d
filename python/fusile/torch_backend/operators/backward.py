"""Operators of backward passes that PyTorch does not take apart."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fusile import Value, ops
from fusile.torch_backend.operators import products  # noqa: F401  Its rules are differentiated here.
from fusile.torch_backend.operators.call import RULES, Call, Operand, aten, cast, rule
from fusile.torch_backend.operators.windows import adaptive_windows, per_axis, unfolded, within_windows


def _pull_back(call: Call, forward: Any, cotangent: Operand, operands: Sequence[Operand], *others: Any) -> list[Value]:
    varied = [x.varied() for x in operands]
    result = cast(RULES[forward](replace(call, example=cotangent.example), *varied, *others), cotangent.dtype)
    return ops.gradients([result], [call.like(cotangent.value, result)], [x.value for x in varied])


@rule(aten.convolution_backward.default)
def _convolution(call: Call, cotangent: Operand, x: Operand, weight: Operand, _: Any, *how: Any) -> list[Value]:
    gradients = _pull_back(call, aten.convolution.default, cotangent, [x, weight], None, *how[:-1])
    return [*gradients, ops.sum(cotangent.wide(), [0, *range(2, x.rank)])]


def _of_pooling(backward: Any, forward: Any) -> None:
    rule(backward)(lambda call, cotangent, x, *how: _pull_back(call, forward, cotangent, [x], *how)[0])


_of_pooling(aten.avg_pool2d_backward.default, aten.avg_pool2d.default)
_of_pooling(aten.avg_pool3d_backward.default, aten.avg_pool3d.default)


@rule(aten._adaptive_avg_pool2d_backward.default, aten._adaptive_avg_pool3d_backward.default)
def _adaptive_average_pool(call: Call, cotangent: Operand, x: Operand) -> Value:
    """Each axis is a product with the matrix that says how much a window takes of an element."""
    result = cotangent.wide()
    for axis in range(max(x.rank - 3, 0), x.rank):
        if call.size(cotangent.shape[axis]) != call.size(x.shape[axis]):
            start, stop = (bound[:, None] for bound in adaptive_windows(call, x.shape[axis], cotangent.shape[axis]))
            element = call.iota(x.shape[axis])
            share = ops.where((start <= element) & (element < stop), 1 / ops.cast(stop - start, result.dtype), 0)
            result = ops.moveaxis(ops.dot_general(result, share, ([axis], [0])), -1, axis)
    return result


def _max_pool(count: int, call: Call, cotangent: Operand, x: Operand, *how: Any) -> Value:
    """Each element looks for its own place in the windows that may cover it."""
    kernel_size, stride, padding, dilation, _, places = how
    sides, margins, taken = x.shape[-count:], [], []
    axes = (per_axis(each, count) for each in (kernel_size, stride or kernel_size, padding, dilation))
    for side, size, step, before, gap in zip(sides, *axes, strict=True):
        nearby = (size - 1) * gap // step + 1
        margins.append((nearby - 1, nearby + 1))
        taken.append((call.iota(side) + before) / step + call.iota(nearby)[:, None])
    shares, chosen = (unfolded(ops.pad(y, margins, 0), taken) for y in (cotangent.wide(), places.value))
    own = call.reshape(call.iota(math.prod(sides)), [size for side in sides for size in (1, side)])
    return ops.sum(ops.where(chosen == own, shares, 0), within_windows(count))


rule(aten.max_pool2d_with_indices_backward.default)(functools.partial(_max_pool, 2))
rule(aten.max_pool3d_with_indices_backward.default)(functools.partial(_max_pool, 3))


def _adaptive_max_pool(count: int, call: Call, cotangent: Operand, x: Operand, places: Operand) -> Value:
    """Its windows may differ in size, so each sends its cotangent to the place that it names."""

    def flat(operand: Operand, value: Value) -> Value:
        return call.reshape(value, [*x.shape[:-count], math.prod(operand.shape[-count:])])

    zeros = flat(x, call.broadcast(call.value(0, call.dtype), x.shape))
    updates = flat(cotangent, cotangent.value)
    return call.reshape(ops.put_along_axis(zeros, flat(places, places.value), updates, -1, reduce="sum"), x.shape)


rule(aten.adaptive_max_pool2d_backward.default)(functools.partial(_adaptive_max_pool, 2))
rule(aten.adaptive_max_pool3d_backward.default)(functools.partial(_adaptive_max_pool, 3))
