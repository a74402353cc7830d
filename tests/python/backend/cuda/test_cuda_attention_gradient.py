"""The two kernels of attention's backward pass, against the same derivative in float64 on the CPU."""

import numpy as np
import pytest

import fusile
from cuda_checks import TOLERANCES
from graph_checks import assert_close

# The heads of queries and of keys, both lengths, the width, and the options.
CASES = {
    "causal": (3, 3, 384, 384, 64, {"causal": True}),
    "ragged": (2, 2, 333, 411, 40, {}),
    "wide": (2, 2, 300, 300, 128, {"causal": True}),
    "grouped": (4, 2, 320, 320, 64, {"causal": True}),
    "dropout": (2, 2, 300, 300, 32, {"dropout": 0.1, "key": 7}),
    "hidden rows": (2, 2, 300, 300, 64, {"mask": np.tri(300, k=-70, dtype=bool)}),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("case", CASES)
def test_the_gradients_need_no_stored_scores(case, dtype, gpu):
    heads, key_heads, queries, keys, width, options = CASES[case]
    shapes = [(8, heads, queries, width), *[(8, key_heads, keys, width)] * 2, (8, heads, queries, width)]
    operands = [fusile.normal(seed, shape, dtype=dtype, device=gpu) for seed, shape in enumerate(shapes)]
    gradient = fusile.grad(
        lambda q, k, v, weights: fusile.sin(fusile.attention(q, k, v, **options) + weights).sum(), (0, 1, 2)
    )

    gradients = gradient(*operands)
    report = fusile.explain(gradients)
    assert max(np.prod(x.shape) for kernel in report.kernels for x in kernel.writes) <= 2 * operands[0].size, str(
        report
    )
    exact = gradient(*(x.to_device("cpu").astype("float64") for x in operands))
    for actual, expected in zip(gradients, exact, strict=True):
        assert_close(actual.numpy().astype("float64"), expected.numpy(), TOLERANCES[dtype])


def test_the_gradients_of_a_joint_projection_are_not_copied_together(gpu):
    def loss(x, weights):
        q, k, v = (part.reshape(4, 300, 2, 64).swapaxes(1, 2) for part in fusile.split(x @ weights, 3, axis=-1))
        return fusile.sin(fusile.attention(q, k, v, causal=True)).sum()

    x = fusile.normal(0, (4, 300, 128), dtype="bfloat16", device=gpu)
    weights = fusile.normal(1, (128, 384), deviation=0.1, dtype="bfloat16", device=gpu)
    gradients = fusile.grad(loss, (0, 1))(x, weights)
    report = fusile.explain(gradients)
    joint = [kernel for kernel in report.kernels if any(np.prod(y.shape) == 3 * x.size for y in kernel.writes)]
    assert [kernel.kind for kernel in joint] == ["contract", "chain", "chain"], str(report)
    exact = fusile.grad(loss, (0, 1))(*(y.to_device("cpu").astype("float64") for y in (x, weights)))
    for actual, expected in zip(gradients, exact, strict=True):
        assert_close(actual.numpy().astype("float64"), expected.numpy(), TOLERANCES["bfloat16"])
