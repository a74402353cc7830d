"""The rules that translate ATen operators. Each takes a `Call` and the operator's own arguments."""

from fusile.torch_backend.operators import (  # noqa: F401  Importing them fills the table.
    attention,
    backward,
    creation,
    elementwise,
    indexing,
    normalization,
    products,
    reductions,
    sorting,
    spectral,
    views,
    windows,
)
from fusile.torch_backend.operators.call import RULES

__all__ = ["RULES"]
