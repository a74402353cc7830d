"""Writes ATen nodes into a GraphBuilder."""

import functools
import operator
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from fusile import Error, GraphBuilder, Model, Value, ops
from fusile.torch_backend.control_flow import CONTROL_RULES, to_value
from fusile.torch_backend.flex_attention import FLEX_RULES
from fusile.torch_backend.layout import FLOAT8_NAMES, Layout, likeness
from fusile.torch_backend.nodes import (
    IS_ONLY_COPY,
    REFUSAL,
    attribute_of,
    example_of,
    examples_in,
    is_assertion,
    is_body,
    is_control,
    is_flex,
    is_write,
    name_of,
    reads_storage,
)
from fusile.torch_backend.operators import RULES
from fusile.torch_backend.operators.call import DTYPE_NAMES, Call, Operand, Unsupported
from fusile.torch_backend.operators.elementwise import converted
from fusile.torch_backend.sizes import SYMBOLIC, Sizes, expression_of, symbols_of

_CONVERSIONS = (torch.ops.aten._to_copy.default, torch.ops.prims.convert_element_type.default)
_ASSERT_METADATA = torch.ops.aten._assert_tensor_metadata.default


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
            self._add_constant(node, tensor.resolve_conj())

    def add(self, node: fx.Node) -> None:
        self.builder.name_nodes(name_of(node))
        if is_write(node):
            self._add_write(node)
            return
        if is_flex(node):
            self._add_flex(node)
            return
        arguments, keywords = fx.node.map_arg((node.args, node.kwargs), self._argument)
        if node.target is operator.getitem:
            self._results[node] = arguments[0][arguments[1]]
            return
        call = self._call(example_of(node))
        if is_control(node):
            self._add_control(node, call, CONTROL_RULES[node.target.name()](call, *arguments, **keywords))
            return
        result = RULES[node.target](call, *arguments, **keywords)
        if isinstance(result, Value):
            self._results[node] = call.conform(result, call.example)
            return
        wanted = {user.args[1] for user in node.users}
        if missing := [index for index in wanted if index >= len(result)]:
            raise Unsupported(f"Fusile does not compute its result {min(missing)}")
        self._results[node] = {index: call.conform(result[index], call.example[index]) for index in wanted}

    def add_output(self, node: fx.Node, as_bits: bool = False) -> None:
        self.builder.name_nodes(name_of(node))
        value = ops.transpose(self._results[node].value, Layout.of(example_of(node)).order)
        self.builder.output(node.name, ops.bitcast(value, "int16") if as_bits else value)

    def compile(self, **options: Any) -> Model:
        for name in self.sizes.carried:
            self.builder.input(name, "uint8", [0, name])
        return self.builder.compile(**options)

    def _add_control(self, node: fx.Node, call: Call, results: Sequence[Value]) -> None:
        new_symbols = symbols_defined_by(node)
        self._results[node] = {}
        for index in {user.args[1] for user in node.users}:
            for size, actual in zip(call.example[index].shape, results[index].shape, strict=True):
                if expression_of(size) in new_symbols:
                    self.sizes.bind(expression_of(size), actual)
            self._results[node][index] = call.conform(results[index], call.example[index])

    def _add_flex(self, node: fx.Node) -> None:
        """Its bodies work on scalars, so its rule takes them as graphs."""
        call = self._call(example_of(node))

        def conform(result: Any, example: Any) -> Any:
            if isinstance(result, Value):
                return call.conform(result, example)
            return {index: conform(x, example[index]) for index, x in result.items()}

        arguments = fx.node.map_arg(node.args, lambda x: attribute_of(x) if is_body(x) else self._argument(x))
        self._results[node] = conform(dict(enumerate(FLEX_RULES[node.target.name()](call, *arguments))), call.example)

    def _inline(self, graph: fx.Graph, *arguments: Any) -> Sequence[Value]:
        placeholders = graph.find_nodes(op="placeholder")
        symbols = symbols_of([example_of(node) for node in placeholders])
        with self.sizes.scope():
            for node, argument in zip(placeholders, arguments, strict=True):
                self._pass(node, argument.value if isinstance(argument, Operand) else argument)
            for node in graph.nodes:
                if node.op == "get_attr" and not is_body(node):
                    self._add_constant(node, attribute_of(node))
                if node.op != "call_function" or node.target is _ASSERT_METADATA or is_assertion(node):
                    continue
                if reason := _why_not_in_body(node, symbols):
                    raise Unsupported(f"its body has {node.target}: {reason}")
                if not isinstance(example_of(node), SYMBOLIC):
                    self.add(node)
                    symbols |= symbols_defined_by(node)
            results = fx.node.map_arg(graph.output_node().args[0], self._argument)
            call = self._call(None)
            values = [to_value(call, x) for x in (results if isinstance(results, list | tuple) else [results])]
            for node in filter(is_assertion, graph.nodes):
                values = self._assert(node, values)
            return values

    def _assert(self, assertion: fx.Node, results: Sequence[Value]) -> list[Value]:
        """PyTorch cannot reach into a body, so its results pass a gather that fails unless the assertion holds."""
        condition, complaint = assertion.args
        self.builder.name_nodes(complaint)
        position = ops.cast(~ops.reshape(self._results[condition].to(torch.bool), []), "int64")
        return [ops.take(x[None], position, 0) for x in results]

    def _pass(self, parameter: fx.Node, argument: Any) -> None:
        example = example_of(parameter)
        if isinstance(example, Tensor):
            self._results[parameter] = self._call(example).conform(argument, example)
        elif isinstance(argument, Value):
            above, below = (ops.as_size(ops.maximum(number, 0)) for number in (argument, -argument))
            self.sizes.bind(expression_of(example), above - below)
        else:
            self._results[parameter] = argument

    def _add_constant(self, node: fx.Node, tensor: Tensor) -> None:
        layout = Layout.of(tensor)
        with unset_fake_temporarily():
            self._enter(node, self.builder.constant(layout.view(tensor.detach()).contiguous()), layout)

    def _add_write(self, write: fx.Node) -> None:
        """Adds an output, named after the input that a run writes it over."""
        destination, source = write.args[:2]
        example = example_of(destination)
        value = self._call(example).broadcast(converted(self._results[source], example.dtype), example.shape)
        self._results[write] = Operand(value, example)
        donor = self._inputs[destination]
        stored = self._call(example).like(ops.transpose(value, Layout.of(example).order), donor)
        if write.meta.get(IS_ONLY_COPY):
            stored = ops.put_slice(donor, stored, 0, 0)
            self._enter(write, stored, Layout.of(example))
        self.builder.output(destination.name, stored, donor=donor)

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
        if is_body(node):
            return functools.partial(self._inline, attribute_of(node).graph)
        return example_of(node) if isinstance(example_of(node), SYMBOLIC) else self._results[node]

    def _scalar(self, number: Any) -> Value:
        self.sizes.require_known_to_caller(expression_of(number))
        name = f"scalar_{len(self.scalars)}"
        self.scalars[name] = number
        return self.builder.input(name, "float64", [])


def symbols_defined_by(node: fx.Node) -> set[Any]:
    """Those for the sizes in which the arms of a branch differ."""
    if not is_control(node):
        return set()
    return symbols_of(example_of(node)) - symbols_of([example_of(operand) for operand in node.all_input_nodes])


def why_untranslatable(
    node: fx.Node, is_defined: Callable[[Any], bool], tried: dict[Hashable, str | None]
) -> str | None:
    """Tries the node's rule. It depends on no more than the shapes and types of the operands, so the answer holds.

    It also holds for the like nodes of a layer that repeats, which find it in `tried`.
    """
    if reason := _why_unfit(node, is_defined):
        return reason
    if is_control(node) or is_flex(node):
        return _try_rule(node)
    arguments = fx.node.map_arg((node.args, tuple(node.kwargs.items())), example_of)
    wanted = frozenset(user.args[1] for user in node.users if user.target is operator.getitem)
    call = node.target, likeness(arguments), tuple(map(likeness, examples_in(node))), wanted
    if call not in tried:
        tried[call] = _try_rule(node)
    return tried[call]


def _try_rule(node: fx.Node) -> str | None:
    try:
        Translation(_tensor_operands(node), {}).add(node)
    except (Unsupported, Error) as error:
        return str(error)
    except GuardOnDataDependentSymNode:
        return "an argument depends on data"
    return None


def _tensor_operands(node: fx.Node) -> list[fx.Node]:
    return [x for x in node.all_input_nodes if not isinstance(example_of(x), SYMBOLIC) and not is_body(x)]


def _why_not_in_body(node: fx.Node, symbols: set[Any]) -> str | None:
    if isinstance(example_of(node), SYMBOLIC):
        return None if symbols_of(example_of(node)) <= symbols else "a number depends on data"
    if reads_storage(node):
        return "a body's tensors have no storage"
    return None if node.target is operator.getitem else _why_unfit(node, lambda example: symbols_of(example) <= symbols)


def _why_unfit(node: fx.Node, is_defined: Callable[[Any], bool]) -> str | None:
    if REFUSAL in node.meta:
        return f"eager may refuse it: {node.meta[REFUSAL]}"
    if node.target not in RULES and not is_control(node) and not is_flex(node):
        return "Fusile has no rule for it"
    operands = _tensor_operands(node)
    results = examples_in(node)
    for example in [*results, *map(example_of, operands)]:
        if not isinstance(example, Tensor) or example.layout != torch.strided or example.is_nested:
            return "Fusile takes dense tensors only"
        if not is_defined(example) and not (is_control(node) and any(example is result for result in results)):
            return "a size depends on data"
    device = results[0].device
    if device.type not in ("cpu", "cuda"):
        return f"Fusile does not run on {device.type}"
    if is_control(node) and any(result.device != device for result in results):
        return "its results lie on different devices"
    for example in [results[0], *map(example_of, operands)]:
        is_unpacked = node.target in _CONVERSIONS and example is not results[0] and example.device == device
        if example.dtype not in DTYPE_NAMES and not (is_unpacked and example.dtype in FLOAT8_NAMES):
            return f"Fusile does not compute in {example.dtype}"
        if example.is_neg():
            return "an operand is negated lazily"
        if example.device != device and (example.device.type != "cpu" or example.dim() != 0):
            return f"it moves data from {example.device} to {device}"
    return None
