"""Compares a function compiled by the torch.compile back end with the same function in eager PyTorch."""

import torch
from torch.utils._pytree import tree_leaves

from closeness import assert_close
from fusile.torch_backend import explain

TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
TOLERANCES |= {torch.complex128: TOLERANCES[torch.float64], torch.complex64: TOLERANCES[torch.float32]}


def compiled(function, *, dynamic=None, fullgraph=True, **options):
    return torch.compile(function, backend="fusile", dynamic=dynamic, fullgraph=fullgraph, options=options)


def as_array(x):
    return x.detach().to_dense().to("cpu", torch.complex128 if x.is_complex() else torch.float64).numpy(force=True)


def assert_same(actual, expected):
    assert len(tree_leaves(actual)) == len(tree_leaves(expected))
    for position, (got, wanted) in enumerate(zip(tree_leaves(actual), tree_leaves(expected), strict=True)):
        tolerance = TOLERANCES.get(getattr(wanted, "dtype", None), 0)
        torch.testing.assert_close(
            got, wanted, rtol=tolerance, atol=tolerance, equal_nan=True, msg=f"result {position}: {{}}".format
        )
        if tolerance:
            assert_close(as_array(got), as_array(wanted), tolerance, f"result {position}")


def copy_of(x):
    """With the same strides, also where they leave gaps, and as lazily conjugated or negated."""
    if not isinstance(x, torch.Tensor):
        return x
    copy = torch.empty(0, dtype=x.dtype, device=x.device).set_(
        x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride()
    )
    torch._C._set_conj(copy, x.is_conj())
    torch._C._set_neg(copy, x.is_neg())
    return copy


def strides_of(tensors):
    """Those that mean something: of axes with several elements, in tensors that are not empty."""
    return [[step for size, step in zip(x.shape, x.stride(), strict=True) if size > 1 and x.numel()] for x in tensors]


def aliases_among(tensors):
    """For each tensor that is not empty, the first that has its memory."""
    storages = [x.untyped_storage().data_ptr() for x in tensors if x.numel()]
    return [storages.index(storage) for storage in storages]


def check(function, *arguments, fast=None, **options):
    """Compares the results, and what the call does to its arguments. Returns the explanation of the call."""
    theirs = [copy_of(x) for x in arguments]
    with explain() as explanation:
        actual = (compiled(function, **options) if fast is None else fast)(*arguments)
    assert_same(actual, function(*theirs))
    assert_same(list(arguments), theirs)
    assert explanation.models, "nothing ran in Fusile"
    return explanation


def kernels_of(explanation):
    return [kernel for report in explanation.reports for kernel in report.kernels]
