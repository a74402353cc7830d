"""What ONNX Runtime lets a caller feed beyond a model's declared inputs: initializers, and scalars as vectors."""

import pickle
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import fusile
from onnx_models import assert_same, floats, ints, load, normal, parse, run_onnxruntime

LAYER = parse(
    "(float[N, 96] x, float[96, 80] w, float[B] b, float[1] unused) => (y) { p = MatMul(x, w) y = Add(p, b) }",
    w=normal(96, 80),
    b=normal(80),
    unused=floats(0),
)
X = {"x": normal(3, 96)}


def test_an_initializer_is_a_constant_until_it_is_fed(device):
    model = load(LAYER, device)
    assert [info.name for info in model.inputs] == ["x"]
    assert {x.name: x.shape for x in model.overridable_initializers} == {"w": (96, 80), "b": ("B",), "unused": (1,)}
    for more in [{}, {"b": floats(7)}, {"w": -normal(96, 80)}, {"w": normal(96, 80) ** 2, "b": normal(80) * 2}, {}]:
        assert_same(model.run(X | more), run_onnxruntime(LAYER, X | more))
    assert_same(model.run(X | {"unused": floats(1)}), model.run(X))


def test_listing_weights_as_inputs_costs_nothing():
    listed = load(LAYER)
    plain = load(parse("(float[N, 96] x) => (y) { p = MatMul(x, w) y = Add(p, b) }", w=normal(96, 80), b=normal(80)))
    assert [k.source for k in listed.explain(X, source=True).kernels] == [
        k.source for k in plain.explain(X, source=True).kernels
    ]


def test_other_values_compile_nothing():
    model = load(LAYER)
    for value in range(4):
        model.run(X | {"b": floats(value)})
    assert model.stats.variants == 1


def test_a_fed_initializer_may_decide_a_shape(device):
    proto = parse("(float[6] x, int64[2] shape) => (y) { y = Reshape(x, shape) }", shape=ints(2, 3))
    model = load(proto, device)
    for feeds in ({"x": normal(6)}, {"x": normal(6), "shape": ints(6, -1)}):
        assert_same(model.run(feeds), run_onnxruntime(proto, feeds))


def test_every_call_that_takes_inputs_takes_initializers(tmp_path):
    feeds = X | {"b": floats(7)}
    model, expected = load(LAYER, shapes={"x": [3, 96]}), run_onnxruntime(LAYER, feeds)
    assert model.check(feeds).passed
    assert "b" in [tensor.name for kernel in model.explain(feeds).kernels for tensor in kernel.reads]
    assert sorted(model.random_inputs(given={"b": feeds["b"]})) == ["b", "x"]
    model.save(tmp_path / "layer.fusile")
    for copy in (fusile.load(tmp_path / "layer.fusile"), pickle.loads(pickle.dumps(model))):
        assert_same(copy.run(feeds), expected)
    with pytest.raises(fusile.Error, match=r'"x" must have the shape \[3, 96\]'):
        model.run(feeds | {"x": normal(4, 96)})


def test_a_session_lists_and_takes_them():
    ours, theirs = (kind.InferenceSession(LAYER.SerializeToString()) for kind in (fusile, onnxruntime))
    listed = [sorted((x.name, x.type, x.shape) for x in s.get_overridable_initializers()) for s in (ours, theirs)]
    assert listed[0] == listed[1]
    assert_same({"y": ours.run(None, X | {"b": [7.0]})[0]}, run_onnxruntime(LAYER, X | {"b": floats(7)}))


def test_the_command_takes_them(tmp_path):
    feeds = X | {"b": floats(7)}
    (tmp_path / "layer.onnx").write_bytes(LAYER.SerializeToString())
    np.savez(tmp_path / "feeds.npz", **feeds)
    command = [sys.executable, "-m", "fusile", "run", "layer.onnx", "-i", "feeds.npz", "-o", "y.npz"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert_same(dict(np.load(tmp_path / "y.npz")), run_onnxruntime(LAYER, feeds))


def test_a_state_takes_them_in_any_run():
    text = "(float[1, T] past, float gain, float[1, 1] step) => (all, y) "
    text += "{ new = Mul(step, gain) all = Concat<axis = 1>(past, new) y = ReduceSum<keepdims = 0>(all) }"
    state = load(parse(text, step=floats([1]))).state({"all": "past"}, capacity=8)
    runs = [{"gain": np.float32(1)}, {"gain": np.float32(2), "step": floats([10])}, {"gain": floats(300)}]
    assert [state.run(feeds)["y"].item() for feeds in runs] == [1, 21, 321]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"b": ints(1)}, '"b" must be float32'),
        ({"w": normal(96, 81)}, r'"w" must have the shape \[96, 80\]'),
        ({"p": floats(1)}, 'no input "p"'),
    ],
)
def test_bad_feeds_are_refused(more, message):
    with pytest.raises(fusile.Error, match=message):
        load(LAYER).run(X | more)


def test_an_initializer_that_is_no_input_cannot_be_fed():
    with pytest.raises(fusile.Error, match='no input "w"'):
        load(parse("(float[2] x) => (y) { y = Add(x, w) }", w=floats(1, 2))).run({"x": floats(1, 2), "w": floats(3, 4)})


def test_a_scalar_takes_the_shape_of_a_vector_of_one(device):
    proto = parse(
        """(float[2, 3] x, float gain, int64 count, bool flag, float bias) => (y0, y1, y2, y3) {
            y0 = Mul(x, gain) y1 = Add(gain, bias) y2 = Range(zero, count, one)
            y3 = If(flag) <then_branch = a () => (t) { t = Neg(x) }, else_branch = b () => (e) { e = Abs(x) }> }""",
        zero=np.int64(0),
        one=np.int64(1),
        bias=np.float32(5),
    )
    model = load(proto, device)
    scalars = {"gain": np.array(2, np.float32), "count": np.array(3), "flag": np.array(True)}
    vectors = {name: x[None] for name, x in scalars.items()}
    for given in (vectors, scalars, scalars | {"bias": floats(1)}):
        feeds = given | {"x": normal(2, 3)}
        assert_same(model.run(feeds), run_onnxruntime(proto, feeds))
    with pytest.raises(fusile.Error, match=r'"gain" must have the shape \[\], but has \[3\]'):
        model.run(feeds | {"gain": normal(3)})


def test_tensors_feed_initializers_and_scalars_too():
    model = load(
        parse("(float[2] x, float gain, float[2] b) => (y) { p = Mul(x, gain) y = Add(p, b) }", b=floats(1, 2))
    )
    x = fusile.tensor(floats(3, 4))
    np.testing.assert_array_equal(model(x, floats(2))["y"].numpy(), [7, 10])
    gradient = fusile.grad(lambda b: (model(x, floats(2), b=b)["y"] ** 2).sum())(fusile.tensor(floats(0, -1)))
    np.testing.assert_array_equal(gradient.numpy(), [12, 14])
