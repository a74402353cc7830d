"""`grouped_matmul`: its values, what fuses with it, and its derivatives."""

import numpy as np
import pytest

import fusile
import numpy_ops
from closeness import assert_close
from graph_checks import build, check, normal, run
from layers import silu

# The rows, depth and columns, and where the groups end.
CASES = {
    "empty groups": (150, 33, 19, [0, 0, 7, 7, 140, 150, 150]),
    "rows past the last offset": (70, 7, 70, [1, 30, 41]),
    "no rows in any group": (7, 7, 7, [0, 0]),
    "fewer rows than groups": (3, 64, 40, [0] * 5 + [1] * 20 + [3] * 12),
    "one group": (7, 33, 7, [6]),
    "sizes of one": (1, 1, 1, [0, 1, 1]),
}


def operands(rows, depth, columns, ends, dtype=np.float32):
    return normal(dtype, x=(rows, depth), w=(len(ends), depth, columns)) | {"ends": np.int32(ends)}


def product(ops, x, w, ends):
    return ops.grouped_matmul(x, w, ends)


@pytest.mark.parametrize("constants", [["w"], []], ids=["constant", "run_time"])
@pytest.mark.parametrize("name", CASES)
def test_values(device, name, constants):
    has_all_axes = name not in ("one group", "sizes of one")
    check(product, operands(*CASES[name]), device, launches=1 if has_all_axes else None, constants=constants)


@pytest.mark.parametrize("name", CASES)
def test_reference(name):
    check(product, operands(*CASES[name]), "reference")


def test_halves_with_a_gathered_prologue_and_a_gated_epilogue(device):
    def graph(ops, x, w, ends, order):
        both = ops.grouped_matmul(ops.take(x, order, 0), ops.transpose(w, (0, 2, 1)), ends)
        return silu(ops, both[:, :64]) * both[:, 64:]

    tensors = normal(np.float16, x=(40, 128), w=(4, 128, 128))
    tensors |= {"ends": np.int32([3, 3, 170, 200]), "order": np.arange(200) * 7 % 40}
    check(graph, tensors, device, launches=2, constants=["w"], tolerance=2e-3)


def test_reshaped_rows_take_an_epilogue_with_two_results(device):
    def graph(ops, x, w, ends, scale):
        y = ops.reshape(ops.grouped_matmul(x, w, ends), (10, 7, 19))
        return y, y * scale

    check(graph, operands(70, 9, 19, [33, 33, 70]) | normal(scale=(10, 7, 1)), device, launches=1)


def test_quantized_weights(device):
    def graph(ops, x, q, scale, ends):
        return ops.grouped_matmul(x, ops.cast(q, np.float32) * scale, ends)

    q = np.random.default_rng(0).integers(-8, 8, (5, 64, 40)).astype(np.int8)
    for ends in [1, 1, 2, 4, 4], [50, 51, 51, 100, 130]:
        tensors = normal(x=(ends[-1], 64), scale=(5, 1, 40)) | {"q": q, "ends": np.int32(ends)}
        check(graph, tensors, device, launches=1, constants=["q", "scale"], tolerance=1e-4)


NEAR_MISSES = {
    "some rows": lambda ops, x, w, ends: ops.grouped_matmul(x, w, ends)[:20] * 2,
    "reversed rows": lambda ops, x, w, ends: ops.grouped_matmul(x, w, ends)[::-1] * 2,
    "one column": lambda ops, x, w, ends: ops.grouped_matmul(x, w, ends)[:, 3] * 2,
    "sum of rows": lambda ops, x, w, ends: ops.sum(ops.grouped_matmul(x, w, ends), 0),
    "transposed": lambda ops, x, w, ends: ops.transpose(
        ops.grouped_matmul(ops.transpose(ops.reshape(x, (9, 35)), (1, 0)), w, ends), (1, 0)
    ),
    "chain": lambda ops, x, w, ends: ops.grouped_matmul(ops.grouped_matmul(x, w, ends), w, ends),
    "other offsets": lambda ops, x, w, ends: ops.grouped_matmul(x, w, ends) + ops.grouped_matmul(x, w, ends - 1),
    "a shared expert": lambda ops, x, w, ends: ops.grouped_matmul(x, w, ends) + x @ w[0],
    "computed offsets": lambda ops, x, w, ends: ops.grouped_matmul(x, w, ops.cumsum(ops.minimum(ends, 9), 0)),
    "repeated operands": lambda ops, x, w, ends: ops.grouped_matmul(
        ops.broadcast_to(x[:1], (35, 9)), ops.broadcast_to(w[:1, :, :1], (3, 9, 9)), ends
    ),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(device, name):
    check(NEAR_MISSES[name], operands(35, 9, 9, [4, 21, 35]), device)


def check_options(device, tolerance, **options):
    tensors = operands(40, 64, 32, [9, 9, 40])
    model = build(product, tensors, ["w"]).compile(device=device, **options)
    found = model.run({"x": tensors["x"], "ends": tensors["ends"]})["0"]
    assert_close(found, numpy_ops.grouped_matmul(*tensors.values()), tolerance)


def test_options():
    check_options("cpu", 2e-5, fuse=False)
    check_options("cpu", 3e-3, precision="f16")
    check_options("cpu", 3e-2, quantize="int8")


def test_tuning_offers_it_to_no_library(gpu):
    check_options(gpu, 2e-5, tune=True)


def test_open_sizes(device):
    dims = {"x": ("rows", 9), "w": ("groups", 9, 19), "ends": ("groups",)}
    model = build(product, operands(5, 9, 19, [2, 5]), dims=dims).compile(device=device)
    for ends in [2, 2, 3, 4, 9], [0, 0, 0, 0, 0, 0, 300], [1, 2, 3, 4, 5, 5]:
        tensors = operands(ends[-1], 9, 19, ends)
        assert_close(model.run(tensors)["0"], numpy_ops.grouped_matmul(*tensors.values()), 2e-5)


def test_bad_offsets_fail(device):
    model = build(product, operands(7, 9, 9, [1, 2, 3, 4, 7])).compile(device=device)
    for ends in [-1, 2, 3, 4, 7], [1, 2, 1, 4, 7], [1, 2, 3, 4, 8], [1, 2, 3, 4, 3], [2**31 - 1, 2, 3, 4, 7]:
        with pytest.raises(fusile.Error, match="offsets of the groups must ascend"):
            model.run(operands(7, 9, 9, ends))
    tensors = operands(7, 9, 9, [1, 2, 3, 4, 7])
    assert_close(model.run(tensors)["0"], numpy_ops.grouped_matmul(*tensors.values()), 2e-5)


def test_bad_shapes_are_refused():
    with pytest.raises(fusile.Error, match="offsets must be a vector of 2 integers"):
        run(product, "cpu", **operands(7, 9, 9, [1, 7]) | {"ends": np.int32([7])})
    with pytest.raises(fusile.Error, match="inner dimensions differ"):
        run(product, "cpu", **operands(7, 9, 9, [1, 7]) | normal(x=(7, 8)))


@pytest.mark.parametrize("name", ["empty groups", "rows past the last offset"])
def test_gradients(device, name):
    x, w, ends = operands(*CASES[name]).values()
    seed = normal(seed=(len(x), w.shape[2]))["seed"]
    on_device = [fusile.tensor(array, device=device) for array in (x, w, ends, seed)]
    dx, dw = fusile.grad(lambda x, w, ends, seed: (fusile.grouped_matmul(x, w, ends) * seed).sum(), (0, 1))(*on_device)
    assert_close(dx.numpy(), numpy_ops.grouped_matmul(seed, w.transpose(0, 2, 1), ends), 2e-5)
    by_group = [x[begin:end].T @ seed[begin:end] for begin, end in zip([0, *ends], ends, strict=False)]
    assert_close(dw.numpy(), np.stack(by_group), 2e-5)


def outer_by_groups(a, b, ends):
    bounds = zip([0, *ends], ends, strict=False)
    return np.stack([a[begin:end].astype(np.float64).T @ b[begin:end].astype(np.float64) for begin, end in bounds])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "case", [*CASES.values(), (2100, 136, 264, [70, 70, 1800, 1801, 2090]), (900, 256, 256, range(10, 890, 25))]
)
def test_outer_products_see_only_the_rows_of_their_groups(device, case, dtype):
    rows, m, n, ends = case
    a, b = normal(dtype, a=(rows, m), b=(rows, n)).values()
    a[ends[-1] :] = b[ends[-1] :] = np.nan
    a[:1, 0] = np.inf
    with np.errstate(invalid="ignore"):
        expected = outer_by_groups(a, b, ends)
    found = fusile.grouped_outer(*(fusile.tensor(array, device=device) for array in (a, b, np.int32(ends)))).numpy()
    finite = np.isfinite(expected)
    assert (np.isfinite(found) == finite).all()
    assert_close(np.where(finite, found, 0), np.where(finite, expected, 0), 2e-3 if dtype == np.float16 else 2e-5)


@pytest.mark.parametrize(
    "finish",
    [
        lambda y: 2 * y.swapaxes(1, 2),
        lambda y: y.reshape(-1) + 1,
        lambda y: y[1:] + 1,
        lambda y: y.sum(0),
        lambda y: y[::-1] * y,
    ],
)
def test_what_follows_outer_products(device, finish):
    a, b = normal(a=(90, 24), b=(90, 40)).values()
    ends = [5, 5, 60, 81]
    tensors = [fusile.tensor(array, device=device) for array in (a, b, np.int32(ends))]
    assert_close(finish(fusile.grouped_outer(*tensors)).numpy(), finish(outer_by_groups(a, b, ends)), 2e-5)


def test_gradients_of_outer_products(device):
    a, b, seed = normal(a=(30, 5), b=(30, 6), seed=(3, 5, 6)).values()
    ends = np.int32([4, 4, 27])
    tensors = [fusile.tensor(array, device=device) for array in (a, b, ends, seed)]
    da, db = fusile.grad(lambda a, b, ends, seed: (fusile.grouped_outer(a, b, ends) * seed).sum(), (0, 1))(*tensors)
    assert_close(da.numpy(), numpy_ops.grouped_matmul(b, seed.transpose(0, 2, 1), ends), 2e-5)
    assert_close(db.numpy(), numpy_ops.grouped_matmul(a, seed, ends), 2e-5)


def test_vmap_of_outer_products():
    a, b = normal(a=(2, 7, 5), b=(7, 4)).values()
    ends = np.int32([[1, 1, 5], [0, 4, 7]])
    found = fusile.vmap(fusile.grouped_outer, (0, None, 0))(*map(fusile.tensor, (a, b, ends)))
    assert_close(found.numpy(), np.stack([outer_by_groups(a[n], b, ends[n]) for n in range(2)]), 2e-5)


def test_vmap():
    tensors = normal(x=(2, 7, 5), w=(3, 5, 4)) | {"ends": np.int32([[1, 1, 5], [0, 4, 7]])}
    found = fusile.vmap(fusile.grouped_matmul, (0, None, 0))(*map(fusile.tensor, tensors.values()))
    x, w, ends = tensors.values()
    assert_close(found.numpy(), np.stack([numpy_ops.grouped_matmul(x[n], w, ends[n]) for n in range(2)]), 2e-5)
