"""PyTorch's own engines for several devices, with compiled blocks: two processes over gloo, against one in eager."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fusile.torch_backend import FallbackWarning, explain
from torch_checks import assert_same, compiled

WIDTH, HEAD, STEPS = 256, 32, 3


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(WIDTH)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        normal = self.norm(x)
        heads = (layer(normal).unflatten(2, (-1, HEAD)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        x = x + self.out(F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(x)))


class Blocks(nn.ModuleList):
    def forward(self, x):
        for block in self:
            x = block(x)
        return x


def compile_blocks(module):
    for block in module:
        block.compile(backend="fusile", fullgraph=True)
    return module


def replicated(module, mesh):
    # Small buckets, so that Dynamo cuts the graph between them.
    return compiled(nn.parallel.DistributedDataParallel(module, bucket_cap_mb=1), fullgraph=False)


def sharded(module, mesh):
    from torch.distributed.fsdp import fully_shard

    for block in compile_blocks(module):
        fully_shard(block, mesh=mesh)
    return fully_shard(module, mesh=mesh)


def tensor_parallel(module, mesh):
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    for block in module:
        plan = {name: ColwiseParallel() for name in ("q", "k", "v", "up")}
        parallelize_module(block, mesh, plan | {name: RowwiseParallel() for name in ("out", "down")})
    return compile_blocks(module)


def train(prepare, rows):
    torch.manual_seed(0)
    module, batches = Blocks([Block(), Block()]), torch.randn(STEPS, 4, 12, WIDTH)
    function = prepare(module)
    optimizer = torch.optim.SGD(module.parameters(), 0.1, momentum=0.9, foreach=False)
    for batch in batches:
        function(batch[rows]).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return [(x.full_tensor() if hasattr(x, "full_tensor") else x).detach() for x in module.parameters()]


def train_as_one_of_two(rank, folder, engine):
    warnings.simplefilter("error", FallbackWarning)
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=2)
    mesh = torch.distributed.init_device_mesh("cpu", (2,))
    with explain() as explanation:
        weights = train(
            lambda module: engine(module, mesh), slice(None) if engine is tensor_parallel else slice(rank, None, 2)
        )
    kinds = [kernel.kind for report in explanation.reports for kernel in report.kernels]
    torch.save((weights, kinds), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


@torch.enable_grad()
@pytest.mark.parametrize("engine", [replicated, sharded, tensor_parallel])
def test_two_processes_match_one(engine, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_as_one_of_two, (tmp_path, engine), nprocs=2)
    expected = train(lambda module: module, slice(None))
    for rank in range(2):
        weights, kinds = torch.load(tmp_path / f"{rank}.pt")
        assert_same(weights, expected)
        assert "chain" in kinds


def test_independent_work_runs_between_a_collective_and_its_wait(tmp_path, monkeypatch):
    from torch.distributed import _functional_collectives as collectives

    def function(x, w):
        total = collectives.all_reduce(x.sin(), "sum", torch.distributed.group.WORLD)
        return total.view(-1).view_as(x) * (x @ w)

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/meeting", rank=0, world_size=1)
    try:
        x, w = torch.randn(2, 16, 16)
        with explain() as explanation:
            assert_same(compiled(function)(x, w), x.sin() * (x @ w))
    finally:
        torch.distributed.destroy_process_group()
    assert [[kernel.kind for kernel in report.kernels] for report in explanation.reports] == [
        ["map"],
        ["contract"],
        ["map"],
    ]
