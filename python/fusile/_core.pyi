import os
from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType
from typing import Any, Final, Literal, Protocol, TypeAlias, TypedDict, final

import numpy as np
from numpy.typing import DTypeLike, NDArray
from typing_extensions import Unpack

from fusile._tensor import Tensor

__version__: str
# On flat lists of tensors. fusile._transforms has their public, typed forms.
transforms: Any

class _DLPackTensor(Protocol):
    def __dlpack__(self) -> object: ...

_Array: TypeAlias = NDArray[Any] | np.generic | _DLPackTensor
_Inputs: TypeAlias = Mapping[str, _Array | Sequence[_Array] | None]

class _Options(TypedDict, total=False):
    device: str
    threads: int | None
    shapes: Mapping[str, Sequence[int | range | tuple[int, int]]] | None
    outputs: Sequence[str] | None
    fuse: bool
    tune: bool
    libraries: bool
    limits: Mapping[str, int] | None
    memory_limit: int | None
    composites: Mapping[str, Callable[..., Value | Sequence[Value]]] | None
    passes: Sequence[Callable[[GraphBuilder, Value], Value | None]] | None
    precision: str | None
    quantize: str | None
    trusted: bool
    map_files: bool

class Error(RuntimeError): ...

@final
class DeviceArray:
    shape: Final[tuple[int, ...]]
    dtype: Final[np.dtype[Any]]
    device: Final[str]
    _address: Final[int]
    @staticmethod
    def _borrow(ordinal: int, address: int, dtype: DTypeLike, shape: Sequence[int], /) -> DeviceArray: ...
    def numpy(self) -> NDArray[Any]: ...
    def __dlpack__(self, **options: object) -> object: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class TensorInfo:
    name: Final[str]
    dtype: Final[np.dtype[Any]]
    shape: Final[tuple[int | str | None, ...] | None]
    is_sequence: Final[bool]
    is_optional: Final[bool]

@final
class Stats:
    variants: Final[int]
    kernels_compiled: Final[int]
    arena_bytes: Final[int]
    weight_bytes: Final[int]

@final
class DeviceInfo:
    name: Final[str]
    description: Final[str]
    available: Final[bool]

@final
class Trial:
    description: Final[str]
    us: Final[float]
    agrees: Final[bool]
    chosen: Final[bool]

@final
class TensorReport:
    name: Final[str]
    role: Final[str]
    dtype: Final[str]
    shape: Final[list[int]]
    writer: Final[int | None]

@final
class Profile:
    run_us: Final[float]
    kernels_us: Final[float]
    well_estimated: Final[float]

@final
class KernelReport:
    kind: Final[str]
    description: Final[str]
    nodes: Final[list[str]]
    operators: Final[list[str]]
    edges: Final[list[tuple[int, int]]]
    reads: Final[list[TensorReport]]
    writes: Final[list[TensorReport]]
    code: Final[int]
    bytes: Final[int]
    flops: Final[int]
    estimated_us: Final[float]
    estimated_speedup: Final[float]
    floor_us: Final[float]
    measured_us: Final[float | None]
    launches: Final[int]
    source: Final[str]
    library: Final[str]
    scope: Final[list[str]]
    trials: Final[list[Trial]]

@final
class MissedFusion:
    nodes: Final[list[str]]
    kernels: Final[list[int]]
    reason: Final[str]
    hint: Final[str]

@final
class Report:
    kernels: Final[list[KernelReport]]
    missed: Final[list[MissedFusion]]
    unfused_launches: Final[int]
    unfused_bytes: Final[int]
    notes: Final[list[str]]
    device: Final[str]
    profile: Final[Profile | None]
    def to_json(self) -> str: ...
    def to_html(self, title: str = "Fusile") -> str: ...

@final
class Difference:
    name: Final[str]
    relative_error: Final[float]
    tolerance: Final[float]

@final
class CheckResult:
    @final
    class FirstDifference:
        kernel: Final[int]
        difference: Final[Difference]

    passed: Final[bool]
    outputs: Final[list[Difference]]
    first_difference: Final[FirstDifference | None]
    def __bool__(self) -> bool: ...

@final
class State:
    length: Final[int]
    def run(
        self, inputs: _Inputs, *, out: Mapping[str, _Array] | None = None, stream: int | None = None
    ) -> dict[str, Any]: ...
    def reset(self) -> None: ...

@final
class Model:
    inputs: Final[list[TensorInfo]]
    overridable_initializers: Final[list[TensorInfo]]
    outputs: Final[list[TensorInfo]]
    metadata: Final[dict[str, str]]
    stats: Final[Stats]
    def __call__(self, *inputs: Any, **named: Any) -> dict[str, Tensor]: ...
    def prepare(self) -> None: ...
    def save(self, path: str | os.PathLike[str]) -> None: ...
    # An output is a NumPy array, a DeviceArray, or the object that `out` gives for it.
    def run(
        self, inputs: _Inputs, *, out: Mapping[str, _Array] | None = None, stream: int | None = None
    ) -> dict[str, Any]: ...
    def state(self, feedback: Mapping[str, str], *, capacity: int = 4096) -> State: ...
    def synchronize(self) -> None: ...
    def explain(self, inputs: _Inputs | None = None, *, source: bool = False, profile: bool = False) -> Report: ...
    def check(self, inputs: _Inputs | None = None) -> CheckResult: ...
    def random_inputs(self, seed: int = 0, *, given: _Inputs | None = None) -> dict[str, Any]: ...

@final
class Size:
    def __add__(self, other: _Size) -> _Size: ...
    def __radd__(self, other: _Size) -> _Size: ...
    def __sub__(self, other: _Size) -> _Size: ...
    def __rsub__(self, other: _Size) -> _Size: ...
    def __mul__(self, other: _Size) -> _Size: ...
    def __rmul__(self, other: _Size) -> _Size: ...
    def __floordiv__(self, other: _Size) -> _Size: ...
    def __rfloordiv__(self, other: _Size) -> _Size: ...
    def __mod__(self, other: _Size) -> _Size: ...
    def __rmod__(self, other: _Size) -> _Size: ...
    def __eq__(self, other: object) -> bool: ...
    def __hash__(self) -> int: ...

_Size: TypeAlias = int | Size
_Operand: TypeAlias = Value | Size | complex | np.number[Any]
_Index: TypeAlias = _Size | slice | EllipsisType | None

@final
class Value:
    dtype: Final[np.dtype[Any]]
    shape: Final[tuple[_Size, ...]]
    primitive: Final[str]
    operands: Final[tuple[Value, ...]]
    origin: Final[str]
    number: Final[float | None]
    def __neg__(self) -> Value: ...
    def __invert__(self) -> Value: ...
    def __abs__(self) -> Value: ...
    def __add__(self, other: _Operand) -> Value: ...
    def __radd__(self, other: _Operand) -> Value: ...
    def __sub__(self, other: _Operand) -> Value: ...
    def __rsub__(self, other: _Operand) -> Value: ...
    def __mul__(self, other: _Operand) -> Value: ...
    def __rmul__(self, other: _Operand) -> Value: ...
    def __truediv__(self, other: _Operand) -> Value: ...
    def __rtruediv__(self, other: _Operand) -> Value: ...
    def __floordiv__(self, other: _Operand) -> Value: ...
    def __rfloordiv__(self, other: _Operand) -> Value: ...
    def __mod__(self, other: _Operand) -> Value: ...
    def __rmod__(self, other: _Operand) -> Value: ...
    def __pow__(self, other: _Operand) -> Value: ...
    def __rpow__(self, other: _Operand) -> Value: ...
    def __and__(self, other: _Operand) -> Value: ...
    def __rand__(self, other: _Operand) -> Value: ...
    def __or__(self, other: _Operand) -> Value: ...
    def __ror__(self, other: _Operand) -> Value: ...
    def __xor__(self, other: _Operand) -> Value: ...
    def __rxor__(self, other: _Operand) -> Value: ...
    def __lshift__(self, other: _Operand) -> Value: ...
    def __rlshift__(self, other: _Operand) -> Value: ...
    def __rshift__(self, other: _Operand) -> Value: ...
    def __rrshift__(self, other: _Operand) -> Value: ...
    def __eq__(self, other: _Operand) -> Value: ...  # type: ignore[override]
    def __ne__(self, other: _Operand) -> Value: ...  # type: ignore[override]
    def __lt__(self, other: _Operand) -> Value: ...
    def __le__(self, other: _Operand) -> Value: ...
    def __gt__(self, other: _Operand) -> Value: ...
    def __ge__(self, other: _Operand) -> Value: ...
    def __matmul__(self, other: Value) -> Value: ...
    def __getitem__(self, key: _Index | tuple[_Index, ...]) -> Value: ...

@final
class SparseMatrix:
    @staticmethod
    def csr(offsets: Value, columns: Value, values: Value, shape: Sequence[_Size]) -> SparseMatrix: ...
    @staticmethod
    def coo(rows: Value, columns: Value, values: Value, shape: Sequence[_Size]) -> SparseMatrix: ...
    def matmul(self, dense: Value, *, reduce: Literal["sum", "mean", "max", "min"] = "sum") -> Value: ...
    def __matmul__(self, other: Value) -> Value: ...

@final
class GraphBuilder:
    def __init__(self) -> None: ...
    def size(self, name: str) -> Size: ...
    def name_nodes(self, name: str) -> None: ...
    def input(self, name: str, dtype: DTypeLike, shape: Sequence[_Size | str]) -> Value: ...
    def constant(self, value: _Array | _Size) -> Value: ...
    def iota(self, shape: Sequence[_Size | str], axis: int = 0) -> Value: ...
    def output(self, name: str, value: Value, *, donor: Value | None = None) -> None: ...
    def compile(self, **options: Unpack[_Options]) -> Model: ...

def load(model: str | os.PathLike[str] | bytes | bytearray | memoryview, **options: Unpack[_Options]) -> Model: ...
def devices() -> list[DeviceInfo]: ...
