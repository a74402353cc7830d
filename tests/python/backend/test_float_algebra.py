"""What holds for real numbers but not for floats: no pass and no driver may use it."""

import numpy as np
import pytest

from graph_checks import description_of, run

BIG = 2.0**60

FORMULAS = {
    "(x + c) - c": lambda ops, x, y: (x + BIG) - BIG,
    "c - (c - x)": lambda ops, x, y: BIG - (BIG - x),
    "x + c + d + d": lambda ops, x, y: (x + BIG) + -BIG / 2 + -BIG / 2,
    "(x + y) - x": lambda ops, x, y: (x + y) - x,
    "Kahan": lambda ops, x, y: ((x + y) - x) - y,
    "x + (y - x)": lambda ops, x, y: x + (y - x),
    "x * 0": lambda ops, x, y: x * 0,
    "0 / x": lambda ops, x, y: 0 / x,
    "x + 0": lambda ops, x, y: x + 0,
    "0 - x": lambda ops, x, y: 0 - x,
    "x - x": lambda ops, x, y: x - x,
    "x + -x": lambda ops, x, y: x + -x,
    "-(x - y)": lambda ops, x, y: -(x - y),
    "x / x": lambda ops, x, y: x / x,
    "(x * c) / c": lambda ops, x, y: (x * BIG) / BIG,
    "(x * c) * d": lambda ops, x, y: (x * BIG) * (1 / BIG),
    "x * y - y * x": lambda ops, x, y: x * y - y * x,
    "x * c + y * c": lambda ops, x, y: x * BIG + y * BIG,
    "x * (x < y)": lambda ops, x, y: x * ops.cast(x < y, x.dtype),
    "sqrt(x * x)": lambda ops, x, y: ops.sqrt(x * x),
    "sqrt(x) ** 2 is NaN": lambda ops, x, y: is_nan(ops.sqrt(x) * ops.sqrt(x)),
    "exp(log(x)) is NaN": lambda ops, x, y: is_nan(ops.exp(ops.log(x))),
    "x != x": lambda ops, x, y: x != x,
    "x <= x": lambda ops, x, y: x <= x,
    "not x < y": lambda ops, x, y: ~(x < y),
    "not x >= y": lambda ops, x, y: ~(x >= y),
    "x * x >= 0": lambda ops, x, y: x * x >= 0,
    "abs(x) >= 0": lambda ops, x, y: abs(x) >= 0,
    "abs(x) > -1": lambda ops, x, y: abs(x) > -1,
    "x <= inf": lambda ops, x, y: x <= np.inf,
    "x - y < 0": lambda ops, x, y: x - y < 0,
    "x - y == 0": lambda ops, x, y: x - y == 0,
    "x + c > c": lambda ops, x, y: x + BIG > BIG,
    "the lesser": lambda ops, x, y: ops.where(x < y, x, y),
    "the greater": lambda ops, x, y: ops.where(x >= y, x, y),
    "abs by choice": lambda ops, x, y: ops.where(x < 0, -x, x),
    "x - floor(x)": lambda ops, x, y: x - ops.floor(x),
    "sum(x * 0)": lambda ops, x, y: ops.sum(ops.reshape(x * 0, (-1, 2)), 1) == 0,
}


def is_nan(x):
    return x != x


class NumPy:
    where, sqrt, exp, log, floor, reshape, sum = map(
        staticmethod, (np.where, np.sqrt, np.exp, np.log, np.floor, np.reshape, np.sum)
    )
    cast = staticmethod(np.ndarray.astype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_are_not_taken_for_real_numbers(device, dtype):
    if dtype is np.float64 and "no float64" in description_of(device):
        pytest.skip("the adapter has no float64")
    large = np.finfo(dtype).max / 64
    values = np.array([0, -0.0, 1, -1, 2.0**-50, 1e9, large, -large, np.inf, -np.inf, np.nan, 3], dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(values, values))
    wrong = []
    for name, formula in FORMULAS.items():
        (found,) = run(formula, device, x=x, y=y)
        with np.errstate(all="ignore"):
            expected = formula(NumPy, x, y)
        if not (
            (found == expected) & (np.signbit(found) == np.signbit(expected)) | is_nan(found) & is_nan(expected)
        ).all():
            wrong.append(name)
    assert wrong == []
