"""Quantized products, as PyTorch modules spell them."""

import pytest
import torch

from bench.workloads import Function
from fusile.torch_backend import explain
from torch_checks import check, compiled, kernels_of


def nibbles(m, x):
    codes = torch.stack((m.packed & 15, m.packed >> 4), -1).reshape(96, 2, 128)
    return x @ ((codes.to(x.dtype) - 8) * m.scales).flatten(1).T


@pytest.mark.parametrize("freeze", [False, True])
def test_bit_arithmetic_is_one_launch(device, freeze):
    packed = torch.randint(256, (96, 128), dtype=torch.uint8)
    module = Function(nibbles, packed=packed, scales=torch.rand(96, 2, 1) / 50).to(device)
    explanation = check(module, torch.randn(1, 256, device=device), freeze=freeze)
    assert len(kernels_of(explanation)) == 1
    assert explanation.models[0].stats.weight_bytes < 1.2 * packed.nbytes


@pytest.mark.parametrize("freeze", [False, True])
def test_float8_weights(device, freeze):
    module = Function(lambda m, x: x @ (m.w.float() / 8).T, w=torch.randn(64, 128).to(torch.float8_e4m3fn))
    assert len(kernels_of(check(module.to(device), torch.randn(2, 128, device=device), freeze=freeze))) == 1


def test_a_product_of_bytes(device):
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8, device=device) for shape in [(32, 64), (64, 48)])
    assert kernels_of(check(lambda a, b: torch._int_mm(a, b), a, b))[-1].kind == "contract"


def test_quantizing_frozen_weights(device):
    layer, x = torch.nn.Linear(256, 128, device=device), torch.randn(1, 256, device=device)
    with explain() as explanation, torch.no_grad():
        found, expected = compiled(layer, freeze=True, quantize="int8")(x), layer(x)
    assert 0 < (found - expected).norm() < 0.01 * expected.norm()
    assert explanation.models[0].stats.weight_bytes < 0.3 * layer.weight.nbytes
