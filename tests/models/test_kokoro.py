"""Kokoro-82M, which speaks, and reads the phase of a spectrum on the way. It needs the network once."""

import huggingface_hub
import numpy as np

from comparison import Comparison

# The phonemes of "Hello", between two pads. The voices are files of their own, so the style is the neutral one.
INPUTS = {
    "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 4, 0]]),
    "style": np.zeros((1, 256), np.float32),
    "speed": np.float32([1.3]),
}


def log_spectrogram(sound):
    frames = np.lib.stride_tricks.sliding_window_view(sound[0], 1024)[::256]
    return np.log(abs(np.fft.rfft(frames * np.hanning(1024))) + 1e-4).ravel()


def test_the_spectrogram_is_close_to_onnx_runtimes():
    """The samples differ, since many phases are those of rounding errors."""
    both = Comparison(huggingface_hub.hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    (ours,), (theirs,) = both.model.run(INPUTS).values(), both.session.run(None, INPUTS)
    assert ours.shape == theirs.shape
    assert np.isfinite(ours).all()
    assert np.corrcoef(log_spectrogram(ours), log_spectrogram(theirs))[0, 1] > 0.97
