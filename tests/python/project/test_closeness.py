"""The comparisons that the other tests rest on catch planted faults, and let honest rounding pass."""

import ml_dtypes
import numpy as np
import pytest

import numpy_ops
from closeness import assert_close
from cuda_checks import TOLERANCES
from graph_checks import check, normal
from layers import attention
from onnx_models import assert_same

BFLOAT16 = ml_dtypes.bfloat16
FAULTS = {
    "drops 256 keys": lambda ops, q, k, v: attention(ops, q, k[:, :, :-256], v[:, :, :-256]),
    "is 10% off": lambda ops, q, k, v: attention(ops, q, k, v) * 1.1,
    "gives zeros": lambda ops, q, k, v: attention(ops, q, k, v) * 0,
}


def qkv(queries, keys):
    return normal(BFLOAT16, q=(1, 4, queries, 32), k=(1, 4, keys, 32), v=(1, 4, keys, 32))


def test_attention_in_bfloat16_passes(device):
    check(attention, qkv(1, 8193), device, tolerance=TOLERANCES["bfloat16"])


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_attention_in_bfloat16_is_caught(fault):
    def planted(ops, **tensors):
        return (attention if ops is numpy_ops else FAULTS[fault])(ops, **tensors)

    with pytest.raises(AssertionError, match="tolerance"):
        check(planted, qkv(1, 8193), "cpu", tolerance=TOLERANCES["bfloat16"])


def test_a_fault_in_the_small_late_rows_of_causal_attention_is_caught():
    expected = attention(numpy_ops, *map(numpy_ops.widen, qkv(600, 600).values()), causal=True)
    found = expected.astype(BFLOAT16)
    assert_close(found, expected, TOLERANCES["bfloat16"])
    found[:, :, 100:] *= BFLOAT16(1.04)
    with pytest.raises(AssertionError, match="relative error"):
        assert_close(found, expected, TOLERANCES["bfloat16"])


@pytest.mark.parametrize("scale", [1e-20, 1e-4, 1, 1e20])
@pytest.mark.parametrize(
    "compare", [lambda a, b: assert_close(a, b, 1e-4), lambda a, b: assert_same({"y": a}, {"y": b})]
)
def test_one_wrong_element_is_caught_at_any_scale(compare, scale):
    expected = np.linspace(1, 2, 10_000, dtype=np.float32) * np.float32(scale)
    found = np.nextafter(expected, 0)
    compare(found, expected)
    for wrong in (found[7] * 1.01, np.nan, np.inf):
        found[7] = wrong
        with pytest.raises(AssertionError):
            compare(found, expected)
