"""Matrix products and convolutions. Their operands keep their type, which is what tensor cores take."""

import math
from collections.abc import Sequence
from typing import Any

from fusile import Value, ops
from fusile.torch_backend.composites import LINEAR, MATMUL
from fusile.torch_backend.grouped import GROUPED_MM
from fusile.torch_backend.operators.call import Call, Operand, Unsupported, align, aten, cast, rule, widened
from fusile.torch_backend.operators.windows import per_axis


@rule(MATMUL, aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
def _matmul(call: Call, a: Operand, b: Operand) -> Value:
    return call.matmul(a.value, b.value)


@rule(aten._int_mm.default)
def _matmul_of_bytes(call: Call, a: Operand, b: Operand) -> Value:
    return call.matmul(a.to(call.dtype), b.to(call.dtype))


@rule(aten._grouped_mm.default, GROUPED_MM)
def _grouped_matmul(
    call: Call, a: Operand, b: Operand, offs: Operand | None = None, bias: Any = None, out_dtype: Any = None
) -> Value:
    if bias is not None or not a.dtype == b.dtype == call.dtype:
        raise Unsupported("its rule takes no bias, and only one type")
    if offs is None:
        return call.matmul(a.value, b.value)
    if a.rank == b.rank:
        return ops.grouped_outer(ops.swapaxes(call.fit(a.value, b.shape[:1]), 0, 1), b.value, offs.value)
    if b.rank == 3:
        return ops.grouped_matmul(call.fit(a.value, b.shape[1:2]), b.value, call.fit(offs.value, b.shape[:1]))
    columns = call.fit(ops.swapaxes(b.value, 0, 1), a.shape[2:])
    return ops.swapaxes(
        ops.grouped_matmul(columns, ops.swapaxes(a.value, 1, 2), call.fit(offs.value, a.shape[:1])), 0, 1
    )


@rule(LINEAR)
def _linear(call: Call, x: Operand, weight: Operand, bias: Operand | None) -> Value:
    product = ops.dot_general(call.fit(x.value, weight.shape[-1:]), weight.value, ([-1], [-1]))
    return product if bias is None else call.fit(product, call.shape) + call.fit(bias.to(call.dtype), call.shape)


@rule(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def _add_product(call: Call, addend: Operand, a: Operand, b: Operand, *, beta: Any = 1, alpha: Any = 1) -> Value:
    product = call.fit(call.matmul(a.value, b.value), call.shape)
    if alpha == 1 and beta == 1:
        return product + call.fit(addend.value, call.shape)
    dtype = widened(call.dtype)
    scaled = cast(product, dtype) * call.value(alpha, dtype)
    # A factor of zero hides the addend, even where that is NaN.
    return scaled if beta == 0 else scaled + call.fit(addend.to(dtype), call.shape) * call.value(beta, dtype)


@rule(aten._cdist_forward.default)
def _distances(call: Call, a: Operand, b: Operand, p: float, compute_mode: int | None) -> Value:
    gaps = abs(a.wide()[..., None, :] - b.wide()[..., None, :, :])
    if p == 0:
        return ops.sum(cast(gaps != 0, widened(call.dtype)), -1)
    return ops.maximum(ops.max(gaps, -1), 0) if p == math.inf else ops.sum(gaps**p, -1) ** (1 / p)


@rule(aten.convolution.default)
def _convolution(
    call: Call,
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    stride: Sequence[int],
    padding: Sequence[Any],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[Any],
    groups: int,
) -> Value:
    count = weight.rank - 2
    low = call.sizes(per_axis(padding, count))
    extra = call.sizes(per_axis(output_padding, count)) if transposed else [0] * count
    # Only fixed numbers of channels are known to divide into groups.
    channels = [int(size) for size in weight.shape[:2]] if groups != 1 else weight.shape[:2]
    result = (ops.conv_transpose if transposed else ops.conv)(
        call.fit(x.value, [channels[0] if transposed else channels[1] * int(groups), *x.shape[2:]]),
        call.fit(weight.value, [*channels, *weight.shape[2:]]),
        strides=[int(step) for step in per_axis(stride, count)],
        padding=[(amount, amount - more) for amount, more in zip(low, extra, strict=True)],
        dilations=[int(step) for step in per_axis(dilation, count)],
        groups=int(groups),
    )
    return (
        result
        if bias is None
        else call.fit(result, call.shape) + call.fit(align(bias.to(call.dtype), 1, x.rank), call.shape)
    )
