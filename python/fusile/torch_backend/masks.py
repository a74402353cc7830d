"""Has the backward pass of attention make its mask again, where that is made of positions and vectors.

Saved, the mask would be a matrix like any other, of which a kernel must read each element to find the tiles to skip.
"""

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusile.torch_backend.attention import ATTENTION_BACKWARD
from fusile.torch_backend.nodes import example_of, is_pointwise, is_view, mark_recomputed

aten = torch.ops.aten

_MASK = [argument.name for argument in ATTENTION_BACKWARD._schema.arguments].index("mask")
_OF_SIZES = (aten.arange, aten.full, aten.ones, aten.zeros, aten.new_ones, aten.new_zeros, aten.scalar_tensor)
_OF_ELEMENTS = (aten.tril, aten.triu, aten.__and__, aten.__or__)


def recompute_masks(joint: fx.Graph) -> None:
    masks = {node.args[_MASK] for node in joint.find_nodes(op="call_function", target=ATTENTION_BACKWARD)} - {None}
    positions = _made_of_sizes(joint) if masks else set()
    for mask in masks:
        mark_recomputed(_steps_to(mask, positions))


def _is_cheap(node: fx.Node) -> bool:
    is_listed = getattr(node.target, "overloadpacket", None) in (*_OF_SIZES, *_OF_ELEMENTS)
    return is_listed or is_view(node) or is_pointwise(node)


def _tensors_of(node: fx.Node) -> list[fx.Node]:
    return [operand for operand in node.all_input_nodes if isinstance(example_of(operand), Tensor)]


def _made_of_sizes(joint: fx.Graph) -> set[fx.Node]:
    found: set[fx.Node] = set()
    for node in joint.nodes:
        if (_is_cheap(node) or node.target is aten.index.Tensor) and found.issuperset(_tensors_of(node)):
            found.add(node)
    return found


def _steps_to(mask: fx.Node, positions: set[fx.Node]) -> set[fx.Node]:
    """Those from the positions and the vectors on. None if some matrix would have to be saved all the same."""
    steps: set[fx.Node] = set()
    waiting = [mask]
    while waiting:
        node = waiting.pop()
        shape = example_of(node).shape
        is_vector = len(shape) < 2 or any(statically_known_true(size == 1) for size in shape[-2:])
        if node in steps or (is_vector and node not in positions):
            continue
        if not _is_cheap(node) and node not in positions:
            return set()
        steps.add(node)
        waiting += _tensors_of(node)
    return steps
