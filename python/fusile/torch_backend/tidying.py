"""Rearranges a functional ATen graph, so that it falls into few regions and its writes stay in place."""

import torch
from torch import fx
from torch._functorch._aot_autograd.schemas import OutputType

from fusile.torch_backend.assertions import guards_effects
from fusile.torch_backend.layout import have_same_strides
from fusile.torch_backend.nodes import (
    example_of,
    is_assertion,
    is_collective,
    is_control,
    is_view,
    is_wait,
    is_write,
    reads_storage,
    with_views,
)

aten = torch.ops.aten


def tidy(graph: fx.Graph) -> None:
    # Tracing has checked these already.
    for node in graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        graph.erase_node(node)
    graph.eliminate_dead_code()

    _overlap_collectives(graph)

    writes = list(filter(is_write, graph.nodes))
    new_results = _new_results(graph) if writes else set()
    for write in writes:
        _move_up(write)
        _read_back(write, new_results)

    # At the end, an assertion splits no region. But one that fails must keep a write or a loop from going wrong.
    effects = [write.args[1] for write in writes] + list(filter(is_control, graph.nodes))
    last_effect = max(effects, default=None)
    for node in list(filter(is_assertion, graph.nodes)):
        if last_effect is None or node > last_effect or not guards_effects(node):
            graph.output_node().prepend(node)


def _overlap_collectives(graph: fx.Graph) -> None:
    """Each starts once its operands are there, but in its order, and is waited for only where it is read."""
    earlier = graph.find_nodes(op="placeholder")[-1:]
    for node in list(filter(is_collective, graph.nodes)):
        if not is_wait(node):
            first = max([*node.all_input_nodes, *earlier], default=node.prev)
            first.append(node)
            earlier = [node]
    for wait in list(filter(is_wait, graph.nodes)):
        aliases = with_views(wait)
        if readers := [user for alias in aliases for user in alias.users if user not in aliases]:
            reader = min(readers)
            for alias in sorted(alias for alias in aliases if alias < reader):
                reader.prepend(alias)


def _new_results(graph: fx.Graph) -> set[fx.Node]:
    """The graph's results, but for those that PyTorch will replace by an input or a view of one."""
    facts = torch._guards.TracingContext.get().fw_metadata.output_info
    output = graph.output_node()
    return {
        node
        for node, origin in zip(output.args[0], output.meta["desc"], strict=True)
        if type(origin).__name__ != "PlainAOTOutput"
        or facts[origin.idx].output_type not in (OutputType.is_input, OutputType.alias_of_input)
    }


def _move_up(write: fx.Node) -> None:
    """Into the region that computes its value, unless the old one is read later."""
    destination, source = write.args[:2]
    readers = [user for alias in with_views(destination) for user in alias.users if user < write]
    max([source, *readers, write.graph.find_nodes(op="placeholder")[-1]]).append(write)


def _read_back(write: fx.Node, new_results: set[fx.Node]) -> None:
    """Lets what follows a write read the written input, so that a cache is not copied to leave its region."""
    destination, source = write.args[:2]
    there, here = example_of(destination), example_of(source)
    aliases = with_views(source)
    needs_own_memory = any(alias in new_results or any(map(reads_storage, alias.users)) for alias in aliases)
    is_alike = there.dtype == here.dtype and there.device == here.device and have_same_strides(there, here)
    if is_alike and not needs_own_memory and source.op == "call_function" and not is_view(source):
        source.replace_all_uses_with(write, lambda user: user > write and not is_write(user))
