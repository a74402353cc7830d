"""What each model is fed. The first inputs of each are also the example that it is exported with."""

from collections.abc import Callable

import numpy as np

from bench.exports import Arrays


def tokens(batch: int, length: int, vocabulary: int) -> Arrays:
    """Sequences of different lengths, of which the first is the longest."""
    rng = np.random.default_rng([batch, length])
    lengths = np.array([length, *rng.integers(1, length + 1, batch - 1)])
    return {
        "input_ids": rng.integers(vocabulary, size=(batch, length)),
        "attention_mask": (np.arange(length) < lengths[:, None]).astype(np.int64),
    }


def noise(name: str, *shape: int) -> Arrays:
    return {name: np.random.default_rng(shape).standard_normal(shape, np.float32)}


def decoded(batch: int, length: int) -> Arrays:
    return {f"decoder_{name}": array for name, array in tokens(batch, length, 30_000).items()}


def phonemes(count: int) -> Arrays:
    ids = np.random.default_rng(count).integers(14, 60, (1, count))
    return {"input": ids, "input_lengths": np.array([count]), "scales": np.array([0, 1, 0], np.float32)}


def picture(seed: int, contrast: float = 1) -> Arrays:
    """Squares of colour with some grain. Without contrast it is plain grey."""
    rng = np.random.default_rng(seed)
    colours = np.kron(rng.uniform(-0.4, 0.4, (3, 10, 10)), np.ones((32, 32))) + rng.uniform(-0.1, 0.1, (3, 320, 320))
    return {"image": (0.5 + contrast * colours).astype(np.float32)}


def pictures() -> list[Arrays]:
    return [picture(0), picture(1, contrast=0), picture(2), picture(3)]


# The last of each list is timed.
INPUTS: dict[str, Callable[[], list[Arrays]]] = {
    "bert-base-uncased": lambda: [tokens(b, n, 30_000) for b, n in [(2, 9), (1, 1), (3, 37), (1, 128)]],
    "vit-base-patch16-224": lambda: [noise("pixel_values", batch, 3, 224, 224) for batch in (2, 1)],
    "t5-small": lambda: [tokens(b, n, 30_000) | decoded(b, m) for b, n, m in [(2, 9, 5), (1, 3, 1), (1, 128, 32)]],
    "whisper-tiny": lambda: [noise("input_features", b, 80, 3000) | decoded(b, n) for b, n in [(2, 5), (1, 32)]],
    "detr-resnet-50": lambda: [noise("pixel_values", *size) for size in [(2, 3, 256, 320), (1, 3, 480, 640)]],
    "wav2vec2-base-960h": lambda: [noise("input_values", *size) for size in [(2, 8000), (1, 12345), (1, 48000)]],
    "piper-ljspeech": lambda: [phonemes(count) for count in (9, 33, 80)],
    "gpt2": lambda: [{"input_ids": np.array([[464, 3139, 286, 4881, 318]])}],  # "The capital of France is"
    "ssdlite": pictures,
    "faster-rcnn": pictures,
}
