"""Compares Fusile with ONNX Runtime."""

import numpy as np
import onnxruntime

import fusile


class Comparison:
    def __init__(self, path):
        self.path = path
        self.model = fusile.load(path)
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def relative_error(self, inputs):
        return relative_error(*self.model.run(inputs).values(), *self.session.run(None, inputs))

    def error_on(self, device, inputs):
        """Against Fusile on the CPU."""
        elsewhere = fusile.load(self.path, device=device)
        return relative_error(*elsewhere.run(inputs).values(), *self.model.run(inputs).values())


def relative_error(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return np.linalg.norm(ours - theirs.astype(np.float64)) / np.linalg.norm(theirs)


def padded_tokens(batch, length, vocabulary):
    """Sequences of different lengths, of which the first is the longest."""
    rng = np.random.default_rng([batch, length])
    lengths = np.array([length, *rng.integers(1, length + 1, batch - 1)])
    return {
        "input_ids": rng.integers(vocabulary, size=(batch, length)),
        "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64),
    }
