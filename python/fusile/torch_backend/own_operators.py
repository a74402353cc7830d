"""The operators in `torch.ops.fusile`, which tracing leaves alone."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fusile.torch_backend.tangents import has_tangent

_library = torch.library.Library("fusile", "DEF")


def define(
    schema: str,
    meaning: Callable[..., Any],
    *,
    example: Callable[..., Any] | None = None,
    with_gradients: Callable[..., Any] | None = None,
    tags: tuple[Any, ...] = (),
) -> Any:
    """`meaning` gives the value of a node that is left to PyTorch, and `example` its shape and strides while tracing.

    A call that needs gradients or has tangents goes to `with_gradients`, which autograd follows. Both default to
    `meaning`.
    """
    name = _library.define(schema, tags=tags)
    operator = getattr(torch.ops.fusile, name).default

    def dispatch(*arguments: Any) -> Any:
        needs_gradients = torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in arguments)
        if needs_gradients or any(map(has_tangent, arguments)):
            return (with_gradients or meaning)(*arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return operator(*arguments)

    _library.impl(name, meaning, "CompositeExplicitAutograd")
    _library.impl(name, dispatch, "Autograd")
    torch.library.register_fake(f"fusile::{name}", example or meaning, lib=_library)
    return operator
