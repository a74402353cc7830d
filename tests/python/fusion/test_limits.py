"""Limits on a kernel, on the planner's work, and on a run's memory."""

import numpy as np
import pytest

import fusile
import numpy_ops
from graph_checks import assert_close, build, normal

TENSORS = normal(**{f"x{n}": (300,) for n in range(9)})


def long_sum(ops, **tensors):
    total = 0.5
    for x in tensors.values():
        total = ops.tanh(x + total)
    return total


def report_under(device, **limits):
    model = build(long_sum, TENSORS).compile(device=device, limits=limits)
    assert_close(model.run(TENSORS)["0"], long_sum(numpy_ops, **TENSORS), 2e-5)
    return model.explain(TENSORS)


def test_without_limits_it_is_one_kernel(device):
    assert len(report_under(device).kernels) == 1


def test_a_kernel_past_its_operations_is_split(device):
    report = report_under(device, operations=4)
    assert 5 <= len(report.kernels) < 18
    assert max(len(kernel.nodes) for kernel in report.kernels) <= 4
    assert report.missed


@pytest.mark.parametrize("limits", [{"inputs": 3}, {"bindings": 4}], ids=str)
def test_a_kernel_past_its_tensors_is_split(device, limits):
    report = report_under(device, **limits)
    assert 4 <= len(report.kernels) < 18
    assert max(kernel.bytes for kernel in report.kernels) <= 4 * TENSORS["x0"].nbytes


def test_a_primitive_gets_its_kernel_under_any_limit(device):
    assert len(report_under(device, operations=1, inputs=1, bindings=1).kernels) == 18


def test_a_planner_out_of_work_stops_with_a_correct_program_and_says_so(device):
    report = report_under(device, work=12)
    assert len(report.kernels) > 1
    assert "work budget" in str(report)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limits": {"registers": 3}}, 'there is no limit "registers"'),
        ({"limits": {"inputs": -1}}, "the limit on inputs must not be negative"),
        ({"limits": 3}, "limits must be a dict"),
        ({"memory_limit": "1GB"}, "memory_limit must be an int"),
    ],
)
def test_bad_limits_are_refused(options, message):
    with pytest.raises(fusile.Error, match=message):
        build(long_sum, TENSORS).compile(**options)


def costly_operand(ops, x, w):
    """The fastest plan computes the operand once, and stores it."""
    return ops.conv(ops.tanh(ops.exp(ops.sin(x))), w, padding=[1, 1])


def test_a_memory_limit_picks_a_leaner_plan(device):
    tensors = normal(np.float16, x=(2, 32, 40, 40), w=(32, 32, 3, 3))
    inputs = {"x": tensors["x"]}
    graph = build(costly_operand, tensors, ["w"])
    fastest, lean = graph.compile(device=device), graph.compile(device=device, memory_limit=0)
    assert_close(lean.run(inputs)["0"], fastest.run(inputs)["0"].astype("float32"), 3e-3)
    assert [len(model.explain(inputs).kernels) for model in (fastest, lean)] == [2, 1]


def test_a_run_past_the_memory_limit_is_refused_and_the_model_lives_on(device):
    def graph(ops, x, w):
        return ops.transpose(ops.tanh(x @ w), (1, 0)) @ ops.tanh(x @ w)

    small, large = normal(x=(100, 200), w=(200, 200)), normal(x=(5000, 200), w=(200, 200))
    model = build(graph, small, dims={"x": ("rows", 200)}).compile(device=device, memory_limit=1_000_000)
    first = model.run(small)["0"]
    with pytest.raises(fusile.Error, match=r"needs 4000000 bytes of working memory .* allows 1000000"):
        model.run(large)
    np.testing.assert_array_equal(model.run(small)["0"], first)
