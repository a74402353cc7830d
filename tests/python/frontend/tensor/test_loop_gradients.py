"""The gradient of a loop whose trips are not known, from checkpoints of its state."""

import numpy as np
import pytest

import fusile


def turned(x, rate, trips):
    def body(state):
        return state[0] + rate * fusile.sin(state[0]), state[1] + 1

    return fusile.while_loop(lambda state: state[1] < trips, body, (x, fusile.zeros((), "int64")))[0].sum()


def by_hand(x, rate, trips):
    of_x, of_rate = np.ones_like(x), np.zeros_like(x)
    for _ in range(trips):
        slope = 1 + rate * np.cos(x)
        x, of_x, of_rate = x + rate * np.sin(x), of_x * slope, of_rate * slope + np.sin(x)
    return of_x, of_rate.sum()


# The larger state has four places in base 2, which its last two counts of trips outgrow.
@pytest.mark.parametrize(("size", "counts"), [(3, [0, 1, 255, 256, 257, 70_000]), (1_500_000, [7, 16, 19])])
def test_states_come_from_checkpoints(size, counts):
    x = np.linspace(0.1, 2, size)
    gradient = fusile.jit(fusile.grad(turned, (0, 1)))
    for trips in counts:
        rate = 1 / (trips + 1)
        found = gradient(fusile.tensor(x), fusile.tensor(np.float64(rate)), fusile.tensor(np.int64(trips)))
        for actual, expected in zip(found, by_hand(x, rate, trips), strict=True):
            np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-9)


def test_a_carried_table_is_updated_in_place_at_a_second_size():
    def body(state):
        row, table, trip = state
        table[trip] = row = fusile.sin(row)
        return row, table, trip + 1

    @fusile.jit
    def filled(row, trips):
        start = row, fusile.broadcast_to(row, (64, row.shape[0])), fusile.zeros((), "int64")
        return fusile.while_loop(lambda state: state[2] < trips, body, start)[1]

    for size in (1000, 1001):
        arguments = fusile.tensor(np.ones(size, np.float32)), fusile.tensor(np.int64(3))
        filled(*arguments).numpy()
    kernels = fusile.explain(filled(*arguments)).kernels
    assert max(kernel.bytes for kernel in kernels if kernel.scope) < 8 * 1001 * 8
