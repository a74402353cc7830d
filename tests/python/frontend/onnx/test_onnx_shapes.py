"""Arithmetic on sizes as exporters write it: right for every size, in few variants."""

import numpy as np
import pytest

import fusile
from onnx_models import around, assert_same, floats, ints, load, normal, parse, run_onnxruntime

CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "two": np.int64(2),
    "first": ints(0),
    "second": ints(1),
    "last": ints(-1),
    "highest": ints(2**63 - 1),
    "factor": np.float32(0.7),
    "table": normal(1, 16),
}
PREFIX = "shape = Shape(x) rows = Gather(shape, zero) columns = Gather(shape, one) length = Unsqueeze(columns, first)"

# All are above the sizes that are planned as small, so that only the importer's guards tell them apart.
SHAPES = [(6, 6), (5, 9), (13, 8), (7, 16)]

PROGRAMS = {
    "reshape": "target = Concat<axis = 0>(length, last) y = Reshape(x, target)",
    "legacy expand": """
        target = Concat<axis = 0>(second, last, length)
        rank = Shape(target)
        ones = ConstantOfShape<value = int64[1] {1}>(rank)
        minus_ones = Mul(ones, last)
        open = Equal(target, minus_ones)
        sizes = Where(open, ones, target)
        y = Expand(x, sizes)""",
    "position table": "positions = Slice(table, first, length, second) y = Add(x, positions)",
    "to the end": "y = Slice(x, second, highest, second)",
    "causal mask": """
        keys = Range(zero, columns, one)
        queries = Unsqueeze(keys, second)
        y = LessOrEqual(keys, queries)""",
    "halves": "half = Div(length, two) rest = Sub(length, half) parts = Concat<axis = 0>(half, rest)"
    " y0, y1 = Split<axis = 1>(x, parts)",
    "through int32": """
        narrow = Cast<to = 6>(shape)
        count = ReduceProd(narrow)
        target = Cast<to = 7>(count)
        y = Reshape(x, target)""",
    "sizes as data": "real = Cast<to = 1>(columns) y0 = Div(x, real) y1 = Greater(rows, columns) y2 = Size(x)",
    "padded to even": "odd = Mod(length, two) pads = Concat<axis = 0>(first, first, first, odd) y = Pad(x, pads)",
    "scan": "y = CumSum(x, one)",
}


def run_all(nodes, shapes):
    proto = around(f"{PREFIX} {nodes}", {"x": normal(1, 1)}, CONSTANTS, open_sizes=True)
    model = load(proto)
    for shape in shapes:
        feeds = {"x": normal(*shape)}
        assert_same(model.run(feeds), run_onnxruntime(proto, feeds))
    return model


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_variant_serves_all_sizes(name):
    assert run_all(PROGRAMS[name], SHAPES).stats.variants == 1


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_first_run_with_sizes_of_one_is_not_taken_for_the_rule(name):
    run_all(PROGRAMS[name], [(1, 1), (1, 3), (4, 1), (3, 3), (2, 4)])


def test_float_arithmetic_on_sizes_is_done_on_the_host():
    nodes = """real = Cast<to = 1>(length) scaled = Mul(real, factor) end = Cast<to = 7>(scaled)
               y = Slice(x, first, end, second)"""
    assert run_all(nodes, [(6, n) for n in (10, 20, 30, 33, 90)]).stats.variants == 1


@pytest.mark.parametrize(
    "nodes",
    [
        'y = Conv<auto_pad = "SAME_LOWER", strides = [3]>(x, w)',
        'y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2]>(x, w)',
        "y = AveragePool<kernel_shape = [3], strides = [3], pads = [1, 1], ceil_mode = 1, count_include_pad = 1>(x)",
        "y = MaxPool<kernel_shape = [2], strides = [3], ceil_mode = 1>(x)",
        'y = Resize<mode = "linear">(x, , scales)',
        'y = Pad<mode = "reflect">(x, pads)',
        "y = Slice(x, start, end, axis, step)",
    ],
)
def test_windows_follow_the_length(nodes):
    bounds = {"start": ints(-2), "end": ints(-7), "axis": ints(2), "step": ints(-2)}
    constants = {"w": normal(2, 2, 4), "scales": floats(1, 1, 1.7), "pads": ints(0, 0, 1, 0, 0, 1), **bounds}
    proto = around(nodes, {"x": normal(1, 1, 1)}, constants, open_sizes=True)
    model = load(proto)
    for length in (9, 10, 11, 12, 6, 5, 4, 3, 2, 40):
        feeds = {"x": normal(1, 2, length)}
        assert_same(model.run(feeds), run_onnxruntime(proto, feeds))


def test_if_follows_the_sizes():
    nodes = """wide = Greater(columns, rows)
               y = If(wide) <then_branch = a () => (t) { t = Transpose(x) },
                             else_branch = b () => (e) { e = Neg(x) }>"""
    assert run_all(nodes, SHAPES).stats.variants == 2


def test_a_size_may_broadcast_in_one_run_and_match_in_the_next():
    model = load(parse("(float[m] a, float[n] b) => (float[k] y) { y = Add(a, b) }"))
    for m, n in [(1, 1), (1, 5), (5, 5), (5, 1), (0, 1), (1, 0)]:
        assert_same(model.run({"a": normal(m), "b": normal(n)}), {"y": normal(m) + normal(n)})
    with pytest.raises(fusile.Error, match=r'Add "y": the shapes \[2\] and \[3\] do not broadcast'):
        model.run({"a": normal(2), "b": normal(3)})
