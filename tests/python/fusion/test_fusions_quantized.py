"""Row 13 of the catalogue: dequantize, then multiply, in one launch and with the weights still packed."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import fusile
import numpy_ops
from graph_checks import assert_close, build, normal

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng([3, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def scales(*shape):
    return np.random.default_rng([5, *shape]).uniform(0.01, 0.02, shape).astype(np.float32)


def unpacked(packed, stored):
    if stored in FLOAT8:
        return packed.view(getattr(ml_dtypes, stored)).astype(np.float64)
    bits = int(stored[-1])
    codes = (packed[..., None].astype(int) >> np.arange(0, 8, bits)) % 2**bits
    if stored.startswith("int"):
        codes = np.where(codes >= 2 ** (bits - 1), codes - 2**bits, codes)
    return codes.reshape(*packed.shape[:-1], -1)


def check(function, tensors, expected, device, *, launches=1, constants=None, dims=None, tolerance=2e-5, **options):
    """All but "x" are constants, unless said otherwise."""
    constants = set(tensors) - {"x"} if constants is None else constants
    inputs = {name: array for name, array in tensors.items() if name not in constants}
    model = build(function, tensors, constants, dims).compile(device=device, **options)
    report = model.explain(inputs)
    assert len(report.kernels) <= launches, str(report)
    for found, wanted in zip(model.run(inputs).values(), expected, strict=True):
        assert_close(found if found.dtype.kind in "iu" else found.astype(np.float64), wanted, tolerance)
    return model


def assert_packed(model, *arrays):
    """Panels and columns are padded a little."""
    assert model.stats.weight_bytes <= 1.2 * sum(array.nbytes for array in arrays)


def blocked(rows, depth, columns, stored, block):
    """x @ w.T, with a scale for each block of a row of w."""
    bits = 8 if stored in FLOAT8 else int(stored[-1])
    w = integers(np.uint8, columns, depth * bits // 8)
    if stored in FLOAT8:
        w &= 0xB7  # Neither NaN nor infinite,
        w |= 1  # also where -0 would be NaN.
    tensors = normal(x=(rows, depth)) | {"w": w, "s": scales(columns, -(-depth // block))}

    def function(ops, x, w, s):
        return x @ ops.transpose(ops.dequantize(ops.unpack(w, stored), s, block_size=block), (1, 0))

    weights = unpacked(w, stored) * np.repeat(tensors["s"], block, 1)[:, :depth]
    return function, tensors, [tensors["x"] @ weights.T]


@pytest.mark.parametrize(
    ("stored", "rows"),
    [("uint4", 1), ("int4", 3), ("int4", 70), ("int2", 1), ("uint2", 33), (FLOAT8[0], 2), (FLOAT8[2], 40)],
)
def test_blocks_of_narrow_weights(device, stored, rows):
    function, tensors, expected = blocked(rows, 768, 96, stored, 32)
    assert_packed(check(function, tensors, expected, device), tensors["w"], tensors["s"])


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 8194, 7), (7, 2, 8193), (19, 150, 45), (2, 768, 1)])
def test_sizes_that_fill_no_block_word_or_panel(device, rows, depth, columns):
    check(*blocked(rows, depth, columns, "int4", 32), device)


@pytest.mark.parametrize("rows", [1, 3, 40])
def test_rows_of_any_number(device, rows):
    check(*blocked(rows, 256, 64, "uint4", 64), device, dims={"x": ("rows", 256)})


def test_weights_given_at_run_time(device):
    check(*blocked(2, 256, 64, "int4", 64), device, constants=())


@pytest.mark.parametrize("stored", FLOAT8)
def test_every_8_bit_float(device, stored):
    x = np.arange(256, dtype=np.uint8)
    (found,) = build(lambda ops, x: ops.unpack(x, stored), {"x": x}).compile(device=device).run({"x": x}).values()
    np.testing.assert_array_equal(found, unpacked(x, stored))


@pytest.mark.parametrize("name", ["map", "transposed", "softmax", "columns"])
def test_unpacking_without_a_product(device, name):
    def finish(ops, values):
        if name == "softmax":
            return ops.exp(values) / ops.sum(ops.exp(values), 1, keepdims=True)
        return {"map": -values, "transposed": -ops.transpose(values, (1, 0)), "columns": ops.sum(values, 0)}[name]

    x = integers(np.uint8, 256, 128)
    expected = [finish(np, unpacked(x, "int4").astype(float))]
    check(
        lambda ops, x: finish(ops, ops.cast(ops.unpack(x, "int4"), "float32")), {"x": x}, expected, device, launches=2
    )


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize(("axis", "shape", "block"), [(0, (), 0), (1, (96,), 0), (0, (160,), 0), (0, (10, 96), 16)])
def test_scales_and_zero_points_of_any_granularity(device, rows, axis, shape, block):
    tensors = normal(x=(rows, 160), b=(96,))
    tensors |= {"w": integers(np.uint8, 160, 96), "s": scales(*shape), "z": integers(np.uint8, *shape)}

    def function(ops, x, w, s, z, b):
        return ops.relu(x @ ops.dequantize(w, s, z, axis=axis, block_size=block) + b)

    def spread(array):
        return np.repeat(array, block, 0) if block else array.reshape((-1, 1) if axis == 0 else (1, -1))

    x, b, w, s, z = tensors.values()
    model = check(function, tensors, [np.maximum(x @ ((w - spread(z).astype(float)) * spread(s)) + b, 0)], device)
    assert_packed(model, b, w, s, z)


def stacked(ops, w):
    return ops.concat([ops.reshape(part, (64, 128, 1)) for part in (w & 15, w >> 4)], 2)


SPELLINGS = {
    "stacked": (stacked, lambda w: np.stack([w & 15, w >> 4], 2)),
    "halves": (lambda ops, w: ops.concat([w >> 4, w & 15], 1), lambda w: np.concatenate([w >> 4, w & 15], 1)),
    "divided": (
        lambda ops, w: ops.concat([ops.fmod(w, 16), w / 16], 1),
        lambda w: np.concatenate([w % 16, w // 16], 1),
    ),
}


@pytest.mark.parametrize(("rows", "dtype"), [(1, ml_dtypes.bfloat16), (4, np.float16), (130, ml_dtypes.bfloat16)])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_bit_arithmetic_spelled_out(device, spelling, rows, dtype):
    in_ops, in_numpy = SPELLINGS[spelling]
    tensors = normal(dtype, x=(rows, 256)) | {"w": integers(np.uint8, 64, 128), "s": scales(64, 2, 1).astype(dtype)}

    def function(ops, x, w, s):
        weights = s * (ops.cast(ops.reshape(in_ops(ops, w), (64, 2, 128)), dtype) - 7)
        return x @ ops.transpose(ops.reshape(weights, (64, 256)), (1, 0))

    x, w, s = tensors.values()
    weights = (in_numpy(w).reshape(64, 2, 128) - 7.0) * s.astype(float)
    model = check(function, tensors, [x.astype(float) @ weights.reshape(64, 256).T], device, tolerance=1e-2)
    assert_packed(model, w, s)


@pytest.mark.parametrize("rows", [1, 24])
def test_codes_in_words_with_packed_zero_points_and_a_gate(device, rows):
    """Two matrices in the format of GPTQ, as the halves of a gated unit."""
    tensors = normal(x=(rows, 256)) | {"s": scales(4, 1, 64), "shifts": np.arange(0, 32, 4, dtype=np.int32)}
    tensors |= {"u": integers(np.int32, 32, 1, 64), "v": integers(np.int32, 32, 1, 64)[::-1].copy()}
    tensors |= {"z": integers(np.int32, 4, 8, 1)}

    def function(ops, x, s, shifts, u, v, z, real=np.float32):
        zeros = ops.reshape((z >> shifts) & 15, (4, 1, 64))
        codes = (ops.reshape((w >> ops.reshape(shifts, (8, 1))) & 15, (4, 64, 64)) for w in (u, v))
        gate, up = (x @ ops.reshape(ops.cast(each - zeros, real) * s, (256, 64)) for each in codes)
        return ops.tanh(gate) * up

    numpy = type("Ops", (), {"reshape": np.reshape, "cast": np.asarray, "tanh": np.tanh})
    check(function, tensors, [function(numpy, **tensors, real=np.float64)], device, tolerance=1e-4)


@pytest.mark.parametrize("columns", [1, 40])
@pytest.mark.parametrize("constants", [{"w", "s"}, ()])
def test_a_quantized_left_operand(device, columns, constants):
    tensors = normal(x=(128, columns)) | {"w": integers(np.uint8, 70, 64), "s": scales(70)}
    x, w, s = tensors.values()
    model = check(
        lambda ops, x, w, s: ops.dequantize(ops.unpack(w, "int4"), s, axis=0) @ x,
        tensors,
        [(unpacked(w, "int4") * s[:, None]) @ x],
        device,
        constants=constants,
    )
    assert_packed(model, w, s)


def test_dequantized_weights_with_other_uses(device):
    tensors = normal(x=(3, 128)) | {"w": integers(np.int8, 128, 64), "s": scales(64)}

    def function(ops, x, w, s):
        weights = ops.dequantize(w, s)
        return x @ weights, weights, (x @ weights) @ ops.transpose(weights, (1, 0))

    x, w, s = tensors.values()
    weights = w * s.astype(float)
    check(function, tensors, [x @ weights, weights, x @ weights @ weights.T], device, launches=3)


def test_a_zero_point_that_is_no_whole_number(device):
    tensors = normal(x=(1, 128), z=(64,)) | {"w": integers(np.uint8, 128, 64)}
    x, z, w = tensors.values()
    check(lambda ops, x, w, z: x @ (ops.cast(w & 3, "float32") - z), tensors, [x @ ((w & 3) - z.astype(float))], device)


def test_a_quantized_filter(device):
    tensors = normal(x=(1, 32, 9, 9)) | {"w": integers(np.int8, 40, 32, 3, 3), "s": scales(40)}
    x, w, s = tensors.values()
    expected = numpy_ops.conv(x.astype(float), w * s.reshape(-1, 1, 1, 1).astype(float), padding=(1, 1))

    def function(ops, x, w, s):
        return ops.conv(x, ops.dequantize(w, s, axis=0), padding=(1, 1))

    check(function, tensors, [expected], device, launches=2)


def decoded(ops, w, s, shape):
    """Codes of 4 bits in the given shape, with a scale for each entry of the first axis."""
    count = int(np.prod(shape))
    codes = ops.reshape(ops.narrow(ops.unpack(w, "int4"), 0, 0, count), shape)
    return ops.dequantize(codes, ops.narrow(s, 0, 0, shape[0]), axis=0)


def small_mlp(ops, x, w, s):
    return ops.relu(x @ decoded(ops, w, s, (64, 128))) @ decoded(ops, w, s, (128, 64))


def gated_halves(ops, x, w, s):
    both = ops.dot_general(ops.rms_norm(x), decoded(ops, w, s, (192, 64)), ([1], [1]))
    return ops.silu(both[:, :96]) * both[:, 96:]


SURROUNDINGS = {
    "batched": ((3, 2, 64), lambda ops, x, w, s: x @ decoded(ops, w, s, (3, 64, 50))),
    "two summed axes": (
        (2, 6, 20),
        lambda ops, x, w, s: ops.dot_general(x, decoded(ops, w, s, (20, 70, 6)), ([1, 2], [2, 0])),
    ),
    "chain": ((300, 64), small_mlp),
    "short chain": ((2, 64), small_mlp),
    "norm and gate": ((1, 64), gated_halves),
    "softmax": ((5, 64), lambda ops, x, w, s: ops.softmax(x @ decoded(ops, w, s, (64, 100)))),
    "padded": ((2, 70), lambda ops, x, w, s: x @ ops.pad(decoded(ops, w, s, (64, 100)), [3, (0, 5)])),
    "groups": ((1, 32, 4, 4), lambda ops, x, w, s: ops.conv(x, decoded(ops, w, s, (48, 16, 3, 3)), groups=2)),
    "transposed": (
        (1, 32, 5),
        lambda ops, x, w, s: ops.conv_transpose(x, decoded(ops, w, s, (32, 40, 4)), strides=[2]),
    ),
}


@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in SURROUNDINGS), ("softmax", {"fuse": False}), ("norm and gate", {"precision": "f16"})],
)
def test_codes_among_other_work(device, name, options):
    shape, function = SURROUNDINGS[name]
    tensors = normal(x=shape) | {"w": integers(np.uint8, 6144), "s": scales(192)}
    expected = build(function, tensors, {"w", "s"}).compile(device="reference").run({"x": tensors["x"]}).values()
    tolerance = 3e-3 if "precision" in options else 2e-5
    check(function, tensors, expected, device, launches=6, tolerance=tolerance, **options)


def widened_product(ops, x, w):
    return ops.cast(x, "int32") @ ops.cast(w, "int32")


@pytest.mark.parametrize(
    ("left", "right", "rows", "depth", "columns", "constants"),
    [
        (np.uint8, np.int8, 130, 768, 96, {"w"}),
        (np.uint8, np.int8, 1, 8193, 7, {"w"}),
        (np.int8, np.int8, 2, 512, 70, {"w"}),
        (np.int8, np.uint8, 37, 131, 45, {"w"}),
        (np.uint8, np.uint8, 33, 64, 64, ()),
        (np.uint8, np.int8, 3, 7, 48, ()),
    ],
)
def test_products_of_bytes_are_exact(device, left, right, rows, depth, columns, constants):
    x, w = integers(left, rows, depth), integers(right, depth, columns)
    x[0], w[:, 0] = np.iinfo(left).max, np.iinfo(right).min or np.iinfo(right).max  # Pairs of these overflow 16 bits.
    expected = [x.astype(np.int32) @ w.astype(np.int32)]
    model = check(widened_product, {"x": x, "w": w}, expected, device, constants=constants, launches=2)
    kernels = model.explain({"x": x} if constants else {"x": x, "w": w}, source=True).kernels
    assert "contract" in [kernel.kind for kernel in kernels]


@pytest.mark.parametrize("outlier", [64, 65, -65, -128])
def test_weights_of_a_reduced_range_are_exact(outlier):
    """Two neighbours of 65 overflow 16 bits, wherever they stand."""
    x, w = integers(np.uint8, 50, 3200), integers(np.int8, 3200, 150).clip(-64, 64)
    x[::3], w[:, 0], w[:, 1] = 255, 64, -64
    w[-2:, -1] = w[1700:1702, 40] = outlier
    expected = [x.astype(np.int32) @ w.astype(np.int32)]
    for constants in ({"w"}, ()):
        check(widened_product, {"x": x, "w": w}, expected, "cpu", constants=constants, launches=2)


@pytest.mark.parametrize("without", ["vnni", "avx512", "avx512 vnni", "avx"])
def test_the_instructions_of_other_processors(without):
    script = f"""if True:
        import runpy, types, numpy as np
        tests = types.SimpleNamespace(**runpy.run_path({__file__!r}))
        tests.test_products_of_bytes_are_exact("cpu", np.uint8, np.int8, 13, 131, 45, {{"w"}})
        tests.test_weights_of_a_reduced_range_are_exact(64)
        tests.test_weights_of_a_reduced_range_are_exact(65)
        tests.test_blocks_of_narrow_weights("cpu", "int4", 1)
    """
    environment = os.environ | {"FUSILE_CPU_WITHOUT": without, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.parametrize(("axis", "is_integer"), [(1, True), (0, False)])
def test_two_dequantized_operands_multiply_as_integers_unless_a_scale_varies_along_the_depth(device, axis, is_integer):
    tensors = {"x": integers(np.uint8, 40, 96), "w": integers(np.int8, 96, 96), "s": scales(96)}
    tensors |= {"t": np.array(0.5, np.float32), "z": np.array(100, np.uint8)}
    x, w, s, *_ = tensors.values()
    model = check(
        lambda ops, x, w, s, t, z: ops.dequantize(x, t, z) @ ops.dequantize(w, s, axis=axis),
        tensors,
        [((x - 100.0) / 2) @ (w * np.expand_dims(s, 1 - axis).astype(float))],
        device,
    )
    source = model.explain({"x": x}, source=True).kernels[0].source
    assert any(sign in source for sign in ("int32 = contract", "Operand<u8", "tiles_i32")) == is_integer


@pytest.mark.parametrize(("quantize", "bits", "error"), [("int8", 8, 0.01), ("int4", 5, 0.12)])
@pytest.mark.parametrize(("rows", "depth"), [(1, 256), (20, 300)])
def test_quantizing_at_load(device, quantize, bits, error, rows, depth):
    tensors = normal(x=(rows, depth), w=(depth, 128))
    tensors["w"][:, 5] = 0
    x, w = tensors.values()
    model = build(lambda ops, x, w: x @ w, tensors, {"w"}).compile(device=device, quantize=quantize)
    (found,) = model.run({"x": x}).values()
    assert error / 10 < np.linalg.norm(found - x @ w) / np.linalg.norm(x @ w) < error
    assert len(model.explain({"x": x}).kernels) == 1
    assert model.stats.weight_bytes <= 1.1 * w.size * bits / 8


def test_quantizing_leaves_small_and_quantized_weights_alone():
    function, tensors, expected = blocked(1, 256, 64, "uint4", 128)
    check(function, tensors, expected, "cpu", quantize="int4")
    tensors = normal(x=(4, 64), w=(64, 64))
    check(lambda ops, x, w: x @ w, tensors, [tensors["x"] @ tensors["w"]], "cpu", quantize="int4")


def test_quantize_rounds_to_even_and_saturates(device):
    tensors = {"x": np.array([-1e9, -3, -1, 1, 3, 5, 1e9], np.float32)}
    tensors |= {"s": np.array(2, np.float32), "z": np.array(1, np.int8)}
    check(lambda ops, x, s, z: ops.quantize(x, s, z), tensors, [[-128, -1, 1, 1, 3, 3, 127]], device)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda ops, q, s: ops.unpack(s, "int4"), "must be given as uint8, got float32"),
        (lambda ops, q, s: ops.unpack(q, "int8"), "only integers below 8 bits and floats below 16"),
        (lambda ops, q, s: ops.dequantize(q, q), "a scale must be a float"),
        (lambda ops, q, s: ops.dequantize(q, s), r"the scale must have one element or the shape \[64\], got \[4\]"),
        (lambda ops, q, s: ops.dequantize(q, s, block_size=32), r"the shape \[4, 2\]"),
        (lambda ops, q, s: ops.dequantize(q, s, block_size=-1), "block size cannot be -1"),
        (lambda ops, q, s: ops.quantize(s, s, s), "quantizing to float32 is not supported"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(fusile.Error, match=message):
        build(function, {"q": integers(np.uint8, 4, 64), "s": scales(4)})


def test_an_unknown_way_to_quantize():
    with pytest.raises(fusile.Error, match='quantize must be "int8", "int4" or None, not "int3"'):
        build(lambda ops, x: -x, normal(x=(2,))).compile(quantize="int3")
