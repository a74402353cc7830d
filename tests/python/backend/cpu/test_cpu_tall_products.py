"""A product of great depth packs its right operand a piece at a time."""

import numpy as np
import pytest

from graph_checks import check, normal
from processes import output_of, python


def gram(ops, a, b):
    return ops.dot_general(a, b, ([0], [0]))


def chained(ops, a, b):
    return ops.tanh(gram(ops, a, b) / 500) @ b[:3]


def of_two_axes(ops, a, b):
    return ops.dot_general(a, b, ([0, 2], [0, 2]))


def of_bytes(ops, a, b):
    return gram(ops, ops.cast(a, np.int32), ops.cast(b, np.int32))


@pytest.mark.parametrize(
    ("depth", "rows", "columns"), [(40_001, 1, 1), (33_333, 2, 3), (20_000, 40, 37), (9001, 300, 5)]
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values(depth, rows, columns, dtype):
    tensors = normal(dtype, a=(depth, rows), b=(depth, columns))
    check(gram, tensors, "cpu")
    check(lambda ops, a, b: gram(ops, ops.tanh(a), b * 2), tensors, "cpu")
    turned = {name: x.T.copy() for name, x in tensors.items()}
    check(lambda ops, a, b: ops.dot_general(a, b, ([1], [1])), turned, "cpu")


def test_values_of_chains_of_several_axes_and_of_bytes():
    check(chained, normal(a=(300_007, 5), b=(300_007, 3)), "cpu", tolerance=1e-4)
    check(of_two_axes, normal(a=(601, 3, 499), b=(601, 2, 499)), "cpu")
    random = np.random.default_rng(0)
    a, b = random.integers(0, 256, (150_003, 20), np.uint8), random.integers(-128, 128, (150_003, 5), np.int8)
    check(of_bytes, {"a": a, "b": b}, "cpu")


@pytest.mark.parametrize(
    "product",
    [
        "a.T @ a",
        "fusile.tanh(a.T @ a) @ a[:2]",
        "a.reshape(2, -1) @ a.reshape(2, -1).T",
        "fusile.einsum('nih,njh->ij', a.reshape(3000, 2, 1000), a.reshape(3000, 2, 1000))",
    ],
)
def test_no_whole_operand_is_packed(product):
    script = f"""
import numpy as np, pathlib
peak = lambda: int(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10
a = fusile.tensor(np.ones((3_000_000, 2), np.float32))
(a[:9].T @ a[:9]).numpy()
before = peak()
({product}).numpy()
print(peak() - before)
"""
    # Its panels would take 190 MB or more.
    assert int(output_of(python(script))) < 60
