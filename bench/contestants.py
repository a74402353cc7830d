"""Fusile and its peers. Each is imported only when it is asked for."""

import functools
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bench.catalog import build
from bench.exports import Arrays, Export, as_list
from bench.library_calls import CPU_CALLS

# One inference. It returns the outputs in the model's order.
Call = Callable[[], list[Any]]


def load_fusile(
    export: Export, inputs: Arrays, threads: int, device: str = "cpu", precision: str | None = None
) -> Call:
    import fusile

    shapes = {name: x.shape for name, x in inputs.items()}
    model = fusile.load(export.model, device=device, threads=threads, shapes=shapes, precision=precision)
    return lambda: list(model.run(inputs).values())


def load_fusile_through_torch(export: Export, inputs: Arrays, threads: int) -> Call:
    import torch

    torch.compiler.reset()
    options: dict[str, Any] = {"freeze": True, "threads": threads}
    compile_module = functools.partial(torch.compile, backend="fusile", options=options, fullgraph=True, dynamic=False)
    return load_pytorch(export, inputs, threads, compile_module)


def load_onnxruntime(export: Export, inputs: Arrays, threads: int) -> Call:
    return onnxruntime_call(export.model, inputs, threads)


def onnxruntime_call(model: str | bytes, inputs: Arrays, threads: int) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def load_openvino(export: Export, inputs: Arrays, threads: int) -> Call:
    import openvino

    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        # Otherwise it takes one thread a core, whatever was asked for.
        "ENABLE_HYPER_THREADING": True,
        # A pinned main thread would stay pinned for the other contestants.
        "ENABLE_CPU_PINNING": False,
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }
    request = openvino.Core().compile_model(export.model, "CPU", config).create_infer_request()
    return lambda: list(request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple())


def load_pytorch(export: Export, inputs: Arrays, threads: int, transform: Callable[[Any], Any] = lambda m: m) -> Call:
    import torch

    torch.set_num_threads(threads)
    module = transform(build(export.workload, "cpu")[0])
    tensors = [torch.from_numpy(x) for x in inputs.values()]

    def call() -> list[Any]:
        with torch.no_grad():
            return as_list(module(*tensors))

    return call


def load_inductor(export: Export, inputs: Arrays, threads: int) -> Call:
    import torch
    from torch._inductor import config, cpu_vec_isa

    if not cpu_vec_isa.pick_vec_isa():
        raise RuntimeError("Inductor found no vector instructions, and would run scalar code")
    torch.compiler.reset()
    config.freezing = True
    # Idle compile workers would share the cores with whoever is being timed.
    config.compile_threads = 1
    return load_pytorch(export, inputs, threads, lambda module: torch.compile(module, dynamic=False))


@dataclass(frozen=True)
class Contestant:
    package: str
    load: Callable[[Export, Arrays, int], Call]

    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.package) is not None


PEERS = {
    "onnxruntime": Contestant("onnxruntime", load_onnxruntime),
    "eager": Contestant("torch", load_pytorch),
    "inductor": Contestant("torch", load_inductor),
    "openvino": Contestant("openvino", load_openvino),
    "library": Contestant("onnxruntime", lambda export, *rest: CPU_CALLS[export.workload](export, *rest)),
}
# By the way that a model takes into it.
FUSILE = {"onnx": Contestant("fusile", load_fusile), "torch": Contestant("fusile", load_fusile_through_torch)}
CONTESTANTS = {"fusile": FUSILE["onnx"], **PEERS}
