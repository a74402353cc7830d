"""A training step takes its memory from PyTorch, and returns it as it goes."""

import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

from fusile.torch_backend import explain
from fusile.torch_backend.lending import Lender
from torch_checks import assert_same, compiled, kernels_of


@pytest.fixture
def events(monkeypatch):
    """The sizes of the results as they are allocated, and negated, of the arguments that really die."""
    log = []
    allocate, free = Lender.allocate_output, Lender.free_input

    def allocating(self, position):
        result = allocate(self, position)
        log.append(result.nbytes)
        return result

    def freeing(self, position):
        tensor = self._tensors[self._inputs[position]]
        size, storage = tensor.nbytes, StorageWeakRef(tensor.untyped_storage())
        del tensor
        free(self, position)
        log.extend([-size] if storage.expired() else [])

    monkeypatch.setattr(Lender, "allocate_output", allocating)
    monkeypatch.setattr(Lender, "free_input", freeing)
    return log


def network(device, activation):
    layers = nn.Sequential(*(layer for _ in range(9) for layer in (nn.Linear(768, 768), activation()))).to(device)
    return (lambda x: layers(x).square().mean()), list(layers.parameters()), torch.randn(768, 768, device=device)


@torch.enable_grad()
@pytest.mark.parametrize("retain", [False, True])
def test_gradients_take_the_place_of_saved_tensors(device, events, retain):
    loss, weights, x = network(device, nn.Tanh)
    result = compiled(loss)(x)
    events.clear()
    found = torch.autograd.grad(result, weights, retain_graph=retain)
    growth = max(torch.tensor(events).cumsum(0))
    assert growth >= 9 * x.nbytes if retain else growth < 4 * x.nbytes
    assert_same(found, torch.autograd.grad(loss(x), weights))
    if retain:
        assert_same(torch.autograd.grad(result, weights), found)


@torch.enable_grad()
def test_the_first_activations_are_not_saved(device, events):
    loss, weights, x = network(device, nn.GELU)
    result = compiled(loss)(x)
    assert sum(events) < 15 * x.nbytes  # Of 9 products, and the 8 activations between them.
    assert_same(torch.autograd.grad(result, weights), torch.autograd.grad(loss(x), weights))


@torch.enable_grad()
def test_a_max_pool_saves_short_indices_and_not_its_input(device):
    x = torch.randn(2, 8, 32, 32, device=device, requires_grad=True)

    def loss(x):
        return nn.functional.max_pool2d(x.sin(), 3, 2, 1).sum()

    with explain() as explanation:
        result = compiled(loss)(x)
    saved = [y for kernel in kernels_of(explanation) for y in kernel.writes if y.role == "output" and y.shape]
    assert [y.dtype for y in saved] == ["int16"]
    assert_same(torch.autograd.grad(result, x), torch.autograd.grad(loss(x), x))


@torch.enable_grad()
def test_those_indices_are_not_taken_for_quantized_weights(device):
    layers = nn.Sequential(nn.Conv2d(32, 64, 3, padding=1, bias=False), nn.MaxPool2d(3, 2, 1)).to(device)
    x, weights = torch.randint(-4, 5, (8, 32, 48, 48), device=device).float(), layers[0].weight
    weights.data = torch.randint_like(weights, -4, 5)  # Small integers make every sum exact, in TF32 too.
    cotangent = torch.randint(-4, 5, (8, 64, 24, 24), device=device).float()
    with explain() as explanation:
        found = torch.autograd.grad(compiled(layers)(x), weights, cotangent)
    products = [kernel for kernel in kernels_of(explanation) if kernel.kind == "contract"]
    assert products
    # The CPU computes an operand once, as it packs it.
    assert device == "cpu" or all(y.dtype != "int16" for kernel in products for y in kernel.reads)
    # cuDNN's transforms are not exact.
    copy = weights.detach().cpu().requires_grad_()
    (expected,) = torch.autograd.grad(layers[1](nn.functional.conv2d(x.cpu(), copy, padding=1)), copy, cotangent.cpu())
    assert_same(found[0].cpu(), expected)
