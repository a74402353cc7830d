"""How operands reach a product: through which view of TMA, from which copy, and in how many chunks of the depth."""

import numpy as np
import pytest

from cuda_checks import assert_same, check_on_gpu, needs_gpu, whole_numbers
from graph_checks import build

pytestmark = needs_gpu


def check_exactly(function, shapes, dtype="float16", constants=(), dims=None, **more):
    """Small whole numbers make every sum exact. Returns the kernels' sources."""
    tensors = {name: whole_numbers(shape, dtype, seed) for seed, (name, shape) in enumerate(shapes.items())} | more
    inputs = {name: array for name, array in tensors.items() if name not in constants}
    model = build(function, tensors, constants, dims).compile(device="cuda")
    expected = build(function, tensors, constants, dims).compile(device="reference").run(inputs)
    for name, found in model.run(inputs).items():
        assert_same(found, expected[name])
    return [kernel.source for kernel in model.explain(inputs, source=True).kernels]


def assert_by_tma(sources):
    if any("wgmma" in source for source in sources):
        assert not any(".copy<" in source or ".compute<" in source for source in sources)


def first_of(ops, x):
    """The channels of a channels-last tensor."""
    rank = len(x.shape)
    return ops.transpose(x, (0, rank - 1, *range(1, rank - 1)))


def last_of(ops, x):
    return ops.transpose(x, (0, *range(2, len(x.shape)), 1))


# The image, the window, and what else a convolution is given.
WINDOWS = {
    "same": ((3, 9, 11, 64), (3, 3), {"padding": [(1, 1), (1, 1)]}),
    "one_image": ((1, 13, 10, 128), (3, 3), {"padding": [(1, 1), (1, 1)]}),
    "strided": ((2, 12, 15, 64), (3, 3), {"padding": [(1, 1), (1, 1)], "strides": [2, 2]}),
    "padded_at_the_end": ((2, 12, 14, 64), (3, 2), {"padding": [(0, 1), (0, 3)], "strides": [2, 1]}),
    "dilated": ((2, 11, 9, 64), (3, 3), {"padding": [(2, 2), (3, 1)], "dilations": [2, 3]}),
    "subsampled": ((4, 13, 13, 64), (1, 1), {"strides": [2, 2]}),
    "line": ((2, 150, 64), (5,), {"padding": [(4, 0)], "strides": [3]}),
    "volume": ((2, 4, 5, 6, 64), (3, 3, 3), {"padding": [(1, 1)] * 3, "strides": [1, 1, 2]}),
    "groups": ((2, 8, 8, 128), (3, 3), {"padding": [(1, 1), (1, 1)], "groups": 2}),
}


def shapes_of(name, filters=64):
    image, window, how = WINDOWS[name]
    return {"x": image, "w": (filters, *window, image[-1] // how.get("groups", 1))}


def convolution(name):
    return lambda ops, x, w: last_of(ops, ops.conv(first_of(ops, x), first_of(ops, w), **WINDOWS[name][2]))


@pytest.mark.parametrize("name", WINDOWS)
def test_patches_come_by_im2col(name):
    assert_by_tma(check_exactly(convolution(name), shapes_of(name, 48)))


def test_patches_of_open_sizes():
    dims = {"x": ("images", "height", "width", 64)}
    assert_by_tma(check_exactly(convolution("same"), shapes_of("same"), constants=["w"], dims=dims))


@pytest.mark.parametrize("name", WINDOWS)
def test_gradients_of_convolutions(name):
    def gradients(ops, x, w):
        y = convolution(name)(ops, x, w)
        cotangent = ops.cast(ops.reshape(ops.iota((int(np.prod(y.shape)),)) % 5 - 2, y.shape), y.dtype)
        return ops.gradients([y], [cotangent], [x, w])

    check_exactly(gradients, shapes_of(name))


VIEWS = {
    "sliced_rows": (lambda ops, x, w: x[:, 1:] @ w, {"x": (5, 41, 128), "w": (128, 72)}),
    "swapped_rows": (lambda ops, x, w: ops.transpose(x, (1, 0, 2)) @ w, {"x": (5, 41, 128), "w": (128, 72)}),
    "joined_heads": (
        lambda ops, x, w: ops.reshape(ops.transpose(x, (1, 0, 2)), (100, 192)) @ w,
        {"x": (3, 100, 64), "w": (192, 72)},
    ),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_come_by_tma(name):
    assert_by_tma(check_exactly(*VIEWS[name]))


def test_channels_first_operands_are_copied():
    shapes = {"x": (2, 512, 10, 10), "w": (32, 512, 3, 3)}
    sources = check_exactly(lambda ops, x, w: ops.conv(x, w, padding=[(1, 1), (1, 1)]), shapes)
    assert_by_tma(sources)


@pytest.mark.parametrize("channels", [4, 6, 21])
def test_narrow_groups_come_in_vectors(channels):
    def layer(ops, x, w):
        return ops.conv(first_of(ops, x), w, padding=[(2, 2), (2, 2)], groups=2)

    sources = check_exactly(layer, {"x": (2, 16, 16, 2 * channels), "w": (16, channels, 5, 5)}, constants=["w"])
    assert not any(".compute<" in source for source in sources)


def test_filters_of_phases_are_copied():
    def layer(ops, x, w):
        return ops.conv_transpose(first_of(ops, x), w, strides=[2, 2], padding=[(1, 1), (1, 1)])

    sources = check_exactly(layer, {"x": (1, 6, 6, 512), "w": (512, 16, 4, 4)})
    assert not any(".compute<" in source for source in sources)


def test_unaligned_operands_are_copied():
    assert_by_tma(check_exactly(lambda ops, x, w: x @ w, {"x": (260, 2001), "w": (2001, 259)}))


def test_a_batch_that_lies_innermost_is_copied():
    def product(ops, x, y):
        return ops.transpose(x * 2, (2, 0, 1)) @ y

    sources = check_exactly(product, {"x": (64, 256, 32), "y": (32, 256, 64)}, "float32")
    assert len(sources) == 2


@pytest.mark.parametrize("columns", [97, 130])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_unaligned_results(columns, dtype):
    def layer(ops, x, w, bias, other):
        return ops.cast(x @ w + bias + other, dtype)

    shapes = {"x": (4300, 64), "w": (64, columns), "bias": (columns,), "other": (4300, columns)}
    check_exactly(layer, shapes, constants=["w"])


@pytest.mark.parametrize("depth", [202, 204])
def test_half_aligned_operands_come_by_narrow_copies(depth):
    sources = check_exactly(lambda ops, x, w: x @ w, {"x": (100, depth), "w": (depth, 44)})
    assert not any(".compute<" in source for source in sources)


def test_gathered_rows_of_many_steps():
    ids = np.arange(300) * 7 % 200
    check_exactly(lambda ops, x, w, ids: ops.take(x, ids, 0) @ w, {"x": (200, 320), "w": (320, 40)}, ids=ids)


DEEP = {
    "along_the_depth": (lambda ops, x, y: x @ ops.transpose(y, (1, 0)), {"x": (24, 30000), "y": (16, 30000)}),
    "across_the_depth": (lambda ops, x, y: ops.transpose(x, (1, 0)) @ y, {"x": (30011, 24), "y": (30011, 16)}),
    "two_axes": (lambda ops, x, y: ops.einsum("abi,abj->ij", x, y), {"x": (101, 301, 24), "y": (101, 301, 16)}),
    "batch": (lambda ops, x, y: ops.einsum("kbi,bkj->bij", x, y), {"x": (30000, 2, 8), "y": (2, 30000, 16)}),
    "channels": (
        lambda ops, x, y: ops.conv(first_of(ops, x), first_of(ops, y), padding=[(1, 1), (1, 1)]),
        {"x": (1, 5, 5, 4096), "y": (16, 3, 3, 4096)},
    ),
}


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", DEEP)
def test_deep_products_are_split(name, dtype):
    sources = check_exactly(*DEEP[name], dtype)
    assert len(sources) == 2
    assert_by_tma(sources)


@pytest.mark.parametrize("channels", [3, 64])
def test_weight_gradients_are_split_over_images(channels):
    def gradient(ops, x, w, cotangent):
        y = ops.conv(first_of(ops, x), w, padding=[(1, 1), (1, 1)])
        return ops.gradients([y], [first_of(ops, cotangent)], [w])

    shapes = {"x": (32, 32, 32, channels), "w": (8, channels, 3, 3), "cotangent": (32, 32, 32, 8)}
    sources = check_exactly(gradient, shapes)
    assert "fusile_reduce" in sources[-1]
    assert not any(".compute<" in source for source in sources)


def test_a_split_product_gives_the_same_bits_each_time():
    random = np.random.default_rng(0)
    tensors = {name: random.standard_normal((40000, 16)).astype("float16") for name in "xy"}
    check_on_gpu(lambda ops, x, y: ops.transpose(x, (1, 0)) @ y, tensors)
