"""Times the way from an ONNX file to the first result, each time in a fresh process with an empty cache."""

import functools
import importlib
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.contestants import CONTESTANTS, load_fusile
from bench.exports import Export
from bench.race import TOLERANCE, Result, check_outputs, in_turn, reason_for

# Where the operands of products are rounded to 16 bits: a few roundings of bfloat16.
ROUNDED_TOLERANCE = 2e-2


def peak_resident_bytes() -> int:
    """From /proc, because getrusage also counts the parent that this process was forked from."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


@dataclass(frozen=True)
class SavedExport(Export):
    """Its model is the file that Fusile has saved."""

    path: str = ""

    @property
    def model(self) -> str:
        return self.path


def save(export: Export, path: str, threads: int, device: str, precision: str | None) -> None:
    import fusile

    shapes = {name: x.shape for name, x in export.inputs().items()}
    fusile.load(export.model, device=device, threads=threads, shapes=shapes, precision=precision).save(path)


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def start_once(export: Export, name: str, threads: int, device: str, precision: str | None) -> tuple[float, int, float]:
    """Returns the seconds taken, the peak memory and the relative error. Importing the library is not timed."""
    importlib.import_module(CONTESTANTS[name].package)
    load = (
        functools.partial(load_fusile, device=device, precision=precision)
        if name == "fusile"
        else CONTESTANTS[name].load
    )
    tolerance = ROUNDED_TOLERANCE if name == "fusile" and precision else TOLERANCE
    inputs = export.inputs()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FUSILE_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["CUDA_CACHE_PATH"] = cache
        try:
            start = time.perf_counter()
            call = load(export, inputs, threads)
            outputs = call()
            seconds = time.perf_counter() - start
            return seconds, peak_resident_bytes(), check_outputs(outputs, export.expected(), tolerance)
        except Exception as error:  # Not every library's exceptions can be sent to another process.
            raise RuntimeError(reason_for(error)) from None


def race_to_first_result(
    export: Export,
    names: Sequence[str],
    threads: int,
    rounds: int,
    device: str,
    precision: str | None = None,
    saved: bool = False,
) -> Result:
    result = Result(export.workload)
    own = SavedExport(export.folder, str(export.folder.with_suffix(".fusile"))) if saved else export
    if saved:
        in_fresh_process(save, export, own.model, threads, device, precision)
    for file in export.folder.iterdir():
        file.read_bytes()  # Nobody pays for the disk.
    for name in in_turn(names, rounds):
        if name in result.refusals:
            continue
        try:
            source = own if name == "fusile" else export
            seconds, peak, error = in_fresh_process(start_once, source, name, threads, device, precision)
        except RuntimeError as refusal:
            result.refusals[name] = str(refusal)
            result.seconds.pop(name, None)
            continue
        result.seconds.setdefault(name, []).append(seconds)
        result.relative_errors[name] = error
        result.peak_resident_bytes[name] = max(peak, result.peak_resident_bytes.get(name, 0))
    return result
