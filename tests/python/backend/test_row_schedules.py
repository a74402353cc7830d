"""The schedules that the GPUs share for rows, at the sizes that select each of them."""

import re

import numpy as np
import pytest

import fusile
from graph_checks import build, check, normal
from layers import layer_norm, softmax


@pytest.fixture
def any_gpu(device):
    if device == "cpu":
        pytest.skip("the CPU has schedules of its own")
    return device


def sources(function, tensors, device, dims=None):
    report = build(function, tensors, dims=dims).compile(device=device).explain(tensors, source=True)
    return "\n".join(kernel.source for kernel in report.kernels)


def few_values(shape, dtype):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "dtype", "dims", "method"),
    [
        ((301, 7), "float32", None, "by counting"),
        ((41, 50), "int64", ("rows", 50), "by counting"),
        ((2, 1001), "float32", None, "by counting"),
        ((900, 255), "float32", None, "by merging"),
        ((900, 255), "int64", ("rows", "length"), "by merging"),
        ((140, 1000), "float32", None, "by merging"),
    ],
)
def test_both_sorts_are_stable(any_gpu, shape, dtype, dims, method):
    def graph(ops, x):
        return ops.argsort(x, 1)

    tensors, dims = {"x": few_values(shape, dtype)}, dims and {"x": dims}
    check(graph, tensors, any_gpu, launches=1, dims=dims)
    assert method in sources(graph, tensors, any_gpu, dims)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(("shape", "threads"), [((301, 7), 1), ((11, 301), 32), ((2, 5001), 256)])
def test_scans_by_teams_of_each_size(any_gpu, shape, threads, dtype):
    def graph(ops, x):
        return ops.cumsum(x, 1)

    tensors = {"x": few_values(shape, dtype)}
    check(graph, tensors, any_gpu, launches=1)
    assert f"with {threads} threads to a row" in sources(graph, tensors, any_gpu)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_running_extremes(device, dtype):
    x = np.random.default_rng(0).normal(size=(11, 301)) * 1000
    if dtype == "float32":
        x[3, 200] = np.nan
    g = fusile.GraphBuilder()
    given = g.input("x", dtype, x.shape)
    g.output("y", fusile.ops.cummax(given, 1) + fusile.ops.cummin(given, 0))
    x = x.astype(dtype)
    expected = np.maximum.accumulate(x, 1) + np.minimum.accumulate(x, 0)
    np.testing.assert_array_equal(g.compile(device=device).run({"x": x})["y"], expected)


def log_sum_exp(ops, x, v):
    row_max = ops.max(x, -1, keepdims=True)
    shift = ops.where(abs(row_max) < np.inf, row_max, 0)
    return ops.log(ops.sum(ops.exp(x - shift), -1, keepdims=True)) + shift


STREAMED = {"log_sum_exp": log_sum_exp, "weighted_mean": lambda ops, x, v: ops.sum(softmax(ops, x) * v, -1)}


@pytest.mark.parametrize("name", STREAMED)
def test_sums_follow_a_running_max_in_one_pass(any_gpu, name):
    tensors, dims = normal(x=(6, 1501), v=(1501,)), {"x": ("rows", "length"), "v": ("length",)}
    x = tensors["x"]
    x[1] = -np.inf
    x[2, :-3] = -np.inf
    x[3, 777] = np.inf
    x[4, 5] = np.nan
    x[5] = np.linspace(-300, 300, x.shape[1])
    check(STREAMED[name], tensors, any_gpu, launches=1, dims=dims)
    assert len(re.findall(r"for \([^;]* step\w*(?:: i32)? =", sources(STREAMED[name], tensors, any_gpu, dims))) == 1


def test_threads_share_both_axes_of_a_sum_of_sums(any_gpu):
    def graph(ops, x):
        return ops.sum(ops.sum(x, 1), 0)

    tensors = normal(x=(3, 50, 8))
    check(graph, tensors, any_gpu, launches=1)
    assert int(re.search(r"to a team of (\d+)", sources(graph, tensors, any_gpu))[1]) > 4


def test_a_loop_within_a_row_takes_vectors(any_gpu):
    def graph(ops, x):
        return layer_norm(ops, ops.max(x, 1))

    tensors = normal(x=(300, 3, 64))
    check(graph, tensors, any_gpu, launches=1)
    assert re.search(r"max\d+_lanes", sources(graph, tensors, any_gpu))


def test_a_map_follows_memory_through_small_groups_of_channels(any_gpu):
    def graph(ops, x, scale):
        return ops.reshape(x, (500, 32, 4)) * scale

    tensors = normal(x=(500, 128), scale=(32, 1))
    check(graph, tensors, any_gpu, launches=1)
    assert "4 to a thread" in sources(graph, tensors, any_gpu)


def test_a_lone_thread_takes_its_window_line_by_line(any_gpu):
    def graph(ops, x):
        return ops.pool(x, "sum", (4, 5), dilations=(9, 1), padding=(1, 2))

    tensors = normal(x=(1, 1, 396, 373))
    check(graph, tensors, any_gpu, launches=1)
    assert re.search(r"line(: i32)? = 0; line < 4;", sources(graph, tensors, any_gpu))


def test_a_sum_within_a_norm_is_kept_for_the_variance(any_gpu):
    """As when a group norm takes in the partial sums of a split convolution."""

    def graph(ops, x):
        return layer_norm(ops, ops.sum(x, 2), (1, 3))

    tensors = normal(x=(8, 64, 3, 32, 40))
    check(graph, tensors, any_gpu)
    if any_gpu == "cuda":
        assert len(re.findall(r"&?b0\[", sources(graph, tensors, any_gpu))) <= 2


def test_a_16_bit_scan_is_one_launch_that_sums_in_float32(any_gpu):
    model = build(lambda ops, x: ops.cumsum(x, 1), tensors := {"x": np.ones((5, 3000), np.float16)})
    compiled = model.compile(device=any_gpu)
    assert len(compiled.explain(tensors).kernels) == 1
    np.testing.assert_array_equal(compiled.run(tensors)["0"][4], np.arange(1, 3001).astype(np.float16))


@pytest.mark.parametrize(("inputs", "outputs", "stride"), [(4, 4, 1), (8, 8, 2), (3, 6, 1)])
def test_narrow_groups_are_sliding_windows(any_gpu, inputs, outputs, stride):
    def graph(ops, x, w):
        image = ops.transpose(x, (0, 3, 1, 2))
        return ops.transpose(ops.conv(image, w, strides=[stride] * 2, padding=[(1, 1)] * 2, groups=16), (0, 2, 3, 1))

    tensors = normal(np.float16, x=(8, 57, 57, 16 * inputs), w=(16 * outputs, inputs, 3, 3))
    check(graph, tensors, any_gpu, tolerance=2e-3)
    assert "Sliding windows" in sources(graph, tensors, any_gpu)


TRANSPOSITIONS = {
    "short_axis_innermost": ((8, 70, 48), lambda ops, x: ops.transpose(x, (2, 1, 0))),
    "pairs_innermost": ((2, 3, 41, 33), lambda ops, x: ops.transpose(x, (3, 1, 2, 0))),
    "upsampled": ((50, 24, 1), lambda ops, x: ops.broadcast_to(ops.transpose(x, (1, 0, 2)), (24, 50, 2))),
    "interleaved": ((50, 3, 24), lambda ops, x: ops.transpose(ops.reshape(x[:, :2], (100, 24))[1:], (1, 0))),
    "gathered": ((9, 40), lambda ops, x: ops.take(ops.transpose(x, (1, 0)), ops.cast(x[0] > 0, "int64") * 7, 1)),
}


@pytest.mark.parametrize("name", TRANSPOSITIONS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_map_transposes_whatever_axes_its_stores_run_along(any_gpu, name, dtype):
    shape, function = TRANSPOSITIONS[name]
    tensors = normal(dtype, x=shape)
    report = build(function, tensors).compile(device=any_gpu).explain(tensors, source=True)
    assert "A transposing map" in report.kernels[-1].source
    check(function, tensors, any_gpu, tolerance=0)


def test_a_thread_takes_several_elements_of_a_very_short_row(any_gpu):
    tensors = normal(x=(70001, 7))
    check(softmax, tensors, any_gpu, launches=1)
    assert "to a team of 4." in sources(softmax, tensors, any_gpu)


def test_threads_take_single_columns_where_lines_are_odd(any_gpu):
    def graph(ops, x):
        return ops.sum(x, 1)

    tensors = normal(x=(8, 100, 361))
    check(graph, tensors, any_gpu, launches=1)
    assert "rows, 1 to a team" in sources(graph, tensors, any_gpu)
