"""Whole training runs of a GPT, against eager PyTorch."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch

import fusile
from bench.training.gpt import TorchGpt
from examples.train_gpt import Gpt, State, batches, train_step
from torch_checks import compiled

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
