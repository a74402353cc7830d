"""Models that are no part of the geometric mean. They show whether a gain on the workloads carries over."""

from __future__ import annotations

import torch

from bench.workloads import Case, Function, vision, workload


@workload
def distilbert_77(gpu: bool) -> Case:
    from transformers import DistilBertConfig, DistilBertModel

    def body(m, ids, mask):
        return m.net(input_ids=ids, attention_mask=mask).last_hidden_state

    mask = torch.ones(1, 77, dtype=torch.long)
    mask[:, -5:] = 0
    return Function(body, net=DistilBertModel(DistilBertConfig())), (torch.randint(30522, (1, 77)), mask)


@workload
def resnet18(gpu: bool) -> Case:
    from torchvision import models

    return vision(models.resnet18(), 1)


@workload
def mobilenet_v2(gpu: bool) -> Case:
    from torchvision import models

    return vision(models.mobilenet_v2(), 1)


@workload
def convnext_tiny(gpu: bool) -> Case:
    from torchvision import models

    return vision(models.convnext_tiny(), 1)


def llama_step(gpu: bool, cached: int) -> Case:
    """One token of transformers' own Llama, at the sizes of `llama_decode`. It returns the logits and the caches."""
    from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

    layers, d, heads, kv, f, vocab = (16, 2048, 32, 8, 8192, 128256) if gpu else (30, 576, 9, 3, 1536, 49152)
    sizes = {"hidden_size": d, "intermediate_size": f, "num_attention_heads": heads, "num_key_value_heads": kv}
    config = LlamaConfig(vocab_size=vocab, num_hidden_layers=layers, max_position_embeddings=8192, **sizes)

    def body(m, token, *past):
        cache = DynamicCache(config=config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        logits = m.net(input_ids=token, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    past = [torch.randn(1, kv, cached, 64) for _ in range(2 * layers)]
    return Function(body, net=LlamaForCausalLM(config)), (torch.randint(vocab, (1, 1)), *past)


@workload
def hf_llama_128(gpu: bool) -> Case:
    return llama_step(gpu, 128)


@workload
def hf_llama_4096(gpu: bool) -> Case:
    return llama_step(gpu, 4096)
