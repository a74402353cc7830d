"""Graphs that tempt a compiler into a wrong rewrite, or that exceed a limit of a device."""

import numpy as np
import onnx
import pytest
from onnx import external_data_helper

import fusile
from onnx_models import agrees_with_onnxruntime, around, assert_same, floats, ints, load, normal

NORM = """m = ReduceMean<axes = [-1]>(x) c = Sub(x, m) s = Mul(c, c) v = ReduceMean<axes = [-1]>(s)
          p = Add(v, epsilon) d = Sqrt(p) n = Div(c, d) y = Mul(n, scale)"""
GATED = "p = MatMul(x, w) {} = Split<axis = 1>(p) s = Sigmoid(gate) g = Mul(s, gate) y = Mul(g, up)"
SQUARE = {"x": normal(7, 7)}
NEGATIVE = {"x": -abs(normal(1, 2, 5))}
REWRITES = {
    "inner values are outputs": ("y0 = MatMul(x, w) y1 = Sigmoid(y0) y2 = Mul(y0, y1)", SQUARE, {"w": normal(7, 9)}),
    "not quite a layer norm": (NORM, SQUARE, {"epsilon": floats(5), "scale": normal(7, 1)}),
    "zeros before a maximum": (
        "p = Pad(x, pads) y = MaxPool<kernel_shape = [3]>(p)",
        NEGATIVE,
        {"pads": ints(0, 0, 2, 0, 0, 1)},
    ),
    "zeros before a mean": (
        "p = Pad(x, pads) y = AveragePool<kernel_shape = [3]>(p)",
        NEGATIVE,
        {"pads": ints(0, 0, 2, 0, 0, 1)},
    ),
    "through float32": ("n = Cast<to = 1>(x) y = Cast<to = 11>(n)", {"x": np.array([1 / 3, 2.0**30 + 1])}, {}),
    "through integers": ("n = Cast<to = 7>(x) y = Cast<to = 1>(n)", {"x": floats(2.9, -0.9, -5.5)}, {}),
    "an addend widens a product": ("p = MatMul(x, w) y = Add(p, b)", SQUARE, {"w": normal(7, 1), "b": normal(3, 1, 5)}),
    "a column beside a row": (
        "t = Tanh(c) a = Mul(x, t) y = Sub(a, r)",
        SQUARE | {"c": normal(7, 1)},
        {"r": normal(7)},
    ),
    "the gate comes first": (GATED.format("gate, up"), SQUARE, {"w": normal(7, 32)}),
    "the gate comes last": (GATED.format("up, gate"), SQUARE, {"w": normal(7, 32)}),
    "negative division": (
        "y0 = Div(x, d) y1 = Mod(x, d) y2 = Div(c, d) y3 = Mod(c, d)",
        {"x": ints(-9, 9, -9)},
        {"c": ints(-9, 9, -9), "d": ints(4, -4, -4)},
    ),
    "slices to the extremes": (
        "y0 = Slice(x, one, least, one, back) y1 = Slice(x, one, most)",
        SQUARE,
        {"one": ints(1), "back": ints(-1), "least": ints(-(2**63)), "most": ints(2**63 - 1)},
    ),
    "nearest repeats pixels": (
        'y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , s)',
        SQUARE,
        {"s": floats(3, 2)},
    ),
    "many operands": (
        f"y = Sum({', '.join(f'x{i}' for i in range(70))})",
        {f"x{i}": floats(i, -1) for i in range(70)},
        {},
    ),
    "a long batch": ("y = MatMul(x, x)", {"x": normal(66_000, 3, 3)}, {}),
}


@pytest.mark.parametrize("name", REWRITES)
def test_rewrites(device, name):
    agrees_with_onnxruntime(*REWRITES[name], device, opset=17)


def test_an_old_batch_norm_trains_even_if_nothing_reads_its_statistics(device):
    feeds, constants = {"x": floats([4], [8])}, {"one": floats(1), "zero": floats(0)}
    nodes = "y, a, b, c, d = BatchNormalization<epsilon = 0.0>(x, one, zero, zero, one)"
    assert_same(load(around(nodes, feeds, constants, opset=9), device).run(feeds), {"y": floats([-1], [1])})


@pytest.mark.parametrize(
    ("nodes", "x", "constants", "expected"),
    [
        ("y = LayerNormalization(x, w)", np.float16([[500, -500]]), {"w": np.float16([2, 2])}, np.float16([[2, -2]])),
        ("y = LayerNormalization<epsilon = 0.0>(x, w)", floats([30001, 29999]), {"w": floats(1, 1)}, floats([1, -1])),
        ("a = Relu(x) b = Max(w, a) y = Min(b, w)", floats(np.nan, 7), {"w": floats(3)}, floats(np.nan, 3)),
        ("y = Pow(x, w)", floats(-np.inf, -0.0, 4), {"w": floats(-0.5)}, floats(0, np.inf, 0.5)),
        ("y = ReduceMin<keepdims = 0>(x)", np.zeros((3, 0), np.float32), {}, np.array(np.inf, np.float32)),
    ],
)
def test_numbers_at_the_edge(device, nodes, x, constants, expected):
    assert_same(load(around(nodes, {"x": x}, constants), device).run({"x": x}), {"y": expected})


@pytest.mark.parametrize(("low", "share"), [(np.finfo(np.float32).min, 1 / 64), (-np.inf, np.nan)])
def test_a_query_that_sees_no_key(device, low, share):
    feeds = {
        "q": normal(2, 64, 32),
        "k": normal(2, 32, 64),
        "v": normal(2, 64, 16),
        "mask": np.zeros((64, 64), np.float32),
    }
    feeds["mask"][5] = low
    model = around("s = MatMul(q, k) m = Add(s, mask) p = Softmax(m) y = MatMul(p, v)", feeds, {})
    np.testing.assert_allclose(load(model, device).run(feeds)["y"][:, 5], feeds["v"].sum(1) * share, atol=1e-5)


def test_more_elements_than_one_axis_of_a_grid_holds(device):
    x = np.arange(2**24 + 5, dtype=np.int32)
    assert np.array_equal(load(around("y = Neg(x)", {"x": x}, {}), device).run({"x": x})["y"], -x)


def test_a_weight_of_over_two_gigabytes_in_a_folder_with_any_name(tmp_path):
    folder, rows = tmp_path / "模型 ü", 2**29 + 8
    folder.mkdir()
    model = around("y = Gather(w, x)", {"x": ints(0, 0)}, {"w": floats(0)})
    weight = model.graph.initializer[0]
    external_data_helper.set_external_data(weight, "gewichte ä.bin")
    weight.ClearField("raw_data")
    weight.dims[0] = rows
    with (folder / "gewichte ä.bin").open("wb") as file:
        file.seek(4 * (rows - 1))
        file.write(floats(7).tobytes())
    onnx.save(model, folder / "模型.onnx")
    assert fusile.load(folder / "模型.onnx").run({"x": ints(1, rows - 1)})["y"].tolist() == [0, 7]
