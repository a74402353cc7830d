"""Embeds a few sentences, and shows their similarities, the launches before and after fusion and the latency."""

import statistics
import time
import timeit
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

import fusile
from examples import generated_encoder, minilm

Arrays = dict[str, NDArray[Any]]

SENTENCES = [
    "A cat is sleeping on the sofa.",
    "The kitten naps on the couch.",
    "The compiler fuses operators into one kernel.",
    "Merging loops makes generated code run faster.",
    "Interest rates rose again last quarter.",
]


def tokenize(tokenizer_path: str) -> Arrays:
    tokenizer = Tokenizer.from_file(tokenizer_path)
    tokenizer.enable_padding()  # To the longest sentence.
    encodings = tokenizer.encode_batch(SENTENCES)
    return {
        "input_ids": np.array([encoding.ids for encoding in encodings], np.int64),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings], np.int64),
        "token_type_ids": np.array([encoding.type_ids for encoding in encodings], np.int64),
    }


def show_similarities(hidden_states: NDArray[Any], mask: NDArray[Any]) -> None:
    """A sentence's embedding is the mean over its tokens, scaled to unit length."""
    embeddings = (hidden_states * mask[..., None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    width = max(map(len, SENTENCES))
    print(f"\n{'Cosine similarity':<{width + 3}}" + "".join(f"{i + 1:>7}" for i in range(len(SENTENCES))))
    for i, similarities in enumerate(embeddings @ embeddings.T):
        print(f"{i + 1}. {SENTENCES[i]:<{width}}" + "".join(f"{value:>7.2f}" for value in similarities))


def latency_ms(model: fusile.Model, inputs: Arrays) -> float:
    model.run(inputs)
    return statistics.median(timeit.repeat(lambda: model.run(inputs), number=1, repeat=31)) * 1e3


def show_fusion(unfused: fusile.Model, fused: fusile.Model, inputs: Arrays) -> None:
    print(f"\n{'':<9}{'launches':>10}{'latency':>13}")
    for name, model in (("unfused", unfused), ("fused", fused)):
        kinds = Counter(kernel.kind for kernel in model.explain(inputs).kernels)
        by_kind = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        print(f"{name:<9}{kinds.total():>10}{latency_ms(model, inputs):>10.2f} ms   ({by_kind})")


def first_result(load: Callable[[], fusile.Model], inputs: Arrays) -> tuple[fusile.Model, Arrays]:
    start = time.perf_counter()
    model = load()
    outputs = model.run(inputs)
    seconds = time.perf_counter() - start
    print(f"From load to the first result: {seconds:.2f} s, with {model.stats.kernels_compiled} kernels compiled.")
    return model, outputs


def show_minilm(files: minilm.Files) -> None:
    load = partial(fusile.load, files.model)
    inputs = tokenize(files.tokenizer)
    model, outputs = first_result(load, inputs)
    show_similarities(outputs["last_hidden_state"], inputs["attention_mask"])
    show_fusion(load(fuse=False), model, inputs)
    print(f"\nTo see every kernel: .venv/bin/fusile explain {files.model}")


def show_generated_encoder() -> None:
    graph = generated_encoder.build()
    inputs = generated_encoder.random_inputs()
    model, _ = first_result(graph.compile, inputs)
    show_fusion(graph.compile(fuse=False), model, inputs)


def main() -> None:
    print(f"Fetching {minilm.REPOSITORY} (90 MB, once) from Hugging Face.", flush=True)
    try:
        files = minilm.download()
    except minilm.DownloadError as error:
        print(f"There seems to be no network: {error}.")
        print("Running a generated encoder instead. Its weights are random, so there are no similarities to show.")
        show_generated_encoder()
    else:
        show_minilm(files)


if __name__ == "__main__":
    main()
