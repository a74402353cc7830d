"""The phase of a spectrum, as exporters spell it, where a transform gives exact zeros."""

import numpy as np
import pytest

from closeness import assert_close
from onnx_models import agrees_with_onnxruntime, around, floats, load, normal

PARTS = "real = Gather<axis = -1>(z, first) imag = Gather<axis = -1>(z, second)"
ATAN2 = """slope = Div(imag, real) angle = Atan(slope) above = Greater(imag, zero) left = Less(real, zero)
           up = Add(angle, pi) down = Sub(angle, pi) turned = Where(above, up, down) y = Where(left, turned, angle)"""
NUMBERS = {"first": np.int64(0), "second": np.int64(1), "zero": np.float32(0), "pi": np.float32(np.pi)}
FRAME, STEP = 20, 5
SPECTRA = {
    "plain": "z = STFT(x, step, , frame)",
    "scaled and transposed": "s = STFT(x, step, , frame) t = Transpose<perm = [1, 0, 2, 3]>(s) z = Div(t, pi)",
}


def run(nodes, x, device):
    constants = NUMBERS | {"step": np.int64(STEP), "frame": np.int64(FRAME)}
    return load(around(nodes, {"x": x}, constants, open_sizes=True), device).run({"x": x})["y"]


@pytest.mark.parametrize("spectrum", SPECTRA)
def test_the_phase_of_steady_and_silent_frames_is_that_of_atan2(device, spectrum):
    x = np.concatenate([normal(40), np.full(40, -0.03, np.float32), np.zeros(40, np.float32)])
    phases = run(f"{SPECTRA[spectrum]} {PARTS} {ATAN2}", x[None], device).reshape(-1, FRAME // 2 + 1)
    bins = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x.astype(float), FRAME)[::STEP])
    assert np.isfinite(phases).all()
    assert_close(abs(bins) * np.exp(1j * phases), bins, 1e-5)
    # The first bin is real, and a network that reads its phase can tell π from -π.
    assert_close(phases[:, 0], np.where(bins[:, 0].real < 0, np.pi, 0), 1e-6)
    assert not phases[-1].any()


def test_a_bin_over_its_magnitude_is_finite(device):
    nodes = "z = STFT(x, step, , frame) a = Abs(z) y = Div(z, a)"
    y = run(nodes, np.ones((1, FRAME), np.float32), device)
    assert y[0, 0, 0].tolist() == [1, 0]
    assert np.isin(y, [-1, 0, 1]).all()


def test_the_same_formula_of_other_values_keeps_its_nan_and_its_sign(device):
    feeds = {"real": floats(0, -1, 1, -1), "imag": floats(0, 0, 0, 1)}
    y = agrees_with_onnxruntime(ATAN2, feeds, NUMBERS, device).run(feeds)["y"]
    assert np.isnan(y[0])
    assert y[1] < 0
