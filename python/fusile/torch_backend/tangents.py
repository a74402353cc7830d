"""Tangents and cotangents that are more than plain tensors, of which a traced graph does not tell."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, fx
from torch.autograd import forward_ad

from fusile.torch_backend.explanation import Fallback, announce_fallbacks
from fusile.torch_backend.nodes import example_of, graphs_in

# Dynamo's graph enters a dual level without the bookkeeping of `forward_ad`.
_graph_has_duals = ContextVar("graph_has_duals", default=False)


def has_tangent(x: Any) -> bool:
    may_have = _graph_has_duals.get() or forward_ad._current_level >= 0
    return may_have and isinstance(x, Tensor) and forward_ad.unpack_dual(x, level=0).tangent is not None


def is_transformed(x: Tensor) -> bool:
    """Whether it has a tangent, is one of a batch of cotangents, or belongs to a transform of `torch.func`."""
    functorch = torch._C._functorch
    return bool(functorch.is_functorch_wrapped_tensor(x) or functorch.is_legacy_batchedtensor(x)) or has_tangent(x)


def compile_with_tangents(module: fx.GraphModule, trace: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
    """Tracing follows the dual tensors that the graph makes, but would lose the tangent of one from outside."""
    names = {getattr(node.target, "__name__", None) for graph in graphs_in(module) for node in graph.nodes}
    token = _graph_has_duals.set("_make_dual" in names)
    try:
        compiled = trace()
    finally:
        _graph_has_duals.reset(token)
    in_pytorch = _in_pytorch(module, "an input has a forward-mode tangent")

    def call(*arguments: Any) -> Any:
        if forward_ad._current_level >= 0 and any(map(has_tangent, arguments)):
            return in_pytorch(*arguments)
        return compiled(*arguments)

    return call


def taking_any_cotangents(compiled: Callable[..., Any], backward: fx.GraphModule) -> Callable[..., Any]:
    """A backward graph is traced before its cotangents exist, and no guard watches them."""
    placeholders = enumerate(backward.graph.find_nodes(op="placeholder"))
    positions = [i for i, node in placeholders if "tangents" in node.name and isinstance(example_of(node), Tensor)]
    in_pytorch = _in_pytorch(backward, "a cotangent is batched or has a forward-mode tangent")

    def call(arguments: list[Any]) -> Any:
        for position in positions:
            if is_transformed(cotangent := arguments[position]):
                return in_pytorch(*arguments)
            if cotangent.is_conj() or cotangent.is_neg():
                arguments[position] = cotangent.resolve_conj().resolve_neg()
        return compiled(arguments)

    return call


def _in_pytorch(module: fx.GraphModule, reason: str) -> Callable[..., Any]:
    """It warns at its first call."""

    @functools.cache
    def prepare() -> Callable[..., Any]:
        module.recompile()
        return announce_fallbacks(module.forward, [Fallback("the whole graph", reason)])

    return lambda *arguments: prepare()(*arguments)
