"""Has the backward pass compute some activations again, for the gradients of the weights that follow them.

The epilogue that applies its derivative has read its operands anyway, so that costs one store. The first layers are
chosen, whose turn comes when most memory is free again.
"""

import torch
from torch import fx

from fusile.torch_backend.grouped import GROUPED_MM
from fusile.torch_backend.layout import bytes_of
from fusile.torch_backend.nodes import base_of, example_of, is_backward, is_pointwise, mark_recomputed, with_views

aten = torch.ops.aten

_PRODUCTS = (aten.mm.default, aten.addmm.default, aten._grouped_mm.default, GROUPED_MM)
# Those of GELU, spelled out, and a gate.
_MOST_STEPS = 16
# Of their bytes. That makes room for the working memory of the backward pass; all would cost 2% of a step.
_SHARE = 0.33


def recompute_activations(joint: fx.Graph) -> None:
    products = [node for node in joint.nodes if node.target in _PRODUCTS and is_backward(node)]
    operands = sorted({base_of(operand) for product in products for operand in product.all_input_nodes})
    activations = {operand: steps for operand in operands if (steps := _steps_from_products(operand))}
    wanted = _SHARE * sum(bytes_of(example_of(node)) for node in activations)
    for activation, steps in activations.items():
        if wanted <= 0:
            break
        wanted -= bytes_of(example_of(activation))
        mark_recomputed(alias for node in steps for alias in with_views(node))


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
