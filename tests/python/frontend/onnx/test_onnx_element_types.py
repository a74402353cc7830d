"""Packed and complex element types, as inputs, outputs and constants."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

import fusile
from graph_checks import flushed
from onnx_models import around, ints, load

FLOATS = "float4_e2m1fn float6_e2m3fn float6_e3m2fn float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz"
PACKED = [*FLOATS.split(), "float8_e8m0fnu", "int2", "uint2", "int4", "uint4"]


def every_value(name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    bits = (ml_dtypes.finfo if "float" in name else ml_dtypes.iinfo)(dtype).bits
    return np.arange(1 << bits, dtype=np.uint8).view(dtype), helper.np_dtype_to_tensor_dtype(dtype)


def assert_same_numbers(actual, expected):
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize("name", PACKED)
def test_every_value_passes_in_and_out(device, name):
    x, code = every_value(name)
    nodes = (
        f"y0 = Cast<to = 1>(x) y1 = Cast<to = {code}, saturate = 0>(y0) y2 = Gather(x, backwards) y3 = Cast<to = 1>(w)"
    )
    model = load(around(nodes, {"x": x}, {"backwards": np.arange(len(x))[::-1], "w": x[:-1]}, 25), device)
    assert (model.inputs[0].dtype, model.outputs[1].dtype) == (x.dtype, x.dtype)
    outputs = model.run({"x": x})
    for actual, expected in zip(
        outputs.values(), [x.astype(np.float32), x, x[::-1], x[:-1].astype(np.float32)], strict=True
    ):
        assert_same_numbers(actual, expected)


@pytest.mark.parametrize("name", FLOATS.split())
def test_floats_round_to_the_nearest_even(device, name):
    values, code = every_value(name)
    steps = np.unique(values.astype(np.float32))
    steps = steps[np.isfinite(steps)]
    middles = (steps[1:] + steps[:-1]) / 2
    x = np.concatenate([middles, np.nextafter(middles, np.float32(-1e9)), np.nextafter(middles, np.float32(1e9))])
    y = load(around(f"y = Cast<to = {code}>(x)", {"x": x}, {}, 25), device).run({"x": x})["y"]
    assert_same_numbers(y, x.astype(values.dtype))


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two(device, mode):
    x = np.outer(2.0 ** np.array([-130, -127, -126, -3, 0, 126, 127]), [0, 1, 1.01, 1.49, 1.5, 1.99]).astype(np.float32)
    x = flushed(x, device)
    y = load(around(f'y = Cast<to = 24, round_mode = "{mode}">(x)', {"x": x}, {}, 25), device).run({"x": x})["y"]
    assert_same_numbers(y, numpy_helper.to_float8e8m0(x, round_mode=mode))


def test_six_bit_floats_listed_as_numbers():
    x, code = every_value("float6_e3m2fn")
    model = around("y = Cast<to = 1>(w)", {}, {}, 25)
    model.graph.initializer.add(name="w", data_type=code, dims=[63], int32_data=range(63))
    assert_same_numbers(load(model).run({})["y"], x[:63].astype(np.float32))


def test_a_packed_input_must_have_its_type():
    x, _ = every_value("int4")
    model = load(around("y = Cast<to = 1>(x)", {"x": x}, {}, 25))
    with pytest.raises(fusile.Error, match='input "x" must be int4, but is uint8'):
        model.run({"x": x.view(np.uint8)})


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_numbers_are_moved(device, dtype):
    x = (np.arange(6).reshape(2, 3) * (1 - 2j)).astype(dtype)
    model = around("t = Transpose(x) c = Concat<axis = 0>(t, w) y = Gather(c, rows)", {"x": x}, {"rows": ints(3, 0)})
    model.graph.initializer.append(
        helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(x.dtype), [1, 2], [1j, 2 + 3j])
    )
    np.testing.assert_array_equal(
        load(model, device).run({"x": x})["y"], np.array([[1j, 2 + 3j], x[:, 0]], dtype), strict=True
    )


@pytest.mark.parametrize("indices", [ints(1, 5), ints([0, 1], [1, 2])], ids=["positions", "coordinates"])
def test_sparse_initializers(indices):
    def model_with(shape):
        model = around("y = Neg(w)", {}, {})
        values = numpy_helper.from_array(ints(7, 9), "w")
        model.graph.sparse_initializer.append(
            helper.make_sparse_tensor(values, numpy_helper.from_array(indices), shape)
        )
        return model

    assert load(model_with([2, 3])).run({})["y"].tolist() == [[0, -7, 0], [0, 0, -9]]
    for shape, message in [([2, 2], "is out of range"), ([1 << 20, 1 << 20], "sparse tensors may take")]:
        with pytest.raises(fusile.Error, match=message):
            load(model_with(shape))
