"""Graphs that are only planned, so their sizes may be real ones. Each is a function of `given(*shape)`, its inputs."""

import json

import numpy as np

import fusile
from fusile import ops


def report_of(function, device, dtype):
    graph, inputs = fusile.GraphBuilder(), {}

    def given(*shape, dtype=dtype):
        name = f"x{len(inputs)}"
        inputs[name] = np.empty(shape, dtype)  # Its pages are never touched.
        return graph.input(name, dtype, shape)

    graph.output("y", function(given))
    return graph.compile(device=device).explain(inputs)


def attention(q, k, v, bias=0.0):
    return (
        ops.softmax(ops.dot_general(q, k, ([len(q.shape) - 1],) * 2, (list(range(len(q.shape) - 2)),) * 2) + bias) @ v
    )


def mlp_and_norm(given, rows):
    x = given(rows, 768)
    return ops.layer_norm(x + ops.gelu(x @ given(768, 3072)) @ given(3072, 768))


def layers_with_a_strided_bias(given):
    """As in T5, whose table of relative positions has the heads innermost."""
    bias = ops.where(given(32, 1, 1, 512, dtype="bool"), ops.transpose(given(512, 512, 8), [2, 0, 1]), -1e4)
    x = given(32, 8, 512, 64)
    for _ in range(3):
        x = attention(given(*x.shape), x, x, bias)
    return x


def windows_with_a_bias(given, is_looked_up):
    """As in Swin, which looks up each head's bias in a table with the heads innermost."""
    if is_looked_up:
        entries = ops.take(given(169, 12), given(49 * 49, dtype="int64"), 0)
        bias = ops.transpose(ops.reshape(entries, (49, 49, 12)), [2, 0, 1])
    else:
        bias = given(12, 49, 49)
    return attention(*(given(256, 12, 49, 32) for _ in range(3)), bias)


def fft_convolution(given):
    x, gate = (given(64, 768, 1024, dtype="float32") for _ in range(2))
    return ops.irfft(ops.rfft(x, 2048) * given(768, 1025, dtype="complex64"))[..., :1024] * gate


def cross_entropy(given):
    log_p = ops.log_softmax(ops.cast(given(8192, 32768), "float32"))
    return -ops.mean(ops.take_along_axis(log_p, given(8192, 1, dtype="int64"), 1))


def squeeze_and_excitation(given):
    gate = ops.sigmoid(ops.maximum(given(32, 76) @ given(76, 64), 0) @ given(64, 76))
    return given(32, 3136, 76) * gate[:, None]


def upsampled_product(given):
    """Four gathers read each of its results."""
    y = given(256, 49, 49) @ given(256, 49, 128)
    return sum(ops.take(y, given(196, dtype="int64"), 1) for _ in range(4))


CASES = {
    "negation": lambda given: -given(8192, 8192),
    "gelu": lambda given: ops.gelu(given(8192, 8192)),
    "every eighth": lambda given: -given(8192, 16384)[:, ::8],
    "the first eighth": lambda given: -given(8192, 16384)[:, :2048],
    "scan of few rows": lambda given: ops.cumsum(given(8, 32768, dtype="float32"), 1),
    "scan of many rows": lambda given: ops.cumsum(given(2048, 128, dtype="float32"), 1),
    **{
        f"gemm of {n} columns": lambda given, n=n: given(8192, 2048) @ ops.transpose(given(n, 2048), [1, 0])
        for n in (9, 16, 2048)
    },
    **{f"mlp and norm of {n} rows": lambda given, n=n: mlp_and_norm(given, n) for n in (128, 16384)},
    "bias": lambda given: windows_with_a_bias(given, False),
    "looked-up bias": lambda given: windows_with_a_bias(given, True),
    "layers with a strided bias": layers_with_a_strided_bias,
    "fft convolution": fft_convolution,
    "cross-entropy": cross_entropy,
    "squeeze and excitation": squeeze_and_excitation,
    "upsampled product": upsampled_product,
}


def print_all():
    reports = {name: report_of(case, "cuda", "float16") for name, case in CASES.items()}
    print(json.dumps({name: [(k.kind, k.estimated_us) for k in report.kernels] for name, report in reports.items()}))
