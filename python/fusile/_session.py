"""ONNX Runtime's calling convention."""

import contextlib
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusile._core import DeviceArray, Error, TensorInfo, devices, load
from fusile._io_binding import IOBinding, array_of

CPU = "CPUExecutionProvider"
PROVIDERS = {"cpu": CPU, "cuda": "CUDAExecutionProvider", "webgpu": "WebGpuExecutionProvider"}
ONNX_TYPE_NAMES = {"float32": "float", "float64": "double"}
# ONNX Runtime's session options that change nothing here, with their defaults as text.
IGNORED_DEFAULTS = {
    "enable_cpu_mem_arena": "True",
    "enable_mem_pattern": "True",
    "enable_mem_reuse": "True",
    "enable_profiling": "False",
    "execution_mode": "ExecutionMode.ORT_SEQUENTIAL",
    "execution_order": "ExecutionOrder.DEFAULT",
    "graph_optimization_level": "GraphOptimizationLevel.ORT_ENABLE_ALL",
    "optimized_model_filepath": "",
}
# Fusile writes no log, and its results are the same from run to run.
SATISFIED = {"log_severity_level", "log_verbosity_level", "logid", "use_deterministic_compute"}
# Configuration entries with which ONNX Runtime reads other weights.
REFUSED_ENTRIES = ["session.model_external_initializers_file_folder_path"]
# And those with which it computes less exactly than Fusile does.
INEXACT_ENTRIES = [
    "mlas.enable_gemm_fastmath_arm64_bfloat16",
    "optimization.enable_gelu_approximation",
    "session.qdq_matmulnbits_accuracy_level",
    "session.set_denormal_as_zero",
]

_warned: set[str] = set()


def ignore(what: str) -> None:
    if what not in _warned:
        _warned.add(what)
        warnings.warn(f"Fusile ignores {what}", stacklevel=4)


class SessionOptions:
    """Takes any of ONNX Runtime's options. Only `intra_op_num_threads` has an effect."""

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self._entries: dict[str, str] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def add_initializer(self, name: str, ort_value: Any) -> None:
        raise Error(f'Fusile cannot replace the initializer "{name}": add_initializer is not supported')

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        raise Error("Fusile cannot replace initializers: add_external_initializers is not supported")


def entries_of(options: Any) -> dict[str, str]:
    """ONNX Runtime's own object cannot list them, so it is asked for those that change results."""
    entries = dict(getattr(options, "_entries", {}))
    for key in REFUSED_ENTRIES + INEXACT_ENTRIES if hasattr(options, "get_session_config_entry") else ():
        with contextlib.suppress(RuntimeError):
            entries[key] = options.get_session_config_entry(key)
    for key in REFUSED_ENTRIES:
        if entries.get(key):
            raise Error(f"Fusile cannot honour the session option {key}, and would read other weights without it")
    return entries


def threads_of(options: Any) -> int:
    """`options` may be ONNX Runtime's own."""
    given = {name: getattr(options, name) for name in IGNORED_DEFAULTS if hasattr(options, name)}
    given |= getattr(options, "__dict__", {}) | entries_of(options)
    for name, value in given.items():
        is_known = name in SATISFIED or name.startswith("_") or name.endswith("_op_num_threads")
        if not is_known and str(value) != IGNORED_DEFAULTS.get(name):
            ignore(f"the session option {name}")
    if options.inter_op_num_threads > 1:
        ignore("the session option inter_op_num_threads")
    return int(options.intra_op_num_threads)


def device_of(providers: Sequence[Any], provider_options: Sequence[Mapping[str, Any]] | None) -> str:
    """That of the first provider that can be used. As in ONNX Runtime, the CPU is the last resort."""
    if provider_options is not None and len(provider_options) != len(providers):
        raise Error(f"there are {len(providers)} providers, but options for {len(provider_options)}")
    for position, provider in enumerate(providers):
        name, options = (provider, {}) if isinstance(provider, str) else provider
        options = dict(provider_options[position] if provider_options else options)
        kind = next((kind for kind, known in PROVIDERS.items() if known == name), None)
        if kind is None:
            ignore(f"the provider {name}")
            continue
        device = f"cuda:{int(options.pop('device_id', 0))}" if kind == "cuda" else kind
        gpus = [] if kind == "cpu" else [info for info in devices() if info.name.startswith(kind)]
        if gpus and not any(info.available for info in gpus):
            ignore(f"the provider {name}: {gpus[0].description}")
            continue
        for option in options:
            ignore(f"the option {option} of {name}")
        return device
    return "cpu"


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]


def node_arg(info: TensorInfo) -> NodeArg:
    kind = f"tensor({ONNX_TYPE_NAMES.get(info.dtype.name, info.dtype.name.replace('_', ''))})"
    kind = f"seq({kind})" if info.is_sequence else kind
    return NodeArg(info.name, f"optional({kind})" if info.is_optional else kind, list(info.shape or ()))


class InferenceSession:
    """Stands in for `onnxruntime.InferenceSession`. `model` is the `fusile.Model` behind it."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **others: Any,
    ) -> None:
        self._ignore_all(others)
        self._options = SessionOptions() if sess_options is None else sess_options
        self._device = device_of(providers or [], provider_options)
        self.model = load(path_or_bytes, device=self._device, threads=threads_of(self._options))
        inputs = self.model.inputs + self.model.overridable_initializers
        self._input_types = {info.name: info.dtype for info in inputs if not info.is_sequence}
        self._outputs = [info.name for info in self.model.outputs]

    @staticmethod
    def _ignore_all(arguments: Mapping[str, Any]) -> None:
        for name, value in arguments.items():
            if value is not None:
                ignore(f"the argument {name}")

    def _as_input(self, name: str, value: Any) -> Any:
        is_nested_numbers = isinstance(value, list) and name in self._input_types
        return np.asarray(value, self._input_types[name]) if is_nested_numbers else array_of(value)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        self._ignore_all({"run_options": run_options})
        for name in output_names or ():
            if name not in self._outputs:
                raise Error(f'the model has no output "{name}"; get_outputs() lists those that it has')
        results = self.model.run({name: self._as_input(name, value) for name, value in input_feed.items()})
        chosen = (results[name] for name in output_names or self._outputs)
        return [value.numpy() if isinstance(value, DeviceArray) else value for value in chosen]

    def io_binding(self) -> IOBinding:
        return IOBinding(self.model)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        self._ignore_all({"run_options": run_options})
        iobinding._run()

    def get_inputs(self) -> list[NodeArg]:
        return [node_arg(info) for info in self.model.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [node_arg(info) for info in self.model.overridable_initializers]

    def get_outputs(self) -> list[NodeArg]:
        return [node_arg(info) for info in self.model.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self.model.metadata)

    def get_providers(self) -> list[str]:
        return [CPU] if self._device == "cpu" else [PROVIDERS[self._device.partition(":")[0]], CPU]

    def get_session_options(self) -> Any:
        return self._options
