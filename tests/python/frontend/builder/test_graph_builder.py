"""The graph builder's own behaviour: sizes, indexing, composites and refusals."""

import re
from pathlib import Path

import numpy as np
import pytest

import fusile
import layers
import numpy_ops
from fusile import ops
from graph_checks import assert_close, build, normal, run


def test_the_manuals_example_runs():
    manual = (Path(__file__).parents[4] / "docs" / "graph-builder.md").read_text()
    scope = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL).group(1), scope)
    assert scope["probabilities"].shape == (3, 10)
    np.testing.assert_allclose(scope["probabilities"].sum(axis=1), 1, rtol=1e-5)


def test_one_model_serves_every_size(device):
    g = fusile.GraphBuilder()
    x = g.input("x", "float32", ["n", 3])
    n = x.shape[0]
    g.output("steps", x[1:] - x[:-1])
    g.output("scaled", ops.reshape(x, [-1]) * n)
    g.output("count", g.constant((n * 3 + 1) // 2))
    model = g.compile(device=device)
    assert [(info.name, info.shape) for info in model.inputs] == [("x", ("n", 3))]
    for rows in (5, 1, 0, 130):
        array = normal(x=(rows, 3))["x"]
        found = model.run({"x": array})
        assert_close(found["steps"], np.diff(array, axis=0), 1e-6)
        assert_close(found["scaled"], array.ravel() * rows, 1e-6)
        assert found["count"] == (rows * 3 + 1) // 2


def test_a_size_that_could_be_negative_is_checked_by_the_run(device):
    def graph(ops, x):
        totals = ops.pool(x, "sum", [3])
        assert totals[::-1].shape == totals.shape
        return ops.reshape(ops.pad(totals, [(0, -1)]), [1, x.shape[0] - 3])

    model = build(graph, {"x": np.arange(5)}, dims={"x": ["n"]}).compile(device=device)
    assert model.run({"x": np.arange(5)})["0"].tolist() == [[3, 6]]
    with pytest.raises(fusile.Error, match="does not fit"):
        model.run({"x": np.arange(2)})


def test_sizes_are_expressions():
    g = fusile.GraphBuilder()
    n = g.size("n")
    x = g.input("x", np.int8, [n, "m", 4])
    assert x.shape == (n, g.size("m"), 4)
    assert ops.concat([x, x], 0).shape[0] == 2 * n
    assert (4 * n + 3) // 4 - n == 0
    assert n != fusile.GraphBuilder().size("n")
    assert repr(x) == "<fusile.Value int8 [n, m, 4]>"
    assert str(g).startswith('%0 = input "x" : int8[n, m, 4]')


@pytest.mark.parametrize("symbolic", [False, True])
def test_indexing_follows_numpy(symbolic):
    bounds = [None, -9, -2, 0, 1, 5, 9]
    keys = [slice(start, stop, step) for start in bounds for stop in bounds for step in (None, 2, -1, -3)]
    keys += [-1, (1, 2), (..., 0), (None, ..., None, slice(1, None)), ()]
    x = np.arange(15).reshape(5, 3)
    graph = build(lambda _, x: [x[key] for key in keys], {"x": x}, dims={"x": ("n", "m")} if symbolic else None)
    for key, found in zip(keys, graph.compile(device="reference").run({"x": x}).values(), strict=True):
        np.testing.assert_array_equal(found, x[key], err_msg=str(key), strict=True)


COMPOSITES = {
    "relu": (ops.relu, layers.relu),
    "gelu": (ops.gelu, layers.gelu),
    "silu": (ops.silu, layers.silu),
    "sigmoid": (ops.sigmoid, lambda _, x: 1 / (1 + np.exp(-x))),
    "softmax": (ops.softmax, layers.softmax),
    "log_softmax": (lambda x: ops.log_softmax(x, 1), lambda o, x: np.log(layers.softmax(o, x, 1))),
    "layer_norm": (lambda x: ops.layer_norm(x, (1, 2)), lambda o, x: layers.layer_norm(o, x, (1, 2))),
    "rms_norm": (ops.rms_norm, layers.rms_norm),
    "group_norm": (
        lambda x: ops.group_norm(x, 2),
        lambda o, x: layers.layer_norm(o, x.reshape(4, -1)).reshape(x.shape),
    ),
    "mean": (ops.mean, lambda _, x: x.mean()),
    "narrow": (lambda x: ops.narrow(x, 2, -3, 2), lambda _, x: x[..., 2:4]),
    "pad": (
        lambda x: ops.pad(x, [(-2, 1, 1)], 7),
        lambda _, x: np.stack([x, x * 0 + 7], -1).reshape(2, 4, 10)[..., 2:],
    ),
    "numbers": (lambda x: np.float32(2) * x + np.int8(1) - 2**x, lambda _, x: 2 * x + 1 - 2**x),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_composite(device, name):
    function, oracle = COMPOSITES[name]
    x = normal(x=(2, 4, 5))["x"]
    (found,) = run(lambda _, x: function(x), device, x=x)
    assert_close(found, oracle(numpy_ops, x.astype(np.float64)), 1e-5)


def test_gather_nd(device):
    x, at = np.arange(24).reshape(2, 3, 4), np.array([[1, 2], [0, -1]])
    (found,) = run(lambda _, x, at: ops.gather_nd(x, at), device, x=x, at=at)
    np.testing.assert_array_equal(found, x[at[:, 0], at[:, 1]])


def test_nodes_can_be_named():
    g = fusile.GraphBuilder()
    x = g.input("x", "float32", [4])
    g.name_nodes("head")
    y = ops.exp(x) * x
    g.name_nodes("")
    g.output("y", ops.sin(y))
    assert g.compile().explain().kernels[0].nodes == ["head", "sin_0"]


def test_a_model_is_a_snapshot(device):
    g = fusile.GraphBuilder()
    weights = np.ones(10_000, np.int64)
    x = g.input("x", "int64", [])
    g.output("y", g.constant(weights) + x + (2**60 + 1))
    model = g.compile(device=device)
    weights[:] = 0
    g.output("later", x)
    del g, x
    found = model.run({"x": np.int64(1)})
    assert list(found) == ["y"]
    assert (found["y"] == 2**60 + 3).all()


REFUSALS = {
    "x + g.input('y', 'float32', ['m', 4])": r"add: .*\[n, 4\] and \[m, 4\]",
    "x @ x": r"matmul: inner dimensions differ: \[n, 4\] × \[n, 4\]",
    "x + whole": "add: element types differ: float32 and int8",
    "ops.exp(whole)": "exp: int8",
    "whole + 0.5": "0.5 does not fit int8",
    "whole + 128": "128 does not fit int8",
    "x + np.ones(4)": "must be a fusile.Value",
    "x + None": "not None",
    "ops.maximum(1, 2)": "must be a value",
    "ops.sum(x, 2)": "sum: axis 2 is out of range",
    "ops.reshape(x, [3, -1])": "reshape",
    "ops.concat([], 0)": "nothing to concatenate",
    "ops.pad(x, [(1, 2, -1)])": "negative",
    "ops.pool(x, 'median', [2])": "median",
    "ops.pool(x, 'max', [2], strides=[0])": "positive",
    "ops.pool(x, 'max', [2], strides=[1, 1])": "strides",
    "ops.pool(x, 'max', [2, 2, 2])": "pool",
    "ops.conv(x[0], x[0])": "conv",
    "x[:, 4]": "do not lie within",
    "x[0, 0, 0]": "too many indices",
    "x[::0]": "step",
    "x[x]": "an index must be",
    "bool(x)": "no truth",
    "g.size('n') // 0": "positive",
    "x + other.input('x', 'float32', [4])": "another graph",
    "x * other.size('n')": "another graph",
    "g.input('x', 'float32', [1])": 'already an input "x"',
    "g.input('y', 'float32', [-1])": "negative",
    "g.input('y', 'float32', [g.size('n') + 1])": "a number or a named size",
    "g.compile()": "no outputs",
    "g.output('y', x), g.output('y', x)": 'already an output "y"',
    "g.output('y', x * g.size('k')), g.compile()": '"k" is not a dimension of any input',
}


@pytest.mark.parametrize("call", REFUSALS)
def test_a_bad_call_is_refused_at_once(call):
    g = fusile.GraphBuilder()
    x, whole = g.input("x", "float32", ["n", 4]), g.input("whole", "int8", [4])
    with pytest.raises(fusile.Error, match=REFUSALS[call]):
        eval(call, {"np": np, "ops": ops, "g": g, "other": fusile.GraphBuilder(), "x": x, "whole": whole})


def test_sizes_that_do_not_fit_are_refused_by_the_run(device):
    tensors = normal(a=(4,), b=(4,))
    model = build(lambda _, a, b: (a + b)[3], tensors, dims={"a": ["n"], "b": ["n"]}).compile(device=device)
    model.run(tensors)
    with pytest.raises(fusile.Error, match='"n" is 4 in input "a", but 5 in input "b"'):
        model.run(normal(a=(4,), b=(5,)))
    with pytest.raises(fusile.Error, match="do not lie within"):
        model.run(normal(a=(3,), b=(3,)))
