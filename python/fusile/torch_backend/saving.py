"""Decides what the forward pass saves for the backward pass.

PyTorch's cut recomputes whatever is cheap. But the backward pass must see what the forward pass saw, though inputs may
have changed since, a random operator would draw again, and another kernel may round elsewhere.
"""

from collections.abc import Collection, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx
from torch._functorch import partitioners
from torch._functorch._aot_autograd.descriptors import GradAOTOutput, InputMutationAOTOutput
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointPolicy

from fusile.torch_backend.activations import recompute_activations
from fusile.torch_backend.assertions import drop_needless_assertions
from fusile.torch_backend.draws import forward_draws, seed_branches
from fusile.torch_backend.dropout import share_seeds
from fusile.torch_backend.layout import Layout, has_gaps
from fusile.torch_backend.logits import recompute_huge_logits
from fusile.torch_backend.masks import recompute_masks
from fusile.torch_backend.nodes import (
    base_of,
    example_of,
    is_assertion,
    is_backward,
    is_view,
    is_write,
    mark_recomputed,
    with_views,
)
from fusile.torch_backend.orders import recompute_orders
from fusile.torch_backend.pools import save_less_for_pools

aten = torch.ops.aten


def split_passes(
    joint: fx.GraphModule,
    *arguments: Any,
    num_fwd_outputs: int,
    static_lifetime_input_indices: Sequence[int] | None = None,
    **keywords: Any,
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """The forward and the backward graph. What passes between them is the cut that moves the fewest bytes."""
    seed_branches(joint.graph)
    share_seeds(joint.graph)
    drop_needless_assertions(joint.graph)
    # Autograd detaches each result that it saves, and the cut would pass no such node.
    for node in joint.graph.find_nodes(op="call_function", target=aten.detach.default):
        node.target = aten.alias.default
    for node in filter(is_assertion, joint.graph.nodes):
        node.meta.pop("recompute", None)
    unstable = _unstable_inputs(joint.graph)
    _save_whole_tensors(joint.graph)
    _save_before_repeating(joint.graph)
    save_less_for_pools(joint.graph)
    _save_what_is_compared(joint.graph)
    recompute_masks(joint.graph)
    recompute_orders(joint.graph)
    recompute_activations(joint.graph)
    recompute_huge_logits(joint.graph)

    inputs = joint.graph.find_nodes(op="placeholder")
    free_to_save = [i for i in static_lifetime_input_indices or () if inputs[i].name not in unstable]
    choose = partitioners.choose_saved_values_set

    # No mark on a node would do: with a memory budget of zero, PyTorch saves the inputs and looks no further.
    def choose_with_draws(graph: fx.Graph, *others: Any, **named: Any) -> list[fx.Node]:
        return list(dict.fromkeys([*choose(graph, *others, **named), *forward_draws(graph)]))

    with mock.patch.object(partitioners, "choose_saved_values_set", choose_with_draws):
        forward, backward = partitioners.min_cut_rematerialization_partition(
            joint, *arguments, num_fwd_outputs=num_fwd_outputs, static_lifetime_input_indices=free_to_save, **keywords
        )
    _save_copies(forward, backward, num_fwd_outputs, unstable)
    for node in [node for node in backward.graph.nodes if is_assertion(node) and not is_backward(node)]:
        backward.graph.erase_node(node)
    return forward, backward


def _unstable_inputs(joint: fx.Graph) -> set[str]:
    """Those that the graph writes, and those that eager neither saves nor differentiates, and so lets change."""
    origins = tree_leaves(joint.output_node().meta["desc"])
    written = [origin.mutated_input for origin in origins if isinstance(origin, InputMutationAOTOutput)]
    differentiated = [origin.grad_of for origin in origins if isinstance(origin, GradAOTOutput)]

    def is_unstable(node: fx.Node) -> bool:
        writes = [user for user in node.users if is_write(user) and user.args[0] is node]
        if writes or node.meta["desc"] in written:
            return not any(map(is_backward, writes))
        readers = [user for alias in with_views(node) for user in alias.users if user.target is not aten.sym_size.int]
        is_saved = any(is_backward(reader) or partitioners.must_recompute(reader) for reader in readers)
        return not is_saved and node.meta["desc"] not in differentiated

    tensors = [node for node in joint.find_nodes(op="placeholder") if isinstance(example_of(node), Tensor)]
    return {node.name for node in tensors if is_unstable(node)}


def _save_copies(forward: fx.GraphModule, backward: fx.GraphModule, first_saved: int, inputs: Collection[str]) -> None:
    output = forward.graph.output_node()
    results, receivers = list(output.args[0]), {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    for position, node in enumerate(results[first_saved:], first_saved):
        if base_of(node).name in inputs:
            with forward.graph.inserting_before(
                next(x for x in forward.graph.nodes if x > node and x.op != "placeholder")
            ):
                copy = results[position] = forward.graph.call_function(aten.clone.default, (node,))
            with example_of(node).fake_mode:
                copy.meta["val"] = example_of(node).detach().clone()
            receivers[node.name].meta = {**receivers[node.name].meta, "val": example_of(copy)}
    output.args = (tuple(results),)
    forward.recompile()


def _save_whole_tensors(joint: fx.Graph) -> None:
    """A saved slice keeps all of its tensor alive anyway, and the backward pass would copy it to close its gaps."""
    for reader in filter(is_backward, joint.nodes):
        for operand in reader.all_input_nodes:
            node = operand
            while not is_backward(node) and is_view(node) and _is_sliced(node):
                node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
                node = node.args[0]


def _save_before_repeating(joint: fx.Graph) -> None:
    """As where heads share their keys: to a kernel, the copy that repeats a tensor is only an index."""
    for copy in joint.find_nodes(op="call_function", target=aten.clone.default):
        source = copy.args[0]
        if source.target is aten.expand.default and Layout.of(example_of(source)).repeated and not is_backward(copy):
            mark_recomputed((source, *with_views(copy)))


def _is_sliced(view: fx.Node) -> bool:
    example = example_of(view)
    return not isinstance(example, Tensor) or has_gaps(example)


def _save_what_is_compared(joint: fx.Graph) -> None:
    """The gradient of a maximum looks for the element that equals it, and a recomputed 16-bit one might not."""
    for test in filter(is_backward, joint.find_nodes(op="call_function", target=aten.eq.Tensor)):
        for node in map(base_of, test.all_input_nodes):
            while is_backward(node) and len(node.all_input_nodes) == 1:
                node = base_of(node.all_input_nodes[0])
            is_narrow = getattr(example_of(node), "dtype", None) in (torch.float16, torch.bfloat16)
            if is_narrow and node.op == "call_function" and not is_backward(node):
                node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
