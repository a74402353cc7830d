"""FlexAttention and its backward pass, against the same attention spelled out in eager PyTorch."""

import math

import pytest
import torch
from torch.nn.attention import flex_attention as flex

from fusile.torch_backend import FallbackWarning, explain
from torch_checks import assert_same, compiled, kernels_of

BATCH, HEADS, QUERIES, KEYS, WIDTH = 2, 4, 96, 160, 16


@pytest.fixture(autouse=True)
def gradients_on_any_device(monkeypatch):
    """PyTorch refuses them on the CPU, for which it has no kernel of its own."""
    monkeypatch.setattr(flex, "_validate_device", lambda *_: None)


def spelled_out(q, k, v, score_mod=None, mask_mod=None):
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = (q @ k.mT).float() / math.sqrt(q.shape[-1])
    positions = torch.meshgrid(*(torch.arange(size, device=q.device) for size in scores.shape), indexing="ij")
    scores = score_mod(scores, *positions) if score_mod else scores
    scores = scores.where(flex.create_mask(mask_mod, *scores.shape, q.device), -torch.inf) if mask_mod else scores
    is_blind = scores.amax(-1, keepdim=True) == -torch.inf
    finite = scores.where(~is_blind, 0)
    return finite.softmax(-1).where(~is_blind, 0).to(v.dtype) @ v, finite.logsumexp(-1).where(
        ~is_blind[..., 0], -torch.inf
    )


def operands(device, queries=QUERIES, keys=KEYS, key_heads=HEADS, dtype=torch.float32):
    shapes = [(BATCH, HEADS, queries, WIDTH), *[(BATCH, key_heads, keys, WIDTH)] * 2]
    return [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]


def flexible(q, k, v, score_mod, block_mask):
    result, extra = flex.flex_attention(
        q, k, v, score_mod, block_mask, enable_gqa=True, return_aux=flex.AuxRequest(lse=True)
    )
    return result, extra.lse


def blocks_of(mask_mod, q, k):
    return flex.create_block_mask(mask_mod, BATCH, None, q.shape[2], k.shape[2], q.device, 32)


def check_training(tensors, score_mod=None, mask_mod=None, learned=(), block_mask=None, fast=None):
    """Returns the most elements that a kernel writes to one tensor."""
    block_mask = block_mask or (mask_mod and blocks_of(mask_mod, *tensors[:2]))
    cotangents = torch.randn_like(tensors[0]), torch.randn_like(tensors[0][..., 0], dtype=torch.float32)
    with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False), explain() as explanation:
        results = (
            (fast or compiled(flexible))(*tensors, score_mod, block_mask),
            spelled_out(*tensors, score_mod, mask_mod),
        )
        assert_same(*[(x, torch.autograd.grad(x, [*tensors, *learned], cotangents)) for x in results])
    return max(math.prod(tensor.shape) for kernel in kernels_of(explanation) for tensor in kernel.writes)


def causal(b, h, q, k):
    return q >= k


def test_inference_is_one_launch(device):
    tensors = operands(device, 7, 133, dtype=torch.bfloat16)

    def capped(score, b, h, q, k):
        return torch.where(q + 126 >= k, 3 * torch.tanh(score / 3) - 0.01 * (h + 1) * (q - k).abs(), -torch.inf)

    with explain() as explanation:
        assert_same(compiled(flex.flex_attention)(*tensors, capped), spelled_out(*tensors, capped)[0])
    assert [kernel.kind for kernel in kernels_of(explanation)] == ["chain"]


def test_documents_with_grouped_heads_learned_slopes_and_blind_queries(device):
    tensors = operands(device, key_heads=2)
    slopes = (torch.rand(HEADS, device=device) / 16).requires_grad_()
    documents = torch.arange(KEYS, device=device) // torch.tensor([[37], [50]], device=device)

    def mask_mod(b, h, q, k):
        return (q > k) & (documents[b][q] == documents[b, k])

    most = check_training(tensors, lambda score, b, h, q, k: score + slopes[h] * (k - q), mask_mod, [slopes])
    assert most <= BATCH * HEADS * KEYS * WIDTH


def test_learned_biases(device):
    table = torch.randn(HEADS, 64, device=device, requires_grad=True)
    whole = torch.randn(KEYS, QUERIES, device=device, requires_grad=True)

    def score_mod(score, b, h, q, k):
        return score + table[h, (q - k).clamp(-32, 31)] + whole[k, q]

    check_training(operands(device, key_heads=1), score_mod, learned=[table, whole])


def test_blocks_that_are_not_listed_are_hidden(device):
    counts = torch.tensor([[[1, 2, 0]]], dtype=torch.int32, device=device)
    indices = torch.tensor([[[[3, 0, 0, 0, 0], [4, 0, 1, 1, 1], [0] * 5]]], dtype=torch.int32, device=device)
    block_mask = flex.BlockMask.from_kv_blocks(counts, indices, BLOCK_SIZE=32)

    def listed(b, h, q, k):
        return ((q // 32 == 0) & (k // 32 == 3)) | ((q // 32 == 1) & (k // 32 % 4 == 0))

    assert check_training(operands(device), None, listed, block_mask=block_mask) <= BATCH * HEADS * KEYS * WIDTH


def test_dynamic_lengths(device):
    fast = compiled(flexible, dynamic=True)
    for queries, keys in (70, 133), (75, 150):
        check_training(operands(device, queries, keys), mask_mod=causal, fast=fast)


def test_a_score_mod_with_a_gradient_of_its_own_leaves_that_to_pytorch(device):
    with pytest.warns(FallbackWarning, match="flex_attention_backward.*detaches"):
        check_training(operands(device, 7, 9), lambda score, *_: score * score.detach().cos())
