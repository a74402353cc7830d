"""The graph in a report, and its profile."""

import json
import re

import numpy as np
import pytest

import fusile
from explained_models import AWKWARD_NAMES, awkward_model, residual_layers
from fusile import ops
from graph_checks import normal
from small_models import DENSE, LOOKUP, floats


def test_a_kernel_lists_its_nodes_edges_and_tensors(device):
    report = fusile.load(DENSE, device=device).explain({"x": floats(64, 8)})
    (kernel,) = report.kernels
    assert report.device.startswith(device)
    assert list(zip(kernel.nodes, kernel.operators, strict=True)) == [
        ("product", "MatMul"),
        ("shift", "Add"),
        ("clamp", "Relu"),
    ]
    assert kernel.edges == [(0, 1), (1, 2)]
    assert sorted((tensor.role, tensor.shape) for tensor in kernel.reads) == [
        ("constant", [5]),
        ("constant", [8, 5]),
        ("input", [64, 8]),
    ]
    (y,) = kernel.writes
    assert (y.name, y.role, y.dtype, y.shape, y.writer) == ("y", "output", "float32", [64, 5], 0)
    assert 0 < kernel.floor_us < kernel.estimated_us
    assert (kernel.measured_us, report.profile) == (None, None)


def test_tensors_and_misses_name_their_kernels(device):
    report = residual_layers(3, device).explain()
    assert [sorted(t.writer for t in k.reads if t.role == "temporary") for k in report.kernels] == [
        [],
        [0],
        [1],
        [1, 2],
        [3],
        [3, 4],
    ]
    assert sorted(miss.kernels for miss in report.missed) == [[0, 1], [1, 2], [1, 3], [2, 3], [3, 4], [3, 5], [4, 5]]
    for miss in report.missed:
        assert all(node in report.kernels[k].nodes for node, k in zip(miss.nodes, miss.kernels, strict=True))


def test_the_source_of_equal_kernels_is_printed_once():
    report = residual_layers(3).explain(source=True)
    assert [kernel.code for kernel in report.kernels] == [0, 1, 0, 1, 0, 1]
    assert [line for line in str(report).splitlines() if line.startswith("Kernel")] == [
        "Kernels 0, 2, 4:",
        "Kernels 1, 3, 5:",
    ]


def test_a_profile_times_every_kernel_and_adds_up(device):
    report = residual_layers(2, device).explain(profile=True)
    times = np.array([kernel.measured_us for kernel in report.kernels])
    ratios = times / [kernel.estimated_us for kernel in report.kernels]
    assert (times > 0).all() and report.profile.run_us > 0
    assert report.profile.kernels_us == pytest.approx(times.sum())
    assert report.profile.well_estimated == pytest.approx(times[abs(np.log2(ratios)) <= 1].sum() / times.sum())
    assert f"within a factor of 2 for {report.profile.well_estimated:.1%}" in str(report)
    parsed = json.loads(report.to_json())
    assert [kernel["measured_us"] for kernel in parsed["kernels"]] == list(times)
    assert parsed["profile"]["well_estimated"] == report.profile.well_estimated


def test_a_profile_scales_all_estimates_by_the_speed_that_it_notes():
    model = residual_layers(2, "cpu")
    nominal, profiled = model.explain(), model.explain(profile=True)
    (note,) = profiled.notes
    speed = float(note.partition("multiplies at ")[2].split()[0])
    for before, after in zip(nominal.kernels, profiled.kernels, strict=True):
        assert before.estimated_us / after.estimated_us == pytest.approx(speed, abs=0.006)
        assert before.floor_us / after.floor_us == pytest.approx(speed, abs=0.006)


def test_a_profile_leaves_donated_inputs_and_later_runs_alone(device):
    g = fusile.GraphBuilder()
    count = g.input("count", "float32", [16])
    g.output("next", count + 1, donor=count)
    model = g.compile(device=device)
    inputs = {"count": np.zeros(16, np.float32)}
    assert model.explain(inputs, profile=True).kernels[0].measured_us > 0
    assert not inputs["count"].any()
    assert (model.run(inputs)["next"] == 1).all()


@pytest.mark.parametrize("is_taken", [True, False])
def test_a_profile_counts_trips_and_skips_the_other_arm(device, is_taken):
    g = fusile.GraphBuilder()
    x, w = g.input("x", "float32", [8, 8]), g.input("w", "float32", [8, 8])
    _, looped = ops.while_loop(lambda n, _: n < 20, lambda n, x: (n + 1, ops.tanh(x)), [g.constant(np.array(0)), x])
    g.output("y", ops.cond(g.input("flag", "bool", []), lambda: ops.cumsum(looped @ w, 0), lambda: -looped))
    inputs = normal(x=(8, 8), w=(8, 8)) | {"flag": np.array(is_taken)}
    report = g.compile(device=device).explain(inputs, profile=True)
    launches = sorted((kernel.kind, kernel.launches) for kernel in report.kernels)
    assert launches == [("contract", is_taken), ("map", not is_taken), ("map", 20), ("scan", is_taken)], str(report)
    assert all((kernel.measured_us is None) == (kernel.launches == 0) for kernel in report.kernels)
    ((producer, consumer),) = [miss.kernels for miss in report.missed if miss.kernels]
    assert (report.kernels[producer].kind, report.kernels[consumer].kind) == ("contract", "scan")
    assert report.kernels[consumer].reads[0].writer == producer


def test_a_profile_refuses_what_a_run_does(device):
    model = fusile.load(LOOKUP, device=device)
    with pytest.raises(fusile.Error, match="lookup"):
        model.explain({"ids": np.array([99])}, profile=True)
    with pytest.raises(fusile.Error, match="profile must be"):
        model.explain(profile="yes")


def test_names_stay_comments_in_source_and_text_in_the_table(device):
    model = awkward_model(device)
    assert model.check()
    report = model.explain(source=True)
    (kernel,) = report.kernels
    assert kernel.nodes == json.loads(report.to_json())["kernels"][0]["nodes"] == AWKWARD_NAMES
    mentions = [line for line in kernel.source.split("\n") if "#error" in line or "script" in line]
    assert mentions and all(line.lstrip().startswith(("; ", "// ")) for line in mentions)
    assert not any(control in str(report) for control in "\r\x1b")


def test_names_need_not_be_utf8():
    g = fusile.GraphBuilder()
    g.name_nodes("bad\udcff")
    g.output("y", -g.input("x", "float32", [3]))
    report = g.compile().explain(source=True)
    assert report.kernels[0].nodes == ["bad\udcff"]
    assert json.loads(report.to_json())["kernels"][0]["nodes"] == ["bad\ufffd"]
    assert "bad\ufffd" in report.to_html()


def attend(x, w, b):
    return ops.softmax(x @ ops.transpose(w, [1, 0]), -1) @ w


DESCRIBED = {
    "elementwise": lambda x, w, b: ops.tanh(x) * b,
    "copy": lambda x, w, b: ops.transpose(x, [1, 0]),
    "gather + elementwise": lambda x, w, b: ops.take(x, ops.cast(b, "int64"), 0),
    "reduction": lambda x, w, b: ops.sum(x * x, [1]),
    "softmax": lambda x, w, b: ops.softmax(x, -1),
    "log-sum-exp": lambda x, w, b: ops.log_softmax(x, -1),
    "LayerNorm": lambda x, w, b: (x - ops.mean(x, [1], keepdims=True)) / ops.sqrt(variance(x) + 1e-5),
    "RMSNorm": lambda x, w, b: x / ops.sqrt(ops.mean(x * x, [1], keepdims=True) + 1e-5),
    "scan": lambda x, w, b: ops.cumsum(x, 1),
    "GEMV + ReLU": lambda x, w, b: ops.relu(x[:1] @ w),
    "GEMM + bias + GELU": lambda x, w, b: ops.gelu(x @ w + b),
    "GEMM + GELU": lambda x, w, b: gelu_by_hand(x @ w),
    "GEMM + SiLU": lambda x, w, b: (y := x @ w) * ops.sigmoid(y),
    "GEMM + sigmoid": lambda x, w, b: x * ops.sigmoid(x @ w),
    "GEMM + clamp": lambda x, w, b: ops.minimum(ops.relu(x @ w), 6),
    "GEMM + bias + residual": lambda x, w, b: x + (x @ w + b),
}


def variance(x):
    return ops.mean((x - ops.mean(x, [1], keepdims=True)) ** 2, [1], keepdims=True)


def gelu_by_hand(x):
    return 0.5 * x * (1 + ops.tanh(0.7979 * (x + 0.044715 * x**3)))


def descriptions_of(function, device="cpu"):
    g = fusile.GraphBuilder()
    g.output(
        "y", function(g.input("x", "float32", [96, 64]), g.constant(floats(64, 64)), g.input("b", "float32", [64]))
    )
    return [kernel.description for kernel in g.compile(device=device).explain().kernels]


@pytest.mark.parametrize("description", DESCRIBED)
def test_a_kernel_is_described_by_its_arithmetic(description):
    assert descriptions_of(DESCRIBED[description]) == [description]


def test_a_single_row_tells_a_residual_from_a_bias():
    assert descriptions_of(lambda x, w, b: (y := ops.cumsum(x[:1], 1)) @ w + y) == ["scan", "GEMV + residual"]
    assert descriptions_of(lambda x, w, b: x[:1] @ w + b) == ["GEMV + bias"]


def test_attention_is_flash_attention_where_its_softmax_is_online(device):
    assert descriptions_of(attend, device) == ["fused attention" if device == "cpu" else "FlashAttention"]


def test_the_backward_pass_of_attention_is_named(device):
    g = fusile.GraphBuilder()
    q, k = (g.input(name, "float32", [2, 256, 64]) for name in "qk")
    y = ops.softmax(q @ ops.transpose(k, [0, 2, 1]), -1) @ k
    g.output("gradient", *ops.gradients([y], [y], [q]))
    assert g.compile(device=device).explain().kernels[-1].description.lower().endswith("attention backward")


@pytest.mark.parametrize(
    ("window", "description"),
    [
        ((64, 64, 1, 1), "convolution"),
        ((64, 64, 3, 3), "convolution (Winograd)"),
        ((64, 1, 3, 3), "depthwise convolution"),
    ],
)
def test_a_convolution_is_named_with_its_method(window, description):
    g = fusile.GraphBuilder()
    x = g.input("x", "float32", [1, 64, 30, 30])
    g.output("y", ops.relu(ops.conv(x, g.constant(floats(*window)), groups=64 // window[1])))
    assert f"{description} + ReLU" in [kernel.description for kernel in g.compile().explain().kernels]


def test_the_table_shows_a_repeated_layer_once():
    report = residual_layers(12).explain()
    assert "12 times, as kernels 0 to 23:" in str(report)
    assert re.findall(r"^│ +(\d+)  ([^\d]+?)  ", str(report), re.M) == [("0", "scan"), ("1", "GEMM + residual")]
    assert len(json.loads(report.to_json())["kernels"]) == 24


@pytest.mark.parametrize("profile", [False, True])
def test_the_table_fits_a_terminal(profile):
    g = fusile.GraphBuilder()
    x = g.input("x", "float32", [2] * 12)
    for step, function in enumerate([ops.exp, ops.sin, lambda x: ops.cumsum(x, 0), ops.cos]):
        g.name_nodes(f"first{step}/{'é' * 200}/last{step}")
        x = function(x)
    g.output("y", ops.sigmoid(ops.relu(ops.softmax(x, -1) @ x + x)))
    text = str(g.compile().explain(profile=profile))
    assert max(map(len, text.splitlines())) <= 120
    assert all(part in text for part in ("first0/", "/last2", "(3 nodes)", "Not fused:"))
