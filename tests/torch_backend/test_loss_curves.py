"""Whole training runs: a GPT against eager PyTorch, and two processes against one."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed
from torch import nn

import fusile
from bench.training.gpt import TorchGpt
from examples.train_gpt import Gpt, State, batches, train_step
from torch_checks import assert_same, compiled

GPT = Gpt(layers=4, width=64, context=32)
DATA = list(itertools.islice(batches(Path(__file__).read_bytes(), 4, GPT.context), 50))
RATE = 1e-3


def curve_in_pytorch(device, prepare):
    module = TorchGpt(GPT, GPT.initial_weights(0, "cpu")).to(device)
    function, optimizer, losses = prepare(module), torch.optim.AdamW(module.parameters(), RATE), []
    for batch in DATA:
        with torch.enable_grad():
            loss = function(*(torch.from_numpy(x).to(device) for x in batch))
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def curve_with_tensors(device, step):
    state, losses = State.at_start(GPT.initial_weights(0, device)), []
    for batch in DATA:
        state, loss = step(GPT, state, *map(fusile.tensor, batch), RATE)
        losses.append(loss.item())
    return losses


CURVES = {
    "torch.compile": lambda device: curve_in_pytorch(device, compiled),
    "tensors": lambda device: curve_with_tensors(device, train_step),
    "tensors with jit": lambda device: curve_with_tensors(device, fusile.jit(train_step, static_argnums=0)),
}


@pytest.mark.parametrize("way", CURVES)
def test_a_gpt_follows_the_loss_curve_of_eager_pytorch(way, device):
    expected = curve_in_pytorch(device, lambda module: module)
    assert expected[-1] < expected[0] - 1.5
    np.testing.assert_allclose(CURVES[way](device), expected, rtol=0, atol=1e-3)


class Regression(nn.Sequential):
    def forward(self, x):
        """Dynamo starts at no function of PyTorch's own."""
        return super().forward(x)


def train_regression(prepare, rows):
    torch.manual_seed(0)
    module = Regression(nn.Linear(8, 600), nn.GELU(), nn.Linear(600, 600), nn.LayerNorm(600), nn.Linear(600, 1))
    function, optimizer = prepare(module), torch.optim.SGD(module.parameters(), 0.001, momentum=0.9)
    for x in torch.randn(5, 16, 8):
        with torch.enable_grad():
            (function(x[rows]) - x[rows, :1]).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return module.state_dict()


def train_as_one_of_two(rank, folder):
    def distribute(module):
        # With small buckets, Dynamo cuts the graph so that gradients travel while others are computed.
        return compiled(nn.parallel.DistributedDataParallel(module, bucket_cap_mb=1), fullgraph=False)

    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=2)
    with fusile.torch_backend.explain() as explanation:
        torch.save(train_regression(distribute, slice(rank, None, 2)), folder / f"{rank}.pt")
    assert len(explanation.models) >= 2
    assert not explanation.fallbacks
    torch.distributed.destroy_process_group()


def test_two_processes_match_one_on_the_joint_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_as_one_of_two, (tmp_path,), nprocs=2)
    expected = train_regression(lambda module: module, slice(None))
    for rank in range(2):
        assert_same(torch.load(tmp_path / f"{rank}.pt"), expected)
