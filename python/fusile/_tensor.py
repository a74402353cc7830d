"""Lazy tensors, and the functions on them."""

from typing import Any

from fusile._core import tensors as _tensors
from fusile._core.tensors import *  # noqa: F403

__all__ = [name for name in dir(_tensors) if not name.startswith("_")]


def _restore(elements: Any, device: str | None) -> Any:
    """Pickles name this function."""
    return _tensors.tensor(elements, device=device)
