"""all-MiniLM-L6-v2 with its real weights. It needs the network once, but no PyTorch."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fusile
from comparison import Comparison, padded_tokens
from examples import minilm

LAYERS = 6


@pytest.fixture(scope="module")
def path():
    try:
        return minilm.download().model
    except minilm.DownloadError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def comparison(path):
    return Comparison(path)


def tokens(batch, length):
    inputs = padded_tokens(batch, length, vocabulary=30522)
    return inputs | {"token_type_ids": inputs["input_ids"] % 2}


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (1, 7), (1, 128), (1, 512), (3, 1), (5, 33), (32, 16)])
def test_matches_onnx_runtime(comparison, batch, length):
    assert comparison.relative_error(tokens(batch, length)) <= 1e-4


def test_matches_onnx_runtime_on_a_sequence_that_is_all_padding(comparison):
    inputs = tokens(2, 12)
    inputs["attention_mask"][1] = 0
    assert comparison.relative_error(inputs) <= 1e-4


@pytest.mark.parametrize(("batch", "length"), [(1, 2), (1, 128), (32, 2), (8, 64)])
def test_takes_at_most_50_launches_with_attention_fused(comparison, batch, length):
    kernels = comparison.model.explain(tokens(batch, length)).kernels
    assert len(kernels) <= 50
    with_softmax = [kernel.kind for kernel in kernels if any("Softmax" in node for node in kernel.nodes)]
    assert with_softmax == ["chain"] * LAYERS


@pytest.mark.parametrize(("batch", "length"), [(1, 3), (3, 70)])
def test_a_webgpu_adapter_matches_the_cpu(comparison, webgpu, batch, length):
    assert comparison.error_on(webgpu, tokens(batch, length)) <= 1e-5


def test_many_sizes_share_few_variants(path):
    model = fusile.load(path)
    lengths = np.unique(np.geomspace(1, 512, 168).round().astype(int))
    assert len(lengths) >= 100
    for length in lengths:
        model.run(tokens(1, length))
    assert model.stats.variants <= 4

    for batch in range(1, 33):
        for length in (1, 2 + batch % 7, 600 // (batch + 8)):
            model.run(tokens(batch, length))
    model.explain(tokens(32, 512))
    assert model.stats.variants <= 8


def test_the_demo_finds_the_similar_sentences(path):
    lines = run_demo().splitlines()
    similarities = np.array([line.split()[-5:] for line in lines if line[1:3] == ". "], float)
    np.fill_diagonal(similarities, -1)
    assert list(similarities.argmax(axis=1)[:4]) == [1, 0, 3, 2]


def test_the_demo_runs_without_a_network(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    output = run_demo()
    assert "no network" in output
    assert "chain" in output


def run_demo():
    return subprocess.check_output([sys.executable, "-m", "examples.demo"], cwd=Path(__file__).parents[2], text=True)


@pytest.mark.parametrize(("batch", "length"), [(1, 7), (4, 96)])
def test_the_int8_file_is_as_accurate_as_under_onnx_runtime(comparison, batch, length):
    """A rounding that falls the other way changes all later ones, so the two are compared with the float model."""
    inputs = tokens(batch, length)
    (exact,) = comparison.session.run(None, inputs)
    int8 = Comparison(minilm.fetch(minilm.INT8_FILE))
    (ours,), (theirs,) = int8.model.run(inputs).values(), int8.session.run(None, inputs)
    assert np.linalg.norm(ours - exact) <= 1.1 * np.linalg.norm(theirs - exact)
    assert int8.model.stats.weight_bytes < Path(minilm.fetch(minilm.INT8_FILE)).stat().st_size * 1.05
