"""Under vmap, an arm or a trip that a member does not take has no effect."""

import numpy as np
import pytest

import fusile
from fusile import cond, grad, jit, jvp, tensor, vmap, while_loop


def piecewise(x, w):
    return cond(x > 0, lambda: fusile.sqrt(x * w), lambda: fusile.log(1 - x) * w)


def nested(x, w):
    return cond(x < 4, lambda: piecewise(x, w) * fusile.sqrt(4 - x), lambda: fusile.log(x - 3) * w)


def shrinking(x, w):
    return while_loop(lambda x: x > 1, lambda x: fusile.log(x) * w / 2, x)


def loop_in_an_arm(x, w):
    """It would not end for a number that is not positive."""
    return cond(x > 0, lambda: while_loop(lambda x: x < 8, lambda x: x * w, x), lambda: x * w)


FUNCTIONS = [piecewise, nested, shrinking, loop_in_an_arm]
POINTS = np.array([-2.0, 0, 0.5, 3, 20])


def slopes_one_by_one(function, points):
    return np.array([[g.item() for g in grad(function, (0, 1))(np.float64(x), np.float64(2))] for x in points]).T


@pytest.mark.parametrize("function", FUNCTIONS)
def test_derivatives_are_those_of_each_member(function, device):
    mapped, w = vmap(function, (0, None)), tensor(2.0, device=device)
    outer, inner = jit(grad(lambda x, w: mapped(x, w).sum(), (0, 1))), vmap(grad(function, (0, 1)), (0, None))
    # In the second batch, no member takes the other arm, or any trip.
    for points in (POINTS, -abs(POINTS)):
        by_x, by_w = slopes_one_by_one(function, points)
        x = tensor(points, device=device)
        np.testing.assert_allclose(outer(x, w)[0], by_x)
        np.testing.assert_allclose(outer(x, w)[1], by_w.sum())
        np.testing.assert_allclose(np.stack(inner(x, w)), [by_x, by_w])
        np.testing.assert_allclose(jvp(mapped, (x, w), (np.ones(5), 1.0))[1], by_x + by_w)


@pytest.mark.parametrize("function", [piecewise, loop_in_an_arm])
def test_maps_nest(function):
    points = np.array([[-1.0, -2], [3, -1], [1, 2]])
    by_x, by_w = slopes_one_by_one(function, points.ravel())
    gradients = grad(lambda x, w: vmap(vmap(function, (0, None)), (0, None))(x, w).sum(), (0, 1))(points, 2.0)
    np.testing.assert_allclose(gradients[0], by_x.reshape(3, 2))
    np.testing.assert_allclose(gradients[1], by_w.sum())


def test_second_derivatives():
    slope = grad(lambda x: vmap(lambda x: piecewise(x, 1))(x).sum())
    np.testing.assert_allclose(grad(lambda x: slope(x).sum())(tensor([-1.0, 4])), [-1 / 4, -1 / 32])


def test_an_idle_member_reads_nothing_out_of_range(device):
    table = tensor([5, 6, 7], device=device)
    look_up = vmap(lambda i: cond(i < 3, lambda: table[i], lambda: -1))
    rest = vmap(lambda i: while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + table[s[0]]), (i, 0))[1])
    for wrap in (jit, lambda function: function):
        assert [wrap(look_up)(np.array(i)).tolist() for i in ([9, 1], [9, 3])] == [[-1, 6], [-1, -1]]
        assert wrap(rest)(np.array([9, 0, 2])).tolist() == [0, 18, 7]
        assert wrap(look_up)(np.zeros(0, int)).shape == wrap(rest)(np.zeros(0, int)).shape == (0,)
    with pytest.raises(fusile.Error, match="out of range"):
        look_up(np.array([9, -4])).numpy()


def test_harmless_arms_stay_one_kernel():
    assert len(fusile.explain(vmap(piecewise, (0, None))(tensor(POINTS), 2.0)).kernels) == 1


def test_a_carried_value_without_a_derivative_gives_no_nan():
    def settle(x):
        def step(state):
            x, _, time = state
            return x * 0.5 + fusile.sqrt(time), fusile.sqrt(x - x), time + 1

        return while_loop(lambda state: state[2] < 2, step, (x, 1.0, 0.0))[0]

    assert jit(grad(settle))(3.0).item() == jit(lambda x: jvp(settle, [x], [1.0])[1])(3.0).item() == 0.25
