"""Fusile compiles a tensor graph into a few fused kernels and runs them."""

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
    Report,
    Size,
    Stats,
    TensorInfo,
    Value,
    __version__,
    devices,
    load,
)

__all__ = [
    "CheckResult",
    "DeviceArray",
    "DeviceInfo",
    "Difference",
    "Error",
    "GraphBuilder",
    "KernelReport",
    "MissedFusion",
    "Model",
    "Report",
    "Size",
    "Stats",
    "TensorInfo",
    "Value",
    "__version__",
    "devices",
    "load",
    "ops",
]
