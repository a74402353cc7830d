"""Pooling."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from fusile import Value, ops
from fusile.torch_backend.operators.call import Call, Operand, Unsupported, aten, rule

# The search for the position of a maximum is unrolled.
_LARGEST_SEARCHED_WINDOW = 64


def per_axis(numbers: Any, count: int) -> list[Any]:
    """One number serves for all axes."""
    given = list(numbers) if isinstance(numbers, Sequence) else [numbers]
    return given * count if len(given) == 1 else given


def _max_pool(
    count: int,
    call: Call,
    x: Operand,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[Value]:
    window, steps = per_axis(kernel_size, count), per_axis(stride or kernel_size, count)
    before, gaps = per_axis(padding, count), per_axis(dilation, count)
    largest = ops.pool(x.value, "max", window, strides=steps, padding=before, dilations=gaps, ceil_mode=ceil_mode)
    if math.prod(window) > _LARGEST_SEARCHED_WINDOW:
        return [largest]

    # PyTorch names the first element that is largest, or the last NaN, by its place among all the spatial ones.
    sides = x.shape[-count:]
    places = call.reshape(call.iota(math.prod(sides)), sides)
    amounts = [(low, low + step) for low, step in zip(before, steps, strict=True)]
    elements, places = ops.pad(x.value, amounts, 0), ops.pad(places, amounts, -1)
    found = last_nan = call.value(-1, torch.int64)
    for offsets in itertools.product(*map(range, window)):
        element, place = elements, places
        for axis, (offset, gap, step) in enumerate(zip(offsets, gaps, steps, strict=True), -count):
            taken = call.iota(call.shape[axis]) * step + offset * gap
            element, place = ops.take(element, taken, axis), ops.take(place, taken, axis)
        found = ops.where((found < 0) & (element == call.like(largest, element)), place, found)
        last_nan = ops.where(element != element, place, last_nan)
    return [largest, ops.where(last_nan < 0, found, last_nan)]


def _average_pool(
    count: int,
    call: Call,
    x: Operand,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    pool = functools.partial(
        ops.pool,
        window=call.sizes(per_axis(kernel_size, count)),
        strides=[int(step) for step in per_axis(stride or kernel_size, count)],
        padding=per_axis(padding, count),
        ceil_mode=ceil_mode,
    )
    if divisor_override is not None:
        return pool(x.wide(), "sum") / divisor_override
    return pool(x.value, "mean_with_padding" if count_include_pad else "mean")


def _even_windows(x: Operand, output_size: Sequence[int]) -> list[int]:
    sides = list(zip(x.shape[-len(output_size) :], output_size, strict=True))
    if any(wanted == 0 or side % wanted != 0 for side, wanted in sides):
        raise Unsupported("its windows differ in size")
    return [int(side // wanted) for side, wanted in sides]


@rule(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def _adaptive_max_pool(call: Call, x: Operand, output_size: Sequence[int]) -> list[Value]:
    return _max_pool(len(output_size), call, x, _even_windows(x, output_size))


@rule(aten._adaptive_avg_pool3d.default)
def _adaptive_average_pool(call: Call, x: Operand, output_size: Sequence[int]) -> Value:
    return _average_pool(len(output_size), call, x, _even_windows(x, output_size))


rule(aten.max_pool2d_with_indices.default)(functools.partial(_max_pool, 2))
rule(aten.max_pool3d_with_indices.default)(functools.partial(_max_pool, 3))
rule(aten.avg_pool2d.default)(functools.partial(_average_pool, 2))
rule(aten.avg_pool3d.default)(functools.partial(_average_pool, 3))
