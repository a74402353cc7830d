"""Writes ATen nodes into a GraphBuilder."""

import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor, fx

from fusile import Error, GraphBuilder, Model, Value, ops
from fusile.torch_backend.layout import FLOAT8_NAMES, Layout
from fusile.torch_backend.nodes import example_of, examples_in, is_write, name_of
from fusile.torch_backend.operators import RULES
from fusile.torch_backend.operators.call import DTYPE_NAMES, Call, Operand, Unsupported
from fusile.torch_backend.operators.elementwise import converted
from fusile.torch_backend.sizes import SYMBOLIC, Sizes

CARRIER = "sizes"
_CONVERSIONS = (torch.ops.aten._to_copy.default, torch.ops.prims.convert_element_type.default)


class Translation:
    """One model in the making. Each of its inputs and outputs is a node's tensor, seen through a `Layout`."""

    def __init__(self, inputs: Collection[fx.Node], constants: Mapping[fx.Node, Tensor]) -> None:
        self.builder = GraphBuilder()
        self.sizes = Sizes(self.builder, [size for node in inputs for size in example_of(node).shape])
        self.scalars: dict[str, Any] = {}  # Symbolic floats and truths that the caller passes as tensors, by name.
        self._inputs = {node: self._add_input(node) for node in inputs}
        self._results: dict[fx.Node, Any] = {}
        for node, value in self._inputs.items():
            self._enter(node, value, Layout.of(example_of(node)))
        for node, tensor in constants.items():
            layout = Layout.of(tensor)
            self._enter(node, self.builder.constant(layout.view(tensor.detach()).contiguous()), layout)

    def add(self, node: fx.Node) -> None:
        self.builder.name_nodes(name_of(node))
        if is_write(node):
            self._add_write(node)
            return
        arguments, keywords = fx.node.map_arg((node.args, node.kwargs), self._argument)
        if node.target is operator.getitem:
            self._results[node] = arguments[0][arguments[1]]
            return
        call = self._call(example_of(node))
        result = RULES[node.target](call, *arguments, **keywords)
        if isinstance(result, Value):
            self._results[node] = call.conform(result, call.example)
            return
        wanted = {user.args[1] for user in node.users}
        if missing := [index for index in wanted if index >= len(result)]:
            raise Unsupported(f"Fusile does not compute its result {min(missing)}")
        self._results[node] = {index: call.conform(result[index], call.example[index]) for index in wanted}

    def add_output(self, node: fx.Node) -> None:
        self.builder.name_nodes(name_of(node))
        self.builder.output(node.name, ops.transpose(self._results[node].value, Layout.of(example_of(node)).order))

    def compile(self, **options: Any) -> Model:
        if self.sizes.carried:
            self.builder.input(CARRIER, "uint8", self.sizes.carrier_shape())
        return self.builder.compile(**options)

    def _add_write(self, write: fx.Node) -> None:
        """Adds an output, named after the input that a run writes it over."""
        destination, source = write.args[:2]
        example = example_of(destination)
        value = self._call(example).broadcast(converted(self._results[source], example.dtype), example.shape)
        self._results[write] = Operand(value, example)
        self.builder.output(
            destination.name, ops.transpose(value, Layout.of(example).order), donor=self._inputs[destination]
        )

    def _call(self, example: Any) -> Call:
        return Call(self.builder, self.sizes, self._scalar, example)

    def _add_input(self, node: fx.Node) -> Value:
        example = example_of(node)
        layout = Layout.of(example)
        shape = [1 if axis in layout.repeated else self.sizes.for_input(example.shape[axis]) for axis in layout.order]
        return self.builder.input(
            node.name, "uint8" if example.dtype in FLOAT8_NAMES else DTYPE_NAMES[example.dtype], shape
        )

    def _enter(self, node: fx.Node, stored: Value, layout: Layout) -> None:
        self.builder.name_nodes(node.name)
        example = example_of(node)
        call = self._call(example)
        if example.dtype in FLOAT8_NAMES:
            stored = ops.unpack(stored, FLOAT8_NAMES[example.dtype])
        self._results[node] = Operand(call.broadcast(ops.transpose(stored, layout.inverse), example.shape), example)

    def _argument(self, node: fx.Node) -> Any:
        return example_of(node) if isinstance(example_of(node), SYMBOLIC) else self._results[node]

    def _scalar(self, number: Any) -> Value:
        name = f"scalar_{len(self.scalars)}"
        self.scalars[name] = number
        return self.builder.input(name, "float64", [])


def why_untranslatable(node: fx.Node, is_defined: Callable[[Any], bool]) -> str | None:
    """Tries the node's rule. It depends on no more than the shapes and types of the operands, so the answer holds."""
    if node.target not in RULES:
        return "Fusile has no rule for it"
    operands = [operand for operand in node.all_input_nodes if not isinstance(example_of(operand), SYMBOLIC)]
    results = examples_in(node)
    for example in [*results, *map(example_of, operands)]:
        if not isinstance(example, Tensor) or example.layout != torch.strided or example.is_nested:
            return "Fusile takes dense tensors only"
        if not is_defined(example):
            return "a size depends on data"
    device = results[0].device
    if device.type not in ("cpu", "cuda"):
        return f"Fusile does not run on {device.type}"
    for example in [results[0], *map(example_of, operands)]:
        is_unpacked = node.target in _CONVERSIONS and example is not results[0] and example.device == device
        if example.dtype not in DTYPE_NAMES and not (is_unpacked and example.dtype in FLOAT8_NAMES):
            return f"Fusile does not compute in {example.dtype}"
        if example.is_neg():
            return "an operand is negated lazily"
        if example.device != device and (example.device.type != "cpu" or example.dim() != 0):
            return f"it moves data from {example.device} to {device}"
    try:
        Translation(operands, {}).add(node)
    except (Unsupported, Error) as error:
        return str(error)
    return None
