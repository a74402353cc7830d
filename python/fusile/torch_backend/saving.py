"""Decides what the forward pass saves for the backward pass."""

from typing import Any

import torch
from torch import Tensor, fx
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils.checkpoint import CheckpointPolicy

from fusile.torch_backend.dropout import share_seeds
from fusile.torch_backend.layout import has_gaps
from fusile.torch_backend.nodes import example_of, is_view


def split_passes(joint: fx.GraphModule, *arguments: Any, **keywords: Any) -> Any:
    """The forward and the backward graph. What passes between them is the cut that moves the fewest bytes."""
    share_seeds(joint.graph)
    # Autograd detaches each result that it saves, and the cut would pass no such node.
    for node in joint.graph.find_nodes(op="call_function", target=torch.ops.aten.detach.default):
        node.target = torch.ops.aten.alias.default
    _save_whole_tensors(joint.graph)
    return min_cut_rematerialization_partition(joint, *arguments, **keywords)


def _save_whole_tensors(joint: fx.Graph) -> None:
    """A saved slice keeps all of its tensor alive anyway, and the backward pass would copy it to close its gaps."""
    for reader in filter(_is_backward, joint.nodes):
        for operand in reader.all_input_nodes:
            node = operand
            while not _is_backward(node) and is_view(node) and _is_sliced(node):
                node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
                node = node.args[0]


def _is_backward(node: fx.Node) -> bool:
    return bool(node.meta.get("partitioner_tag") == "is_backward")


def _is_sliced(view: fx.Node) -> bool:
    example = example_of(view)
    return not isinstance(example, Tensor) or has_gaps(example)
