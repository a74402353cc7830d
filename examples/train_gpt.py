"""Trains a small GPT on the bytes of a text file, with the tensor API and AdamW."""

import argparse
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fusile
from fusile import Tensor

Weights = dict[str, Any]


@dataclass(frozen=True)
class Gpt:
    """GPT-2's architecture. The weights are a plain dict, and the last layer shares the table of tokens."""

    layers: int = 4
    width: int = 128
    heads: int = 4
    context: int = 64
    vocabulary: int = 256
    # Of the products. The weights and the sums stay in float32.
    dtype: str = "float32"

    def initial_weights(self, seed: int, device: str) -> Weights:
        keys = (fusile.derive_key(seed, number) for number in itertools.count())

        def matrix(rows: int, columns: int) -> Tensor:
            return fusile.normal(next(keys), (rows, columns), deviation=0.02, device=device)

        def linear(rows: int, columns: int) -> Weights:
            return {"weight": matrix(rows, columns), "bias": fusile.zeros(columns, "float32", device=device)}

        def norm() -> Weights:
            return {
                "weight": fusile.ones(width, "float32", device=device),
                "bias": fusile.zeros(width, "float32", device=device),
            }

        def block() -> Weights:
            attention = {"norm_1": norm(), "qkv": linear(width, 3 * width), "out": linear(width, width)}
            return attention | {"norm_2": norm(), "up": linear(width, 4 * width), "down": linear(4 * width, width)}

        width = self.width
        tables = {"tokens": matrix(self.vocabulary, width), "positions": matrix(self.context, width)}
        return tables | {"blocks": [block() for _ in range(self.layers)], "norm": norm()}

    def _linear(self, x: Tensor, weights: Weights) -> Tensor:
        return x.astype(self.dtype) @ fusile.astype(weights["weight"], self.dtype) + fusile.astype(
            weights["bias"], self.dtype
        )

    def _norm(self, x: Tensor, weights: Weights) -> Tensor:
        return fusile.add(fusile.layer_norm(x) * weights["weight"], weights["bias"])

    def _attend(self, x: Tensor, block: Weights) -> Tensor:
        parts = fusile.split(self._linear(x, block["qkv"]), 3, axis=-1)
        q, k, v = (part.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2) for part in parts)
        return self._linear(fusile.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(x.shape), block["out"])

    def loss(self, weights: Weights, tokens: Tensor, targets: Tensor) -> Tensor:
        x = weights["tokens"][tokens] + weights["positions"][: tokens.shape[1]]
        for block in weights["blocks"]:
            x = x + self._attend(self._norm(x, block["norm_1"]), block)
            hidden = fusile.gelu(self._linear(self._norm(x, block["norm_2"]), block["up"]), approximate=True)
            x = x + self._linear(hidden, block["down"])
        logits = self._norm(x, weights["norm"]).astype(self.dtype) @ weights["tokens"].astype(self.dtype).T
        return fusile.cross_entropy(logits, targets).mean()


class State(NamedTuple):
    weights: Weights
    # Running means of the gradients, and of their squares.
    first: Weights
    second: Weights
    steps: Tensor

    @staticmethod
    def at_start(weights: Weights) -> "State":
        first, second = (fusile.tree_map(fusile.zeros_like, weights) for _ in range(2))
        return State(weights, first, second, fusile.zeros((), "float32", device=weights["tokens"].device))


def adamw(state: State, gradients: Weights, rate: float, decay: float = 0.01) -> State:
    steps = state.steps + 1
    first = fusile.tree_map(lambda m, g: 0.9 * m + 0.1 * g, state.first, gradients)
    second = fusile.tree_map(lambda v, g: 0.999 * v + 0.001 * g * g, state.second, gradients)
    # The means start at zero, and are too small by these factors.
    first_gain, second_gain = 1 / (1 - 0.9**steps), 1 / (1 - 0.999**steps)

    def updated(w: Tensor, m: Tensor, v: Tensor) -> Tensor:
        return w * (1 - rate * decay) - rate * first_gain * m / (fusile.sqrt(v * second_gain) + 1e-8)

    return State(fusile.tree_map(updated, state.weights, first, second), first, second, steps)


def train_step(gpt: Gpt, state: State, tokens: Tensor, targets: Tensor, rate: float) -> tuple[State, Tensor]:
    loss, gradients = fusile.value_and_grad(gpt.loss)(state.weights, tokens, targets)
    return adamw(state, gradients, rate), loss


def batches(text: bytes, size: int, length: int) -> Iterator[tuple[Any, Any]]:
    """Stretches of the text, and the same one byte later."""
    tokens, generator = np.frombuffer(text, np.uint8).astype(np.int64), np.random.default_rng(0)
    while True:
        positions = generator.integers(len(tokens) - length, size=(size, 1)) + np.arange(length)
        yield tokens[positions], tokens[positions + 1]


def main() -> None:
    parser = argparse.ArgumentParser("python -m examples.train_gpt", description=__doc__)
    parser.add_argument("text", type=Path, nargs="?", default=Path(__file__).parents[1] / "README.md")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()

    gpt = Gpt()
    state = State.at_start(gpt.initial_weights(0, arguments.device))
    step = fusile.jit(train_step, static_argnums=0)
    data = batches(arguments.text.read_bytes(), 8, gpt.context)
    for number, (tokens, targets) in enumerate(itertools.islice(data, arguments.steps), 1):
        state, loss = step(gpt, state, tokens, targets, 1e-3)
        if number == 1 or number % 20 == 0:
            print(f"step {number}: loss {loss:.3f}")


if __name__ == "__main__":
    main()
