"""ONNX Runtime's way to name the memory of a run's inputs and outputs ahead of it."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusile._core import DeviceArray, Error, Model

# By TensorProto.DataType, from 1.
ELEMENT_TYPES = """float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64
                   complex128 bfloat16"""


def borrow(
    device_type: str, device_id: int, element_type: Any, shape: Sequence[int], address: int, owner: Any = None
) -> Any:
    """An array on the host keeps `owner` alive, and so does every view of it."""
    if isinstance(element_type, int):
        names = dict(enumerate(ELEMENT_TYPES.split(), 1))
        element_type = names.get(element_type, f"number {element_type}")
    if device_type == "cuda":
        return DeviceArray._borrow(device_id, address, element_type, list(shape))
    if device_type != "cpu":
        raise Error(f'a buffer must be on "cpu" or "cuda", not on "{device_type}"')
    dtype = DeviceArray._borrow(0, 0, element_type, [0]).dtype
    size = dtype.itemsize * math.prod(shape)
    if size != 0 and not address:
        raise Error(f"a buffer of shape {list(shape)} has no address")
    memory: Any = (ctypes.c_byte * size).from_address(address)
    memory.owner = owner
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class OrtValue:
    """A result of a run with bound outputs."""

    def __init__(self, array: Any) -> None:
        self._array = array
        self._has_told_address = False

    def numpy(self) -> NDArray[Any]:
        return self._array.numpy() if isinstance(self._array, DeviceArray) else np.asarray(self._array)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_ptr(self) -> int:
        self._has_told_address = True
        if hasattr(self._array, "data_ptr"):
            return int(self._array.data_ptr())
        return self._array._address if isinstance(self._array, DeviceArray) else int(self._array.ctypes.data)

    def device_name(self) -> str:
        return "cuda" if isinstance(self._array, DeviceArray) else "cpu"

    def is_tensor(self) -> bool:
        return True

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


def array_of(value: Any) -> Any:
    """What a model takes for an array, or for an OrtValue of Fusile's or of ONNX Runtime's."""
    if isinstance(value, OrtValue):
        return value._array
    if type(value).__name__ == "OrtValue" and value.device_name() == "cpu":
        return borrow("cpu", 0, value.element_type(), value.shape(), value.data_ptr(), owner=value)
    return value


class IOBinding:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._inputs: dict[str, Any] = {}
        # None where the run is to make the array.
        self._outputs: dict[str, Any] = {}
        self._results: list[OrtValue] | None = None
        # The results whose outputs have not been bound anew, and the shapes of the inputs that gave them.
        self._standing: dict[str, OrtValue] = {}
        self._input_shapes: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self._inputs[name] = borrow(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        if name not in (info.name for info in self._model.outputs):
            raise Error(f'the model has no output "{name}"')
        self._outputs[name] = ortvalue
        self._standing.pop(name, None)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without a buffer, the output lies on the GPU if an input does."""
        if buffer_ptr is None:
            self.bind_ortvalue_output(name, None)
        elif element_type is None or shape is None:
            raise Error(f'the buffer for the output "{name}" needs an element type and a shape')
        else:
            self.bind_ortvalue_output(name, borrow(device_type, device_id, element_type, shape, buffer_ptr))

    def get_outputs(self) -> list[OrtValue]:
        if self._results is None:
            raise Error("there are no outputs before run_with_iobinding")
        return self._results

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [np.array(value.numpy()) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._standing.clear()
        self._results = None

    def synchronize_inputs(self) -> None:
        self._model.synchronize()

    def synchronize_outputs(self) -> None:
        self._model.synchronize()

    def _run(self) -> None:
        inputs = {name: array_of(value) for name, value in self._inputs.items()}
        out = {name: array_of(value) for name, value in self._outputs.items() if value is not None}
        shapes = [getattr(array, "shape", None) for array in inputs.values()]
        # As in ONNX Runtime, whoever holds the address of a result finds the next one there.
        addressed = {
            name: value
            for name, value in self._standing.items()
            if value._has_told_address and shapes == self._input_shapes and name not in out
        }
        results = self._model.run(inputs, out=out | {name: value._array for name, value in addressed.items()})
        self._standing = {name: addressed.get(name) or OrtValue(results[name]) for name in self._outputs}
        self._results, self._input_shapes = list(self._standing.values()), shapes
