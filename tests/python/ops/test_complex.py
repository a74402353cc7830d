"""Complex numbers as inputs, constants and outputs, and in each operation that takes them."""

import numpy as np
import pytest

import fusile
from graph_checks import build, check, normal, run

both_widths = pytest.mark.parametrize(("dtype", "tolerance"), [(np.complex64, 2e-6), (np.complex128, 1e-14)])


@both_widths
def test_arithmetic_is_one_launch(device, dtype, tolerance):
    def graph(ops, a, b, c):
        product = a * b * (2 - 3j) + c
        return product, -product / (b + 4), ops.where(ops.real(a) < ops.imag(b), ops.conj(a), 1j), abs(a), a != product

    check(graph, normal(dtype, a=(7, 37), b=(7, 37), c=(37,)), device, 1, ["c"], tolerance=tolerance)


@both_widths
def test_functions(device, dtype, tolerance):
    def graph(ops, a, b):
        results = [function(a) for function in (ops.sqrt, ops.exp, ops.log, ops.sin, ops.cos, ops.sinh, ops.cosh)]
        return *results, a**b, ops.angle(a), ops.polar(ops.real(a), ops.imag(b))

    check(graph, normal(dtype, a=(4,), b=(4,)), device, tolerance=tolerance)


def test_axes_extremes_and_signed_zeros(device):
    parts = [0.0, -0.0, 1.0, -4.0, 1e30, -1e-30]
    z = np.array([complex(x, y) for x in parts for y in parts], np.complex64)
    found = run(lambda ops, z: (abs(z), ops.angle(z), ops.sqrt(z), z / (z + 1e30j - 3e29)), device, z=z)
    wide = z.astype(np.complex128)
    wanted = abs(wide), np.angle(wide), np.sqrt(wide), wide / (wide + 1e30j - 3e29)
    for actual, expected in zip(found, wanted, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-37)
    np.testing.assert_array_equal(run(lambda ops, z: z[:1] ** z[:13:12], device, z=z)[0], [1, 0])


def test_views_gathers_and_updates(device):
    def graph(ops, z, ids):
        joined = ops.concat([ops.pad(z, [(1, 2)], 1j), ops.transpose(z, (1, 0))[::-1]], 1)
        return ops.take(joined, ids, 0), ops.put(z, ids, z[0] * 2, 0), z, ops.as_complex(ops.as_real(z)[..., ::-1])

    check(graph, normal(np.complex64, z=(5, 5)) | {"ids": np.array([3, -1])}, device, tolerance=0)


def test_sums_and_products(device):
    def graph(ops, a, b):
        return a @ b, ops.sum(a, 1), ops.mean(b, 0), ops.cumsum(a, 1)

    check(graph, normal(np.complex64, a=(7, 20), b=(20, 9)), device)


def test_casts(device):
    def graph(ops, z, x):
        return ops.cast(z, "complex128"), ops.cast(z, "float32"), ops.cast(z, "bool"), ops.cast(x, "complex64") * z

    z, x = np.array([0, 2j, 1.5 - 1j], np.complex64), np.array([1, 2, 3], np.int8)
    wanted = z.astype(np.complex128), z.real, z != 0, x * z
    for found, expected in zip(run(graph, device, z=z, x=x), wanted, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_rotary_embedding_is_one_launch(device):
    def graph(ops, x, turns):
        pairs = ops.as_complex(ops.reshape(x, (5, 3, -1, 2)))
        return ops.reshape(ops.as_real(pairs * turns[:, None]), x.shape)

    check(graph, normal(x=(5, 3, 80)) | normal(np.complex64, turns=(5, 40)), device, launches=1)


def test_a_loop_carries_and_stacks_them(device):
    graph = fusile.GraphBuilder()
    z, trips = graph.input("z", "complex64", [8]), graph.input("trips", "int64", [])
    for name, value in zip("ab", fusile.ops.for_loop(trips, lambda _, y: (fusile.ops.fft(y), y), z), strict=True):
        graph.output(name, value)
    model, inputs = graph.compile(device=device), normal(np.complex64, z=(8,)) | {"trips": np.array(4)}
    last, stack = model.run(inputs).values()
    np.testing.assert_allclose(last, inputs["z"] * 64, rtol=1e-5)  # Four transforms only scale.
    np.testing.assert_allclose(stack[1], np.fft.fft(inputs["z"]), rtol=1e-5)
    assert model.check(inputs).passed


def test_an_output_may_overwrite_its_donor(device):
    z = normal(np.complex64, z=(40,))["z"]
    wanted = z[::-1] * 1j
    model = build(lambda ops, z: z[::-1] * 1j, {"z": z}, donors=["z"]).compile(device=device)
    model.run({"z": z}, out={"0": z})
    np.testing.assert_array_equal(z, wanted)


def test_random_inputs_check_and_the_reference():
    graph = build(lambda ops, z: ops.fft(z) * z, normal(np.complex128, z=(3, 6)))
    model = graph.compile()
    inputs = model.random_inputs()
    assert inputs["z"].imag.all() and model.outputs[0].dtype == np.complex128
    assert model.check(inputs).passed
    found = graph.compile(device="reference").run(inputs)["0"]
    np.testing.assert_allclose(found, np.fft.fft(inputs["z"]) * inputs["z"])


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda ops, z: z < z, "less: complex64 is not among the types"),
        (lambda ops, z: ops.max(z), "complex64 is not among the types"),
        (lambda ops, z: ops.tanh(z), "tanh: complex64 is not among the types"),
        (lambda ops, z: z * ops.real(z), "element types differ: complex64 and float32"),
        (lambda ops, z: ops.real(z) * 1j, "a complex number does not fit float32"),
        (lambda ops, z: ops.real(z) * np.complex64(1j), "a complex number does not fit float32"),
        (lambda ops, z: ops.as_complex(ops.real(z)), r"a last axis of 2, got \[3\]"),
        (lambda ops, z: ops.complex(ops.cast(z, "float16"), 0), "float32 or float64, got float16"),
        (lambda ops, z: ops.bitcast(ops.cast(z, "int64"), "complex64"), "two parts"),
    ],
)
def test_refusals(graph, message):
    with pytest.raises(fusile.Error, match=message):
        build(graph, normal(np.complex64, z=(3,)))
