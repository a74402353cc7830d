"""Pooling."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from fusile import Value, ops
from fusile.torch_backend.operators.call import Call, Operand, Unsupported, aten, rule


def per_axis(numbers: Any, count: int) -> list[Any]:
    """One number serves for all axes."""
    given = list(numbers) if isinstance(numbers, Sequence) else [numbers]
    return given * count if len(given) == 1 else given


def unfolded(x: Value, taken: Sequence[Value]) -> Value:
    """Each of the last axes becomes the two of its indices: the places within a window, and the windows."""
    for done, indices in enumerate(reversed(taken)):
        x = ops.take(x, indices, -1 - 2 * done)
    return x


def within_windows(count: int) -> list[int]:
    return list(range(-2 * count, 0, 2))


def _with_places(
    call: Call, x: Operand, largest: Value, margins: Sequence[tuple[Any, Any]], taken: Sequence[Value]
) -> list[Value]:
    """PyTorch names the first element that is largest, or the last NaN, by its place among all the spatial ones."""
    sides = x.shape[-len(taken) :]
    elements = unfolded(ops.pad(x.value, margins, 0), taken)
    places = unfolded(ops.pad(call.reshape(call.iota(math.prod(sides)), sides), margins, -1), taken)
    within = within_windows(len(taken))
    is_largest = (places >= 0) & (elements == ops.expand_dims(call.conform(largest, call.example[0]).value, within))
    first = ops.min(ops.where(is_largest, places, call.value(math.prod(sides), torch.int64)), within)
    last_nan = ops.max(ops.where(elements != elements, places, -1), within)
    return [largest, ops.where(last_nan < 0, first, last_nan)]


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
    margins = [(low, low + step) for low, step in zip(before, steps, strict=True)]
    taken = [
        call.iota(windows) * step + (call.iota(size) * gap)[:, None]
        for windows, size, step, gap in zip(call.shape[-count:], window, steps, gaps, strict=True)
    ]
    return _with_places(call, x, largest, margins, taken)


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


def adaptive_windows(call: Call, side: Any, count: Any) -> tuple[Value, Value]:
    """Where each of `count` windows starts and stops."""
    window, length, windows = call.iota(count), call.value(side, torch.int64), call.value(count, torch.int64)
    return window * length / windows, ((window + 1) * length + windows - 1) / windows


def _places_in_windows(call: Call, side: Any, count: Any) -> tuple[Value, Value]:
    """As many places for each window as the longest may have, and where each window stops."""
    start, stop = adaptive_windows(call, side, count)
    return start + call.iota((side + count - 1) // count + 1)[:, None], stop


def _sides_and_counts(x: Operand, output_size: Sequence[Any]) -> list[tuple[Any, Any]]:
    if any(count == 0 for count in output_size):
        raise Unsupported("it has no windows")
    return list(zip(x.shape[-len(output_size) :], output_size, strict=True))


@rule(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def _adaptive_max_pool(call: Call, x: Operand, output_size: Sequence[Any]) -> list[Value]:
    axes = _sides_and_counts(x, output_size)
    if all(side % count == 0 for side, count in axes):
        return _max_pool(len(axes), call, x, [int(side // count) for side, count in axes])
    # A short window takes its last element again.
    taken = [ops.minimum(places, stop - 1) for places, stop in (_places_in_windows(call, *axis) for axis in axes)]
    largest = ops.max(unfolded(x.value, taken), within_windows(len(axes)))
    return _with_places(call, x, largest, [(0, 0)] * len(axes), taken)


@rule(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def _adaptive_average_pool(call: Call, x: Operand, output_size: Sequence[Any]) -> Value:
    axes = _sides_and_counts(x, output_size)
    if all(side % count == 0 for side, count in axes):
        return _average_pool(len(axes), call, x, [int(side // count) for side, count in axes])
    result = x.wide()
    # The outermost first: it shrinks the image while that is read in whole lines.
    for axis, (side, count) in enumerate(axes, x.rank - len(axes)):
        places, stop = _places_in_windows(call, side, count)
        behind = list(range(axis + 1 - x.rank, 0))
        is_inside = ops.expand_dims(places < stop, behind)
        total = ops.sum(ops.where(is_inside, ops.take(result, ops.minimum(places, stop - 1), axis), 0), [axis])
        result = total / ops.expand_dims(ops.cast(stop - places[0], total.dtype), behind)
    return result


rule(aten.max_pool2d_with_indices.default)(functools.partial(_max_pool, 2))
rule(aten.max_pool3d_with_indices.default)(functools.partial(_max_pool, 3))
rule(aten.avg_pool2d.default)(functools.partial(_average_pool, 2))
rule(aten.avg_pool3d.default)(functools.partial(_average_pool, 3))
