"""Compiled optimizer steps, and the `_foreach` operators that they are made of."""

import pytest
import torch

from fusile.torch_backend import explain
from torch_checks import assert_same, check, compiled, kernels_of

OPTIMIZERS = {
    "AdamW": lambda weights: torch.optim.AdamW(weights, lr=0.1, amsgrad=True, foreach=True),
    "SGD": lambda weights: torch.optim.SGD(weights, lr=0.1, momentum=0.9, weight_decay=0.1, foreach=True),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_step_writes_only_weights_and_state(name, device):
    ours = [torch.randn(shape, device=device, requires_grad=True) for shape in [(40, 30), (70,)]]
    theirs = [x.clone().requires_grad_() for x in ours]
    optimizer, reference = OPTIMIZERS[name](ours), OPTIMIZERS[name](theirs)
    step = compiled(optimizer.step, fullgraph=False)
    for _ in range(3):
        for x, y in zip(ours, theirs, strict=True):
            x.grad = torch.randn_like(x)
            y.grad = x.grad.clone()
        with explain() as explanation:
            step()
        reference.step()
    assert_same(ours, theirs)
    large = [x for kernel in kernels_of(explanation) for x in kernel.writes if tuple(x.shape) == (40, 30)]
    assert len(large) == {"AdamW": 4, "SGD": 2}[name]


def test_a_step_is_a_few_launches_on_a_gpu(device):
    if device == "cpu":
        pytest.skip("a launch costs a CPU next to nothing")
    weights = [torch.randn(50 + n, 30, device=device, requires_grad=True) for n in range(40)]
    for x in weights:
        x.grad = torch.randn_like(x)
    with explain() as explanation:
        compiled(OPTIMIZERS["AdamW"](weights).step, fullgraph=False)()
    assert len(kernels_of(explanation)) <= 10, str(explanation)


def test_lists_numbers_and_lists_of_numbers(device):
    def function(a, b, n):
        xs, ys = [a, b], [a * a + 1, b * b + 1]
        torch._foreach_mul_(xs, [2, 0.5])
        sums = torch._foreach_add(xs, ys, alpha=3), torch._foreach_sub(xs, 1), torch._foreach_mul(xs, b[0])
        powers = torch._foreach_pow(2, xs), torch._foreach_pow(ys, [0.5, 3]), torch._foreach_div([n, a], 2)
        mixed = torch._foreach_lerp(xs, ys, 0.25), torch._foreach_addcdiv(xs, xs, ys, [2, 3])
        norms = torch._foreach_norm(xs), torch._foreach_norm(xs, torch.inf)
        return sums, powers, mixed, norms, torch._foreach_maximum(xs, ys), torch._foreach_clamp_max([n, a], 1)

    check(function, torch.randn(3, 4, device=device), torch.randn(5, device=device), torch.arange(4, device=device))
