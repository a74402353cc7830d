"""Fusile compiles a tensor graph into a few fused kernels and runs them."""

import importlib
from types import ModuleType

from fusile import ops
from fusile._core import (
    CheckResult,
    DeviceArray,
    DeviceInfo,
    Difference,
    Error,
    GraphBuilder,
    KernelReport,
    MissedFusion,
    Model,
    Profile,
    Report,
    Size,
    SparseMatrix,
    State,
    Stats,
    TensorInfo,
    TensorReport,
    Trial,
    Value,
    __version__,
    devices,
    load,
)
from fusile._session import InferenceSession, SessionOptions

__all__ = [
    "CheckResult",
    "DeviceArray",
    "DeviceInfo",
    "Difference",
    "Error",
    "GraphBuilder",
    "InferenceSession",
    "KernelReport",
    "MissedFusion",
    "Model",
    "Profile",
    "Report",
    "SessionOptions",
    "Size",
    "SparseMatrix",
    "State",
    "Stats",
    "TensorInfo",
    "TensorReport",
    "Trial",
    "Value",
    "__version__",
    "devices",
    "load",
    "ops",
]


def __getattr__(name: str) -> ModuleType:
    # It needs the onnx package, so it is imported at its first use.
    if name == "onnx_backend":
        return importlib.import_module("fusile.onnx_backend")
    raise AttributeError(f"module 'fusile' has no attribute {name!r}")
