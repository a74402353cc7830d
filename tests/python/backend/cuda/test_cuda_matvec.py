"""Products with few rows on CUDA, at the sizes that select each team, and with all that may be fused around them."""

import ml_dtypes
import numpy as np
import pytest

import layers
from cuda_checks import check_on_gpu, needs_gpu
from graph_checks import normal

pytestmark = needs_gpu

BFLOAT16 = ml_dtypes.bfloat16


@pytest.mark.parametrize("dtype", [BFLOAT16, "float32"])
@pytest.mark.parametrize("weights", ["frozen", "by_depth", "by_column"])
@pytest.mark.parametrize(
    "sizes",
    [
        (1, 2048, 1000),
        (1, 8200, 130),
        (2, 20_000, 64),
        (1, 576, 1536),
        (2, 72, 7),
        (3, 301, 520),
        (4, 4096, 96),
        (7, 1024, 264),
    ],
)
def test_sizes_and_layouts(dtype, weights, sizes):
    rows, depth, columns = sizes
    tensors = normal(dtype, x=(rows, depth), w=(depth, columns), bias=(columns,))
    if weights == "by_column":
        tensors["w"] = np.ascontiguousarray(tensors["w"].T)

    def function(ops, x, w, bias):
        return x @ (ops.transpose(w, (1, 0)) if weights == "by_column" else w) + bias

    check_on_gpu(function, tensors, launches=1, constants=["w"] if weights == "frozen" else [])


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_types_and_a_batch(dtype):
    check_on_gpu(lambda ops, x, y: x @ y, normal(dtype, x=(5, 3, 200), y=(5, 200, 40)), launches=1)


def gated(ops, x, gain, w, w2):
    h = ops.rms_norm(x, -1) * gain
    return layers.silu(ops, h @ w) * (h @ w2)


def siblings(ops, x, gain, w, w2):
    h = ops.layer_norm(x, -1) * gain
    return h @ w, h @ w2[:, :40]


def with_norm_as_output(ops, x, gain, w, w2):
    total = x + gain
    h = ops.rms_norm(total, -1)
    return total, h, h @ w


def scaled_afterwards(ops, x, gain, w, w2):
    return (x @ w) / ops.sqrt(ops.sum(x * x, -1, keepdims=True))


def two_depths(ops, x, gain, w, w2):
    return x @ w + x[:, :100] @ w2[:100]


def computed_weights(ops, x, gain, w, w2):
    return x @ (w * gain[:, None])


def repeated_results(ops, x, gain, w, w2):
    return (x @ w)[:, :, None] + gain[:3]


def chained(ops, x, gain, w, w2):
    return ops.softmax(layers.relu(ops, x @ w) @ ops.transpose(w2, (1, 0)), -1)


@pytest.mark.parametrize(
    "dtype, rows, dims, frozen",
    [(BFLOAT16, 1, None, True), ("float32", 3, None, False), ("float32", 8, None, True), ("float32", 3, "rows", True)],
)
@pytest.mark.parametrize(
    "function, launches",
    [
        (gated, 1),
        (siblings, 1),
        (with_norm_as_output, 2),
        (scaled_afterwards, 1),
        (two_depths, 1),
        (computed_weights, 1),
        (repeated_results, 1),
        (chained, 3),
    ],
)
def test_prologues_and_epilogues(function, launches, dtype, rows, dims, frozen):
    tensors = normal(dtype, x=(rows, 520), gain=(520,), w=(520, 264), w2=(520, 264))
    constants = ["gain", "w", "w2"] if frozen else []
    check_on_gpu(function, tensors, launches=launches, constants=constants, dims=dims and {"x": (dims, 520)})


def test_every_size_may_be_symbolic():
    tensors = normal(x=(3, 1001), gain=(1001,), w=(1001, 77), w2=(1001, 77))
    weights = ("depth", "columns")
    check_on_gpu(gated, tensors, dims={"x": ("rows", "depth"), "gain": ("depth",), "w": weights, "w2": weights})


def test_quantized_weights():
    tensors = normal(x=(1, 1024), scales=(300, 8, 1))
    tensors["codes"] = np.random.default_rng(0).integers(-127, 128, (300, 8, 128), "int8")

    def function(ops, x, codes, scales):
        return x @ ops.transpose(ops.reshape(ops.cast(codes, "float32") * scales, (300, 1024)), (1, 0))

    check_on_gpu(function, tensors, launches=1)


def test_a_gathered_row():
    tensors = normal(BFLOAT16, table=(50, 512), w=(512, 512)) | {"token": np.array([-3])}

    def function(ops, table, token, w):
        x = ops.take(table, token, 0)
        return x + ops.rms_norm(x, -1) @ w

    check_on_gpu(function, tensors, launches=1, constants=["table", "w"])


@pytest.mark.parametrize("dtype, rows, frozen", [(BFLOAT16, 1, True), ("float32", 2, False)])
@pytest.mark.parametrize("key_heads", [2, 8])
def test_rotary_embedding_reads_each_weight_once(dtype, rows, frozen, key_heads):
    def function(ops, x, cos, sin, wq, wk, wv):
        h = ops.rms_norm(x, -1)
        q, k, v = (ops.reshape(h @ w, (rows, -1, 64)) for w in (wq, wk, wv))
        return layers.rotary(ops, q, cos, sin), layers.rotary(ops, k, cos, sin), v

    angles, keys = (rows, 1, 64), (512, key_heads * 64)
    tensors = normal(dtype, x=(rows, 512), cos=angles, sin=angles, wq=(512, 512), wk=keys, wv=keys)
    check_on_gpu(function, tensors, launches=1, constants=["wq", "wk", "wv"] if frozen else [])
