"""Has the backward pass sort again, where it scatters by the order of a vector, as in a mixture of experts.

Saved, the order would be indices like any others, which may repeat. Seen as a permutation, it needs only a gather.
"""

import operator

import torch
from torch import fx

from fusile.torch_backend.nodes import base_of, example_of, is_backward, is_view, mark_recomputed

aten = torch.ops.aten

_SORTS = (aten.sort.default, aten.sort.stable)
_SCATTERS = (aten.index_put.default, aten._unsafe_index_put.default, aten.index_add.default)
_QUOTIENTS = (aten.floor_divide.default, aten.floor_divide.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
_OF_SIZES = (aten.arange, aten.empty, aten.empty_like, aten.empty_permuted, aten.empty_strided, aten.full)


def recompute_orders(joint: fx.Graph) -> None:
    scatters = [node for node in joint.nodes if node.target in _SCATTERS and is_backward(node)]
    steps = {step for scatter in scatters for x in scatter.all_input_nodes for step in _steps_from_sort(x)}
    clamps = [_clamp_choices(node) for node in sorted(steps) if node.target in _SORTS]
    mark_recomputed(filter(None, [*steps, *clamps]))


def _clamp_choices(sort: fx.Node) -> fx.Node | None:
    """Tells the backward pass how small the keys are, if a top-k chose them. Small ones are sorted by counting."""
    keys = sort.args[0]
    choice = base_of(keys)
    if choice.target is not operator.getitem or choice.args[0].target is not aten.topk.default:
        return None
    scores, _, *how = choice.args[0].args
    axis = how[0] if how else -1
    if not isinstance(count := example_of(scores).shape[axis], int):
        return None
    with sort.graph.inserting_before(sort):
        clamp = sort.graph.call_function(aten.clamp.default, (keys, 0, count - 1))
    clamp.meta = sort.meta | {"val": example_of(keys)}
    sort.update_arg(0, clamp)
    return clamp


def _steps_from_sort(node: fx.Node) -> list[fx.Node]:
    """Empty unless the node is the order of a vector of integers, its inverse or its quotient."""
    if getattr(example_of(node), "dtype", None) != torch.int64:
        return []
    if node.target is operator.getitem:
        sort, position = node.args
        keys = example_of(sort.args[0]) if sort.target in _SORTS else None
        is_order = keys is not None and position == 1 and keys.dim() == 1 and not keys.is_floating_point()
        return [node, sort] if is_order else []
    if is_view(node) or node.target in _QUOTIENTS:
        earlier = _steps_from_sort(node.args[0])
        return earlier and [node, *earlier]
    if node.target in _SCATTERS:
        made = [x for x in node.all_input_nodes if getattr(x.target, "overloadpacket", None) in _OF_SIZES]
        orders = [x for x in node.all_input_nodes if x not in made]
        earlier = _steps_from_sort(orders[0]) if len(orders) == 1 else []
        return earlier and [node, *made, *earlier]
    return []
