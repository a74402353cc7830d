"""Operators against ONNX Runtime, at the attributes, opsets and sizes that ONNX's own cases leave out."""

from itertools import product

import numpy as np
import pytest

from onnx_models import around, assert_same, floats, ints, load, normal, run_onnxruntime

LOWEST, HIGHEST = -(2**63), 2**63 - 1
IMAGE = normal(2, 4, 7, 6)
CUBE = normal(3, 4, 5)
LABELS = ints(2, 0, 1, 3, 1)


def case(nodes, x=CUBE, opset=21, fed=None, **constants):
    return pytest.param(nodes, {"x": x, **(fed or {})}, constants, opset, id=" ".join(nodes.split())[:110])


def slices():
    bounds = [LOWEST, -9, -2, 0, 3, 9, HIGHEST]
    constants = {f"b{i}": ints(bound) for i, bound in enumerate(bounds)}
    for step in (1, 2, -1, -3):
        # ONNX Runtime takes the highest end of a backward slice to mean the lowest.
        pairs = product(range(len(bounds)), range(len(bounds) - (step < 0)))
        nodes = " ".join(f"y{n} = Slice(x, b{i}, b{j}, axis, step)" for n, (i, j) in enumerate(pairs))
        yield case(nodes, normal(2, 5), axis=ints(-1), step=ints(step), **constants)


def windows():
    for padding in ("pads = [1, 0, 2, 1]", 'auto_pad = "SAME_UPPER"', 'auto_pad = "SAME_LOWER"', 'auto_pad = "VALID"'):
        steps = f"strides = [2, 3], {padding}"
        yield case(f"y = Conv<group = 2, {steps}>(x, w, b)", IMAGE, w=normal(6, 2, 3, 4), b=normal(6))
        yield case(f"y = ConvTranspose<group = 2, {steps}>(x, w, b)", IMAGE, w=normal(4, 3, 3, 4), b=normal(6))
        for pool, ceil in product(("MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1, "), (0, 1)):
            yield case(f"y = {pool}kernel_shape = [3, 4], ceil_mode = {ceil}, {steps}>(x)", IMAGE)
    yield case("y = Conv<dilations = [2], pads = [3, 0]>(x, w)", w=normal(2, 4, 3))
    yield case("y = Conv<strides = [1, 2, 1]>(x, w)", normal(1, 2, 4, 5, 3), fed={"w": normal(3, 2, 2, 2, 3)})
    yield case("y = ConvTranspose<strides = [3], output_padding = [2], pads = [4, 1]>(x, w)", w=normal(4, 2, 2))
    yield case("y = ConvTranspose<strides = [2], dilations = [2], output_shape = [10]>(x, w)", w=normal(4, 2, 3))
    yield case("y = MaxPool<kernel_shape = [2], pads = [1, 1]>(x)", (CUBE * 40).astype(np.int8))
    yield case("y = LpPool<kernel_shape = [2, 2], p = 3>(x)", IMAGE)


def resizes():
    modes = ['"linear"', '"cubic"', *(f'"nearest", nearest_mode = "{m}"' for m in ("floor", "round_prefer_ceil"))]
    for mode, coordinates in product(modes, ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")):
        resize = f'Resize<mode = {mode}, coordinate_transformation_mode = "{coordinates}">'
        nodes = f"y0 = {resize}(x, , scales) y1 = {resize}(x, , , sizes)"
        # The middle of 7 rows is row 3, where ONNX Runtime's float32 falls just short. test_nearest.py has that case.
        rows = 2 if '"floor"' in mode and coordinates == "half_pixel" else 1
        yield case(nodes, IMAGE, scales=floats(1, 1, 1.7, 3), sizes=ints(2, 4, rows, 11))
    yield case("y = Resize(x, scales)", IMAGE, 10, scales=floats(1, 1, 1.5, 0.6))
    yield case('y = Upsample<mode = "linear">(x, scales)', IMAGE, 9, scales=floats(1, 1, 2, 3))
    for outside, align in product(("zeros", "border", "reflection"), (0, 1)):
        nodes = f'y = GridSample<padding_mode = "{outside}", align_corners = {align}>(x, grid)'
        yield case(nodes, IMAGE, fed={"grid": normal(2, 3, 5, 2) * 2})


CASES = [
    *slices(),
    *windows(),
    *resizes(),
    # Older opsets.
    case("y0 = Softmax(x) y1 = LogSoftmax<axis = 0>(x) y2 = Hardmax(x)", opset=11),
    case("y = Slice<starts = [1, -3], ends = [9, -1], axes = [0, 2]>(x)", opset=9),
    case("y = Pad<pads = [0, 1, -1, 2, -2, 0], value = 1.5>(x)", opset=7),
    case("y = Clip<min = -0.5>(x)", opset=7),
    case("y0, y1 = Split<axis = -1, split = [1, 4]>(x) t = Unsqueeze<axes = [3, 0]>(x) y2 = Squeeze(t)", opset=11),
    case("y = ReduceSum<axes = [2, 0], keepdims = 0>(x)", opset=11),
    # Views and gathers.
    *(case(f'y = Pad<mode = "{m}">(x, p)', p=ints(0, 2, 3, 1, 0, 2)) for m in ("edge", "reflect", "wrap")),
    case("y0 = Reshape(x, s) y1 = Flatten<axis = 3>(x) y2 = Tile(x, r)", s=ints(0, -1, 2), r=ints(2, 1, 3)),
    case("y = Expand(x, s)", normal(3, 1), s=ints(2, 1, 4)),
    case("y = Reshape(x, s)", normal(0, 6), s=ints(-1, 3)),
    case("y0 = Gather<axis = 1>(x, i) y1 = Gather<axis = -1>(x, j)", fed={"i": ints(3, -4)[None]}, j=np.int32(-2)),
    case("y = GatherElements<axis = 2>(x, i)", fed={"i": ints(4, -1, 0, 2).reshape(2, 2, 1)}),
    case("y = GatherND<batch_dims = 1>(x, i)", fed={"i": ints(3, -1, 0).reshape(3, 1)}),
    case("y = OneHot<axis = 0>(x, depth, values)", ints(1, -1, 7), depth=ints(3), values=floats(-2, 5)),
    case("y0 = Trilu(x, k) y1 = Trilu<upper = 0>(x)", fed={"k": np.array(-1)}),
    # Contractions.
    *(
        case("y = MatMul(x, w)", normal(*left), fed={"w": normal(*right)})
        for left, right in [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 1, 3, 4), (5, 4, 2)), ((3, 4), (2, 4, 5))]
    ),
    case(
        "y = Gemm<transA = 1, transB = 1, alpha = 0.5, beta = 2.0>(x, w, c)",
        normal(4, 3),
        w=normal(5, 4),
        c=normal(3, 1),
    ),
    case('y = Einsum<equation = "...ij,jk,kl->...li">(x, a, b)', fed={"a": normal(5, 2), "b": normal(2, 6)}),
    case('y0 = Einsum<equation = "iji->j">(x) y1 = Einsum<equation = "Bca,Bde">(x, x)', normal(3, 4, 3)),
    *(case(f"e = Constant<value_float = {e}>() y = Pow(x, e)", floats(0, 0.3, 7, -2)) for e in (-2.0, -0.5, 0.5, 3.0)),
    # Integers.
    case("y0 = Div(x, d) y1 = Mod(x, d) y2 = Mod<fmod = 1>(x, d)", ints(-7, 7, -6, 5), fed={"d": ints(2, -2, 3, 7)}),
    case("y0 = Pow(x, e) y1 = Pow(x, two)", ints(3, -2, 1, 7), fed={"e": np.int32([20, 5, 0, 1])}, two=ints(2)),
    case("y0 = ReduceMean(x) y1 = Sign(x) y2 = Abs(x)", np.array([-9, 2, 0], np.int32)),
    # Scans of one, two and three levels of blocks.
    *(
        case(
            f"y = CumSum<exclusive = {flag}, reverse = {flag}>(x, axis)",
            np.arange(2 * n).reshape(n, 2),
            axis=np.int64(0),
        )
        for n, flag in product((1, 33, 1100), (0, 1))
    ),
    # Signals.
    case("y0 = DFT(x) y1 = DFT<inverse = 1, axis = 2>(x, n)", normal(2, 8, 5, 2), 17, n=np.int64(4)),
    case("y = DFT<onesided = 1>(x, n)", normal(3, 5, 1), n=np.int64(12)),
    case(
        "w = HannWindow(n) y0 = STFT(x, step, w) y1 = STFT<onesided = 0>(x, step, , n)",
        normal(2, 70, 1),
        n=np.int64(16),
        step=np.int64(5),
    ),
    # Norms and losses.
    case("y0, y1, y2 = LayerNormalization<axis = 1>(x, s, b)", s=normal(4, 5), b=normal(4, 5) + 1),
    case("y = GroupNormalization<num_groups = 2>(x, s, b)", IMAGE, s=normal(4), b=normal(4) + 1),
    case("y = BatchNormalization(x, s, b, s, v)", normal(5, 4), s=normal(4), b=normal(4) + 1, v=normal(4) ** 2),
    case("y = SoftmaxCrossEntropyLoss<ignore_index = 1>(x, t, w)", normal(5, 4), fed={"t": LABELS}, w=normal(4) ** 2),
    case("y0 = Sigmoid(x) y1 = Softplus(x) y2 = Elu(x) y3 = Softmax(x)", floats(-200, -20, 0, 20, 200)),
]


@pytest.mark.parametrize("open_sizes", [False, True], ids=["fixed", "open"])
@pytest.mark.parametrize(("nodes", "feeds", "constants", "opset"), CASES)
def test_matches_onnxruntime(nodes, feeds, constants, opset, open_sizes):
    model = around(nodes, feeds, constants, opset, open_sizes)
    assert_same(load(model).run(feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("fed", [True, False], ids=["fed", "folded"])
@pytest.mark.parametrize(
    ("nodes", "x", "constants", "expected"),
    [
        ("y = LayerNormalization(x, s)", np.float16([-400, 400]), {"s": np.float16([1, 1])}, np.float16([-1, 1])),
        ("y = LayerNormalization(x, s)", floats(30000, 30002), {"s": floats(1, 1)}, floats(-1, 1)),
        ("y = ReduceMean(x)", np.float16([60000, 60000]), {}, np.float16([60000])),
        ("y = ReduceLogSumExp(x)", floats(-np.inf, -np.inf), {}, floats(-np.inf)),
        ("y = ReduceMin(x)", floats(), {}, floats(np.inf)),
        ("t = Relu(x) u = LeakyRelu(t) y = Sign(u)", floats(np.nan, -3, 2), {}, floats(np.nan, 0, 1)),
        ("t = Cast<to = 3>(x) y = Cast<to = 1>(t)", floats(2.9, -2.9), {}, floats(2, -2)),
        ("y = Pow(x, e)", ints(3, -1, 2), {"e": ints(39, -3, -1)}, ints(3**39, -1, 0)),
        ("y = Div(x, d)", ints(5, LOWEST), {"d": ints(0, -1)}, ints(0, LOWEST)),
        ("y = CumSum(x, axis)", floats(1, np.inf, 1), {"axis": np.int64(0)}, floats(1, np.inf, np.inf)),
    ],
)
def test_values_at_the_limits_of_a_type(nodes, x, constants, expected, fed):
    feeds = {"x": x} if fed else {}
    model = around(nodes, feeds, constants if fed else {"x": x, **constants})
    assert_same(load(model).run(feeds), {"y": expected})
