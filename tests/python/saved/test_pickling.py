"""Models that travel to other processes."""

import pickle
import shutil

import numpy as np
import onnx
import pytest

import fusile
from onnx_models import normal, parse

W, X = normal(40, 30), normal(5, 40)
MODEL = parse("(float[rows, 40] x) => (float[rows, 30] y) { h = MatMul(x, w) y = Relu(h) }", w=W)


@pytest.mark.parametrize("external", [False, True])
def test_a_pickle_needs_no_files_and_keeps_the_options(external, tmp_path, device):
    folder = tmp_path / "model"
    folder.mkdir()
    saved = onnx.ModelProto.FromString(MODEL.SerializeToString())
    onnx.save(saved, folder / "model.onnx", save_as_external_data=external, location="weights.bin")
    model = fusile.load(folder / "model.onnx", device=device, outputs=["h"])
    shutil.rmtree(folder)
    for _ in range(2):
        model = pickle.loads(pickle.dumps(model))
        np.testing.assert_allclose(model.run({"x": X})["h"], X @ W, atol=1e-4)


def test_a_session_pickles():
    session = pickle.loads(pickle.dumps(fusile.InferenceSession(MODEL.SerializeToString())))
    np.testing.assert_allclose(session.run(None, {"x": X})[0], np.maximum(X @ W, 0), atol=1e-4)


def test_a_built_model_says_why_it_does_not():
    graph = fusile.GraphBuilder()
    graph.output("y", -graph.input("x", "float32", [1]))
    with pytest.raises(fusile.Error, match="loaded from ONNX"):
        pickle.dumps(graph.compile())
