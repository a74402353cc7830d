"""Names the workloads, the further models and the zoo without importing them, which would load PyTorch."""

import ast
import hashlib
import importlib
from pathlib import Path
from typing import Any


def source_of(module: str) -> ast.Module:
    return ast.parse((Path(__file__).parent / f"{module}.py").read_text())


def names_in(module: str) -> list[str]:
    return [
        node.name
        for node in source_of(module).body
        if isinstance(node, ast.FunctionDef) and "workload" in map(ast.unparse, node.decorator_list)
    ]


WORKLOADS = names_in("workloads")
FURTHER_MODELS = names_in("further_models")
ZOO = names_in("zoo/models")


def version_of(name: str) -> str:
    """Changes with the code that builds it."""
    modules = ["workloads", "further_models"] if name in FURTHER_MODELS else ["workloads"]
    return hashlib.sha256("".join(ast.unparse(source_of(module)) for module in modules).encode()).hexdigest()[:12]


def build(name: str, *arguments: Any) -> tuple[Any, tuple[Any, ...]]:
    """As `workloads.build`."""
    importlib.import_module("bench.further_models")
    module, inputs = importlib.import_module("bench.workloads").build(name, *arguments)
    return module, inputs
