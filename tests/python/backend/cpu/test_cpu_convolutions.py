"""Winograd's algorithm on the CPU, and the layers around it."""

import numpy as np
import pytest

import numpy_ops
from graph_checks import assert_close, build, check, normal

WEIGHTS = ("w", "w2")


def algorithms(graph, tensors, constants=WEIGHTS, dims=None):
    """Checks the values. Returns the side of the squares for each convolution, or 0 for the direct algorithm."""
    check(graph, tensors, "cpu", constants=constants, dims=dims)
    inputs = {name: x for name, x in tensors.items() if name not in constants}
    report = build(graph, tensors, constants, dims).compile(threads=2).explain(inputs, source=True)
    products = [line for kernel in report.kernels for line in kernel.source.splitlines() if "= contract" in line]
    return [int(line.partition("squares of ")[2][:1] or 0) for line in products]


def block(ops, x, w, w2):
    return x + ops.conv(ops.maximum(ops.conv(x, w, padding=[1, 1]), 0), w2, padding=[1, 1])


@pytest.mark.parametrize("shape", [(1, 64, 56, 56), (3, 48, 13, 22), (2, 128, 31, 11), (1, 64, 3, 301), (5, 96, 8, 7)])
def test_images_that_end_within_a_square(shape):
    tensors = normal(x=shape, w=(80, shape[1], 3, 3), w2=(shape[1], 80, 3, 3))
    assert all(algorithms(block, tensors))


def test_few_pixels_for_many_weights_take_smaller_squares_or_none():
    def sides(side):
        tensors = normal(x=(1, 256, side, side), w=(256, 256, 3, 3), w2=(256, 256, 3, 3))
        return algorithms(block, tensors)[0]

    assert [sides(side) for side in (3, 10, 32)] == [0, 2, 4]


@pytest.mark.parametrize("padding", [[0, 0], [1, 0], [0, 1], [2, 2], [(0, 1), (3, 0)]], ids=str)
@pytest.mark.parametrize("filters", [33, 100])
def test_any_padding_and_any_number_of_filters(padding, filters):
    def graph(ops, x, w):
        return ops.conv(ops.tanh(x), w, padding=padding)

    assert all(algorithms(graph, normal(x=(2, 64, 27, 30), w=(filters, 64, 3, 3))))


def test_open_sizes():
    tensors = normal(x=(2, 64, 24, 24), w=(64, 64, 3, 3), w2=(64, 64, 3, 3))
    dims = {"x": ("batch", 64, "height", "width")}
    assert all(algorithms(block, tensors, dims=dims))
    model = build(block, tensors, WEIGHTS, dims).compile()
    for shape in [(2, 64, 24, 24), (1, 64, 5, 41), (3, 64, 18, 7), (1, 64, 1, 1)]:
        x = normal(x=shape)["x"]
        assert_close(model.run({"x": x})["0"], block(numpy_ops, **tensors | {"x": x}), 2e-5)


VIEWS = {
    "cropped": lambda ops, y: y[:, :, 1:-2, 3:],
    "top": lambda ops, y: y[:, :, :9],
    "subsampled": lambda ops, y: y[:, :, ::2, ::2],
    "mirrored": lambda ops, y: y[:, :, :, ::-1],
    "transposed": lambda ops, y: ops.transpose(y, (0, 3, 2, 1)),
    "pixel_shuffle": lambda ops, y: ops.transpose(ops.reshape(y, (-1, 16, 2, 2, 20, 20)), (0, 1, 4, 2, 5, 3)),
    "windows": lambda ops, y: ops.transpose(ops.reshape(y, (-1, 64, 4, 5, 4, 5)), (0, 2, 4, 3, 5, 1)),
    "gated": lambda ops, y: y[:, :32] * ops.tanh(y[:, 32:]),
    "twice": lambda ops, y: (y, ops.mean(y, (2, 3))),
}


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("view", VIEWS)
def test_results_read_in_another_order(view, batch):
    def graph(ops, x, w):
        return VIEWS[view](ops, ops.conv(x, w, padding=[1, 1]))

    check(graph, normal(x=(batch, 64, 20, 20), w=(64, 64, 3, 3)), "cpu", constants=WEIGHTS)


@pytest.mark.parametrize("options", [{"strides": [2, 1]}, {"dilations": [1, 2]}, {"groups": 2}], ids=str)
def test_other_convolutions_stay_direct(options):
    tensors = normal(x=(1, 64, 30, 30), w=(64, 64 // options.get("groups", 1), 3, 3))
    assert algorithms(lambda ops, x, w: ops.conv(x, w, **options), tensors) == [0]


def test_weights_given_at_run_time_stay_direct():
    tensors = normal(x=(1, 64, 30, 30), w=(64, 64, 3, 3))
    assert algorithms(lambda ops, x, w: ops.conv(x, w), tensors, constants=()) == [0]


def test_the_error_stays_near_that_of_the_direct_algorithm():
    tensors = normal(x=(1, 128, 32, 32), w=(128, 128, 3, 3))
    found = build(lambda ops, x, w: ops.conv(x, w), tensors, WEIGHTS).compile().run({"x": tensors["x"]})["0"]
    exact = numpy_ops.conv(tensors["x"].astype(np.float64), tensors["w"].astype(np.float64))
    assert np.linalg.norm(found - exact) / np.linalg.norm(exact) < 2e-6


def convolved(x, w):
    """By a kernel that has Winograd's algorithm, and in float64."""
    model = build(lambda ops, x, w: ops.conv(x, w, padding=[1, 1]), {"x": x, "w": w}, WEIGHTS).compile(threads=2)
    assert any("Winograd" in note for note in model.explain({"x": x}).notes)
    with np.errstate(all="ignore"):
        return model.run({"x": x})["0"], numpy_ops.conv(x.astype(np.float64), w.astype(np.float64), padding=[1, 1])


def assert_each_pixel_is_right(found, exact):
    """Relative to its own channels, whatever its neighbours hold."""
    np.testing.assert_array_equal(np.isfinite(found), np.isfinite(exact))
    found, exact = (np.where(np.isfinite(exact), y, 0) for y in (found, exact))
    assert (np.linalg.norm(found - exact, axis=1) <= 2e-5 * np.linalg.norm(exact, axis=1)).all()


# For squares of 4 and of 2.
either_side = pytest.mark.parametrize(("channels", "side"), [(64, 31), (256, 10)])


@either_side
@pytest.mark.parametrize("outlier", [np.nan, np.inf, 30, 1e3, 1e9, 1e36])
def test_an_outlier_stays_in_its_windows(channels, side, outlier):
    x, w = normal(x=(1, channels, side, side), w=(channels, channels, 3, 3)).values()
    x[0, 5, 6, 1] = x[0, :, 0, 8] = x[0, 7, side - 1] = outlier
    assert_each_pixel_is_right(*convolved(x, w))


@either_side
@pytest.mark.parametrize("scale", [0, 1e-3, 1e-30])
@pytest.mark.parametrize("unit", [1, 1e-25])
def test_a_faint_region_keeps_its_digits_and_its_zeros(channels, side, scale, unit):
    x, w = normal(x=(1, channels, side, side), w=(channels, channels, 3, 3)).values()
    x[:, :, 2:5, 3:9] *= scale
    x[:, :, :, :3] *= unit
    x[:, :, :, 9:] *= unit
    assert_each_pixel_is_right(*convolved(x, w))


@either_side
@pytest.mark.parametrize(("largest_x", "largest_w"), [(1, 100), (255, 3), (5000, 1), (40, 40)])
def test_whole_numbers_stay_whole_beside_a_fraction(channels, side, largest_x, largest_w):
    random = np.random.default_rng(0)
    x = random.integers(0, largest_x, (1, channels, side, side), endpoint=True).astype(np.float32)
    w = random.integers(1, largest_w, (channels, channels, 3, 3), endpoint=True) * random.choice(
        [-1, 1], (channels, 3, 3)
    )
    x[0, 0, 5, 5] = 0.1
    found, exact = convolved(x, w.astype(np.float32))
    found[:, :, 4:7, 4:7] = exact[:, :, 4:7, 4:7] = 0
    np.testing.assert_array_equal(found, exact)


def test_a_filter_that_is_blind_to_a_channel_takes_nothing_from_it():
    x, w = normal(x=(1, 64, 30, 30), w=(64, 64, 3, 3)).values()
    w[20, 1:] = w[40] = w[50] = 0
    w[40, 3, 0, 2] = 1
    x[0, 0, 10:20] = 0
    found, exact = convolved(x, w)
    assert not found[0, 20, 11:19].any()
    np.testing.assert_array_equal(found[0, [40, 50]], exact[0, [40, 50]])
    assert_each_pixel_is_right(found, exact)


@pytest.mark.parametrize("outlier", [1e9, np.inf])
def test_an_outlier_among_the_weights_stays_at_its_tap(outlier):
    x, w = normal(x=(1, 64, 30, 30), w=(64, 64, 3, 3)).values()
    x[0, 9, ::2] *= outlier == np.inf
    w[33, 9, 1, 1] = outlier
    assert_each_pixel_is_right(*convolved(x, w))


@pytest.mark.parametrize(("channels", "groups"), [(128, 32), (80, 8), (64, 1), (24, 24)])
def test_group_norm_of_a_channels_last_image(channels, groups):
    def graph(ops, x, w):
        y = ops.reshape(ops.conv(x, w) + 50, (2, groups, channels // groups, 37, 40))
        centred = y - ops.mean(y, (2, 3, 4), keepdims=True)
        return centred / ops.sqrt(ops.mean(centred * centred, (2, 3, 4), keepdims=True) + 1e-5)

    # A float32 mean near 50 is off by up to 1e-4.
    check(graph, normal(x=(2, 8, 37, 40), w=(channels, 8, 1, 1)), "cpu", constants=WEIGHTS, tolerance=5e-5)


@pytest.mark.parametrize(("window", "stride"), [(3, 1), (3, 2), (5, 1), (7, 1), (9, 1)])
@pytest.mark.parametrize("channels", [12, 96, 600, 4200])
def test_a_depthwise_window_between_pointwise_layers(channels, window, stride):
    def graph(ops, x, w, w_depthwise, w2):
        steps = {"strides": [stride] * 2, "padding": [window // 2] * 2}
        wide = ops.conv(ops.tanh(ops.conv(x, w)), w_depthwise, groups=channels, **steps)
        return ops.conv(ops.maximum(wide, 0), w2)

    shapes = {"w": (channels, 8, 1, 1), "w_depthwise": (channels, 1, window, window), "w2": (32, channels, 1, 1)}
    tensors = normal(x=(1, 8, 11, 10), **shapes)
    tensors["x"][0, 0, 0, 9] = np.nan
    check(graph, tensors, "cpu", constants=tuple(shapes))
