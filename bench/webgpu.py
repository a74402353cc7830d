"""Times the WebGPU back end in float32: models against ONNX Runtime's WebGPU provider, and two kernels against CUDA."""

import argparse
import functools
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import fusile
from bench import table
from bench.contestants import Call
from bench.exports import Arrays, Export, find_or_export
from bench.race import TUNED, Result, check_outputs, in_turn, reason_for, take_turns

MODELS = ["minilm_b1", "bert_b1", "resnet50_b1"]
MATMUL_SIDE = 4096
CHAIN_SIDE = 8192
CUDA_CALLS_IN_A_TURN = 20


def load_fusile(export: Export, inputs: Arrays, tune: bool) -> Call:
    model = fusile.load(export.model, device="webgpu", shapes={name: x.shape for name, x in inputs.items()}, tune=tune)
    return lambda: list(model.run(inputs).values())


@functools.cache
def provider_device() -> Any:
    import onnxruntime
    import onnxruntime_ep_webgpu as provider

    onnxruntime.register_execution_provider_library("webgpu", provider.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider.get_ep_name()]
    if not devices:
        raise RuntimeError("ONNX Runtime's WebGPU provider finds no GPU")
    return devices[0]


def load_onnxruntime(export: Export, inputs: Arrays) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_provider_for_devices([provider_device()], {})
    session = onnxruntime.InferenceSession(export.model, options)
    if session.get_providers()[0] != provider_device().ep_name:
        raise RuntimeError("the session fell back to the CPU")
    return lambda: session.run(None, inputs)


def race_model(export: Export, names: list[str], rounds: int) -> Result:
    """Inputs and outputs are on the host, for every contestant."""
    result, inputs = Result(export.workload), export.inputs()
    calls: dict[str, Call] = {}
    for name in names:
        try:
            call = load_onnxruntime(export, inputs) if name == "peer" else load_fusile(export, inputs, name == TUNED)
            result.relative_errors[name] = check_outputs(call(), export.expected())
            calls[name] = call
        except Exception as error:  # Each library has exceptions of its own.
            result.refusals[name] = reason_for(error)
    result.seconds = take_turns(calls, rounds)
    return result


def cuda_seconds(call: Callable[[], object]) -> float:
    import torch

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    start.record()
    for _ in range(CUDA_CALLS_IN_A_TURN):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / CUDA_CALLS_IN_A_TURN


def gelu_times(tanh: Any, x: Any, y: Any, bias: Any) -> Any:
    """The body of the workload `elementwise_chain`."""
    h = x + bias
    return 0.5 * h * (1 + tanh(0.7978845608 * (h + 0.044715 * h * h * h))) * y


def race_kernel(workload: str, names: list[str], rounds: int) -> Result:
    """On the device alone. The product's peer is cuBLAS without TF32, and the chain's a copy of as many bytes."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    side = MATMUL_SIDE if workload == "matmul" else CHAIN_SIDE
    x, y, bias = (torch.randn(shape, device="cuda") for shape in [(side, side), (side, side), (side,)])
    inputs = {"x": x.cpu().numpy(), "y": y.cpu().numpy()}
    graph = fusile.GraphBuilder()
    left, right = (graph.input(name, np.float32, (side, side)) for name in inputs)
    if workload == "matmul":
        graph.output("z", left @ right)
        expected, peer = x @ y, functools.partial(torch.matmul, x, y)
    else:
        graph.output("z", gelu_times(fusile.ops.tanh, left, right, graph.constant(bias.cpu().numpy())))
        halves = torch.randn(2, 3 * side * side // 2, device="cuda")
        expected, peer = gelu_times(torch.tanh, x, y, bias), functools.partial(halves[0].copy_, halves[1])

    result = Result(workload)
    models = {name: graph.compile(device="webgpu", tune=name == TUNED) for name in names if name != "peer"}
    for name, model in models.items():
        result.relative_errors[name] = check_outputs(list(model.run(inputs).values()), [expected.cpu().numpy()])
    for name in in_turn(names, rounds):
        kernels = [] if name == "peer" else models[name].explain(inputs, profile=True).kernels
        seconds = sum(kernel.measured_us or 0 for kernel in kernels) / 1e6 if kernels else cuda_seconds(peer)
        result.seconds.setdefault(name, []).append(seconds)
    return result


def main() -> None:
    kernels = ["matmul", "elementwise_chain"]
    has_cuda = any(info.available and info.name.startswith("cuda") for info in fusile.devices())
    parser = argparse.ArgumentParser("python -m bench.webgpu", description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=[*MODELS, *(kernels if has_cuda else [])], help="the last two need CUDA"
    )
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contestant (default: 7)")
    parser.add_argument("--tune", action="store_true", help="also time Fusile with its kernels tuned")
    arguments = parser.parse_args()

    print(next(info.description for info in fusile.devices() if info.name.startswith("webgpu")))
    names = ["fusile", *([TUNED] if arguments.tune else []), "peer"]
    print(table.header(names, with_floor=False))
    for workload in arguments.workloads:
        if workload in kernels:
            result = race_kernel(workload, names, arguments.rounds)
        else:
            export = find_or_export(workload, Path(__file__).parents[1] / "build" / "bench")
            result = race_model(export, names, arguments.rounds)
        tuned = f"  tuned: {statistics.median(result.ratios(TUNED)):.2f}" if result.ratios(TUNED) else ""
        print(table.row(result, names, decimals=3) + tuned, flush=True)
        for name, reason in result.refusals.items():
            print(f"  Left out: {name}: {reason}")


if __name__ == "__main__":
    main()
