"""The backward pass of any function of attention's scores is right, and stores none of them."""

import math

import numpy as np
import pytest

import numpy_ops
from attention_variants import VARIANTS, logits_of, operands
from closeness import assert_close
from graph_checks import build, normal
from layers import softmax

NAMES = ("q", "k", "v", "extra")


def check_gradients(function, tensors, device, names=NAMES):
    """Against central differences along one direction for each operand. Returns the kernels."""
    weighting = normal(weighting=(*tensors["q"].shape[:3], tensors["v"].shape[3]))

    def graph(ops, weighting, **values):
        result = function(ops, **values)
        return result, *ops.gradients([result], [weighting], [values[name] for name in names])

    model = build(graph, tensors | weighting).compile(device=device)
    result, *gradients = model.run(tensors | weighting).values()
    wide = {name: x.astype(float) for name, x in tensors.items()}
    with np.errstate(all="ignore"):
        assert_close(result, function(numpy_ops, **wide), 2e-5)
        for name, gradient in zip(names, gradients, strict=True):
            step = 1e-6 * np.random.default_rng(1).standard_normal(gradient.shape)
            above, below = (function(numpy_ops, **wide | {name: wide[name] + x}) for x in (step, -step))
            expected = ((above - below) / 2 * weighting["weighting"]).sum()
            assert abs((gradient * step).sum() - expected) <= 2e-4 * np.linalg.norm(gradient * step) + 1e-13, name
    return model.explain(tensors | weighting).kernels


def check_no_scores_are_stored(name, device, names):
    tensors = operands(70, 133)
    kernels = check_gradients(VARIANTS[name], tensors, device, names)
    written = [math.prod(tensor.shape) for kernel in kernels for tensor in kernel.writes]
    assert max(written) <= tensors["k"].size, [kernel.description for kernel in kernels]
    return kernels


@pytest.mark.parametrize("name", ["sink_as_a_column", "sigmoid", "two_softmaxes"])
def test_three_launches_after_the_forward_one(device, name):
    kernels = check_no_scores_are_stored(name, device, NAMES[:3])
    assert len(kernels) <= 1 + 3, [kernel.description for kernel in kernels]


def test_one_head_of_keys(device):
    check_no_scores_are_stored("one_key_head", device, NAMES[:3])


@pytest.mark.parametrize("name", VARIANTS)
def test_each_variant_with_its_learned_value_for_each_head(name):
    check_no_scores_are_stored(name, "cpu", NAMES[:3] if name == "bias_by_distance" else NAMES)


@pytest.mark.parametrize("names", [NAMES, ["v"], ["extra"]], ids=str)
@pytest.mark.parametrize("name", ["sink_as_a_column", "bias_by_distance"])
@pytest.mark.parametrize("keys", [1, 19])
def test_few_keys_and_few_operands(name, names, keys):
    check_gradients(VARIANTS[name], operands(min(keys, 7), keys, 7), "cpu", names)


def shifted(ops, s):
    return ops.exp(s - ops.max(s, -1, keepdims=True))


def renormalised(ops, s):
    weights = softmax(ops, s) * ops.cos(s) ** 2
    return weights / ops.sum(weights, -1, keepdims=True)


NEAR_MISSES = {
    "not normalised": shifted,
    "one added to the sum": lambda ops, s: shifted(ops, s) / (ops.sum(shifted(ops, s), -1, keepdims=True) + 1),
    "squared": lambda ops, s: softmax(ops, s) ** 2,
    "shifted": lambda ops, s: softmax(ops, s) + 0.25,
    "renormalised": renormalised,
    "twice": lambda ops, s: softmax(ops, 3 * softmax(ops, s)),
    "centred": lambda ops, s: ops.tanh(s - ops.mean(s, -1, keepdims=True)),
    "by the least": lambda ops, s: softmax(ops, s) * ops.min(s, -1, keepdims=True),
    "above the mean": lambda ops, s: ops.where(s > ops.mean(s, -1, keepdims=True), s, 0),
    "maximum subtracted twice": lambda ops, s: softmax(ops, s - ops.max(s, -1, keepdims=True)),
    "over the queries": lambda ops, s: softmax(ops, s, 2),
    "heads mixed": lambda ops, s: softmax(ops, s + ops.mean(s, 1, keepdims=True)),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    def function(ops, q, k, v, extra):
        return NEAR_MISSES[name](ops, logits_of(ops, q, k, np.float32(-3)) * ops.reshape(extra, (1, -1, 1, 1))) @ v

    tensors = operands(7, 19, 8)
    check_gradients(function, tensors | {"extra": abs(tensors["extra"]) / 2}, "cpu")
