"""Real models as torch.onnx.export writes them, with dynamic sizes. They need PyTorch, and the network once."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from comparison import Comparison, padded_tokens

torch = pytest.importorskip("torch", reason="these tests need PyTorch: run `make test-models`")
transformers = pytest.importorskip("transformers", reason="these tests need transformers: run `make test-models`")

EXPORTS = Path(__file__).parents[2] / "build" / "models" / f"torch-{torch.__version__}"


class Logits(torch.nn.Module):
    def __init__(self, network, input_names, **options):
        super().__init__()
        self.network, self.input_names, self.options = network, input_names, options

    def forward(self, *inputs):
        return self.network(**dict(zip(self.input_names, inputs, strict=True)), **self.options).logits


def exported(auto_class, repository, example, dynamic_axes, **options):
    folder = EXPORTS / repository
    if not folder.exists():
        unfinished = folder.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        torch.onnx.export(
            Logits(auto_class.from_pretrained(repository), list(example), **options).eval(),
            tuple(map(torch.from_numpy, example.values())),
            unfinished / "model.onnx",
            input_names=list(example),
            dynamic_shapes=((dynamic_axes,) * len(example),),
            verbose=False,
        )
        unfinished.rename(folder)
    return Comparison(folder / "model.onnx")


def images(batch):
    return {"pixel_values": np.random.default_rng(batch).standard_normal((batch, 3, 224, 224), np.float32)}


def tokens(batch, length):
    return padded_tokens(batch, length, vocabulary=50257)


@pytest.fixture(scope="module")
def resnet():
    return exported(transformers.AutoModelForImageClassification, "microsoft/resnet-50", images(2), {0: "batch"})


@pytest.fixture(scope="module")
def gpt2():
    axes = {0: "batch", 1: "length"}
    return exported(transformers.AutoModelForCausalLM, "distilbert/distilgpt2", tokens(2, 9), axes, use_cache=False)


@pytest.mark.parametrize("batch", [1, 2, 5])
def test_resnet50_matches_onnx_runtime(resnet, batch):
    assert resnet.relative_error(images(batch)) <= 1e-4


def test_resnet50_on_a_webgpu_adapter_matches_the_cpu(resnet, webgpu):
    assert resnet.error_on(webgpu, images(1)) <= 1e-5


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (1, 9), (1, 300), (2, 1), (3, 37), (8, 16)])
def test_distilgpt2_matches_onnx_runtime(gpt2, batch, length):
    assert gpt2.relative_error(tokens(batch, length)) <= 1e-4
