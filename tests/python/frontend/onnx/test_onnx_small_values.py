"""Results near zero keep their digits, where the textbook formula would cancel them."""

import math

import numpy as np
import pytest

from onnx_models import around, load, normal


def run(nodes, device, **feeds):
    return load(around(nodes, feeds, {}), device).run(feeds)["y"]


def exact_log_softmax(x):
    ordered = np.sort(x.astype(np.float64))
    peak = ordered[:, -1:]
    return x - peak - np.log1p(np.exp(ordered[:, :-1] - peak).sum(-1, keepdims=True))


@pytest.mark.parametrize("shape", [(7, 5), (7, 1000), (140, 40_001), (7, 200_000)], ids=str)
def test_log_softmax_of_confident_rows(device, shape):
    x = normal(*shape)
    x[0, 0] = x[1, -1] = x[2, shape[1] // 2] = 35
    x[3, [0, -1]] = x[4, [1, 2]] = 35
    x[5, :-2] = -np.inf
    x[5, -1] = 30
    expected = exact_log_softmax(x)
    np.testing.assert_allclose(run("y = LogSoftmax(x)", device, x=x), expected, rtol=2e-5)

    labels = x.argmax(-1)
    losses = run('y = SoftmaxCrossEntropyLoss<reduction = "none">(x, labels)', device, x=x, labels=labels)
    np.testing.assert_allclose(losses, -expected.max(-1), rtol=2e-5)


@pytest.mark.parametrize("length", [5, 40_001])
def test_log_softmax_without_a_finite_peak(device, length):
    x = normal(140, length)
    x[0], x[1, 3], x[2, 3] = -np.inf, np.inf, np.nan
    is_nan = np.isnan(run("y = LogSoftmax(x)", device, x=x))
    assert is_nan[:3].all()
    assert not is_nan[3:].any()


def test_the_tail_of_gelu(device):
    x = np.linspace(-4, 0, 1000, dtype=np.float32)
    expected = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    np.testing.assert_allclose(run("y = Gelu(x)", device, x=x), expected, rtol=1e-3)


def test_the_tail_of_approximate_gelu(device):
    x = np.linspace(-9, 0, 1000, dtype=np.float32)
    wide = x.astype(np.float64)
    expected = wide / (1 + np.exp(-math.sqrt(8 / math.pi) * (wide + 0.044715 * wide**3)))
    np.testing.assert_allclose(run('y = Gelu<approximate = "tanh">(x)', device, x=x), expected, rtol=5e-5)
