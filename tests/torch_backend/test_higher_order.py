"""torch.cond, torch.while_loop, scan and associative_scan."""

import math

import pytest
import torch
from torch._higher_order_ops import associative_scan, scan

from fusile.torch_backend import FallbackWarning
from torch_checks import check, compiled, kernels_of


def test_cond_runs_one_arm_or_is_fused_across(device):
    w = torch.randn(8, 8, device=device)

    def function(x):
        offset = torch.cond(x[0, 0] > 0, lambda: x + 1, lambda: x * x)
        return torch.cond(x.sum() > 0, lambda x: (x @ w).relu(), lambda x: x.softmax(1), (x,)) + offset

    fast, x = compiled(function), torch.rand(5, 8, device=device)
    explanation = check(function, x, fast=fast)
    assert [len(kernel.scope) for kernel in kernels_of(explanation)][-3:] == [1, 1, 0]
    assert len(explanation.models) == 1
    check(function, -x, fast=fast)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_arms_may_differ_in_shape(device, dtype):
    def function(x):
        return torch.cond(x.sum() > 0, lambda: x[:2] * 2, lambda: x - 1).tanh()

    fast, x = compiled(function), torch.rand(5, 8, device=device, dtype=dtype)
    for argument in (x, -x):
        assert not check(function, argument, fast=fast).fallbacks


def test_a_condition_on_sizes_is_inlined(device):
    def function(x):
        return torch.cond(x.shape[0] > 6, lambda: x - x.mean(1, keepdim=True), lambda: x + 1).exp()

    fast = compiled(function, dynamic=True)
    for rows in (5, 9):
        assert [
            kernel.scope for kernel in kernels_of(check(function, torch.randn(rows, 8, device=device), fast=fast))
        ] == [[]]


def test_while_loops(device):
    def function(x):
        start = torch.zeros((), dtype=torch.int64, device=x.device)
        _, short = torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y.sin()), (start, x))
        trips, small = torch.while_loop(
            lambda i, y: y.abs().max() > 0.01, lambda i, y: (i + 1, y * 0.5), (start, short)
        )
        _, counted = torch.while_loop(lambda i, y: i > -20, lambda i, y: (i - 1, y + i), (3, small))
        return trips, counted

    explanation = check(function, torch.randn(5, 8, device=device))
    assert not explanation.fallbacks
    assert len({kernel.scope[0] for kernel in kernels_of(explanation) if kernel.scope}) == 2


def test_scan(device):
    def function(h, xs):
        return scan(lambda h, x: ((h * x).tanh(), h + x), h, xs)

    explanation = check(function, torch.randn(8, device=device), torch.randn(30, 8, device=device))
    assert not explanation.fallbacks
    assert [kernel.kind for kernel in kernels_of(explanation)] == ["fold"]


@pytest.mark.parametrize(("reverse", "dynamic"), [(False, False), (True, True)])
def test_a_selective_scan_is_one_launch(device, reverse, dynamic):
    if device == "cpu" and torch.__version__ < "2.16":
        pytest.skip("an older PyTorch may take a pointwise associative_scan only on a GPU")

    def combine(left, right):
        return left[0] * right[0], right[0] * left[1] + right[1]

    def function(x, dt, a, b, c):
        """As in Hugging Face's Mamba."""
        decays, inputs = (a[None, :, None] * dt[..., None]).exp(), dt[..., None] * b[:, None] * x[..., None]
        _, states = associative_scan(combine, (decays, inputs), 2, reverse)
        y = (states.transpose(1, 2) @ c[..., None]).squeeze(-1).transpose(1, 2)
        return y, states[:, :, 0 if reverse else -1] * 2

    x, dt = torch.rand(2, 2, 24, 37, device=device).unbind()
    b, c = torch.rand(2, 2, 37, 16, device=device).unbind()
    for sequence, axis in [(x, 2), (dt, 2), (b, 1), (c, 1)] if dynamic else ():
        torch._dynamo.mark_dynamic(sequence, axis)
    explanation = check(function, x, dt, -torch.rand(24, 16, device=device), b, c)
    assert not explanation.fallbacks
    kernels = kernels_of(explanation)
    assert [kernel.kind for kernel in kernels if kernel.kind != "map"] == ["fold"]
    assert max(math.prod(tensor.shape) for kernel in kernels for tensor in kernel.writes) == x.numel()


def test_a_body_that_fusile_cannot_translate_falls_back():
    def function(x):
        return torch.cond(x.sum() > 0, lambda: x.lgamma(), lambda: x + 1) * 2

    with pytest.warns(FallbackWarning, match="cond runs in PyTorch: its body has aten.lgamma"):
        check(function, torch.rand(4))
