"""Cuts an ATen graph into regions, and writes the program that calls them and the operators between them.

Views and symbolic numbers belong to no one place. A region translates those that it reads, and the program repeats
those that it needs, on the real tensors. So only whole tensors leave a region, and every result has the strides
and the aliasing that PyTorch gives it.
"""

import operator
from collections.abc import Collection, Hashable
from typing import Any

import torch
from torch import Tensor, fx

from fusile.torch_backend.dropout import SEED
from fusile.torch_backend.explanation import Fallback
from fusile.torch_backend.layout import geometry_of, is_dense
from fusile.torch_backend.nodes import (
    base_of,
    example_of,
    examples_in,
    is_body,
    is_collective,
    is_view,
    is_wait,
    is_write,
    reads_storage,
    with_views,
)
from fusile.torch_backend.options import Options
from fusile.torch_backend.region import Outline, Region
from fusile.torch_backend.sizes import SYMBOLIC, evaluator, expression_of, symbols_of
from fusile.torch_backend.translation import symbols_defined_by, why_untranslatable

aten = torch.ops.aten

# They check numbers or draw one, and are no fallbacks.
_BOOKKEEPING = (
    SEED,
    aten._assert_async.msg,
    aten._assert_scalar.default,
    aten._linalg_check_errors.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)


def partition(
    module: fx.GraphModule, frozen: Collection[fx.Node], options: Options, owned: Collection[fx.Node] | None = None
) -> tuple[fx.GraphModule, list[Fallback]]:
    """A pass of training gives the inputs that it alone holds as `owned`. Its program takes a list, and empties it."""
    plan = _Plan(module, frozen)
    return _Program(module, plan, options, owned).finish(), plan.fallbacks


class _Plan:
    """The steps of the program in order: regions, and nodes that run in PyTorch."""

    def __init__(self, module: fx.GraphModule, frozen: Collection[fx.Node]) -> None:
        self.steps: list[Outline | fx.Node] = []
        self.fallbacks: list[Fallback] = []
        self.definitions: dict[Any, fx.Node] = {}  # For each symbol, the node that has its value.
        self.floating: set[fx.Node] = set()  # Views and numbers.
        self._module = module
        self._frozen = {node for node in frozen if not any(map(is_write, node.users))}
        self._exposed = _with_exposed_storage(module.graph)
        self._homes: dict[fx.Node, Outline] = {}
        self._open: Outline | None = None
        self._tried: dict[Hashable, str | None] = {}
        for node in module.graph.nodes:
            self._place(node)
        for step in self.steps:
            if isinstance(step, Outline):
                step.symbols = self.symbols_for(step.nodes)

    def symbols_for(self, nodes: Collection[fx.Node]) -> list[Any]:
        examples = [example_of(operand) for node in nodes for operand in [node, *node.all_input_nodes]]
        places = [geometry_of(example) for example in map(example_of, nodes) if isinstance(example, Tensor)]
        own = set().union(*map(symbols_defined_by, nodes))
        return sorted((symbols_of([examples, places]) - own) & self.definitions.keys(), key=str)

    def _is_defined(self, example: Any) -> bool:
        return symbols_of(example) <= self.definitions.keys()

    def _place(self, node: fx.Node) -> None:
        example = example_of(node)
        if isinstance(example, SYMBOLIC):
            self._place_number(node)
        elif node.op != "call_function" or node.target in _BOOKKEEPING:
            self._leave_to_pytorch(node)
        elif is_collective(node):
            # The work so far runs before a wait, and so beside the collective.
            self._open = None if is_wait(node) else self._open
            self._leave_to_pytorch(node)
        elif node.target is operator.getitem:
            self._place_beside(node, node.args[0])
        elif is_write(node):
            self._place_write(node)
        elif reason := why_untranslatable(node, self._is_defined, self._tried) or self._why_not_stored(node):
            self._leave_to_pytorch(node, reason)
        elif is_view(node):
            self.floating.add(node)
        else:
            self._add_to_region(node, examples_in(node)[0].device)

    def _why_not_stored(self, node: fx.Node) -> str | None:
        """PyTorch copies a whole storage to update a view of it. Fusile computes only the view's own elements."""
        example = example_of(node)
        if is_view(node) or not isinstance(example, Tensor):
            return None
        if not self._is_defined(geometry_of(example)):
            return "its strides are not known"
        if node in self._exposed and not (example.storage_offset() == 0 and is_dense(example)):
            return "a strided view may reach the memory around its result"
        return None

    def _place_number(self, node: fx.Node) -> None:
        if node.op != "placeholder" and self._is_defined(example_of(node)):
            self.floating.add(node)
            return
        self._leave_to_pytorch(node)
        if (expression := expression_of(example_of(node))).is_Symbol:
            self.definitions.setdefault(expression, node)

    def _place_beside(self, node: fx.Node, source: fx.Node) -> None:
        if source in self.floating:
            self.floating.add(node)
        elif source in self._homes:
            self._homes[node] = self._homes[source]
            self._take(node, self._homes[node])
        else:
            self._leave_to_pytorch(node)

    def _place_write(self, node: fx.Node) -> None:
        destination, source = node.args[:2]
        while source in self.floating:
            source = source.args[0]
        region = self._open
        is_beside = (
            region is not None and self._homes.get(source) is region and example_of(destination).device == region.device
        )
        is_lazy = example_of(destination).is_conj() or example_of(destination).is_neg()
        if is_beside and not is_lazy and not self._reads_alias_of(destination):
            self._add_to_region(node, example_of(destination).device)
        else:
            self._open = None
            self._leave_to_pytorch(node)

    def _reads_alias_of(self, node: fx.Node) -> bool:
        """The open region cannot know that a view which PyTorch made, such as one of the bytes, is that same memory."""
        return self._open is not None and any(x is not node and base_of(x) is node for x in self._open.inputs)

    def _add_to_region(self, node: fx.Node, device: Any) -> None:
        if self._open is None or self._open.device != device:
            self._open = Outline(device)
            self.steps.append(self._open)
        self._take(node, self._open)
        self._homes[node] = self._open

    def _take(self, node: fx.Node, region: Outline) -> None:
        """Adds the node to the region, after the views that it reads."""
        for operand in node.all_input_nodes:
            if isinstance(example_of(operand), SYMBOLIC) or operand in region.members or is_body(operand):
                continue
            region.members.add(operand)
            if operand in self.floating:
                self._take(operand, region)
            elif operand.op == "get_attr":
                region.literals[operand] = operator.attrgetter(operand.target)(self._module)
            else:
                self._export(operand)
                (region.weights if operand in self._frozen else region.inputs).append(operand)
        region.members.add(node)
        region.nodes.append(node)

    def _export(self, node: fx.Node) -> Outline | None:
        """Makes the node's tensor exist outside of its region, if it has one, and returns that."""
        while node in self.floating and not isinstance(example_of(node), SYMBOLIC):
            node = node.args[0]
        home = self._homes.get(node)
        if home is not None and not is_write(node) and node not in home.outputs:
            home.outputs.append(node)
        return home

    def _leave_to_pytorch(self, node: fx.Node, reason: str | None = None) -> None:
        if reason is not None:
            self.fallbacks.append(Fallback(_operator_of(node), reason))
        homes = [self._export(operand) for operand in node.all_input_nodes]
        if node.op == "output" or any(home is self._open for home in homes if home is not None):
            self._open = None
        # What does not depend on the open region runs before it, and lets it grow.
        self.steps.insert(len(self.steps) - (self._open is not None), node)


def _with_exposed_storage(graph: fx.Graph) -> set[fx.Node]:
    """The nodes around whose elements a strided view may read. An update passes on the storage that it copies."""
    exposed = {node.args[0] for node in graph.nodes if reads_storage(node)}
    exposed.update(graph.output_node().all_input_nodes if exposed else ())
    for node in reversed(graph.nodes):
        if node in exposed and (is_view(node) or getattr(node.target, "_opname", "").endswith(("copy", "_scatter"))):
            exposed.update(node.all_input_nodes[:1])
    return exposed


def _operator_of(node: fx.Node) -> str:
    """A custom operator that changes its arguments, or a branch that draws, is an argument of its node."""
    candidates = [x for x in (*node.args[:2], node.target) if isinstance(x, torch._ops.OperatorBase)]
    return str(candidates[0] if candidates else node.target.__name__)


class _Program:
    def __init__(
        self, module: fx.GraphModule, plan: _Plan, options: Options, owned: Collection[fx.Node] | None
    ) -> None:
        self._module = module
        self._plan = plan
        self._owned = owned
        self._graph = fx.Graph()
        self._copies: dict[fx.Node, fx.Node] = {}
        if owned is not None:
            self._unbox()
        for step in plan.steps:
            if isinstance(step, Outline):
                self._call_region(step, options)
            elif step not in self._copies:
                self._copies[step] = self._graph.node_copy(step, self._copy_of)

    def finish(self) -> fx.GraphModule:
        return fx.GraphModule(self._module, self._graph)

    def _unbox(self) -> None:
        inputs = self._graph.placeholder("inputs")
        for position, node in enumerate(self._module.graph.find_nodes(op="placeholder")):
            self._copies[node] = self._graph.call_function(operator.getitem, (inputs, position), name=node.name)
        self._graph.call_method("clear", (inputs,))

    def _dies_in(self, outline: Outline, node: fx.Node) -> bool:
        is_owned = node.op == "call_function" or node in (self._owned or ())
        return is_owned and max(user for alias in with_views(node) for user in alias.users) <= outline.nodes[-1]

    def _call_region(self, outline: Outline, options: Options) -> None:
        writes = list(filter(is_write, outline.nodes))
        if not outline.outputs and not writes:
            return  # Only the shapes of its results were wanted.
        symbols = [self._plan.definitions[symbol] for symbol in outline.symbols]
        arguments = tuple(tuple(map(self._copy_of, nodes)) for nodes in (outline.inputs, outline.weights, symbols))
        region = Region(outline, options.for_model(outline.device))
        if self._owned is None:
            results = self._graph.call_function(region.run, arguments)
        else:
            outline.freed = [node for node in outline.inputs if self._dies_in(outline, node)]
            # The program drops its own references once they are in the list.
            inputs = self._graph.call_function(list, arguments[:1])
            results = self._graph.call_function(region.consume, (inputs, arguments[2]))
        for index, node in enumerate(outline.outputs):
            self._copies[node] = self._graph.call_function(operator.getitem, (results, index))
        for node in writes:
            self._copies[node] = self._copies[node.args[0]]

    def _copy_of(self, node: fx.Node) -> fx.Node:
        if node not in self._copies:
            assert node in self._plan.floating, f"{node} is needed before it is computed"
            example = example_of(node)
            if isinstance(example, Tensor | list | tuple):
                self._copies[node] = self._graph.node_copy(node, self._copy_of)
            else:
                symbols = sorted(symbols_of(example), key=str)
                values = tuple(self._copies[self._plan.definitions[symbol]] for symbol in symbols)
                self._copies[node] = self._graph.call_function(evaluator(symbols, example), values, name=node.name)
        return self._copies[node]
