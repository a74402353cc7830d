"""Fusile compiles a tensor graph into a few fused kernels and runs them."""

import importlib
from types import ModuleType

from fusile import _numpy, _tensor, ops  # noqa: F401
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
from fusile._tensor import *  # noqa: F403
from fusile._transforms import cond, evaluate, explain, grad, hvp, jit, jvp, value_and_grad, vmap, while_loop
from fusile._trees import tree_leaves, tree_map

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
    "cond",
    "devices",
    "evaluate",
    "explain",
    "grad",
    "hvp",
    "jit",
    "jvp",
    "load",
    "ops",
    "tree_leaves",
    "tree_map",
    "value_and_grad",
    "vmap",
    "while_loop",
]
__all__ += vars(_tensor)["__all__"]


def __getattr__(name: str) -> ModuleType:
    # They need the onnx and torch packages, so they are imported at their first use.
    if name in ("onnx_backend", "torch_backend"):
        return importlib.import_module(f"fusile.{name}")
    raise AttributeError(f"module 'fusile' has no attribute {name!r}")
