"""Operators that PyTorch would take apart before a back end sees them, and that Fusile wants whole.

Attention would become one of five library calls or be widened to float32, products would have their batch axes
flattened, and some others would lose their checks. So Dynamo's calls are redirected to stand-ins, most of which call
operators of our own that tracing leaves alone. A call from within another PyTorch function is not seen here, and
arrives in pieces.
"""

import operator
import types
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch._subclasses import FakeTensor
from torch.utils._pytree import tree_leaves

from fusile.torch_backend.assertions import require
from fusile.torch_backend.attention import ATTENTION
from fusile.torch_backend.dropout import SEED
from fusile.torch_backend.fidelity import called_like_eager
from fusile.torch_backend.grouped import OF_TRANSFORMERS, whole_grouped_mm
from fusile.torch_backend.nodes import HAS_OWN_GRADIENT, attribute_of, is_body, is_control, is_flex
from fusile.torch_backend.own_operators import define

MATMUL = define("matmul(Tensor a, Tensor b) -> Tensor", torch.matmul)
LINEAR = define("linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor", F.linear)


def _autocast(*tensors: Tensor | None) -> list[Tensor | None]:
    """What autocast does to the operands of a product. It does not know our operators."""

    def cast(x: Tensor | None) -> Tensor | None:
        if x is None or not x.is_floating_point() or x.dtype == torch.float64:
            return x
        return x.to(torch.get_autocast_dtype(x.device.type)) if torch.is_autocast_enabled(x.device.type) else x

    return [cast(x) for x in tensors]


# Each of these has the signature of the function that it stands in for, and is called while tracing.


def whole_matmul(input: Tensor, other: Tensor) -> Tensor:
    return MATMUL(*_autocast(input, other))


def whole_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return LINEAR(*_autocast(input, weight, bias))


def whole_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    seed = SEED(query.device) if dropout_p != 0 else None
    return ATTENTION(*_autocast(query, key, value, attn_mask), is_causal, scale, enable_gqa, dropout_p, seed)


def whole_one_hot(tensor: Tensor, num_classes: Any = -1) -> Tensor:
    result = called_like_eager(F.one_hot)(tensor, num_classes)
    if tensor.device.type == "cpu":
        require((tensor >= 0) & (tensor < result.shape[-1]), "one_hot: a class is out of range")
    return result


def _with_whole_attention(function: Any) -> Callable[..., Any]:
    """A copy of one of PyTorch's Python functions, which calls the stand-in."""
    names = {**function.__globals__, "scaled_dot_product_attention": whole_attention}
    copy = types.FunctionType(function.__code__, names, f"whole_{function.__name__}", function.__defaults__)
    names[function.__name__] = copy
    return copy


_TAKEN_APART_EARLY = (
    F.hardshrink,
    F.interpolate,
    F.max_pool1d,
    F.multi_margin_loss,
    F.multilabel_margin_loss,
)

# By the target of a node: a function, or the name of a method or of another library's operator.
_STAND_INS: dict[Any, Callable[..., Tensor]] = {
    "matmul": whole_matmul,
    operator.matmul: whole_matmul,
    torch.matmul: whole_matmul,
    F.linear: whole_linear,
    F.scaled_dot_product_attention: whole_attention,
    F.one_hot: whole_one_hot,
    OF_TRANSFORMERS: whole_grouped_mm,
    **{function: called_like_eager(function) for function in _TAKEN_APART_EARLY},
    F.multi_head_attention_forward: _with_whole_attention(F.multi_head_attention_forward),
}


def _is_plain(node: fx.Node) -> bool:
    """Tensor subclasses and function transforms such as vmap have no rules for our operators."""
    values = tree_leaves([operand.meta.get("example_value") for operand in node.all_input_nodes])
    tensors = [value for value in values if isinstance(value, Tensor)]
    return all(type(x) is FakeTensor and x.layout == torch.strided for x in tensors)


def _is_checkpoint(node: fx.Node) -> bool:
    return node.target is getattr(torch.ops.higher_order, "tag_activation_checkpoint", None)


_CHANGING_GRADIENTS = ("detach", "autograd_function_apply", "_set_grad_enabled", "_get_data_attr")


def _note_own_gradients(node: fx.Node) -> None:
    """Once FlexAttention's `score_mod` is traced into ATen operators, these cannot be seen."""
    bodies = [attribute_of(body).graph for body in filter(is_body, node.all_input_nodes)]
    names = {getattr(inner.target, "__name__", inner.target) for body in bodies for inner in body.nodes}
    if not names.isdisjoint(_CHANGING_GRADIENTS):
        node.update_arg(6, {**node.args[6], HAS_OWN_GRADIENT: True})


def keep_composites_whole(module: fx.GraphModule) -> None:
    for node in module.graph.nodes:
        is_call = node.op in ("call_function", "call_method")
        target = str(node.target) if isinstance(node.target, torch._ops.OpOverloadPacket) else node.target
        if is_call and target in _STAND_INS and "out" not in node.kwargs and _is_plain(node):
            node.op, node.target = "call_function", _STAND_INS[target]
        if is_flex(node):
            _note_own_gradients(node)
        for body in filter(is_body, node.all_input_nodes if is_control(node) or _is_checkpoint(node) else ()):
            keep_composites_whole(attribute_of(body))
    module.recompile()
