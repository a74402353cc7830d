"""Random nests of branches and loops, against the same program run step by step in NumPy."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

import fusile

SEEDS = range(20)
WIDTH = 3


def repeat(body, state, trips):
    """`trips` gives the body's arguments from the changing state. The last result of each trip is stacked."""
    state, rows = list(state), []
    for arguments in trips(state):
        *state[:], row = body(*arguments)
        rows.append(row)
    return *state, np.array(rows, np.int64).reshape(-1, WIDTH)


def eager_while_loop(condition, body, initial):
    def trips(state):
        while condition(*state):
            yield state

    return repeat(body, initial, trips)


def eager_put(x, index, row, axis):
    x = x.copy()
    x[index] = row
    return x


EAGER = SimpleNamespace(
    cond=lambda condition, a, b: a() if condition else b(),
    while_loop=eager_while_loop,
    for_loop=lambda n, body, first: repeat(body, first, lambda state: ((np.int64(i), *state) for i in range(n))),
    scan=lambda body, first, xs: repeat(body, first, lambda state: ((*state, row) for row in xs)),
    compress=lambda x, mask: x[mask],
    concat=np.concatenate,
    put=eager_put,
    sum=np.sum,
    cumsum=np.cumsum,
    take=np.take,
    as_size=int,
    constant=np.int64,
)


def program(ops, seed, matrices, numbers, depth=0):
    """Matrices have WIDTH columns and at least one row, and numbers are in [0, 20). Gives one of each."""
    choose, matrices, numbers = random.Random(seed), list(matrices), list(numbers)
    for _ in range(choose.randint(1, 4 if depth else 7)):
        a, b, n, first, second = (
            *choose.choices(matrices, k=2),
            choose.choice(numbers),
            choose.random(),
            choose.random(),
        )
        bound = choose.choice([n & 3, n & 3, n if depth == 0 else 1, 0, 2, 18 if depth == 0 else 3])

        def inner(seed, *more, a=a, n=n):
            return program(
                ops,
                seed,
                [*matrices, *(x for x in more if x.shape), a],
                [*numbers, *(x for x in more if not x.shape)],
                depth + 1,
            )

        def step(x, m, *more, seed=first):
            y, k = inner(seed, x, m, *more)
            return y[:9], k, ops.sum(y, 0)

        kind = choose.randrange(12 if depth < 2 else 8)
        if kind == 0:
            matrices.append(a * 3 + b[0] + n)
        elif kind == 1:
            matrices.append(ops.concat([a, b[:2]], 0))
        elif kind == 2:
            matrices.append(ops.put(a, n & 0, ops.sum(b, 0), 0))
        elif kind == 3:
            numbers.append(ops.sum(a, None) & 15)
        elif kind == 4:
            numbers.append(
                (ops.constant(a.shape[0]) if first < 0.5 else n + 1) & 15 if second < 0.5 else ops.constant(3)
            )
        elif kind == 5:
            matrices.append(ops.concat([a[:1], ops.compress(b, (b[:, 0] & 1) == 0)], 0))
        elif kind == 6:
            matrices.append(ops.cumsum(a, 0)[: ops.as_size(n) + 1])
        elif kind == 7:
            matrices.append(a)
        elif kind == 8:
            x, m = ops.cond(n < 6, lambda seed=first: inner(seed), lambda seed=second: inner(seed))
            matrices.append(x)
            numbers.append(m)
        else:
            if kind == 9:
                x, m, stack = ops.for_loop(bound, lambda i, x, m: step(x, m, i), (a, n))
            elif kind == 10:
                x, m, stack = ops.scan(lambda x, m, row: step(x + row, m), (a, n), b[:5])
            else:
                counted = lambda i, x, m: (i + 1, *step(x, m))  # noqa: E731
                goes_on = lambda i, x, m, bound=bound: (i < bound) & (m != 7)  # noqa: E731
                _, x, m, stack = ops.while_loop(goes_on, counted, (ops.constant(0), a, n))
            matrices.extend([ops.concat([a[:1], stack], 0), x])
            numbers.append(m)
    return matrices[-1] + choose.choice(matrices)[0] if choose.random() < 0.6 else matrices[-1], numbers[-1]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_control_flow(device, seed):
    graph = fusile.GraphBuilder()
    ops = SimpleNamespace(**vars(fusile.ops), constant=graph.constant)
    x, n = graph.input("x", "int64", ["rows", WIDTH]), graph.input("n", "int64", [])
    for name, value in zip("ym", program(ops, seed, [x], [n]), strict=True):
        graph.output(name, value)
    model = graph.compile(device=device)
    generator = np.random.default_rng(seed)
    for rows, number in [(2, 3), (7, 9), (2, 0)]:
        inputs = {"x": generator.integers(-50, 50, (rows, WIDTH)), "n": np.array(number)}
        given = {name: array.copy() for name, array in inputs.items()}
        outputs = model.run(given)
        y, m = program(EAGER, seed, [inputs["x"]], [inputs["n"]])
        np.testing.assert_array_equal(outputs["y"], y, strict=True)
        np.testing.assert_array_equal(outputs["m"], m)
        np.testing.assert_array_equal(given["x"], inputs["x"])
