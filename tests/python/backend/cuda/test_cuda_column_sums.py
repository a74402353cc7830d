"""The sums of a product's columns, as for the gradients of biases and norms, and maps that only share a launch."""

import pytest

from cuda_checks import CARD, check_on_gpu, needs_gpu, whole_numbers
from graph_checks import build, normal

pytestmark = needs_gpu


def gradient_with_its_sums(ops, dy, w, x):
    kept = ops.where(x > 0, dy @ w, 0)
    wide = ops.cast(kept, "float32")
    return kept, ops.sum(wide, 0), ops.sum(wide * ops.cast(x, "float32"), 0)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(8192, 64, 512), (4160, 136, 200), (2080, 64, 36), (2048, 72, 50)]
)
def test_the_epilogue_sums_the_columns(rows, depth, columns):
    shapes = {"dy": (rows, depth), "w": (depth, columns), "x": (rows, columns)}
    check_on_gpu(gradient_with_its_sums, {name: whole_numbers(shape, "float16") for name, shape in shapes.items()})


def test_the_sums_do_not_read_the_result_again():
    if "sm_90" not in CARD.description:
        pytest.skip("only Hopper's main loop sums its columns")
    tensors = normal("float16", dy=(16384, 256), w=(256, 1024), x=(16384, 1024))
    first, *others = build(gradient_with_its_sums, tensors).compile(device="cuda").explain(tensors, source=True).kernels
    assert "ColumnSums" in first.source
    assert sum(kernel.bytes for kernel in others) < tensors["x"].nbytes / 8


def test_independent_maps_share_launches():
    tensors = normal(**{f"x{n}": (20 + n, 33) for n in range(24)})
    check_on_gpu(lambda ops, **all: [ops.sin(x) for x in all.values()], tensors, launches=2)
