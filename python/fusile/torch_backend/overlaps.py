"""Writes to an expanded tensor, whose elements share their memory.

PyTorch makes them functional by adding up the changes to all copies of an element, which is right only for one copy. So
a fill is made on one copy, and any other write is refused, as eager refuses or deprecates it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import HigherOrderOperator
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fusile.torch_backend.layout import typical

aten = torch.ops.aten


def _expanded_axes(x: Any) -> list[int]:
    if not isinstance(x, Tensor) or x.layout != torch.strided or x.is_nested or 0 not in map(_known, x.stride()):
        return []
    sizes = list(map(_known, x.shape))
    return [] if 0 in sizes else [n for n, size in enumerate(sizes) if size != 1 and _known(x.stride(n)) == 0]


def _known(size: Any) -> int | None:
    return None if has_free_unbacked_symbols(size) else typical(size)


class _Checking(TorchDispatchMode):  # type: ignore[misc]
    def __torch_dispatch__(
        self, operator: Any, _types: Any, arguments: Sequence[Any] = (), keywords: Mapping[str, Any] | None = None
    ) -> Any:
        keywords, parameters = keywords or {}, operator._schema.arguments
        named = {x.name: value for x, value in zip(parameters, arguments, strict=False)} | dict(keywords)
        written = tree_leaves([named.get(x.name) for x in parameters if x.is_write])
        keeps_elements = torch.Tag.inplace_view in operator.tags or operator.overloadpacket is aten.record_stream
        if keeps_elements or not any(map(_expanded_axes, written)):
            return operator(*arguments, **keywords)
        if operator.overloadpacket not in (aten.fill_, aten.zero_):
            raise RuntimeError(
                f"{operator}: more than one element of the written-to tensor refers to a single memory location; "
                "clone() the expanded tensor first"
            )
        x = arguments[0]
        shape = [1 if axis in _expanded_axes(x) else size for axis, size in enumerate(x.shape)]
        # Not through the expansion, where the old value would be added and subtracted.
        one_copy = aten.as_strided(x if x._base is None else x._base, shape, x.stride(), x.storage_offset())
        operator(one_copy, *arguments[1:], **keywords)
        return x


def _checked(node: fx.Node) -> Callable[..., Any]:
    target = node.target

    def write(*arguments: Any, **keywords: Any) -> Any:
        with _Checking():
            if isinstance(target, str):
                return getattr(arguments[0], target)(*arguments[1:], **keywords)
            return target(*arguments, **keywords)

    return write


def _may_write_to_expanded(node: fx.Node) -> bool:
    """A write returns what it has written, or no tensor."""
    expanded = [x for operand in node.all_input_nodes if _expanded_axes(x := operand.meta.get("example_value"))]
    result = node.meta.get("example_value")
    return any(result is None or any(x is leaf for leaf in tree_leaves(result)) for x in expanded)


def check_writes_to_expanded(module: fx.GraphModule) -> None:
    graphs = [part for part in module.modules() if isinstance(part, fx.GraphModule)]
    for node in (node for part in graphs for node in part.graph.nodes):
        is_call = node.op in ("call_function", "call_method") and not isinstance(node.target, HigherOrderOperator)
        if is_call and _may_write_to_expanded(node):
            node.op, node.target = "call_function", _checked(node)
            node.graph.owning_module.recompile()
