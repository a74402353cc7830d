"""Matrix products and convolutions with the work around them, on constant weights and on weights given at run time."""

import numpy as np
import pytest

import numpy_ops
from graph_checks import build, check, normal
from layers import gelu, layer_norm, relu, silu, split_heads

awkward_sizes = pytest.mark.parametrize(
    ("rows", "depth", "width"), [(1, 1, 1), (7, 7, 7), (1, 768, 768), (70, 768, 33), (2, 8193, 7), (7, 5, 8193)]
)
either_weights = pytest.mark.parametrize("frozen", [True, False], ids=["constant", "run_time"])


def parameters(tensors, frozen):
    return [name for name in tensors if frozen and name not in ("x", "residual")]


@awkward_sizes
@either_weights
def test_matmul_with_bias_activation_and_residual(device, rows, depth, width, frozen):
    def graph(ops, x, w, bias, residual):
        before = x @ w + bias
        return gelu(ops, before) + residual, before

    tensors = normal(x=(rows, depth), w=(depth, width), bias=(width,), residual=(rows, width))
    check(graph, tensors, device, launches=1, constants=parameters(tensors, frozen))


GENERAL_PRODUCTS = {
    "both_transposed": ((33, 7), (19, 33), ([0], [1]), ([], [])),
    "batch_in_the_middle": ((7, 3, 33), (33, 19, 3), ([2], [0]), ([1], [2])),
    "two_contracted_axes": ((5, 7, 6), (6, 19, 5), ([0, 2], [2, 0]), ([], [])),
    "several_free_axes": ((2, 9, 7), (3, 9, 17), ([1], [1]), ([], [])),
    "outer_product": ((7,), (19,), ([], []), ([], [])),
    "batch_of_inner_products": ((7, 33), (7, 33), ([1], [1]), ([0], [0])),
    "matrix_times_vector": ((19, 768), (768,), ([1], [0]), ([], [])),
}


@either_weights
@pytest.mark.parametrize("name", GENERAL_PRODUCTS)
def test_any_dot_general_takes_an_epilogue(device, name, frozen):
    left, right, contracted, batch = GENERAL_PRODUCTS[name]

    def graph(ops, x, w):
        return relu(ops, ops.dot_general(x, w, contracted, batch) + 0.5)

    check(graph, normal(x=left, w=right), device, launches=1, constants=["w"] if frozen else [])


@awkward_sizes
@either_weights
def test_matmuls_that_share_an_input(device, rows, depth, width, frozen):
    def graph(ops, x, wq, wk, wv, bias):
        return x @ wq + bias, x @ wk, x @ wv - bias

    tensors = normal(x=(rows, depth), wq=(depth, width), wk=(depth, width), wv=(depth, width), bias=(width,))
    check(graph, tensors, device, launches=1, constants=parameters(tensors, frozen))


@either_weights
def test_projections_into_grouped_heads(device, frozen):
    def graph(ops, x, wq, wk, wv):
        return split_heads(ops, x @ wq, 4), split_heads(ops, x @ wk, 2), split_heads(ops, x @ wv, 2)

    tensors = normal(x=(2, 7, 64), wq=(64, 64), wk=(64, 32), wv=(64, 32))
    check(
        graph, tensors, device, launches=1, constants=parameters(tensors, frozen), dims={"x": ("batch", "length", 64)}
    )


@awkward_sizes
@either_weights
@pytest.mark.parametrize("source", ["halves", "two_matmuls"])
@pytest.mark.parametrize(("activation", "gate_first"), [(silu, True), (gelu, False)])
def test_gated_linear_unit(device, rows, depth, width, frozen, source, activation, gate_first):
    def graph(ops, x, w, w2=None):
        both = x @ w
        first, second = (both[:, :width], both[:, width:]) if w2 is None else (both, x @ w2)
        return activation(ops, first) * second if gate_first else first * activation(ops, second)

    weights = {"w": (depth, 2 * width)} if source == "halves" else {"w": (depth, width), "w2": (depth, width)}
    tensors = normal(x=(rows, depth), **weights)
    check(graph, tensors, device, launches=1, constants=parameters(tensors, frozen))


NEAR_MISSES = {
    "product_plus_its_transpose": lambda ops, x, w: x @ w + ops.transpose(x @ w, (1, 0)),
    "overlapping_halves": lambda ops, x, w: (x @ w)[:, 1:] * silu(ops, (x @ w)[:, :-1]),
    "interleaved_halves": lambda ops, x, w: (x @ w)[:, 1::2] * silu(ops, (x @ w)[:, ::2]),
    "halves_of_the_rows": lambda ops, x, w: (x @ w)[1::2] * (x @ w)[::2],
    "sibling_that_needs_the_other": lambda ops, x, w: (x @ w, x @ ops.tanh(x @ w)),
    "input_shared_on_both_sides": lambda ops, x, w: x @ w + w @ x,
    "columns_normalised": lambda ops, x, w: layer_norm(ops, x @ w, 0),
    "padded_product": lambda ops, x, w: ops.pad(x @ w, [1, 2], 3) + 1,
    "scaled_rows_not_columns": lambda ops, x, w: (x @ w) * w[:, :1],
}


@either_weights
@pytest.mark.parametrize("size", [6, 66])
@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_of_an_epilogue(device, size, name, frozen):
    check(NEAR_MISSES[name], normal(x=(size, size), w=(size, size)), device, constants=["w"] if frozen else [])


# The operation, the shapes of the input and the weights, and the options.
CONVOLUTIONS = {
    "line": ("conv", (1, 3, 8193), (7, 3, 5), {"strides": [2], "padding": [(2, 1)]}),
    "pointwise": ("conv", (2, 768, 7, 1), (33, 768, 1, 1), {}),
    "one_pixel": ("conv", (1, 1, 1, 1), (1, 1, 3, 3), {"padding": [1, 1]}),
    "square": ("conv", (2, 32, 14, 14), (48, 32, 3, 3), {"padding": [1, 1]}),
    "stem": ("conv", (1, 3, 23, 23), (16, 3, 7, 7), {"strides": [2, 2], "padding": [3, 3]}),
    "dilated": ("conv", (1, 7, 9, 11), (7, 7, 3, 2), {"dilations": [2, 3], "padding": [2, 0]}),
    "grouped": ("conv", (2, 12, 7, 7), (21, 4, 3, 3), {"groups": 3, "padding": [1, 1]}),
    "depthwise": ("conv", (1, 19, 9, 7), (19, 1, 3, 3), {"groups": 19, "strides": [2, 1], "padding": [1, 1]}),
    "volume": ("conv", (1, 3, 4, 7, 5), (7, 3, 2, 3, 3), {"padding": [0, 1, 1]}),
    "transposed": ("conv_transpose", (2, 7, 5, 4), (7, 9, 3, 4), {"strides": [2, 2], "padding": [1, 1]}),
    "transposed_grouped": ("conv_transpose", (1, 6, 7), (6, 4, 3), {"strides": [3], "dilations": [2], "groups": 2}),
}


@either_weights
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_with_batch_norm_residual_and_activation(device, name, frozen):
    operation, image, weights, options = CONVOLUTIONS[name]

    def convolve(ops, x, w):
        return getattr(ops, operation)(x, w, **options)

    def graph(ops, x, w, mean, variance, gain, bias, residual):
        return relu(ops, (convolve(ops, x, w) - mean) / ops.sqrt(abs(variance) + 0.5) * gain + bias + residual)

    tensors = normal(x=image, w=weights)
    shape = convolve(numpy_ops, **tensors).shape
    channels = (shape[1],) + (1,) * (len(shape) - 2)
    tensors |= normal(mean=channels, variance=channels, gain=channels, bias=channels, residual=shape)
    # The input arrives channels-first, and its change of layout may be a launch of its own. So may that of weights
    # given at run time.
    check(graph, tensors, device, launches=2 if frozen else 3, constants=parameters(tensors, frozen))


def test_values_between_convolutions_need_no_change_of_layout(device):
    def graph(ops, x, w1, w2, w3, gain):
        first = relu(ops, ops.conv(x, w1, padding=[1, 1]) * gain)
        second = relu(ops, ops.conv(first, w2, padding=[1, 1]) * gain + gain)
        return relu(ops, ops.conv(second, w3) * gain + first)

    tensors = normal(x=(2, 3, 9, 7), w1=(32, 3, 3, 3), w2=(32, 32, 3, 3), w3=(32, 32, 1, 1), gain=(32, 1, 1))
    check(graph, tensors, device, launches=4, constants=parameters(tensors, True), dims={"x": ("batch", 3, "h", "w")})


def test_batch_norm_before_a_padded_convolution_leaves_the_padding_zero(device):
    def graph(ops, x, w, gain):
        return ops.conv(x * gain + gain, w, padding=[1, 1])

    check(graph, normal(x=(1, 5, 6, 7), w=(8, 5, 3, 3), gain=(5, 1, 1)), device, constants=["w", "gain"])


def test_batch_norm_with_a_dead_channel_keeps_nan(device):
    tensors = normal(x=(1, 2, 7), w=(3, 2, 3)) | {"gain": np.array([[0], [np.inf], [2]], np.float32)}
    tensors["x"][0, 0, 0] = np.nan
    check(lambda ops, x, w, gain: ops.conv(x, w) * gain, tensors, device, constants=["w", "gain"])


SUMS_OF_PRODUCTS = {
    "depth last": lambda ops, a, b: ops.sum(a[:, :, None] * b[:, None], -1),
    "columns first": lambda ops, a, b: ops.sum(a[:, None] * b[:, :, None], -1, keepdims=True),
    "over the batch too": lambda ops, a, b: ops.sum(a[:, :, None] * b[:, None], (0, 3)),
    "of a lower rank": lambda ops, a, b: ops.sum(a[:, :, None] * b[0], -1),
}
SUMS_OF_OTHER_TERMS = {
    "over the columns": lambda ops, a, b: ops.sum(a[:, :, None] * b[:, None], 2),
    "of differences": lambda ops, a, b: ops.sum(abs(a[:, :, None] - b[:, None]), -1),
    "the largest": lambda ops, a, b: ops.max(a[:, :, None] * b[:, None], -1),
}


@pytest.mark.parametrize("name", SUMS_OF_PRODUCTS | SUMS_OF_OTHER_TERMS)
def test_a_broadcast_multiply_and_a_sum_are_a_product(device, name):
    graph, tensors = (SUMS_OF_PRODUCTS | SUMS_OF_OTHER_TERMS)[name], normal(a=(3, 33, 17), b=(3, 19, 17))
    check(graph, tensors, device, launches=1)
    (kernel,) = build(graph, tensors).compile(device=device).explain().kernels
    assert kernel.kind == ("contract" if name in SUMS_OF_PRODUCTS else "reduce")
