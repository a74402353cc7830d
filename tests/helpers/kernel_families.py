"""A small graph for each family of CUDA kernel, and for each way to move its operands."""

import ml_dtypes
import numpy as np

from cuda_checks import check_on_gpu
from demanding_kernels import attention_gradient, attention_to_columns, chain, filtered, sage
from graph_checks import build, normal
from layers import attention, layer_norm, relu, softmax

HALF, BRAIN, SINGLE = np.float16, ml_dtypes.bfloat16, np.float32


def layer(ops, x, w, bias):
    return relu(ops, x @ w + bias)


def operands(dtype, rows, depth, columns):
    return normal(dtype, x=(rows, depth), w=(depth, columns), bias=(columns,))


def heads(dtype, queries, keys, size=64):
    return normal(dtype, q=(1, 2, queries, size), k=(1, 2, keys, size), v=(1, 2, keys, size))


def perceptron(ops, x, w, w2):
    return relu(ops, layer_norm(ops, x) @ w) @ w2


def grouped(ops, x, w, ends):
    return relu(ops, ops.grouped_matmul(x, w, ends))


def groups(dtype, ends, depth, columns):
    return normal(dtype, x=(ends[-1] + 3, depth), w=(len(ends), depth, columns)) | {"ends": np.int32(ends)}


EDGES = dict(zip(["src", "dst"], np.random.default_rng(0).integers(300, size=(2, 1500)), strict=True))

# By name: the kind of one of its kernels, a function of `(ops, **tensors)`, and the tensors.
FAMILIES = {
    "map": ("map", lambda ops, x, y: ops.transpose(x, (1, 0)) + ops.tanh(y), normal(BRAIN, x=(70, 96), y=(96, 70))),
    "rows": ("reduce", lambda ops, x: softmax(ops, layer_norm(ops, x)), normal(x=(5, 3001))),
    "columns": ("reduce", lambda ops, x: (ops.sum(x, 0), ops.argmax(x, 0)), normal(x=(700, 24))),
    "scan": ("scan", lambda ops, x: ops.cumsum(x, 1), normal(x=(3, 1500))),
    "sort": ("sort", lambda ops, x: ops.argsort(x), normal(x=(3, 300))),
    "fft": ("fft", filtered, normal(x=(3, 1024), f=(3, 1024))),
    "segments": ("segment", sage, normal(x=(300, 32), w_neighbours=(32, 32), w_own=(32, 32)) | EDGES),
    "gemv": ("contract", layer, operands(HALF, 1, 1000, 136)),
    "float32 gemm": ("contract", layer, operands(SINGLE, 70, 200, 90)),
    "float64 gemm": ("contract", layer, operands(np.float64, 70, 200, 90)),
    "float16 gemm": ("contract", layer, operands(HALF, 200, 328, 136)),
    "split-K": ("contract", layer, operands(BRAIN, 49, 4608, 64)),
    "prologue": ("contract", lambda ops, x, w, **_: relu(ops, x[:, 1:]) @ w[1:], operands(HALF, 130, 200, 72)),
    "grouped gemm": ("contract", grouped, groups(HALF, [0, 1, 1, 150, 197], 136, 72)),
    "convolution": (
        "contract",
        lambda ops, x, w: ops.conv(x, w, padding=[(1, 1)] * 2),
        normal(HALF, x=(1, 24, 9, 11), w=(40, 24, 3, 3)),
    ),
    "im2col": (
        "contract",
        lambda ops, x, w: ops.conv(ops.transpose(x, (0, 3, 1, 2)), w, strides=[2, 1], padding=[(1, 1)] * 2),
        normal(HALF, x=(2, 9, 11, 64), w=(40, 64, 3, 3)),
    ),
    "deep gemm": ("reduce", lambda ops, x, y: ops.transpose(x, (1, 0)) @ y, normal(HALF, x=(30011, 24), y=(30011, 16))),
    "unaligned result": ("contract", layer, operands(HALF, 4300, 64, 97)),
    "causal attention": ("chain", lambda ops, q, k, v: attention(ops, q, k, v, True), heads(HALF, 200, 333)),
    "decoding": ("chain", attention, heads(BRAIN, 1, 3001)),
    "float32 attention": ("chain", attention, heads(SINGLE, 70, 133, 32)),
    "transposed keys": (
        "chain",
        attention_to_columns,
        normal(HALF, q=(1, 2, 70, 64), k=(1, 2, 64, 136), v=(1, 2, 64, 136)),
    ),
    "attention gradient": ("chain", attention_gradient, heads(BRAIN, 260, 260, 32) | normal(BRAIN, dy=(1, 2, 260, 32))),
    "narrow chain": ("chain", chain, normal(HALF, x=(3000, 64), w=(64, 64), w2=(64, 32))),
    "graph of launches": ("contract", perceptron, normal(x=(40, 300), w=(300, 400), w2=(400, 300))),
}

# On a card with four multiprocessors: blocks that take several tiles, and pairs of them that multicast.
CROWDED = {
    "persistent gemm": ("contract", layer, operands(HALF, 512, 328, 512)),
    "persistent grouped gemm": ("contract", grouped, groups(HALF, [0, 250, 250, 251, 630, 880], 200, 512)),
    "persistent attention": ("chain", lambda ops, q, k, v: attention(ops, q, k, v, True), heads(HALF, 630, 637, 128)),
    "persistent attention gradient": (
        "chain",
        attention_gradient,
        heads(BRAIN, 500, 500) | normal(BRAIN, dy=(1, 2, 500, 64)),
    ),
}


def check_families(families):
    """Prints the name of each that is right."""
    for name, (kind, function, tensors) in families.items():
        constants = [name for name in tensors if name.startswith("w") or name in EDGES]
        check_on_gpu(function, tensors, constants=constants)
        inputs = {name: array for name, array in tensors.items() if name not in constants}
        report = build(function, tensors, constants).compile(device="cuda").explain(inputs)
        assert kind in [kernel.kind for kernel in report.kernels], f"{name}: {report}"
        print(name, flush=True)
