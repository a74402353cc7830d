"""Any function of the scores between two products, however many passes over the keys it takes."""

import re

import numpy as np
import pytest

from graph_checks import build, check, normal
from layers import gelu, is_past, layer_norm, rms_norm, scores, softmax
from score_functions import apply_steps, causal, draw_steps, over_keys, with_sink

TOLERANCES = {"float32": 1e-4, "float16": 6e-3}
either_precision = pytest.mark.parametrize("dtype", TOLERANCES)


def operands(queries, keys, depth=16, width=16, dtype=np.float32, heads=2):
    return normal(dtype, q=(1, heads, queries, depth), k=(1, heads, keys, depth), v=(1, heads, keys, width))


def wide_scores(ops, q, k):
    return ops.cast(scores(ops, q, k), "float32")


def attend(ops, weights, v):
    return ops.cast(weights, v.dtype) @ v


def report_of(graph, tensors, device):
    return build(graph, tensors).compile(device=device).explain(tensors, source=True)


@pytest.mark.parametrize("seed", range(18))
def test_a_random_function_of_the_scores_is_right_and_stores_none(device, seed):
    rng = np.random.default_rng(seed)
    names = draw_steps(rng, reductions=seed % 3)
    queries, keys = rng.choice([130, 193]), rng.choice([77, 128, 300, 321])
    depth, width = rng.choice([7, 16, 24], 2)
    tensors = operands(queries, keys, depth, width)
    tensors |= normal(bias=(queries, keys), of_key=(keys,), of_row=(queries, 1), sink=(2, 1, 1))

    def graph(ops, q, k, v, **extra):
        return apply_steps(ops, names, scores(ops, q, k), extra) @ v

    check(graph, tensors, device, tolerance=2e-4)
    report = report_of(graph, tensors, device)
    # Storing the scores of the two heads, and reading them, would add four times as much as the bias has.
    least = sum(tensor.nbytes for tensor in tensors.values()) + 2 * queries * width * 4
    assert sum(kernel.bytes for kernel in report.kernels) < least + tensors["bias"].nbytes, f"{names}\n{report}"


WEIGHTS = {
    "sink": with_sink,
    "sigmoid": lambda ops, s, extra: 1 / (1 + ops.exp(-causal(ops, s, -np.inf))),
    "squared_relu": lambda ops, s, extra: causal(ops, ops.maximum(s, 0) ** 2 / 16, 0),
    "two_softmaxes": lambda ops, s, extra: (
        softmax(ops, causal(ops, s, -np.inf)) - 0.25 * softmax(ops, causal(ops, s * 2, -np.inf))
    ),
}


@either_precision
@pytest.mark.parametrize(("queries", "keys"), [(1, 1100), (7, 7), (150, 333)])
@pytest.mark.parametrize("name", WEIGHTS)
def test_other_weights_than_a_softmax(device, name, queries, keys, dtype):
    def graph(ops, q, k, v, sink):
        return attend(ops, WEIGHTS[name](ops, wide_scores(ops, q, k), {"sink": sink}), v)

    tensors = operands(queries, keys, dtype=dtype) | normal(sink=(2, 1, 1))
    check(graph, tensors, device, launches=2 if queries == 1 else 1, tolerance=TOLERANCES[dtype])


def test_a_sink_takes_all_of_a_fully_masked_row(device):
    def graph(ops, q, k, v, sink, visible):
        return with_sink(ops, ops.where(visible, scores(ops, q, k), -np.inf), {"sink": sink}) @ v

    visible = np.arange(400) < np.arange(140)[:, None] - 70
    check(graph, operands(140, 400) | normal(sink=(2, 1, 1)) | {"visible": visible}, device, launches=1)


def test_a_fully_masked_row_is_nan_in_a_second_pass_too(device):
    def graph(ops, q, k, v, used):
        logits = ops.where(ops.iota((400,)) < used, scores(ops, q, k), -np.inf)
        return softmax(ops, logits) ** 2 @ v

    check(graph, operands(140, 400) | {"used": np.array([0, 90])[:, None, None]}, device, launches=1)


def test_a_key_that_is_dropped_after_the_softmax_does_not_swamp_the_others(device):
    def graph(ops, q, k, v, ramp, kept):
        logits = scores(ops, q, k) + ramp
        shift = over_keys(ops.max, ops.where(kept, logits, -np.inf))
        return ops.where(kept, ops.exp(ops.minimum(logits - shift, 0)), 0) @ v, over_keys(ops.max, logits)

    ramp = np.where(np.arange(300) == 290, 200, 0).astype(np.float32)
    check(graph, operands(140, 300) | {"ramp": ramp, "kept": ramp == 0}, device)


def test_large_weights_are_normalised_before_they_are_rounded_to_float16(device):
    def graph(ops, q, k, v):
        squares = (wide_scores(ops, q, k) * 1000) ** 2
        return attend(ops, squares / over_keys(ops.sum, squares), v)

    check(graph, operands(140, 300, dtype=np.float16), device, tolerance=TOLERANCES["float16"])


@either_precision
@pytest.mark.parametrize(("queries", "depth", "width"), [(1, 576, 512), (40, 320, 300)])
def test_wide_heads(device, queries, depth, width, dtype):
    def graph(ops, q, k, v):
        return attend(ops, softmax(ops, wide_scores(ops, q, k)), v)

    tensors = operands(queries, 270, depth, width, dtype, heads=1)
    check(graph, tensors, device, launches=2 if queries == 1 else 1, tolerance=TOLERANCES[dtype])


@either_precision
def test_scores_that_are_the_sum_of_two_products(device, dtype):
    def graph(ops, q, k, v, q2, k2):
        logits = ops.where(is_past(ops, 140, 300), wide_scores(ops, q, k) + wide_scores(ops, q2, k2), -np.inf)
        return attend(ops, softmax(ops, logits), v)

    tensors = operands(140, 300, dtype=dtype) | normal(dtype, q2=(1, 2, 140, 8), k2=(1, 2, 300, 8))
    check(graph, tensors, device, launches=1, tolerance=TOLERANCES[dtype])


def test_as_many_keys_as_a_head_has_elements(device):
    def graph(ops, q, k, v, mask):
        logits = scores(ops, q, k) + mask
        return ops.where(over_keys(ops.max, logits != -np.inf), softmax(ops, logits) @ v, 0)

    mask = np.where(np.tri(32, k=-1, dtype=bool), np.float32(0), np.float32(-np.inf))
    tensors = operands(32, 32, 32, 32) | {"mask": mask}
    check(graph, tensors, device, launches=1)
    assert report_of(graph, tensors, device).kernels[0].description in ("fused attention", "FlashAttention")


def test_a_softmax_in_float64_between_products_in_float32(device):
    def graph(ops, q, k, v):
        return attend(ops, softmax(ops, ops.cast(scores(ops, q, k), "float64")), v)

    check(graph, operands(140, 300), device)


WINDOWS = {
    "within": lambda distance: distance <= 40,
    "nearer": lambda distance: distance < 40,
    "not_beyond": lambda distance: ~(distance > 40),
    "from": lambda distance: distance >= 40,
}


@pytest.mark.parametrize("name", WINDOWS)
def test_a_window_spelled_as_a_distance(device, name):
    def graph(ops, q, k, v):
        distance = abs(ops.iota([300, 400], 0) - ops.iota([300, 400], 1))
        return softmax(ops, ops.where(WINDOWS[name](distance), scores(ops, q, k), -np.inf)) @ v

    tensors = operands(300, 400, heads=1)
    check(graph, tensors, device, launches=1)
    if device == "cuda":  # Only as two bounds on the keys can it rule out tiles by a search.
        assert "abs(" not in report_of(graph, tensors, device).kernels[0].source


STATISTICS = {
    "log_sum_exp": lambda ops, s: ops.log(ops.sum(ops.exp(s - over_keys(ops.max, s)), -1)) + ops.max(s, -1),
    "nearest": lambda ops, s: ops.argmax(s, -1),
    "count_and_least": lambda ops, s: (ops.sum(ops.cast(s > 100, "int32"), -1), ops.min(s, -1)),
}


@pytest.mark.parametrize("name", STATISTICS)
def test_statistics_of_scores_that_are_never_stored(device, name):
    tensors = normal(q=(1, 2, 200, 16), k=(1, 2, 333, 16))
    check(lambda ops, q, k: STATISTICS[name](ops, scores(ops, q, k)), tensors, device, launches=1)


def test_a_guarded_log_sum_exp_of_infinite_scores(device):
    def graph(ops, q, k, bias):
        logits = scores(ops, q, k) + bias
        top = over_keys(ops.max, logits)
        shift = ops.where(abs(top) < np.inf, top, 0)
        return ops.log(over_keys(ops.sum, ops.exp(logits - shift))) + shift

    bias = np.zeros((200, 333), np.float32)
    bias[0, 5] = bias[1, 330] = np.inf
    bias[2] = -np.inf
    check(graph, normal(q=(1, 2, 200, 16), k=(1, 2, 333, 16)) | {"bias": bias}, device, launches=1)


AROUND_PRODUCTS = {
    "norm_of_a_product": lambda ops, x, w0, w1: layer_norm(ops, x @ w0[:, :40] + x),
    "norm_before_a_product": lambda ops, x, w0, w1: layer_norm(ops, x) @ w0,
    "wide_hidden_layer": lambda ops, x, w0, w1: gelu(ops, rms_norm(ops, x) @ w0) @ w1 + x,
    "softmax_of_a_wide_product": lambda ops, x, w0, w1: (x @ w0, softmax(ops, x @ w0)),
}


@either_precision
@pytest.mark.parametrize("name", AROUND_PRODUCTS)
def test_reductions_around_shallow_products(device, name, dtype):
    tensors = normal(dtype, x=(333, 40), w0=(40, 300), w1=(300, 40))
    check(AROUND_PRODUCTS[name], tensors, device, constants=["w0", "w1"], tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize(("name", "passes"), [("sink", "FlashAttention"), ("two_softmaxes", "2-pass chain")])
def test_a_gpu_streams_the_keys_as_seldom_as_algebra_allows(device, name, passes):
    if device == "cpu":
        pytest.skip("the CPU keeps whole rows of scores in its cache")
    tensors = operands(150, 333) | normal(sink=(2, 1, 1))
    report = report_of(
        lambda ops, q, k, v, sink: WEIGHTS[name](ops, scores(ops, q, k), {"sink": sink}) @ v, tensors, device
    )
    assert re.search(passes, report.kernels[0].source)
