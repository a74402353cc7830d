"""Times the int8 file of all-MiniLM-L6-v2 against ONNX Runtime, and gives each one's error against the float model."""

import argparse
import functools
from typing import Any

import numpy as np
import tokenizers

import fusile
from bench.contestants import Call, onnxruntime_call
from bench.race import Result, take_turns
from bench.table import spread
from examples import minilm

SIZES = [(1, 16), (1, 128), (8, 64)]
TEXT = "A compiler fuses the operators of a model into a few kernels, so that less data moves through memory. "


def run_fusile(model: fusile.Model, inputs: Any) -> list[Any]:
    return list(model.run(inputs).values())


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.minilm_int8", description=__doc__)
    parser.add_argument("--threads", type=int, default=2, help="for both (default: 2)")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each (default: 7)")
    arguments = parser.parse_args()
    files, quantized = minilm.download(), minilm.fetch(minilm.INT8_FILE)
    tokenizer = tokenizers.Tokenizer.from_file(files.tokenizer)
    tokenizer.no_padding()
    tokens = np.array(tokenizer.encode(TEXT * 20).ids)
    model = fusile.load(quantized, threads=arguments.threads)

    print("tokens    fusile ms  onnxruntime ms  ratio (range)      error: fusile, onnxruntime")
    for batch, length in SIZES:
        ids = np.resize(tokens, (batch, length))
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        calls: dict[str, Call] = {
            "fusile": functools.partial(run_fusile, model, inputs),
            "onnxruntime": onnxruntime_call(quantized, inputs, arguments.threads),
        }
        (expected,) = onnxruntime_call(files.model, inputs, arguments.threads)()
        errors = [np.linalg.norm(call()[0] - expected) / np.linalg.norm(expected) for call in calls.values()]
        result = Result("minilm_int8", take_turns(calls, arguments.rounds))
        ratios = result.ratios()
        print(
            f"{batch:2} x {length:<4}{1e3 * result.median('fusile'):10.2f}{1e3 * result.median('onnxruntime'):16.2f}"
            f"{spread(ratios):>19}  {errors[0]:13.4f} {errors[1]:.4f}"
        )


if __name__ == "__main__":
    main()
