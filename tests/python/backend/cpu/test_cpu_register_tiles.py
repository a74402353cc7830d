"""What the CPU's shared register tile does besides multiplying, and its forms for few rows and for colours."""

import numpy as np
import pytest

from graph_checks import check, normal

CONSTANTS = ("w", "w2", "bias")

FINISHES = {
    "nothing": lambda ops, y, bias: y,
    "bias": lambda ops, y, bias: bias + y,
    "relu": lambda ops, y, bias: ops.maximum(y, 0),
    "cap": lambda ops, y, bias: ops.minimum(0.5, y + bias),
    "both_bounds": lambda ops, y, bias: ops.minimum(ops.maximum(y + bias, -0.25), 0.5),
    "crossed_bounds": lambda ops, y, bias: ops.minimum(ops.maximum(y + bias, 1), -1),
    "bounds_in_reverse": lambda ops, y, bias: ops.maximum(ops.minimum(y + bias, -1), 1),
    "bias_last": lambda ops, y, bias: ops.maximum(y, 0) + bias,
    "mirrored_bias": lambda ops, y, bias: ops.maximum(y + bias[::-1], 0),
    "used_twice": lambda ops, y, bias: ops.maximum(y + bias, 0) - y,
    "doubled": lambda ops, y, bias: ops.maximum(y + y, 0),
    "nan_bound": lambda ops, y, bias: ops.maximum(y + bias, np.nan),
}


@pytest.mark.parametrize("finish", FINISHES)
@pytest.mark.parametrize(("rows", "depth", "columns"), [(100, 24, 96), (13, 1700, 64), (50, 16, 24), (2, 40, 4800)])
def test_a_bias_and_bounds(rows, depth, columns, finish):
    def graph(ops, x, w, bias):
        return FINISHES[finish](ops, x @ w, bias)

    tensors = normal(x=(rows, depth), w=(depth, columns), bias=(columns,))
    tensors["x"][1, 3] = np.nan
    check(graph, tensors, "cpu", constants=CONSTANTS)


@pytest.mark.parametrize("finish", FINISHES)
@pytest.mark.parametrize("width", [64, 40])
def test_a_bias_and_bounds_between_two_products(width, finish):
    def graph(ops, x, w, w2, bias):
        return FINISHES[finish](ops, x @ w, bias) @ w2

    tensors = normal(x=(700, 32), w=(32, width), w2=(width, 32), bias=(width,))
    tensors["x"][600, 3] = np.nan
    check(graph, tensors, "cpu", constants=CONSTANTS)


def test_a_bias_and_a_result_that_are_parts_of_wider_tensors():
    def graph(ops, x, w, bias):
        y = x @ w
        return ops.concat([ops.maximum(y[:, 32:96] + bias[7:71], 0), y[:, :32] + bias[100:132]], 1)

    check(graph, normal(x=(90, 48), w=(48, 96), bias=(132,)), "cpu", constants=("w",))


def test_a_bias_for_each_matrix_of_a_batch():
    tensors = normal(x=(3, 20, 48), y=(3, 48, 64), bias=(3, 1, 64))
    check(lambda ops, x, y, bias: ops.maximum(x @ y + bias, 0), tensors, "cpu")


@pytest.mark.parametrize("constants", [CONSTANTS, ()], ids=["constant", "given"])
@pytest.mark.parametrize("rows", [1, 2, 3])
@pytest.mark.parametrize("columns", [16, 112, 1000, 2049])
def test_few_rows_take_several_panels(rows, columns, constants):
    tensors = normal(x=(rows, 900), w=(900, columns), w2=(900, columns))
    check(lambda ops, x, w, w2: ops.tanh(x @ w) * (x @ w2), tensors, "cpu", constants=constants)


@pytest.mark.parametrize("window", [1, 3, 7])
def test_a_convolution_of_three_colours(window):
    def graph(ops, x, w):
        return ops.maximum(ops.conv(x, w, strides=[2, 2], padding=[window // 2] * 2), 0)

    check(graph, normal(x=(2, 3, 33, 30), w=(64, 3, window, window)), "cpu", constants=CONSTANTS)
