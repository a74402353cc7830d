"""Running sums: each way of dealing rows out to workers, and what fuses into them."""

import ml_dtypes
import numpy as np
import pytest

from graph_checks import build, check, normal, run


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1,), 0),
        ((3, 0), 0),
        ((7, 1, 5), 1),
        ((300, 11), 1),
        ((9, 333), 1),
        ((3, 5000), 1),
        ((2500, 600), 1),
        ((70, 9), 0),
        ((5, 40, 1001), 1),
        ((100_003,), 0),
        ((40_000, 3), 0),
    ],
)
@pytest.mark.parametrize("symbolic", [False, True])
def test_every_shape_sums_exactly(device, shape, axis, symbolic):
    x = np.random.default_rng(0).integers(-9, 10, shape)
    tensors = {"x": x, "y": x.astype(np.float32)}
    dims = dict.fromkeys(tensors, tuple("abc"[: len(shape)])) if symbolic else None
    check(lambda ops, x, y: (ops.cumsum(x, axis), ops.cumsum(y, axis)), tensors, device, dims=dims, tolerance=0)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.uint32, np.float16, ml_dtypes.bfloat16, np.float64])
def test_integers_wrap_and_narrow_floats_round_once(device, dtype):
    x = np.random.default_rng(0).integers(0, 20, (2, 700))
    (found,) = run(lambda ops, x: ops.cumsum(x, -1), device, x=x.astype(dtype))
    np.testing.assert_array_equal(found, np.cumsum(x, -1).astype(dtype), strict=True)


def test_nan_and_infinity_reach_only_later_elements(device):
    x = np.ones((2, 600), np.float32)
    x[0, 300], x[1, 33] = np.nan, np.inf
    check(lambda ops, x: ops.cumsum(x, 1), {"x": x}, device, tolerance=0)


def test_a_long_sum_does_not_drift(device):
    check(lambda ops, x: ops.cumsum(x, 0), {"x": np.full(30_000, 0.1, np.float32)}, device, tolerance=5e-6)


def test_views_and_elementwise_work_fuse_into_a_scan(device):
    def positions(ops, ids):
        return ops.cumsum(ops.cast(ops.reshape(ops.transpose(ids, (0, 2, 1)), (4, 96)) != 0, "int64"), 1)

    tensors = {"ids": np.random.default_rng(0).integers(0, 3, (4, 8, 12))}
    check(positions, tensors, device)
    report = build(positions, tensors).compile(device=device).explain(tensors)
    assert [kernel.kind for kernel in report.kernels] == ["scan"], str(report)


def test_neighbours_of_a_scan(device):
    def function(ops, x, w):
        shares = x / ops.sum(abs(x), 1, keepdims=True)
        running = ops.cumsum(shares, 1)
        return running - shares, running[:, ::-1], ops.cumsum(running, 0), ops.cumsum(x @ w, 1), ops.cumsum(w, 0) + 1

    check(function, normal(x=(20, 90), w=(90, 70)), device, constants=["w"])
