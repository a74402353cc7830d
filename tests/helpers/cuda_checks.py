"""Runs a function of tensors on the GPU, and on the reference interpreter."""

import numpy as np
import pytest

import fusile
from graph_checks import assert_close, build

CARD = next(info for info in fusile.devices() if info.name.startswith("cuda"))
needs_gpu = pytest.mark.skipif(not CARD.available, reason=f"cuda: {CARD.description}")
needs_real_gpu = pytest.mark.skipif(
    not CARD.available or "Emulated" in CARD.description, reason=f"cuda: no real card ({CARD.description})"
)

TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 3e-3, "bfloat16": 2e-2}


def check_on_gpu(function, tensors, *, launches=None, constants=(), dims=None):
    """Each output agrees as closely as its type allows, and a second run gives the same bits."""
    inputs = {name: array for name, array in tensors.items() if name not in constants}
    model = build(function, tensors, constants, dims).compile(device="cuda")
    if launches is not None:
        report = model.explain(inputs)
        assert len(report.kernels) <= launches, str(report)
    results, repeated = model.run(inputs), model.run(inputs)
    expected = build(function, tensors, constants, dims).compile(device="reference").run(inputs)
    for name, found in results.items():
        tolerance = TOLERANCES.get(found.dtype.name)
        if tolerance is None:
            np.testing.assert_array_equal(found, expected[name])
        else:
            assert_close(found.astype("float64"), expected[name].astype("float64"), tolerance)
        assert found.tobytes() == repeated[name].tobytes()


def whole_numbers(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual.astype("float64"), expected.astype(actual.dtype).astype("float64"))
