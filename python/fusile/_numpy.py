"""NumPy's functions, called on tensors."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile import _tensor
from fusile._core import Error

_NAMES = "all any argmax argmin clip cumprod cumsum max mean min prod reshape round std sum transpose var"
_OURS = {getattr(np, name): name for name in _NAMES.split()} | {np.amax: "max", np.amin: "min", np.around: "round"}
_KEYWORDS = {"a_min": "min", "a_max": "max", "newshape": "shape", "correction": "ddof"}


def _array_function(_: object, function: Callable[..., Any], types: object, args: Any, kwargs: Any) -> Any:
    """Queues what tensors have. All else reads the elements, which is refused where that would lose a derivative."""
    if function not in _OURS:
        return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)
    signature = inspect.signature(function)
    (_, x), *given = signature.bind(*args, **kwargs).arguments.items()
    chosen = {
        _KEYWORDS.get(name, name): value for name, value in given if value is not signature.parameters[name].default
    }
    # NumPy takes what we do not, such as `out` or `where`, or says what is wrong with it.
    if isinstance(x, _tensor.Tensor):
        with contextlib.suppress(TypeError, Error):
            return getattr(_tensor, _OURS[function])(x, **chosen)
    return function(*map(_read, args), **{name: _read(value) for name, value in kwargs.items()})


def _read(value: object) -> object:
    return np.asarray(value) if isinstance(value, _tensor.Tensor) else value


_tensor.Tensor.__array_function__ = _array_function  # type: ignore[attr-defined]
