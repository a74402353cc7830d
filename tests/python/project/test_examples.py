"""The examples, as a user starts them."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pyarrow
import pyarrow.parquet
import pytest

from graph_checks import is_software
from onnx_models import normal, parse


def run_example(name, *arguments, **environment):
    command = [sys.executable, "-m", f"examples.{name}", *map(str, arguments)]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[3], env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_gpt_learns(device, tmp_path):
    if is_software(device):
        pytest.skip("a software adapter would take ten minutes")
    sentence = "the quick brown fox jumps over the lazy dog, and then it sleeps. "
    (tmp_path / "text").write_text(sentence * 100)
    output = run_example("train_gpt", tmp_path / "text", "--steps", 60, "--device", device)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    # No model that ignores the context does better than the letters' entropy.
    entropy = -sum(math.log(sentence.count(letter) / len(sentence)) for letter in sentence) / len(sentence)
    assert losses[0] > 5
    assert losses[-1] < entropy


def test_batch_inference_on_a_local_ray_cluster(tmp_path):
    weights, x = normal(1, 8), normal(1000)
    nodes = "c = Unsqueeze(x, axes) h = MatMul(c, w) y = ReduceMax<keepdims = 0>(h, axes)"
    text = f"(float[rows] x) => (float[rows] y) {{ {nodes} }}"
    onnx.save(parse(text, w=weights, axes=[1]), tmp_path / "model.onnx")
    pyarrow.parquet.write_table(pyarrow.table({"x": x}), tmp_path / "in.parquet")
    files = [tmp_path / name for name in ("model.onnx", "in.parquet", "out")]
    # The cluster stays on the loopback interface and reports to nobody. The file keeps Ray from looking for a cloud.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    local = {"RAY_ADDRESS": "local", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    run_example("batch_inference", *files, "--workers", 1, HOME=str(tmp_path), **local)
    table = pyarrow.parquet.read_table(tmp_path / "out").sort_by("x")
    np.testing.assert_allclose(table["y"], (np.sort(x)[:, None] * weights).max(1), rtol=1e-6)
