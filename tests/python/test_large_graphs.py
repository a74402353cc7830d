"""Graphs that are long, wide or repetitive still compile, into few distinct kernels."""

import numpy as np
import pytest

import fusile
from graph_checks import build, check, normal


def test_equal_layers_compile_once():
    def compiled_for(layers, width):
        def stack(ops, x, **weights):
            for weight in weights.values():
                x = x + ops.tanh(ops.rms_norm(x) @ weight)
            return x

        tensors = normal(x=(40, width), **{f"w{layer}": (width, width) for layer in range(layers)})
        model = build(stack, tensors, constants=tensors.keys() - {"x"}).compile(device="cpu")
        model.run({"x": tensors["x"]})
        return model.stats.kernels_compiled

    # The widths differ, and are unusual, so that neither model finds its kernels in a cache.
    assert 0 < compiled_for(24, 397) <= compiled_for(4, 401)


def test_layers_that_read_slices_of_one_tensor_compile_once(device):
    def stack(ops, x, cache):
        for layer in range(12):
            x = x @ cache[layer]
        return x

    tensors = normal(x=(300, 328), cache=(12, 328, 328))
    tensors["cache"] /= 18
    model = build(stack, tensors).compile(device=device)
    model.run(tensors)
    # On CUDA the first differs: it need not wait for its left operand, which no kernel writes.
    assert model.stats.kernels_compiled == (2 if device == "cuda" else 1)
    for constants in ((), ("cache",)):
        check(stack, tensors, device, constants=constants)


def test_a_long_chain_is_cut_into_full_kernels(device):
    def chain(ops, x):
        for _ in range(2500):
            x = abs(x - 1)
        return x

    check(chain, {"x": np.arange(4990, 5010, dtype=np.float32)}, device, launches=40)


@pytest.mark.parametrize(("shape", "steps"), [((6, 35), 300), ((1000, 1003), 12)])
def test_a_long_chain_of_views(device, shape, steps):
    def shuffle(ops, x):
        for _ in range(steps):
            x = ops.reshape(ops.transpose(x, (1, 0)), shape)
        return x

    check(shuffle, normal(x=shape), device)


def test_a_repeated_stencil_is_not_expanded(device):
    def smooth(ops, x):
        for _ in range(40):
            x = (x[:-2] + x[1:-1] + x[2:]) / 3
        return x

    check(smooth, normal(x=(300,)), device)


def test_a_value_with_many_readers(device):
    def fan_out(ops, x):
        shared = ops.exp(x)
        return ops.concat([shared * (reader + 2) for reader in range(300)], 0)

    check(fan_out, normal(x=(2, 9)), device)


def test_planning_stays_within_its_budget():
    graph = fusile.GraphBuilder()
    x = graph.input("x", "float32", [8, 64])
    for _ in range(400):
        x = x + fusile.ops.softmax(x)
    graph.output("y", x)
    assert graph.compile(device="cpu").explain().notes == []
