"""Products and convolutions of 16-bit floats, at the sizes that select each plan, split and way to read an operand."""

import ml_dtypes
import numpy as np
import pytest

from graph_checks import check, normal
from layers import gelu, relu, silu, split_heads

either_weights = pytest.mark.parametrize("frozen", [True, False], ids=["constant", "run_time"])
# Deep and small, small, ragged, and large enough for blocks that take several tiles.
sizes = pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(49, 4608, 512), (128, 384, 384), (197, 776, 1000), (4200, 256, 2304)]
)


def check_half(graph, tensors, gpu, frozen, dims=None):
    constants = [name for name in tensors if frozen and name.startswith(("w", "bias"))]
    tolerance = 2e-3 if tensors["x"].dtype == np.float16 else 1e-2
    check(graph, tensors, gpu, constants=constants, dims=dims, tolerance=tolerance)


LAYERS = {
    "epilogue": lambda ops, x, w, bias, other, **_: gelu(ops, x @ w + bias) + other,
    "two_outputs": lambda ops, x, w, bias, **_: (x @ w + bias, ops.cast(relu(ops, x @ w + bias), "float32")),
    "transposed_result": lambda ops, x, w, other, **_: ops.transpose(x @ w + other, (1, 0)),
    "gated": lambda ops, x, w, w2, **_: silu(ops, x @ w) * (x @ w2),
    "siblings": lambda ops, x, w, w2, bias, **_: (x @ w + bias, x @ w2, x @ w2[:, :40]),
    "sum_of_products": lambda ops, x, y, w, w2, **_: x @ w + y @ w2[:72],
    "prologue": lambda ops, x, w, **_: relu(ops, x) @ w,
    "misaligned": lambda ops, x, w, **_: x[:, 1:] @ w[1:],
}


@sizes
@either_weights
@pytest.mark.parametrize("name", LAYERS)
def test_layers(gpu, rows, depth, columns, frozen, name):
    weights = dict.fromkeys(["w", "w2"], (depth, columns))
    tensors = normal(np.float16, x=(rows, depth), y=(rows, 72), bias=(columns,), other=(rows, columns), **weights)
    check_half(LAYERS[name], tensors, gpu, frozen)


@either_weights
@pytest.mark.parametrize("name", ["epilogue", "gated", "siblings", "sum_of_products"])
@pytest.mark.parametrize(("rows", "columns"), [(4096, 2304), (4090, 2104), (4200, 2048)])
def test_pairs_of_blocks(gpu, rows, columns, frozen, name):
    """Even numbers of tiles along the rows, the columns or both, and more steps of the depth than a ring has slots."""
    weights = dict.fromkeys(["w", "w2"], (840, columns))
    tensors = normal(np.float16, x=(rows, 840), y=(rows, 72), bias=(columns,), other=(rows, columns), **weights)
    check_half(LAYERS[name], tensors, gpu, frozen)


@pytest.mark.parametrize("length", [5, 77, 1500])
def test_heads_of_symbolic_length(gpu, length):
    def graph(ops, x, wq, wk, wv):
        return tuple(split_heads(ops, x @ w, 6) for w in (wq, wk, wv))

    tensors = normal(ml_dtypes.bfloat16, x=(2, length, 384), **dict.fromkeys(["wq", "wk", "wv"], (384, 384)))
    check_half(graph, tensors, gpu, True, dims={"x": ("batch", "length", 384)})


@pytest.mark.parametrize("shape", [(2, 3, 100, 200), (5, 40, 300, 64)])
def test_batches(gpu, shape):
    tensors = normal(np.float16, x=shape, y=(shape[1], shape[3], 136))
    check_half(lambda ops, x, y: x @ y, tensors, gpu, False)


def test_gathered_rows(gpu):
    tensors = normal(np.float16, x=(1000, 256), w=(256, 320)) | {"ids": np.arange(300) * 7 % 1000}
    check_half(lambda ops, x, w, ids: ops.take(x, ids, 0) @ w, tensors, gpu, True)


@either_weights
@pytest.mark.parametrize(
    ("shape", "filters", "size", "stride"),
    [((1, 3, 64, 64), 64, 7, 2), ((1, 256, 7, 7), 128, 3, 1), ((8, 64, 56, 56), 64, 3, 1), ((3, 24, 29, 31), 40, 3, 2)],
)
def test_two_convolutions(gpu, frozen, shape, filters, size, stride):
    def graph(ops, x, w, w2):
        first = relu(ops, ops.conv(x, w, strides=[stride] * 2, padding=[(size // 2, size // 2)] * 2))
        return ops.conv(first, w2, padding=[(1, 1)] * 2) + first

    tensors = normal(np.float16, x=shape, w=(filters, shape[1], size, size), w2=(filters, filters, 3, 3))
    check_half(graph, tensors, gpu, frozen)
