"""The derivatives of pools: ties and zeros as NumPy's patches give them, and no patches in memory."""

import itertools
import math
import re

import numpy as np
import pytest

import fusile
from closeness import assert_close

# The shape, and for each pooled axis the window, the stride, the dilation and the padding.
WINDOWS = {
    "3x3 by 2": ((2, 3, 12, 17), [(3, 2, 1, 1)] * 2),
    "5x5": ((1, 2, 9, 21), [(5, 1, 1, 2)] * 2),
    "tiles": ((2, 7, 9), [(2, 2, 1, 0), (3, 3, 1, 0)]),
    "gaps between windows": ((2, 11, 13), [(2, 4, 1, 0), (1, 3, 1, 0)]),
    "dilated": ((2, 14, 19), [(3, 1, 2, 1), (3, 2, 3, 0)]),
    "nearly all of an axis": ((3, 10, 12), [(10, 1, 1, 0), (9, 2, 1, 0)]),
    "a volume": ((1, 2, 5, 6, 9), [(2, 1, 1, 0), (2, 2, 1, 1), (4, 2, 1, 1)]),
    "a long line": ((2, 700), [(300, 7, 1, 0)]),
}
FILLS = {"max": -np.inf, "min": np.inf, "sum": 0, "prod": 1}


def pooled(kind, axes):
    window, strides, dilations, padding = zip(*axes, strict=True)
    return lambda x: fusile.pool(x, kind, window, strides, [(p, p) for p in padding], dilations=dilations)


def slopes_in(patch, kind):
    if kind == "sum":
        return np.ones_like(patch)
    if kind == "prod":
        return np.array([np.delete(patch, i).prod() for i in range(patch.size)])
    wins = np.isnan(patch) | (patch == getattr(patch, kind)())
    return wins / wins.sum()


def by_patches(kind, axes, x, tangent, cotangent):
    margins = [(0, 0)] * (x.ndim - len(axes)) + [(p, p) for *_, p in axes]
    x, tangent = np.pad(x.astype(float), margins, constant_values=FILLS[kind]), np.pad(tangent.astype(float), margins)
    forward, backward = np.zeros(cotangent.shape), np.zeros(x.shape)
    for at in np.ndindex(cotangent.shape):
        along = zip(at[-len(axes) :], axes, strict=True)
        box = (*at[: -len(axes)], *(slice(i * s, i * s + (k - 1) * d + 1, d) for i, (k, s, d, _) in along))
        slopes = slopes_in(x[box].ravel(), kind).reshape(x[box].shape)
        forward[at] = (slopes * tangent[box]).sum()
        backward[box] += slopes * float(cotangent[at])
    return forward, backward[tuple(slice(p, size - p) for size, (p, _) in zip(x.shape, margins, strict=True))]


def check(kind, axes, x, device, tolerance=1e-5):
    pool, random = pooled(kind, axes), np.random.default_rng(1)
    point = fusile.tensor(x, device=device)
    tangent, cotangent = (random.integers(1, 9, shape).astype(x.dtype) for shape in (x.shape, pool(point).shape))
    forward = fusile.jvp(pool, [point], [fusile.tensor(tangent, device=device)])[1]
    backward = fusile.grad(lambda x: (pool(x) * cotangent).sum())(point)
    for found, expected in zip((forward, backward), by_patches(kind, axes, x, tangent, cotangent), strict=True):
        assert_close(found.numpy(), expected, tolerance)


def with_ties(shape, dtype="float32"):
    return np.random.default_rng(0).integers(-2, 3, shape).astype(dtype)


@pytest.mark.parametrize(
    ("kind", "name"), [*itertools.product(["max", "sum"], WINDOWS), ("min", "dilated"), ("prod", "3x3 by 2")]
)
def test_both_modes(device, kind, name):
    shape, axes = WINDOWS[name]
    check(kind, axes, with_ties(shape), device)


def test_nans_and_infinities_take_the_gradient(device):
    shape, axes = WINDOWS["3x3 by 2"]
    x = with_ties(shape)
    x[0, 0, 3:5, 5], x[0, 1, 5, 5:7], x[1, 0] = np.nan, np.inf, -np.inf
    check("max", axes, x, device)


def test_16_bits(device):
    shape, axes = WINDOWS["5x5"]
    check("max", axes, with_ties(shape, "float16"), device, 2e-3)


@pytest.mark.parametrize("name", ["3x3 by 2", "tiles"])
def test_an_operand_that_is_computed_has_one_value_in_all_its_windows(device, name):
    """Sums that are cheap to repeat, and that round differently in another order, would match no maximum."""
    x, w = fusile.normal(0, (2, 2, 8, 9), device=device), fusile.normal(1, (3, 2, 3, 3), device=device)
    slope = fusile.grad(lambda y: pooled("max", WINDOWS[name][1])(y).sum())
    for compute in (lambda: fusile.conv(x, w), lambda: (x[..., None] * w.reshape(9, 6)).sum(-1) * x + x):
        expected = slope(fusile.tensor(compute().numpy(), device=device)).numpy()
        assert_close(slope(compute()), expected, 1e-6)


def test_overlapping_windows_are_read_without_divisions():
    x = fusile.tensor(with_ties((1, 2, 40, 50)))
    report = fusile.explain(fusile.grad(lambda x: pooled("max", WINDOWS["5x5"][1])(x).sum())(x), source=True)
    loads = [
        line for kernel in report.kernels for line in kernel.source.splitlines() if re.match(r";.* = b\d+\[", line)
    ]
    assert loads
    assert not [line for line in loads if "%" in line]


def test_sizes_that_change():
    for height, width in [(9, 12), (10, 15), (13, 8), (6, 7)]:
        for kind in ("max", "sum"):
            check(kind, [(3, 2, 1, 1), (4, 1, 1, 0)], with_ties((2, height, width)), "cpu")


@pytest.mark.parametrize("kind", ["max", "sum", "prod"])
def test_second_derivatives(kind):
    shape, axes = WINDOWS["3x3 by 2"]
    x, direction = (fusile.normal(seed, shape, dtype="float64") for seed in range(2))
    x = x * (x > -1) if kind == "prod" else x
    gradient = fusile.grad(lambda x: fusile.sin(pooled(kind, axes)(x)).sum())
    expected = (gradient(x + 1e-7 * direction) - gradient(x - 1e-7 * direction)) / 2e-7
    assert_close(fusile.jvp(gradient, [x], [direction])[1], expected, 1e-5)
    assert_close(fusile.grad(lambda x: (gradient(x) * direction).sum())(x), expected, 1e-5)


@pytest.mark.parametrize("kind", ["max", "mean", "prod"])
@pytest.mark.parametrize("axes", [[(13, 1, 1, 6)] * 2, [(3, 2, 1, 1)] * 2, [(100, 1, 1, 0)]], ids=str)
def test_no_patches_are_stored(device, kind, axes):
    x = fusile.normal(0, (1, 200, 200, 4), device=device)
    fusile.evaluate(x)

    def pool(x):
        return pooled(kind, axes)(x.transpose(0, 3, 1, 2))

    for result in (fusile.grad(lambda x: fusile.sin(pool(x)).sum())(x), fusile.jvp(pool, [x], [x * x])[1]):
        report = fusile.explain(result)
        assert max(math.prod(y.shape) for kernel in report.kernels for y in kernel.writes) < 1.2 * x.size, str(report)
