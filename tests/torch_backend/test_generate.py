"""Hugging Face's generate() on a small Llama with seeded weights, compiled by the torch.compile back end."""

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from fusile.torch_backend import explain
from torch_checks import assert_same, compiled

CONFIG = LlamaConfig(
    vocab_size=500,
    hidden_size=64,
    intermediate_size=160,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    # Weights this large make every token depend on those before it.
    initializer_range=0.2,
    eos_token_id=None,
    pad_token_id=0,
)


@pytest.mark.parametrize(("cache", "freeze"), [("dynamic", False), ("static", True)])
def test_gives_eagers_tokens(cache, freeze, device):
    model = LlamaForCausalLM(CONFIG).to(device).eval()
    prompts = torch.randint(1, 500, (2, 7), device=device)
    prompts[1, :3] = 0

    def generate():
        return model.generate(
            prompts,
            attention_mask=prompts.ne(0).long(),
            max_new_tokens=12,
            do_sample=False,
            cache_implementation=cache,
            disable_compile=True,  # Or it would compile the static cache's steps with Inductor.
            output_logits=True,
            return_dict_in_generate=True,
        )

    expected = generate()
    model.forward = compiled(model.forward, freeze=freeze)
    with explain() as explanation:
        actual = generate()
    assert actual.sequences.tolist() == expected.sequences.tolist()
    assert len(set(expected.sequences[0, 7:].tolist())) > 6
    assert_same(actual.logits, expected.logits)
    assert explanation.fallbacks == []
    # The prompt, the first step and, if the cache grows, all later steps.
    assert 2 <= len(explanation.models) <= 3
