"""Each primitive on each element type against NumPy, special values included."""

import dataclasses
import functools
import math
import operator

import ml_dtypes
import numpy as np
import pytest

import fusile
import numpy_ops
from graph_checks import as_tuple, flushed, run

FLOATS = [np.dtype(t) for t in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
ALL = [np.dtype(bool), *INTEGERS, *FLOATS]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def for_each(dtypes):
    return pytest.mark.parametrize("dtype", dtypes, ids=str)


@dataclasses.dataclass
class Evaluator:
    device: str

    def __call__(self, function, **tensors):
        """Runs a function of `(ops, **tensors)`."""
        return run(function, self.device, **tensors)


@pytest.fixture(params=[True, False], ids=["compiled", "reference"])
def evaluate(request, device):
    """The interpreter is held to NumPy too, since it judges everything else."""
    return Evaluator(device if request.param else "reference")


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        edges = [info.min, info.min + 1, info.max - 1, info.max, info.bits - 1, info.bits]
        return np.array([v for v in [*edges, 0, 1, 2, 3, 100, -1, -2, -7] if v >= info.min], dtype)
    info = ml_dtypes.finfo(dtype)
    magnitudes = [0, float(info.smallest_subnormal), float(info.tiny), 1e-3, 0.5, 0.9, 1, 1.5, 2, 2.5, 3, 20, 300]
    magnitudes += [float(info.max), np.inf]
    return np.array([np.nan, *magnitudes, *(-np.array(magnitudes))]).astype(dtype)


def all_pairs(dtype):
    return (grid.ravel() for grid in np.meshgrid(special_values(dtype), special_values(dtype)))


def assert_matches(name, found, expected, ulps=0, signed_zeros=True):
    """`expected` is rounded to the type that was found."""
    expected = np.asarray(expected).astype(found.dtype)
    assert found.shape == expected.shape, name
    if found.dtype not in FLOATS:
        np.testing.assert_array_equal(found, expected, err_msg=name)
        return
    info = ml_dtypes.finfo(found.dtype)
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    slack = {"rtol": ulps * float(info.eps), "atol": float(info.tiny) if ulps else 0}
    np.testing.assert_allclose(found, expected, **slack, err_msg=name)
    zeros = (found == 0) & (expected == 0) & signed_zeros
    np.testing.assert_array_equal(
        np.signbit(found[zeros]), np.signbit(expected[zeros]), err_msg=f"{name}: sign of zero"
    )


def check_table(evaluate, table, tensors, **tolerance):
    """`table` maps an operator, or a name in fusile.ops, to its oracle."""
    tensors = {name: flushed(array, evaluate.device) for name, array in tensors.items()}
    arrays = [numpy_ops.widen(array) for array in tensors.values()]

    def graph(ops, **values):
        return [(getattr(ops, key) if isinstance(key, str) else key)(*values.values()) for key in table]

    for (key, oracle), found in zip(table.items(), evaluate(graph, **tensors), strict=True):
        expected = np.asarray(oracle(*arrays)).astype(found.dtype)
        assert_matches(str(key), flushed(found, evaluate.device), flushed(expected, evaluate.device), **tolerance)


def itself(*operators):
    return {apply: apply for apply in operators}


@for_each(FLOATS)
def test_exact_functions_of_floats(evaluate, dtype):
    table = itself(operator.neg, abs) | {name: getattr(np, name) for name in ("floor", "ceil", "rint", "sqrt")}
    check_table(evaluate, table, {"x": special_values(dtype)})


@for_each(FLOATS)
def test_transcendental_functions(evaluate, dtype):
    table = {
        name: getattr(np, name)
        for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "tan", "sinh", "cosh")
    }
    table |= {f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
    check_table(evaluate, table | {"erf": numpy_ops.erf}, {"x": special_values(dtype)}, ulps=4)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf"])
def test_accuracy_over_all_of_float32(device, name):
    every_binade = np.arange(0, 2**32, 20011, dtype=np.uint64).astype(np.uint32).view(np.float32)
    x = np.concatenate([every_binade, np.linspace(-105, 90, 100_000), np.linspace(-5, 5, 100_000)], dtype=np.float32)
    x = flushed(x, device)
    (found,) = run(lambda ops, x: getattr(ops, name)(x), device, x=x)
    assert_matches(name, found, getattr(numpy_ops, name)(x.astype(np.float64)), ulps=4)


@for_each(FLOATS)
def test_arithmetic_on_floats(evaluate, dtype):
    a, b = all_pairs(dtype)
    exact = itself(operator.add, operator.sub, operator.mul, operator.truediv) | {"fmod": np.fmod}
    check_table(evaluate, exact, {"a": a, "b": b})
    check_table(evaluate, itself(operator.pow), {"a": a, "b": b}, ulps=4)


def test_quotients_and_roots_of_whole_numbers_are_exact(evaluate):
    a, b = (grid.ravel() for grid in np.meshgrid(*[np.arange(1, 500, dtype=np.float32)] * 2))
    quotient, root = evaluate(lambda ops, ab, b, aa: (ab / b, ops.sqrt(aa)), ab=a * b, b=b, aa=a * a)
    assert_matches("quotient", quotient, a)
    assert_matches("root", root, a)


@for_each(FLOATS)
def test_powers_of_constants(evaluate, dtype):
    table = {
        functools.partial(pow, exp=exponent): lambda x, e=exponent: np.power(x, np.full_like(x, e))
        for exponent in (2, 3, 4, -1, -2, 0.5, -0.5)
    }
    check_table(evaluate, table, {"x": special_values(dtype)}, ulps=4)


@for_each(ALL)
def test_comparisons_and_choices(evaluate, dtype):
    a, b = all_pairs(dtype)
    table = itself(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
    check_table(evaluate, table | {"minimum": np.minimum, "maximum": np.maximum}, {"a": a, "b": b}, signed_zeros=False)
    check_table(evaluate, {"where": np.where}, {"chosen": np.arange(a.size) % 3 == 0, "a": a, "b": b})


@for_each(FLOATS)
def test_choices_between_constants(evaluate, dtype):
    numbers = [0, 1, -1, 0.5, -60000, np.inf, -np.inf]
    pairs = [(a, b) for a in numbers for b in numbers]
    x = np.arange(-4, 4).astype(dtype)
    graph = fusile.GraphBuilder()
    value, ops = graph.input("x", dtype, x.shape), fusile.ops
    choices = [ops.where(value > 0, *(graph.constant(np.array(n, dtype)) for n in pair)) for pair in pairs]
    graph.output("y", ops.concat([value + choice for choice in choices], 0))
    found = graph.compile(device=evaluate.device).run({"x": x})["y"]
    assert_matches("where", found, np.concatenate([x.astype(float) + np.where(x > 0, a, b) for a, b in pairs]))


def on_whole_numbers(function):
    """An oracle that computes exactly, given the width in bits, and then wraps."""

    def oracle(a, b):
        results = [function(int(x), int(y), a.itemsize * 8) % 2**64 for x, y in zip(a, b, strict=True)]
        return np.array(results, np.uint64)

    return oracle


def truncated_quotient(a, b, _bits):
    return 0 if b == 0 else (abs(a) // abs(b)) * (1 if (a < 0) == (b < 0) else -1)


@for_each(INTEGERS)
def test_arithmetic_on_integers(evaluate, dtype):
    a, b = all_pairs(dtype)
    table = itself(operator.add, operator.sub, operator.mul) | {
        operator.truediv: on_whole_numbers(truncated_quotient),
        "fmod": on_whole_numbers(lambda a, b, bits: a - b * truncated_quotient(a, b, bits) if b else 0),
        operator.lshift: on_whole_numbers(lambda a, b, bits: a << (b if 0 <= b < bits else bits)),
        operator.rshift: on_whole_numbers(lambda a, b, bits: a >> (b if 0 <= b < bits else bits)),
    }
    check_table(evaluate, table, {"a": a, "b": b})
    check_table(evaluate, itself(operator.neg, abs), {"x": a})


@for_each(ALL[: -len(FLOATS)])
def test_logic(evaluate, dtype):
    a, b = all_pairs(dtype)
    check_table(evaluate, itself(operator.and_, operator.or_, operator.xor, lambda a, b: ~a), {"a": a, "b": b})


def expected_cast(x, dtype):
    if x.dtype.kind != "f" or dtype not in INTEGERS:
        return x
    info = np.iinfo(dtype)
    return np.array([0 if math.isnan(v) else int(min(max(v, info.min), info.max)) for v in x.tolist()], dtype)


@for_each(ALL)
def test_casts(evaluate, dtype):
    x = special_values(dtype)
    if dtype in FLOATS:
        x = np.concatenate([x, np.array([127.5, 255.9, -128.9, 2049, 2**31, -(2**31), 2**63, 2.0**64]).astype(dtype)])
    table = {functools.partial(fusile.ops.cast, dtype=to): functools.partial(expected_cast, dtype=to) for to in ALL}
    check_table(evaluate, table, {"x": x})


@for_each(FLOATS)
def test_bitcasts(evaluate, dtype):
    x = special_values(dtype)[1:]
    bits = x.view(f"int{dtype.itemsize * 8}")
    found = evaluate(lambda ops, x, bits: (ops.bitcast(x, bits.dtype), ops.bitcast(bits, dtype)), x=x, bits=bits)
    assert_matches("to integers", found[0], bits)
    assert_matches("from integers", found[1], x)


def check_against_numpy_ops(evaluate, function, tensors, **tolerance):
    wanted = as_tuple(function(numpy_ops, **{name: numpy_ops.widen(array) for name, array in tensors.items()}))
    for position, (found, expected) in enumerate(zip(evaluate(function, **tensors), wanted, strict=True)):
        assert_matches(f"output {position}", found, expected, **tolerance)


@for_each(ALL)
def test_views_and_gathers(evaluate, dtype):
    def graph(ops, x, indices):
        return (
            ops.transpose(ops.reshape(x, (3, 5, 7)), (2, 0, 1)),
            ops.broadcast_to(x[:, None, 2], (2, 5, 19)),
            x[::-2, 3:-1:4],
            ops.pad(x, [(1, 0), (2, 3)], 1),
            ops.concat([x, x[:, :0], x[:, 1:4]], 1),
            ops.take(x, indices, 1),
            ops.take_along_axis(x, indices, 1),
        )

    indices = (np.arange(5 * 9).reshape(5, 9) % 42 - 21).astype(np.int32)
    check_against_numpy_ops(evaluate, graph, {"x": np.resize(special_values(dtype), (5, 21)), "indices": indices})


@for_each(ALL)
def test_updates(evaluate, dtype):
    def graph(ops, x, rows, columns, points):
        new = x[::-1, 2:20]
        return (
            ops.put(x, rows, x[:3], 0),
            ops.put(x, columns[:2, :9], ops.reshape(x[:, :9], (5, 1, 9)), 1),
            ops.put_along_axis(x, columns, new[:4], 1),
            ops.scatter_nd(x, points, x[0, :3]),
            ops.scatter_nd(x, points[:, 1:], ops.transpose(x[:, 7:10], (1, 0)), axes=[1]),
            ops.put_slice(x, new, 1, 3),
            ops.put_slice(x, new[:1, :7], 1, -1, -3),
        )

    tensors = {
        "x": np.resize(special_values(dtype), (5, 21)),
        "rows": np.array([4, 0, -3], np.int8),
        "columns": (np.arange(4)[:, None] * 9 + np.arange(18)).astype(np.int32) % 21 - 21 * (np.arange(18) % 2),
        "points": np.array([[1, 20], [-1, 0], [3, -7]]),
    }
    check_against_numpy_ops(evaluate, graph, tensors)


def small_numbers(dtype, *shape):
    """Sums of their products are exact in every float type, and wrap in the narrow integer types."""
    most = {"b": 1, "i": 100, "u": 100}.get(dtype.kind, 1)
    return np.random.default_rng(len(shape)).integers(0 if dtype.kind in "bu" else -most, most + 1, shape).astype(dtype)


@for_each(ALL)
def test_extremes(evaluate, dtype):
    def graph(ops, x):
        return [getattr(ops, name)(x, axis) for name in ("max", "min", "argmax", "argmin") for axis in (0, 1)]

    x = np.random.default_rng(0).choice(flushed(special_values(dtype), evaluate.device), (19, 37))
    check_against_numpy_ops(evaluate, graph, {"x": x}, signed_zeros=False)


@for_each(ALL[1:])
def test_sums_and_products(evaluate, dtype):
    def graph(ops, x, image, w):
        return (
            ops.sum(x, 0),
            ops.sum(x, 1),
            ops.sum(x[:, :0], 1),
            ops.prod(x[:, :3], 1),
            x @ ops.transpose(x, (1, 0)),
            x[:, :0] @ x[:0],
            ops.pool(image, "sum", (2, 3), strides=(2, 1)),
            ops.pool(image, "max", (3, 3), padding=(1, 1)),
            ops.conv(image, w, padding=(1, 0)),
        )

    shapes = {"x": (19, 37), "image": (2, 3, 6, 7), "w": (5, 3, 3, 2)}
    tensors = {name: small_numbers(dtype, *shape) for name, shape in shapes.items()}
    check_against_numpy_ops(evaluate, graph, tensors, signed_zeros=False)


@for_each(FLOATS[:2])
def test_half_floats_accumulate_in_float32(evaluate, dtype):
    total, product = evaluate(lambda ops, x: (ops.sum(x, 1), x @ ops.transpose(x, (1, 0))), x=np.ones((2, 8192), dtype))
    assert_matches("sum", total, np.full(2, 8192))
    assert_matches("dot", product, np.full((2, 2), 8192))


def test_nan_and_infinity_pass_through_products(evaluate):
    x = np.array([[np.inf, 1], [np.nan, 0], [0, 0], [1, -np.inf]], np.float32)
    check_against_numpy_ops(evaluate, lambda ops, x: x @ ops.transpose(x, (1, 0)), {"x": x})


@pytest.mark.parametrize("index", [3, -4, 2**40, -(2**63)])
def test_an_index_out_of_range_fails_the_run(evaluate, index):
    with pytest.raises(fusile.Error, match="out of range"):
        evaluate(lambda ops, x, at: ops.take(x, at, 0), x=np.zeros((3, 2), np.float32), at=np.array([0, index]))
