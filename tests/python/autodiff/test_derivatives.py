"""Each differentiable operation in float64: both modes against finite differences, and vmap against a loop."""

import numpy as np
import pytest

import fusile as f
from onnx_models import load, parse

ROWS = np.array([2, 0, 0, 2, -1])
OFFSETS, EDGE_ROWS, COLUMNS = np.array([0, 2, 2, 5, 6]), np.array([2, 0, 3, 2, 0, 2]), np.array([1, 2, 0, 1, 1, 2])
MASK = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1], [0, 0, 0, 1, 0]], bool)
MATRIX, IMAGES, HEADS = (3, 4), (2, 4, 6, 5), [(2, 2, 4, 3), (2, 2, 5, 3), (2, 2, 5, 2)]


def each(names, call=lambda function, x: function(x), shapes=(MATRIX,)):
    return {name: (lambda *x, name=name: call(getattr(f, name), *x), *shapes) for name in names.split()}


def cpx(x):
    return x[0] + 1j * x[1]


def looped(x, y):
    return f.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, f.sin(s[1]) * y + x), (0, x))[1]


# The function, and the shape of each argument.
CASES = {
    **each("abs sign floor trunc round square exp expm1 erf sin cos arctan sinh cosh tanh arcsinh negative"),
    **each("relu sigmoid silu softplus gelu softmax log_softmax layer_norm rms_norm batch_norm"),
    **each("sum prod max min mean var std logsumexp cumsum cumprod sort flip tril transpose diagonal"),
    **each("sqrt log log1p log2 log10 arccosh", lambda function, x: function(x * x + 1.5)),
    **each("tan arcsin arccos arctanh", lambda function, x: function(x / 4)),
    **each("add subtract multiply divide remainder arctan2 minimum maximum", lambda g, *x: g(*x), [(3, 1, 4), (2, 1)]),
    **each("hypot logaddexp dot outer", lambda g, *x: g(*x), [MATRIX, (4,)]),
    **each("squared_error huber_loss binary_cross_entropy cross_entropy", lambda g, *x: g(*x), [MATRIX, MATRIX]),
    "gelu by tanh": (lambda x: f.gelu(x, approximate=True), MATRIX),
    "powers": (lambda x, y: (abs(x) ** y, x**3, x**2, 2**y, x**-1, (x * 0) ** 2), MATRIX, (4,)),
    "where and clip": (lambda x, y: (f.where(x > 0, x * y, y), f.clip(x, -0.5, y * y)), MATRIX, (4,)),
    "large arguments": (lambda x: (f.sigmoid(x * 900), f.softplus(x * 900), f.softmax(x * 900), f.silu(x * 900)), (6,)),
    "reductions by axis": (lambda x: (x.sum(0), x.max((0, 2)), x.min(1, keepdims=True), x.prod(-1)), (2, 3, 4)),
    "max with ties": (lambda x: (f.stack([x, x, x - 1]).max(0), f.maximum(x, x), f.tile(x, 2).min()), MATRIX),
    "products with zeros": (lambda x: ((x * MASK).prod(1), (x * MASK).cumprod(1)), (4, 5)),
    "views": (lambda x: (x.reshape(2, 6).T, x[1:, ::-2], x[None, -1], f.broadcast_to(x[:, None], (3, 2, 4))), MATRIX),
    "joins": (lambda x, y: (f.concatenate([x, y, x]), f.stack([x[0], y[0]], 1), f.repeat(x, 2, 1)), MATRIX, (2, 4)),
    "roll": (lambda x: (f.roll(x, 1, 0), f.roll(x, -5)), MATRIX),
    "split": (lambda x: [part * i for i, part in enumerate(f.split(x, [1, 3], 1))], MATRIX),
    "pad": (lambda x, fill: f.pad(x, ((1, 0), (2, 1)), constant_values=fill), MATRIX, ()),
    "pad with its own elements": (lambda x: [f.pad(x, (1, 5), mode) for mode in ("edge", "reflect", "wrap")], MATRIX),
    "gather with repeats": (lambda x: (x[ROWS], x[ROWS, ROWS], f.take_along_axis(x, ROWS[None, 1:], 0)), MATRIX),
    "scatter": (lambda x, y: (f.scatter(x, ROWS[:2], y), f.scatter(x, np.s_[::2], y)), MATRIX, (2, 4)),
    "scatter with repeats": (lambda x, y: f.scatter(x, ROWS, y), MATRIX, (5, 4)),
    **{
        f"scatter by {kind}": (lambda x, y, kind=kind: f.scatter(x, ROWS, y, kind), MATRIX, (5, 4))
        for kind in ("sum", "prod", "max", "min")
    },
    "matmul": (lambda x, y, v: (x @ y, x @ v, v @ y, v @ v), (2, 1, 3, 4), (3, 4, 2), (4,)),
    "einsum": (lambda x, y: (f.einsum("bij,jbk->kbi", x, y), f.einsum("iji", y[:3])), (2, 3, 4), (4, 2, 3)),
    "conv": (lambda x, w: f.conv(x, w, padding=1), IMAGES, (3, 4, 3, 3)),
    "conv, strided": (lambda x, w: f.conv(x, w, (2, 3), [(1, 0), (2, 1)], (2, 1), 2), IMAGES, (6, 2, 2, 3)),
    "conv, depthwise": (lambda x, w: f.conv(x, w, groups=4), (2, 4, 7), (4, 1, 3)),
    "conv_transpose": (lambda x, w: f.conv_transpose(x, w, 2, 1, groups=2), IMAGES, (4, 3, 3, 2)),
    **{
        f"pool by {kind}": (lambda x, kind=kind: f.pool(x, kind, (3, 2), 2, (1, 0), ceil_mode=True), IMAGES)
        for kind in ("sum", "prod", "max", "min", "mean", "mean_with_padding")
    },
    "pool with ties": (lambda x: f.pool(f.repeat(x, 2, -1), "max", 3, dilations=(2, 1)), IMAGES),
    **{f"resize, {m}": (lambda x, m=m: f.resize(x, (4, 9), m), IMAGES) for m in ("nearest", "linear", "cubic")},
    "group_norm": (lambda x: f.group_norm(x, 2), IMAGES),
    "dropout": (lambda x: f.dropout(x, 0.5, 3), MATRIX),
    "cross_entropy of classes": (lambda x: f.cross_entropy(x, ROWS[:3]), MATRIX),
    "dequantize": (lambda scale: f.dequantize(np.arange(12, dtype=np.int8).reshape(MATRIX), scale), (4,)),
    "attention": (f.attention, *HEADS),
    "attention, causal": (lambda *x: f.attention(*x, causal=True, scale=0.7), *HEADS),
    "attention, masked": (lambda *x: f.attention(*x, MASK), *HEADS),
    "attention, biased": (f.attention, *HEADS, (4, 5)),
    "attention, grouped": (f.attention, (2, 4, 4, 3), *HEADS[1:]),
    "attention, dropout": (lambda *x: f.attention(*x, dropout=0.3, key=1), *HEADS),
    "attention to itself": (lambda x: f.attention(x, x, x), (5, 3)),
    "attention by hand": (lambda q, k, v: f.softmax(f.tanh(q @ k.mT) * 3) @ v, *HEADS),
    "complex": (lambda x, y: (abs(cpx(x) * cpx(y)), f.angle(cpx(x) / cpx(y)), f.exp(cpx(x)).conj()), (2, 3), (2, 3)),
    "fft": (lambda x: (f.fft(cpx(x)), f.ifft(cpx(x), 5, 0), f.fft(x, 3)), (2, 3, 8)),
    "rfft": (lambda x: (f.rfft(x), f.rfft(x, 7), f.rfft(x, 12, 0)), (3, 8)),
    "irfft": (lambda x: (f.irfft(cpx(x)), f.irfft(cpx(x), 7), f.irfft(cpx(x), 4)), (2, 3, 5)),
    **{
        f"csr by {kind}": (
            lambda v, x, kind=kind: f.SparseTensor.csr(OFFSETS, COLUMNS, v, (4, 3)).matmul(x, reduce=kind),
            (6,),
            MATRIX,
        )
        for kind in ("sum", "mean", "max", "min")
    },
    "coo": (lambda v, x: f.SparseTensor.coo(EDGE_ROWS, COLUMNS, v, (4, 3)) @ x, (6,), MATRIX),
    "cond": (lambda x, y: [f.cond(x.sum() * s > 0, lambda: x * y, lambda: f.sin(x)) for s in (1, -1)], MATRIX, (4,)),
    "while_loop": (looped, MATRIX, (4,)),
}
STEP = 1e-6


def as_one_real_vector(function):
    def call(*arguments):
        results = f.tree_leaves(function(*arguments))
        parts = [part for x in results for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]
        return f.concatenate([part.flatten() for part in parts])

    return call


def case_on(device, name):
    if device != "cpu" and name == "scatter with repeats":
        pytest.skip("on a GPU, any of the updates of one element may win")
    return f.jit(as_one_real_vector(CASES[name][0])), CASES[name][1:]


def drawn(shapes, seed, device):
    generator = np.random.default_rng(seed)
    return [f.tensor(generator.standard_normal(shape), device=device) for shape in shapes]


@pytest.mark.parametrize("name", CASES)
def test_both_modes_agree_with_finite_differences(name, device):
    function, shapes = case_on(device, name)
    point = drawn(shapes, 0, device)
    (weights,) = drawn([function(*point).shape], 1, device)
    gradients = f.jit(f.grad(lambda *x: (function(*x) * weights).sum(), range(len(point))))(*point)
    forward = f.jit(lambda directions: f.jvp(function, point, directions)[1])
    # One argument at a time, so that faults cannot cancel.
    for position, direction in enumerate(drawn(shapes, 2, device)):
        directions = [direction.numpy() if i == position else np.zeros(shape) for i, shape in enumerate(shapes)]
        ahead, behind = (
            function(*(f.tensor(x.numpy() + sign * d, device=device) for x, d in zip(point, directions, strict=True)))
            for sign in (STEP, -STEP)
        )
        slopes = (ahead.numpy() - behind.numpy()) / (2 * STEP)
        assert np.isfinite(slopes).all()
        np.testing.assert_allclose(forward(directions), slopes, rtol=1e-5, atol=1e-7)
        projected = np.vdot(gradients[position].numpy(), direction.numpy())
        assert projected == pytest.approx(np.vdot(weights.numpy(), slopes), rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_vmap_agrees_with_a_loop(name, device):
    function, shapes = case_on(device, name)
    members = [drawn(shapes, seed, device) for seed in range(3)]
    everything = range(len(shapes))
    for mapped in {tuple(everything), (0,), (everything[-1],)}:
        calls = [[own[i] if i in mapped else members[0][i] for i in everything] for own in members]
        batch = [np.stack([call[i] for call in calls], -1) if i in mapped else members[0][i] for i in everything]
        actual = f.vmap(function, [-1 if i in mapped else None for i in everything])(*batch)
        np.testing.assert_allclose(actual, np.stack([function(*call) for call in calls]), rtol=1e-9, atol=1e-11)


def test_ties_share_a_gradient_evenly(device):
    x = f.tensor([3.0, 1, 3, 0], device=device)
    assert f.grad(f.max)(x).tolist() == [0.5, 0, 0.5, 0]
    assert f.grad(lambda x: f.maximum(x, x[::-1] * 0 + 1).sum())(x).tolist() == [1, 0.5, 1, 0]
    assert f.grad(lambda x: (f.relu(x) + abs(x)).sum())(x).tolist() == [2, 2, 2, 0]
    assert f.grad(lambda x: f.softplus(x)[3])(x).tolist() == [0, 0, 0, 0.5]


@pytest.mark.parametrize("wrap", [f.jit, lambda function: function], ids=["jit", "plain"])
def test_a_tie_with_a_number_is_shared_unless_that_is_a_bound(wrap, device):
    def slopes(x, one):
        kinks = [f.maximum(x, 0), f.minimum(0, x), f.maximum(x, one), f.clip(x, 0, one), x.clip(np.zeros(3), None)]
        return f.stack([*kinks, f.vmap(f.relu)(x)])

    x = f.tensor([0, 0.5, 1], device=device)
    expected = [[0.5, 1, 1], [0.5, 0, 0], [0, 0, 0.5], [0, 1, 0], [0.5, 1, 1], [0, 1, 1]]
    assert wrap(lambda x, one: f.jvp(lambda x: slopes(x, one), [x], [np.ones(3)])[1])(x, 1).tolist() == expected
    assert wrap(f.grad(lambda x, one: slopes(x, one).sum()))(x, 1).tolist() == np.sum(expected, 0).tolist()


@pytest.mark.parametrize(
    ("node", "slope"),
    [("Max(x, zero)", 0.5), ("Relu(x)", 0), ("Clip(x, zero)", 0), ("LeakyRelu<alpha = 0.25>(x)", 0.25)],
)
def test_ties_in_a_loaded_model(node, slope):
    model = load(parse(f"(float[2] x) => (float[2] y) {{ y = {node} }}", zero=np.float32(0)))
    assert f.grad(lambda x: model(x)["y"].sum())(np.float32([0, 1])).tolist() == [slope, 1]


def test_angles_on_the_axes_and_the_diagonals(device):
    x, y = np.array([[1.0, 0, -2, 0, 3, -3, 0], [0, 2, 0, -4, 3, 3, 0]])
    point = f.tensor(y, device=device), f.tensor(x, device=device)
    squares = np.maximum(x * x + y * y, 1)
    np.testing.assert_allclose(f.arctan2(*point), np.arctan2(y, x))
    gradients = f.grad(lambda y, x: f.arctan2(y, x).sum(), (0, 1))(*point)
    np.testing.assert_allclose(np.stack(gradients), [x / squares, -y / squares], atol=1e-15)


@pytest.mark.parametrize("name", ["hypot", "logaddexp"])
def test_second_derivatives_on_the_axes_and_the_diagonals(name, device):
    x, y = np.array([[1.0, 0, -2, 3, -3], [0, 2, 0, 3, 3]])
    function = getattr(np, name)
    expected = (function(x + 1e-4, y) - 2 * function(x, y) + function(x - 1e-4, y)) / 1e-8
    curvature = f.grad(lambda x: f.grad(lambda x: getattr(f, name)(x, y).sum())(x).sum())
    np.testing.assert_allclose(curvature(f.tensor(x, device=device)), expected, atol=1e-6)


def test_a_complex_magnitude_has_a_gradient_at_zero(device):
    gradient = f.grad(lambda z: abs(z).sum())(f.tensor([0j, 3 + 4j], device=device))
    np.testing.assert_allclose(gradient, [0, 0.6 + 0.8j])


def test_a_recomputed_maximum_still_finds_its_place(device):
    """Two kernels may round the same expression differently."""
    x, y, z = (f.tensor(np.random.default_rng(i).standard_normal((300, 700)), "float32", device) for i in range(3))
    for axis in (0, 1):
        gradient = f.grad(lambda z, axis=axis: (f.tanh(x) * y + z).max(axis).sum())(z)
        np.testing.assert_array_equal(gradient.sum(axis), 1)


def test_gradients_keep_their_arguments_types(device):
    x = f.tensor([1, 2, 3], "float16", device)
    gradient = f.grad(lambda x: (x.astype("float64") ** 2).sum() + x.astype("int32").sum())(x)
    assert (gradient.dtype, gradient.tolist()) == (np.float16, [2, 4, 6])
    assert f.grad(lambda z: abs(z) ** 2)(f.tensor(3 + 4j, device=device)).item() == pytest.approx(6 + 8j)


@pytest.mark.parametrize("key_heads", [4, 2])
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"dropout": 0.1, "key": 7}], ids=str)
def test_the_backward_pass_of_attention_stores_no_scores(options, key_heads):
    q, k, v = (f.normal(seed, (2, heads, 600, 32)) for seed, heads in enumerate([4, key_heads, key_heads]))
    gradient = f.grad(lambda *x: f.sin(f.attention(*x, **options)).sum(), (0, 1, 2))
    gradients = gradient(q, k, v)
    written = [np.prod(tensor.shape) for kernel in f.explain(gradients).kernels for tensor in kernel.writes]
    assert max(written) <= q.size
    for actual, expected in zip(gradients, gradient(*(x.astype("float64") for x in (q, k, v))), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5)


def test_the_tangent_of_a_product_with_a_tiny_factor():
    x, direction = f.tensor(np.float32([1e-30, 3])), f.tensor(np.float32([1e10, 0]))
    np.testing.assert_allclose(f.jvp(lambda x: x.prod(), (x,), (direction,))[1].numpy(), 3e10, rtol=1e-6)
