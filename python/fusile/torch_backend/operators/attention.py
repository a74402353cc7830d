"""Scaled dot-product attention, in the order that the planner makes one kernel of: product, mask, softmax, product."""

import math
from dataclasses import replace
from typing import Any

import torch

from fusile import Value, ops
from fusile.torch_backend.attention import ATTENTION, ATTENTION_BACKWARD, ATTENTION_FORWARD
from fusile.torch_backend.dropout import dropout_scale
from fusile.torch_backend.operators.call import Call, Operand, Unsupported, aten, cast, repeat_elements, rule, widened


def _for_each_query_head(call: Call, x: Operand, query: Operand) -> Value:
    if x.rank < 3 or query.rank < 3 or x.shape[-3] == 1 or x.shape[-3] >= query.shape[-3]:
        return x.value
    shared = repeat_elements(x.value, x.rank - 3, call.size(query.shape[-3] // x.shape[-3]))
    return call.fit(shared, [*x.shape[:-3], query.shape[-3], *x.shape[-2:]])


class _Attention:
    """The softmax is written out, because a backward pass reads its statistics."""

    def __init__(
        self,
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
    ) -> None:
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

        self.peak = ops.max(scores, -1, keepdims=True)
        exponentials = ops.exp(scores - self.peak)
        self.total = ops.sum(exponentials, -1, keepdims=True)
        weights = exponentials / self.total
        if seed is not None:
            weights = ops.where(ops.uniform(seed.value, weights.shape) >= rate, weights * dropout_scale(rate), 0)
        self.product = call.matmul(cast(weights, v.dtype), _for_each_query_head(call, v, q))
        # A query that sees no key gives zeros. Causality alone always leaves it the first key.
        sees_a_key = None if mask is None else ops.max(scores != -math.inf, -1, keepdims=True)
        self.mixed = self.product if sees_a_key is None else ops.where(sees_a_key, self.product, 0)


@rule(ATTENTION)
def _attention(call: Call, *arguments: Any) -> Value:
    return _Attention(call, *arguments).mixed


@rule(ATTENTION_FORWARD)
def _attention_forward(call: Call, *arguments: Any) -> list[Value]:
    attention = _Attention(call, *arguments)
    return [attention.mixed, attention.peak, attention.total]


@rule(ATTENTION_BACKWARD)
def _attention_backward(
    call: Call, cotangent: Operand, mixed: Operand, peak: Operand, total: Operand, *arguments: Any
) -> list[Value]:
    operands = [x.varied() for x in arguments[:3]]
    attention = _Attention(replace(call, example=mixed.example), *operands, *arguments[3:])
    saved = [(attention.product, mixed), (attention.peak, peak), (attention.total, total)]
    return ops.gradients(
        [attention.product],
        [call.like(cotangent.value, attention.product)],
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
