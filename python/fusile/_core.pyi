import os
from collections.abc import Mapping, Sequence
from typing import Any, Final, Protocol, TypeAlias, TypedDict, final

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Unpack

__version__: str

class _DLPackTensor(Protocol):
    def __dlpack__(self) -> object: ...

_Array: TypeAlias = NDArray[Any] | np.generic | _DLPackTensor

class _Options(TypedDict, total=False):
    device: str
    threads: int | None
    shapes: Mapping[str, Sequence[int | range | tuple[int, int]]] | None
    fuse: bool

class Error(RuntimeError): ...

@final
class TensorInfo:
    name: Final[str]
    dtype: Final[np.dtype[Any]]
    shape: Final[tuple[int | str | None, ...] | None]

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
class KernelReport:
    kind: Final[str]
    nodes: Final[list[str]]
    bytes: Final[int]
    flops: Final[int]
    estimated_us: Final[float]
    estimated_speedup: Final[float]
    source: Final[str]

@final
class MissedFusion:
    nodes: Final[list[str]]
    reason: Final[str]
    hint: Final[str]

@final
class Report:
    kernels: Final[list[KernelReport]]
    missed: Final[list[MissedFusion]]
    unfused_launches: Final[int]
    unfused_bytes: Final[int]
    notes: Final[list[str]]
    def to_json(self) -> str: ...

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
class Model:
    inputs: Final[list[TensorInfo]]
    outputs: Final[list[TensorInfo]]
    stats: Final[Stats]
    def prepare(self) -> None: ...
    def run(
        self, inputs: Mapping[str, _Array], *, out: Mapping[str, _Array] | None = None
    ) -> dict[str, NDArray[Any]]: ...
    def explain(self, inputs: Mapping[str, _Array] | None = None, *, source: bool = False) -> Report: ...
    def check(self, inputs: Mapping[str, _Array] | None = None) -> CheckResult: ...
    def random_inputs(self, seed: int = 0, *, given: Mapping[str, _Array] | None = None) -> dict[str, NDArray[Any]]: ...

def load(model: str | os.PathLike[str] | bytes | bytearray | memoryview, **options: Unpack[_Options]) -> Model: ...
def devices() -> list[DeviceInfo]: ...
