"""Times a training step of GPT-2: 4 layers in float32 on the CPU, the 124M model with bfloat16 products on CUDA."""

import argparse
import contextlib
import multiprocessing
import statistics
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np

import fusile
from bench.race import in_turn
from bench.table import spread
from bench.training.contestants import CONTESTANTS, Start, Task, Trainee
from examples.train_gpt import Gpt

GPT2 = Gpt(layers=12, width=768, heads=12, context=1024, vocabulary=50304, dtype="bfloat16")
TASKS = {"cpu": Task(replace(GPT2, layers=4, dtype="float32"), 1, "cpu"), "cuda": Task(GPT2, 8, "cuda")}
LOSS_TOLERANCES = {"cpu": 1e-3, "cuda": 2e-2}
PEER = "inductor"
TURN_SECONDS = 0.5
# For the threads of the last contestant to fall asleep.
PAUSE_SECONDS = 0.2


def start_all(workers: dict[str, ProcessPoolExecutor], task: Task) -> dict[str, Start]:
    """The host of a GPU has the cores to compile side by side."""
    pending = {}
    for name, worker in workers.items():
        pending[name] = worker.submit(Trainee.start, name, task)
        if task.device == "cpu":
            pending[name].result()
    starts = {name: future.result() for name, future in pending.items()}
    expected = next(iter(starts.values())).losses
    for name, start in starts.items():
        np.testing.assert_allclose(start.losses, expected, atol=LOSS_TOLERANCES[task.device], err_msg=name)
    return starts


def device_bytes_of(worker: ProcessPoolExecutor) -> int:
    """Ends the worker. Every contestant pools its memory, so what it gives back is its peak."""
    import torch

    before = torch.cuda.mem_get_info()[0]
    worker.shutdown()
    time.sleep(PAUSE_SECONDS)
    return int(torch.cuda.mem_get_info()[0] - before)


def race(names: list[str], task: Task, rounds: int) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in names}
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        starts = start_all(workers, task)
        for name in in_turn(names, rounds):
            time.sleep(PAUSE_SECONDS)
            seconds[name].append(workers[name].submit(Trainee.take_turn, TURN_SECONDS).result())
        on_cpu = task.device == "cpu"
        peaks = {name: starts[name].host_bytes if on_cpu else device_bytes_of(workers[name]) for name in names}

    print(f"{'':<10}{'step, ms':>10}{'first, s':>10}{'peak, MB':>10}   Inductor's time over this one's (range)")
    for name, start in starts.items():
        ratios = [theirs / ours for theirs, ours in zip(seconds.get(PEER, []), seconds[name], strict=False)]
        ratio = spread(ratios)
        step_ms = statistics.median(seconds[name]) * 1e3
        print(f"{name:<10}{step_ms:>10.1f}{start.first_seconds:>10.1f}{peaks[name] / 1e6:>10.0f}   {ratio}")


def time_queueing() -> None:
    """Of chains that are dropped before they run."""
    names = {"fusile": fusile, "y": fusile.ones((64, 64), "float32")}
    for operation in ("x + y", "x * 0.5", "fusile.tanh(x)", "x @ y", "x.reshape(64, 64)", "x.sum(0, keepdims=True)"):
        count = 200
        best = min(timeit.repeat(f"x = {operation}", "x = y", repeat=200, number=count, globals=names))
        print(f"{operation:<26}{best / count * 1e6:.2f} µs")


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.training", description=__doc__)
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--device", choices=TASKS, default="cpu")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contestant (default: 5)")
    parser.add_argument("--queue", action="store_true", help="time the queueing of single operations instead")
    arguments = parser.parse_args()
    if arguments.queue:
        time_queueing()
    else:
        race(list(dict.fromkeys(arguments.contestants)), TASKS[arguments.device], arguments.rounds)


if __name__ == "__main__":
    main()
