"""A stretch of a graph that runs as one Fusile model."""

import itertools
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx
from torch._C._dynamo import guards

from fusile import _core
from fusile.torch_backend.explanation import is_explaining, note_run
from fusile.torch_backend.layout import FLOAT8_NAMES, Layout, allocate, geometry_of, is_surely_dense
from fusile.torch_backend.lending import Lender
from fusile.torch_backend.nodes import example_of, is_control, is_write
from fusile.torch_backend.sizes import evaluator, symbols_of
from fusile.torch_backend.translation import Translation

# The name of an input or output of the model, the position of its tensor among those of a call, and how it is seen.
_Place = tuple[str, int, Layout]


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
    # Set in training, where a call borrows its memory from PyTorch: the inputs that nothing else holds or needs.
    freed: list[fx.Node] | None = None


def _adapter(example: Tensor, device: Any) -> Callable[[Tensor], Tensor] | None:
    """What turns a tensor into one that DLPack can describe to the model, if it is not that already."""
    if example.device != device:
        # Filling needs no synchronisation, and unlike a copy from the host it can be captured.
        return lambda scalar: torch.full((), scalar.item(), dtype=scalar.dtype, device=device)
    if example.dtype in FLOAT8_NAMES:
        return lambda tensor: tensor.view(torch.uint8)
    return Tensor.resolve_conj if example.is_conj() else None


class _Runner:
    """A region's model for one set of constants. All that does not change between calls is settled here.

    A call lists its tensors in this order: the region's arguments, the scalars, the carriers of sizes, and the results.
    """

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
        # A model writes only dense results into borrowed memory, and only from a graph without sections.
        is_plain = not any(map(is_control, outline.nodes)) and all(is_surely_dense(example_of(x)) for x in sized)
        self._borrows = outline.freed is not None and is_plain
        if self._borrows:
            options = {**options, "_freed_inputs": [node.name for node in outline.freed or ()]}
        self._model = translation.compile(**options)

        self._device = outline.device
        self._is_on_cuda = outline.device.type == "cuda"
        self._adapters = [(i, adapt) for x, i in variables.items() if (adapt := _adapter(example_of(x), self._device))]
        self._dtypes = [example_of(node).dtype for node in sized]
        geometry = [geometry_of(example_of(node)) for node in sized]
        numbers = [list(translation.scalars.values()), list(translation.sizes.carried.values()), geometry]
        self._numbers = evaluator(outline.symbols, numbers)

        def place(node: fx.Node, position: int) -> _Place:
            return node.name, position, Layout.of(example_of(node))

        positions = itertools.count(len(arguments))
        self._inputs = [place(node, position) for node, position in variables.items()]
        self._inputs += [(name, next(positions), Layout((), ())) for name in translation.scalars]
        self._inputs += [(name, next(positions), Layout((0, 1), ())) for name in translation.sizes.carried]
        results = [place(node, next(positions)) for node in sized]
        writes = [place(node.args[0], variables[node.args[0]]) for node in filter(is_write, outline.nodes)]
        self._outputs = writes if self._borrows else results + writes
        places = [[(name, i, x.order, x.repeated) for name, i, x in side] for side in (self._inputs, self._outputs)]
        self._call = _core._PositionalCall(self._model, *places)
        # By the model's positions. Its first outputs are the writes.
        self._input_places = [position for _, position, _ in self._inputs]
        self._output_places = [position for _, position, _ in writes + results]

    def run(self, arguments: Any, symbols: Sequence[Any]) -> list[Tensor]:
        """In training, `arguments` is a list, and is emptied as the tensors die."""
        scalars, carried, geometry = self._numbers(*symbols)
        tensors = self._adapted(arguments, scalars, carried) if self._adapters or scalars or carried else arguments
        stream = torch._C._cuda_getCurrentRawStream(self._device.index) if self._is_on_cuda else None
        explained = {name: layout.view(tensors[i]) for name, i, layout in self._inputs} if is_explaining() else None
        if self._borrows:
            tensors, arguments[:] = [*tensors, *[None] * len(geometry)], []
            self._run(tensors, stream, self._lender(tensors, geometry))
            results = tensors[len(tensors) - len(geometry) :]
        else:
            results = self._allocate(geometry, self._dtypes)
            arrays = self._run((*tensors, *results), stream)
            for position, node in self._late:
                example = example_of(node)
                stored = torch.from_dlpack(arrays[node.name]).view(example.dtype)
                results.insert(position, stored.permute(Layout.of(example).inverse))
        if explained is not None:
            note_run(self._model, explained)
        return results

    def _lender(self, tensors: list[Any], geometry: Sequence[Any]) -> Lender:
        def make_result(position: int) -> Tensor:
            index = position - len(self._outputs)
            return self._allocate([geometry[index]], [self._dtypes[index]])[0]

        return Lender(tensors, self._input_places, self._output_places, make_result, self._device)

    def _allocate(self, geometry: Sequence[Any], dtypes: Sequence[Any]) -> list[Tensor]:
        """Mostly with the functions that Inductor's code calls, which skip the dispatcher and take no device."""
        device = self._device
        empty = guards._empty_strided_cuda if self._is_on_cuda else guards._empty_strided_cpu
        is_current = not self._is_on_cuda or torch._C._cuda_getDevice() == device.index
        return [
            empty(shape, strides, dtype)
            if is_current and offset == 0
            else allocate(shape, strides, offset, dtype, device)
            for (shape, strides, offset), dtype in zip(geometry, dtypes, strict=True)
        ]

    def _adapted(self, arguments: Sequence[Tensor], scalars: Sequence[Any], carried: Sequence[int]) -> tuple[Any, ...]:
        tensors = list(arguments)
        for position, adapt in self._adapters:
            tensors[position] = adapt(tensors[position])
        tensors += [torch.full((), number, dtype=torch.float64, device=self._device) for number in scalars]
        tensors += [torch.empty((0, size), dtype=torch.uint8, device=self._device) for size in carried]
        return tuple(tensors)

    def _run(self, tensors: Any, stream: int | None, lender: Lender | None = None) -> dict[str, Any]:
        if (arrays := self._call.run(tensors, stream, lender)) is not None:
            return arrays
        # An output has gaps, so the model writes a dense copy.
        dense, copies = tensors if lender else list(tensors), []
        for _, position, layout in self._outputs:
            if not (view := layout.view(tensors[position])).is_contiguous():
                copies.append((view, view.contiguous()))
                dense[position] = copies[-1][1].permute(layout.inverse)
        arrays = self._call.run(dense, stream, lender)
        assert arrays is not None
        for view, copy in copies:
            view.copy_(copy)
        return arrays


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
        self._thawed: list[int] = []  # The positions of the weights that have been seen to change.
        self._runners: dict[bytes, _FrozenRunner] = {}  # By the identities of the weights.
        self._compiling = threading.Lock()

    def run(self, inputs: tuple[Tensor, ...], weights: tuple[Tensor, ...], symbols: Sequence[Any]) -> list[Tensor]:
        frozen = self._runners.get(self._key(weights))
        if frozen is None or frozen.changed(weights):
            frozen = self._compile(weights)
        return frozen.runner.run(inputs + weights, symbols)

    def consume(self, inputs: list[Tensor], symbols: Sequence[Any]) -> list[Tensor]:
        """For training, which freezes nothing."""
        return (self._runners.get(self._key(())) or self._compile(())).runner.run(inputs, symbols)

    def _key(self, weights: tuple[Tensor, ...]) -> bytes:
        return _core._identities(weights, self._thawed)

    def _compile(self, weights: tuple[Tensor, ...]) -> _FrozenRunner:
        with self._compiling:
            if (found := self._runners.get(self._key(weights))) is not None:
                if not (changed := found.changed(weights)):
                    return found
                self._thawed += changed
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
