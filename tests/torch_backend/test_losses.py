"""`cross_entropy(linear(h))` as language models spell it."""

import math

import pytest
import torch
import torch.nn.functional as F

import fusile
from fusile.torch_backend import explain
from torch_checks import compiled, kernels_of

CLASSES = 1031
SPELLINGS = {
    "flattened": lambda logits, labels: F.cross_entropy(logits.flatten(0, 1), labels.flatten()),
    "widened": lambda logits, labels: F.cross_entropy(
        logits.float().view(-1, CLASSES), labels.view(-1), reduction="sum"
    ),
    "shifted": lambda logits, labels: (
        F.cross_entropy(
            logits[..., :-1, :].contiguous().view(-1, CLASSES), labels[..., 1:].reshape(-1), reduction="none"
        )
        .square()
        .mean()
    ),
}


def operands(device):
    shapes = [(3, 20, 32), (CLASSES, 32), (CLASSES,)]
    tensors = [(torch.randn(shape, device=device) / 3).bfloat16().requires_grad_() for shape in shapes]
    labels = torch.randint(CLASSES, (3, 20), device=device)
    labels[0, :5], labels[1, 3] = -100, CLASSES - 1
    return tensors, labels


@torch.enable_grad()
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_odd_vocabulary_is_padded_unseen(device, spelling, dynamic):
    def head(h, weight, bias, labels):
        logits = F.linear(h, weight, bias)
        return SPELLINGS[spelling](logits, labels), logits

    tensors, labels = operands(device)
    tensors[1:] = map(torch.nn.Parameter, tensors[1:])
    with explain() as explanation:
        loss, logits = compiled(head, dynamic=dynamic)(*tensors, labels)
        found = [loss, logits, *torch.autograd.grad(loss, tensors)]
    wide = [x.detach().double().requires_grad_() for x in tensors]
    loss, logits = head(*wide, labels)
    for ours, exact in zip(found, [loss, logits, *torch.autograd.grad(loss, wide)], strict=True):
        assert ours.is_contiguous()
        assert (ours - exact).norm() <= 2e-2 * exact.norm()
    assert any(1088 in tuple(x.shape) for kernel in kernels_of(explanation) for x in kernel.writes), str(explanation)


def test_a_label_in_the_padding_is_out_of_range(device):
    tensors, labels = operands(device)
    labels[2, 2] = CLASSES
    head = compiled(lambda h, weight, bias, labels: SPELLINGS["flattened"](F.linear(h, weight, bias), labels))
    with pytest.raises((fusile.Error, RuntimeError), match="out of"):
        for _ in range(2):  # On a GPU, the next call reports it.
            head(*tensors, labels).cpu()


@torch.enable_grad()
def test_huge_logits_exist_an_eighth_at_a_time(device):
    def head(h, weight, bias, labels):
        return F.cross_entropy(F.linear(h, weight, bias).float().view(-1, 32768), labels.view(-1))

    tensors = [torch.randn(shape, device=device, requires_grad=True) for shape in [(2, 4096, 8), (32768, 8), (32768,)]]
    labels = torch.randint(32768, (2, 4096), device=device)
    labels[0, 1000:1100] = -100
    with explain() as explanation:
        loss = compiled(head)(*tensors, labels)
        found = [loss, *torch.autograd.grad(loss, tensors)]
    assert max(math.prod(x.shape) for kernel in kernels_of(explanation) for x in kernel.writes) <= 1024 * 32768
    h, weight, bias = tensors
    expected = [0, 0, 0, 0]
    for rows in torch.arange(4096).split(256):
        share = (labels[:, rows] >= 0).sum() / (labels >= 0).sum()
        part = head(h[:, rows], weight, bias, labels[:, rows]) * share
        expected = [
            a + b.detach().double() for a, b in zip(expected, [part, *torch.autograd.grad(part, tensors)], strict=True)
        ]
    for ours, exact in zip(found, expected, strict=True):
        assert (ours - exact).norm() <= 1e-4 * exact.norm()
