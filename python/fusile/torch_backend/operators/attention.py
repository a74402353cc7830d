"""Scaled dot-product attention, and FlashAttention's backward pass from the saved row max and row sum."""

from dataclasses import replace
from typing import Any

from fusile import Value, ops
from fusile.torch_backend.attention import ATTENTION, ATTENTION_BACKWARD, ATTENTION_FORWARD
from fusile.torch_backend.operators.call import Call, Operand, Unsupported, aten, rule


def _parts(
    call: Call,
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand | None,
    causal: bool,
    scale: float | None,
    grouped: bool = True,
    rate: float = 0,
    seed: Operand | None = None,
) -> list[Value]:
    """The scores stay on a GPU's chip only if the heads have a fixed width, and share keys in a fixed way."""
    batch, rows, columns, width = list(call.shape[:-2]), q.shape[-2], k.shape[-2], int(q.shape[-1])
    groups = {x: int(x.shape[-3]) for x in (k, v) if grouped and x.rank > 2 and 1 < x.shape[-3] < batch[-1]}
    if groups:
        batch[-1] = int(batch[-1])

    def batch_of(x: Operand) -> list[Any]:
        return [*batch[:-1], groups[x]] if x in groups else batch

    return ops.attention_parts(
        call.fit(q.value, [*batch, rows, width]),
        call.fit(k.value, [*batch_of(k), columns, width]),
        call.fit(v.value, [*batch_of(v), columns, int(v.shape[-1])]),
        None if mask is None else call.fit(mask.value, [*batch, rows, columns]),
        causal,
        scale,
        rate,
        None if seed is None else seed.value,
    )


@rule(ATTENTION)
def _attention(call: Call, *arguments: Any) -> Value:
    return _parts(call, *arguments)[0]


@rule(ATTENTION_FORWARD)
def _attention_forward(call: Call, *arguments: Any) -> list[Value]:
    return _parts(call, *arguments)[:3]


@rule(ATTENTION_BACKWARD)
def _attention_backward(
    call: Call, cotangent: Operand, output: Operand, row_max: Operand, row_sum: Operand, count: int, *arguments: Any
) -> list[Value]:
    operands = [x.varied() for x in arguments[:count]]
    _, *statistics, product = _parts(replace(call, example=output.example), *operands, *arguments[count:])
    saved = zip([product, *statistics], [output, row_max, row_sum], strict=True)
    return ops.gradients(
        [product],
        [call.like(cotangent.value, product)],
        [x.value for x in operands],
        saved=[(value, call.like(copy.value, value)) for value, copy in saved],
    )


# The library kernels that PyTorch picks where attention is called from within another of its functions.


def _library_attention(call: Call, q: Operand, k: Operand, v: Operand, dropout_p: float, *how: Any) -> list[Value]:
    if dropout_p != 0:
        raise Unsupported("its dropout draws from PyTorch's generator")
    return [_attention(call, q, k, v, *how)]


@rule(aten._scaled_dot_product_flash_attention.default, aten._scaled_dot_product_flash_attention_for_cpu.default)
def _flash(
    call: Call,
    q: Operand,
    k: Operand,
    v: Operand,
    dropout_p: float = 0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    attn_mask: Operand | None = None,
    scale: float | None = None,
) -> list[Value]:
    if is_causal and q.example.is_cuda and q.shape[-2] != k.shape[-2]:
        raise Unsupported("this kernel aligns a causal mask with the last key")
    return _library_attention(call, q, k, v, dropout_p, attn_mask, is_causal, scale)


@rule(aten._scaled_dot_product_efficient_attention.default, aten._scaled_dot_product_cudnn_attention.default)
def _efficient(
    call: Call,
    q: Operand,
    k: Operand,
    v: Operand,
    attn_bias: Operand | None,
    compute_log_sumexp: bool,
    dropout_p: float = 0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> list[Value]:
    return _library_attention(call, q, k, v, dropout_p, attn_bias, is_causal, scale)
