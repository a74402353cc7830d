"""A query that sees no key gives zeros, and has no part in any derivative, whichever kernels compute that."""

import numpy as np
import pytest

import fusile
from closeness import assert_close
from onnx_models import around, load

TOLERANCES = {"float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


def operands_for(queries, keys, width, device, dtype="float32"):
    shapes = [(1, 2, queries, width), (1, 2, keys, width), (1, 2, keys, width)]
    operands = [fusile.normal(seed, shape, dtype=dtype, device=device) for seed, shape in enumerate(shapes)]
    fusile.evaluate(*operands)
    return operands


def visibility(queries, keys):
    """Whole tiles of queries are blind, and so are single ones among the others."""
    visible = np.tri(queries, keys, -(queries // 3), dtype=bool)
    visible[-2] = False
    return visible


def as_addend(visible, dtype="float32"):
    return np.where(visible, 0, -np.inf).astype(dtype)


def exact_gradients(visible, *operands):
    """Of the sum of the sines of the result, for the queries, the keys, the values and the logits."""
    q, k, v = (x.numpy().astype(float) for x in operands)
    scale = q.shape[-1] ** -0.5
    weights = np.exp(q @ k.swapaxes(-1, -2) * scale) * visible
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    of_result = np.cos(weights @ v)
    of_weights = of_result @ v.swapaxes(-1, -2)
    of_logits = weights * (of_weights - (weights * of_weights).sum(-1, keepdims=True))
    of_keys = of_logits.swapaxes(-1, -2) @ q * scale
    return of_logits @ k * scale, of_keys, weights.swapaxes(-1, -2) @ of_result, of_logits.sum((0, 1))


def loss_with(attend=fusile.attention, **options):
    return lambda *x: fusile.sin(attend(*x, **options)).astype("float32").sum()


def assert_gradients(found, expected, dtype="float32"):
    for ours, exact in zip(found, expected, strict=False):
        assert_close(ours.numpy(), exact, TOLERANCES[dtype])


@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize(
    ("queries", "keys", "width", "dtype"),
    [
        (9, 7, 8, "float32"),
        (16, 16, 257, "float32"),
        (400, 330, 32, "float32"),
        (300, 330, 272, "float32"),
        (400, 330, 32, "bfloat16"),
        (40, 33, 264, "float16"),
    ],
)
def test_after_a_run_that_filled_all_memory_with_nans(device, queries, keys, width, dtype, additive):
    operands, visible = operands_for(queries, keys, width, device, dtype), visibility(queries, keys)
    gradient = fusile.jit(fusile.grad(loss_with(), (0, 1, 2)))

    def mask_of(visible):
        return fusile.tensor(as_addend(visible) if additive else visible, device=device)

    spoilt = gradient(*(fusile.tensor((x * np.nan).numpy(), device=device) for x in operands), mask_of(visible | True))
    assert all(np.isnan(x.numpy()).all() for x in spoilt)
    assert_gradients(gradient(*operands, mask_of(visible)), exact_gradients(visible, *operands), dtype)


@pytest.mark.parametrize("width", [8, 257])
def test_a_causal_mask_over_padding_on_the_left(device, width):
    operands, is_token = operands_for(50, 30, width, device), np.arange(30) >= 11
    found = fusile.grad(loss_with(mask=as_addend(is_token), causal=True), (0, 1, 2))(*operands)
    assert_gradients(found, exact_gradients(np.tri(50, 30, dtype=bool) & is_token, *operands))


def test_a_learned_mask(device):
    operands, visible = operands_for(9, 7, 8, device), visibility(9, 7)
    found = fusile.grad(loss_with(), (0, 1, 2, 3))(*operands, fusile.tensor(as_addend(visible), device=device))
    assert_gradients(found, exact_gradients(visible, *operands))


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("width", [8, 257])
def test_one_operand_alone_in_both_modes(width, position):
    operands, visible = operands_for(9, 7, width, "cpu"), visibility(9, 7)
    expected = exact_gradients(visible, *operands)[position]

    def loss(x):
        return loss_with(mask=as_addend(visible))(*operands[:position], x, *operands[position + 1 :])

    assert_gradients([fusile.grad(loss)(operands[position])], [expected])
    slope = fusile.jvp(loss, [operands[position]], [fusile.tensor(expected.astype("float32"))])[1]
    assert_close(slope, (expected**2).sum(), 1e-4)


def test_a_single_key(device):
    operands, visible = operands_for(3, 1, 8, device), np.array([[True], [False], [True]])
    found = fusile.grad(loss_with(mask=as_addend(visible)), (0, 1, 2))(*operands)
    assert_gradients(found[2:], exact_gradients(visible, *operands)[2:])
    assert all(abs(x.numpy()).max() < 1e-5 for x in found[:2])


@pytest.mark.parametrize("mapped", [(0, 0, 0), (0, None, None), (None, 0, None), (None, None, 0)], ids=str)
def test_under_vmap(mapped):
    operands, visible = operands_for(9, 7, 8, "cpu"), visibility(9, 7)
    attend = fusile.vmap(lambda *x: fusile.attention(*x, as_addend(visible)), mapped)
    given = [x[0] if axis is None else x for x, axis in zip(operands, mapped, strict=True)]
    found = fusile.grad(loss_with(attend), (0, 1, 2))(*given)
    assert_gradients([x.reshape(1, 2, -1, 8) for x in found], exact_gradients(visible, *operands))


@pytest.mark.parametrize("width", [8, 257])
def test_second_derivatives(width):
    q, k, v = operands_for(9, 7, width, "cpu", "float64")
    direction = fusile.normal(7, k.shape, dtype="float64")
    gradient = fusile.grad(lambda k: fusile.sin(fusile.attention(q, k, v * k, as_addend(visibility(9, 7)))).sum())
    expected = ((gradient(k + 1e-6 * direction) - gradient(k - 1e-6 * direction)) / 2e-6).numpy()
    assert np.isfinite(expected).all()
    assert_close(fusile.jvp(gradient, [k], [direction])[1], expected, 1e-6)
    assert_close(fusile.grad(lambda k: (gradient(k) * direction).sum())(k), expected, 1e-6)


@pytest.mark.parametrize("width", [16, 256 + 64])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = Attention(q, k, v, mask)",
        """t = Transpose<perm = [0, 1, 3, 2]>(k) p = MatMul(q, t) s = Div(p, root) logits = Add(s, mask)
           w = Softmax(logits) blind = IsNaN(w) safe = Where(blind, zero, w) y = MatMul(safe, v)""",
    ],
    ids=["the operator", "as PyTorch exports it"],
)
def test_through_an_onnx_model(nodes, width):
    operands, visible = operands_for(9, 7, width, "cpu"), visibility(9, 7)
    feeds = {name: x.numpy() for name, x in zip("qkv", operands, strict=True)}
    constants = {"mask": as_addend(visible), "root": np.float32(width**0.5), "zero": np.float32(0)}
    model = load(around(nodes, feeds, constants, opset=23))
    found = fusile.grad(loss_with(lambda *x: model(*x)["y"]), (0, 1, 2))(*operands)
    assert_gradients(found, exact_gradients(visible, *operands))
