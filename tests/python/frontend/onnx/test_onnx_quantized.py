"""Quantized ONNX graphs against ONNX Runtime. ONNX's own cases of each operator are in test_onnx_node_cases.py."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import fusile
from onnx_models import around, assert_same, load, normal, run_onnxruntime


def integers(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(np.random.default_rng([3, *shape]).integers(limits.min, limits.max + 1, shape)).astype(dtype)


def scales(*shape):
    return np.asarray(np.abs(normal(*shape)) / 100 + 0.01, np.float32)


def model_of(nodes, feeds, constants, opset=21):
    model = around(nodes, feeds, constants, opset)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def compare(device, nodes, feeds, constants, launches=None):
    proto = model_of(nodes, feeds, constants)
    model = load(proto, device)
    assert_same(model.run(feeds), run_onnxruntime(proto, feeds))
    if launches is not None:
        assert len(model.explain(feeds).kernels) <= launches, str(model.explain(feeds))
    return model


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8])
def test_blocked_weights(device, dtype):
    constants = {"w": integers(dtype, 128, 96), "s": scales(4, 96), "z": integers(dtype, 4, 96)}
    nodes = "d = DequantizeLinear <axis = 0, block_size = 32> (w, s, z) y = MatMul(x, d)"
    model = compare(device, nodes, {"x": normal(1, 128)}, constants, launches=1)
    assert model.stats.weight_bytes <= 128 * 96 * ml_dtypes.iinfo(dtype).bits / 8 + 2 * constants["s"].nbytes


def test_packed_elements_listed_as_numbers():
    proto = model_of("y = DequantizeLinear(w, s)", {"s": scales()}, {})
    proto.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [5], [-8, -1, 0, 3, 7]))
    np.testing.assert_array_equal(load(proto).run({"s": np.float32(2)[...]})["y"], [-16, -2, 0, 6, 14])


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "int4"])
def test_quantizing_to_a_packed_type_and_back(device, name):
    dtype = getattr(ml_dtypes, name)
    x = normal(500) * np.float32(2) ** np.linspace(-20, 18, 500, dtype=np.float32)
    constants = {"s": np.float32(0.5), "z": np.zeros((), dtype)}
    proto = model_of("q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", {"x": x}, constants)
    limits = ml_dtypes.iinfo(dtype) if name == "int4" else ml_dtypes.finfo(dtype)
    scaled = np.clip(np.rint(2 * x) if name == "int4" else 2 * x, float(limits.min), float(limits.max))
    np.testing.assert_array_equal(load(proto, device).run({"x": x})["y"], scaled.astype(dtype).astype(np.float32) / 2)


@pytest.mark.parametrize(
    ("bits", "depth", "zero_points"),
    [(4, 256, None), (4, 100, "packed"), (8, 96, "packed"), (2, 128, None), (4, 64, "real")],
)
def test_matmul_nbits(device, bits, depth, zero_points):
    blocks = -(-depth // 32)
    constants = {"w": integers(np.uint8, 80, blocks, 4 * bits), "s": scales(80, blocks), "b": normal(80)}
    if zero_points:
        constants["z"] = (
            integers(np.uint8, 80, -(-blocks * bits // 8)) if zero_points == "packed" else normal(80, blocks)
        )
    attributes = f"K = {depth}, N = 80, bits = {bits}, block_size = 32"
    nodes = f"""y = com.microsoft.MatMulNBits <{attributes}> (x, w, s, {"z" if zero_points else '""'}, "", b)"""
    compare(device, nodes, {"x": normal(1, 2, depth)}, constants, launches=1)


@pytest.mark.parametrize("rows", [1, 35])
def test_dynamic_quantization(device, rows):
    constants = {"w": integers(np.uint8, 72, 40), "z": integers(np.uint8, 40), "s": scales(40)}
    nodes = """q, t, p = DynamicQuantizeLinear(x) y0 = MatMulInteger(q, w, p, z)
               f = Cast <to = 1> (y0) u = Mul(t, s) y1 = Mul(f, u)"""
    compare(device, nodes, {"x": normal(2, rows, 72)}, constants)


def test_dynamic_quantization_of_zeros():
    compare("cpu", "y0, y1, y2 = DynamicQuantizeLinear(x)", {"x": np.zeros(5, np.float32)}, {})


@pytest.mark.parametrize(("channels", "groups", "zero"), [(8, 1, 0), (6, 1, 77), (16, 2, 200), (16, 16, 3)])
def test_conv_integer_pads_with_the_zero_point(device, channels, groups, zero):
    constants = {"w": integers(np.uint8, 16, channels // groups, 3, 3), "p": np.uint8(zero), "z": np.uint8(120)}
    nodes = f"y = ConvInteger <pads = [1, 1, 1, 1], group = {groups}> (x, w, p, z)"
    compare(device, nodes, {"x": integers(np.uint8, 2, channels, 7, 6)}, constants)


def test_qlinear_conv_with_a_scale_for_each_channel(device):
    feeds = {"x": integers(np.uint8, 1, 16, 8, 8)}
    constants = {"s": scales(), "p": np.uint8(9), "w": integers(np.uint8, 24, 16, 3, 3), "t": scales(24) / 20}
    constants |= {"z": np.full(24, 128, np.uint8), "u": np.float32(0.05), "b": integers(np.int16, 24).astype(np.int32)}
    proto = model_of("y = QLinearConv <pads = [1, 1, 1, 1]> (x, s, p, w, t, z, u, p, b)", feeds, constants)
    difference = load(proto, device).run(feeds)["y"].astype(int) - run_onnxruntime(proto, feeds)["y"]
    # The scales are multiplied in another order, which may turn a near tie.
    assert np.abs(difference).max() <= 1
    assert np.count_nonzero(difference) <= 2


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(w, w)", r'Add .*its input "w" has the element type int4 \(22\), which is not supported'),
        ("y = DequantizeLinear(b, s, x)", "a zero point of type float32 does not go with a tensor of uint8"),
        ("y = MatMulInteger(x, b)", "input 0 must be int8 or uint8, got float32"),
        ("y = com.microsoft.MatMulNBits <K = 16, N = 2, block_size = 16> (x, b, s)", "expected 2 × 1 scales"),
        ("y = com.microsoft.MatMulNBits <K = 16, N = 2, block_size = 24> (x, b, s)", "a power of two from 16, got 24"),
        ("y = com.microsoft.MatMulNBits <K = 16, N = 2, block_size = 16, bits = 3> (x, b, s)", "3 bits are not"),
    ],
)
def test_refusals(nodes, message):
    feeds = {"x": normal(1, 16)}
    constants = {"w": integers(ml_dtypes.int4, 4), "b": integers(np.uint8, 16, 1), "s": scales()}
    with pytest.raises(fusile.Error, match=message):
        load(model_of(nodes, feeds, constants)).run(feeds)
