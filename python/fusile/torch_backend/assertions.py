"""The checks that eager kernels make of values on the CPU, as assertions in the graph.

Fusile's own gathers and updates check their indices too, but only those that they read. So the assertion about an index
is made always, and dropped where the whole result is sure to be computed.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import guard_or_false

from fusile.torch_backend.layout import Layout
from fusile.torch_backend.nodes import (
    attribute_of,
    example_of,
    is_assertion,
    is_backward,
    is_body,
    is_pointwise,
    is_view,
    is_write,
)

aten = torch.ops.aten

# PyTorch 2.11 would drop it as dead code, and a failed Cholesky factorization would go unnoticed.
fx.node.has_side_effect(aten._linalg_check_errors.default)

# In the `meta` of an assertion about indices, and of the node that uses them: a mark that only those share.
_PAIR = "fusile_checked_indices"

# Truths that must all hold, each with what is wrong otherwise.
_Conditions = Iterator[tuple[Tensor, str]]


def require(holds: Tensor, complaint: str) -> None:
    aten._assert_async.msg(holds.all(), complaint)


def _distinct(x: Tensor) -> Tensor:
    for axis in Layout.of(x).repeated:
        x = x.narrow(axis, 0, 1)
    return x


def _is_empty(*tensors: Any) -> bool:
    return any(isinstance(x, Tensor) and guard_or_false(x.numel() == 0) for x in tensors)


def _is_integer(x: Any) -> bool:
    if isinstance(x, Tensor):
        return not (x.is_floating_point() or x.is_complex())
    return isinstance(x, int | torch.SymInt)


def _divisor(self: Any, other: Any, rounding_mode: str | None = "floor") -> _Conditions:
    if rounding_mode is None or not _is_integer(self) or not _is_integer(other) or _is_empty(self, other):
        return
    if isinstance(other, Tensor):
        is_narrowed = other.dim() == 0 and isinstance(self, Tensor) and self.dim() > 0 and self.dtype != torch.bool
        yield (other.to(self.dtype) if is_narrowed else _distinct(other)) != 0, "ZeroDivisionError"
    else:
        guard_or_false(other == 0)  # A zero compiles anew, and eager refuses it.


def _probabilities(self: Tensor, target: Tensor, **_: Any) -> _Conditions:
    for name, x in ("input", self), ("target", target):
        yield (x >= 0) & (x <= 1), f"all elements of {name} should be between 0 and 1"


def _sources(self: Tensor, mask: Tensor, source: Tensor) -> _Conditions:
    chosen = mask.expand(torch.broadcast_shapes(self.shape, mask.shape))
    yield chosen.sum() <= source.numel(), "the mask picks more elements than the source has"


def _repeats(repeats: Tensor, output_size: Any = None) -> _Conditions:
    yield repeats >= 0, "repeats can not be negative"
    if output_size is not None:
        yield repeats.sum() == output_size, "output_size is not the sum of the repeats"


def _fill(self: Tensor, value: Any, **_: Any) -> _Conditions:
    if isinstance(value, Tensor) and value.dtype != self.dtype and self.dtype != torch.bool and not value.is_complex():
        limits, number = (torch.iinfo if _is_integer(self) else torch.finfo)(self.dtype), value.double()
        lowest = -limits.max if limits.min == 0 and _is_integer(value) else limits.min
        fits = (number >= float(lowest)) & (number <= float(limits.max))
        yield fits if _is_integer(self) else fits | ~number.isfinite(), "the value overflows the tensor's type"


def _in_range(index: Tensor, size: Any, *, from_end: bool = False) -> tuple[Tensor, str]:
    positions = _distinct(index).long()
    return (positions >= (-size if from_end else 0)) & (positions < size), "an index is out of range"


def _unpooled(self: Tensor, indices: Tensor, output_size: Any, **_: Any) -> _Conditions:
    yield _in_range(indices, math.prod(output_size))


def _classes(self: Tensor, target: Tensor, **_: Any) -> _Conditions:
    yield _in_range(target, self.shape[-1] if self.dim() else 1)


def _classes_or_ends(self: Tensor, target: Tensor, **_: Any) -> _Conditions:
    yield _in_range(target + 1, (self.shape[-1] if self.dim() else 1) + 1)


def _sorter(sorted_sequence: Tensor, sorter: Tensor | None = None, **_: Any) -> _Conditions:
    if sorter is not None:
        yield _in_range(sorter, sorted_sequence.shape[-1])


def _along(self: Tensor, dim: int, index: Tensor, *, from_end: bool = False, **_: Any) -> _Conditions:
    yield _in_range(index, self.shape[dim] if self.dim() else 1, from_end=from_end)


def _subscripts(self: Tensor, indices: Any, **_: Any) -> _Conditions:
    for size, index in zip(self.shape, indices, strict=False):
        if index is not None and index.dtype in (torch.bool, torch.uint8):
            return
        if index is not None and not _is_empty(self, *indices):
            yield _in_range(index, size, from_end=True)


# By the operator's name. Each takes the operator's arguments by theirs.
_OF_VALUES: dict[str, Callable[..., _Conditions]] = {
    "div": lambda self, other, rounding_mode=None: _divisor(self, other, rounding_mode),
    **dict.fromkeys(("floor_divide", "fmod", "remainder"), _divisor),
    **dict.fromkeys(("max_unpool2d", "max_unpool3d"), _unpooled),
    **dict.fromkeys(("masked_fill", "index_fill"), _fill),
    "binary_cross_entropy": _probabilities,
    "masked_scatter": _sources,
    "multi_margin_loss": _classes,
    "multilabel_margin_loss_forward": _classes_or_ends,
    "repeat_interleave": _repeats,
    "searchsorted": _sorter,
}
_OF_INDICES: dict[str, Callable[..., _Conditions]] = {
    **dict.fromkeys(("gather", "scatter", "scatter_add", "scatter_reduce"), _along),
    **dict.fromkeys(("index_select", "index_add", "index_copy", "index_reduce"), _along),
    **dict.fromkeys(("index", "index_put"), _subscripts),
    "embedding": lambda weight, indices, **_: _along(weight, 0, indices),
    "index_fill": lambda **arguments: _along(**arguments, from_end=True),
}


@contextlib.contextmanager
def assert_valid(operator: Any, arguments: Mapping[str, Any]) -> Iterator[None]:
    """The block traces the operator itself."""
    name, graph, pair = operator._opname, get_proxy_mode().tracer.graph, None
    # On a GPU, eager divides by zero in silence, and an assertion that fails ends the process's use of the device.
    is_on_cpu = all(x.device.type == "cpu" for x in arguments.values() if isinstance(x, Tensor))
    for checks in (_OF_VALUES, _OF_INDICES) if is_on_cpu else ():
        for holds, complaint in checks[name](**arguments) if name in checks else ():
            require(holds, f"{name}: {complaint}")
            if checks is _OF_INDICES and not _is_empty(*arguments.values()):
                pair = next(iter(reversed(graph.nodes))).meta[_PAIR] = pair or f"{len(graph.nodes)}"
    yield
    if pair:
        next(node for node in reversed(graph.nodes) if node.target is operator).meta[_PAIR] = pair


_GATHERS = {"embedding", "gather", "index", "index_select"}
_UPDATES = _OF_INDICES.keys() - _GATHERS
_READ_SHAPES = {"full_like", "sym_size"}
# They may leave elements of their first operand unread.
_READ_PARTS = {"slice", "select", "split_with_sizes", "diagonal", "unfold", "as_strided", "constant_pad_nd", "copy"}
_READ_PARTS |= {"convolution", "avg_pool2d", "avg_pool3d", "max_pool2d_with_indices", "max_pool3d_with_indices"}
_READ_PARTS |= {"slice_scatter", "select_scatter", "_unsafe_index", "fill", *_OF_INDICES}


def guards_effects(assertion: fx.Node) -> bool:
    """Whether what follows must wait for it. A gather stays within its table anyway, and a GPU reports too late."""
    return _PAIR not in assertion.meta and example_of(assertion.args[0]).device.type == "cpu"


def drop_needless_assertions(graph: fx.Graph) -> None:
    for body in map(attribute_of, filter(is_body, graph.nodes)):
        drop_needless_assertions(body.graph)
        body.recompile()
    repeating = _repeating(graph)
    checking = [node for node in _computed_whole(graph) if _PAIR in node.meta]
    covered = {node.meta[_PAIR] for node in checking if _name_of(node) not in _GATHERS or node.args[0] not in repeating}
    for node in [node for node in graph.nodes if is_assertion(node) and node.meta.get(_PAIR) in covered]:
        graph.erase_node(node)
    graph.eliminate_dead_code()


def _name_of(node: fx.Node) -> str | None:
    return getattr(node.target, "_opname", None)


def _computed_whole(graph: fx.Graph) -> set[fx.Node]:
    whole = {graph.output_node(), *filter(is_write, graph.nodes)}
    needed = set(whole)
    for node in reversed(graph.nodes):
        # A gradient may never be asked for.
        if node not in needed or (is_backward(node) and not is_write(node)) or _name_of(node) in _READ_SHAPES:
            continue
        needed.update(node.all_input_nodes)
        if node in whole or _name_of(node) in _UPDATES:
            skipped = node.args[0] if _name_of(node) in _READ_PARTS else None
            whole.update([node, *(operand for operand in node.all_input_nodes if operand is not skipped)])
    return whole


def _repeating(graph: fx.Graph) -> set[fx.Node]:
    """Those that may be the same all along an axis, so that a gather from one need not look at its index."""
    found: set[fx.Node] = set()
    for node in graph.nodes:
        if not isinstance(example := example_of(node), Tensor) or example.layout != torch.strided or example.is_nested:
            continue
        operands = [x for x in node.all_input_nodes if isinstance(example_of(x), Tensor)]
        is_made = node.op != "placeholder" and (not operands or _name_of(node) in ("full_like", "fill", "repeat"))
        inherits = (is_view(node) or is_pointwise(node)) and not found.isdisjoint(operands)
        if is_made or inherits or Layout.of(example).repeated:
            found.add(node)
    return found
