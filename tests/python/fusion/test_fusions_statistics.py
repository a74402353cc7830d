"""The statistics of a norm, taken in the epilogue of the product or convolution before it."""

import numpy as np
import pytest

from graph_checks import build, check, normal
from layers import layer_norm, relu, rms_norm

IMAGE_AXES = (0, 2, 3)


def moments(ops, x, axes):
    mean = ops.mean(x, axes, keepdims=True)
    return mean, ops.mean((x - mean) * (x - mean), axes, keepdims=True)


def kernels_of(graph, tensors, device, constants=("w",), **options):
    inputs = {name: array for name, array in tensors.items() if name not in constants}
    return build(graph, tensors, constants, **options).compile(device=device).explain(inputs).kernels


def assert_read_at_most(times, elements, graph, tensors, device):
    """Of a product's result with so many elements: how often later kernels read it. A CPU has no such tiles."""
    if device not in ("cpu", "reference"):
        later = kernels_of(graph, tensors, device)[1:]
        assert sum(kernel.bytes for kernel in later) < (times + 0.5) * elements * tensors["x"].itemsize


@pytest.mark.parametrize(
    ("rows", "depth", "width"), [(1, 7, 768), (7, 768, 7), (70, 33, 768), (33, 7, 8193), (17, 40, 96)]
)
@pytest.mark.parametrize("norm", [layer_norm, rms_norm])
def test_product_then_norm(device, norm, rows, depth, width):
    def graph(ops, x, w, residual):
        return norm(ops, x @ w + residual)

    tensors = normal(x=(rows, depth), w=(depth, width), residual=(rows, width))
    check(graph, tensors, device, launches=2, constants=["w"])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("rows", "depth", "width"), [(70, 40, 768), (257, 7, 96)])
def test_statistics_of_rows(device, dtype, rows, depth, width):
    def graph(ops, x, w, bias):
        y = x @ w + bias
        return y, *moments(ops, ops.cast(y, "float32"), 1)

    tensors = normal(dtype, x=(rows, depth), w=(depth, width), bias=(width,))
    check(graph, tensors, device, launches=2, constants=["w"], tolerance=2e-5 if dtype == np.float32 else 2e-3)
    assert_read_at_most(0, rows * width, graph, tensors, device)


def test_sums_of_squares_store_no_product(device):
    def graph(ops, x, w):
        y = relu(ops, x @ w)
        return ops.mean(y * y, 1)

    tensors = normal(x=(65, 33), w=(33, 768))
    check(graph, tensors, device, launches=2, constants=["w"], dims={"x": ("rows", 33)})
    assert_read_at_most(0, 65 * 768, graph, tensors, device)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("images", "side", "channels"), [(2, 8, 33), (8, 6, 24), (1, 16, 72)])
def test_statistics_of_channels(device, dtype, images, side, channels):
    def graph(ops, x, w):
        return moments(ops, ops.cast(ops.conv(x, w, padding=[1, 1]), "float32"), IMAGE_AXES)

    tensors = normal(dtype, x=(images, 8, side, side), w=(channels, 8, 3, 3))
    check(graph, tensors, device, launches=2, constants=["w"], tolerance=2e-5 if dtype == np.float32 else 2e-3)
    assert_read_at_most(0, images * side * side * channels, graph, tensors, device)


def batch_norm(ops, y):
    return layer_norm(ops, y, IMAGE_AXES)


def group_norm(ops, y):
    return ops.reshape(layer_norm(ops, ops.reshape(y, (y.shape[0], 4, -1, *y.shape[2:])), (2, 3, 4)), y.shape)


@pytest.mark.parametrize("norm", [batch_norm, group_norm])
def test_large_images_are_read_only_to_be_normalized(device, norm):
    def graph(ops, x, w):
        return relu(ops, norm(ops, ops.conv(x, w)))

    tensors = normal(x=(2, 4, 48, 48), w=(16, 4, 1, 1))
    check(graph, tensors, device, launches=3 if device != "cpu" else None, constants=["w"])
    # It is read once, and the result is written.
    assert_read_at_most(2, 2 * 16 * 48 * 48, graph, tensors, device)


def test_variance_keeps_its_digits_beside_a_large_mean(device):
    def graph(ops, x, w):
        return moments(ops, x @ w + 1000.0, 0)[1]

    check(graph, normal(x=(256, 16), w=(16, 24)), device, launches=2, constants=["w"], tolerance=1e-4)


NEAR_MISSES = {
    "no_whole_chunks": ((7 * 9, 24), lambda ops, y: moments(ops, y, 0)),
    "both_sides": ((64, 96), lambda ops, y: moments(ops, y, (0, 1))),
    "rows_and_columns": ((128, 128), lambda ops, y: (*moments(ops, y, 0), *moments(ops, y, 1))),
    "another_centre": ((128, 24), lambda ops, y: ops.sum((d := y - ops.sum(y, 0, keepdims=True) * 0.25) * d, 0)),
    "the_mean_of_another": ((128, 24), lambda ops, y: ops.sum((d := y - ops.mean(y * 2, 0, keepdims=True)) * d, 0)),
    "shifted_chunks": ((129, 24), lambda ops, y: moments(ops, y[1:], 0)),
    "heads": ((33, 128), lambda ops, y: rms_norm(ops, ops.reshape(y, (33, 2, 64)))),
    "extremes_of_chunks": ((128, 24), lambda ops, y: (ops.max(c := ops.reshape(y, (4, 32, 24)), 1), ops.argmin(c, 1))),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(device, name):
    (rows, width), rest = NEAR_MISSES[name]
    check(lambda ops, x, w: rest(ops, x @ w), normal(x=(rows, 16), w=(16, width)), device, constants=["w"])
