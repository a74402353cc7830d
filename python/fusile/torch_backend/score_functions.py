"""Evaluates FlexAttention's `score_mod` and `mask_mod`, which PyTorch traces on scalars, for all scores at once.

A value that stands for such a scalar has the four axes of the scores, and the size 1 along those that it does not
depend on. As in PyTorch's own kernels, none is rounded to 16 bits.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.utils._pytree import tree_leaves

from fusile import Value, ops
from fusile.torch_backend.nodes import attribute_of, example_of, is_pointwise, is_view
from fusile.torch_backend.operators import RULES
from fusile.torch_backend.operators.call import Call, Operand, Unsupported, aten, cast, widened
from fusile.torch_backend.sizes import SYMBOLIC

_RANK = 4
_ON_SCALARS = (aten.lift_fresh_copy.default, aten.full_like.default, aten.copy.default, aten.floor_divide.default)


@dataclass(frozen=True)
class _Lookup:
    """A tensor of which the first axes have been indexed, as in `documents[b]` before `[q]`."""

    table: Operand
    indices: tuple[Operand, ...]


def _wide_scalar(example: Tensor) -> Tensor:
    return example.new_empty((), dtype=torch.int64 if example.dtype == torch.int32 else widened(example.dtype))


def _is_spread(x: Any) -> bool:
    return isinstance(x, _Lookup) or (isinstance(x, Operand) and len(x.value.shape) != x.rank)


class ScoreFunctions:
    def __init__(self, call: Call, shape: Sequence[Any]) -> None:
        """`shape` is the batch, the heads, the queries and the keys."""
        self._call = call
        sizes = call.sizes(shape)
        self._rows = [*sizes[:-1], 1]
        self.positions = [
            call.builder.iota([size if other == axis else 1 for other, size in enumerate(sizes)], axis)
            for axis in range(_RANK)
        ]

    def apply(self, body: fx.GraphModule, scores: Sequence[Value], captured: Sequence[Any]) -> Value:
        """The body takes the score, if any, the four positions, and what it has captured."""
        parameters = body.graph.find_nodes(op="placeholder")
        spread = [*scores, *self.positions]
        known: dict[fx.Node, Any] = dict(zip(parameters[len(spread) :], map(self._captured, captured), strict=True))
        known |= {node: Operand(x, _wide_scalar(example_of(node))) for node, x in zip(parameters, spread, strict=False)}
        result = body.graph.output_node().all_input_nodes[0]
        # Gathers check their own indices, so the body's assertions are left out.
        needed = {result}
        for node in reversed(body.graph.nodes):
            needed.update(node.all_input_nodes if node in needed else ())
        for node in body.graph.nodes:
            if node in needed and node not in known:
                known[node] = self._evaluate(node, *fx.node.map_arg((node.args, node.kwargs), known.get))
        value: Value = known[result].value
        return value

    def _evaluate(self, node: fx.Node, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        example = example_of(node)
        if node.op == "get_attr":
            with unset_fake_temporarily():
                return Operand(self._call.builder.constant(attribute_of(node).detach().contiguous()), example)
        if isinstance(example, SYMBOLIC):
            return example
        if node.target is aten.index.Tensor and any(map(_is_spread, [arguments[0], *arguments[1]])):
            return self._index(example, *arguments)
        if node.target not in RULES or not isinstance(example, Tensor):
            raise Unsupported(f"its score_mod or mask_mod has {node.target}: Fusile has no rule for it")
        is_spread = any(map(_is_spread, tree_leaves((arguments, keywords))))
        if example.dim() == 0 and is_spread and is_view(node) and not isinstance(arguments[0], _Lookup):
            return arguments[0]
        if is_spread and (example.dim() > 0 or not (is_pointwise(node) or node.target in _ON_SCALARS)):
            raise Unsupported(f"its score_mod or mask_mod has {node.target}, which is not elementwise")
        call = replace(self._call, example=_wide_scalar(example) if example.dim() == 0 else example)
        value = RULES[node.target](call, *arguments, **keywords)
        return Operand(cast(value, call.dtype), call.example) if is_spread else call.conform(value, call.example)

    def _index(self, example: Tensor, x: Operand | _Lookup, indices: Sequence[Operand | None]) -> Operand | _Lookup:
        scalars = tuple(index for index in indices if index is not None and index.rank == 0)
        if len(scalars) != len(indices):
            raise Unsupported("its score_mod or mask_mod indexes with more than scalars")
        lookup = _Lookup(x.table, x.indices + scalars) if isinstance(x, _Lookup) else _Lookup(x, scalars)
        if example.dim() > 0:
            return lookup
        return self._as_scalar(self._read(lookup), example)

    def _captured(self, x: Any) -> Any:
        is_number = isinstance(x, Operand) and x.rank == 0 and x.dtype.is_floating_point
        return self._as_scalar(x.value, x.example) if is_number else x

    def _as_scalar(self, x: Value, example: Tensor) -> Operand:
        """With a float for each row, its gradient is a sum over the keys, which stays on chip."""
        wide = _wide_scalar(example)
        if wide.dtype.is_floating_point and (not x.shape or x.shape[-1] == 1):
            x = ops.broadcast_to(x, self._rows)
        return Operand(cast(x, wide.dtype), wide)

    def _read(self, lookup: _Lookup) -> Value:
        """An axis that is indexed by a position alone needs no gather, nor its gradient a scatter."""
        table = lookup.table.value
        indices = [index.to(torch.int64) for index in lookup.indices]
        indices = [index if index.shape else ops.reshape(index, [1] * _RANK) for index in indices]
        viewed = {}  # By the axis of the scores: that of the table.
        for axis, position in enumerate(self.positions):
            spanning = [i for i, index in enumerate(indices) if index is position or index.shape[axis] != 1]
            if len(spanning) == 1 and indices[spanning[0]] is position:
                viewed[axis] = spanning[0]
                table = ops.narrow(table, spanning[0], 0, position.shape[axis])
        gathered = [i for i in range(len(indices)) if i not in viewed.values()]
        sizes: list[Any] = [table.shape[i] for i in gathered]
        shape = [table.shape[viewed[axis]] if axis in viewed else 1 for axis in range(_RANK)]
        table = ops.transpose(table, [*viewed.values(), *gathered])
        if not gathered:
            return ops.reshape(table, shape)
        count = math.prod(sizes)
        offset = _offset([indices[i] for i in gathered], sizes, count)
        elements = ops.take(ops.reshape(table, [*shape, count]), offset, -1)
        paired = ops.transpose(elements, [axis + side for axis in range(_RANK) for side in (0, _RANK)])
        return ops.reshape(paired, [a * b for a, b in zip(shape, offset.shape, strict=True)])


def _offset(indices: Sequence[Value], sizes: Sequence[Any], count: Any) -> Value:
    """Row-major, and out of range if any index is."""
    offset = indices[0]
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        position = ops.where(index < 0, index + size, index)
        offset = ops.where((position < 0) | (position >= size), count, offset * size + position)
    return offset
