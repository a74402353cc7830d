"""Attention as one operator, and its backward pass as another, so that neither stores the scores.

The functions here say what they mean to PyTorch, for tracing and for a node that is left to it.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from fusile.torch_backend.dropout import UNIFORM, dropout_scale
from fusile.torch_backend.own_operators import define
from fusile.torch_backend.tangents import has_tangent

_ARGUMENTS = (
    "Tensor q, Tensor k, Tensor v, Tensor? mask, bool causal, float? scale, bool grouped, float rate, Tensor? seed"
)


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
    grouped: bool,
    rate: float,
    seed: Tensor | None,
) -> Tensor:
    # PyTorch then spells the two lengths alike.
    torch._check(k.shape[-2] == v.shape[-2], lambda: "attention needs as many values as keys")
    if seed is None:
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=grouped)
    weights = _scores(q, k, mask, causal, scale, grouped)
    weights = torch._safe_softmax(weights, -1) * (UNIFORM(seed, weights.shape) >= rate) * dropout_scale(rate)
    return weights.to(v.dtype) @ _for_each_query_head(v, q, grouped)


def _for_each_query_head(x: Tensor, q: Tensor, grouped: bool) -> Tensor:
    return x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) if grouped else x


def _scores(q: Tensor, k: Tensor, mask: Tensor | None, causal: bool, scale: float | None, grouped: bool) -> Tensor:
    products = (q @ _for_each_query_head(k, q, grouped).mT).to(torch.promote_types(q.dtype, torch.float32))
    scores = products * (q.shape[-1] ** -0.5 if scale is None else scale)
    if causal:
        scores = scores.where(torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).tril(), -torch.inf)
    if mask is None:
        return scores
    return scores.where(mask, -torch.inf) if mask.dtype == torch.bool else scores + mask


def _attend_with_statistics(q: Tensor, k: Tensor, v: Tensor, *how: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Also the softmax's row max and row sum, which FlashAttention's backward pass reads."""
    scores = _scores(q, k, *how[:4])
    row_max = scores.amax(-1, keepdim=True)
    return _attend(q, k, v, *how), row_max, (scores - row_max).exp().sum(-1, keepdim=True)


def _gradients(
    cotangent: Tensor, output: Tensor, row_max: Tensor, row_sum: Tensor, count: int, *arguments: Any
) -> list[Tensor]:
    """Of the first `count` arguments: the queries, the keys, the values and perhaps the mask."""
    # An operator's meaning runs below autograd, and the mode that is set here would not reach it.
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False), torch.enable_grad():
        operands: list[Any] = [x.detach().requires_grad_() for x in arguments[:count]]
        gradients = torch.autograd.grad(_attend(*operands, *arguments[count:]), operands, cotangent)
    return [torch.empty_like(x).copy_(gradient) for x, gradient in zip(arguments, gradients, strict=False)]


ATTENTION_FORWARD = define(f"attention_forward({_ARGUMENTS}) -> (Tensor, Tensor, Tensor)", _attend_with_statistics)
ATTENTION_BACKWARD = define(
    f"attention_backward(Tensor cotangent, Tensor output, Tensor row_max, Tensor row_sum, int count, {_ARGUMENTS})"
    " -> Tensor[]",
    _gradients,
    example=lambda *arguments: list(map(torch.empty_like, arguments[5 : 5 + arguments[4]])),
)


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *how: Any) -> Tensor:
        results = ATTENTION_FORWARD(q, k, v, mask, *how)
        *context.settings, seed = how
        context.save_for_backward(*results, q, k, v, mask, seed)
        return results[0]

    @staticmethod
    def backward(context: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        *tensors, seed = context.saved_tensors
        count = 4 if context.needs_input_grad[3] else 3
        gradients = ATTENTION_BACKWARD(cotangent, *tensors[:3], count, *tensors[3:], *context.settings, seed)
        return *gradients, *[None] * (len(context.needs_input_grad) - len(gradients))


def _attend_with_gradients(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *how: Any) -> Tensor:
    # No keys have no largest score, and only this kernel passes tangents.
    if k.shape[-2] == 0 or any(map(has_tangent, (q, k, v, mask))):
        with sdpa_kernel(SDPBackend.MATH):
            return _attend(q, k, v, mask, *how)
    return _Attention.apply(q, k, v, mask, *how)


ATTENTION = define(f"attention({_ARGUMENTS}) -> Tensor", _attend, with_gradients=_attend_with_gradients)
