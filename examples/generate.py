"""Continues a text token by token: `python -m examples.generate MODEL.onnx TOKENIZER.json "Once upon a time"`.

The model takes `input_ids` and its cache, in inputs that begin with "past", and gives `logits` and the longer cache, in
outputs that begin with "present". It may also take `attention_mask` and `position_ids`.
"""

import argparse
from collections.abc import Iterator, Sequence

import numpy as np
from tokenizers import Tokenizer

import fusile


def greedy_tokens(model: fusile.Model, prompt: Sequence[int], count: int) -> Iterator[int]:
    pasts = [info.name for info in model.inputs if info.name.startswith("past")]
    presents = [info.name for info in model.outputs if info.name.startswith("present")]
    # The cache stays on the model's device, and each run appends to it.
    chat = model.state(dict(zip(presents, pasts, strict=True)), capacity=len(prompt) + count)
    taken = {info.name for info in model.inputs}
    ids = list(prompt)
    for _ in range(count):
        end = chat.length + len(ids)
        inputs = {
            "input_ids": np.array([ids]),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(chat.length, end)[None],
        }
        logits = chat.run({name: array for name, array in inputs.items() if name in taken})["logits"]
        ids = [int(logits[0, -1].argmax())]
        yield ids[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("tokenizer")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    tokenizer = Tokenizer.from_file(arguments.tokenizer)
    model = fusile.load(arguments.model, device=arguments.device)
    prompt = tokenizer.encode(arguments.prompt).ids
    print(tokenizer.decode([*prompt, *greedy_tokens(model, prompt, arguments.tokens)]))


if __name__ == "__main__":
    main()
