"""Tuning. The race itself compares each candidate with the untuned kernel, on data of its own."""

import ctypes
import importlib.util
import json

import ml_dtypes
import numpy as np
import pytest

from cuda_checks import needs_real_gpu
from graph_checks import assert_close, build, normal

BFLOAT16 = ml_dtypes.bfloat16


def require_library(*names):
    if importlib.util.find_spec("torch"):
        import torch  # noqa: F401  It loads the libraries, wherever pip has put them.
    for name in names:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    return pytest.skip(f"{names[0]} is not installed")


def tuned(function, tensors, constants=(), dims=None, **options):
    """Checks the values, also when the launches have become a graph, and returns the model and its report."""
    graph = build(function, tensors, constants, dims)
    inputs = {name: array for name, array in tensors.items() if name not in constants}
    model = graph.compile(device="cuda", tune=True, **options)
    expected = graph.compile(device="cuda", **options).run(inputs)
    is_rounded = "precision" in options or any(array.itemsize == 2 for array in tensors.values())
    for _ in range(3):
        for name, found in model.run(inputs).items():
            assert_close(found, expected[name].astype("float64"), 2e-2 if is_rounded else 2e-5)
    report = model.explain(inputs)
    for kernel in report.kernels:
        assert all(trial.agrees and trial.us > 0 for trial in kernel.trials), str(report)
        assert sum(trial.chosen for trial in kernel.trials) == bool(kernel.trials)
        assert all(kernel.library in trial.description for trial in kernel.trials if trial.chosen)
    return model, report


def has_raced(report, library):
    return any(library in trial.description for kernel in report.kernels for trial in kernel.trials)


def test_the_cpu_has_nothing_to_tune():
    tensors = normal(x=(40, 64), w=(64, 32))
    model = build(lambda ops, x, w: x @ w, tensors).compile(tune=True)
    assert_close(model.run(tensors)["0"], tensors["x"] @ tensors["w"], 2e-5)
    assert [kernel.trials for kernel in model.explain(tensors).kernels] == [[]]


@needs_real_gpu
def test_the_fastest_schedule_wins_and_is_remembered():
    def layer(ops, x, w, b):
        return ops.gelu(x @ w + b)

    tensors = normal(BFLOAT16, x=(200, 520), w=(520, 328), b=(328,))
    model, report = tuned(layer, tensors, ["w"], libraries=False)
    (kernel,) = report.kernels
    if not kernel.trials:
        pytest.skip("this GPU has one schedule for a product")
    assert not kernel.library
    assert not has_raced(report, "cuBLASLt")
    (winner,) = (trial for trial in kernel.trials if trial.chosen)
    assert winner.us <= 1.01 * min(trial.us for trial in kernel.trials)
    assert winner.description in " ".join(str(report).split())
    assert len(json.loads(report.to_json())["kernels"][0]["trials"]) == len(kernel.trials)

    del model
    again, second_report = tuned(layer, tensors, ["w"], libraries=False)
    assert again.stats.kernels_compiled == 0
    assert second_report.to_json() == report.to_json()


@needs_real_gpu
def test_a_kernel_tuned_for_one_size_serves_others():
    tensors = normal(BFLOAT16, x=(100, 256), w=(256, 192))
    model, report = tuned(lambda ops, x, w: x @ w, tensors, ["w"], {"x": ["rows", 256]})
    assert not has_raced(report, "cuBLASLt")
    x = normal(BFLOAT16, x=(1001, 256))["x"]
    assert_close(model.run({"x": x})["0"], x.astype("float64") @ tensors["w"].astype("float64"), 1e-2)
    assert model.stats.variants == 1


@needs_real_gpu
@pytest.mark.parametrize("dtype", [BFLOAT16, np.float32])
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda ops, x, w: x @ w, {"x": (130, 264), "w": (264, 72)}),
        (lambda ops, x, w: ops.relu(x @ w) + x[:, :72], {"x": (1, 264), "w": (264, 72)}),
        (lambda ops, x, w, w2: ops.silu(x @ w) * (x @ w2), {"x": (130, 264), "w": (264, 72), "w2": (264, 72)}),
        (lambda ops, x, y: ops.dot_general(x, y, ([1], [2]), ([0], [0])), {"x": (3, 48, 40), "y": (3, 56, 48)}),
        (lambda ops, x, y: ops.transpose(x[2:, 3:50] @ y, [1, 0]), {"x": (70, 51), "y": (47, 33)}),
    ],
    ids=["plain", "vector", "gated", "batched", "odd"],
)
def test_cublaslt_races_for_products(function, shapes, dtype):
    require_library("libcublasLt.so.13", "libcublasLt.so.12")
    _, report = tuned(function, normal(dtype, **shapes), [name for name in shapes if name.startswith("w")])
    assert has_raced(report, "cuBLASLt")


@needs_real_gpu
@pytest.mark.parametrize("dtype", [BFLOAT16, np.float32])
@pytest.mark.parametrize(
    ("images", "window", "steps"),
    [
        (2, (3, 3), {"padding": [1, 1]}),
        (1, (3, 3), {"padding": [1, 1], "strides": [2, 2]}),
        (2, (3, 2), {}),
        (3, (1, 1), {"strides": [2, 2]}),
        (1, (3, 5), {"padding": [2, 0], "dilations": [2, 1]}),
    ],
)
def test_cudnn_races_for_convolutions(images, window, steps, dtype):
    def layer(ops, x, w):
        return ops.relu(ops.conv(ops.transpose(x, [0, 3, 1, 2]), w, **steps))

    require_library("libcudnn.so.9")
    _, report = tuned(layer, normal(dtype, x=(images, 18, 21, 32), w=(48, 32, *window)), ["w"])
    assert has_raced(report, "cuDNN")


@needs_real_gpu
@pytest.mark.parametrize("precision", ["bf16", "tf32"])
def test_cublaslt_races_at_a_lower_precision(precision):
    require_library("libcublasLt.so.13", "libcublasLt.so.12")
    tensors = normal(x=(130, 264), w=(264, 512), w2=(512, 72))
    # A softmax down the columns keeps the products apart, as a library takes them.
    _, report = tuned(lambda ops, x, w, w2: ops.softmax(x @ w, 0) @ w2, tensors, ["w", "w2"], precision=precision)
    assert has_raced(report, "cuBLASLt")


@needs_real_gpu
def test_a_library_kernel_takes_new_pointers_and_joins_the_callers_graph():
    """In float64, where cuBLASLt has tensor cores and Fusile has none, the library wins."""
    torch = pytest.importorskip("torch", reason="PyTorch makes the device arrays")

    def layers(ops, x, w):
        return ops.softmax(ops.relu(x @ w) @ w) + 1

    tensors = normal(np.float64, x=(1024, 1024), w=(1024, 1024))
    model, report = tuned(layers, tensors, ["w"])
    if not any(kernel.library for kernel in report.kernels):
        pytest.skip("no library has won on this GPU")
    assert "[product by cuBLASLt]" in str(report)
    w = torch.from_numpy(tensors["w"]).cuda()
    inputs = torch.randn((3, 1024, 1024), dtype=torch.float64, device="cuda")
    expected = torch.softmax((inputs @ w).relu() @ w, -1) + 1
    for turn in [0, 0, 0, 1, 2, 2, 2, 0]:
        torch.testing.assert_close(torch.from_dlpack(model.run({"x": inputs[turn]}, stream=0)["0"]), expected[turn])
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        y = torch.from_dlpack(model.run({"x": inputs[0]}, stream=torch.cuda.current_stream().cuda_stream)["0"])
    inputs[0] = inputs[1]
    captured.replay()
    torch.testing.assert_close(y, expected[1])
