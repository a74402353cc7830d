"""In inference, PyTorch's own transformer layers call operators that hold a whole layer and have no decomposition."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fusile.torch_backend.composites import LINEAR, MATMUL

# The `mask_type` of a mask over (batch, keys). The others broadcast as they are.
_KEY_PADDING = 1


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    projections = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (LINEAR(*projection).unflatten(2, (heads, -1)).transpose(1, 2) for projection in projections)
    scores = MATMUL(q, k.mT).to(torch.promote_types(q.dtype, torch.float32)) * (width // heads) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _KEY_PADDING else mask
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    weights = scores.softmax(-1).to(v.dtype)
    mixed = LINEAR(MATMUL(weights, v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return mixed, None if not need_weights else weights.mean(1) if average_weights else weights


def _encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    first_scale: Tensor,
    first_shift: Tensor,
    second_scale: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = in_weight, in_bias, out_weight, out_bias
        return _attention(x, x, x, width, heads, *weights, mask, need_weights=False, mask_type=mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        return LINEAR((F.gelu if use_gelu else F.relu)(LINEAR(x, up_weight, up_bias)), down_weight, down_bias)

    for block, scale, shift in (attend, first_scale, first_shift), (feed_forward, second_scale, second_shift):
        if norm_first:
            x = x + block(F.layer_norm(x, [width], scale, shift, eps))
        else:
            x = F.layer_norm(x + block(x), [width], scale, shift, eps)
    return x


LAYER_DECOMPOSITIONS: dict[Any, Any] = {
    torch.ops.aten._native_multi_head_attention.default: _attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
