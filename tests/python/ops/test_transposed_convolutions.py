"""Strided transposed convolutions multiply none of the zeros that their strides insert."""

import numpy as np
import pytest

import fusile
import numpy_ops
from graph_checks import assert_close, build, check, normal

# The input, the weights, and the options.
CASES = {
    "doubling": ((2, 32, 13, 9), (32, 24, 4, 4), {"strides": [2, 2], "padding": [1, 1]}),
    "odd window": ((1, 40, 9, 12), (40, 24, 3, 3), {"strides": [2, 2], "padding": [(1, 0), (1, 0)]}),
    "patches": ((1, 48, 5, 4), (48, 3, 16, 16), {"strides": [16, 16]}),
    "gaps": ((1, 64, 11, 9), (64, 40, 1, 2), {"strides": [2, 3]}),
    "one strided axis": ((1, 24, 20, 9), (24, 24, 5, 3), {"strides": [3, 1], "padding": [(4, 2), 1]}),
    "vocoder": ((1, 32, 50), (32, 17, 16), {"strides": [8], "padding": [4]}),
    "frames": ((1, 22, 300), (22, 1, 21), {"strides": [5]}),
    "cropped": ((1, 32, 90), (32, 17, 7), {"strides": [3], "padding": [(19, 23)]}),
    "dilated": ((1, 32, 60), (32, 24, 5), {"strides": [3], "dilations": [2], "padding": [(1, 4)]}),
    "dilated by a factor": ((1, 32, 60), (32, 24, 4), {"strides": [6], "dilations": [4]}),
    "dilated by the stride": ((1, 32, 160), (32, 24, 3), {"strides": [2], "dilations": [2], "padding": [3]}),
    "grouped": ((2, 36, 12, 11), (36, 7, 3, 4), {"strides": [2, 2], "groups": 3, "padding": [0, 1]}),
    "depthwise": ((1, 40, 21, 22), (40, 1, 4, 3), {"strides": [2, 2], "groups": 40, "padding": [1, 1]}),
    "few filters": ((2, 32, 19, 20), (32, 3, 7, 7), {"strides": [2, 2], "padding": [(3, 2), 3]}),
    "few filters in groups": ((1, 64, 300), (64, 2, 9), {"strides": [4], "groups": 2, "padding": [(0, 5)]}),
    "one pixel": ((5, 40, 1, 1), (40, 24, 8, 8), {}),
    "shorter than its window": ((3, 40, 2, 9), (40, 24, 11, 3), {"strides": [2, 1], "padding": [1, 0]}),
    "multiplier": ((1, 24, 31, 22), (24, 2, 3, 5), {"strides": [2, 3], "groups": 24}),
    "volume": ((1, 16, 4, 5, 6), (16, 9, 2, 3, 4), {"strides": [2, 2, 2], "padding": [0, 1, 1]}),
}


def transposed(options):
    return lambda ops, x, w: ops.conv_transpose(x, w, **options)


def flops_of(model, inputs):
    return sum(kernel.flops for kernel in model.explain(inputs).kernels)


@pytest.mark.parametrize("name", CASES)
def test_values_and_a_nan_that_stays_in_its_window(device, name):
    image, weights, options = CASES[name]
    tensors = normal(x=image, w=weights)
    tensors["x"][(0, 3, *(size // 2 for size in image[2:]))] = np.nan
    check(transposed(options), tensors, device, constants=("w",) if len(name) % 2 else ())


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "groups" not in case[2]])
def test_the_work_is_about_one_product_for_each_element_and_weight(name):
    image, weights, options = CASES[name]
    # With many channels, the arithmetic on indices hardly counts.
    tensors = normal(x=(image[0], 512, *image[2:]), w=(512, *weights[1:]))
    needed = 2 * tensors["x"].size * np.prod(weights[1:])
    model = build(transposed(options), tensors, ("w",)).compile()
    assert flops_of(model, {"x": tensors["x"]}) < 2 * needed


@pytest.mark.parametrize("name", ["doubling", "odd window", "few filters", "depthwise"])
def test_16_bits(device, name):
    image, weights, options = CASES[name]
    check(transposed(options), normal(np.float16, x=image, w=weights), device, tolerance=1e-3)


@pytest.mark.parametrize("filters", [1, 5])
def test_open_sizes(device, filters):
    graph = transposed({"strides": [2, 3], "padding": [(1, 0), (2, 2)]})
    tensors = normal(x=(1, 8, 7, 9), w=(8, filters, 3, 6))
    model = build(graph, tensors, ("w",), {"x": ("n", 8, "h", "w")}).compile(device=device)
    for shape in [(1, 8, 7, 9), (2, 8, 30, 5), (1, 8, 1, 1), (0, 8, 2, 2)]:
        x = normal(x=shape)["x"]
        expected = graph(numpy_ops, x, tensors["w"]) if x.size else np.zeros((0, filters, 4, 5))
        assert_close(model.run({"x": x})["0"], expected, 2e-5)


@pytest.mark.parametrize(("window", "stride", "side"), [(3, 2, 24), (1, 2, 41), (4, 4, 35), (7, 3, 20)])
def test_the_gradients_of_a_strided_convolution(device, window, stride, side):
    options = {"strides": [stride] * 2, "padding": [window // 2] * 2}
    tensors = normal(x=(2, 16, side, side), w=(256, 16, window, window))
    shape = numpy_ops.conv(*tensors.values(), **options).shape
    tensors |= normal(cotangent=shape)

    def graph(ops, x, w, cotangent):
        return ops.gradients([ops.conv(x, w, **options)], [cotangent], [x])

    model = build(graph, tensors).compile(device=device)
    full = numpy_ops.conv_transpose(tensors["cotangent"], tensors["w"], strides=options["strides"])
    inside = slice(window // 2, window // 2 + side)
    expected = numpy_ops.pad(full, [(0, stride)] * 2)[..., inside, inside]
    assert_close(model.run(tensors)["0"], expected, 2e-5)
    # On a GPU, each tile's index arithmetic counts too.
    assert device != "cpu" or flops_of(model, tensors) < 2 * 2 * np.prod(shape) * 16 * window**2


@pytest.mark.parametrize("name", ["odd window", "gaps", "dilated", "grouped", "few filters", "depthwise"])
def test_its_own_gradients_are_its_adjoints(device, name):
    image, weights, options = CASES[name]
    arrays = normal(x=image, w=weights)
    cotangent = normal(y=transposed(options)(numpy_ops, **arrays).shape)["y"]

    def loss(ops, x, w):
        return (ops.conv_transpose(x, w, **options) * cotangent).sum()

    x, w = (fusile.tensor(array, device=device) for array in arrays.values())
    gradients = fusile.grad(lambda x, w: loss(fusile, x, w), argnums=(0, 1))(x, w)
    for (which, array), gradient in zip(arrays.items(), gradients, strict=True):
        direction = normal(direction=array.shape)["direction"].astype(np.float64)
        terms = gradient.numpy() * direction
        expected = loss(numpy_ops, **{key: a.astype(np.float64) for key, a in arrays.items()} | {which: direction})
        assert abs(terms.sum() - expected) < 1e-4 * np.linalg.norm(terms)
