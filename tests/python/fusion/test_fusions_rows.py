"""Elementwise work, views, reductions and pooling: the values, and that each graph takes one launch."""

import numpy as np
import pytest

from graph_checks import build, check, normal
from layers import gelu, layer_norm, relu, rms_norm, silu, softmax

awkward_shapes = pytest.mark.parametrize(("rows", "width"), [(7, 1), (1, 7), (7, 768), (3, 8193)])


@awkward_shapes
def test_elementwise_dag_with_several_outputs(device, rows, width):
    def graph(ops, x, row, column):
        shared = x * row + column
        positive = x > row
        return ops.where(positive, gelu(ops, shared), -shared), positive, ops.cast(x * 4, "int32") + 1, shared

    check(graph, normal(x=(rows, width), row=(width,), column=(rows, 1)), device, launches=1)


@awkward_shapes
def test_elementwise_through_views(device, rows, width):
    def graph(ops, x, y):
        joined = ops.concat([ops.pad(ops.exp(x), [(1, 2)], -1), ops.transpose(y * 2, (1, 0))[:, ::-1]], 1)
        flat = ops.reshape(joined + ops.cast(ops.iota(joined.shape, 1), "float32"), (-1,))
        return ops.tanh(flat[1::2] / 100)

    check(graph, normal(x=(rows, width), y=(width, rows)), device, launches=1)


@awkward_shapes
def test_gather_with_index_arithmetic(device, rows, width):
    def graph(ops, table, positions, ids):
        return ops.take(table * 2, ids * 2 - 5, 0) + ops.take(positions, rows - 1 - ops.iota((rows,)), 0)

    tensors = normal(table=(9, width), positions=(rows, width)) | {"ids": np.arange(2 * rows).reshape(2, rows) % 7}
    check(graph, tensors, device, launches=1)


@pytest.mark.parametrize("shape", [(1, 7, 1), (7, 5, 768), (8193, 2, 3)])
@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1, 2)])
@pytest.mark.parametrize("reducer", ["sum", "max"])
def test_reduction_between_elementwise_work(device, shape, axes, reducer):
    def graph(ops, x, y):
        return ops.sqrt(getattr(ops, reducer)(abs(x * y), axes) + 1)

    too_long_for_a_block = device != "cpu" and np.prod([shape[axis] for axis in axes]) > 8192
    check(graph, normal(x=shape, y=shape[1:]), device, launches=1 + too_long_for_a_block, tolerance=1e-4)


@awkward_shapes
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("reducer", ["argmax", "argmin"])
def test_position_of_an_extreme(device, rows, width, axis, reducer):
    def graph(ops, x):
        return getattr(ops, reducer)(ops.floor(x * 2), axis) * 2 + 1

    check(graph, normal(x=(rows, width)), device, launches=1)


ROW_PIPELINES = {
    "softmax": lambda ops, x, gain: softmax(ops, x * gain),
    "layer_norm": lambda ops, x, gain: layer_norm(ops, x) * gain + gain,
    "rms_norm": lambda ops, x, gain: rms_norm(ops, x) * gain,
    "four_reductions": lambda ops, x, gain: softmax(ops, layer_norm(ops, x) * gain),
}


@awkward_shapes
@pytest.mark.parametrize("name", ROW_PIPELINES)
def test_row_pipeline(device, rows, width, name):
    check(ROW_PIPELINES[name], normal(x=(rows, width), gain=(width,)), device, launches=1)


@pytest.mark.parametrize("name", ROW_PIPELINES)
def test_row_pipeline_of_symbolic_size(device, name):
    dims = {"x": ("batch", "rows", "width"), "gain": ("width",)}
    check(ROW_PIPELINES[name], normal(x=(2, 7, 45), gain=(45,)), device, launches=1, dims=dims)


@pytest.mark.parametrize("shape", [(1, 7, 1), (2, 7, 768), (3, 768, 7)])
def test_softmax_over_a_middle_axis(device, shape):
    check(lambda ops, x: softmax(ops, x, 1), normal(x=shape), device, launches=1)


@pytest.mark.parametrize(("shape", "groups"), [((1, 4, 1, 1), 2), ((2, 21, 7, 5), 3), ((1, 64, 16, 24), 8)])
def test_group_norm(device, shape, groups):
    def graph(ops, x, gain):
        return relu(ops, ops.reshape(layer_norm(ops, ops.reshape(x, (shape[0], groups, -1))), shape) * gain + gain)

    check(graph, normal(x=shape, gain=(shape[1], 1, 1)), device, launches=1)


def test_variance_survives_a_large_mean(device):
    check(layer_norm, {"x": normal(x=(3, 768))["x"] + 3000}, device, launches=1, tolerance=2e-3)


def test_softmax_of_extreme_rows(device):
    x = np.array([[1e4, -1e4, 0], [-np.inf, 0, -np.inf], [-np.inf] * 3, [np.nan, 0, 1], [np.inf, 0, 1]], np.float32)
    check(softmax, {"x": x}, device, launches=1)


@awkward_shapes
@pytest.mark.parametrize("norm", [layer_norm, rms_norm])
def test_residual_add_into_a_norm(device, rows, width, norm):
    def graph(ops, x, residual, gain):
        total = x + residual
        return ops.reshape(norm(ops, total) * gain, (2 * rows, width)), total

    check(graph, normal(x=(2, rows, width), residual=(2, rows, width), gain=(width,)), device, launches=1)


NEAR_MISSES = {
    "sum_read_along_the_other_axis": lambda ops, x: x - ops.sum(x, 1),
    "sum_read_from_the_next_row": lambda ops, x: x[1:] - ops.sum(x, 1, keepdims=True)[:-1],
    "rows_then_columns": lambda ops, x: softmax(ops, softmax(ops, x, 1) * 9, 0),
    "norm_plus_its_transpose": lambda ops, x: layer_norm(ops, x) + ops.transpose(layer_norm(ops, x), (1, 0)),
    "norm_read_backwards": lambda ops, x: layer_norm(ops, x) * layer_norm(ops, x)[::-1, ::-1],
    "total_of_row_maxima": lambda ops, x: x / ops.sum(ops.max(abs(x), 1)),
    "gather_at_the_argmax": lambda ops, x: ops.take(x, ops.argmax(x, 1), 0),
    "pad_after_exp": lambda ops, x: ops.sum(ops.pad(ops.exp(x), [(2, 1)]), 1),
    "exp_after_pad": lambda ops, x: ops.sum(ops.exp(ops.pad(x, [(2, 1)])), 1),
    "rows_cut_by_a_reshape": lambda ops, x: layer_norm(ops, ops.reshape(softmax(ops, x) * 9, (x.shape[0] // 2, -1))),
}


@pytest.mark.parametrize("size", [6, 66])
@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_of_a_row_pipeline(device, size, name):
    check(NEAR_MISSES[name], normal(x=(size, size)), device)


POOLING_WINDOWS = {
    "padded": ((2, 7, 9, 8), {"window": (3, 3), "strides": (2, 2), "padding": (1, 1)}),
    "ceil_mode": ((1, 3, 8, 7), {"window": (3, 2), "strides": (2, 2), "padding": (1, 0), "ceil_mode": True}),
    "dilated": ((1, 2, 8193), {"window": (3,), "dilations": (2,), "padding": ((2, 1),)}),
    "volume": ((1, 1, 4, 1, 7), {"window": (2, 1, 2), "strides": (2, 1, 1)}),
}


@pytest.mark.parametrize("kind", ["sum", "prod", "max", "min", "mean", "mean_with_padding"])
@pytest.mark.parametrize("name", POOLING_WINDOWS)
def test_pooling_between_elementwise_work(device, kind, name):
    shape, window = POOLING_WINDOWS[name]

    def graph(ops, x):
        # The shift makes an element differ from what the prologue would make of the padding.
        return ops.tanh(ops.pool(x * 0.5 - 1, kind, **window) * 0.2)

    check(graph, normal(x=shape), device, launches=1)


def depthwise(ops, x, w):
    return ops.conv(x, w, padding=(1, 1), groups=int(x.shape[1]))


AFTER_DEPTHWISE = {
    "activation": lambda ops, y, gain: silu(ops, y),
    "batch_norm": lambda ops, y, gain: silu(ops, (y - gain) / ops.sqrt(gain * gain + 1)),
    "layer_norm": lambda ops, y, gain: layer_norm(ops, y, 1) * gain,
}


def depthwise_tensors(shape):
    return normal(x=shape, w=(shape[1], 1, 3, 3), gain=(shape[1], 1, 1))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *((name, shape) for name in AFTER_DEPTHWISE for shape in [(1, 7, 1, 7), (2, 768, 5, 3)]),
        ("activation", (1, 4, 3, 2731)),
        ("batch_norm", (1, 4, 3, 2731)),
    ],
)
def test_depthwise_convolution_and_squeeze(device, name, shape):
    def graph(ops, x, w, gain):
        y = AFTER_DEPTHWISE[name](ops, depthwise(ops, x, w), gain)
        return y, ops.mean(y, (2, 3))

    check(graph, depthwise_tensors(shape), device, launches=2, constants=["w", "gain"])


NEAR_SQUEEZES = {
    "excited": lambda ops, y: y / (1 + ops.exp(-ops.mean(y, (2, 3), keepdims=True))),
    "over_channels": lambda ops, y: (y, ops.mean(y, 1)),
    "of_a_crop": lambda ops, y: (y, ops.mean(y[:, :, 1:, ::2], (2, 3))),
    "one_axis_at_a_time": lambda ops, y: (ops.sum(ops.sum(y, 3), 2), ops.max(ops.sum(y, 2), 2)),
}


@pytest.mark.parametrize("name", NEAR_SQUEEZES)
def test_near_miss_of_a_squeeze(device, name):
    def graph(ops, x, w, gain):
        return NEAR_SQUEEZES[name](ops, silu(ops, depthwise(ops, x, w) * gain))

    check(graph, depthwise_tensors((2, 12, 7, 7)), device, constants=["w", "gain"])


@pytest.mark.parametrize("axis", [0, 1])
def test_a_loss_stores_no_log_probabilities(device, axis):
    def loss(ops, logits, labels):
        shifted = logits - ops.max(logits, axis, keepdims=True)
        weights = ops.exp(shifted)
        total = ops.sum(weights, axis, keepdims=True)
        rest = ops.sum(ops.where(shifted < 0, weights, 0), axis, keepdims=True)
        return ops.take_along_axis(shifted - ops.log(total), labels, axis), rest

    labels = np.expand_dims(np.arange(700) * 11 % 1400 - 700, axis)
    tensors = normal(logits=(700, 700)) | {"labels": labels}
    check(loss, tensors, device)
    if device == "cpu":
        model = build(loss, tensors).compile()
        model.run(tensors)
        assert model.stats.arena_bytes < tensors["logits"].nbytes / 10
