"""Tensors against NumPy: values, shapes and types."""

import itertools
import pickle

import numpy as np
import pytest

import fusile
from closeness import assert_each_close

RANDOM = np.random.default_rng(0)
A, B = RANDOM.standard_normal((2, 3, 4, 5))
V = RANDOM.standard_normal(5).astype(np.float32)
N = RANDOM.integers(-9, 10, (4, 5)).astype(np.int32)
ROWS = np.array([2, 0, 0, -1])


def assert_like(actual, expected):
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    tolerance = 0 if expected.dtype.kind in "biu" else 200 * np.finfo(expected.dtype).eps
    assert_each_close(actual.numpy(), expected, tolerance)


# Each runs once with `f` as numpy, and once as fusile.
EXPRESSIONS = """
a + v * n - 2 / (b * b + 1)
n / 4, n // 4, n % -4, a // 0.3, a % 0.7, n ** 2, 2 ** v, abs(a) ** b, v ** 3, v ** -1, abs(v) ** 0.5
n & 6, n | 3, n ^ n[0], ~n, n << 2, n >> 1, ~(a > 0), (a > 0) + (b > 0), (a > 0) * (b > 0)
a < b, n <= 0.5, v > n, n == 3, a != a, 1 >= v
f.floor(a), f.ceil(v), f.rint(a), f.sign(n), f.sign(a), f.square(n), f.sqrt(abs(n)), f.negative(v), f.abs(n)
f.exp(v), f.expm1(a), f.log(abs(a)), f.log1p(abs(v)), f.sin(n), f.cos(a), f.tan(a), f.arctan(a), f.arctan2(a, v)
f.arcsin(a / 4), f.arccos(a / 4), f.sinh(a), f.cosh(a), f.tanh(v), f.arcsinh(a), f.arccosh(a * a + 2), f.arctanh(a / 4)
f.isnan(f.sqrt(a)), f.isinf(1 / n), f.isfinite(1 / n), f.logical_not(n), f.logical_and(n, a > 0), f.logical_or(n, 0)
f.where(a > 0, v, 2), f.where(n, 1, 2.5), f.minimum(n, v), f.maximum(a, 0), f.clip(a, -1, 0.5), n.clip(None, 3)
a.astype("int16"), n.astype("bool"), n.astype("float32"), (a > 0).astype("uint8")
a.sum(), a.sum(1), n.sum(), (a > 0).sum((0, 2)), v.prod(), a.max(-1, keepdims=True), n.min(0), n.mean(), v.mean()
a.var(1), a.std((1, 2), ddof=1), (a > 2).any(0), (a > -2).all(), a.argmax(), n.argmin(1), a.argmax(0, keepdims=True)
a.cumsum(1), n.cumsum(), v.cumprod(), f.sort(a, 1), f.argsort(v), f.searchsorted(f.sort(v), a, "right")
a.reshape(-1, 10), a.reshape((60,)), a.T, a.mT, a.transpose(1, 0, 2), f.moveaxis(a, 0, -1), a.swapaxes(0, 1)
f.expand_dims(v, (0, 2)), f.squeeze(a[:1, :, :1]), f.broadcast_to(v, (2, 5)), f.flip(a), f.flip(a, 1), a.flatten()
f.concatenate([a[0], n], 1), f.stack([v, n[0]], -1), *f.split(a, 2, 1), *f.split(v, [1, 4])
f.pad(n, 1), f.pad(n, ((0, 1), (2, 0)), constant_values=7), f.tile(v, (2, 3)), f.repeat(n, 2, 0), f.repeat(n, 2)
f.pad(n, ((0, 1), (5, 6)), "reflect"), f.pad(v, 7, "wrap"), f.pad(a, (2, 0), mode="edge"), f.pad(v[:1], 2, "reflect")
n.sum(0, "int8"), (n * 30).sum(dtype="uint8"), v.prod(0, "float64"), n.mean(1, "float32", keepdims=True), n.sum(1, bool)
n.cumsum(0, "float32"), n.cumprod(1, "int16"), f.sort(n, None), f.argsort(a, None), f.eye(3, 4, 1), f.eye(3, k=-1)
f.tril(a), f.triu(n, 1), f.tril(n, -1), f.zeros_like(n), f.ones_like(a, "int8"), f.full_like(v, 2)
a[1], a[-1, 2], a[:, 1:3], a[..., ::-2], a[None, :, None, 0], a[5:], a[:, 3:0:-1, -100:100], a[()]
a[rows], a[:, rows], a[rows, rows], a[rows, :, rows], a[1, :, rows], a[rows[:, None], [0, 1]], a[..., [[1], [4]]]
a[a > 0], a[:, n > 0], v[v > 100], f.take(a, rows), f.take(a, rows, 1), f.take_along_axis(n, f.argsort(a[0]), 1)
a @ v, v @ a.mT, a @ b.mT, n @ n.T, v @ v, a[:, None] @ b.mT
f.einsum("bij,bkj->bik", a, b), f.einsum("ii", n[:, :4]), f.einsum("...j,j", a, v), f.einsum("ij->j", a[0])
(a + 1j * b) * (b - 2j), abs(v + 1j), f.angle(a + 1j * b), f.conj(v * 1j), (a + 1j).real, f.exp(1j * a).imag, a.imag
f.zeros(3), f.ones((2, 0), "int8"), f.full((2,), 7), f.full(2, 0.5), f.arange(5), f.arange(9, 2, -3), f.eye(2, 3)
f.trunc(a * 3), f.trunc(n), f.round(a * 9), a.round(2), v.round(1), f.round(a * 999, -2), (n * 5).round(-1), n.round(3)
f.log2(abs(a)), f.log10(abs(v)), f.log2(n * n + 1), f.log10(a + 1j * b), f.hypot(a, v), f.logaddexp(a * 999, v)
f.linspace(0, 1), f.linspace(3, -1, 7, False), f.linspace(-4, 5, 6, dtype="int8"), f.linspace(2, 3, 1), *divmod(n, 4)
f.roll(a, 2), f.roll(a, -7, 1), f.roll(a, (1, 2), (0, -1)), f.roll(n, 1, (0, 1)), f.roll(v, 5), f.roll(a[:0], 1, 0)
f.diagonal(n), n.diagonal(2), n.diagonal(-1), n.diagonal(9), a.diagonal(1, -1, 0), a.ravel(), f.linspace(0, 1, 0)
f.dot(v, v), a.dot(v), f.dot(a, n.T), f.dot(a, b.mT), f.dot(v, b.mT), f.dot(a, 2), f.outer(n, v), *divmod(7.5, v)
f.arange(0, 1, 0.3), a[:0].sum(0), a[:, :0].prod(1), a[:0] + 1, a[0, 0, 0] * v
""".strip().splitlines()


@pytest.mark.parametrize("expressions", EXPRESSIONS)
def test_an_expression_means_what_it_does_in_numpy(expressions, device):
    arrays = {"a": A, "b": B, "v": V, "n": N, "rows": ROWS}
    tensors = {name: fusile.tensor(x, device=device) for name, x in arrays.items()}
    with np.errstate(all="ignore"):
        expected = eval(f"({expressions},)", arrays | {"f": np})
    actual = eval(f"({expressions},)", tensors | {"f": fusile})
    fusile.evaluate(actual)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_like(ours, theirs)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["sign", "trunc", "log2", "log10", "remainder", "floor_divide", "hypot", "logaddexp"])
def test_zeros_and_infinities_are_numpys(name, dtype, device):
    x = np.array([0, -0.0, 0.5, -0.5, 1, 3, -3, 7.25, 1e30, np.inf, -np.inf, np.nan], dtype)
    operands = [x[:, None], x][: getattr(np, name).nin]
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*operands)
    actual = getattr(fusile, name)(*(fusile.tensor(operand, device=device) for operand in operands)).numpy()
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
    # A WebGPU driver may treat the two zeros alike.
    if not device.startswith("webgpu"):
        np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("base", [2, 10])
def test_the_logarithm_of_a_power_of_its_base_is_whole(base, dtype, device):
    exponents = np.arange(
        np.ceil(np.emath.logn(base, np.finfo(dtype).tiny)), np.emath.logn(base, np.finfo(dtype).max / 2)
    )
    powers = fusile.tensor([float(base) ** int(n) for n in exponents], dtype, device)
    np.testing.assert_array_equal(getattr(fusile, f"log{base}")(powers), exponents)


TYPES = ["bool", "uint8", "int8", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64", "complex64"]


def test_types_promote_as_in_numpy():
    arrays = [np.ones(2, dtype) for dtype in TYPES]
    for x, y in itertools.product(arrays, [*arrays, True, 1, 1.5, 1j, np.float32(2)]):
        assert (fusile.tensor(x) * y).dtype == (x * y).dtype, (x.dtype, y)
        assert (y / fusile.tensor(x)).dtype == (y / x).dtype, (x.dtype, y)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_fourier_transforms(name, device):
    x = A if name == "rfft" else A + 1j * B
    for how in ({}, {"n": 8, "axis": 1}):
        assert_like(getattr(fusile, name)(fusile.tensor(x, device=device), **how), getattr(np.fft, name)(x, **how))


@pytest.mark.parametrize("key", [1, np.s_[:, 1:3], np.s_[..., ::-2], ROWS[:2], np.s_[ROWS[:2], :, 1], A > 0])
def test_assignment_changes_the_object_and_no_other(key, device):
    x, expected = fusile.tensor(A, device=device), A.copy()
    earlier = x[:]
    x[key] = expected[key] = B[key]
    assert_like(x, expected)
    assert_like(earlier, A)


def test_scatter_combines_repeated_indices(device):
    expected = A.copy()
    np.add.at(expected, ROWS, 1)
    assert_like(fusile.scatter(fusile.tensor(A, device=device), ROWS, 1, reduce="sum"), expected)


def test_nearest_resizing_picks_the_pixels_of_pytorch(device):
    torch = pytest.importorskip("torch")
    for before, after in [(14, 46), (26, 22), (21, 69), (2, 82), (3, 141), (20, 6), (5, 15), (7, 7), (9, 1)]:
        x = np.arange(before, dtype=np.float32)[None, None]
        expected = torch.nn.functional.interpolate(torch.from_numpy(x), after)
        assert fusile.resize(fusile.tensor(x, device=device), after, "nearest").tolist() == expected.tolist()


def test_a_tensor_owns_its_elements():
    source = np.arange(4.0)
    x = fusile.tensor(source)
    source[0] = 9
    view = x.numpy()
    x = x + 1
    assert x.tolist() == [1, 2, 3, 4]
    assert view.tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 1


def test_conversions(device):
    x = fusile.tensor([[1, 2], [3, 4]], device=device) * 2
    assert (len(x), int(x[1, 0]), float(x.sum()), bool(x.min() > 1), f"{x.mean():.2f}") == (2, 6, 20.0, True, "5.00")
    assert [row.tolist() for row in x] == np.asarray(x).tolist() == pickle.loads(pickle.dumps(x)).tolist()
    assert np.from_dlpack(x.to_device("cpu")).tolist() == [[2, 4], [6, 8]]
    assert repr(x.to_device("cpu")[0]) == "Tensor([2, 4], dtype=int64)"
    assert (6 in x, 5 in x) == (True, False)
    assert isinstance(np.ones(2) + x, fusile.Tensor)


def test_random_numbers_follow_their_key(device):
    x = fusile.normal(1, 100_000, 2, 3, device=device)
    assert (float(x.mean()), float(x.std())) == pytest.approx((2, 3), abs=0.05)
    np.testing.assert_allclose(x, fusile.normal(1, 100_000, 2, 3), atol=1e-4)
    first, second = (fusile.uniform(fusile.derive_key(1, i), 100_000, device=device).numpy() for i in range(2))
    assert 0 <= first.min() < first.max() < 1
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02
    dropped = fusile.dropout(fusile.ones(100_000, device=device), 0.2, 5)
    assert np.unique(dropped).tolist() == [0, 1.25]
    assert float(dropped.mean()) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("a + a[..., :2]", r"add: .*\[3, 4, 5\].*\[3, 4, 2\]"),
        ("a @ a", r"matmul: inner dimensions differ"),
        ("a.reshape(7, -1)", r"reshape: "),
        ("a.sum(3)", r"sum: .*axis 3"),
        ("a[3]", r"index 3 .*3"),
        ("a[0, 0, 0, 0]", r"indices"),
        ("a[a]", r"float64"),
        ("a & 1", r"float64"),
        ("a.astype('uint8') + 300", r"300.*uint8"),
        ("f.concatenate([a, a[0]])", r"concatenate: "),
        ("f.conv(a, a[:, :3])", r"conv: "),
        ("f.zeros((2, -1))", r"negative"),
        ("f.tensor([[1], [1, 2]])", r"no array"),
        ("f.tensor(1, device='tpu')", r"tpu"),
        ("f.pad(a, 1, 'median')", r"median.*reflect"),
        ("f.pad(a, 1, 'edge', constant_values=1)", r"only the mode"),
        ("f.pad(a[0, 0], 2, constant_values=(1, 2))", r"one number"),
        ("f.pad(a[:0], 1, 'wrap')", r"empty"),
        ("f.roll(a, 1, 3)", r"roll: .*axis 3"),
        ("f.roll(a, (1, 2), (0, 1, 2))", r"one for each axis"),
        ("a.diagonal(0, 1, -2)", r"diagonal: .*axis"),
        ("f.linspace(0, 1, -1)", r"linspace: .*negative"),
        ("bool(a)", r"one element"),
    ],
)
def test_an_error_surfaces_at_the_call_that_caused_it(expression, message):
    with pytest.raises(fusile.Error, match=message):
        eval(expression, {"f": fusile, "a": fusile.tensor(A)})


@pytest.mark.parametrize("expression", ["a.max(0, True)", "a.std(0, None, None, 1)", "f.sort(a, 0, 'stable')"])
def test_a_position_that_numpy_gives_another_meaning_is_refused(expression):
    with pytest.raises(TypeError):
        eval(expression, {"f": fusile, "a": fusile.tensor(A)})


def test_an_index_out_of_range_fails_only_what_depends_on_it(device):
    doubled = fusile.tensor(V, device=device) * 2
    bad, good = doubled[fusile.tensor([5])], doubled + 1
    assert_like(good, V * 2 + 1)
    for _ in range(2):
        with pytest.raises(fusile.Error, match="out of range"):
            bad.numpy()


def test_an_index_into_repeated_elements_is_checked(device):
    repeated = fusile.broadcast_to(fusile.tensor(2.0, device=device), (3,))
    assert repeated[fusile.tensor([2, -3])].tolist() == [2, 2]
    with pytest.raises(fusile.Error, match="out of range"):
        fusile.broadcast_to(fusile.tensor(2.0, device=device), (3,))[fusile.tensor([3])].numpy()


def test_plans_of_rolls_and_diagonals_serve_other_sizes(device):
    for shift, shape in enumerate([(4, 6), (7, 5), (9, 9), (3, 2), (6, 11)], 1):
        x = RANDOM.standard_normal(shape).astype(np.float32)
        ours = fusile.tensor(x, device=device)
        assert_like(fusile.roll(ours, shift, 1) * 2, np.roll(x, shift, 1) * 2)
        for offset in (2, -4):
            assert_like(ours.diagonal(offset) * 2, x.diagonal(offset) * 2)


NUMPY_CALLS = """
np.sum(a), np.sum(a, 1, None, None, True), np.sum(n, dtype="float32"), np.mean(a, axis=(0, 2)), np.prod(a[0], 0)
np.max(a), np.amin(a, 1, keepdims=True), np.var(a, 1, ddof=1), np.std(a), np.any(a > 2, 0), np.all(n)
np.argmax(a), np.argmin(n, 1), np.cumsum(a, 1), np.cumprod(a[0, 0]), np.round(a, 1), np.clip(a, None, 0.5)
np.reshape(a, (-1, 10)), np.transpose(a), np.transpose(a, (1, 0, 2)), np.squeeze(a[:1]), np.moveaxis(a, 0, 2)
""".strip().splitlines()


@pytest.mark.parametrize("calls", NUMPY_CALLS)
def test_numpys_reductions_and_their_kin_give_tensors(calls):
    expected = eval(calls, {"np": np, "a": A, "n": N})
    actual = eval(calls, {"np": np, "a": fusile.tensor(A), "n": fusile.tensor(N)})
    fusile.evaluate(actual)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_like(ours, theirs)


def test_numpy_takes_the_arguments_that_tensors_refuse():
    assert np.reshape(fusile.tensor(N), np.array([2, 10])).shape == (2, 10)
    with pytest.raises(np.exceptions.AxisError):
        np.sum(fusile.tensor(N), 2)


def test_numpys_functions_keep_a_gradient_or_refuse():
    x = fusile.tensor(V)
    assert_like(fusile.grad(lambda x: np.sum(np.clip(x, 0, None) ** 2))(x), np.maximum(V, 0) * 2)
    for reads in (lambda x: np.sum(x, where=V > 0), lambda x: np.max(x, initial=0), np.median):
        assert reads(x) == reads(V)
        with pytest.raises(fusile.Error, match="would lose its derivative"):
            fusile.grad(reads)(x)
