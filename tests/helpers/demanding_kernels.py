"""Graphs of every kind of CUDA kernel, at the sizes at which they ask the most of a card."""

import itertools

import ml_dtypes
import numpy as np

from graph_checks import build, normal
from layers import attention, layer_norm, relu, softmax

HALF, SINGLE, DOUBLE = ml_dtypes.bfloat16, np.float32, np.float64


def sage(ops, x, src, dst, w_neighbours, w_own):
    zeros = ops.broadcast_to(ops.cast(ops.iota([1]), x.dtype), x.shape)
    return relu(ops, ops.put(zeros, dst, ops.take(x, src, 0), 0, reduce="sum") @ w_neighbours + x @ w_own)


def attention_to_columns(ops, q, k, v):
    """The keys and the values lie transposed."""
    return attention(ops, q, ops.transpose(k, (0, 1, 3, 2)), ops.transpose(v, (0, 1, 3, 2)))


def attention_beside_a_map(ops, q, k, v, mask):
    """They share a launch, in which the map must not cost attention its registers."""
    return ops.attention(q, k, v, mask=mask), mask * 2


def attention_gradient(ops, q, k, v, dy):
    return ops.gradients([attention(ops, q, k, v, causal=True)], [dy], [q, k, v])


def chain(ops, x, **weights):
    for w in weights.values():
        x = relu(ops, x @ w)
    return x


def filtered(ops, x, **filters):
    for response in filters.values():
        x = ops.irfft(ops.rfft(x) * ops.rfft(response))
    return layer_norm(ops, x)


def samples():
    """By name: a function of `(ops, **tensors)`, a type, and the shapes of its floats."""
    found = {}

    def add(name, function, dtype, **shapes):
        found[f"{name} {np.dtype(dtype)}"] = function, dtype, shapes

    for dtype in (HALF, SINGLE, DOUBLE):
        for width, columns in [(64, 64), (128, 128), (256, 32), (256, 128), (256, 256), (300, 128)]:
            weights = dict.fromkeys(["w_neighbours", "w_own"], (width, columns))
            add(f"sage {width} {columns}", sage, dtype, x=(2000, width), **weights)
        for rows, depth, columns in [(1, 2048, 512), (64, 8192, 64), (2048, 512, 2048)]:
            shapes = {"x": (rows, depth)} | dict.fromkeys(["w", "w2"], (depth, columns))
            add(f"gate {rows}", lambda ops, x, w, w2: (layer_norm(ops, x) @ w) * (x @ w2), dtype, **shapes)
        add("convolution", lambda ops, x, w: ops.conv(x, w), dtype, x=(4, 128, 30, 30), w=(256, 128, 3, 3))
        add("rows", lambda ops, x: softmax(ops, layer_norm(ops, x)), dtype, x=(8, 32768))
        add("sort", lambda ops, x: (ops.argsort(x), ops.cumsum(x, 1)), dtype, x=(3, 8192))
    for dtype in (HALF, SINGLE):
        for head, queries in itertools.product((64, 128, 192, 256), (1, 512)):
            q, rows, columns = (1, 2, queries, head), (1, 2, 2048, head), (1, 2, head, 2048)
            add(f"attention {head} {queries}", attention, dtype, q=q, k=rows, v=rows)
            add(f"attention to columns {head} {queries}", attention_to_columns, dtype, q=q, k=columns, v=columns)
        for head in (64, 96, 128, 256):
            shapes = dict.fromkeys(["q", "k", "v", "dy"], (2, 4, 512, head))
            add(f"attention gradient {head}", attention_gradient, dtype, **shapes)
        for width, count in itertools.product((72, 96, 128), (2, 4)):
            weights = {f"w{n}": (width, width) for n in range(count)}
            add(f"chain {width} {count}", chain, dtype, x=(8192, width), **weights)
    shapes = dict.fromkeys("qkv", (8, 12, 256, 64))
    add("attention beside a map", attention_beside_a_map, HALF, **shapes, mask=(8, 1, 1, 256))
    for dtype, length in itertools.product((SINGLE, DOUBLE), (1024, 4096, 16384)):
        add(f"filter {length}", filtered, dtype, **dict.fromkeys(["x", "f", "g"], (4, length)))
    return found


SAMPLES = samples()


def sample(name, make=normal):
    """Its function, its tensors, and the names of those that are constant."""
    function, dtype, shapes = SAMPLES[name]
    tensors = make(dtype, **shapes)
    if function is not sage:
        return function, tensors, []
    src, dst = np.random.default_rng(0).integers(len(tensors["x"]), size=(2, 12_000))
    return function, tensors | {"src": src, "dst": dst}, ["src", "dst"]


def launch(names, device="cuda"):
    """Compiles and launches each, and prints its name and the kinds of its kernels."""
    for name in names:
        function, tensors, constants = sample(name, lambda dtype, **of: {x: np.zeros(of[x], dtype) for x in of})
        # The widest heads are faster apart on a small card. The lean plan keeps them one kernel, which must fit.
        options = {"memory_limit": 1 << 20} if name.startswith("attention to columns 256") else {}
        model = build(function, tensors, constants).compile(device=device, **options)
        inputs = {name: array for name, array in tensors.items() if name not in constants}
        print(name, end=":", flush=True)
        model.run(inputs)
        print(*(kernel.kind for kernel in model.explain(inputs).kernels))
