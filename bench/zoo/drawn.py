"""Architectures that a seed draws from timm and transformers, which show whether the zoo's speed carries over.

A case is named `infer_` or `train_`, a source, a colon, and the library's name for the architecture.
"""

import random
from collections.abc import Iterator
from typing import Any

import torch

from bench.workloads import perturb_defaults
from bench.zoo import models

MOST_PARAMETERS = {"timm": 60e6, "causal": 200e6, "masked": 200e6}
LARGEST_IMAGE = 320
LEAST_POSITIONS = 1024


def image_case(name: str, gpu: bool, trains: bool) -> models.Case:
    import timm

    side, batch = timm.get_pretrained_cfg_value(name, "input_size")[-1], 32 if gpu else 2
    return (models.image_loss if trains else models.classify)(name, batch, side)


def sizes_for(config: Any, gpu: bool) -> dict[str, int]:
    """Those of a small model, by the names that this configuration has for them."""
    width = 2048 if gpu else 512
    heads = width // 64
    sizes = {"num_hidden_layers": 4 if gpu else 2, "hidden_size": width, "num_attention_heads": heads}
    sizes |= {"num_key_value_heads": heads // 4, "head_dim": 64, "vocab_size": 32000, "pad_token_id": 1}
    sizes |= {"intermediate_size": 4 * width, "moe_intermediate_size": width // 2, "num_experts_per_tok": 2}
    sizes |= dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], 8)
    stored = config.to_dict()
    # RoBERTa and its kin count positions from past the padding token.
    sizes["max_position_embeddings"] = max(stored.get("max_position_embeddings") or 0, LEAST_POSITIONS)
    return {key: size for name, size in sizes.items() if (key := config.attribute_map.get(name, name)) in stored}


def text_case(kind: str, auto: str, gpu: bool, trains: bool) -> models.Case:
    import transformers

    net = models.transformer(kind, auto, **sizes_for(transformers.AutoConfig.for_model(kind), gpu))
    batch, length = (8, 512) if gpu else (2, 128)
    if auto == "AutoModelForMaskedLM":
        return models.masked_loss(net, batch, length) if trains else models.encode(net.base_model, batch, length)
    return (models.language_loss if trains else models.prefill)(net, batch, length)


def drawn_case(name: str, gpu: bool) -> models.Case:
    mode, _, rest = name.partition("_")
    source, _, architecture = rest.partition(":")
    if source == "timm":
        return image_case(architecture, gpu, mode == "train")
    auto = {"causal": "AutoModelForCausalLM", "masked": "AutoModelForMaskedLM"}[source]
    return text_case(architecture, auto, gpu, mode == "train")


def build(name: str, gpu: bool) -> models.Case:
    """A case of the zoo, or a drawn one."""
    torch.manual_seed(0)
    if name in models.CASES:
        module, inputs = models.CASES[name](gpu)
    else:
        module, inputs = drawn_case(name, gpu)
        perturb_defaults(module)  # Some heads start as zeros, which any result would match.
    return module.train(name.startswith("train")), inputs


def image_models(generator: random.Random) -> Iterator[str]:
    """One of each family, so that the hundreds of ResNets count once."""
    import timm

    for family in generator.sample(timm.list_modules(), len(timm.list_modules())):
        names = sorted({name.partition(".")[0] for name in timm.list_models(module=family, pretrained=True)})
        fitting = [name for name in names if timm.get_pretrained_cfg_value(name, "input_size")[-1] <= LARGEST_IMAGE]
        if fitting:
            yield f"timm:{generator.choice(fitting)}"


def text_models(generator: random.Random) -> Iterator[str]:
    from transformers.models.auto import modeling_auto

    masked = modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    names = [f"causal:{kind}" for kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES if kind not in masked]
    names += [f"masked:{kind}" for kind in masked]
    yield from generator.sample(sorted(names), len(names))


def runs_eagerly(name: str) -> bool:
    """Some architectures are large at any width, and some refuse these sizes."""
    try:
        with torch.device("meta"):
            module, _ = drawn_case(name, gpu=False)
        if sum(x.numel() for x in module.parameters()) > MOST_PARAMETERS[name.partition("_")[2].partition(":")[0]]:
            return False
        module, inputs = build(name, gpu=False)
        with torch.no_grad():
            # With dropout, contestants could not be compared.
            return bool(torch.equal(module(*inputs), module(*inputs)))
    except Exception:  # Each library has exceptions of its own.
        return False


def draw(count: int, seed: int, mode: str) -> list[str]:
    """Half are from each library."""
    streams = [
        filter(runs_eagerly, (f"{mode}_{name}" for name in names(random.Random(seed))))
        for names in (image_models, text_models)
    ]
    return [next(streams[number % 2]) for number in range(count)]
