"""Lets a backward pass write over a large saved tensor, as the gradient of the logits over the logits."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusile.torch_backend.layout import bytes_of
from fusile.torch_backend.nodes import IS_ONLY_COPY, example_of, is_pointwise, is_view, with_views

aten = torch.ops.aten

# Of all that is saved. Smaller tensors take turns in the working memory anyway.
_LEAST_SHARE = 1 / 8


def take_saved_tensors() -> list[int]:
    """The positions of those that nothing else holds. While PyTorch lists any, it refuses to run the pass twice."""
    facts = torch._guards.TracingContext.get().fw_metadata
    positions, facts.bw_donated_idxs = facts.bw_donated_idxs or [], []
    return positions


def reuse_saved_tensors(graph: fx.Graph, positions: Sequence[int]) -> list[int]:
    """Gives the positions of the inputs that the graph then overwrites. A pass that may run again needs copies."""
    placeholders = graph.find_nodes(op="placeholder")
    sizes = {i: bytes_of(example_of(placeholders[i])) for i in positions}
    least = _LEAST_SHARE * sum(sizes.values())
    overwritten = []
    for position, size in sizes.items():
        if size >= least and (heir := _heir_of(placeholders[position])):
            _write_over(placeholders[position], heir)
            overwritten.append(position)
    return overwritten


def _heir_of(saved: fx.Node) -> fx.Node | None:
    """The value that all uses of `saved` lead to, element by element, if a product reads it."""
    line = {saved}
    for node in saved.graph.nodes:
        if (is_view(node) or is_pointwise(node)) and not line.isdisjoint(node.all_input_nodes):
            line.add(node)
    heir = max(node for node in line if not is_view(node))
    readers = {user for alias in with_views(heir) for user in alias.users}
    is_only_use = all(line.issuperset(node.users) for node in line.difference(with_views(heir)))
    is_stored = any(user.target is aten.mm.default for user in readers) and saved.graph.output_node() not in readers
    if heir is saved or example_of(saved).dim() == 0 or not is_only_use or not is_stored:
        return None
    old, new = example_of(saved), example_of(heir)
    is_alike = old.dtype == new.dtype and old.device == new.device and statically_known_true(old.numel() == new.numel())
    return heir if is_alike and old.is_contiguous() and new.is_contiguous() else None


def _write_over(saved: fx.Node, heir: fx.Node) -> None:
    def add(operator: Any, arguments: tuple[Any, ...], example: Any) -> fx.Node:
        node = saved.graph.call_function(operator, arguments)
        node.meta["val"] = example
        return node

    def view(x: fx.Node, like: fx.Node) -> fx.Node:
        sizes = enumerate(example_of(like).shape)
        shape = [n if isinstance(n, int) else add(aten.sym_size.int, (like, axis), n) for axis, n in sizes]
        return add(aten.view.default, (x, shape), example_of(like))

    readers = list(heir.users)
    with saved.graph.inserting_before(heir.next):
        write = add(aten.copy_.default, (saved, view(heir, saved)), example_of(saved))
        written = view(write, heir)
    write.meta[IS_ONLY_COPY] = True
    for reader in readers:
        reader.replace_input_with(heir, written)
