"""Runs published models in Fusile and in ONNX Runtime, on the CPU, and prints the difference and the times."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import fusile
from bench.exports import Arrays
from bench.models.files import ExportError, model_file, origins_of
from bench.models.inputs import INPUTS

# Of ‖ours − theirs‖ / ‖theirs‖, for each output. Integers and shapes must be equal.
TOLERANCE = 1e-3
NEW_TOKENS = 64
ROUNDS = 5
# ONNX Runtime's threads spin for a while after a run.
PAUSE_S = 0.1

Run = Callable[[Arrays], Arrays]


def difference(ours: Any, theirs: Any) -> float:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return np.inf
    if np.array_equal(ours, theirs):
        return 0
    error = np.linalg.norm(ours - theirs.astype(np.float64)) / np.linalg.norm(theirs)
    return float(error) if theirs.dtype.kind == "f" and error == error else np.inf


def in_their_order(ours: Arrays, theirs: Arrays) -> Arrays:
    """Detections whose scores differ by a rounding may change places."""
    if len(ours["scores"]) != len(theirs["scores"]) or len(ours["scores"]) == 0:
        return ours
    distances = np.abs(theirs["boxes"][:, None] - ours["boxes"]).max(axis=2)
    nearest = np.where(theirs["labels"][:, None] == ours["labels"], distances, np.inf).argmin(axis=1)
    if difference(ours["scores"][nearest], ours["scores"]) > TOLERANCE:
        return ours
    return {name: array[nearest] for name, array in ours.items()}


def greedy(step: Run, prompt: Arrays) -> Arrays:
    ids, logits = prompt["input_ids"], []
    for _ in range(NEW_TOKENS):
        logits.append(step({"input_ids": ids})["logits"][0, -1])
        ids = np.array([[logits[-1].argmax()]])
    return {"tokens": np.argmax(logits, axis=1), "logits": np.array(logits)}


def open_both(path: Path) -> tuple[Run, Run]:
    model = fusile.load(path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def theirs(inputs: Arrays) -> Arrays:
        return dict(zip(names, session.run(None, inputs), strict=True))

    feedback = {name: name.replace("present", "past") for name in names if name.startswith("present")}
    if not feedback:
        return model.run, theirs
    state = model.state(feedback, capacity=1024)
    caches = {x.name: [n if isinstance(n, int) else 0 for n in x.shape] for x in session.get_inputs()[1:]}

    def our_decoding(prompt: Arrays) -> Arrays:
        state.reset()
        return greedy(state.run, prompt)

    def their_decoding(prompt: Arrays) -> Arrays:
        past = {name: np.zeros(shape, np.float32) for name, shape in caches.items()}

        def step(inputs: Arrays) -> Arrays:
            outputs = theirs(inputs | past)
            past.update({fed: outputs[name] for name, fed in feedback.items()})
            return outputs

        return greedy(step, prompt)

    return our_decoding, their_decoding


def seconds_of(work: Callable[[], object]) -> float:
    time.sleep(PAUSE_S)
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(path: Path, inputs: list[Arrays], rounds: int) -> tuple[bool, list[str]]:
    ours, theirs = open_both(path)
    first = seconds_of(partial(ours, inputs[0]))
    error, counts = 0.0, []
    for feeds in inputs:
        actual, expected = ours(feeds), theirs(feeds)
        if "scores" in expected:
            actual = in_their_order(actual, expected)
            counts.append(str(len(expected["scores"])))
        error = max(error, *(difference(actual[name], array) for name, array in expected.items()))
    times = [[seconds_of(partial(run, inputs[-1])) for run in (ours, theirs)] for _ in range(rounds)]
    our_s, their_s = map(statistics.median, zip(*times, strict=True))
    cells = [f"{error:.1e}", f"{first:.1f}", f"{1e3 * our_s:.1f}", f"{1e3 * their_s:.1f}", f"{their_s / our_s:.2f}"]
    return error <= TOLERANCE, [*cells, f"{', '.join(counts)} detections" if counts else ""]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(INPUTS)}; default: all")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="timed runs of each")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(INPUTS):
        parser.error(f"there is no model {', '.join(unknown)}")
    print("| Model | File | Difference | First run, s | Fusile, ms | ONNX Runtime, ms | Ratio | |\n" + "|---" * 8 + "|")
    failures = 0
    for name in arguments.names or INPUTS:
        for origin in origins_of(name):
            try:
                matches, cells = compare(model_file(name, origin), INPUTS[name](), arguments.rounds)
            except (ExportError, fusile.Error) as error:
                matches, cells = isinstance(error, ExportError), [""] * 5 + [str(error)]
            failures += not matches
            print("|", " | ".join([name, origin, *cells]), "|" if matches else "| FAILED", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
