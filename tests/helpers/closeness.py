"""When two results agree. No tolerance has an absolute floor, which would let any small result pass."""

import numpy as np

from numpy_ops import widen


def assert_close(found, expected, tolerance, name=""):
    """Integers and bools are equal. Floats have the same NaNs and infinities, and two bounds on their errors.

    The largest error is relative to the largest element, which catches one wrong element. The norm of the errors is
    relative to the norm of the elements, which catches many small ones that are wrong beside a few large ones.
    """
    found, expected = widen(np.asarray(found)), widen(np.asarray(expected))
    assert (found.shape, found.dtype.kind == "c") == (expected.shape, expected.dtype.kind == "c"), name
    if found.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected, err_msg=name)
        return
    finite = np.isfinite(expected)
    peak = np.abs(expected[finite]).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * peak, err_msg=name)
    if peak > 0:
        error = np.linalg.norm((found[finite] - expected[finite]) / peak) / np.linalg.norm(expected[finite] / peak)
        assert error <= tolerance, f"{name} has a relative error of {error:.3g}, over {tolerance:.3g}"


def assert_each_close(found, expected, tolerance, name=""):
    """Also holds each element to its own size, or to 1, where far larger ones stand beside it."""
    found, expected = widen(np.asarray(found)), widen(np.asarray(expected))
    assert_close(found, expected, tolerance, name)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=name)
