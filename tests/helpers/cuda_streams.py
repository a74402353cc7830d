"""Device arrays and streams, made by PyTorch."""

import pytest

import fusile
from cuda_checks import whole_numbers

torch = pytest.importorskip("torch", reason="PyTorch makes the device arrays")


def on_gpu(shape, dtype=torch.float32, seed=0):
    return torch.from_numpy(whole_numbers(shape, seed=seed)).to("cuda", dtype)


def compile_one(function, shape, dtype="float32", **options):
    graph = fusile.GraphBuilder()
    graph.output("y", function(graph.input("x", dtype, shape)))
    return graph.compile(device="cuda", **options)


def current_stream():
    return torch.cuda.current_stream().cuda_stream


def keep_busy():
    """Holds the current stream for some tens of milliseconds, so that work which does not wait for it goes wrong."""
    torch.cuda._sleep(50_000_000)
