"""Sinks, biases and other functions of attention's scores take one launch."""

import numpy as np
import pytest

from attention_variants import VARIANTS, logits_of, operands, sink_as_a_column, with_sinks
from graph_checks import check
from layers import softmax

OPEN = {"q": ("batch", 3, "queries", 16), "k": ("batch", 3, "keys", 16), "v": ("batch", 3, "keys", 16)}


@pytest.mark.parametrize("name", VARIANTS)
def test_one_launch(device, name):
    """A bias that all heads share may be gathered once, by a launch before."""
    check(VARIANTS[name], operands(70, 133), device, launches=2 if name == "bias_by_distance" else 1)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (33, 65)])
def test_a_sink_with_open_sizes(device, queries, keys):
    check(sink_as_a_column, operands(queries, keys), device, launches=2 if queries == 1 else 1, dims=OPEN)


def test_a_sink_whose_maximum_is_subtracted_before_the_softmax(device):
    def graph(ops, q, k, v, extra):
        logits = with_sinks(ops, logits_of(ops, q, k), extra)
        return softmax(ops, logits - ops.max(logits, -1, keepdims=True))[..., :-1] @ v

    check(graph, operands(70, 133), device, launches=1)


def test_a_sink_takes_all_of_a_query_that_sees_no_key(device):
    check(sink_as_a_column, operands(40, 9), device, launches=1)


@pytest.mark.parametrize("shared", "kv")
def test_heads_that_share_only_keys_or_only_values(device, shared):
    def graph(ops, q, k, v):
        def of_all_heads(x):
            return ops.reshape(ops.broadcast_to(x[:, :, None], [2, 2, 3, 133, 16]), [2, 6, 133, 16])

        k, v = (of_all_heads(k), v) if shared == "k" else (k, of_all_heads(v))
        return softmax(ops, q @ ops.transpose(k, [0, 1, 3, 2])) @ v

    random = np.random.default_rng(0)
    shapes = {"q": (2, 6, 70, 16), "k": (2, 6, 133, 16), "v": (2, 6, 133, 16), shared: (2, 2, 133, 16)}
    check(
        graph, {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}, device, launches=1
    )


NEAR_MISSES = {
    "the first column is dropped": lambda ops, x, v: softmax(ops, x)[..., 1:] @ v,
    "the sink's weight is an output": lambda ops, x, v: (softmax(ops, x)[..., :-1] @ v, softmax(ops, x)[..., -1:]),
    "all weights are an output": lambda ops, x, v: (softmax(ops, x)[..., :-1] @ v, softmax(ops, x)),
    "over the heads": lambda ops, x, v: softmax(ops, x, 1)[..., :-1] @ v,
    "weighted by position": lambda ops, x, v: softmax(ops, x * ops.cast(ops.iota(x.shape, 3), "float32"))[..., :-1] @ v,
    "the maximum of the heads": lambda ops, x, v: softmax(ops, x - ops.max(x, 1, keepdims=True))[..., :-1] @ v,
    "the largest's position": lambda ops, x, v: x[..., :-1] @ v + ops.cast(ops.argmax(x, 3)[..., None], "float32"),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_of_a_sink(device, name):
    def graph(ops, q, k, v, extra):
        return NEAR_MISSES[name](ops, with_sinks(ops, logits_of(ops, q, k, np.float32(-3)), extra), v)

    check(graph, operands(7, 19), device)
