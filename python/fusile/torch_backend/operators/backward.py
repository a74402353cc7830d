"""Operators of backward passes that PyTorch does not take apart."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusile import Value, ops
from fusile.torch_backend.operators import products  # noqa: F401  Its rules are differentiated here.
from fusile.torch_backend.operators.call import RULES, Call, Operand, aten, cast, rule
from fusile.torch_backend.operators.windows import adaptive_windows, per_axis, unfolded, within_windows

# With so few around each element, the gradient of a max pool is a map, which fuses with anything.
_MOST_UNROLLED_WINDOWS = 4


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
    sides = x.shape[-count:]
    sizes, steps, befores, gaps = (
        per_axis(each, count) for each in (kernel_size, stride or kernel_size, padding, dilation)
    )
    nearby = [(size - 1) * gap // step + 1 for size, step, gap in zip(sizes, steps, gaps, strict=True)]
    dtype = torch.int32 if statically_known_true(math.prod(sides) < 2**31) else torch.int64
    own = cast(call.iota(math.prod(sides)), dtype)
    shares, chosen = (ops.pad(y, [(n - 1, n + 1) for n in nearby], 0) for y in (cotangent.wide(), places.to(dtype)))
    if math.prod(nearby) > _MOST_UNROLLED_WINDOWS:
        firsts = [(call.iota(side) + before) / step for side, before, step in zip(sides, befores, steps, strict=True)]
        taken = [first + call.iota(n)[:, None] for first, n in zip(firsts, nearby, strict=True)]
        own = call.reshape(own, [size for side in sides for size in (1, side)])
        return ops.sum(ops.where(unfolded(chosen, taken) == own, unfolded(shares, taken), 0), within_windows(count))

    def spread(y: Value, shifts: Sequence[int]) -> Value:
        for axis, side, before, step, shift in zip(range(-count, 0), sides, befores, steps, shifts, strict=True):
            y = ops.narrow(ops.repeat(y, step, axis), axis, before + shift * step, call.size(side))
        return y

    own = call.reshape(own, sides)
    all_shifts = itertools.product(*map(range, nearby))
    return functools.reduce(
        operator.add, (ops.where(spread(chosen, s) == own, spread(shares, s), 0) for s in all_shifts)
    )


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
