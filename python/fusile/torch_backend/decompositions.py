"""Which of PyTorch's decompositions tracing applies: those to Core ATen and a few more, but none that hides a rule."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch._decomp import decompositions as torch_decompositions

from fusile.torch_backend.dropout import native_dropout
from fusile.torch_backend.fidelity import like_eager
from fusile.torch_backend.foreach import FOREACH_DECOMPOSITIONS
from fusile.torch_backend.fused_layers import LAYER_DECOMPOSITIONS
from fusile.torch_backend.operators import RULES

aten = torch.ops.aten

# Operators that Core ATen keeps, or does not know.
_FURTHER = (
    aten._batch_norm_with_update_functional,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten.as_strided_copy,
    aten.batch_norm_backward,
    aten.dist,
    aten.grid_sampler_2d,
    aten.linalg_vector_norm,
    aten.narrow_copy,
    aten.permute_copy,
    aten.repeat_interleave.Tensor,
    aten.unbind_copy,
    aten.upsample_bicubic2d.vec,
    aten.upsample_bilinear2d,
    aten.upsample_trilinear3d,
    aten.view_copy.dtype,
)

# Their backward passes read their results. In pieces, they can be computed again from an input that is stored anyway.
_CHEAPER_IN_PIECES = (aten._log_softmax,)

# Views that their schemas do not declare, and an assertion.
_NOT_COMPUTING = (
    aten._unsafe_view.default,
    aten.unsafe_split.Tensor,
    aten.unsafe_split_with_sizes.default,
    aten._assert_async.default,
)

# The `reduction` of a loss.
_NONE, _MEAN = 0, 1


def _nll_loss_backward(
    cotangent: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int, total: Tensor
) -> Tensor:
    """A comparison fuses into what reads it, where PyTorch's scatter would store a tensor as large as the logits."""
    axis = min(x.dim() - 1, 1)
    by_class = [-1, *[1] * (x.dim() - 1 - axis)]
    labels = target.unsqueeze(axis)
    factor = cotangent.unsqueeze(axis) if reduction == _NONE else cotangent / total if reduction == _MEAN else cotangent
    if weight is not None:
        factor = factor * weight.view(by_class)
    is_label = torch.arange(x.shape[axis], device=x.device).view(by_class) == labels
    return torch.where(is_label & (labels != ignored), -factor, 0)


def _unless_integers(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """Eager truncates the ends first, and then each step, which the last bit of its own arithmetic may decide."""

    def decompose(*arguments: Any, dtype: Any = None, **keywords: Any) -> Any:
        is_inexact = dtype is None or dtype.is_floating_point or dtype.is_complex
        return decomposition(*arguments, dtype=dtype, **keywords) if is_inexact else NotImplemented

    return decompose


@functools.cache
def decompositions(for_training: bool) -> dict[Any, Callable[..., Any]]:
    table = _core_aten_decompositions_post_autograd() | get_decompositions(_FURTHER) | LAYER_DECOMPOSITIONS
    table |= FOREACH_DECOMPOSITIONS
    table[aten.native_dropout.default] = native_dropout
    table[aten.nll_loss_backward.default] = table[aten.nll_loss2d_backward.default] = _nll_loss_backward
    table[aten.view_copy.default] = lambda x, shape: x.clone(memory_format=torch.contiguous_format).view(shape)
    # Looked up at each call, since byte_images.py replaces it.
    table[aten.upsample_bicubic2d.default] = lambda *given: torch_decompositions.upsample_bicubic2d_default(*given)
    table |= {x: _unless_integers(table[x]) for x in table if x.overloadpacket in (aten.linspace, aten.logspace)}
    # Tracing would drop an assertion without a message as dead code.
    table[aten._assert_async.default] = lambda holds: aten._assert_async.msg(holds, "an assertion failed")
    # In pieces it would take any probability, and draw other numbers than eager.
    del table[aten.bernoulli.default]
    table = {operator: function for operator, function in table.items() if operator not in RULES}
    return table | get_decompositions(_CHEAPER_IN_PIECES) if for_training else table


@functools.cache
def tracing_table(for_training: bool) -> dict[Any, Callable[..., Any]]:
    """The decompositions, with each operator that Fusile takes over held to what eager does."""
    table = decompositions(for_training)
    computing = [x for x in (*table, *RULES) if not x.is_view and not x._schema.is_mutable and x not in _NOT_COMPUTING]
    return table | {operator: like_eager(operator, table.get(operator)) for operator in computing}
