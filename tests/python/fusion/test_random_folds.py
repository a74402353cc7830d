"""Scans with random steps, views and shapes, against NumPy."""

import random

import pytest

from graph_checks import check, normal
from layers import softmax

# Each keeps the shape [rows, channels, width]. Some read other rows, or other channels.
MIXES = [
    lambda ops, h, w: ops.tanh(h @ w),
    lambda ops, h, w: h - ops.mean(h, 2, keepdims=True),
    lambda ops, h, w: h * ops.tanh(ops.max(h, 1, keepdims=True)),
    lambda ops, h, w: softmax(ops, h),
    lambda ops, h, w: h[:, :, ::-1] * w[0],
    lambda ops, h, w: h[:, ::-1],
    lambda ops, h, w: h[::-1],
    lambda ops, h, w: ops.pad(h, [(0, 0), (0, 0), (1, 0)])[:, :, :-1],
    lambda ops, h, w: ops.pad(h, [(0, 0), (0, 1), (0, 0)])[:, 1:],
    lambda ops, h, w: ops.reshape(ops.transpose(h, (0, 2, 1)), h.shape),
    lambda ops, h, w: ops.tanh(h @ ops.transpose(h, (0, 2, 1))) @ h * 0.1,
    lambda ops, h, w: h * ops.tanh(ops.sum(h * h, 2, keepdims=True)),
    lambda ops, h, w: ops.where(h > 0, h, 0.5 * h),
]

ENDS = [
    lambda ops, stack, x: stack,
    lambda ops, stack, x: ops.transpose(stack, (1, 0, 2, 3))[:, ::-1],
    lambda ops, stack, x: ops.transpose(stack[::-1], (1, 2, 0, 3)),
    lambda ops, stack, x: ops.sum(stack * x, 3),
    lambda ops, stack, x: ops.max(ops.transpose(stack, (1, 2, 3, 0))[..., ::-1], 2),
    lambda ops, stack, x: ops.sum(stack, 0),
    lambda ops, stack, x: ops.transpose(stack[::-1], (2, 0, 1, 3))[:, 0] + ops.transpose(stack[0], (1, 0, 2)),
]


def scan_for(seed):
    choose = random.Random(seed)
    shape = (choose.choice([1, 2, 7]), choose.choice([1, 3, 40]), choose.choice([1, 5, 16, 36]))
    steps, axis = choose.choice([5, 17, 24]), choose.randrange(4)
    first, second, third = (choose.choice([*MIXES, MIXES[-1]]) for _ in range(3))
    end, backwards, expands = choose.choice(ENDS), choose.random() < 0.5, choose.random() < 0.5
    stacks_state = choose.random() < 0.5

    def graph(ops, h, c, x, w):
        def step(h, c, x):
            c = 0.5 * first(ops, c, w) + 0.3 * second(ops, x, w)
            return ops.tanh(0.5 * third(ops, h, w) + c), c, c if stacks_state else h + c

        x = ops.transpose(x, (axis, *(other for other in range(4) if other != axis)))
        scanned = x[::-1] if backwards else x
        h, c, stack = ops.scan(step, [h, c], scanned[..., :1] * w[0] if expands else scanned)
        return h, c * 2, end(ops, stack, x)

    tensors = normal(h=shape, c=shape, x=(*shape[:axis], steps, *shape[axis:]), w=(shape[2], shape[2]))
    dims = None
    if choose.random() < 0.4:
        sizes = ("rows", *shape[1:])
        dims = {"h": sizes, "c": sizes, "x": (*sizes[:axis], "steps", *sizes[axis:])}
    return graph, tensors, choose.choice([(), ("w",)]), dims


@pytest.mark.parametrize("seed", range(8))
def test_random_scan(device, seed):
    graph, tensors, constants, dims = scan_for(seed)
    check(graph, tensors, device, constants=constants, dims=dims, tolerance=1e-4)
