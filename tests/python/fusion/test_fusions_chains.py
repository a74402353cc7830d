"""Narrow matrix products that feed each other."""

import numpy as np
import pytest

from graph_checks import build, check, normal
from layers import gelu, layer_norm, relu, silu

TOLERANCES = {"float32": 2e-5, "float16": 3e-3}
either_precision = pytest.mark.parametrize("dtype", TOLERANCES)


def check_chain(graph, tensors, device, launches=1, frozen=True, dims=None):
    constants = [name for name in tensors if frozen and name.startswith(("w", "bias"))]
    check(graph, tensors, device, launches, constants, dims, TOLERANCES[tensors["x"].dtype.name])


@either_precision
@pytest.mark.parametrize(
    ("rows", "widths", "frozen"),
    [
        (1, (7, 7, 7, 7), True),
        (7, (128, 24, 128, 3), False),
        (768, (33, 100, 64, 40), False),
        (70_001, (64, 64, 64, 16), True),
        (8193, (64, 128, 128, 64), True),
    ],
)
def test_three_layers(device, dtype, rows, widths, frozen):
    def graph(ops, x, w0, w1, w2, bias):
        return relu(ops, silu(ops, x @ w0 + bias) @ w1) @ w2

    weights = {f"w{n}": widths[n : n + 2] for n in range(3)}
    check_chain(graph, normal(dtype, x=(rows, widths[0]), bias=(widths[1],), **weights), device, frozen=frozen)


SHAPES = {
    "residual": lambda ops, x, w0, w1, w2: gelu(ops, x @ w0) @ w1 + x,
    "gated": lambda ops, x, w0, w1, w2: (silu(ops, x @ w0) * (x @ w1)) @ w2,
    "hidden_layer_is_an_output": lambda ops, x, w0, w1, w2: (relu(ops, x @ w0), relu(ops, x @ w0) @ w1),
    "input_joins_in_between": lambda ops, x, w0, w1, w2: (relu(ops, x @ w0) + x) @ ops.transpose(w1, (1, 0)),
    # The padding of a tile must not reach the second product.
    "infinite_beyond_the_edge": lambda ops, x, w0, w1, w2: (1 / (abs(x @ w0) + 1)) @ w1,
}


@either_precision
@pytest.mark.parametrize("name", SHAPES)
def test_shapes_of_a_chain(device, dtype, name):
    tensors = normal(dtype, x=(3, 500, 40), **dict.fromkeys(["w0", "w1", "w2"], (40, 40)))
    check_chain(SHAPES[name], tensors, device, dims={"x": ("batch", "length", 40)})


@either_precision
def test_each_point_of_a_batch_has_its_own_matrices(device, dtype):
    tensors = normal(dtype, x=(5, 300, 32), w0=(5, 32, 48), w1=(5, 48, 16))
    check_chain(lambda ops, x, w0, w1: ops.tanh(x @ w0) @ w1, tensors, device, frozen=False)


NEAR_MISSES = {
    "hidden_layer_on_the_right": lambda ops, x, w0, w1: w1 @ relu(ops, x @ w0),
    "hidden_layer_transposed": lambda ops, x, w0, w1: ops.transpose(relu(ops, x @ w0), (1, 0)) @ w1,
    "hidden_layer_reversed": lambda ops, x, w0, w1: (relu(ops, x @ w0) * (x @ w0)[:, ::-1]) @ w1,
    "norm_in_between": lambda ops, x, w0, w1: layer_norm(ops, x @ w0) @ w1,
    "skip_connection": lambda ops, x, w0, w1: relu(ops, x @ w0) @ w1 + x @ w0,
    "linear_with_a_second_consumer": lambda ops, x, w0, w1: (x @ w0 @ w1, x @ w0),
    "linear_and_transposed": lambda ops, x, w0, w1: x @ ops.transpose(w0, (1, 0)) @ ops.transpose(w1, (1, 0)),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_of_a_chain(device, name):
    check_chain(NEAR_MISSES[name], normal(x=(72, 72), w0=(72, 72), w1=(72, 72)), device, launches=None)


@pytest.mark.parametrize(("inner", "products"), [(512, 1), (8, 2)], ids=["wide", "low_rank"])
def test_constant_neighbours_are_multiplied_first_where_that_is_cheaper(device, inner, products):
    tensors = normal(x=(300, 256), w0=(256, inner), w1=(inner, 200))
    model = build(lambda ops, x, w0, w1: x @ w0 @ w1, tensors, ["w0", "w1"]).compile(device=device)
    flops = sum(kernel.flops for kernel in model.explain({"x": tensors["x"]}).kernels)
    wanted = 2 * 300 * (256 * 200 if products == 1 else inner * (256 + 200))
    assert wanted <= flops < 2 * wanted
    np.testing.assert_allclose(
        model.run({"x": tensors["x"]})["0"], tensors["x"] @ tensors["w0"] @ tensors["w1"], atol=1e-4
    )
