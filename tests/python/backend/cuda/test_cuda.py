"""The CUDA schedules, at the sizes that select each tile and each team. Small whole numbers make the sums exact."""

import functools
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import fusile
from closeness import assert_close
from cuda_checks import CARD, assert_same, needs_gpu, whole_numbers
from fusile import ops


def build(function, arrays, *, dynamic=False, device="cuda"):
    """With `dynamic`, each size is a symbol, and equal sizes are the same one."""
    graph = fusile.GraphBuilder()
    inputs = [
        graph.input(f"x{i}", array.dtype, [f"size{n}" if dynamic else n for n in array.shape])
        for i, array in enumerate(arrays)
    ]
    results = function(*inputs)
    for i, result in enumerate(results if isinstance(results, tuple) else [results]):
        graph.output(f"y{i}", result)
    return graph.compile(device=device)


def run(function, *arrays, **options):
    outputs = build(function, arrays, **options).run({f"x{i}": array for i, array in enumerate(arrays)})
    return outputs["y0"] if len(outputs) == 1 else tuple(outputs[name] for name in sorted(outputs))


def assert_matches_reference(function, *arrays, dynamic=False):
    actual, expected = (run(function, *arrays, dynamic=dynamic, device=device) for device in ("cuda", "reference"))
    for got, wanted in zip(actual, expected, strict=True) if isinstance(actual, tuple) else [(actual, expected)]:
        np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=1e-5)
        assert_close(got, wanted, 2e-5)


@pytest.mark.skipif(CARD.available, reason="this machine has a GPU")
def test_without_a_gpu_the_refusal_gives_the_listed_reason():
    with pytest.raises(fusile.Error) as refusal:
        run(lambda x: -x, whole_numbers(3))
    assert str(refusal.value) == CARD.description


@needs_gpu
class TestProducts:
    @pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float32", "float64"])
    @pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
    @pytest.mark.parametrize(
        "sizes", [(1536, 128, 1536), (1000, 72, 1000), (1501, 45, 1403), (700, 136, 704), (33, 301, 9), (1, 512, 256)]
    )
    def test_tiles_and_layouts(self, dtype, layout, sizes):
        rows, depth, columns = sizes
        a, b = whole_numbers((rows, depth), "float64", 1), whole_numbers((depth, columns), "float64", 2)
        left, right = (
            np.ascontiguousarray(x.T if way == "t" else x, dtype) for x, way in zip((a, b), layout, strict=True)
        )
        contracted = [0 if layout[0] == "t" else 1], [1 if layout[1] == "t" else 0]
        assert_same(run(lambda x, y: ops.dot_general(x, y, contracted), left, right), a @ b)

    def test_float32_keeps_its_precision_and_its_infinities(self):
        a, b = np.random.default_rng(0).standard_normal((2, 512, 512), "float32")
        a[3, 5] = np.inf
        np.testing.assert_allclose(run(lambda x, y: x @ y, a, b), a.astype("float64") @ b, rtol=0, atol=2e-4)

    @pytest.mark.parametrize("dynamic", [False, True])
    @pytest.mark.parametrize(
        "function",
        [
            lambda x, w, v: ops.relu(abs(x) @ (w + 1)) + 2,
            lambda x, w, v: ops.silu(x @ w) * (x @ v),
            lambda x, w, v: (x @ w, x @ v[:, :20], x * 2),
            lambda x, w, v: ops.transpose(x @ w, [1, 0]) + 1,
            lambda x, w, v: (x @ w)[:, :, None] + v[0, :5],
            lambda x, w, v: (x @ w)[:, :, None] * (x @ v[:, :12])[:, None, :],
            lambda x, w, v: ops.concat([x @ w, x], 1),
        ],
        ids=["prologue", "gated", "siblings", "transposed", "broadcast", "outer", "concat"],
    )
    def test_prologues_and_epilogues(self, function, dynamic):
        arrays = whole_numbers((150, 80)), whole_numbers((80, 72), seed=1), whole_numbers((80, 72), seed=2)
        assert_matches_reference(function, *arrays, dynamic=dynamic)

    @pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
    @pytest.mark.parametrize("count", [1, 2, 4])
    @pytest.mark.parametrize("axes", [[0, 1], [1, 0]])
    def test_several_products_share_a_large_tile(self, dtype, count, axes):
        def highest(x, *weights):
            return ops.transpose(functools.reduce(ops.maximum, [abs(x) @ w for w in weights]), axes)

        x = whole_numbers((2000, 40), "float64")
        weights = [whole_numbers((40, 1800), "float64", seed + 1) for seed in range(count)]
        expected = np.max([abs(x) @ w for w in weights], 0).transpose(axes)
        assert_same(run(highest, *(array.astype(dtype) for array in [x, *weights])), expected)

    @pytest.mark.parametrize("dtype", ["float16", "float32"])
    @pytest.mark.parametrize("groups", [1, 2, 32])
    def test_convolutions(self, dtype, groups):
        def layers(x, w):
            return ops.conv(
                ops.relu(ops.conv(x, w, padding=[1, 1], groups=groups)) / 64, w, strides=[2, 2], groups=groups
            )

        arrays = whole_numbers((2, 32, 17, 20), dtype), whole_numbers((32, 32 // groups, 3, 3), dtype, 1)
        np.testing.assert_allclose(run(layers, *arrays), run(layers, *arrays, device="reference"), rtol=1e-3)

    def test_more_tiles_than_a_grid_has_rows(self):
        a, b = whole_numbers((70_000, 8, 9)), whole_numbers((70_000, 9, 8), seed=1)
        assert_same(run(lambda x, y: x @ y, a, b), a @ b)


@needs_gpu
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(3, 2), (301, 7), (70_000, 12), (999, 768), (5, 4096), (3, 8193), (2, 100_000)])
class TestRows:
    def test_siblings(self, shape, axis, dynamic):
        x = whole_numbers(shape)
        x[1, 1] = np.nan
        results = run(lambda v: (ops.sum(v, axis), ops.max(v, axis), ops.argmin(v, axis)), x, dynamic=dynamic)
        for result, expected in zip(results, (x.sum(axis), x.max(axis), x.argmin(axis)), strict=True):
            assert_same(result, expected)

    def test_stages(self, shape, axis, dynamic):
        x = np.random.default_rng(0).standard_normal(shape, "float32")
        assert_matches_reference(
            lambda v: ops.softmax(ops.layer_norm(ops.tanh(v), axis, epsilon=0.1), axis), x, dynamic=dynamic
        )


@needs_gpu
def test_softmax_of_huge_scaled_scores_is_finite():
    x = np.random.default_rng(0).standard_normal((64, 100), "float32")
    assert_same(run(lambda v: ops.softmax(v * 1.2345e12), x), np.eye(100)[x.argmax(1)])


@needs_gpu
def test_an_index_beyond_32_bits():
    def last_elements(x):
        return ops.max(ops.reshape(ops.broadcast_to(x, [2**16 + 1, 2**16]), [-1])[2**32 + 5 :: 7], 0)

    x = np.arange(2**16, dtype="int32")
    assert run(last_elements, x) == x[5::7].max()


@needs_gpu
def test_parameters_beyond_four_kibibytes():
    parts = [whole_numbers(3, seed=seed) for seed in range(600)]
    assert_same(run(lambda *values: ops.concat(values, 0), *parts), np.concatenate(parts))


@needs_gpu
def test_exhausted_memory_is_an_error_and_the_device_still_works():
    def squared_outer_product(x):
        outer = ops.exp(x[:, None] * x)
        return ops.sum(outer @ outer)

    with pytest.raises(fusile.Error, match="cuda:0 is out of memory"):
        run(squared_outer_product, whole_numbers(2**20))
    assert_same(run(lambda x: -x, whole_numbers(5)), -whole_numbers(5))


@needs_gpu
def test_a_missing_ordinal_is_refused():
    count = sum(info.name.startswith("cuda") for info in fusile.devices())
    with pytest.raises(fusile.Error, match=f"there is no device cuda:{count}"):
        run(lambda x: -x, whole_numbers(5), device=f"cuda:{count}")


@needs_gpu
def test_any_thread_may_run_a_model():
    arrays = [whole_numbers((64, 64), seed=seed) for seed in range(32)]
    model = build(lambda x: x @ x, arrays[:1])
    with ThreadPoolExecutor(8) as threads:
        for x, result in zip(arrays, threads.map(lambda x: model.run({"x0": x})["y0"], arrays), strict=True):
            assert_same(result, x @ x)


@needs_gpu
@pytest.mark.parametrize("sizes", [(0, 16, 16), (16, 0, 16), (16, 16, 0), (0, 0, 0)])
def test_any_extent_may_be_zero_in_a_run(sizes):
    graph = fusile.GraphBuilder()
    a, b = graph.input("a", "float32", ["rows", "depth"]), graph.input("b", "float32", ["depth", "columns"])
    graph.output("product", a @ b + 1)
    graph.output("sums", ops.sum(a, 1))
    graph.output("negated", -b)
    model = graph.compile(device="cuda")
    for rows, depth, columns in (20, 30, 40), sizes:
        x, y = whole_numbers((rows, depth)), whole_numbers((depth, columns), seed=1)
        for result, expected in zip(model.run({"a": x, "b": y}).values(), (x @ y + 1, x.sum(1), -y), strict=True):
            assert_same(result, expected)


@needs_gpu
def test_an_index_out_of_range_is_an_error_and_the_device_still_works():
    table, indices = whole_numbers((10, 64)), np.array([3, -10, 9])
    model = build(lambda x, i: ops.take(x, i, 0), [table, indices])
    with pytest.raises(fusile.Error, match="1000000000000 is out of range"):
        model.run({"x0": table, "x1": np.array([0, 10**12, 1])})
    assert_same(model.run({"x0": table, "x1": indices})["y0"], table[indices])
