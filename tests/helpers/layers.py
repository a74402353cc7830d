"""Layers spelled in primitives, for either fusile.ops or numpy_ops."""

import numpy as np


def softmax(ops, x, axis=-1):
    weights = ops.exp(x - ops.max(x, axis, keepdims=True))
    return weights / ops.sum(weights, axis, keepdims=True)


def layer_norm(ops, x, axis=-1):
    centred = x - ops.mean(x, axis, keepdims=True)
    return centred / ops.sqrt(ops.mean(centred**2, axis, keepdims=True) + 1e-5)


def rms_norm(ops, x):
    return x * (1 / ops.sqrt(ops.mean(x * x, -1, keepdims=True) + 1e-5))


def relu(ops, x):
    return ops.maximum(x, 0)


def gelu(ops, x):
    return x * 0.5 * (1 + ops.erf(x / np.sqrt(2)))


def silu(ops, x):
    return x / (1 + ops.exp(-x))


def split_heads(ops, x, heads):
    batch, length, width = x.shape
    return ops.transpose(ops.reshape(x, (batch, length, heads, width // heads)), (0, 2, 1, 3))


def join_heads(ops, x):
    batch, heads, length, size = x.shape
    return ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (batch, length, heads * size))


def repeat_heads(ops, x, times):
    batch, heads, length, size = x.shape
    return ops.reshape(
        ops.broadcast_to(x[:, :, None], (batch, heads, times, length, size)), (batch, heads * times, length, size)
    )


def scores(ops, q, k):
    return (q @ ops.transpose(k, (0, 1, 3, 2))) * q.shape[-1] ** -0.5


def is_past(ops, queries, keys):
    """The causal condition, where the queries are the last of the keys."""
    return ops.iota((queries, keys), 1) <= ops.iota((queries, keys), 0) + (keys - queries)


def attention(ops, q, k, v, causal=False):
    logits = scores(ops, q, k)
    if causal:
        logits = ops.where(is_past(ops, q.shape[2], k.shape[2]), logits, -np.inf)
    return softmax(ops, logits) @ v


def rotary(ops, x, cos, sin):
    half = x.shape[-1] // 2
    return x * cos + ops.concat([-x[..., half:], x[..., :half]], -1) * sin
