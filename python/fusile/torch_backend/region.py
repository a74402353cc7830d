"""A stretch of a graph that runs as one Fusile model."""

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx

from fusile.torch_backend.explanation import note_run
from fusile.torch_backend.layout import FLOAT8_NAMES, Layout, geometry_of
from fusile.torch_backend.nodes import example_of, is_write
from fusile.torch_backend.sizes import evaluator, symbols_of
from fusile.torch_backend.translation import Translation


@dataclass(eq=False)
class Outline:
    """What a region is made of. A call takes the inputs, the weights and the symbols' values, and gives the outputs."""

    device: Any
    nodes: list[fx.Node] = field(default_factory=list)
    members: set[fx.Node] = field(default_factory=set)  # The nodes, and all that they read.
    inputs: list[fx.Node] = field(default_factory=list)
    weights: list[fx.Node] = field(default_factory=list)  # Inputs that are frozen.
    literals: dict[fx.Node, Tensor] = field(default_factory=dict)
    symbols: list[Any] = field(default_factory=list)
    outputs: list[fx.Node] = field(default_factory=list)


def _adapter(node: fx.Node, device: Any) -> Callable[[Tensor], Tensor] | None:
    """What turns the node's tensor into the model's array, if it is not that already."""
    example = example_of(node)
    if example.device != device:
        # Filling needs no synchronisation, and unlike a copy from the host it can be captured.
        return lambda scalar: torch.full((), scalar.item(), dtype=scalar.dtype, device=device)
    layout = Layout.of(example)
    if example.is_conj():
        return lambda tensor: layout.view(tensor.resolve_conj())
    return None if layout.is_row_major and example.dtype not in FLOAT8_NAMES else layout.view


def _allocate(shape: Sequence[int], strides: Sequence[int], offset: int, dtype: Any, device: Any) -> Tensor:
    """An updated copy of a view has that view's gaps and offset, and PyTorch rebuilds aliases of an input from them."""
    if offset == 0:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)
    span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
    return torch.empty(offset + span, dtype=dtype, device=device).as_strided(shape, strides, offset)


class _Runner:
    """A region's model for one set of constants. All that does not change between calls is settled here."""

    def __init__(self, outline: Outline, constants: Mapping[fx.Node, Tensor], options: Mapping[str, Any]) -> None:
        arguments = [*outline.inputs, *outline.weights]
        variables = {node: position for position, node in enumerate(arguments) if node not in constants}
        translation = Translation(variables, {**outline.literals, **constants})
        for node in outline.nodes:
            translation.add(node)
        # The model allocates an output whose size a branch decides. NumPy has no bfloat16 to hand it over in.
        is_late = [not symbols_of(example_of(node)) <= set(outline.symbols) for node in outline.outputs]
        self._late = [(position, node) for position, node in enumerate(outline.outputs) if is_late[position]]
        sized = [node for node, late in zip(outline.outputs, is_late, strict=True) if not late]
        for node, late in zip(outline.outputs, is_late, strict=True):
            translation.add_output(node, as_bits=late and example_of(node).dtype == torch.bfloat16)
        self._model = translation.compile(**options)

        self._device = device = outline.device
        self._inputs = [(node.name, position) for node, position in variables.items()]
        self._adapters = [(node.name, adapt) for node in variables if (adapt := _adapter(node, device))]
        self._outputs = [(node.name, example_of(node).dtype, _adapter(node, device)) for node in sized]
        self._written = [node.args[0].name for node in outline.nodes if is_write(node)]
        self._carrier_names = list(translation.sizes.carried)
        self._scalar_names = list(translation.scalars)
        geometry = [geometry_of(example_of(node)) for node in sized]
        numbers = [geometry, list(translation.sizes.carried.values()), list(translation.scalars.values())]
        self._numbers = evaluator(outline.symbols, numbers)

    def run(self, tensors: Sequence[Tensor], symbols: Sequence[Any]) -> list[Tensor]:
        device = self._device
        geometry, carried, scalars = self._numbers(*symbols)
        inputs = {name: tensors[position] for name, position in self._inputs}
        for name, adapt in self._adapters:
            inputs[name] = adapt(inputs[name])
        for name, number in zip(self._scalar_names, scalars, strict=True):
            inputs[name] = torch.full((), number, dtype=torch.float64, device=device)
        for name, size in zip(self._carrier_names, carried, strict=True):
            inputs[name] = torch.empty((0, size), dtype=torch.uint8, device=device)

        results, out = [], {name: inputs[name] for name in self._written}
        for (name, dtype, view), (shape, strides, offset) in zip(self._outputs, geometry, strict=True):
            results.append(_allocate(shape, strides, offset, dtype, device))
            out[name] = view(results[-1]) if view else results[-1]
        with_gaps = {name: tensor for name, tensor in out.items() if not tensor.is_contiguous()}
        for name, tensor in with_gaps.items():
            out[name] = tensor.contiguous()
            if name in inputs:
                inputs[name] = out[name]

        stream = torch._C._cuda_getCurrentRawStream(device.index) if device.type == "cuda" else None
        arrays = self._model.run(inputs, out=out, stream=stream)
        for position, node in self._late:
            example = example_of(node)
            stored = torch.from_dlpack(arrays[node.name]).view(example.dtype)
            results.insert(position, stored.permute(Layout.of(example).inverse))
        for name, tensor in with_gaps.items():
            tensor.copy_(out[name])
        note_run(self._model, inputs)
        return results


class _FrozenRunner:
    """Watches the buffers among its constants. A module may keep its state in one, and write it in another graph."""

    def __init__(self, runner: _Runner, buffers: Mapping[int, Tensor], watchers: list[weakref.ref[Tensor]]) -> None:
        self.runner = runner
        self._versions = [(position, buffer._version) for position, buffer in buffers.items()]
        self._watchers = watchers

    def changed(self, weights: Sequence[Tensor]) -> list[int]:
        return [position for position, version in self._versions if weights[position]._version != version]


class Region:
    """Dynamo calls one graph for all modules that look alike, so with frozen weights there is a model for each."""

    def __init__(self, outline: Outline, options: Mapping[str, Any]) -> None:
        self._outline = outline
        self._options = options
        self._thawed: set[int] = set()  # The positions of the weights that have been seen to change.
        self._runners: dict[tuple[int, ...], _FrozenRunner] = {}  # By the identities of the weights.
        self._compiling = threading.Lock()

    def run(self, inputs: tuple[Tensor, ...], weights: tuple[Tensor, ...], symbols: Sequence[Any]) -> list[Tensor]:
        frozen = self._runners.get(self._key(weights))
        if frozen is None or frozen.changed(weights):
            frozen = self._compile(weights)
        return frozen.runner.run(inputs + weights, symbols)

    def _key(self, weights: Sequence[Tensor]) -> tuple[int, ...]:
        key = list(map(id, weights))
        for position in tuple(self._thawed):
            key[position] = 0
        return tuple(key)

    def _compile(self, weights: Sequence[Tensor]) -> _FrozenRunner:
        with self._compiling:
            if (found := self._runners.get(self._key(weights))) is not None:
                if not (changed := found.changed(weights)):
                    return found
                self._thawed.update(changed)
                self._runners.clear()
            key, runners = self._key(weights), self._runners
            constant = {position: weight for position, weight in enumerate(weights) if position not in self._thawed}
            runner = _Runner(self._outline, {self._outline.weights[i]: x for i, x in constant.items()}, self._options)
            # A tensor that was made in inference mode does not count its changes.
            buffers = {
                i: x for i, x in constant.items() if not isinstance(x, torch.nn.Parameter) and not x.is_inference()
            }
            watchers = [weakref.ref(weight, lambda _: runners.pop(key, None)) for weight in constant.values()]
            runners[key] = _FrozenRunner(runner, buffers, watchers)
            return runners[key]
