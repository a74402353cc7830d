"""ONNX Runtime's calling convention, and the choice of outputs."""

import warnings
import weakref

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import fusile
from onnx_models import floats, load, parse

MODEL = parse(
    "(float[N, 2] x) => (float[N, 2] y, double[?, 2] z) { inner = Neg(x) y = Relu(inner) z = Cast<to = 11>(x) }"
)
helper.set_model_props(MODEL, {"names": "çat"})
FILE = MODEL.SerializeToString()
X = floats([1, -2], [-3, 4])
Y = [[0, 2], [3, 0]]


def providers_for(device):
    first = {"cuda": ("CUDAExecutionProvider", {"device_id": 0}), "webgpu": "WebGpuExecutionProvider"}.get(device)
    return [first, "CPUExecutionProvider"] if first else None


def test_answers_as_onnxruntime_does(device):
    ours, theirs = fusile.InferenceSession(FILE, providers=providers_for(device)), onnxruntime.InferenceSession(FILE)
    assert ours.get_providers()[0].lower() == f"{device}executionprovider"
    described = [[(x.name, x.type, x.shape[1:]) for x in (*s.get_inputs(), *s.get_outputs())] for s in (ours, theirs)]
    assert described[0] == described[1]
    assert ours.get_inputs()[0].shape == ["N", 2]
    assert ours.get_modelmeta().custom_metadata_map == theirs.get_modelmeta().custom_metadata_map
    for names, x in [(None, X), (["z", "y"], X.tolist()), ([], onnxruntime.OrtValue.ortvalue_from_numpy(X))]:
        for actual, expected in zip(ours.run(names, {"x": x}), theirs.run(names, {"x": x}), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
    with pytest.raises(fusile.Error, match='no output "inner"'):
        ours.run(["inner"], {"x": X})


@pytest.mark.parametrize("library", [fusile, onnxruntime])
def test_an_ignored_option_warns_once(library, monkeypatch):
    monkeypatch.setattr(fusile._session, "_warned", set())
    options = library.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level, options.enable_profiling = 1, 3, True
    providers = ["TensorrtExecutionProvider", ("CPUExecutionProvider", {"arena": 1})]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            fusile.InferenceSession(FILE, options, providers)
    assert [(str(warning.message), warning.filename) for warning in caught] == [
        ("Fusile ignores the provider TensorrtExecutionProvider", __file__),
        ("Fusile ignores the option arena of CPUExecutionProvider", __file__),
        ("Fusile ignores the session option enable_profiling", __file__),
    ]


def test_io_binding(device):
    session = fusile.InferenceSession(FILE, providers=providers_for(device))
    binding, y = session.io_binding(), np.empty((2, 2), np.float32)
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, 1, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    assert y.tolist() == Y
    assert [array.tolist() for array in binding.copy_outputs_to_cpu()] == [X.tolist(), Y]
    binding.bind_ortvalue_input("x", binding.get_outputs()[1])
    binding.clear_binding_outputs()
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].numpy().tolist() == Y


def test_a_result_holds_the_value_that_it_was_written_into():
    session, y = fusile.InferenceSession(FILE), np.empty((2, 2), np.float32)
    binding, memory = session.io_binding(), weakref.ref(y)
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", onnxruntime.OrtValue.ortvalue_from_numpy(y))
    session.run_with_iobinding(binding)
    row = binding.get_outputs()[0].numpy()[1]
    del binding, y
    assert memory() is not None and row.tolist() == Y[1]
    del row
    assert memory() is None


@pytest.mark.parametrize("library", [fusile, onnxruntime])
def test_the_address_of_a_result_serves_later_runs(library):
    session = library.InferenceSession(FILE)
    first, second = session.io_binding(), session.io_binding()
    first.bind_cpu_input("x", X)
    first.bind_output("y")
    second.bind_output("z")
    session.run_with_iobinding(first)
    second.bind_input("x", "cpu", 0, np.float32, X.shape, first.get_outputs()[0].data_ptr())
    for scale in (2, 3):
        first.bind_cpu_input("x", x := X * scale)
        session.run_with_iobinding(first)
        session.run_with_iobinding(second)
        np.testing.assert_array_equal(second.copy_outputs_to_cpu()[0], np.maximum(-x, 0))


@pytest.mark.parametrize("library", [fusile, onnxruntime])
def test_entries_that_change_results_are_named(library, monkeypatch):
    monkeypatch.setattr(fusile._session, "_warned", set())
    options = library.SessionOptions()
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.warns(UserWarning, match="session.set_denormal_as_zero"):
        fusile.InferenceSession(FILE, options)
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", "elsewhere")
    with pytest.raises(fusile.Error, match="cannot honour the session option session.model_external"):
        fusile.InferenceSession(FILE, options)


def test_initializers_cannot_be_replaced():
    with pytest.raises(fusile.Error, match='cannot replace the initializer "w"'):
        fusile.SessionOptions().add_initializer("w", X)


def test_io_binding_with_pointers_on_a_gpu(gpu):
    torch = pytest.importorskip("torch", reason="PyTorch provides the memory on the GPU")
    session = fusile.InferenceSession(FILE, providers=providers_for(gpu))
    binding, x, y = session.io_binding(), torch.from_numpy(X).cuda(), torch.empty(2, 2, device="cuda")
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
    binding.bind_output("z", "cuda")
    session.run_with_iobinding(binding)
    assert y.tolist() == Y
    assert (binding.get_outputs()[1].device_name(), binding.get_outputs()[1].numpy().tolist()) == ("cuda", X.tolist())


def test_inner_values_as_outputs(device):
    model = load(MODEL, device, outputs=["inner", "z"])
    assert [(info.name, info.dtype) for info in model.outputs] == [("inner", np.float32), ("z", np.float64)]
    assert model.run({"x": X})["inner"].tolist() == (-X).tolist()
    with pytest.raises(fusile.Error, match='no value "outer"'):
        load(MODEL, outputs=["outer"])


def test_outputs_cut_off_what_cannot_run():
    model = parse("(float[2, 2] x) => (float[2] y) { inner = Neg(x) y = local.Unknown(inner) }")
    assert load(model, outputs=["inner"]).run({"x": X})["inner"].tolist() == (-X).tolist()
