"""Fusile compiles a tensor graph into a few fused kernels and runs them."""

from fusile._core import (
    CheckResult,
    DeviceInfo,
    Difference,
    Error,
    KernelReport,
    MissedFusion,
    Model,
    Report,
    Stats,
    TensorInfo,
    __version__,
    devices,
    load,
)

__all__ = [
    "CheckResult",
    "DeviceInfo",
    "Difference",
    "Error",
    "KernelReport",
    "MissedFusion",
    "Model",
    "Report",
    "Stats",
    "TensorInfo",
    "__version__",
    "devices",
    "load",
]
