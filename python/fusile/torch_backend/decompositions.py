"""Which of PyTorch's decompositions tracing applies: those to Core ATen and a few more, but none that hides a rule."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from fusile.torch_backend.operators import RULES

aten = torch.ops.aten

# Operators that Core ATen keeps, or does not know.
_FURTHER = (
    aten._adaptive_avg_pool2d,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten.addmv,
    aten.bucketize,
    aten.dist,
    aten.exp2,
    aten.fmax,
    aten.fmin,
    aten.grid_sampler_2d,
    aten.linalg_vector_norm,
    aten.repeat_interleave.Tensor,
    aten.upsample_bicubic2d,
    aten.upsample_bilinear2d,
    aten.upsample_trilinear3d,
)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = _core_aten_decompositions_post_autograd() | get_decompositions(_FURTHER)
    return {operator: function for operator, function in table.items() if operator not in RULES}
