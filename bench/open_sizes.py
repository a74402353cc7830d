"""Times BERT-base with open sizes against itself with pinned ones: on the CPU in float32, on CUDA in bfloat16."""

import argparse
import functools
import math
import statistics
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import fusile
from bench.exports import Arrays, export_module
from bench.race import TOLERANCE, Result, check_outputs, in_turn, take_turns
from bench.startup import ROUNDED_TOLERANCE
from bench.table import header, row

SIZES = ["1x16", "1x77", "2x40", "1x512", "5x77", "8x128", "7x333", "32x200", "64x512"]


def find_or_export(folder: Path, layers: int) -> Path:
    finished = folder / f"bert_open_{layers}"
    if not finished.exists():
        from bench.workloads import encoder, perturb_defaults

        module, inputs = encoder(2, 40, num_hidden_layers=layers)
        perturb_defaults(module)
        unfinished = finished.with_suffix(".unfinished")
        unfinished.mkdir(parents=True, exist_ok=True)
        export_module(module.eval(), inputs, str(unfinished / "model.onnx"), open_axes={0: "batch", 1: "length"})
        unfinished.rename(finished)
    return finished / "model.onnx"


def sentences(batch: int, length: int) -> Arrays:
    ids = np.random.default_rng(0).integers(30_000, size=(batch, length))
    mask = np.ones_like(ids)
    mask[:, -8:] = length <= 8
    return {"input_0": ids, "input_1": mask}


def race_on_cuda(models: Mapping[str, fusile.Model], inputs: Arrays, rounds: int) -> dict[str, list[float]]:
    import torch

    from bench.cuda.contest import TURN_SECONDS
    from bench.cuda.contestants import replayable_model

    feed = {name: torch.from_numpy(x).cuda() for name, x in inputs.items()}
    ready = {name: replayable_model(model, feed) for name, model in models.items()}
    replays = math.ceil(TURN_SECONDS / ready["pinned"].seconds(2))
    seconds: dict[str, list[float]] = {}
    for name in in_turn(list(ready), rounds):
        seconds.setdefault(name, []).append(ready[name].seconds(replays))
    return seconds


def race(models: Mapping[str, fusile.Model], inputs: Arrays, device: str, rounds: int) -> dict[str, list[float]]:
    outputs, expected = (list(model.run(inputs).values()) for model in models.values())
    check_outputs(outputs, expected, TOLERANCE if device == "cpu" else ROUNDED_TOLERANCE)
    if device == "cuda":
        return race_on_cuda(models, inputs, rounds)
    return take_turns({name: functools.partial(model.run, inputs) for name, model in models.items()}, rounds)


def size(text: str) -> tuple[int, int]:
    batch, length = map(int, text.split("x"))
    return batch, length


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.open_sizes", description=__doc__)
    parser.add_argument("sizes", nargs="*", type=size, metavar="BATCHxLENGTH", help=f"default: {' '.join(SIZES)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="default: cpu")
    parser.add_argument("--layers", type=int, default=12, help="default: 12")
    parser.add_argument("--threads", type=int, default=2, help="on the CPU (default: 2)")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each (default: 5)")
    exports = Path(__file__).parents[1] / "build" / "bench"
    parser.add_argument("--exports", type=Path, default=exports, metavar="FOLDER", help="default: build/bench")
    arguments = parser.parse_args()

    device = arguments.device
    path = find_or_export(arguments.exports, arguments.layers)
    precision = "bf16" if device == "cuda" else None
    load = functools.partial(fusile.load, path, device=device, threads=arguments.threads, precision=precision)
    model, ratios = load(), []
    print(header(["open", "pinned"], with_floor=False))
    for batch, length in arguments.sizes or map(size, SIZES):
        inputs = sentences(batch, length)
        models = {"fusile": model, "pinned": load(shapes=dict.fromkeys(inputs, (batch, length)))}
        result = Result(f"{batch} × {length}", race(models, inputs, device, arguments.rounds))
        ratios.append(statistics.median(result.ratios()))
        counts = f"{model.stats.variants} variants, {model.stats.kernels_compiled} kernels compiled"
        print(row(result, list(models), decimals=4, remark=counts), flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"\nThe pinned time over the open one: least {min(ratios):.2f}, geometric mean {mean:.2f}")


if __name__ == "__main__":
    main()
