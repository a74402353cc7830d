"""Row 22 of the fusions, and the branches, loops and sizes that depend on data, in the graph builder."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusile
from conftest import available
from fusile import ops
from graph_checks import assert_close, build, normal


@pytest.fixture(params=["reference", "cpu", "cuda", "webgpu"])
def anywhere(request):
    return request.param if request.param == "reference" else available(request.param)


def compiled(function, tensors, device, **options):
    return build(lambda _, **values: function(**values), tensors, **options).compile(device=device)


def expect(model, inputs, *wanted):
    for found, expected in zip(model.run(inputs).values(), wanted, strict=True):
        assert_close(found, expected, 2e-5)


def scopes(model, inputs):
    return [tuple(kernel.scope) for kernel in model.explain(inputs).kernels]


def reasons(model, inputs):
    return " ".join(miss.reason for miss in model.explain(inputs).missed)


def total(x):
    return ops.sum(x, None)


def number(value, dtype=np.int64):
    return np.array(value, dtype)


@pytest.mark.parametrize("holds", [True, False])
def test_fusion_crosses_a_constant_condition(device, holds):
    tensors = {**normal(x=(7, 33), w=(33, 33)), "c": np.array(holds)}
    function = lambda x, w, c: ops.relu(ops.cond(c, lambda: x @ w, lambda: x * 2) + x)  # noqa: E731
    model = compiled(function, tensors, device, constants=("w", "c"))
    x, w, _ = tensors.values()
    expect(model, {"x": x}, np.maximum((x @ w if holds else x * 2) + x, 0))
    assert scopes(model, {"x": x}) == [()]


def test_fusion_crosses_a_condition_on_sizes(device):
    graph = fusile.GraphBuilder()
    x = graph.input("x", "float32", ["n"])
    is_long = graph.constant(x.shape[0]) > 9
    graph.output("y", ops.exp(ops.cond(is_long, lambda: ops.narrow(x, 0, 0, 10), lambda: x - 1)))
    model = graph.compile(device=device)
    for n in (7, 12, 9, 768):
        inputs = normal(x=(n,))
        expect(model, inputs, np.exp(inputs["x"][:10] if n > 9 else inputs["x"] - 1))
        assert scopes(model, inputs) == [()]
    assert model.stats.variants == 2


def test_cheap_arms_become_a_select_that_lets_no_nan_through(device):
    function = lambda x, c: ops.tanh(ops.cond(c, lambda: ops.sqrt(x), lambda: x * x) + 1)  # noqa: E731
    x = -np.abs(normal(x=(8193,))["x"])
    model = compiled(function, {"x": x, "c": np.array(True)}, device)
    expect(model, {"x": x, "c": np.array(False)}, np.tanh(x * x + 1))
    expect(model, {"x": -x, "c": np.array(True)}, np.tanh(np.sqrt(-x) + 1))
    assert scopes(model, {"x": x, "c": np.array(True)}) == [()]


def test_costly_arms_are_fused_and_both_are_reported(device):
    def function(x, w):
        return ops.cond(total(x) > 0, lambda: ops.relu(x @ w + 1), lambda: ops.softmax(x * 2)) - x

    tensors = normal(x=(7, 40), w=(40, 40))
    x, w = np.abs(tensors["x"]), tensors["w"]
    model = compiled(function, tensors, device, constants=("w",))
    assert scopes(model, {"x": x}) == [(), ('cond "cond_0", if true',), ('cond "cond_0", if false',), ()]
    compiled_before = model.stats.kernels_compiled
    expect(model, {"x": x}, np.maximum(x @ w + 1, 0) - x)
    expect(model, {"x": -x}, np.exp(-2 * x) / np.exp(-2 * x).sum(1, keepdims=True) + x)
    assert model.stats.kernels_compiled == compiled_before
    report = model.explain({"x": x})
    assert 'in cond "cond_0", if true:' in str(report)
    assert json.loads(report.to_json())["kernels"][1]["scope"] == ['cond "cond_0", if true']
    assert "only the arm that is taken runs" in reasons(model, {"x": x})
    assert model.check({"x": x}).passed


def test_an_arm_that_is_not_taken_raises_nothing(anywhere):
    def function(x, i, c):
        return ops.cond(c, lambda: ops.take(x, i, 0), lambda: x[:1]), ops.cond(
            c, lambda: ops.narrow(x, 0, 0, 5), lambda: x[:2]
        )

    inputs = {**normal(x=(3,)), "i": number([7]), "c": np.array(False)}
    model = compiled(function, inputs, anywhere, dims={"x": ["n"]})
    expect(model, inputs, inputs["x"][:1], inputs["x"][:2])
    with pytest.raises(fusile.Error, match="index 7 is out of range"):
        model.run({**inputs, **normal(x=(6,)), "c": np.array(True)})
    with pytest.raises(fusile.Error, match=r'cond "cond_1": .*5 positions from 0 .* \[3\]'):
        model.run({**inputs, "i": number([0]), "c": np.array(True)})
    x = normal(x=(9,))["x"]
    expect(model, {"x": x, "i": number([7]), "c": np.array(True)}, x[7:8], x[:5])


def test_arms_may_differ_in_shape(anywhere):
    def function(x, c):
        a, b = ops.cond(c, lambda: (x[:2], x[2:4] * 3), lambda: (x, x + 1))
        return a * b, b

    x = normal(x=(5, 3))["x"]
    model = compiled(function, {"x": x, "c": np.array(True)}, anywhere)
    for _ in range(2):
        expect(model, {"x": x, "c": np.array(True)}, x[:2] * x[2:4] * 3, x[2:4] * 3)
        expect(model, {"x": x, "c": np.array(False)}, x * (x + 1), x + 1)


def power_steps(x, trips):
    for _ in range(trips):
        x = np.tanh(x) + 0.5
    return x


@pytest.mark.parametrize(
    ("trips", "launches"), [(0, [()]), (5, [()]), (16, [()]), (17, [('while_loop "while_loop_0"',), ()])]
)
def test_a_short_counted_loop_is_unrolled(device, trips, launches):
    def function(x, i):
        return ops.while_loop(lambda i, x: i < trips, lambda i, x: (i + 1, ops.tanh(x) + 0.5), (i, x))[1] * 2

    inputs = normal(x=(768,))
    model = compiled(function, {**inputs, "i": number(0, np.int32)}, device, constants=("i",))
    expect(model, inputs, power_steps(inputs["x"], trips) * 2)
    assert scopes(model, inputs) == launches


def test_a_loop_runs_until_its_data_says_so(anywhere):
    def collatz(n, steps):
        def step(n, steps):
            return ops.where((n & 1) == 0, n / 2, n * 3 + 1), steps + 1, n

        return ops.while_loop(lambda n, _: n != 1, step, (n, steps))[1:]

    model = compiled(collatz, {"n": number(1), "steps": number(0)}, anywhere, constants=("steps",))
    for start in (27, 1, 6, 2**40 + 1):
        path = [start]
        while path[-1] != 1:
            path.append(path[-1] // 2 if path[-1] % 2 == 0 else path[-1] * 3 + 1)
        expect(model, {"n": number(start)}, len(path) - 1, np.array(path[:-1], np.int64))


def test_the_condition_fuses_with_the_body(device):
    def function(x):
        return ops.while_loop(lambda x: total(x * x) > 1, lambda x: x * 0.5, x)

    x = np.full(100, 8, np.float32)
    model = compiled(function, {"x": x}, device)
    expect(model, {"x": x}, x / 128)
    assert scopes(model, {"x": x}) == [(), ('while_loop "while_loop_0"',)]
    assert "no constant" in reasons(model, {"x": x})


def test_one_body_serves_every_trip_and_count(device):
    def function(x, n):
        def step(i, y):
            return y * 0.5 + ops.take(x, i, 0) * ops.cast(i, "float32")

        return ops.for_loop(n, step, x[0])

    x = normal(x=(60, 7))["x"]
    model = compiled(function, {"x": x, "n": number(0)}, device)
    for n in (60, 3, 0, -2, 41):
        y = x[0]
        for i in range(n):
            y = y * 0.5 + x[i] * i
        expect(model, {"x": x, "n": number(n)}, y)
    assert model.stats.variants == 2  # Before the loop, and its body.
    with pytest.raises(fusile.Error, match="index 60 is out of range"):
        model.run({"x": x, "n": number(61)})


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.uint8])
def test_carried_integers_wrap(anywhere, dtype):
    def function(n, seed):
        return ops.for_loop(n, lambda _, h: h * h * h + h * 31 + 7, seed)

    h = np.array([3], dtype)
    model = compiled(function, {"n": number(0), "seed": h}, anywhere, constants=("seed",))
    for _ in range(40):
        h = h * h * h + h * 31 + 7
    expect(model, {"n": number(40)}, h)
    assert model.stats.variants <= 4


def test_carried_values_may_grow_together(anywhere):
    def decode(q, k, v, n):
        def step(_, q, k, v):
            k, v = ops.concat([k, q], 0), ops.concat([v, ops.tanh(q)], 0)
            return ops.softmax(q @ ops.transpose(k, [1, 0])) @ v + q * 0.5, k, v

        return ops.for_loop(n, step, (q, k, v))

    q, k, v = (tensors := normal(q=(1, 8), k=(1, 8), v=(1, 8))).values()
    model = compiled(decode, {**tensors, "n": number(0)}, anywhere)
    for _ in range(30):
        k, v = np.concatenate([k, q]), np.concatenate([v, np.tanh(q)])
        weights = np.exp(q @ k.T)
        q = weights / weights.sum() @ v + q * 0.5
    expect(model, {**tensors, "n": number(30)}, q, k, v)
    variants = model.stats.variants
    assert model.run({**tensors, "n": number(100)})["1"].shape == (101, 8)
    assert model.stats.variants == variants <= 3


def test_scan_stacks_rows_of_any_width(anywhere):
    def function(h, xs, w):
        def step(h, x):
            h = ops.tanh(h @ w + x)
            return h, h, total(h) > 0, x

        return ops.scan(step, h, xs)

    tensors = normal(h=(1, 7), xs=(1, 1, 7), w=(7, 7))
    model = compiled(function, tensors, anywhere, constants=("w",), dims={"xs": ["t", 1, 7]})
    for length in (37, 1, 0):
        xs, h, states = normal(xs=(length, 1, 7))["xs"], tensors["h"], np.zeros((length, 1, 7))
        for t in range(length):
            states[t] = h = np.tanh(h @ tensors["w"] + xs[t])
        expect(model, {"h": tensors["h"], "xs": xs}, h, states, states.sum((1, 2)) > 0, xs)


def test_bodies_nest_and_capture(anywhere):
    def function(x, n):
        scale = ops.exp(x)

        def outer(i, y):
            inner = ops.for_loop(i, lambda _, z: z + scale, y)
            return ops.cond(total(inner) > 20, lambda: inner / total(inner), lambda: inner)

        return ops.for_loop(n, outer, x)

    y = x = normal(x=(5,))["x"]
    for i in range(7):
        y = y + i * np.exp(x)
        y = y / y.sum() if y.sum() > 20 else y
    inputs = {"x": x, "n": number(7)}
    expect(compiled(function, inputs, anywhere), inputs, y)


def test_an_update_in_a_loop_overwrites_only_what_nothing_reads(anywhere):
    def function(cache, n):
        def step(i, cache, other):
            return ops.put(cache, i, ops.cast(i, "float32"), 0), cache

        def in_place(i, cache):
            return ops.put(cache, i, ops.take(cache, i - 1, 0) + 1, 0)

        return *ops.for_loop(n, step, (cache, cache)), ops.for_loop(n, in_place, cache)

    cache = np.full((20, 3), -1, np.float32)
    inputs = {"cache": cache.copy(), "n": number(18)}
    written = lambda n: np.where(np.arange(20) < n, np.arange(20), -1)[:, None] * np.ones(3)  # noqa: E731
    expect(compiled(function, inputs, anywhere), inputs, written(18), written(17), written(18))
    np.testing.assert_array_equal(inputs["cache"], cache)


def test_a_donated_cache_is_never_copied(device):
    def function(cache, n):
        return ops.for_loop(n, lambda i, cache: ops.put(cache, i, ops.cast(i, "float32") + 1, 0), cache)

    inputs = {"cache": np.zeros((1000, 64), np.float32), "n": number(3)}
    model = compiled(function, inputs, device, donors=("cache",))
    model.run(inputs, out={"0": inputs["cache"]})
    np.testing.assert_array_equal(inputs["cache"][:, 5], [1, 2, 3, *[0] * 997])
    # A GPU needs one copy of a host array.
    assert model.stats.arena_bytes < inputs["cache"].nbytes * (1 if device == "cpu" else 2)


def test_the_memory_limit_holds_for_every_count():
    def function(_, x, n):
        rows = ops.tanh(ops.narrow(x, 0, 0, ops.as_size(n)) @ ops.transpose(x[:200], (1, 0)))
        return ops.transpose(rows, (1, 0)) @ rows

    x = normal(x=(5000, 200))["x"]
    model = build(function, {"x": x, "n": number(0)}).compile(memory_limit=1_000_000)
    assert model.run({"x": x, "n": number(100)})["0"].shape == (200, 200)
    with pytest.raises(fusile.Error, match="needs 4000000 bytes of working memory"):
        model.run({"x": x, "n": number(5000)})


def test_complex_values_are_carried(anywhere):
    z = np.exp(1j * np.arange(8)).astype(np.complex64)
    model = compiled(
        lambda z, n: ops.for_loop(n, lambda _, y: (y * z, ops.fft(y)), z), {"z": z, "n": number(0)}, anywhere
    )
    last, spectra = model.run({"z": z, "n": number(3)}).values()
    np.testing.assert_allclose(last, z**4, atol=1e-5)
    np.testing.assert_allclose(spectra, np.fft.fft([z, z**2, z**3]), atol=1e-4)


def test_check_names_the_kernel_in_a_body_that_differs(device):
    def function(x, n):
        return ops.for_loop(n, lambda _, y: (y, ops.sqrt(y * y + 1e8) - 1e4), ops.softmax(x))[1]

    inputs = {**normal(x=(9,)), "n": number(3)}
    result = compiled(function, inputs, device).check(inputs)
    assert not result.passed  # float32 loses the small term, and the reference does not.
    assert result.first_difference.kernel == 1


def test_donated_inputs_may_swap(anywhere):
    def function(a, b, n):
        return ops.for_loop(n, lambda _, a, b: (b, a), (a, b))

    tensors = {**normal(a=(9,), b=(9,)), "n": number(3)}
    model = compiled(function, tensors, anywhere, donors=("a", "b"))
    a, b = tensors["a"].copy(), tensors["b"].copy()
    model.run({"a": a, "b": b, "n": number(3)}, out={"0": a, "1": b})
    np.testing.assert_array_equal([a, b], [tensors["b"], tensors["a"]])
    with pytest.raises(fusile.Error, match=r'output "0" is float32\[9\], but the array for it is float32\[2\]'):
        model.run(tensors, out={"0": np.empty(2, np.float32)})


def test_counts_compile_nothing_new(anywhere):
    def function(x):
        return ops.argwhere(x > 1), ops.softmax(ops.compress(x, x[:, 0] > 0) * 2)

    model = compiled(function, normal(x=(50, 9)), anywhere)
    for seed in range(6):
        x = np.random.default_rng(seed).standard_normal((50, 9), np.float32) - (9 if seed == 5 else 0)
        kept = np.exp(x[x[:, 0] > 0] * 2)
        expect(model, {"x": x}, np.argwhere(x > 1), kept / kept.sum(1, keepdims=True))
        if seed == 0:
            variants = model.stats.variants
        assert seed == 5 or model.stats.variants == variants


def test_a_value_becomes_a_size(device):
    inputs = {**normal(x=(30,)), "n": number(12, np.int32)}
    model = compiled(lambda x, n: x[: ops.as_size(n * 2)] + 1, inputs, device)
    expect(model, inputs, inputs["x"][:24] + 1)
    assert "a size depends on data" in reasons(model, inputs)
    with pytest.raises(fusile.Error, match='as_size "as_size_0": -2 is no size'):
        model.run({**inputs, "n": number(-1, np.int32)})


def test_rows_of_a_stack_must_agree():
    def function(x, n):
        return ops.for_loop(n, lambda i, x: (x, x[: ops.as_size(i)]), x)

    inputs = {**normal(x=(4,)), "n": number(2)}
    with pytest.raises(fusile.Error, match=r"rows of a stacked output differ: float32\[0\] .* float32\[1\] in trip 2"):
        compiled(function, inputs, "cpu").run(inputs)


def test_prepare_compiles_both_arms_and_calls_may_overlap(device):
    def function(x):
        return ops.cond(total(x) > 0, lambda: ops.for_loop(20, lambda _, y: y + x, x), lambda: ops.cumsum(x, 0))

    model = compiled(function, normal(x=(11,)), device)
    model.prepare()
    prepared = model.stats.variants
    inputs = [np.full(11, n - 20.5, np.float32) for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(inputs, pool.map(lambda x: model.run({"x": x}), inputs), strict=True):
            assert_close(outputs["0"], x * 21 if x[0] > 0 else np.cumsum(x), 1e-6)
    assert model.stats.variants == prepared


def leak(x):
    inner = []
    ops.cond(total(x) > 0, lambda: inner.append(x + 1) or x, lambda: x)
    return inner[0] * 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.cond(x > 0, lambda: x, lambda: x), r"cond: a condition must be one bool, got bool\[4\]"),
        (lambda x: ops.cond(x[0] > 0, lambda: x, lambda: (x, x)), "the branches give 1 and 2 values"),
        (lambda x: ops.cond(x[0] > 0, lambda: x, lambda: x > 0), r"float32\[4\] in one branch, and bool\[4\]"),
        (lambda x: ops.cond(x[0] > 0, x, x), "if_true must be a function"),
        (lambda x: ops.cond(x[0] > 0, lambda: 1, lambda: 2), "the result of if_true must be"),
        (lambda x: ops.for_loop(x[0], lambda _, y: y, x), "expected one integer"),
        (
            lambda x: ops.for_loop(2, lambda _, y: y[0], x),
            r"enters the body as float32\[4\], and leaves it as float32\[\]",
        ),
        (lambda x: ops.while_loop(lambda y: y[0] > 0, lambda y: (), x), "carries 1 values, but its body gives 0"),
        (lambda x: ops.while_loop(lambda: x, lambda: x, ()), "at least one carried value"),
        (lambda x: ops.scan(lambda a, b: a, (), (x, x[1:])), "differ in their numbers of rows"),
        (lambda x: ops.compress(x, x), "the mask must be a vector of bool"),
        (leak, "can leave a branch or a loop only as its result"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(fusile.Error, match=message):
        compiled(function, normal(x=(4,)), "cpu")


def test_the_builder_outlives_an_exception_in_a_body():
    graph = fusile.GraphBuilder()
    x = graph.input("x", "float32", [2])
    with pytest.raises(ZeroDivisionError):
        ops.for_loop(3, lambda _, y: (y + 1, 1 / 0), x)
    with pytest.raises(fusile.Error, match="cannot be given an output inside"):
        ops.for_loop(3, lambda _, y: graph.output("y", y), x)
    graph.output("y", x + 2)
    expect(graph.compile(), {"x": np.zeros(2, np.float32)}, [2, 2])
