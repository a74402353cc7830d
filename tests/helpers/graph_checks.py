"""Builds a graph from a function of `(ops, **tensors)`, and compares it with the same function in NumPy."""

import functools
import zlib
from types import SimpleNamespace

import numpy as np

import fusile
import numpy_ops
from closeness import assert_close


def normal(dtype=np.float32, **shapes):
    """Seeded tensors by name. Weights, whose names start with "w", are scaled so that products stay near 1."""
    tensors = {}
    for name, shape in shapes.items():
        random = np.random.default_rng(zlib.crc32(name.encode()))
        values = random.standard_normal(shape)
        if np.dtype(dtype).kind == "c":
            values = values + 1j * random.standard_normal(shape)
        fan_in = shape[0] if len(shape) == 2 else np.prod(shape[1:])
        tensors[name] = np.asarray(values / np.sqrt(fan_in) if name.startswith("w") else values).astype(dtype)
    return tensors


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def build(function, tensors, constants=(), dims=None, donors=()):
    """The outputs are named "0", "1", …, and the first have the `donors`. `dims` gives the symbolic shapes."""
    graph = fusile.GraphBuilder()
    values = {
        name: graph.constant(array)
        if name in constants
        else graph.input(name, array.dtype, (dims or {}).get(name, array.shape))
        for name, array in tensors.items()
    }
    ops = SimpleNamespace(**vars(fusile.ops), iota=graph.iota)
    for position, result in enumerate(as_tuple(function(ops, **values))):
        graph.output(str(position), result, donor=values[donors[position]] if position < len(donors) else None)
    return graph


def run(function, device, **tensors):
    return list(build(function, tensors).compile(device=device).run(tensors).values())


@functools.cache
def flushes_subnormals(device):
    """Only WebGPU allows it."""
    return device == "webgpu" and run(lambda ops, x: x + x, device, x=np.float32([1e-40]))[0] == 0


def flushed(x, device):
    """The numbers that the device's arithmetic takes `x` for."""
    if x.dtype.name not in ("float32", "bfloat16") or not flushes_subnormals(device):
        return x
    return np.where(abs(x) < np.finfo(np.float32).tiny, np.copysign(np.zeros_like(x), x), x)


def description_of(device):
    return next(info.description for info in fusile.devices() if info.name in (device, f"{device}:0"))


def is_software(device):
    return "software" in description_of(device)


def check(function, tensors, device, launches=None, constants=(), dims=None, tolerance=2e-5):
    """Checks the values, and that they take at most `launches`."""
    model = build(function, tensors, constants, dims).compile(device=device)
    inputs = {name: array for name, array in tensors.items() if name not in constants}
    with np.errstate(all="ignore"):
        wanted = as_tuple(function(numpy_ops, **{name: numpy_ops.widen(array) for name, array in tensors.items()}))
    for found, expected in zip(model.run(inputs).values(), wanted, strict=True):
        assert_close(found, expected, tolerance)
    if launches is not None and device != "reference":
        report = model.explain(inputs)
        assert len(report.kernels) <= launches, str(report)
