"""Fusile as an `onnx.backend.base.Backend`, which is what ONNX's own test suite takes. It needs the onnx package."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

import fusile

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def _as_input(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_input(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


class _Prepared(base.BackendRep):
    def __init__(self, model: fusile.Model, outputs: list[str]) -> None:
        self._model, self._outputs = model, outputs

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Takes the inputs by name, in order, or alone if there is one."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) > len(self._model.inputs):
                raise fusile.Error(f"the model takes {len(self._model.inputs)} inputs, but {len(listed)} were given")
            inputs = {info.name: value for info, value in zip(self._model.inputs, listed, strict=False)}
        results = self._model.run({name: _as_input(value) for name, value in inputs.items()})
        return base.namedtupledict("Outputs", self._outputs)(*(results[name] for name in self._outputs))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> base.BackendRep:
        """`options` are those of `fusile.load`."""
        # The test suite passes its tolerances too.
        options = {name: value for name, value in options.items() if name not in ("atol", "rtol")}
        loaded = fusile.load(model.SerializeToString(), device=device.lower(), **options)
        return _Prepared(loaded, options.get("outputs") or [output.name for output in model.graph.output])

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            cls.prepare(model, device, **options)
        except fusile.Error:
            return False
        return True

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = options.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        graph = helper.make_graph([node], node.op_type, declared, outputs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        names = {info.name for info in fusile.devices() if info.available}
        return device.lower() in names or f"{device.lower()}:0" in names


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
