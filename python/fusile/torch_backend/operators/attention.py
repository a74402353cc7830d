"""Scaled dot-product attention, in the order that the planner makes one kernel of: product, mask, softmax, product."""

import math
from typing import Any

import torch

from fusile import Value, ops
from fusile.torch_backend.composites import ATTENTION
from fusile.torch_backend.operators.call import Call, Operand, Unsupported, aten, cast, repeat_elements, rule, widened


def _for_each_query_head(call: Call, x: Operand, query: Operand) -> Value:
    if x.rank < 3 or query.rank < 3 or x.shape[-3] == 1 or x.shape[-3] >= query.shape[-3]:
        return x.value
    shared = repeat_elements(x.value, x.rank - 3, call.size(query.shape[-3] // x.shape[-3]))
    return call.fit(shared, [*x.shape[:-3], query.shape[-3], *x.shape[-2:]])


@rule(ATTENTION)
def _attention(
    call: Call, q: Operand, k: Operand, v: Operand, mask: Operand | None, causal: bool, scale: float | None, *_: Any
) -> Value:
    dtype = widened(q.dtype)
    keys = ops.transpose(_for_each_query_head(call, k, q), [*range(k.rank - 2), k.rank - 1, k.rank - 2])
    factor = 1 / ops.sqrt(call.value(q.shape[-1], dtype)) if scale is None else call.value(scale, dtype)
    shape = [*call.shape[:-1], k.shape[-2]]
    scores = cast(call.fit(call.matmul(q.value, keys), shape), dtype) * factor

    if mask is not None:
        given = call.fit(mask.value, shape)
        scores = ops.where(given, scores, -math.inf) if mask.dtype == torch.bool else scores + cast(given, dtype)
    if causal:
        not_ahead = call.iota(shape[-1]) <= call.iota(shape[-2])[:, None]
        scores = ops.where(not_ahead, scores, -math.inf)

    mixed = call.matmul(cast(ops.softmax(scores), v.dtype), _for_each_query_head(call, v, q))
    # A query that sees no key gives zeros. Causality alone always leaves it the first key.
    return mixed if mask is None else ops.where(ops.max(scores != -math.inf, -1, keepdims=True), mixed, 0)


# The library kernels that PyTorch picks where attention is called from within another of its functions.


def _library_attention(call: Call, q: Operand, k: Operand, v: Operand, dropout_p: float, *how: Any) -> list[Value]:
    if dropout_p != 0:
        raise Unsupported("Fusile has no random numbers for dropout")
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
