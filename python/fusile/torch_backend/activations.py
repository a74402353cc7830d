"""Has the backward pass compute an activation again, for the gradient of the weights that follow it.

The epilogue that applies its derivative has read its operands anyway, so that costs one store, and spares a fifth of
what a transformer saves.
"""

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from fusile.torch_backend.grouped import GROUPED_MM
from fusile.torch_backend.nodes import base_of, is_backward, is_pointwise, with_views

aten = torch.ops.aten

_PRODUCTS = (aten.mm.default, aten.addmm.default, aten._grouped_mm.default, GROUPED_MM)
# Those of GELU, spelled out, and a gate.
_MOST_STEPS = 16


def recompute_activations(joint: fx.Graph) -> None:
    for product in (node for node in joint.nodes if node.target in _PRODUCTS and is_backward(node)):
        for operand in product.all_input_nodes:
            for node in _steps_from_products(base_of(operand)):
                for alias in with_views(node):
                    alias.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)


def _steps_from_products(result: fx.Node) -> set[fx.Node]:
    """Empty unless it is made, element by element, of products whose results the backward pass reads too."""
    steps: set[fx.Node] = set()
    waiting = [result]
    while waiting:
        node = waiting.pop()
        if node.target in _PRODUCTS and _is_read_backward(node):
            continue
        if is_backward(node) or not is_pointwise(node) or len(steps) == _MOST_STEPS:
            return set()
        steps.add(node)
        waiting += [x for x in map(base_of, node.all_input_nodes) if x not in steps]
    return steps


def _is_read_backward(node: fx.Node) -> bool:
    return any(is_backward(user) and is_pointwise(user) for alias in with_views(node) for user in alias.users)
