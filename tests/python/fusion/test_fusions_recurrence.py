"""Loops that carry state: all their steps in one launch."""

import numpy as np
import pytest
from onnx import helper

import fusile
from closeness import assert_close
from graph_checks import build, check, normal
from layers import attention, layer_norm, softmax
from onnx_models import around, assert_same, ints, load, parse, run_onnxruntime


def kinds_in(report):
    return [kernel.kind for kernel in report.kernels]


def check_fold(graph, tensors, device, launches=1, constants=(), dims=None, tolerance=2e-5):
    check(graph, tensors, device, None, constants, dims, tolerance)
    inputs = {name: array for name, array in tensors.items() if name not in constants}
    report = build(graph, tensors, constants, dims).compile(device=device).explain(inputs)
    assert kinds_in(report).count("fold") == 1, str(report)
    assert len(report.kernels) <= launches, str(report)
    return report


def recurrent_layer(operator, steps, batch, width, open_sizes=False, **attributes):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[operator] * width
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    weights = normal(w=(directions, gates, 5), wr=(directions, gates, width), b=(directions, 2 * gates))
    weights["wr"] *= np.sqrt(np.float32(gates))
    feeds = normal(x=(steps, batch, 5))
    outputs = "y0, y1, y2" if operator == "LSTM" else "y0, y1"
    proto = around(f"{outputs} = {operator}(x, w, wr, b)", feeds, weights, open_sizes=open_sizes)
    proto.graph.input[0].type.tensor_type.shape.dim[2].dim_value = 5
    attributes["hidden_size"] = width
    proto.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    return proto, feeds


@pytest.mark.parametrize(
    ("operator", "steps", "batch", "width", "attributes"),
    [
        ("LSTM", 7, 1, 32, {}),
        ("LSTM", 40, 7, 7, {"direction": "reverse", "clip": 2.0}),
        ("GRU", 33, 37, 20, {}),
        ("GRU", 18, 3, 64, {"linear_before_reset": 1}),
        ("RNN", 768, 2, 1, {}),
    ],
)
def test_a_recurrent_layer_is_one_launch_after_its_input_product(device, operator, steps, batch, width, attributes):
    proto, feeds = recurrent_layer(operator, steps, batch, width, **attributes)
    model = load(proto, device)
    assert_same(model.run(feeds), run_onnxruntime(proto, feeds))
    report = model.explain(feeds)
    assert kinds_in(report)[1:] == ["fold"], str(report)
    assert report.kernels[1].description.startswith(f"{steps} steps of")
    assert sorted(tensor.name for tensor in report.kernels[1].writes) == sorted(model.run(feeds))


def test_a_stack_is_stored_in_its_narrow_type(device):
    def graph(ops, h, x):
        return ops.cast(ops.scan(lambda h, x: (h * 0.5 + x, h), h, x)[1], "float16")

    check_fold(graph, normal(h=(7,), x=(30, 7)), device, tolerance=2e-3)


def test_one_variant_serves_any_length_and_batch(device):
    proto, _ = recurrent_layer("LSTM", 20, 6, 8, open_sizes=True)
    model = load(proto, device)
    for steps, batch in [(20, 6), (9, 7), (31, 5)]:
        feeds = normal(x=(steps, batch, 5))
        assert_same(model.run(feeds), run_onnxruntime(proto, feeds))
    assert model.stats.variants == 1
    assert kinds_in(model.explain(feeds))[1:] == ["fold"]
    assert model.check(feeds).passed
    empty = model.run(normal(x=(0, 3, 5)))
    assert empty["y0"].shape == (0, 1, 3, 8)
    assert not empty["y1"].any()


@pytest.mark.parametrize(("steps", "channels", "states", "is_open"), [(50, 70, 16, False), (21, 7, 5, True)])
def test_a_selective_scan_stores_no_states(device, steps, channels, states, is_open):
    """Written on whole sequences, as for an associative scan."""

    def graph(ops, x, dt, a, b, c, h):
        rate = dt[..., None] * dt[..., None]
        decays, inputs = ops.exp(-rate * (a * a)), rate * b[:, :, None] * x[..., None]
        steps_first = [ops.transpose(values, (1, 0, 2, 3)) for values in (decays, inputs)]
        last, all_states = ops.scan(lambda h, decay, more: (h * decay + more,) * 2, h, steps_first)
        return last, ops.sum(ops.transpose(all_states, (1, 0, 2, 3)) * c[:, :, None], -1)

    wide, narrow = (2, steps, channels), (2, steps, states)
    tensors = normal(x=wide, dt=wide, a=(channels, states), b=narrow, c=narrow, h=(2, channels, states))
    dims = {name: (2, "t", tensors[name].shape[2]) for name in ("x", "dt", "b", "c")} if is_open else None
    report = check_fold(graph, tensors, device, 3, dims=dims)
    assert all(len(tensor.shape) < 4 or 1 in tensor.shape for kernel in report.kernels for tensor in kernel.writes)


@pytest.mark.parametrize(("steps", "shape"), [(8193, (1,)), (19, (7, 768)), (100, ())])
def test_an_elementwise_scan_backwards(device, steps, shape):
    def graph(ops, h, a, b):
        last, stack = ops.scan(lambda h, a, b: (ops.tanh(h * a) + b, h), h, [a[::-1], b])
        return last, stack[::-1]

    check_fold(graph, normal(h=shape, a=(steps, *shape), b=(steps, *shape)), device)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 5e-5), ("float16", 2e-2)])
@pytest.mark.parametrize("constants", [(), ("wx", "wh")])
def test_a_cell_with_a_norm_has_its_input_product_hoisted(device, constants, dtype, tolerance):
    def graph(ops, h, x, wx, wh):
        def step(h, x):
            h = ops.tanh(layer_norm(ops, 2 * (x @ wx) + h @ wh * 0.5))
            return h, softmax(ops, h)

        return ops.scan(step, h, x)

    tensors = normal(dtype, h=(5, 24), x=(20, 5, 9), wx=(9, 24), wh=(24, 24))
    packs = device == "cpu" and not constants
    check_fold(graph, tensors, device, 2 + packs, constants, tolerance=tolerance)


def test_states_of_other_types_that_trade_places(device):
    def graph(ops, a, b, best, seen, x):
        def step(trip, a, b, best, seen):
            mixed = a * 0.5 + ops.take(x, trip, 0)
            best = ops.argmax(mixed + ops.take_along_axis(b, best, 1), 1, keepdims=True)
            return b, mixed, best, seen ^ (mixed > 0), best + trip

        return ops.for_loop(23, step, [a, b, best, seen])

    tensors = normal(a=(6, 5), b=(6, 5), x=(23, 6, 5))
    check(graph, tensors | {"best": np.zeros((6, 1), np.int64), "seen": tensors["a"] > 0}, device)


def test_a_counted_onnx_loop_passes_its_weights_on(device):
    text = """(float[t, 3, 4] x, float[3, 4] h) => (float[3, 4] last, float[4, 4] same, float[t, 3, 4] y) {
        m = Shape<end = 1>(x)
        last, same, y = Loop(m, "", h, w) <body = b (int64 i, bool c, float[3, 4] state, float[4, 4] weights)
                => (bool again, float[3, 4] next, float[4, 4] kept, float[3, 4] row) {
            again = Identity(c)
            kept = Identity(weights)
            input = Gather(x, i)
            product = MatMul(state, weights)
            sum = Add(product, input)
            next = Tanh(sum)
            row = Neg(next)
        }>
    }"""
    proto, feeds = parse(text, **normal(w=(4, 4))), normal(x=(30, 3, 4), h=(3, 4))
    model = load(proto, device)
    assert_same(model.run(feeds), run_onnxruntime(proto, feeds))
    assert sorted(kinds_in(model.explain(feeds))) == ["fold", "map"]


@pytest.mark.parametrize(
    "mix",
    [
        lambda ops, h: ops.concat([h[1:], h[:1]], 0),
        lambda ops, h: ops.pad(h[:-1], [(1, 0), (0, 0)]),
        lambda ops, h: h[::-1],
        lambda ops, h: ops.mean(h, 0, keepdims=True),
        lambda ops, h: ops.transpose(h, (1, 0)),
    ],
    ids=["rolled", "shifted", "flipped", "averaged", "transposed"],
)
def test_rows_that_read_each_other(device, mix):
    def graph(ops, h, x):
        return ops.scan(lambda h, x: (ops.tanh(0.4 * h + 0.5 * mix(ops, h) + x), h), h, x)

    check(graph, normal(h=(40, 40), x=(17, 40, 40)), device)


@pytest.mark.parametrize("step_of_rows", [1, -1])
def test_a_stacked_value_that_the_step_reads_again(device, step_of_rows):
    def graph(ops, h, x, w, wide):
        def step(h, x):
            inner = ops.tanh(h @ wide + x)
            return 0.5 * (inner[::step_of_rows] @ w), inner

        return ops.scan(step, h, x)

    tensors = normal(h=(130, 6), x=(17, 130, 200), wide=(6, 200), w=(200, 6))
    check(graph, tensors, device, constants=["w", "wide"])


def test_large_weights_take_a_launch_for_each_step_on_a_gpu(device):
    def graph(ops, h, x, w):
        return ops.scan(lambda h, x: (ops.tanh(h @ w * 0.5 + x), h), h, x)

    tensors = normal(h=(1, 768), x=(17, 1, 768), w=(768, 768))
    check(graph, tensors, device, constants=["w"])
    report = build(graph, tensors, ["w"]).compile(device=device).explain({"h": tensors["h"], "x": tensors["x"]})
    assert ("fold" in kinds_in(report)) == (device == "cpu")
    assert any("each step" in miss.reason for miss in report.missed) == (device != "cpu")


@pytest.mark.parametrize("steps", [17, 18])
def test_unfused_steps_keep_their_tensors_apart(device, steps):
    proto, feeds = recurrent_layer("LSTM", steps, 3, 7, direction="bidirectional")
    model = load(proto, device, fuse=False)
    assert_same(model.run(feeds), run_onnxruntime(proto, feeds))
    report = model.explain(feeds, profile=device == "cpu")
    assert "fold" not in kinds_in(report)
    assert device != "cpu" or {kernel.launches for kernel in report.kernels if kernel.scope} == {steps}


def test_a_step_with_attention_and_experts(device):
    def graph(ops, h, x, routes, w):
        def step(h, x, route):
            mixed = ops.reshape(attention(ops, h, x, x, causal=True), (48, 1, 16))
            return ops.tanh(ops.reshape(mixed @ ops.take(w, route, 0), h.shape)), h

        return ops.scan(step, h, [ops.transpose(x, (1, 0, 2, 3, 4)), routes])

    tensors = normal(h=(2, 2, 12, 16), x=(2, 17, 2, 12, 16), w=(3, 16, 16))
    check(graph, tensors | {"routes": np.arange(17 * 48).reshape(17, 48) * 7 % 11 % 3}, device, constants=["w"])


@pytest.mark.parametrize("layers", [8, 24])
def test_the_temporaries_of_a_step_take_turns(layers):
    def graph(ops, h):
        def step(_, h):
            for _ in range(layers):
                h = ops.tanh(h - ops.mean(h, 0)) @ ops.transpose(h[:8] * 0.1, (1, 0))
            return h

        return ops.for_loop(17, step, h)

    tensors = normal(h=(4096, 8))
    model = build(graph, tensors).compile()
    model.run(tensors)
    assert model.stats.arena_bytes < 7 * tensors["h"].nbytes


def test_a_layer_keeps_its_state_from_run_to_run(device):
    proto, feeds = recurrent_layer("GRU", 20, 3, 8)
    wanted = run_onnxruntime(proto, {"x": feeds["x"]})["y1"]
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 10
    proto.graph.input.append(helper.make_tensor_value_info("h", 1, (1, 3, 8)))
    proto.graph.node[0].input.extend(["", "h"])
    state = load(proto, device).state({"y1": "h"})
    state.run({"x": feeds["x"][:10]})
    assert_close(state.run({"x": feeds["x"][10:]})["y0"][-1], wanted, 1e-5)


def test_a_bad_index_in_a_step_fails_the_run(device):
    def graph(ops, h, table, positions):
        return ops.scan(lambda h, position: h + ops.take(table, position, 0), h, positions)

    tensors = normal(h=(3,), table=(4, 3)) | {"positions": ints(*[1] * 19)}
    model = build(graph, tensors).compile(device=device)
    assert_close(model.run(tensors)["0"], tensors["h"] + 19 * tensors["table"][1], 1e-5)
    with pytest.raises(fusile.Error, match="index 4"):
        model.run(tensors | {"positions": ints(*[1] * 18, 4)})


@pytest.mark.parametrize(("batch", "width"), [(1, 300), (50, 33)])
def test_threads_share_the_columns_or_the_rows(batch, width):
    proto, feeds = recurrent_layer("LSTM", 19, batch, width)
    for threads in (1, 2):
        assert_same(load(proto, threads=threads).run(feeds), run_onnxruntime(proto, feeds))
