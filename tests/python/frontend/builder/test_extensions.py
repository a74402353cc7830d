"""Composites for custom ONNX operators, and passes."""

import numpy as np
import pytest

import fusile
from fusile import ops
from graph_checks import assert_close, build, normal
from onnx_models import parse

X, W = normal(x=(70, 40), w=(40, 24)).values()


def custom(nodes, outputs="float[rows, 24] y", functions=""):
    return parse(f"(float[rows, 40] x) => ({outputs}) {{ {nodes} }}", functions=functions, w=W).SerializeToString()


SNAKE = custom("h = MatMul(x, w) y = local.Snake<frequency = 2.0>(h)")


def snake(graph, x, frequency=1.0):
    return x + ops.sin(x * frequency) ** 2 / frequency


def test_a_composite_fuses_like_a_built_in_operator(device):
    model = fusile.load(SNAKE, device=device, composites={"local.Snake": snake})
    for x in (X, X[:9]):
        assert_close(model.run({"x": x})["y"], x @ W + np.sin(2 * x @ W) ** 2 / 2, 2e-5)
    (kernel,) = model.explain({"x": X}).kernels
    assert len(kernel.nodes) == 2
    assert model.stats.variants == 1


def test_without_it_the_operator_is_refused():
    with pytest.raises(fusile.Error, match=r"unsupported operators: local\.Snake"):
        fusile.load(SNAKE, composites={"Snake": snake})


def test_a_composite_gets_sizes_omitted_inputs_and_each_kind_of_attribute():
    seen = {}

    def split(graph, x, absent, w, **attributes):
        seen.update(attributes, absent=absent)
        product = x @ w
        return product / x.shape[0], product + graph.constant(attributes["shift"])

    attributes = 'count = 3, mode = "fast", axes = [1, 2], rates = [0.5, 2.0], shift = float[1] {7.0}'
    text = custom(f"y, z = local.Split<{attributes}>(x, , w)", "float[rows, 24] y, float[rows, 24] z")
    outputs = fusile.load(text, composites={"local.Split": split}).run({"x": X})
    assert_close(outputs["y"], X @ W / 70, 2e-5)
    assert_close(outputs["z"], X @ W + 7, 2e-5)
    assert seen.pop("shift").tolist() == [7]
    assert seen == {"absent": None, "count": 3, "mode": "fast", "axes": [1, 2], "rates": [0.5, 2.0]}


def test_a_composite_takes_the_place_of_a_built_in_operator():
    model = fusile.load(custom("h = MatMul(x, w) y = Relu(h)"), composites={"Relu": lambda graph, x: abs(x)})
    assert_close(model.run({"x": X})["y"], abs(X @ W), 2e-5)


@pytest.mark.parametrize(
    ("composite", "error", "message"),
    [
        (lambda graph, x, frequency: x @ x, fusile.Error, "Snake.*inner dimensions differ"),
        (lambda graph, x, frequency: 3, fusile.Error, "what a composite returns"),
        (lambda graph, x, frequency: (), fusile.Error, "its output 0"),
        (lambda graph, x, frequency: graph.input("more", "float32", ()), fusile.Error, "cannot add inputs"),
        (lambda graph, x, frequency: 1 / 0, ZeroDivisionError, "division by zero"),
    ],
)
def test_a_faulty_composite_raises(composite, error, message):
    with pytest.raises(error, match=message):
        fusile.load(SNAKE, composites={"local.Snake": composite}).run({"x": X})


def test_a_value_that_a_composite_keeps_is_of_no_use_later():
    kept = []
    model = fusile.load(SNAKE, composites={"local.Snake": lambda graph, x, frequency: kept.append(x) or x})
    model.run({"x": X})
    for use in (lambda x: x + 1, lambda x: x.shape, lambda x: x.operands):
        with pytest.raises(fusile.Error, match="last only until"):
            use(kept[0])


def cancel_logarithms(graph, value):
    if value.primitive == "log" and value.operands[0].primitive == "exp":
        return value.operands[0].operands[0]
    return None


def test_a_pass_rewrites_the_graph(device):
    x = np.array([1, 100, 1000], np.float32)
    graph = build(lambda ops, x: ops.log(ops.exp(x)) * 2, {"x": x})
    np.testing.assert_array_equal(graph.compile(device=device, passes=[cancel_logarithms]).run({"x": x})["0"], 2 * x)


def test_passes_run_in_order_and_see_names_and_numbers():
    seen = []

    def record(graph, value):
        if value.primitive == "mul":
            seen.append((value.origin, [(operand.primitive, operand.number) for operand in value.operands]))

    graph = build(lambda ops, x: ops.log(ops.exp(x)) * 2, {"x": X})
    graph.compile(passes=[cancel_logarithms, record]).run({"x": X})
    assert seen == [("mul_0", [("input", None), ("broadcast", 2.0)])]


def test_a_pass_must_keep_each_type():
    def widen(graph, value):
        return ops.cast(value, "float64") if value.primitive == "exp" else None

    model = build(lambda ops, x: ops.exp(x), {"x": X}).compile(passes=[widen])
    with pytest.raises(fusile.Error, match=r'a pass replaces "exp_0", which is float32\[70, 40\], by float64'):
        model.run({"x": X})
