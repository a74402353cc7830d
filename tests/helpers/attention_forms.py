"""Ways to change attention's scores and to guard its softmax, and graphs that only resemble it."""

import numpy as np

from layers import is_past, softmax


def position_bias(ops, logits):
    shape = logits.shape[2:]
    return logits - 0.1 * ops.cast(abs(ops.iota(shape, 0) - ops.iota(shape, 1)), "float32")


def band(ops, logits):
    queries, keys = logits.shape[2:]
    recent = ops.iota((queries, keys), 1) > ops.iota((queries, keys), 0) + (keys - queries - 5)
    return ops.where(is_past(ops, queries, keys) & recent, logits, -np.inf)


SCORE_FUNCTIONS = {
    "soft_cap": lambda ops, logits: ops.tanh(logits / 3) * 3,
    "position_bias": position_bias,
    "band": band,
}


GUARDS = {
    "none": lambda ops, logits, weights: weights,
    "is_nan": lambda ops, logits, weights: ops.where(weights != weights, 0, weights),
    "any_finite": lambda ops, logits, weights: ops.where(ops.max(logits != -np.inf, -1, keepdims=True), weights, 0),
}


NEAR_MISSES = {
    "softmax_over_the_queries": lambda ops, s, v: softmax(ops, s, 2) @ v,
    "weights_are_an_output": lambda ops, s, v: (softmax(ops, s) @ v, softmax(ops, s)),
    "weights_transposed": lambda ops, s, v: ops.transpose(softmax(ops, s), (0, 1, 3, 2)) @ v,
    "weights_squared": lambda ops, s, v: softmax(ops, s) ** 2 @ v,
    "weights_shifted": lambda ops, s, v: (softmax(ops, s) + 0.25) @ v,
    "not_normalised": lambda ops, s, v: ops.exp(s - ops.max(s, -1, keepdims=True)) @ v,
    "peak_of_other_scores": lambda ops, s, v: ops.exp(s - ops.max(s * 0.5, -1, keepdims=True)) @ v,
    "least_in_place_of_peak": lambda ops, s, v: ops.exp(ops.min(s, -1, keepdims=True) - s) @ v,
    "one_added_to_the_sum": lambda ops, s, v: (shifted(ops, s) / (ops.sum(shifted(ops, s), -1, keepdims=True) + 1)) @ v,
    "heads_mixed": lambda ops, s, v: softmax(ops, s + ops.mean(s, 1, keepdims=True)) @ v,
    "no_softmax": lambda ops, s, v: ops.maximum(s, 0) @ v,
}


def shifted(ops, logits):
    return ops.exp(logits - ops.max(logits, -1, keepdims=True))
