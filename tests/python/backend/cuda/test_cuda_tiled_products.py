"""Products of float32, TF32 and float64, at the sizes that select each tile, split and way to read an operand."""

import numpy as np
import pytest

import numpy_ops
from graph_checks import as_tuple, build
from layers import relu, split_heads


@pytest.fixture(params=[("float32", None), ("float32", "tf32"), ("float64", None)], ids=["float32", "tf32", "float64"])
def check_exactly(request, gpu):
    """Small whole numbers make every sum exact, also in TF32."""
    dtype, precision = request.param

    def check(function, shapes, constants=(), dims=None):
        random = np.random.default_rng(0)
        tensors = {name: random.integers(-2, 3, shape).astype(dtype) for name, shape in shapes.items()}
        model = build(function, tensors, constants, dims).compile(device=gpu, precision=precision)
        found = model.run({name: array for name, array in tensors.items() if name not in constants})
        for result, expected in zip(found.values(), as_tuple(function(numpy_ops, **tensors)), strict=True):
            np.testing.assert_array_equal(result, expected)

    return check


LAYERS = {
    "epilogue": lambda ops, x, w, other, **_: relu(ops, x @ w + other[0]) + other,
    "transposed": lambda ops, x, w, other, **_: ops.transpose(other, (1, 0)) @ x,
    "transposed_result": lambda ops, x, w, **_: ops.transpose(x @ w, (1, 0)),
    "gated": lambda ops, x, w, w2, **_: relu(ops, x @ w) * (x @ w2),
    "siblings": lambda ops, x, w, w2, **_: (x @ w, x[:40] @ w2[:, :40], x * 2),
    "sum_of_products": lambda ops, x, w, w2, **_: x @ w + x[:, :72] @ w2[:72],
    "prologues": lambda ops, x, w, w2, **_: relu(ops, x) @ (w + w2),
    "misaligned": lambda ops, x, w, **_: (x[:, 1:] @ w[1:], x[:, 2:] @ w[2:, 1:]),
}


@pytest.mark.parametrize(("rows", "depth", "columns"), [(20, 4608, 96), (197, 776, 1000), (2100, 256, 2048)])
@pytest.mark.parametrize("name", LAYERS)
def test_layers(check_exactly, rows, depth, columns, name):
    shapes = {"x": (rows, depth), "w": (depth, columns), "w2": (depth, columns), "other": (rows, columns)}
    check_exactly(LAYERS[name], shapes, constants=["w"])


@pytest.mark.parametrize("length", [5, 700])
def test_symbolic_sizes(check_exactly, length):
    def graph(ops, x, y):
        heads = split_heads(ops, x, 6)
        return heads @ ops.transpose(heads, (0, 1, 3, 2)), ops.transpose(x, (0, 2, 1)) @ y

    dims = {"x": ("batch", "length", 96), "y": ("batch", "length", "width")}
    check_exactly(graph, {"x": (2, length, 96), "y": (2, length, 33)}, dims=dims)


@pytest.mark.parametrize(
    ("shape", "filters", "size", "stride"),
    [((1, 3, 64, 64), 64, 7, 2), ((1, 256, 7, 7), 128, 3, 1), ((3, 22, 29, 31), 42, 1, 2), ((2, 24, 30, 30), 80, 3, 1)],
)
def test_two_convolutions(check_exactly, shape, filters, size, stride):
    def graph(ops, x, w, w2):
        first = relu(ops, ops.conv(x, w, strides=[stride] * 2, padding=[(size // 2, size // 2)] * 2))
        return ops.conv(first, w2, padding=[(1, 1)] * 2) + first

    shapes = {"x": shape, "w": (filters, shape[1], size, size), "w2": (filters, filters, 3, 3)}
    check_exactly(graph, shapes, constants=["w", "w2"])


@pytest.mark.parametrize("prologue", [lambda ops, x: x, relu], ids=["copied", "computed"])
def test_tf32_operands_are_rounded_and_not_cut_off(gpu, prologue):
    tensors = {"x": np.full((1024, 512), 1 + 3 * 2**-12, np.float32), "w": np.ones((512, 1024), np.float32)}
    model = build(lambda ops, x, w: prologue(ops, x) @ w, tensors).compile(device=gpu, precision="tf32")
    np.testing.assert_array_equal(model.run(tensors)["0"], 512 * (1 + 2**-10))
