"""Forward-mode derivatives, of which a traced graph does not tell."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, fx
from torch.autograd import forward_ad

from fusile.torch_backend.explanation import Fallback, announce_fallbacks

# Dynamo's graph enters a dual level without the bookkeeping of `forward_ad`.
_graph_has_duals = ContextVar("graph_has_duals", default=False)


def has_tangent(x: Any) -> bool:
    may_have = _graph_has_duals.get() or forward_ad._current_level >= 0
    return may_have and isinstance(x, Tensor) and forward_ad.unpack_dual(x, level=0).tangent is not None


def is_transformed(x: Tensor) -> bool:
    """Whether it has a tangent, or belongs to a transform of `torch.func`."""
    return bool(torch._C._functorch.is_functorch_wrapped_tensor(x)) or has_tangent(x)


def compile_with_tangents(module: fx.GraphModule, trace: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
    """Tracing follows the dual tensors that the graph makes, but would lose the tangent of one from outside."""
    graphs = [part.graph for part in module.modules() if isinstance(part, fx.GraphModule)]
    names = {getattr(node.target, "__name__", None) for graph in graphs for node in graph.nodes}
    token = _graph_has_duals.set("_make_dual" in names)
    try:
        compiled = trace()
    finally:
        _graph_has_duals.reset(token)
    fallback = Fallback("the whole graph", "an input has a forward-mode tangent")
    in_pytorch = functools.cache(lambda: announce_fallbacks(module.forward, [fallback]))

    def call(*arguments: Any) -> Any:
        if forward_ad._current_level >= 0 and any(map(has_tangent, arguments)):
            return in_pytorch()(*arguments)
        return compiled(*arguments)

    return call
