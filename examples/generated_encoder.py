"""A transformer encoder of MiniLM's sizes with random weights, written with the graph builder."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import fusile
from fusile import Value, ops

VOCABULARY = 1000
LAYERS = 6
HEADS = 12
HEAD_WIDTH = 32
WIDTH = HEADS * HEAD_WIDTH


def build() -> fusile.GraphBuilder:
    graph = fusile.GraphBuilder()
    batch, length = graph.size("batch"), graph.size("length")
    rng = np.random.default_rng(0)

    def weight(*shape: int) -> Value:
        return graph.constant(rng.standard_normal(shape, np.float32) * shape[0] ** -0.5)

    def linear(x: Value, columns_in: int = WIDTH, columns_out: int = WIDTH) -> Value:
        return x @ weight(columns_in, columns_out) + weight(columns_out)

    def heads(x: Value, order: tuple[int, ...] = (0, 2, 1, 3)) -> Value:
        return ops.transpose(ops.reshape(linear(x), (batch, length, HEADS, HEAD_WIDTH)), order)

    x = ops.take(weight(VOCABULARY, WIDTH), graph.input("input_ids", np.int64, (batch, length)), axis=0)
    for _ in range(LAYERS):
        attended = ops.softmax(heads(x) @ heads(x, (0, 2, 3, 1)) * HEAD_WIDTH**-0.5) @ heads(x)
        x = ops.layer_norm(x + linear(ops.reshape(ops.transpose(attended, (0, 2, 1, 3)), x.shape)))
        x = ops.layer_norm(x + linear(ops.gelu(linear(x, WIDTH, 4 * WIDTH)), 4 * WIDTH, WIDTH))
    graph.output("last_hidden_state", x)
    return graph


def random_inputs() -> dict[str, NDArray[Any]]:
    return {"input_ids": np.random.default_rng(0).integers(VOCABULARY, size=(5, 12))}
