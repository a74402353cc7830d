"""Times what open sizes cost against pinned ones, and a call that has next to nothing to compute."""

import argparse
import functools

import numpy as np
from onnx import TensorProto, helper

import fusile
from bench.contestants import Call, onnxruntime_call
from bench.exports import Arrays
from bench.minilm_int8 import run_fusile
from bench.race import Result, take_turns
from bench.table import spread
from examples import minilm

LENGTHS = np.linspace(1, 512, 100).round().astype(int)
COMPARED_LENGTHS = [64, 77, 128, 200, 333, 512]


def sentence(length: int) -> Arrays:
    ids = np.random.default_rng(length).integers(30_000, size=(1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def compare(label: str, calls: dict[str, Call], rounds: int) -> None:
    result = Result(label, take_turns(calls, rounds))
    ratios = result.ratios()
    times = ", ".join(f"{name} {1e6 * result.median(name):.1f} µs" for name in calls)
    print(f"{label}: {times}; ratio {spread(ratios)}", flush=True)


def open_sizes(threads: int, rounds: int) -> None:
    path = minilm.download().model
    model = fusile.load(path, threads=threads)
    for length in np.random.default_rng(0).permutation(LENGTHS):
        model.run(sentence(length))
    print(f"all-MiniLM-L6-v2 at {len(LENGTHS)} lengths from 1 to 512: {model.stats.variants} variants")
    for length in COMPARED_LENGTHS:
        inputs = sentence(length)
        pinned = fusile.load(path, threads=threads, shapes={name: x.shape for name, x in inputs.items()})
        models = {"fusile": model, "pinned": pinned}
        calls: dict[str, Call] = {name: functools.partial(run_fusile, each, inputs) for name, each in models.items()}
        compare(f"{length} tokens", calls, rounds)


def one_node(threads: int, rounds: int) -> None:
    x, y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [16])] for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "one_node", x, y)
    file = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10).SerializeToString()
    inputs = {"x": np.linspace(-1, 1, 16, dtype=np.float32)}
    calls: dict[str, Call] = {
        "fusile": functools.partial(run_fusile, fusile.load(file, threads=threads), inputs),
        "onnxruntime": onnxruntime_call(file, inputs, threads),
    }
    compare("A graph of one node", calls, rounds)


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.overheads", description=__doc__)
    parser.add_argument("--threads", type=int, default=2, help="for all (default: 2)")
    parser.add_argument("--rounds", type=int, default=15, help="turns for each (default: 15)")
    arguments = parser.parse_args()
    open_sizes(arguments.threads, arguments.rounds)
    one_node(arguments.threads, arguments.rounds)


if __name__ == "__main__":
    main()
