"""Nearest-neighbour resizing and sampling pick the pixel that each front end's specification picks."""

import math
from fractions import Fraction

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import fusile
from onnx_models import agrees_with_onnxruntime, around, floats, ints, load

HALF = Fraction(1, 2)
# Of element `i`, from `n` elements to `m`, by the scale `s`.
POSITIONS = {
    "half_pixel": lambda i, n, m, s: (i + HALF) / s - HALF,
    "half_pixel_symmetric": lambda i, n, m, s: (n - m / s) / 2 + (i + HALF) / s - HALF,
    "pytorch_half_pixel": lambda i, n, m, s: (i + HALF) / s - HALF if m > 1 else 0,
    "tf_half_pixel_for_nn": lambda i, n, m, s: (i + HALF) / s if s != 1 else i,
    "align_corners": lambda i, n, m, s: Fraction(i * (n - 1), max(m - 1, 1)),
    "asymmetric": lambda i, n, m, s: i / s,
}
ROUNDINGS = {
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}
# float32 arithmetic misplaces a tie or a whole number in most of them.
LENGTHS = [(20, 6), (26, 22), (14, 46), (7, 1), (9, 9), (6, 18), (5000, 4100)]


def ramp(n):
    return np.arange(n, dtype=np.float32)


def in_each_rounding(coordinates, inputs):
    attributes = f'coordinate_transformation_mode = "{coordinates}", nearest_mode = '
    return " ".join(f'y{i} = Resize<{attributes}"{name}">({inputs})' for i, name in enumerate(ROUNDINGS))


def assert_picks(outputs, coordinates, n, m, scale):
    positions = [POSITIONS[coordinates](i, n, m, scale) for i in range(m)]
    for found, (name, rounded) in zip(outputs.values(), ROUNDINGS.items(), strict=True):
        assert found.tolist() == [min(max(rounded(x), 0), n - 1) for x in positions], (name, n, m)


@pytest.mark.parametrize("coordinates", POSITIONS)
def test_by_sizes(device, coordinates):
    def model(n, m, open_sizes):
        nodes = "sizes = Shape(like) " + in_each_rounding(coordinates, "x, , , sizes")
        return load(around(nodes, {"x": ramp(n), "like": ramp(m)}, {}, open_sizes=open_sizes), device)

    for_any = model(1, 1, open_sizes=True)
    for n, m in LENGTHS:
        for loaded in (for_any, model(n, m, open_sizes=False)) if n in (20, 26, 5000) else (for_any,):
            assert_picks(loaded.run({"x": ramp(n), "like": ramp(m)}), coordinates, n, m, Fraction(m, n))


@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize("coordinates", POSITIONS)
def test_a_scale_is_the_simplest_fraction_that_rounds_to_it(device, coordinates, open_sizes):
    feeds = {"x": ramp(47)}
    for scale in (Fraction(3, 10), Fraction(11, 10), Fraction(4, 3)):
        proto = around(in_each_rounding(coordinates, "x, , s"), feeds, {"s": floats(scale)}, open_sizes=open_sizes)
        assert_picks(load(proto, device).run(feeds), coordinates, 47, int(47 * scale), scale)


def test_the_scale_that_keeps_the_aspect_ratio(device):
    feeds = {"x": np.tile(ramp(20), (40, 1))}
    nodes = 'y = Resize<keep_aspect_ratio_policy = "not_larger", nearest_mode = "round_prefer_ceil">(x, , , sizes)'
    y = load(around(nodes, feeds, {"sizes": ints(12, 12)}), device).run(feeds)["y"]
    assert y.tolist() == [[1, 5, 8, 11, 15, 18]] * 12


@pytest.mark.parametrize(("operator", "opset"), [("Upsample", 9), ("Resize", 10)])
def test_old_operators_round_down(device, operator, opset):
    feeds = {"x": ramp(50)}
    y = load(around(f"y = {operator}(x, s)", feeds, {"s": floats(1.1)}, opset), device).run(feeds)["y"]
    assert y.tolist() == [i * 10 // 11 for i in range(55)]


def test_ties_in_a_crop(device):
    feeds = {"x": ramp(21)}
    nodes = in_each_rounding("tf_crop_and_resize", "x, roi, , sizes")
    proto = around(nodes, feeds, {"roi": floats(0.25, 1), "sizes": ints(7)})
    expected = ReferenceEvaluator(proto).run(None, feeds)
    assert [y.tolist() for y in load(proto, device).run(feeds).values()] == [y.tolist() for y in expected]


@pytest.mark.parametrize("outside", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("align", "width"), [(0, 4), (1, 5), (1, 4)])
def test_grid_sample_rounds_a_tie_to_even_before_it_reflects(device, outside, align, width):
    along = np.arange(-32, 33, dtype=np.float32) / 8
    feeds = {"x": ramp(2 * width).reshape(1, 1, 2, -1) + 1, "grid": np.stack([along, along / 2], -1)[None, None]}
    nodes = f'y = GridSample<mode = "nearest", padding_mode = "{outside}", align_corners = {align}>(x, grid)'
    agrees_with_onnxruntime(nodes, feeds, {}, device)


def test_tensors_pick_as_pytorch_does(device):
    for n, m in [*LENGTHS, (3, 123), (4, 8)]:
        expected = np.minimum(np.floor(ramp(m) * (np.float32(n) / np.float32(m))), n - 1)
        assert fusile.resize(fusile.tensor(ramp(n), device=device), (m,), "nearest").tolist() == expected.tolist()
