"""Times Fusile and its peers in turn, after checking their outputs: on the CPU in float32, on CUDA in bfloat16."""

import argparse
import gc
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench import table
from bench.catalog import FURTHER_MODELS, WORKLOADS
from bench.contestants import FUSILE, PEERS
from bench.cuda.plan import MATMUL, PEER_NAMES, Plan
from bench.cuda.run import run
from bench.exports import find_or_export
from bench.floor import Ceilings, measure_ceilings
from bench.race import Result, race, reason_for
from bench.startup import race_to_first_result


def parse_arguments() -> argparse.Namespace:
    known = [*WORKLOADS, *FURTHER_MODELS]
    parser = argparse.ArgumentParser("python -m bench", description=__doc__, epilog=f"Workloads: {', '.join(known)}")
    parser.add_argument("workloads", nargs="*", help="default: all but the further models")
    parser.add_argument("--further", action="store_true", help="time the further models instead")
    parser.add_argument("--through", choices=FUSILE, help="Fusile's front end (default: onnx on the CPU, else torch)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="default: cpu")
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=PEERS | dict.fromkeys(PEER_NAMES),
        help="default: all that are installed for the device",
    )
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contestant (default: 7)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every measurement there")
    parser.add_argument(
        "--startup",
        action="store_true",
        help="time from load to first result instead (default: bert_b1, against onnxruntime on the CPU)",
    )
    parser.add_argument("--saved", action="store_true", help="with --startup, Fusile loads a file that it has saved")
    parser.add_argument("--precision", choices=["bf16", "f16", "tf32"], help="with --startup, Fusile's precision=")
    parser.add_argument(
        "--exports",
        type=Path,
        default=Path(__file__).parents[1] / "build" / "bench",
        metavar="FOLDER",
        help="where the exported models are kept (default: build/bench)",
    )
    cpu = parser.add_argument_group("on the CPU")
    cpu.add_argument("--threads", type=int, default=2, help="for every contestant (default: 2)")
    cuda = parser.add_argument_group("on CUDA")
    cuda.add_argument("--profile", action="store_true", help="also list the device time of each kernel")
    cuda.add_argument("--tune", action="store_true", help="also time Fusile with its kernels tuned")
    cuda.add_argument("--jobs", type=int, help="workloads that compile at once (default: one for each core)")
    cuda.add_argument("--timeout", type=float, default=600, metavar="SECONDS", help="for compiling (default: 600)")
    arguments = parser.parse_args()

    on_cuda = arguments.device == "cuda"
    default = FURTHER_MODELS if arguments.further else [*WORKLOADS, MATMUL] if on_cuda else WORKLOADS
    arguments.through = arguments.through or ("torch" if on_cuda and not arguments.startup else "onnx")
    if unknown := [name for name in arguments.workloads if name not in [*known, *default]]:
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    if arguments.jobs is None:
        arguments.jobs = len(os.sched_getaffinity(0))
    if min(arguments.threads, arguments.rounds, arguments.jobs) < 1:
        parser.error("--threads, --rounds and --jobs must be at least 1")
    if not on_cuda and (arguments.profile or arguments.tune):
        parser.error("--profile and --tune need --device cuda")
    if (arguments.precision or arguments.saved) and not arguments.startup:
        parser.error(f"--{'saved' if arguments.saved else 'precision'} needs --startup")
    if arguments.startup and arguments.through != "onnx":
        parser.error("--startup times the way from an ONNX file")
    arguments.workloads = arguments.workloads or (["bert_b1"] if arguments.startup else default)

    if on_cuda:
        peers = possible = [] if arguments.startup else list(PEER_NAMES)
    else:
        possible = list(PEERS)
        peers = ["onnxruntime"] if arguments.startup else possible
    if unfit := [name for name in arguments.peers or [] if name not in possible]:
        parser.error(f"there is no such peer for this measurement: {', '.join(unfit)}")
    arguments.peers = list(dict.fromkeys(peers if arguments.peers is None else arguments.peers))
    return arguments


def measure(workload: str, names: list[str], ceilings: Ceilings | None, arguments: argparse.Namespace) -> Result:
    try:
        export = find_or_export(workload, arguments.exports)
    except Exception as error:  # The exporter has many exceptions.
        return Result(workload, refusals={"export": reason_for(error)})
    if arguments.startup:
        return race_to_first_result(
            export, names, arguments.threads, arguments.rounds, arguments.device, arguments.precision, arguments.saved
        )
    result = race(export, names, arguments.threads, arguments.rounds, arguments.through)
    if ceilings:
        result.floor_seconds = ceilings.floor_seconds(export.cost())
    return result


def run_on_cuda(arguments: argparse.Namespace) -> dict[str, Any]:
    plan = Plan(
        tuple(arguments.peers),
        arguments.rounds,
        arguments.tune,
        arguments.profile,
        arguments.jobs,
        arguments.timeout,
        arguments.through,
    )
    results, product = run(arguments.workloads, plan)
    print(table.footer(results, product))
    return table.to_json(results) | {"product": asdict(product) if product else None}


def run_exports(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ["fusile"]
    for peer in arguments.peers:
        if PEERS[peer].is_installed():
            names.append(peer)
        else:
            print(f"Leaving out {peer}: {PEERS[peer].package} is not installed.", file=sys.stderr)

    ceilings = None if arguments.startup else measure_ceilings(arguments.threads)
    if ceilings:
        rates = f"{ceilings.flops_per_second / 1e9:.0f} GFLOP/s, {ceilings.bytes_per_second / 1e9:.1f} GB/s"
        print(f"Ceilings on {arguments.threads} threads: {rates}\n")
    print(table.header(names, with_floor=ceilings is not None), flush=True)
    results = []
    for workload in arguments.workloads:
        results.append(measure(workload, names, ceilings, arguments))
        print(table.row(results[-1], names), flush=True)
        gc.collect()  # PyTorch's modules sit in reference cycles, and are large.
    print(table.footer(results))
    return {"threads": arguments.threads, "ceilings": asdict(ceilings) if ceilings else None} | table.to_json(results)


def main() -> None:
    arguments = parse_arguments()
    replays_graphs = arguments.device == "cuda" and not arguments.startup
    measurements = run_on_cuda(arguments) if replays_graphs else run_exports(arguments)
    if arguments.json:
        arguments.json.write_text(json.dumps({"device": arguments.device} | measurements, indent=2) + "\n")


if __name__ == "__main__":
    main()
