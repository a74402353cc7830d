"""The gradients of random networks: in float64 against finite differences, and in float32 against those.

FUSILE_TEST_SEEDS sets how many are tried.
"""

import os
import random

import numpy as np
import pytest

import fusile as f

SEEDS = int(os.environ.get("FUSILE_TEST_SEEDS", "20"))
# Around the widths of vectors, warps and tiles.
SIZES = [1, 2, 3, 5, 8, 16, 17, 31, 32, 48, 64, 70, 128, 130]
MOST_ELEMENTS = 60_000
STEP = 1e-6

# `x` and `y` are earlier values of one shape, `a` is an axis, `n` a size, and `w(…)` a new weight. They have no kinks,
# which a step or a rounding could cross.
LAYERS = """
f.tanh(x) * y
f.gelu(x + w(x.shape[2])) + y
f.silu(x * w(x.shape[1], 1)) - y
f.logaddexp(x, y * w(x.shape[0], 1, 1))
x / (1 + y * y)
f.where(noise(*x.shape[a:]) > 0, x, f.sin(y))
x - y.mean(a, keepdims=True)
x * f.sigmoid(y.var((a, a - 1), keepdims=True))
x + f.logsumexp(y, a, keepdims=True)
f.softmax(x, a) * y
f.log_softmax(x, a) / 4 + y
f.layer_norm(x, a, 0.1) * w(x.shape[2]) + y
f.rms_norm(x + y, -1, 0.1)
f.batch_norm(x, 0.1) + y
x.cumsum(a) / x.shape[a] ** 0.5
x @ w(x.shape[2], n) / x.shape[2] ** 0.5 + w(n)
w(n, x.shape[1]) @ x / x.shape[1] ** 0.5
f.tanh(x @ y.mT / x.shape[2]) @ x / x.shape[1] ** 0.5
f.attention(x, y, x + y, causal=n % 2 == 0)
f.attention(x, w(x.shape[0], n, x.shape[2]), w(x.shape[0], n, 16), w(x.shape[1], n))
f.conv(x, w(n, x.shape[1], 3), 1 + a % 2, 1) / (3 * x.shape[1]) ** 0.5
f.conv(x[None], w(n % 9 + 1, x.shape[0], 3, 3), 1 + a % 2, 1)[0] / (9 * x.shape[0]) ** 0.5
f.conv(x[None], w(x.shape[0], 1, 3, 3), padding=1, groups=x.shape[0])[0] / 3
f.conv_transpose(x, w(x.shape[1], n, 2), 2) / x.shape[1] ** 0.5
f.pool(x, "mean", 3, 2, 1)
f.resize(x, n)
f.irfft(f.rfft(x, axis=a) * f.rfft(y, axis=a), x.shape[a], a) / x.shape[a] ** 0.5
x.swapaxes(a, a - 1)
x.reshape(x.shape[0], x.shape[2], x.shape[1])
f.flip(x, a) + f.roll(y, n, a)
x[:, ::2, x.shape[2] // 3 :]
f.concatenate([x, y], a)
f.pad(x, ((0, 0), (1, 0), (2, 1)), ["constant", "edge", "wrap"][a])
f.take(x, numbers.integers(x.shape[a], size=n), a)
f.scatter(x, np.s_[:, numbers.integers(x.shape[1], size=x.shape[1])], y, "sum")
f.scatter(x, np.s_[..., ::3], y[..., ::3] * 2)
""".strip().splitlines()


def network(seed, weight):
    """A loss. `weight(*shape)` gives each weight in turn."""
    choose, numbers = random.Random(seed), np.random.default_rng(seed)
    names = {"f": f, "np": np, "w": weight, "numbers": numbers, "noise": lambda *shape: numbers.standard_normal(shape)}
    values = [weight(choose.choice(SIZES[:4]), *choose.choices(SIZES, k=2))]
    for layer in choose.choices(LAYERS, k=choose.randint(2, 10)):
        x = choose.choice(values[-2:])
        y = choose.choice([value for value in values if value.shape == x.shape])
        names |= {"x": x, "y": y, "a": choose.randrange(3), "n": choose.choice(SIZES)}
        # pytest shows what a failing test printed.
        print(layer, x.shape, names["a"], names["n"])
        result = eval(layer, names)
        if result.size <= MOST_ELEMENTS:
            values.append(result)
    return sum((value * weight(*value.shape)).sum() for value in values[-2:])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_network(device, seed):
    generator, point = np.random.default_rng(seed), []

    def new_weight(*shape):
        point.append(generator.standard_normal(shape))
        return f.tensor(point[-1])

    def loss(weights):
        remaining = iter(weights)
        return network(seed, lambda *_: next(remaining))

    network(seed, new_weight)
    expected = [x.numpy() for x in f.grad(loss)([f.tensor(x) for x in point])]
    directions = [generator.standard_normal(x.shape) for x in point]
    ahead, behind = (
        float(loss([f.tensor(x + step * d) for x, d in zip(point, directions, strict=True)])) for step in (STEP, -STEP)
    )
    projected = sum(map(np.vdot, expected, directions))
    assert projected == pytest.approx((ahead - behind) / (2 * STEP), rel=1e-5, abs=1e-4)

    actual = f.jit(f.grad(loss))([f.tensor(x, "float32", device) for x in point])
    floor = 1e-6 * max(map(np.linalg.norm, expected))
    for position, (ours, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert np.linalg.norm(ours.numpy() - wanted) <= 1e-4 * np.linalg.norm(wanted) + floor, position
