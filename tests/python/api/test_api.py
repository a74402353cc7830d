"""Loading, running and inspecting a model from Python."""

import json
import pickle
import re
from types import MappingProxyType

import numpy as np
import pytest

import fusile
from small_models import DENSE, LOOKUP, SUM_AND_DIFFERENCE, TABLE, UNSUPPORTED, assert_close, dense, floats, model_bytes


@pytest.mark.parametrize("spell", [str, lambda path: path], ids=["str", "Path"])
def test_loads_a_file(tmp_path, spell):
    path = tmp_path / "modèle.onnx"
    path.write_bytes(DENSE)
    x = floats(3, 8)
    assert_close(fusile.load(spell(path)).run({"x": x})["y"], dense(x))


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_loads_a_copy_of_bytes(kind):
    serialised = bytearray(DENSE)
    model = fusile.load(serialised if kind is bytearray else kind(serialised))
    serialised[:] = bytes(len(serialised))
    x = floats(3, 8)
    assert_close(model.run({"x": x})["y"], dense(x))


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("batch", [0, 1, 7, 130])
def test_runs_at_any_size(device, fuse, batch):
    x = floats(batch, 8)
    y = fusile.load(DENSE, device=device, fuse=fuse).run({"x": x})["y"]
    assert y.dtype == np.float32
    assert_close(y, dense(x))


@pytest.mark.parametrize("options", [{"device": "auto"}, {"device": "reference"}, {"threads": 1}, {"threads": 64}])
def test_options_keep_the_answer(options):
    x = floats(300, 8)
    assert_close(fusile.load(DENSE, **options).run(MappingProxyType({"x": x}))["y"], dense(x))


def test_describes_inputs_and_outputs():
    model = fusile.load(DENSE)
    assert [(info.name, info.dtype, info.shape) for info in model.inputs] == [("x", np.float32, ("batch", 8))]
    assert repr(model.outputs) == "[TensorInfo(name='y', dtype=dtype('float32'), shape=('batch', 5))]"
    assert fusile.load(SUM_AND_DIFFERENCE).outputs[1].shape == (None, None)


def test_outputs_come_in_the_models_order():
    model = fusile.load(SUM_AND_DIFFERENCE)
    assert list(model.run(model.random_inputs())) == ["sum", "difference"]


def test_outputs_outlive_later_runs_and_the_model(device):
    model = fusile.load(DENSE, device=device)
    x = floats(4, 8)
    y = model.run({"x": x})["y"]
    model.run({"x": -x})
    del model
    assert_close(y, dense(x))


def test_explain_names_the_fused_nodes():
    report = fusile.load(DENSE).explain({"x": floats(64, 8)})
    (kernel,) = report.kernels
    assert kernel.kind == "contract"
    assert {"product", "shift", "clamp"} <= set(kernel.nodes)
    assert kernel.flops >= 2 * 64 * 8 * 5
    assert 64 * (8 + 5) * 4 <= kernel.bytes < report.unfused_bytes
    assert kernel.source == ""
    assert report.missed == []
    assert "GEMM + bias + ReLU" in str(report)


def test_explain_counts_the_unfused_launches():
    inputs = {"x": floats(64, 8)}
    unfused = fusile.load(DENSE, fuse=False).explain(inputs)
    assert len(unfused.kernels) == fusile.load(DENSE).explain(inputs).unfused_launches >= 3


def test_explain_gives_source_and_json(device):
    report = fusile.load(DENSE, device=device).explain(source=True)
    assert all(kernel.source for kernel in report.kernels)
    parsed = json.loads(report.to_json())
    assert parsed["missed"] == []
    for entry, kernel in zip(parsed["kernels"], report.kernels, strict=True):
        assert (entry["kind"], entry["nodes"]) == (kernel.kind, kernel.nodes)
        for field in ("bytes", "flops", "estimated_us", "estimated_speedup"):
            assert entry[field] == pytest.approx(getattr(kernel, field), rel=0.01)


def test_check_compares_every_output(device):
    result = fusile.load(SUM_AND_DIFFERENCE, device=device).check()
    assert result
    assert result.passed
    assert result.first_difference is None
    assert [output.name for output in result.outputs] == ["sum", "difference"]
    assert all(output.relative_error <= output.tolerance for output in result.outputs)


def test_random_inputs_follow_the_seed():
    model = fusile.load(DENSE, shapes={"x": (3, 8)})
    assert model.random_inputs()["x"].shape == (3, 8)
    assert np.array_equal(model.random_inputs(5)["x"], model.random_inputs(5)["x"])
    assert not np.array_equal(model.random_inputs(5)["x"], model.random_inputs(6)["x"])


def test_random_inputs_keep_what_is_given():
    left = floats(3, 11)
    inputs = fusile.load(SUM_AND_DIFFERENCE).random_inputs(given={"left": left})
    assert inputs["left"] is left
    assert inputs["right"].shape == (3, 11)


def test_random_indices_stay_within_their_table():
    ids = fusile.load(LOOKUP, shapes={"ids": (500,)}).random_inputs()["ids"]
    assert 0 <= ids.min() < ids.max() < len(TABLE)


def test_lists_the_devices_and_the_version():
    (cpu,) = [info for info in fusile.devices() if info.name == "cpu"]
    assert cpu.available
    assert cpu.description
    assert re.fullmatch(r"\d+\.\d+\.\d+", fusile.__version__)


def test_an_error_can_cross_processes():
    assert pickle.loads(pickle.dumps(fusile.Error("cause"))).args == ("cause",)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("no/such/model.onnx", "no/such/model.onnx"),
        ("model\0.onnx", "null character"),
        (".", r"\."),
        (b"", "ONNX"),
        (b"\xff" * 64, "ONNX"),
        (DENSE[: len(DENSE) // 2], "ONNX"),
        (UNSUPPORTED, "(?s)Frobnicate.*Twiddle"),
        (None, "a path or bytes, not None"),
        (3, "a path or bytes, not int"),
    ],
    ids=["missing", "null", "folder", "empty", "noise", "cut short", "unsupported", "None", "int"],
)
def test_refuses_a_bad_model(source, cause):
    with pytest.raises(fusile.Error, match=cause):
        fusile.load(source)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": "abacus"}, "abacus"),
        ({"device": "cuda:99"}, "(?i)cuda"),
        ({"device": 0}, "device must be a str"),
        ({"threads": -1}, "threads must not be negative"),
        ({"threads": 1.5}, "threads must be an int"),
        ({"threads": True}, "threads must be an int"),
        ({"threads": 2**40}, "threads is too large"),
        ({"fuse": "no"}, "fuse must be True or False"),
        ({"thread": 1}, 'no option "thread"'),
        ({"shapes": [(1, 8)]}, "shapes must be a dict"),
        ({"shapes": {0: (1, 8)}}, "key of shapes"),
        ({"shapes": {"x": 8}}, '"x" must be a tuple'),
        ({"shapes": {"x": ("batch", 8)}}, 'dimension 0 in the shape of "x"'),
        ({"shapes": {"x": (-1, 8)}}, "must not be negative"),
        ({"shapes": {"x": (2**70, 8)}}, "64 bits"),
        ({"shapes": {"x": ((5, 2), 8)}}, "empty range"),
        ({"shapes": {"x": (range(3, 3), 8)}}, "empty range"),
        ({"shapes": {"x": (range(1, 9, 2), 8)}}, "step of 1"),
        ({"shapes": {"z": (1, 8)}}, '"z"'),
        ({"shapes": {"x": (1,)}}, '"x"'),
        ({"shapes": {"x": (1, 9)}}, '"x"'),
    ],
    ids=str,
)
def test_refuses_a_bad_option(options, cause):
    with pytest.raises(fusile.Error, match=cause):
        fusile.load(DENSE, **options)


@pytest.mark.parametrize("method", ["run", "explain", "check"])
@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        pytest.param({}, '"x"', id="missing"),
        pytest.param({"x": floats(2, 8), "z": floats(2, 8)}, '"z"', id="unknown"),
        pytest.param({"x": np.zeros((2, 8))}, '"x".*(float32.*float64|float64.*float32)', id="float64"),
        pytest.param({"x": np.zeros((2, 8), object)}, '"x".*object', id="objects"),
        pytest.param({"x": np.zeros((2, 8), "U1")}, '"x".*str', id="strings"),
        pytest.param({"x": [[0.0] * 8]}, '"x".*not list', id="list"),
        pytest.param({"x": None}, '"x".*not None', id="None"),
        pytest.param({"x": floats(8)}, '"x"', id="rank"),
        pytest.param({"x": floats(2, 9)}, '"x".*9', id="size"),
        pytest.param({0: floats(2, 8)}, "name must be a str", id="key"),
        pytest.param([floats(2, 8)], "inputs must be a dict", id="sequence"),
        pytest.param(floats(2, 8), "inputs must be a dict", id="bare array"),
    ],
)
def test_refuses_a_bad_input_and_stays_usable(method, inputs, cause):
    model = fusile.load(DENSE)
    x = floats(2, 8)
    model.run({"x": x})
    with pytest.raises(fusile.Error, match=cause):
        getattr(model, method)(inputs)
    assert_close(model.run({"x": x})["y"], dense(x))


def test_refuses_no_inputs_at_all():
    with pytest.raises(fusile.Error, match="inputs must be a dict"):
        fusile.load(DENSE).run(None)


@pytest.mark.parametrize("warm", [False, True])
def test_refuses_sizes_that_an_operator_cannot_take(warm):
    model = fusile.load(SUM_AND_DIFFERENCE)
    if warm:
        model.run({"left": floats(3, 4), "right": floats(3, 4)})
    with pytest.raises(fusile.Error, match="4.*5|5.*4"):
        model.run({"left": floats(3, 4), "right": floats(3, 5)})


def test_names_of_dimensions_are_only_hints():
    model = fusile.load(SUM_AND_DIFFERENCE)
    for rows in (3, 1):
        left, right = floats(3, 4), floats(rows, 4, seed=2)
        assert_close(model.run({"left": left, "right": right})["sum"], left + right)


@pytest.mark.parametrize("index", [10, -11, 2**32, 2**62, -(2**63)])
def test_refuses_an_index_out_of_range_and_stays_usable(device, index):
    model = fusile.load(LOOKUP, device=device)
    with pytest.raises(fusile.Error, match="(?i)index"):
        model.run({"ids": np.array([1, index, 2])})
    assert np.array_equal(model.run({"ids": np.array([9, -10, 2])})["rows"], TABLE[[9, -10, 2]])


def test_no_message_lists_sixty_inputs():
    g = fusile.GraphBuilder()
    for i in range(60):
        g.output(f"y{i}", -g.input(f"x{i}", "float32", [2]))
    model = g.compile(device="reference")
    with pytest.raises(fusile.Error, match=r'^missing inputs "x0", .*"x7" and 52 more$'):
        model.run({})
    names = ", ".join(f"float[n{i}] x{i}" for i in range(60))
    model = fusile.load(model_bytes(f"({names}) => (float[n] y) {{ y = Add(x0, x59) }}"))
    with pytest.raises(fusile.Error, match=r"with the inputs x0 \[2\], x1 \[2\], x59 \[3\] and 57 more"):
        model.run({f"x{i}": floats(3 if i == 59 else 2) for i in range(60)})
