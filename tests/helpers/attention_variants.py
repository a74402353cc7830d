"""Attention with other functions of the scores than a softmax, as libraries spell them."""

import numpy as np

from graph_checks import normal
from layers import is_past, softmax


def logits_of(ops, q, k, hidden=-np.inf):
    products = q @ ops.transpose(k, (0, 1, 3, 2)) * q.shape[3] ** -0.5
    return ops.where(is_past(ops, q.shape[2], k.shape[2]), products, hidden)


def with_sinks(ops, logits, sinks):
    column = ops.broadcast_to(ops.reshape(sinks, (1, -1, 1, 1)), (*logits.shape[:3], 1))
    return ops.concat([logits, column], 3)


def sink_as_a_column(ops, q, k, v, extra):
    return softmax(ops, with_sinks(ops, logits_of(ops, q, k), extra))[..., :-1] @ v


def sink_in_the_sum(ops, q, k, v, extra):
    logits, sinks = logits_of(ops, q, k), ops.reshape(extra, (1, -1, 1, 1))
    row_max = ops.maximum(ops.max(logits, -1, keepdims=True), sinks)
    weights = ops.exp(logits - row_max)
    return weights / (ops.sum(weights, -1, keepdims=True) + ops.exp(sinks - row_max)) @ v


def sigmoid(ops, q, k, v, extra):
    return 1 / (1 + ops.exp(-(logits_of(ops, q, k) + ops.reshape(extra, (1, -1, 1, 1))))) @ v


def squared_relu(ops, q, k, v, extra):
    return ops.maximum(logits_of(ops, q, k), 0) ** 2 @ v


def normalised_squares(ops, q, k, v, extra):
    weights = logits_of(ops, q, k, 0) ** 2
    return weights / ops.sqrt(ops.sum(weights, -1, keepdims=True) + 1) @ v


def two_softmaxes(ops, q, k, v, extra):
    half = q.shape[3] // 2
    first, second = (
        softmax(ops, logits_of(ops, q[..., part], k[..., part])) for part in (slice(half), slice(half, None))
    )
    return (first - ops.reshape(extra, (1, -1, 1, 1)) * second) @ v


def one_key_head(ops, q, k, v, extra):
    return softmax(ops, logits_of(ops, q, k[:, :1])) @ v[:, :1]


def bias_by_distance(ops, q, k, v, extra):
    shape = (q.shape[2], k.shape[2])
    buckets = ops.minimum(abs(ops.iota(shape, 1) - ops.iota(shape, 0)) // 8, extra.shape[0] - 1)
    return softmax(ops, logits_of(ops, q, k) + ops.take(extra, buckets, 0)) @ v


VARIANTS = {
    function.__name__: function
    for function in (
        sink_as_a_column,
        sink_in_the_sum,
        sigmoid,
        squared_relu,
        normalised_squares,
        two_softmaxes,
        one_key_head,
        bias_by_distance,
    )
}


def operands(queries, keys, width=16, heads=3, dtype=np.float32):
    shapes = {"q": (2, heads, queries, width), "k": (2, heads, keys, width), "v": (2, heads, keys, width)}
    return normal(dtype, **shapes, extra=(heads,))
