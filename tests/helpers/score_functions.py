"""Draws functions of attention's scores at random, with and without reductions over the keys."""

import numpy as np

from layers import is_past, softmax


def over_keys(reduce, x):
    return reduce(x, -1, keepdims=True)


def distance(ops, s):
    return ops.cast(abs(ops.iota(s.shape[2:], 0) - ops.iota(s.shape[2:], 1)), "float32")


def with_sink(ops, s, extra):
    top = ops.maximum(over_keys(ops.max, s), extra["sink"])
    weights = ops.exp(s - top)
    return weights / (over_keys(ops.sum, weights) + ops.exp(extra["sink"] - top))


def standardized(ops, s, extra):
    centred = s - over_keys(ops.mean, s)
    return centred / ops.sqrt(over_keys(ops.mean, centred * centred) + 0.5)


def normalised_squares(ops, s, extra):
    squares = s * s + 0.125
    return squares / over_keys(ops.sum, squares)


def min_max_scaled(ops, s, extra):
    least = over_keys(ops.min, s)
    return (s - least) / (over_keys(ops.max, s) - least + 0.5)


def causal(ops, s, hidden):
    return ops.where(is_past(ops, *s.shape[2:]), s, hidden)


# Each keeps its result moderate, and is continuous, so that any sequence of them can be compared closely.
ELEMENTWISE = {
    "soft_cap": lambda ops, s, extra: ops.tanh(s / 2) * 2,
    "sigmoid": lambda ops, s, extra: 1 / (1 + ops.exp(-s)),
    "squared_relu": lambda ops, s, extra: ops.minimum(ops.maximum(s, 0), 2) ** 2,
    "alibi": lambda ops, s, extra: s - 0.01 * distance(ops, s),
    "bias": lambda ops, s, extra: s + extra["bias"],
    "factor_of_key": lambda ops, s, extra: s * extra["of_key"],
    "factor_of_row": lambda ops, s, extra: s * extra["of_row"],
    "dropout": lambda ops, s, extra: ops.where(extra["bias"] > -1, s, 0),
    "causal_zeros": lambda ops, s, extra: causal(ops, s, 0),
}

REDUCING = {
    "softmax": lambda ops, s, extra: softmax(ops, s),
    "causal_softmax": lambda ops, s, extra: softmax(ops, causal(ops, s, -np.inf)),
    "sink": with_sink,
    "standardized": standardized,
    "normalised_squares": normalised_squares,
    "min_max_scaled": min_max_scaled,
    "minus_max": lambda ops, s, extra: ops.tanh(s - over_keys(ops.max, s)),
    "log_sum_exp": lambda ops, s, extra: s - ops.log(over_keys(ops.sum, ops.exp(ops.tanh(s)))),
    "two_softmaxes": lambda ops, s, extra: softmax(ops, s) - 0.5 * softmax(ops, s * extra["of_key"]),
}


def draw_steps(rng, reductions):
    """The names of a few steps, so many of which reduce."""
    names = [*rng.choice(list(ELEMENTWISE), rng.integers(1, 4)), *rng.choice(list(REDUCING), reductions)]
    return [str(name) for name in rng.permutation(names)]


def apply_steps(ops, names, scores, extra):
    for name in names:
        scores = (ELEMENTWISE | REDUCING)[name](ops, scores, extra)
    return scores
