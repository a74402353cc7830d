"""Prepares the workloads side by side, since compiling takes longest, and then times them one at a time."""

import functools
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from bench import table
from bench.cuda.plan import MATMUL, Plan
from bench.cuda.workers import Worker, call_all
from bench.estimates import Profile
from bench.race import Result


def errors_text(result: Result) -> str:
    return " ".join(
        f"{result.relative_errors[name]:8.1e}" if name in result.relative_errors else f"{'-':>8}"
        for name in ("fusile", "eager")
    )


def prepare(workers: Sequence[Worker], plan: Plan) -> None:
    start = time.monotonic()
    for worker, result in call_all(workers, "prepare", plan.timeout_seconds):
        notes = [worker.failure or ""]
        if result is not None:
            notes = [f"{name} compiled in {seconds:.1f} s" for name, seconds in result.compile_seconds.items()]
            notes += [f"{name}: {reason}" for name, reason in result.refusals.items()]
        print(f"{time.monotonic() - start:4.0f} s  {worker.name}: {'; '.join(notes)}", file=sys.stderr, flush=True)


def race(worker: Worker, plan: Plan) -> Result:
    if plan.tune:
        list(call_all([worker], "tune", plan.timeout_seconds))
    answers = [result for _, result in call_all([worker], "race", plan.turn_timeout_seconds)]
    return Result(worker.name, refusals={"worker": worker.failure}) if worker.failure else answers[0]


def profiles(workers: Sequence[Worker], plan: Plan) -> Iterator[tuple[str, Profile]]:
    """Comes after all timing: a process in which the profiler has started launches more slowly."""
    for worker, _ in call_all(workers, "start_profiler", plan.turn_timeout_seconds):
        if worker.failure:
            print(f"\n{worker.name} has no profile: {worker.failure}", flush=True)
    for worker in workers:
        for _, profile in call_all([worker], "profile", plan.turn_timeout_seconds):
            yield worker.name, profile or Profile(f"\n{worker.name} has no profile: {worker.failure}")
        worker.stop()  # The next ones can use its memory.


def run(
    workloads: Sequence[str], plan: Plan, keep: Callable[[list[Result]], None] = lambda _: None
) -> tuple[list[Result], Result | None]:
    """Prints the table. Returns the results of the workloads, and that of the bare product.

    `keep` gets the results so far whenever they change.
    """
    names = list(dict.fromkeys(name for workload in workloads for name in plan.contestants_of(workload)))
    results = []
    for first in range(0, len(workloads), plan.jobs):
        batch = workloads[first : first + plan.jobs]
        workers = [Worker(workload, functools.partial(plan.make_contest, workload)) for workload in batch]
        try:
            prepare(workers, plan)
            if first == 0 or plan.profile:
                print(f"\n{table.header(names, with_floor=False):<{table.width(names)}}error: fusile, eager")
            for worker in workers:
                results.append(race(worker, plan))
                print(table.row(results[-1], names, decimals=4, remark=errors_text(results[-1])), flush=True)
                keep(results)
            for workload, profile in profiles(workers, plan) if plan.profile else ():
                print(profile.text, flush=True)
                results[workloads.index(workload)].kernels = profile.kernels
                keep(results)
        finally:
            for worker in workers:
                worker.stop()
    product = next((result for result in results if result.workload == MATMUL), None)
    return [result for result in results if result is not product], product
