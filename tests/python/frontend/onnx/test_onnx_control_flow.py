"""If, Loop, Scan, the recurrent layers and sizes that depend on data, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import fusile
from onnx_models import around, assert_same, floats, ints, load, normal, parse, run_onnxruntime


def compare(proto, device, *runs):
    model = load(proto, device)
    for feeds in runs:
        assert_same(model.run(feeds), run_onnxruntime(proto, feeds))
    return model


def test_if_on_data_with_other_ranks_and_a_shape_error_in_the_other_arm(device):
    text = """(float[n] x, bool[1] c) => (float[] y, int64[r] dims) {
        y0 = If(c) <then_branch = a () => (float[2, 3] t) <int64[2] s = {2, 3}> { t = Reshape(x, s) },
                    else_branch = b () => (float[m] e) { e = Concat<axis = 0>(x, w) }>
        y = Neg(y0)
        dims = Shape(y0)
    }"""
    model = load(parse(text, w=floats(1, 2)), device)
    for x, holds in [(normal(5), False), (normal(6), True), (normal(6), False), (normal(0), False)]:
        y = x.reshape(2, 3) if holds else np.concatenate([x, floats(1, 2)])
        assert_same(model.run({"x": x, "c": np.array([holds])}), {"y": -y, "dims": ints(*y.shape)})
    with pytest.raises(fusile.Error, match=r'If "y0": Reshape "t": cannot reshape \[5\] to \[2, 3\]'):
        model.run({"x": normal(5), "c": np.array([True])})


LOOP = """(int64 m, bool c, float[n] x) => (float[n] last, float[k] grown, float[t, n] all, int64[t] trips) {{
    scale = Exp(x)
    last, grown, all, trips = Loop({inputs}, x, x) <body = b (int64 i, bool goes_on, float[n] y, float[g] list)
            => (bool again, float[n] next, float[h] longer, float[n] row, int64 trip) {{
        next = Add(y, scale)
        longer = Concat<axis = 0>(list, next)
        peak = ReduceMax<keepdims = 0>(next)
        again = Less(peak, bound)
        row = Neg(y)
        trip = Identity(i)
    }}>
}}"""


@pytest.mark.parametrize("inputs", ["m, c", 'm, ""', '"", c'])
def test_loop_ends_by_its_count_or_its_condition(device, inputs):
    proto = parse(LOOP.format(inputs=inputs), bound=np.float32(40))
    compare(proto, device, *({"m": np.array(m), "c": np.array(True), "x": floats(0, -1, -2)} for m in (3, 1000, 1)))


def test_a_loop_without_trips_gives_empty_stacks(device):
    model = load(parse(LOOP.format(inputs="m, c"), bound=np.float32(40)), device)
    for m, holds in [(0, True), (-3, True), (5, False)]:
        outputs = model.run({"m": np.array(m), "c": np.array(holds), "x": normal(3)})
        assert_same(outputs, {"last": normal(3), "grown": normal(3), "all": normal(0, 3), "trips": ints()})


def test_a_counted_loop_unrolls_and_slices_by_its_counter(device):
    text = """(float[n, 4] x) => (float[1, 4] y) {{
        {count}
        y = Loop(m, "", zeros) <body = b (int64 i, bool c, float[1, 4] sum) => (bool again, float[1, 4] next) {{
            again = Identity(c)
            start = Unsqueeze(i, axes)
            stop = Add(start, one)
            row = Slice(x, start, stop)
            next = Add(sum, row)
        }}>
    }}"""
    constants = {"zeros": np.zeros((1, 4), np.float32), "axes": ints(0), "one": ints(1)}
    short = compare(parse(text.format(count="m = Constant<value_int = 3>()"), **constants), device, {"x": normal(5, 4)})
    assert [kernel.scope for kernel in short.explain({"x": normal(5, 4)}).kernels] == [[]]
    every_row = parse(text.format(count="m = Shape<end = 1>(x)"), **constants)
    model = compare(every_row, device, {"x": normal(70, 4)}, {"x": normal(9, 4)})
    assert [kernel.scope for kernel in model.explain({"x": normal(70, 4)}).kernels] == [[], ['Loop "y"']]
    assert model.stats.variants == 2


@pytest.mark.parametrize("length", [4, "t"])
def test_scan_along_any_axis_in_either_direction(device, length):
    text = f"""(float[3] h, float[3, {length}] a, float[{length}, 3] b) => (float[3] last, float[3, {length}] y) {{
        last, y = Scan(h, a, b) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
                                 scan_output_axes = [1], scan_output_directions = [1],
            body = s (float[3] state, float[3] p, float[3] q) => (float[3] next, float[3] row) {{
                product = Mul(state, p)
                next = Add(product, q)
                row = Tanh(next)
            }}>
    }}"""
    model = compare(parse(text), device, {"h": normal(3), "a": normal(3, 4), "b": normal(4, 3)})
    if length == "t":
        with pytest.raises(fusile.Error, match='Scan "last": the scanned inputs have the lengths 4, 5'):
            model.run({"h": normal(3), "a": normal(3, 4), "b": normal(5, 3)})


@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("RNN", 1, {"direction": "reverse", "activations": ["LeakyRelu"], "activation_alpha": [0.3]}),
        ("GRU", 3, {"direction": "bidirectional", "linear_before_reset": 1}),
        ("GRU", 3, {"clip": 0.7}),
        ("LSTM", 4, {"direction": "bidirectional"}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_layers(device, operator, gates, attributes):
    directions, width, is_lstm = 2 if attributes.get("direction") == "bidirectional" else 1, 8, operator == "LSTM"
    weights = {
        "w": normal(directions, gates * width, 5) / 2,
        "r": normal(directions, gates * width, width) / 3,
        "b": normal(directions, 2 * gates * width),
        **({"p": normal(directions, 3 * width)} if is_lstm else {}),
    }
    state = normal(directions, 3, width)
    feeds = {"x": normal(20, 3, 5), "lengths": np.array([20, 1, 7], np.int32), "h": state}
    text = (
        "y0, y1, y2 = LSTM(x, w, r, b, lengths, h, h, p)" if is_lstm else f"y0, y1 = {operator}(x, w, r, b, lengths, h)"
    )
    proto = around(text, feeds, weights)
    proto.graph.node[0].attribute.extend(
        helper.make_attribute(*item) for item in {**attributes, "hidden_size": width}.items()
    )
    report = compare(proto, device, feeds).explain(feeds)
    assert [kernel.kind for kernel in report.kernels].count("fold") == directions, str(report)


def test_nonzero_and_compress_feed_shapes(device):
    nodes = """y0 = NonZero(x)
               points = Transpose(y0)
               values = GatherND(x, points)
               count = Shape(values)
               ones = ConstantOfShape<value = float[1] {1}>(count)
               y1 = Add(values, ones)
               y2 = Compress<axis = 1>(x, mask)
               y3 = Compress(x, mask)"""
    runs = [{"x": np.maximum(normal(6, 7) - bar, 0), "mask": normal(5) > bar} for bar in np.float32([0, 0.3, 9, -9])]
    compare(around(nodes, runs[0], {}), device, *runs)


def test_shapes_and_bounds_may_be_inputs(device):
    nodes = "y0 = Reshape(x, target) y1 = Slice(x, start, stop) y2 = Expand(y0, wider)"
    runs = [
        {"x": normal(60), "target": ints(*target), "start": ints(start), "stop": ints(stop), "wider": ints(2, 1, 1)}
        for target, start, stop in [((6, 10), 3, 20), ((5, 12), 2, 31), ((-1, 6), -9, 2**63 - 1), ((60, 1), 7, 7)]
    ]
    model = compare(around(nodes, runs[0], {}), device, *runs[:1])
    variants = model.stats.variants
    assert_same(model.run(runs[1]), run_onnxruntime(around(nodes, runs[0], {}), runs[1]))
    assert model.stats.variants == variants
    compare(around(nodes, runs[0], {}), device, *runs[2:])
    with pytest.raises(fusile.Error, match=r'Reshape "y0": cannot reshape \[60\] to \[7, 7\]'):
        model.run({**runs[0], "target": ints(7, 7)})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (
            "y = If(x) <then_branch = a () => (t) { t = Neg(x) }, else_branch = b () => (e) { e = Abs(x) }>",
            r'If "y": the condition must be one bool, got float32\[2\]',
        ),
        (
            "y = If(c) <then_branch = a () => (t, x) { t = Neg(x) }, else_branch = b () => (e) { e = Abs(x) }>",
            "its branches have 2 and 1 outputs",
        ),
        ("y = If(c) <then_branch = a () => (t) { t = Neg(x) }>", '"else_branch" is required'),
        ('y = Loop("", c, x) <body = b (i, c2) => (d, v) { d = Not(c2) v = Neg(x) }>', "its body must have 3 inputs"),
        (
            'y = Loop("", c, x) <body = b (i, c2, u) => (d, v) { d = Not(c2) v = Cast<to = 7>(u) }>',
            'Loop "y": carried value 0 enters the body as float32, and leaves it as int64',
        ),
        ("y = Scan(x) <num_scan_inputs = 2, body = b (u) => (v) { v = Neg(u) }>", "num_scan_inputs is 2"),
        ('y = RNN<hidden_size = 2, activations = ["Swish"]>(x, x, x)', 'the activation "Swish" is not supported'),
        ("y = GRU<hidden_size = 2>(x, x, x)", r'GRU "y": expected a tensor of rank 3'),
    ],
)
def test_refusals(nodes, message):
    feeds = {"x": floats(1, 2), "c": np.array(True)}
    with pytest.raises(fusile.Error, match=message):
        load(around(nodes, feeds, {})).run(feeds)
