import subprocess
from pathlib import Path

import numpy as np
import pytest

from small_models import floats, model_bytes

ENCODER = """(int64[batch, length] input_ids) => (float[batch, length, 32] last_hidden_state) {
    e = Gather(table, input_ids) h = MatMul(e, w) last_hidden_state = Tanh(h)
}"""
# Class n is for an image whose channel n is the brightest.
CLASSIFIER = """(float[batch, 3, 224, 224] pixel_values) => (float[batch, 1000] logits) {
    pooled = GlobalAveragePool(pixel_values) flat = Flatten(pooled) logits = MatMul(flat, w)
}"""


@pytest.fixture
def with_models(tmp_path, monkeypatch):
    """An empty working folder outside the checkout, but for model.onnx and resnet.onnx."""
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(model_bytes(ENCODER, table=floats(8000, 32), w=floats(32, 32)))
    Path("resnet.onnx").write_bytes(model_bytes(CLASSIFIER, w=np.eye(3, 1000, dtype=np.float32)))


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """Where `cmake --install` has put the build."""
    folder = tmp_path_factory.mktemp("prefix")
    build = Path(__file__).parents[2] / "build" / "release"
    subprocess.run(["cmake", "--install", build, "--prefix", folder], check=True)
    return folder
