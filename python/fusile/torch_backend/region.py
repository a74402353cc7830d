"""A stretch of a graph that runs as one Fusile model."""

import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx

from fusile.torch_backend.explanation import note_run
from fusile.torch_backend.layout import Layout
from fusile.torch_backend.nodes import example_of, is_write
from fusile.torch_backend.sizes import evaluator
from fusile.torch_backend.translation import CARRIER, Translation


@dataclass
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


def _layout_unless_row_major(node: fx.Node) -> Layout | None:
    layout = Layout.of(example_of(node))
    return None if layout.is_row_major else layout


class _Runner:
    """A region's model for one set of frozen weights. All that does not change between calls is settled here."""

    def __init__(self, outline: Outline, weights: Sequence[Tensor], options: Mapping[str, Any]) -> None:
        translation = Translation(outline.inputs, outline.literals | dict(zip(outline.weights, weights, strict=True)))
        self._written = []
        for node in outline.nodes:
            if is_write(node):
                translation.add_write(*node.args[:2])
                self._written.append((node.args[0].name, outline.inputs.index(node.args[0])))
            else:
                translation.add(node)
        for node in outline.outputs:
            translation.add_output(node)
        self._model = translation.compile(device=str(outline.device), **options)

        self._device = outline.device
        self._is_cuda = outline.device.type == "cuda"
        self._inputs = [(node.name, _layout_unless_row_major(node)) for node in outline.inputs]
        self._host_scalars = [node.name for node in outline.inputs if example_of(node).device != outline.device]
        self._outputs = [(n.name, example_of(n).dtype, _layout_unless_row_major(n)) for n in outline.outputs]
        self._scalar_names = list(translation.scalars)
        geometry = [(example.shape, example.stride()) for example in map(example_of, outline.outputs)]
        numbers = [geometry, translation.sizes.carried, list(translation.scalars.values())]
        self._numbers = evaluator(outline.symbols, numbers)

    def run(self, tensors: Sequence[Tensor], symbols: Sequence[Any]) -> list[Tensor]:
        device = self._device
        geometry, carried, scalars = self._numbers(*symbols)
        inputs = {}
        for (name, layout), tensor in zip(self._inputs, tensors, strict=True):
            inputs[name] = (tensor if layout is None else layout.view(tensor)).detach().contiguous()
        # Filling needs no synchronisation, and unlike a copy from the host it can be captured.
        for name in self._host_scalars:
            inputs[name] = torch.full((), inputs[name].item(), dtype=inputs[name].dtype, device=device)
        for name, number in zip(self._scalar_names, scalars, strict=True):
            inputs[name] = torch.full((), number, dtype=torch.float64, device=device)
        if carried:
            inputs[CARRIER] = torch.empty((0, *carried), dtype=torch.uint8, device=device)

        results, out = [], {}
        for (name, dtype, layout), (shape, strides) in zip(self._outputs, geometry, strict=True):
            result = torch.empty_strided(shape, strides, dtype=dtype, device=device)
            results.append(result)
            out[name] = result if layout is None else layout.view(result)
        for name, _ in self._written:
            out[name] = inputs[name]

        if self._is_cuda:
            self._model.run(inputs, out=out, stream=torch._C._cuda_getCurrentRawStream(device.index))
        else:
            self._model.run(inputs, out=out)
        note_run(self._model, inputs)
        return results


class Region:
    """Dynamo calls one graph for all modules that look alike, so with frozen weights there is a model for each."""

    def __init__(self, outline: Outline, options: Mapping[str, Any]) -> None:
        self._outline = outline
        self._options = options
        self._runners: dict[tuple[int, ...], _Runner] = {}  # By the identities of the weights.
        self._watchers: dict[tuple[int, ...], list[weakref.ref[Tensor]]] = {}
        self._compiling = threading.Lock()

    def run(self, inputs: Sequence[Tensor], weights: Sequence[Tensor], symbols: Sequence[Any]) -> list[Tensor]:
        key = tuple(map(id, weights))
        runner = self._runners.get(key) or self._compile(key, weights)
        return runner.run(inputs, symbols)

    def _compile(self, key: tuple[int, ...], weights: Sequence[Tensor]) -> _Runner:
        def forget(_: object) -> None:
            self._runners.pop(key, None)
            self._watchers.pop(key, None)

        with self._compiling:
            if key not in self._runners:
                self._runners[key] = _Runner(self._outline, weights, self._options)
                self._watchers[key] = [weakref.ref(weight, forget) for weight in weights]
            return self._runners[key]
