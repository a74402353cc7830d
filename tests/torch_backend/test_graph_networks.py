"""Message passing, as PyTorch Geometric spells it."""

import pytest
import torch
import torch.nn.functional as F

from torch_checks import check, kernels_of

geometric = pytest.importorskip("torch_geometric.nn", reason="PyTorch Geometric is not installed")


class Network(torch.nn.Module):
    def __init__(self, layer, **options):
        super().__init__()
        self.first = layer(24, 16, **options)
        self.second = layer(16, 7, **options)

    def forward(self, x, edges):
        return F.log_softmax(self.second(self.first(x, edges).relu(), edges), dim=1)


def graph(device):
    return torch.randn(500, 24, device=device), (torch.rand(2, 3000, device=device) ** 2 * 500).long()


def test_a_two_layer_gcn(device):
    explanation = check(Network(geometric.GCNConv).to(device).eval(), *graph(device), fullgraph=False)
    print(explanation)
    assert [kernel.kind for kernel in kernels_of(explanation)].count("segment") >= 2
