"""Tensors made from numbers."""

from typing import Any

import torch

from fusile import Value, ops
from fusile.torch_backend.dropout import UNIFORM
from fusile.torch_backend.operators.call import Call, Operand, aten, cast, prims, rule


@rule(aten.full.default, aten.full_like.default, aten.fill.Scalar, aten.fill.Tensor)
def _full(call: Call, shape_or_like: Any, fill: Any, **_: Any) -> Value:
    return call.value(fill, call.dtype)


@rule(aten.scalar_tensor.default)
def _scalar(call: Call, number: Any, **_: Any) -> Value:
    return call.value(number, call.dtype)


@rule(aten.empty.memory_format, aten.empty_permuted.default, aten.empty_strided.default, aten.new_empty_strided.default)
@rule(aten._efficientzerotensor.default)
def _empty(call: Call, *_: Any, **__: Any) -> Value:
    return call.value(0, call.dtype)


@rule(aten.arange.start_step)
def _arange(call: Call, start: Any, end: Any, step: Any = 1, **_: Any) -> Value:
    is_whole = all(isinstance(number, int | torch.SymInt) for number in (start, step))
    is_inexact = call.dtype.is_floating_point or call.dtype.is_complex
    dtype = torch.float64 if is_inexact and not is_whole else torch.int64
    return cast(call.iota(call.shape[0]), dtype) * call.value(step, dtype) + call.value(start, dtype)


@rule(prims.iota.default)
def _iota(call: Call, length: Any, *, start: Any, step: Any, **_: Any) -> Value:
    return _arange(call, start, None, step)


@rule(UNIFORM)
def _uniform(call: Call, seed: Operand, shape: Any) -> Value:
    return ops.uniform(seed.value, call.sizes(shape))
