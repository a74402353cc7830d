"""Message passing, as PyTorch Geometric spells it."""

import pytest
import torch
import torch.nn.functional as F

from torch_checks import check, kernels_of

with pytest.MonkeyPatch.context() as patch:
    # PyTorch Geometric 2.8 scripts its pooling classes on import, which PyTorch 2.16 can no longer do.
    if not hasattr(torch.jit, "script"):
        patch.setattr(torch.jit, "script", lambda scripted: scripted, raising=False)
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
    """Dynamo breaks the graph where each layer drops self-loops with a mask."""
    kernels = kernels_of(check(Network(geometric.GCNConv).to(device).eval(), *graph(device), fullgraph=False))
    passing = [kernel for kernel in kernels if kernel.kind == "segment"]
    assert len(passing) == 2
    assert all(any("index_select" in node for node in kernel.nodes) for kernel in passing)


def test_frozen_edges_are_sorted_at_load(device):
    class OnOneGraph(torch.nn.Module):
        def __init__(self, edges):
            super().__init__()
            self.network = Network(geometric.GCNConv, add_self_loops=False)
            self.edges = torch.nn.Buffer(edges)

        def forward(self, x):
            return self.network(x, self.edges)

    x, edges = graph(device)
    kernels = kernels_of(check(OnOneGraph(edges).to(device).eval(), x, freeze=True))
    assert [kernel.kind for kernel in kernels] == ["contract", "segment", "segment"]


def test_a_mean_of_neighbours_joins_both_products(device):
    kernels = kernels_of(check(geometric.SAGEConv(24, 16).to(device).eval(), *graph(device)))
    assert [kernel.kind for kernel in kernels if kernel.kind != "map"] == ["sort", "segment"]
