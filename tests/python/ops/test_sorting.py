"""Stable sorts and searches: every type, and each way of dealing rows out to workers."""

import ml_dtypes
import numpy as np
import pytest

import fusile
import numpy_ops
from graph_checks import build, normal, run
from onnx_models import around, assert_same, ints, load, run_onnxruntime


def descending_order(x, axis=-1):
    """Equal elements keep their order, and NaN comes first."""
    return np.flip(x.shape[axis] - 1 - np.argsort(np.flip(x, axis), axis, stable=True), axis)


@pytest.mark.parametrize(
    ("shape", "axis", "symbolic"),
    [
        ((1,), 0, False),
        ((3, 0), 1, False),
        ((301, 7), 1, False),
        ((70, 3, 5), 0, True),
        ((5, 768), 1, False),
        ((2999, 37), 1, False),
        ((700, 150), 1, True),
        ((1023, 90), 0, False),
        ((40, 4096), 1, False),
        ((2, 8193), 1, False),
        ((5001,), 0, True),
    ],
)
def test_every_shape_sorts_stably(device, shape, axis, symbolic):
    x = np.random.default_rng(0).integers(-300, 300, shape).astype(np.float32)
    dims = {"x": tuple("abc"[: len(shape)])} if symbolic else None
    graph = build(lambda ops, x: (ops.argsort(x, axis), ops.sort(x, axis)), {"x": x}, dims=dims)
    order, values = graph.compile(device=device).run({"x": x}).values()
    np.testing.assert_array_equal(order, np.argsort(x, axis, stable=True), strict=True)
    np.testing.assert_array_equal(values, np.sort(x, axis), strict=True)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint32, np.int64, np.uint64, ml_dtypes.bfloat16, np.float64])
def test_every_type_in_both_directions(device, dtype):
    if np.dtype(dtype).kind in "iu":
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max // 2 + 1, 0, 1]
    else:
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-30, -1e-30, 2.5, -2.5]
    x = np.random.default_rng(0).choice(np.array(special, dtype), 200)
    wide = x.astype(np.float64) if dtype is ml_dtypes.bfloat16 else x
    for where in device, "reference":
        up, down = run(lambda ops, x: (ops.argsort(x), ops.argsort(x, descending=True)), where, x=x)
        np.testing.assert_array_equal(up, np.argsort(wide, stable=True))
        np.testing.assert_array_equal(down, descending_order(wide))


def test_a_sort_takes_in_its_producers_and_no_consumer(device):
    tensors = normal(x=(9, 100))
    model = build(lambda ops, x: ops.argsort(abs(x[:, ::2])) + 1, tensors).compile(device=device)
    report = model.explain(tensors)
    assert [kernel.kind for kernel in report.kernels] == ["sort", "map"]
    assert "a sort is stored" in report.missed[0].reason
    np.testing.assert_array_equal(model.run(tensors)["0"], np.argsort(abs(tensors["x"][:, ::2])) + 1)


@pytest.mark.parametrize("length", [0, 1, 8, 100])
def test_searches(device, length):
    rng = np.random.default_rng(0)
    table = np.sort(rng.integers(0, 20, (3, length)).astype(np.float32))
    values = rng.choice(np.array([np.nan, *range(-1, 22)], np.float32), (3, 45))

    def function(ops, table, values):
        return ops.searchsorted(table, values), ops.searchsorted(table[0], values, right=True)

    for where in device, "reference":
        left, right = run(function, where, table=table, values=values)
        np.testing.assert_array_equal(left, [np.searchsorted(*row) for row in zip(table, values, strict=True)])
        np.testing.assert_array_equal(right, np.searchsorted(table[0], values, "right"))


def test_top_k_of_onnx(device):
    feeds = {"x": np.random.default_rng(0).integers(0, 9, (4, 50, 3)).astype(np.float32)}
    model = around("y0, y1 = TopK<axis = 1>(x, k)  y2, y3 = TopK<axis = 0, largest = 0>(x, k)", feeds, {"k": ints(3)})
    assert_same(load(model, device).run(feeds), run_onnxruntime(model, feeds))
    with pytest.raises(fusile.Error, match=r"cannot take 4 elements of axis -1 of \[4, 50, 3\]"):
        load(around("y0, y1 = TopK(x, k)", feeds, {"k": ints(4)}), device).run(feeds)


@pytest.mark.parametrize(
    ("shape", "axis", "places", "dtype"),
    [
        ((3, 5003), 1, 7, "float32"),
        ((2100, 3), 0, 20, "int32"),
        ((2, 1500), 1, 1, "int64"),
        ((2, 90, 3), 1, 4, "float32"),
    ],
    ids=str,
)
def test_the_first_places_of_a_row_with_ties(device, shape, axis, places, dtype):
    x = np.random.default_rng(0).integers(0, 400, shape).astype(dtype)
    x[0] = np.nan if dtype == "float32" else np.iinfo(dtype).max
    for descending in (False, True):
        graph = fusile.GraphBuilder()
        order = fusile.ops.argsort(graph.input("x", dtype, shape), axis, descending=descending)
        graph.output("y", fusile.ops.narrow(order, axis, 0, places))
        model = graph.compile(device=device)
        expected = numpy_ops.argsort(x, axis, descending=descending).take(range(places), axis)
        np.testing.assert_array_equal(model.run({"x": x})["y"], expected)
        if device != "reference":
            kernels = model.explain({"x": x}).kernels
            assert all(kernel.bytes < 8 * x.size for kernel in kernels if "sort" in kernel.description)


def test_refusals():
    graph = fusile.GraphBuilder()
    x, n = graph.input("x", "float32", [3, 4]), graph.input("n", "int32", [3, 4])
    with pytest.raises(fusile.Error, match="axis 2 is out of range"):
        fusile.ops.sort(x, 2)
    with pytest.raises(fusile.Error, match="element types differ: float32 and int32"):
        fusile.ops.searchsorted(x, n)
    with pytest.raises(fusile.Error, match="may differ on the last axis only"):
        fusile.ops.searchsorted(x, x[:2])
