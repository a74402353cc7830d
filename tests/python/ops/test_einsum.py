"""einsum contracts its operands in the cheapest order."""

import math

import numpy as np
import pytest

import fusile
from closeness import assert_close
from onnx_models import around, load, normal

# The shapes of the operands. In no case does a good order make anything larger than the largest of them or the result.
EQUATIONS = {
    "ik,jk,jl->il": [(300, 8)] * 3,
    "ab,cd,bc->ad": [(9, 40), (41, 9), (40, 41)],
    "ab,bc,cd,d->a": [(90, 3), (3, 91), (91, 92), (92,)],
    "i,j,ij->": [(50,), (60,), (50, 60)],
    "ia,jb,ij->": [(30, 70), (31, 71), (30, 31)],
    "...ik,...jk,...jl->...il": [(2, 1, 100, 4), (3, 100, 4), (100, 4)],
    "ij,ij,jk->ik": [(1, 6), (70, 1), (6, 5)],
    "ii,jk,ij->k": [(20, 20), (30, 40), (20, 30)],
    "ab,ef,cd,gh,bc,fg,de,h->a": [(12, 12)] * 7 + [(12,)],
}


def operands_of(shapes):
    return [normal(*shape) + np.float32(i) for i, shape in enumerate(shapes)]


def largest_write(report):
    return max(math.prod(tensor.shape) for kernel in report.kernels for tensor in kernel.writes)


def exactly(equation, operands):
    return np.einsum(equation, *(x.astype(float) for x in operands), optimize=True)


@pytest.mark.parametrize("equation", EQUATIONS)
def test_no_intermediate_is_large(device, equation):
    operands = operands_of(EQUATIONS[equation])
    expected = exactly(equation, operands)
    assert_close(fusile.einsum(equation, *(fusile.tensor(x, device=device) for x in operands)), expected, 1e-4)
    feeds = {f"x{i}": x for i, x in enumerate(operands)}
    model = load(around(f'y = Einsum<equation = "{equation}">({", ".join(feeds)})', feeds, {}), device, fuse=False)
    assert largest_write(model.explain(feeds)) <= max(x.size for x in (*operands, expected))


def test_the_order_follows_open_sizes():
    def feeds_for(rows, width):
        return dict(zip("abc", operands_of([(rows, width)] * 3), strict=True))

    nodes = 'y = Einsum<equation = "ik,jk,jl->il">(a, b, c)'
    model = load(around(nodes, feeds_for(1, 1), {}, open_sizes=True), fuse=False)
    for rows, width in [(900, 8), (8, 900), (700, 10), (11, 600)]:
        feeds = feeds_for(rows, width)
        assert_close(model.run(feeds)["y"], exactly("ik,jk,jl->il", feeds.values()), 1e-4)
        assert largest_write(model.explain(feeds)) == rows * width
    assert model.stats.variants == 2


def test_the_order_of_tensors_follows_sizes_that_change():
    for rows, width in [(50, 60), (70, 65), (2000, 8), (8, 2000)]:
        operands = operands_of([(rows, width)] * 3)
        y = fusile.einsum("ik,jk,jl->il", *map(fusile.tensor, operands))
        assert largest_write(fusile.explain(y)) < 2 * rows * width
        assert_close(y, exactly("ik,jk,jl->il", operands), 1e-4)
