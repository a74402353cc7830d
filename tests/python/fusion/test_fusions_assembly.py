"""Work that ends in a concatenation, resizing, and losses: the values, and that each graph takes one launch."""

import numpy as np
import pytest

from graph_checks import check, normal
from layers import gelu, relu, softmax
from onnx_models import around, assert_same, floats, load, run_onnxruntime

awkward_shapes = pytest.mark.parametrize(("rows", "width"), [(7, 1), (1, 7), (7, 768), (3, 8193)])


def long_rows(device, width):
    """A GPU may take a second launch for them."""
    return device != "cpu" and width > 8192


def resize(source, result, scales, mode):
    return f'{result} = Resize<mode = "{mode}">({source}, , {scales})'


RESIZES = {
    "nearest": resize("x", "r", "double", "nearest"),
    "linear": resize("x", "r", "odd", "linear"),
    "nearest_twice": resize("x", "h", "odd", "nearest") + resize("h", "r", "double", "nearest"),
    "linear_then_nearest": resize("x", "h", "odd", "linear") + resize("h", "r", "double", "nearest"),
    "nearest_then_linear": resize("x", "h", "double", "nearest") + resize("h", "r", "odd", "linear"),
}


def check_resize(device, nodes, shape, launches):
    feeds = normal(x=shape)
    model = around(nodes, feeds, {"double": floats(1, 1, 2, 2), "odd": floats(1, 1, 1.5, 1.25)})
    loaded = load(model, device)
    assert_same(loaded.run(feeds), run_onnxruntime(model, feeds))
    assert len(loaded.explain(feeds).kernels) <= launches


@pytest.mark.parametrize("shape", [(1, 1, 2, 4), (2, 7, 8, 12), (1, 3, 2, 768)])
@pytest.mark.parametrize("name", RESIZES)
def test_resize_into_elementwise_work(device, name, shape):
    check_resize(device, RESIZES[name] + " t = Tanh(r) y = Mul(t, r)", shape, 1)


@pytest.mark.parametrize("rest", ["y0 = Tanh(r) y1 = Neg(h)", "y0 = Identity(h) y1 = Softmax(r)"])
def test_near_miss_of_a_resize(device, rest):
    check_resize(device, RESIZES["linear_then_nearest"] + rest, (2, 7, 8, 12), 3)


@awkward_shapes
@pytest.mark.parametrize("alike", [True, False])
def test_slices_of_a_batch_with_a_chain_each(device, rows, width, alike):
    def graph(ops, x, gain):
        chains = [gelu, gelu, gelu] if alike else [gelu, relu, lambda ops, x: ops.exp(-abs(x))]
        parts = [x[:1], x[1:4], x[4:]]
        return ops.concat([chain(ops, part * gain) for chain, part in zip(chains, parts, strict=True)], 0)

    check(graph, normal(x=(6, rows, width), gain=(width,)), device, launches=1)


@awkward_shapes
@pytest.mark.parametrize("count", [2, 8])
def test_sibling_reductions_into_a_concatenation(device, rows, width, count):
    def graph(ops, x):
        reducers = [ops.sum, ops.max, ops.min, ops.mean]
        return ops.concat([reducers[n % 4](x if n < 4 else x * x, -1, keepdims=True) for n in range(count)], -1)

    check(graph, normal(x=(rows, width)), device, launches=1 + long_rows(device, width), tolerance=1e-4)


def log_softmax(ops, x):
    shifted = x - ops.max(x, -1, keepdims=True)
    return shifted - ops.log(ops.sum(ops.exp(shifted), -1, keepdims=True))


def one_hot(ops, labels, width):
    return ops.cast(ops.iota((1, width), 1) == labels, "float32")


LOSSES = {
    "hard": lambda ops, x, labels, soft: -ops.take_along_axis(log_softmax(ops, x), labels, 1),
    "soft": lambda ops, x, labels, soft: -ops.sum(soft * log_softmax(ops, x), -1),
    "hard_gradient": lambda ops, x, labels, soft: (softmax(ops, x) - one_hot(ops, labels, x.shape[1])) / x.shape[0],
    "soft_gradient": lambda ops, x, labels, soft: softmax(ops, x) * ops.sum(soft, -1, keepdims=True) - soft,
}


def loss_tensors(rows, width):
    tensors = normal(x=(rows, width), soft=(rows, width))
    return tensors | {"soft": abs(tensors["soft"]) / width, "labels": np.arange(rows)[:, None] * 5 % width}


@awkward_shapes
@pytest.mark.parametrize("name", LOSSES)
def test_cross_entropy(device, rows, width, name):
    check(LOSSES[name], loss_tensors(rows, width), device, launches=1 + long_rows(device, width))


NEAR_MISSES = {
    "overlapping_slices": lambda ops, x, **_: ops.concat([gelu(ops, x[:5]), relu(ops, x[2:])], 0),
    "slices_swapped": lambda ops, x, **_: ops.concat([ops.exp(x[3:]), -x[:3]], 0) + x,
    "slice_is_an_output": lambda ops, x, **_: (ops.concat([ops.exp(x[:3]), -x[3:]], 0), ops.exp(x[:3])),
    "joined_on_another_axis": lambda ops, x, **_: ops.concat([ops.exp(x[:3]), -x[3:6]], 1),
    "reductions_over_two_axes": lambda ops, x, **_: ops.concat([ops.sum(x, 0), ops.max(x, 1)], 0),
    "reduction_of_its_sibling": lambda ops, x, **_: ops.concat(
        [ops.sum(x, 1), ops.max(x - ops.sum(x, 1, keepdims=True), 1)], 0
    ),
    "labels_along_the_rows": lambda ops, x, labels, **_: ops.take_along_axis(
        log_softmax(ops, x), ops.minimum(labels, 6) + 0 * ops.iota(x.shape, 1), 0
    ),
    "loss_and_probabilities": lambda ops, **tensors: (LOSSES["hard"](ops, **tensors), softmax(ops, tensors["x"])),
    "soft_labels_summed_over_the_rows": lambda ops, x, soft, **_: ops.sum(soft * log_softmax(ops, x), 0),
}


@pytest.mark.parametrize("width", [7, 300])
@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss(device, name, width):
    check(NEAR_MISSES[name], loss_tensors(7, width), device)
