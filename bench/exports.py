"""Exports each workload once, so that later runs need no PyTorch."""

import json
import logging
import shutil
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.catalog import build, version_of
from bench.floor import Cost, count_cost

Arrays = dict[str, NDArray[Any]]


def as_list(outputs: Any) -> list[Any]:
    return list(outputs) if isinstance(outputs, tuple | list) else [outputs]


@dataclass(frozen=True)
class Export:
    """A folder with a workload's ONNX file, its inputs, PyTorch's outputs for them and its cost."""

    folder: Path

    @property
    def workload(self) -> str:
        return self.folder.name

    @property
    def model(self) -> str:
        return str(self.folder / "model.onnx")

    def inputs(self) -> Arrays:
        return dict(np.load(self.folder / "inputs.npz"))

    def expected(self) -> list[NDArray[Any]]:
        return list(np.load(self.folder / "expected.npz").values())

    def cost(self) -> Cost:
        return Cost(**json.loads((self.folder / "cost.json").read_text()))


def find_or_export(workload: str, cache: Path) -> Export:
    folder = cache / version_of(workload) / workload
    if not folder.exists():
        unfinished = folder.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        write_export(workload, unfinished)
        unfinished.rename(folder)
    return Export(folder)


def mend_shifts(path: str) -> None:
    """The exporter gives the right shift of a uint8 the type int8, which makes the file invalid."""
    import onnx

    model = onnx.load(path, load_external_data=False)
    types = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    shifted: set[str] = set()
    for node in model.graph.node:
        shifts_bytes = node.op_type == "BitShift" and types.get(node.input[0]) == onnx.TensorProto.UINT8
        if shifts_bytes or (node.op_type == "BitwiseOr" and node.input[0] in shifted):
            shifted.update(node.output)
        elif node.op_type == "Cast" and node.input[0] in shifted and node.attribute[0].i == onnx.TensorProto.INT8:
            node.attribute[0].i = onnx.TensorProto.UINT8
    if shifted:
        del model.graph.value_info[:]
        onnx.save(model, path)


def export_module(
    module: Any, inputs: Sequence[Any], path: str, optimize: bool = True, open_axes: Mapping[int, str] | None = None
) -> None:
    """`open_axes` names those of every input, for a module that takes them as `*inputs`."""
    import torch

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    names = [f"input_{i}" for i in range(len(inputs))]
    shapes = ((open_axes,) * len(inputs),) if open_axes else None
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module, tuple(inputs), path, input_names=names, verbose=False, optimize=optimize, dynamic_shapes=shapes
        )
    mend_shifts(path)


def write_export(workload: str, folder: Path) -> None:
    import torch

    module, inputs = build(workload, "cpu")
    arrays: dict[str, Any] = {f"input_{i}": x.numpy() for i, x in enumerate(inputs)}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        outputs = as_list(module(*inputs))
        cost = count_cost(workload, module, inputs, outputs)
    export_module(module, inputs, Export(folder).model)
    np.savez(folder / "inputs.npz", **arrays)
    np.savez(folder / "expected.npz", *(output.numpy() for output in outputs))
    (folder / "cost.json").write_text(json.dumps(asdict(cost)))
