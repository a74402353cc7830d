"""The GPT of examples/train_gpt.py in PyTorch, with the same weights."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from examples.train_gpt import Gpt, Weights


def as_parameters(weights: Any) -> Any:
    if isinstance(weights, dict):
        return nn.ParameterDict({name: as_parameters(part) for name, part in weights.items()})
    if isinstance(weights, list):
        return nn.ModuleList(map(as_parameters, weights))
    return nn.Parameter(torch.tensor(weights.numpy()))


def linear(x: Tensor, weights: Any) -> Tensor:
    return F.linear(x, weights["weight"].T, weights["bias"])


def norm(x: Tensor, weights: Any) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weights["weight"], weights["bias"])


class TorchGpt(nn.Module):
    def __init__(self, gpt: Gpt, weights: Weights) -> None:
        super().__init__()
        self.heads = gpt.heads
        self.weights = as_parameters(weights)

    def attend(self, x: Tensor, block: Any) -> Tensor:
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in linear(x, block["qkv"]).chunk(3, 2))
        return linear(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2), block["out"])

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        x = F.embedding(tokens, self.weights["tokens"]) + self.weights["positions"][: tokens.shape[1]]
        for block in self.weights["blocks"]:
            x = x + self.attend(norm(x, block["norm_1"]), block)
            x = x + linear(F.gelu(linear(norm(x, block["norm_2"]), block["up"]), approximate="tanh"), block["down"])
        logits = F.linear(norm(x, self.weights["norm"]), self.weights["tokens"])
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())
