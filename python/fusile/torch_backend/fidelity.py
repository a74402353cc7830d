"""Makes a traced operator act as its eager kernel does: it refuses the same calls, and gives the same strides."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import guard_or_false
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from fusile.torch_backend.assertions import assert_valid
from fusile.torch_backend.layout import strides_in_order, typical
from fusile.torch_backend.nodes import REFUSAL
from fusile.torch_backend.probing import Answer, ask_eager

aten = torch.ops.aten

# Functionalization spells writes with these, and relies on their strides.
_WRITES = ("copy", "as_strided_scatter", "diagonal_scatter", "select_scatter", "slice_scatter")
# The true sizes choose their kernels, as fake tensors know, or must be the sum of an operand's elements.
_UNLIKE_MINIATURES = ("convolution", "attention", "transformer", "repeat_interleave")
# On a GPU they would load a library that the compiled graph may never need.
_IN_LIBRARIES = ("mm", "mv", "dot", "matmul", "linear", "fft", "cdist", "cudnn")
# PyTorch 2.11 passes it the address of a symbolic size as that size.
_GIVEN_NO_SIZES = ("_fused_rms_norm",)

# The operators and decompositions under way, from the one that the program called to the part of it at hand.
_tracing: ContextVar[tuple[Any, ...]] = ContextVar("tracing", default=())


def like_eager(operator: Any, decomposition: Callable[..., Any] | None) -> Callable[..., Any]:
    """An entry for the table of decompositions. Without a `decomposition`, the operator stays whole."""
    names = [argument.name for argument in operator._schema.arguments]

    def trace(*arguments: Any, **keywords: Any) -> Any:
        outer = _tracing.get()
        if outer[-1:] == (operator,):
            return NotImplemented
        if torch._C._current_graph_task_id() != -1:  # A backward pass meets only what its forward pass accepted.
            return decomposition(*arguments, **keywords) if decomposition else NotImplemented
        named = dict(zip(names, arguments, strict=False)) | keywords
        with _within(operator):
            answer = Answer() if outer else _ask(operator, named)
            if answer.refusal:
                return _refused(operator, arguments, keywords, answer.refusal)
            with assert_valid(operator, named):
                with _within(decomposition):  # It may call its own operator, as `roll` does for each axis.
                    results = decomposition(*arguments, **keywords) if decomposition else NotImplemented
                results = operator(*arguments, **keywords) if results is NotImplemented else results
            return _arranged(results, answer.orders, named) if answer.orders else results

    return trace


def called_like_eager(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A stand-in for a function that PyTorch takes apart before any table of decompositions is asked."""

    def like_eager(*arguments: Any, **keywords: Any) -> Tensor:
        # An integer in a tensor may be a size, which its miniature would not keep.
        numbers = [x for x in tree_leaves((arguments[1:], keywords)) if isinstance(x, Tensor) and x.dim() == 0]
        answer = ask_eager(function, arguments, keywords) if all(map(torch.is_floating_point, numbers)) else Answer()
        if answer.refusal:
            raise RuntimeError(answer.refusal)
        result = function(*arguments, **keywords)
        order = answer.orders[0] if len(answer.orders) == 1 else None
        return result if order is None or _has_order(result, order) else _empty_like(result, order).copy_(result)

    return like_eager


@contextlib.contextmanager
def _within(operator: Any) -> Iterator[None]:
    token = _tracing.set((*_tracing.get(), operator))
    try:
        yield
    finally:
        _tracing.reset(token)


def _ask(operator: Any, arguments: Mapping[str, Any]) -> Answer:
    name, leaves = operator._opname, tree_leaves(arguments)
    tensors = [x for x in leaves if isinstance(x, Tensor)]
    left_out = _UNLIKE_MINIATURES + _GIVEN_NO_SIZES + (_IN_LIBRARIES if any(x.is_cuda for x in tensors) else ())
    if name == "convolution" and not tensors[0].is_floating_point():
        return Answer(ask_eager(operator, (), arguments).refusal)
    if name == "arange":  # Its length would not shrink.
        return ask_eager(aten.arange.default, (), {"end": 1, "dtype": arguments.get("dtype")})
    draws = torch.Tag.nondeterministic_seeded in operator.tags or name == "uniform"
    if draws or name in _WRITES or any(part in name for part in left_out):
        return Answer()
    for parameter in operator._schema.arguments:
        if isinstance(number := arguments.get(parameter.name), torch.SymInt) and "int" not in str(parameter.type):
            _guard_range(number, {x.dtype for x in tensors} | {arguments.get("dtype")})
    return ask_eager(operator, (), arguments)


def _guard_range(number: Any, dtypes: set[Any]) -> None:
    """Eager is asked about one value of a symbolic number. These guards ask again where the answer may differ."""
    for dtype in dtypes & {torch.uint8, torch.int8, torch.int16, torch.int32, torch.float16}:
        limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
        guard_or_false(number < int(limits.min))
        guard_or_false(number > int(limits.max))


def _refused(operator: Any, arguments: Sequence[Any], keywords: Mapping[str, Any], refusal: str) -> Any:
    """The node is left to PyTorch, which then raises its own error, about the true operands."""
    results = operator(*arguments, **keywords)
    for node in reversed(get_proxy_mode().tracer.graph.nodes):
        if node.target is operator:
            node.meta[REFUSAL] = refusal
            break
    return results


def _arranged(results: Any, orders: Sequence[Sequence[int] | None], arguments: Mapping[str, Any]) -> Any:
    """Within a region, a copy costs nothing."""
    taken = {StorageWeakRef(x.untyped_storage()) for x in tree_leaves(arguments) if isinstance(x, Tensor)}

    def arrange(x: Any, order: Sequence[int] | None) -> Any:
        if order is None or not isinstance(x, Tensor) or x.dim() != len(order):
            return x
        storage = StorageWeakRef(x.untyped_storage())
        if _has_order(x, order) and storage not in taken:
            taken.add(storage)
            return x
        return aten.copy(_empty_like(x, order), x)

    leaves, structure = tree_flatten(results)
    return tree_unflatten(list(map(arrange, leaves, orders)), structure) if len(leaves) == len(orders) else results


def _has_order(x: Tensor, order: Sequence[int]) -> bool:
    return list(map(typical, x.stride())) == strides_in_order(list(map(typical, x.shape)), order)


def _empty_like(x: Tensor, order: Sequence[int]) -> Tensor:
    return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device)
