"""Which of PyTorch's decompositions tracing applies: those to Core ATen and a few more, but none that hides a rule."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from fusile.torch_backend.dropout import native_dropout
from fusile.torch_backend.fused_layers import LAYER_DECOMPOSITIONS
from fusile.torch_backend.operators import RULES

aten = torch.ops.aten

# Operators that Core ATen keeps, or does not know.
_FURTHER = (
    aten._adaptive_avg_pool2d,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten.as_strided_copy,
    aten.bucketize,
    aten.dist,
    aten.grid_sampler_2d,
    aten.linalg_vector_norm,
    aten.narrow_copy,
    aten.permute_copy,
    aten.repeat_interleave.Tensor,
    aten.unbind_copy,
    aten.upsample_bicubic2d,
    aten.upsample_bilinear2d,
    aten.upsample_trilinear3d,
    aten.view_copy,
)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = _core_aten_decompositions_post_autograd() | get_decompositions(_FURTHER) | LAYER_DECOMPOSITIONS
    table[aten.native_dropout.default] = native_dropout
    return {operator: function for operator, function in table.items() if operator not in RULES}
