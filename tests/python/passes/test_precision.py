"""precision= rounds the operands of products, and nothing else."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import fusile
import layers
import numpy_ops
from graph_checks import as_tuple, assert_close, build, normal

HALVES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16}


@pytest.fixture(params=HALVES)
def precision(request):
    return request.param


def rounding_ops(precision):
    """NumPy's operations, with products that round their operands."""

    def rounding(product):
        return lambda a, b, *args, **options: product(
            numpy_ops.cast(a, HALVES[precision]), numpy_ops.cast(b, HALVES[precision]), *args, **options
        )

    products = {name: rounding(getattr(numpy_ops, name)) for name in ("dot_general", "conv")}
    return SimpleNamespace(**vars(numpy_ops) | products)


def matmul(ops, a, b):
    return ops.dot_general(a, b, ([1], [0]))


def check(function, tensors, device, precision, constants=(), expected_with=None):
    """The tolerance is far below the error of rounding any result, or any sum on its way, to 16 bits."""
    wide = {name: numpy_ops.widen(array) for name, array in tensors.items()}
    wanted = as_tuple(function(expected_with or rounding_ops(precision), **wide))
    inputs = {name: array for name, array in tensors.items() if name not in constants}
    graph = build(function, tensors, constants)
    for fuse in (False, True):
        model = graph.compile(device=device, precision=precision, fuse=fuse)
        for found, expected in zip(model.run(inputs).values(), wanted, strict=True):
            assert found.dtype == np.float32
            assert_close(found, expected, 1e-5)
    return model


@pytest.mark.parametrize("constants", [(), ("w",)])
@pytest.mark.parametrize("rows", [1, 70])
def test_operands_are_rounded_and_sums_are_not(device, precision, rows, constants):
    def dense(ops, x, w):
        return matmul(ops, x[:, 8:], ops.transpose(w, (1, 0))) + x[:, :96]

    check(dense, normal(x=(rows, 520), w=(96, 512)), device, precision, constants)


def test_convolution(device, precision):
    tensors = normal(x=(2, 16, 9, 9), w=(24, 16, 3, 3))
    check(lambda ops, x, w: ops.conv(x, w, padding=[1, 1]), tensors, device, precision, ["w"])


def test_a_result_may_exceed_the_range_of_float16(device):
    tensors = {"x": np.full((40, 64), 100, np.float32), "w": np.full((64, 40), 100, np.float32)}
    check(lambda ops, x, w: matmul(ops, x, w) / 1000, tensors, device, "f16")


@pytest.mark.parametrize("precision", [*HALVES, "tf32"])
def test_rotary_angles_and_norms_keep_their_digits(device, precision):
    def function(ops, positions, rates, x):
        squares = ops.dot_general(x, x, ([1], [1]), ([0], [0]))
        return positions[:, None] @ rates[None], x / ops.sqrt(squares)[:, None], layers.layer_norm(ops, x)

    tensors = normal(rates=(32,), x=(5, 64)) | {"positions": np.arange(4001, 4041, dtype=np.float32)}
    check(function, tensors, device, precision, expected_with=numpy_ops)


def test_casts_on_operands_are_overridden(device):
    # float16 has no room for these, and bfloat16 has.
    tensors = {"x": np.full((8, 16), 2.0**20, np.float32), "w": np.full((16, 8), 2.0**-30, np.float32)}
    graph = build(lambda ops, x, w: ops.cast(x, "float16") @ ops.cast(w, "float16"), tensors)
    found = graph.compile(device=device, precision="bf16").run(tensors)["0"]
    np.testing.assert_array_equal(found, np.full((8, 8), 2.0**-6, np.float16), strict=True)


def test_float64_and_integers_stay(device, precision):
    tensors = {"x": np.full((8, 8), 1 + 2.0**-20), "n": np.full((8, 8), 4097, np.int32)}
    found = build(lambda ops, x, n: (x @ x, n @ n), tensors).compile(device=device, precision=precision).run(tensors)
    for name, array in zip(found, tensors.values(), strict=True):
        np.testing.assert_array_equal(found[name], array @ array, strict=True)


def test_an_encoder_layer_fuses_as_before_and_moves_fewer_bytes(device, precision):
    def layer(ops, x, wq, wk, wv, wo, w1, w2):
        q, k, v = (layers.split_heads(ops, x @ w, 4) for w in (wq, wk, wv))
        x = layers.layer_norm(ops, x + layers.join_heads(ops, layers.attention(ops, q, k, v, causal=True)) @ wo)
        return layers.layer_norm(ops, x + layers.gelu(ops, x @ w1) @ w2)

    weights = normal(**dict.fromkeys(["wq", "wk", "wv", "wo"], (256, 256)), w1=(256, 1024), w2=(1024, 256))
    inputs = normal(x=(2, 96, 256))
    graph = build(layer, inputs | weights, weights)
    full, lowered = graph.compile(device=device), graph.compile(device=device, precision=precision)
    before, after = full.explain(inputs), lowered.explain(inputs)
    assert len(after.kernels) <= len(before.kernels) + 1, str(after)  # The input's cast may be stored.
    for kernel in before.kernels:
        if kernel.kind == "chain":
            assert any(set(kernel.nodes) <= set(other.nodes) for other in after.kernels), str(after)
    assert sum(kernel.bytes for kernel in after.kernels) < 0.75 * sum(kernel.bytes for kernel in before.kernels)
    if device == "cuda":
        assert "chain" in [kernel.kind for kernel in after.kernels], str(after)
        saved = full.stats.weight_bytes - lowered.stats.weight_bytes
        assert saved == sum(array.nbytes for array in weights.values()) / 2

    (difference,) = lowered.check(inputs).outputs
    assert full.check(inputs).outputs[0].tolerance < difference.relative_error < difference.tolerance


def test_tf32_rounds_to_nearest_on_a_gpu_and_is_float32_on_the_cpu(device):
    # Each is nearest to the TF32 number 1 + 2**-10, far outside the range of float16.
    x = np.resize(np.float32([1 + 3 * 2.0**-12, 1 + 5 * 2.0**-12]), (64, 64)) * 2.0**40
    x[5, 0], x[6, 0] = np.inf, np.uint32(0x7FFFFFFF).view(np.float32)
    tensors = {"x": x, "w": np.eye(64, dtype=np.float32)}
    model = build(lambda ops, x, w: x @ w, tensors).compile(device=device, precision="tf32")
    operand = np.where(np.isfinite(x), (1 + 2.0**-10) * 2.0**40, x) if device == "cuda" else x
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(model.run(tensors)["0"], operand @ tensors["w"])
    assert model.check().passed


def test_an_unknown_precision_is_refused():
    with pytest.raises(fusile.Error, match='precision must be "bf16", "f16", "tf32" or None, not "int8"'):
        build(lambda ops, x: x @ x, normal(x=(2, 2))).compile(precision="int8")
