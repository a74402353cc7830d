"""Callers on several threads share one MiniLM: throughput and the 99th percentile of latency, against ONNX Runtime."""

import argparse
import functools
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime

import fusile
from bench.exports import Arrays
from bench.race import check_outputs, in_turn, wait_until_idle
from bench.table import spread
from examples import minilm

LENGTHS = [16, 24, 32, 48, 64, 96, 128]
TURN_SECONDS = 4


def request(length: int) -> Arrays:
    ids = np.random.default_rng(length).integers(30522, size=(1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def serve(call: Callable[[Arrays], object], callers: int) -> tuple[float, float]:
    """Each caller sends its next request as soon as it has an answer. Returns requests a second, and the latency."""
    requests = [request(length) for length in LENGTHS]
    start = time.perf_counter()

    def keep_calling(first: int) -> list[float]:
        latencies: list[float] = []
        while (sent := time.perf_counter()) < start + TURN_SECONDS:
            call(requests[(first + len(latencies)) % len(requests)])
            latencies.append(time.perf_counter() - sent)
        return latencies

    with ThreadPoolExecutor(callers) as pool:
        latencies = np.concatenate(list(pool.map(keep_calling, range(callers))))
    return len(latencies) / (time.perf_counter() - start), float(np.quantile(latencies, 0.99))


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.serving", description=__doc__)
    parser.add_argument("--callers", type=int, default=8, help="default: 8")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contestant (default: 7)")
    arguments = parser.parse_args()

    path = minilm.download().model
    model = fusile.load(path)
    calls: dict[str, Callable[[Arrays], object]] = {"fusile": model.run}
    # With more callers than cores, one thread for each call may serve ONNX Runtime better.
    for threads in (len(os.sched_getaffinity(0)), 1):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        calls[f"onnxruntime, {threads} threads"] = functools.partial(session.run, None)
        for inputs in map(request, LENGTHS):
            check_outputs(list(model.run(inputs).values()), session.run(None, inputs))

    turns: dict[str, list[tuple[float, float]]] = {name: [] for name in calls}
    for name in in_turn(list(calls), arguments.rounds):
        wait_until_idle()
        turns[name].append(serve(calls[name], arguments.callers))
    print(f"{'':<26}{'requests/s':>11}{'p99, ms':>9}   Fusile's gain in each (range)")
    for name, own in turns.items():
        rate, latency = (statistics.median(column) for column in zip(*own, strict=True))
        pairs = list(zip(turns["fusile"], own, strict=True))
        gains = [[ours[0] / theirs[0] for ours, theirs in pairs], [theirs[1] / ours[1] for ours, theirs in pairs]]
        ratios = "  ".join(map(spread, gains))
        print(f"{name:<26}{rate:>11.1f}{latency * 1e3:>9.1f}   {ratios if name != 'fusile' else ''}")


if __name__ == "__main__":
    main()
