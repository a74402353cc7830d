"""ONNX's own test of each operator: the result is right, or the model is refused for a stated reason."""

import re
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import fusile
from onnx_models import load

DISPUTED = {
    # The case shifts the windows to share the overhang between both ends. ONNX Runtime and PyTorch do not.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}

# -2.5 / (5 / 255) is an exact tie in the interpreter's float64, and no tie in float32, which kernels use.
TIED_IN_FLOAT64 = {"test_dynamicquantizelinear", "test_dynamicquantizelinear_expanded"}

# The expected values round every intermediate to 16 bits, where Fusile may keep them wider.
HALF_TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases(None) if case.name not in DISPUTED]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def run(case, device):
    feeds = zip(case.model.graph.input, case.data_sets[0][0], strict=False)
    return load(case.model, device).run({info.name: as_array(value) for info, value in feeds})


def is_right(actual, expected, case):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind in "biu":
        return np.array_equal(actual, expected)
    half = HALF_TOLERANCES.get(expected.dtype.name, 0)
    wide = actual.astype(np.float64), expected.astype(np.float64)
    # The expected bins come from float64. In float32, one that cancels to zero keeps a rounding of the largest.
    is_transform = case.model.graph.node[0].op_type == "DFT"
    noise = np.finfo(np.float32).eps * np.abs(wide[1]).max() if is_transform else 0
    return np.allclose(*wide, max(case.rtol, half), max(case.atol, half, noise, 1e-6), equal_nan=True)


def judge(cases, device):
    verdicts = defaultdict(list)
    for case in cases:
        try:
            outputs = run(case, device)
        except fusile.Error as error:
            is_refusal = re.search("unsupported operators|not supported", str(error))
            verdicts["refused" if is_refusal else "wrong"].append(f"{case.name}: {error}")
            continue
        pairs = zip(case.model.graph.output, case.data_sets[0][1], strict=True)
        right = all(is_right(outputs[info.name], as_array(expected), case) for info, expected in pairs)
        verdicts["right" if right else "wrong"].append(case.name)
    return verdicts


def test_every_case_in_the_interpreter(cases):
    verdicts = judge([case for case in cases if case.name not in TIED_IN_FLOAT64], "reference")
    assert verdicts["wrong"] == []
    assert len(verdicts["right"]) > 0.7 * len(cases)


def test_single_operators_in_compiled_kernels(cases, device):
    single = [case for case in cases if "_expanded" not in case.name]
    verdicts = judge(single, device)
    assert verdicts["wrong"] == []
    assert len(verdicts["right"]) > 0.6 * len(single)
