"""A function means under jit, cond and while_loop what it means by itself."""

import copy
import functools
import gc
import random
import types
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import fusile
from fusile import cond, grad, jit, tensor, vmap, while_loop


def plain(tree):
    return fusile.tree_map(lambda x: np.asarray(x).tolist(), tree)


def assert_as_by_itself(function, *arguments):
    """The results and the arguments after the call, which is repeated to reach the recording."""
    expected, actual = copy.deepcopy(arguments), copy.deepcopy(arguments)
    traced = jit(function)
    for _ in range(2):
        assert plain(traced(*actual)) == plain(function(*expected))
        assert plain(actual) == plain(expected)


def clear_first(x):
    x[0] = 0
    return x


def assigns_to_an_operand(flag, x):
    return cond(flag, clear_first, lambda x: x + 1, x), x


def assigns_in_the_second_arm(flag, x):
    y = x * 2
    return cond(flag, lambda: y + 1, lambda: clear_first(y) + 2), y


def assigns_in_both_arms(flag, x):
    def count(position):
        x[position] += 1
        return x.sum()

    return cond(flag, lambda: count(0), lambda: cond(x[1] > 4, lambda: count(1), lambda: count(2)))


def assigns_to_a_variable_and_a_dict(flag, x):
    y, state = x, {"a": x, "b": x}

    def first(state):
        nonlocal y
        y, state["a"] = y * 2, y * 3
        return state

    def second(state):
        state["b"] = state["a"] + y
        return state

    return cond(flag, first, second, state), y, state


def assigns_in_a_loop(flag, x):
    log = fusile.zeros(4)

    def step(i):
        log[i] = x.sum()
        x[0] *= 2
        return i + 1

    return while_loop(lambda i: i < 1 + 2 * flag.astype("int64"), step, 0), log


def assigns_to_the_state_of_a_loop(flag, x):
    return while_loop(lambda x: flag & (x[0] > 0), clear_first, x), x


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize(
    "function",
    [
        assigns_to_an_operand,
        assigns_in_the_second_arm,
        assigns_in_both_arms,
        assigns_to_a_variable_and_a_dict,
        assigns_in_a_loop,
        assigns_to_the_state_of_a_loop,
    ],
)
def test_an_assignment_counts_where_it_runs(function, flag):
    assert_as_by_itself(function, tensor(flag), tensor([3.0, 4, 5]))


def test_mapped_arms_keep_their_assignments_apart(device):
    results, after = vmap(assigns_to_an_operand)(tensor([True, False], device=device), np.ones((2, 2)))
    assert (results.tolist(), after.tolist()) == ([[0, 1], [2, 2]], [[0, 1], [1, 1]])


@dataclass
class Record:
    total: object


def test_jit_assigns_to_its_arguments():
    def step(state, record, array, x):
        state["w"][1] = x
        state["rows"].append(state.pop("next") + x)
        state["next"], record.total, array[0] = state["w"] * 2, record.total + x, x
        return x

    state = {"w": tensor([1.0, 2]), "rows": [], "next": tensor([0.0, 0])}
    assert_as_by_itself(step, state, Record(tensor(1.0)), np.zeros(2), tensor(7.0))


def test_jit_assigns_to_what_it_reaches():
    counts, holder = fusile.zeros(2), types.SimpleNamespace(total=tensor(0.0))

    @jit
    def add(x):
        counts[1] += 1
        holder.total += x
        return holder.total

    assert [add(2.0).item() for _ in range(3)] == [2, 4, 6]
    assert (counts.tolist(), holder.total.item()) == ([0, 3], 6)


def test_derivatives_and_maps_get_arguments_of_their_own():
    x = tensor([[1.0, 2]])
    assert grad(lambda x: clear_first(x[0]).sum() + clear_first(x).sum())(x).tolist() == [[0, 1]]
    assert vmap(clear_first)(x).tolist() == [[0, 2]]
    assert x.tolist() == [[1, 2]]


def test_an_assignment_that_cannot_be_traced_is_refused_and_undone():
    x, array = tensor([1.0, 2]), np.ones(2)
    refusals = {
        "another way": lambda: jit(lambda a, b: clear_first(a) + b)(x, x),
        "pass a copy": lambda: jit(lambda a: clear_first(a) + x)(x),
        "cannot be written": lambda: jit(clear_first)(x.numpy()),
        "all of its calls share": lambda: vmap(lambda a: clear_first(x) + a)(np.ones(3)),
        "a condition": lambda: jit(lambda a: while_loop(lambda a: clear_first(x)[1] < a, abs, a))(1.0),
        "only replace": lambda: jit(lambda flag: cond(flag, lambda: clear_first(array), lambda: array))(np.True_),
    }
    for message, call in refusals.items():
        with pytest.raises(fusile.Error, match=message):
            call()
        assert (x.tolist(), array.tolist()) == ([1, 2], [1, 1])


GAIN = 1


def gained(x):
    return x * GAIN


class Base:
    shared = 1

    @property
    def doubled(self):
        return 2 * self.parts[0]["weight"]


class Slotted:
    __slots__ = ("value",)


class Network(Base):
    def __init__(self):
        self.parts, self.inner, self.calls, self.losses = [{"weight": tensor([1.0, 2])}], Slotted(), 0, []
        self.inner.value, self.array, self.is_training = 1, np.ones(2), True

    def __call__(self, x):
        self.calls += 1
        y = gained(x) * self.doubled * self.shared + self.inner.value + self.array * 2
        return y if self.is_training else -y


CHANGES = """
network.parts[0]["weight"] = tensor([5.0, 6])
network.parts[0]["weight"][1] = 9
network.parts.insert(0, {"weight": tensor([3.0, 3])})
network.inner.value = 4
network.array[1] = 8
network.is_training = False
network.shared = 3
patch.setattr(Base, "shared", 3)
patch.setitem(gained.__globals__, "GAIN", 5)
""".strip().splitlines()


@pytest.mark.parametrize("change", CHANGES)
def test_jit_sees_a_change_in_what_it_reads(change, monkeypatch):
    network, x = Network(), tensor([1.0, 2])
    ways = [jit(network), jit(lambda x: network(x)), functools.partial(jit(Network.__call__), network)]
    ways += [jit(vmap(network.__call__)), jit(functools.partial(lambda f, x: f(x), network))]
    before = [way(x[None]).tolist() for way in ways]
    exec(change, globals(), {"network": network, "patch": monkeypatch})
    expected = network(x[None]).tolist()
    assert expected not in before
    assert [way(x[None]).tolist() for way in ways] == [expected] * len(ways)


@dataclass
class Scaled:
    weight: object

    def __post_init__(self):
        self.weight = self.weight * 2
        self.bias, self.repeats = tensor(0.0), 1


def test_jit_passes_a_dataclass_as_it_is():
    apply, layer = jit(lambda layer: (fusile.tile(layer.weight + layer.bias, layer.repeats), layer)), Scaled(tensor(1))
    assert apply(layer)[0].tolist() == [2]
    layer.bias, layer.repeats = tensor(5.0), 2
    result, same = apply(layer)
    assert (result.tolist(), plain(vars(same))) == ([7, 7], plain(vars(layer)))


def test_jit_sees_a_variable_that_it_or_another_changes():
    scale, step = 2, 0

    @jit
    def scaled(x):
        nonlocal step
        step += 1
        return x * scale + step

    assert [scaled(1).item() for _ in range(2)] == [3, 4]
    scale = 10
    assert scaled(1).item() == 13


def test_jit_sees_a_write_to_a_tensor_of_pytorch():
    layer = pytest.importorskip("torch").nn.Linear(1, 1).requires_grad_(False)
    apply = jit(lambda x: x * layer.weight)
    apply(1.0)
    layer.weight.fill_(3)
    assert apply(1.0).item() == 3


def test_what_is_not_read_causes_no_trace_and_new_weights_no_compilation():
    network, x = Network(), tensor([1.0, 2])
    apply = jit(network)
    for _ in range(3):
        network.losses.append(apply(x).tolist())
    assert network.calls == 1
    before = fusile.tensor_stats().variants
    network.parts[0]["weight"] = tensor([0.0, 0])
    assert apply(x).tolist() == [3, 3]
    assert fusile.tensor_stats().variants == before


def test_jit_draws_again_from_generators_and_iterators():
    generator, numbers = np.random.default_rng(0), iter(range(9))
    for draw in (generator.random, lambda: np.random.rand(), lambda: random.random(), lambda: next(numbers)):
        drawn = jit(lambda draw=draw: np.array(draw()))
        assert len({drawn().item() for _ in range(3)}) == 3


def test_jit_keeps_no_object_alive():
    apply, network = jit(Network.__call__), Network()
    apply(network, np.ones(2))
    array = weakref.ref(network.array)
    del network
    gc.collect()
    assert array() is None


def test_static_arguments_that_are_equal_may_differ():
    divide = jit(lambda x, by: x / by[0], static_argnums=1)
    assert [divide(1.0, (zero,)).item() for zero in (0.0, -0.0)] == [np.inf, -np.inf]


@pytest.mark.parametrize("dtype", ["uint8", "int32", "uint64"])
def test_an_integer_is_compared_by_its_value(dtype, device):
    def compare(x, n):
        return fusile.stack([x < n, x == n, n <= x, x != n - 1])

    limits, traced = np.iinfo(dtype), jit(compare)
    values = [limits.min, 0, min(limits.max, 2**62 + 1), limits.max]
    for n in (-1, 255, 256, -(2**31) - 1, 2**32, 2**62):
        expected = np.array([[x < n, x == n, n <= x, x != n - 1] for x in values]).T.tolist()
        x = tensor(np.array(values, dtype), device=device)
        assert traced(x, n).tolist() == compare(x, n).tolist() == expected


@pytest.mark.parametrize(
    ("expression", "good", "bad", "message"),
    [
        ("x + n", 255, 256, "fits uint8"),
        ("fusile.where(x > 0, x, n + 1)", -1, -2, "fits uint8"),
        ("fusile.scatter(x, 0, n)", 7, 300, "fits uint8"),
        ("x.astype('int32') ** n", 3, -1, "exponent"),
        ("n * n", 3037000499, 3037000500, "fits int64"),
        ("-n - 2", 2**63 - 2, 2**63 - 1, "fits int64"),
        ("(-2) ** n", 63, 64, "fits int64"),
        ("1 << n", 62, 63, "fits int64"),
        ("8 >> n", 70, -1, "shift"),
        ("7 / n", 2, 0, "divisor"),
        ("7 // n + 7 % n", -2, 0, "divisor"),
    ],
)
def test_an_integer_that_would_go_wrong_fails_the_run(expression, good, bad, message, device):
    function, x = eval(f"lambda x, n: {expression}"), tensor([0, 2], "uint8", device)
    traced = jit(function)
    assert plain(traced(x, good)) == plain(function(x, good))
    with pytest.raises(fusile.Error, match=message):
        traced(x, bad).numpy()


def test_a_number_is_checked_only_in_the_arm_that_runs():
    divide = jit(lambda n: cond(n != 0, lambda: 12 // n, lambda: 0))
    assert [divide(n).item() for n in (0, 4)] == [0, 3]


def test_numbers_keep_their_rules(device):
    assert_as_by_itself(
        lambda a, b: ((a < b) + (a < 9), (a < b) - (b < 9), (a < b) + True, a**-1, a / b, -a // b), 2, 3
    )
    halves = tensor([0.1, 0.3, 2048], "float16", device)
    assert_as_by_itself(lambda x, n, m: (x == n, x < n, x == m), halves, 0.1, 2049)
    assert (halves * jit(lambda step: step + 1)(1)).dtype == np.float16
