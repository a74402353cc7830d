"""Mixtures of experts: `_grouped_mm`, `histc`, and the layer as Transformers writes it."""

import pytest
import torch

import fusile
from fusile.torch_backend import explain
from torch_checks import assert_same, check, compiled, kernels_of


def operands(device, *shapes):
    return [torch.randn(shape, device=device, dtype=torch.bfloat16) / 4 for shape in shapes]


def ends(device, *rows):
    return torch.tensor(rows, dtype=torch.int32, device=device)


def test_grouped_rows_columns_and_batches(device):
    def products(x, w, offs):
        return torch._grouped_mm(x, w.mT, offs), torch._grouped_mm(w, x.T, offs), torch._grouped_mm(w, w.mT)

    explanation = check(products, *operands(device, (168, 64), (4, 32, 64)), ends(device, 8, 8, 152, 168))
    assert not explanation.fallbacks


@torch.enable_grad()
def test_gradients(device):
    x, w = (tensor.requires_grad_() for tensor in operands(device, (48, 32), (3, 16, 32)))

    def loss(x, w):
        return torch._grouped_mm(x, w.mT, offs).float().sin().sum()

    offs = ends(device, 16, 16, 48)
    with explain() as explanation:
        found = torch.autograd.grad(compiled(loss)(x, w), (x, w))
    assert_same(found, torch.autograd.grad(loss(x, w), (x, w)))
    assert not explanation.fallbacks


def test_bad_offsets_fail(device):
    with pytest.raises((fusile.Error, RuntimeError), match="offsets of the groups must ascend"):
        for _ in range(2):  # On a GPU, the next call reports it.
            compiled(torch._grouped_mm)(*operands(device, (16, 16), (2, 16, 16)), ends(device, 8, 24)).cpu()


def test_histc(device):
    x = torch.cat([torch.randn(1000), torch.tensor([-1.0, 2.0, torch.nan, torch.inf])]).to(device)
    assert not check(lambda x: (torch.histc(x, 7, -1, 2), torch.histc(x, 600, -1.0, 2.0)), x).fallbacks


def layer_of_transformers(device, implementation):
    transformers = pytest.importorskip("transformers")
    config = transformers.Qwen3MoeConfig(
        hidden_size=64, moe_intermediate_size=32, num_experts=8, num_experts_per_tok=2, norm_topk_prob=True
    )
    config._experts_implementation = implementation
    layer = transformers.models.qwen3_moe.modeling_qwen3_moe.Qwen3MoeSparseMoeBlock(config).to(device)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return layer


@torch.enable_grad()
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_layer_of_transformers_trains_without_scattering_rows(device, dtype):
    layer = layer_of_transformers(device, "grouped_mm").to(dtype)
    x = torch.randn(1, 37, 64, device=device, dtype=dtype, requires_grad=True)
    sources = [x, *layer.parameters()]
    with explain() as explanation:
        found = torch.autograd.grad(compiled(layer)(x).square().sum(), sources)
    for gradient, expected in zip(found, torch.autograd.grad(layer(x).square().sum(), sources), strict=True):
        assert (gradient - expected).norm() <= 4 * torch.finfo(dtype).eps ** 0.9 * expected.norm()
    assert not explanation.fallbacks
    scattered = [kernel for kernel in kernels_of(explanation) if kernel.kind == "segment"]
    assert not any("index_put" in node for kernel in scattered for node in kernel.nodes), str(explanation)


@pytest.mark.parametrize("implementation", ["grouped_mm", "batched_mm"])
def test_the_layer_of_transformers(device, implementation):
    layer = layer_of_transformers(device, implementation)
    x = torch.randn(1, 37, 64, device=device)
    with torch.no_grad(), explain() as explanation:
        assert_same(compiled(layer)(x), layer(x))
    assert not explanation.fallbacks
    assert len(kernels_of(explanation)) <= 6, str(explanation)
