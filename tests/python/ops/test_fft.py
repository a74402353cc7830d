"""Fourier transforms: every kind of length, what fuses with them, and what must not."""

import ml_dtypes
import numpy as np
import pytest

import fusile
from graph_checks import assert_close, build, check, normal, run
from layers import layer_norm

# Of the largest element. A wrong root of unity in even the longest transform is far above it.
TOLERANCES = {np.float32: 2e-6, np.complex64: 2e-6, np.float64: 1e-14, np.complex128: 1e-14}


def convolve(ops, x, h, n):
    return ops.irfft(ops.rfft(x, n) * ops.rfft(h, n), n)


def kinds(function, tensors, device, constants=()):
    inputs = {name: array for name, array in tensors.items() if name not in constants}
    report = build(function, tensors, constants).compile(device=device).explain(inputs)
    return [kernel.kind for kernel in report.kernels], [miss.reason for miss in report.missed]


def one_launch_if_on_chip(device, n, dtype):
    """WebGPU gives a workgroup far less memory than CUDA does."""
    return None if device == "webgpu" and n * np.dtype(dtype).itemsize > 8192 else 1


@pytest.mark.parametrize(
    ("n", "dtype"),
    [(2**power, np.complex64) for power in range(13)] + [(n, np.complex128) for n in (2, 16, 128, 512, 2048)],
)
def test_a_power_of_two_takes_one_launch(device, n, dtype):
    launches = one_launch_if_on_chip(device, n, dtype)
    check(lambda ops, z: ops.fft(z), normal(dtype, z=(3, n)), device, launches, tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize("n", [1, 2, 3, 6, 64, 97, 400, 8193, 16384, 65536])
def test_real_transforms_of_any_length(device, n):
    """The spectrum is arbitrary, so it has imaginary parts that `irfft` must ignore."""
    tensors = normal(x=(2, n)) | normal(np.complex64, z=(2, n // 2 + 1))
    check(lambda ops, x, z: (ops.rfft(x), ops.irfft(z, n) * n), tensors, device, tolerance=TOLERANCES[np.float32])


@pytest.mark.parametrize(("n", "dtype"), [(7, np.complex64), (768, np.complex128), (16384, np.complex128)])
def test_complex_transforms_of_any_length(device, n, dtype):
    check(lambda ops, z: ops.ifft(z) * n, normal(dtype, z=(n,)), device, tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize("n", [1, 2, 7, 12, 64])
def test_the_reference_interpreter(n):
    def graph(ops, x, z):
        return ops.fft(z, n), ops.ifft(z, n, 0), ops.rfft(x, n), ops.irfft(z, n)

    check(graph, normal(np.float64, x=(3, 9)) | normal(np.complex128, z=(5, 9)), "reference", tolerance=1e-14)


@pytest.mark.parametrize("n", [7, 10, 16])
def test_the_real_bins_of_a_real_signal_are_exactly_real(device, n):
    (spectrum,) = run(lambda ops, x: ops.rfft(x), device, **normal(x=(9, n)))
    real_bins = spectrum[:, [0, -1] if n % 2 == 0 else [0]]
    assert not real_bins.imag.any() and not np.signbit(real_bins.imag).any()


@pytest.mark.parametrize(("rows", "length"), [((1, 1), 1), ((7, 3), 16), ((2, 7), 1024), ((1, 2), 4096)])
def test_gated_convolution_is_one_launch(device, rows, length):
    def graph(ops, x, gate, h):
        return convolve(ops, ops.tanh(x), h, 2 * length)[..., :length] * gate + x

    tensors = normal(x=(*rows, length), gate=(*rows, length), h=(rows[1], length))
    check(graph, tensors, device, one_launch_if_on_chip(device, 2 * length, np.float32), constants=["h"])


@pytest.mark.parametrize(("n", "dtype"), [(8, np.complex64), (256, np.complex64), (1024, np.complex128)])
def test_complex_filter_is_one_launch(device, n, dtype):
    def graph(ops, z, response):
        return abs(ops.ifft(ops.conj(response) * ops.fft(z))) + 1

    launches = one_launch_if_on_chip(device, n, dtype)
    check(graph, normal(dtype, z=(7, n), response=(n,)), device, launches, tolerance=TOLERANCES[dtype])


def test_two_signals_given_at_run_time_are_one_launch(device):
    def graph(ops, x, h):
        return convolve(ops, h, x, 256)[:, 49:149]

    check(graph, normal(x=(7, 100), h=(7, 100)), device, launches=1)


def test_reductions_over_the_row_join_the_launch(device):
    def graph(ops, x):
        power = abs(ops.rfft(layer_norm(ops, x))) ** 2
        return power / ops.sum(power, -1, keepdims=True), ops.argmax(power, -1)

    check(graph, normal(x=(37, 512)), device, launches=1)


def test_rows_of_different_lengths_share_a_launch(device):
    def resample(ops, x):
        return ops.irfft(ops.rfft(x), 64)

    check(resample, normal(x=(5, 2048 if device == "webgpu" else 4096)), device, launches=1)


def test_narrow_floats_are_widened(device):
    def graph(ops, x):
        return ops.irfft(ops.rfft(x) * 0.5j)

    check(graph, normal(ml_dtypes.bfloat16, x=(3, 64)), device, launches=1)


NEAR_MISSES = {
    "another axis": lambda ops, x, h: ops.irfft(ops.rfft(x, axis=0) * ops.rfft(h, axis=0), axis=0),
    "two axes": lambda ops, x, h: ops.ifft(ops.fft(ops.rfft(x), axis=0) * ops.rfft(h)),
    "a second consumer": lambda ops, x, h: (ops.irfft(ops.rfft(x) * ops.rfft(h)), ops.sum(abs(ops.rfft(x)), 0)),
    "the spectrum is an output": lambda ops, x, h: (ops.irfft(ops.rfft(x) * ops.rfft(h)), ops.rfft(x)),
    "another length": lambda ops, x, h: ops.irfft(ops.rfft(x) * ops.rfft(h), 33),
    "other rows": lambda ops, x, h: ops.irfft(ops.rfft(x)[::-1] * ops.rfft(x)),
    "padded rows and bins": lambda ops, x, h: ops.pad(ops.real(ops.fft(x)), [(2, 1), (3, 40)], 7),
    "gathered bins": lambda ops, x, h: ops.take_along_axis(ops.fft(x), ops.cast(abs(h) * 5, "int64"), 1),
    "a product": lambda ops, x, h: abs(ops.rfft(x @ ops.transpose(h, (1, 0)))) @ h[:9],
    "a transposed input": lambda ops, x, h: ops.fft(ops.reshape(ops.transpose(x, (1, 0)), (2, 256))),
    "a flat output": lambda ops, x, h: ops.reshape(ops.irfft(ops.rfft(x) * 2), (-1,))[5:] + 1,
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(device, name):
    check(NEAR_MISSES[name], normal(x=(16, 32), h=(16, 32)), device)


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        (lambda ops, z: ops.fft(ops.fft(z), axis=0), "several rows"),
        (lambda ops, z: ops.real(ops.fft(z)) @ ops.imag(z), "matrix product"),
    ],
)
def test_the_report_says_why_a_transform_stands_alone(device, graph, reason):
    found, reasons = kinds(graph, normal(np.complex64, z=(64, 64)), device)
    assert found[0] == "fft" and any(reason in text for text in reasons), (found, reasons)


def test_unfused_kernels_agree(device):
    tensors = normal(x=(3, 20), h=(3, 20))
    model = build(lambda ops, x, h: convolve(ops, x, h, 64), tensors).compile(device=device, fuse=False)
    assert model.check(tensors).passed


def test_symbolic_lengths_share_variants(device):
    def graph(ops, x):
        return ops.rfft(x), ops.irfft(ops.fft(x), x.shape[1])

    model = build(graph, normal(x=(1, 1)), dims={"x": ("rows", "n")}).compile(device=device)
    for rows, n in [(5, 34), (9, 62), (6, 50), (7, 64), (8, 33), (5, 63), (5, 40)]:
        x = normal(x=(rows, n))["x"]
        spectrum, signal = model.run({"x": x}).values()
        assert_close(spectrum, np.fft.rfft(x), TOLERANCES[np.float32])
        assert_close(signal, x, TOLERANCES[np.float32])
    assert model.stats.variants == 3  # Even, odd, and the power of two.


def test_symbolic_rows_and_padding_are_one_launch(device):
    def graph(ops, x, h):
        return convolve(ops, x, h, 128)[:, : x.shape[1]]

    check(graph, normal(x=(5, 50), h=(20,)), device, launches=1, constants=["h"], dims={"x": ("rows", "n")})


def test_no_rows_and_no_input(device):
    check(lambda ops, x, y: (ops.rfft(x), ops.fft(y, 4)), normal(x=(0, 8), y=(2, 0)), device)


def test_nan_stays_in_its_row(device):
    x = normal(x=(9, 32))["x"]
    x[4, 3] = np.nan
    (found,) = run(lambda ops, x: ops.irfft(ops.rfft(x)), device, x=x)
    assert np.isnan(found[4]).all()
    assert_close(np.delete(found, 4, 0), np.delete(x, 4, 0), TOLERANCES[np.float32])


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda ops, x: ops.fft(x, 0), "at least one point, got 0"),
        (lambda ops, x: ops.irfft(x[:, :1]), "at least one point, got 0"),
        (lambda ops, x: ops.fft(x, axis=2), "axis 2 is out of range"),
        (lambda ops, x: ops.rfft(ops.fft(x)), "expected a real signal, got complex64"),
        (lambda ops, x: ops.fft(ops.cast(x, "int32")), "takes floats, not int32"),
        (lambda ops, x: ops.fft(x, "8"), "n must be"),
    ],
)
def test_bad_arguments(graph, message):
    with pytest.raises(fusile.Error, match=message):
        build(graph, normal(x=(2, 8)))
