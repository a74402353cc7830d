"""Writes one model as an ONNX file: `python -m bench.models.export NAME EXPORTER FILE`."""

import sys
import traceback
import warnings
from dataclasses import dataclass, field
from typing import Any

import torch
import torchvision
import transformers

from bench.models.files import REFUSED
from bench.models.inputs import INPUTS, picture

BATCH = {0: "batch"}
TEXT = {"input_ids": {0: "batch", 1: "length"}, "attention_mask": {0: "batch", 1: "length"}}
DECODED = {f"decoder_{name}": {0: "batch", 1: "decoded"} for name in TEXT}


@dataclass
class Recipe:
    module: Any
    # The open dimensions of each input, in the order of the inputs.
    axes: dict[str, dict[int, str]]
    outputs: list[str]
    examples: dict[str, Any] = field(default_factory=dict)


class ByName(torch.nn.Module):
    def __init__(self, network: Any, inputs: list[str], outputs: list[str], options: dict[str, Any]) -> None:
        super().__init__()
        self.network, self.inputs, self.outputs, self.options = network, inputs, outputs, options

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        result = self.network(**dict(zip(self.inputs, inputs, strict=True)), **self.options)
        return tuple(result[name] for name in self.outputs)


def pretrained(kind: str, repository: str, axes: dict[str, dict[int, str]], *outputs: str, **options: Any) -> Recipe:
    network = getattr(transformers, kind).from_pretrained(repository)
    return Recipe(ByName(network, list(axes), list(outputs), options), axes, list(outputs))


class WithCache(torch.nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(inputs[1::2], inputs[2::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.network(input_ids=inputs[0], past_key_values=cache, use_cache=True).logits
        return (logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values)))


def gpt2() -> Recipe:
    network = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2", attn_implementation="eager")
    parts = [f"{layer}.{part}" for layer in range(network.config.n_layer) for part in ("key", "value")]
    axes = {"input_ids": {1: "length"}} | {f"past.{part}": {2: "past"} for part in parts}
    examples = {f"past.{part}": torch.zeros(1, 12, 3, 64) for part in parts}
    return Recipe(WithCache(network), axes, ["logits", *(f"present.{part}" for part in parts)], examples)


class Detections(torch.nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        (found,) = self.network([inputs[0]])
        return found["boxes"], found["labels"], found["scores"]


def detector(name: str, **options: Any) -> Recipe:
    """Seeded weights. Its norms learn the statistics of some pictures, or else all scores would be ties."""
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    network = torchvision.models.get_model(name, weights=None, weights_backbone=None, **options).eval()
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = None
    network([torch.from_numpy(picture(seed)["image"]) for seed in range(10, 14)])
    network.eval()
    # Just enough that a grey picture has no detections.
    head = getattr(network, "roi_heads", network)
    head.score_thresh = 0
    head.score_thresh = 1.001 * float(network([torch.full((3, 320, 320), 0.5)])[0]["scores"].max())
    return Recipe(Detections(network), {"image": {}}, ["boxes", "labels", "scores"])


def recipe_of(name: str) -> Recipe:
    match name:
        case "bert-base-uncased":
            return pretrained("AutoModel", f"google-bert/{name}", TEXT, "last_hidden_state", "pooler_output")
        case "vit-base-patch16-224":
            return pretrained("AutoModelForImageClassification", f"google/{name}", {"pixel_values": BATCH}, "logits")
        case "t5-small":
            return pretrained("AutoModelForSeq2SeqLM", f"google-t5/{name}", TEXT | DECODED, "logits", use_cache=False)
        case "whisper-tiny":
            axes = {"input_features": BATCH} | DECODED
            return pretrained("AutoModelForSpeechSeq2Seq", f"openai/{name}", axes, "logits", use_cache=False)
        case "detr-resnet-50":
            axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
            return pretrained("AutoModelForObjectDetection", f"facebook/{name}", axes, "logits", "pred_boxes")
        case "wav2vec2-base-960h":
            return pretrained("AutoModelForCTC", f"facebook/{name}", {"input_values": {0: "batch", 1: "n"}}, "logits")
        case "gpt2":
            return gpt2()
        case "ssdlite":
            return detector("ssdlite320_mobilenet_v3_large")
        case "faster-rcnn":
            return detector("fasterrcnn_resnet50_fpn", min_size=320, max_size=320)
    raise ValueError(f"there is no recipe for {name}")


def export(name: str, exporter: str, path: str) -> None:
    recipe = recipe_of(name)
    examples = {key: torch.from_numpy(array) for key, array in INPUTS[name]()[0].items()} | recipe.examples
    options: dict[str, Any] = {"dynamo": False, "dynamic_axes": recipe.axes, "opset_version": 17}
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": (tuple(recipe.axes.values()),), "verbose": False}
    arguments = tuple(examples[key] for key in recipe.axes)
    options |= {"input_names": list(recipe.axes), "output_names": recipe.outputs}
    try:
        with torch.no_grad():
            torch.onnx.export(recipe.module.eval(), arguments, path, **options)
    except torch.onnx.OnnxExporterError:
        traceback.print_exc()
        sys.exit(REFUSED)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    export(*sys.argv[1:])
