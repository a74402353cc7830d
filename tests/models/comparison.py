"""Compares Fusile with ONNX Runtime."""

import numpy as np
import onnxruntime

import fusile


class Comparison:
    def __init__(self, path):
        self.model = fusile.load(path)
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def relative_error(self, inputs):
        (ours,) = self.model.run(inputs).values()
        (theirs,) = self.session.run(None, inputs)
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
