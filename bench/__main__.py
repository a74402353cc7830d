"""Times Fusile and its peers in turn, on the CPU in float32, after checking their outputs."""

import argparse
import gc
import json
import sys
from dataclasses import asdict
from pathlib import Path

from bench import table
from bench.contestants import PEERS
from bench.exports import find_or_export, workload_names
from bench.floor import Ceilings, measure_ceilings
from bench.race import Result, race, reason_for
from bench.startup import race_to_first_result


def parse_arguments() -> argparse.Namespace:
    known = workload_names()
    parser = argparse.ArgumentParser("python -m bench", description=__doc__, epilog=f"Workloads: {', '.join(known)}")
    parser.add_argument("workloads", nargs="*", help="default: all")
    parser.add_argument("--threads", type=int, default=2, help="for every contestant (default: 2)")
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="default: all that are installed")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contestant (default: 7)")
    parser.add_argument(
        "--startup",
        action="store_true",
        help="time from load to first result instead (default: bert_b1, against onnxruntime)",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every measurement there")
    parser.add_argument(
        "--exports",
        type=Path,
        default=Path(__file__).parents[1] / "build" / "bench",
        metavar="FOLDER",
        help="where the exported models are kept (default: build/bench)",
    )
    arguments = parser.parse_args()

    if unknown := [name for name in arguments.workloads if name not in known]:
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    if arguments.threads < 1 or arguments.rounds < 1:
        parser.error("--threads and --rounds must be at least 1")
    arguments.workloads = arguments.workloads or (["bert_b1"] if arguments.startup else known)
    if arguments.peers is None:
        arguments.peers = ["onnxruntime"] if arguments.startup else list(PEERS)
    return arguments


def measure(workload: str, names: list[str], ceilings: Ceilings | None, arguments: argparse.Namespace) -> Result:
    try:
        export = find_or_export(workload, arguments.exports)
    except Exception as error:  # The exporter has many exceptions.
        return Result(workload, refusals={"export": reason_for(error)})
    contest = race_to_first_result if arguments.startup else race
    result = contest(export, names, arguments.threads, arguments.rounds)
    if ceilings:
        result.floor_seconds = ceilings.floor_seconds(export.cost())
    return result


def main() -> None:
    arguments = parse_arguments()
    names = ["fusile"]
    for peer in dict.fromkeys(arguments.peers):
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

    if arguments.json:
        setting = {"threads": arguments.threads, "ceilings": asdict(ceilings) if ceilings else None}
        arguments.json.write_text(json.dumps(setting | table.to_json(results), indent=2) + "\n")


if __name__ == "__main__":
    main()
