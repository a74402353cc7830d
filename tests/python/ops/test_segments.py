"""Sparse rows: scatters that combine, sparse matrices, and what fuses with them."""

import ml_dtypes
import numpy as np
import pytest

import fusile
import numpy_ops
from fusile import ops
from graph_checks import as_tuple, assert_close, build, check, normal, run
from onnx_models import around, assert_same, load, run_onnxruntime

EDGES = ("src", "dst", "norm")


def layer_tensors(nodes, features, columns, edges=None, dtype=np.float32):
    """The first rows are long, and many of the last are empty."""
    edges = 6 * nodes if edges is None else edges
    rng = np.random.default_rng(0)
    src, dst = (rng.random((2, edges)) ** [[1], [5]] * nodes).astype(np.int64)
    floats = normal(dtype, x=(nodes, features), norm=(edges, 1), w=(features, columns), bias=(columns,))
    return floats | {"src": src, "dst": dst}


def aggregate(ops, x, src, dst, norm, reduce="sum"):
    return ops.put(x * 0, dst, ops.take(x, src, 0) * norm, 0, reduce=reduce)


def layer(ops, x, src, dst, norm, w, bias):
    zeros = ops.broadcast_to(ops.cast(ops.iota([1]), x.dtype), x.shape)
    return ops.maximum(ops.put(zeros, dst, ops.take(x, src, 0) * norm, 0, reduce="sum") @ w + bias, 0)


def kinds_after_check(function, tensors, device, constants=(*EDGES, "w"), dims=None, tolerance=2e-5, **options):
    model = build(function, tensors, constants, dims).compile(device=device, **options)
    inputs = {name: array for name, array in tensors.items() if name not in constants}
    wanted = as_tuple(function(numpy_ops, **{name: numpy_ops.widen(array) for name, array in tensors.items()}))
    outputs = model.run(inputs)
    for found, expected in zip(outputs.values(), wanted, strict=True):
        assert_close(found, expected, tolerance)
    for again, found in zip(model.run(inputs).values(), outputs.values(), strict=True):
        np.testing.assert_array_equal(again, found, "a second run gives other bits")
    return [kernel.kind for kernel in model.explain(inputs).kernels]


def test_long_rows_of_bools(device):
    rng = np.random.default_rng(0)
    tensors = {"x": np.zeros((3, 40), bool), "at": rng.integers(0, 3, 600), "new": rng.random((600, 40)) < 0.004}
    kinds = kinds_after_check(lambda ops, x, at, new: ops.put(x, at, new, 0, reduce="max"), tensors, device, ["at"])
    assert "segment" in kinds


@pytest.mark.parametrize(
    ("nodes", "features", "columns"),
    [
        (1, 7, 7),
        (7, 1, 7),
        (768, 7, 1),
        (8193, 128, 128),
        (300, 100, 40),
        (300, 768, 200),
        (40, 8193, 7),
        (500, 64, 768),
    ],
)
def test_a_graph_convolution_is_one_launch(device, nodes, features, columns):
    assert kinds_after_check(layer, layer_tensors(nodes, features, columns), device) == ["segment"]


@pytest.mark.parametrize(("dtype", "tolerance"), [(ml_dtypes.bfloat16, 1e-2), (np.float64, 1e-12)])
def test_other_floats(device, dtype, tolerance):
    tensors = layer_tensors(900, 64, 48, dtype=dtype)
    assert kinds_after_check(layer, tensors, device, tolerance=tolerance) == ["segment"]


def test_with_tf32_and_weights_given_per_run(device):
    assert kinds_after_check(layer, layer_tensors(900, 300, 96), device, EDGES, None, 2e-3, precision="tf32") == [
        "segment"
    ]


def test_edges_given_per_run_add_their_sorting(device):
    dims = {"x": ("n", 32), "src": ("e",), "dst": ("e",), "norm": ("e", 1)}
    kinds = kinds_after_check(layer, layer_tensors(900, 32, 16), device, ["w"], dims)
    assert [kind for kind in kinds if kind != "map"] == ["sort", "segment"]
    assert kinds[-1] == "segment"


def test_unfused(device):
    assert "segment" in kinds_after_check(layer, layer_tensors(50, 8, 8), device, ["w"], fuse=False)


@pytest.mark.parametrize("constants", [EDGES, ()])
@pytest.mark.parametrize("nodes", [1, 3000])
def test_one_row_may_have_nearly_all_entries(device, constants, nodes):
    tensors = layer_tensors(nodes, 64, 8, edges=40_000)
    tensors["dst"][100:] = nodes // 2
    kinds = kinds_after_check(layer, tensors, device, constants)
    is_known_to_be_long = bool(constants) or nodes == 1
    assert kinds.count("segment") == (2 if device != "cpu" and is_known_to_be_long else 1)


def log_softmax(ops, x):
    shifted = x - ops.max(x, 1, keepdims=True)
    return shifted - ops.log(ops.sum(ops.exp(shifted), 1, keepdims=True))


# Each is a function of the aggregated rows, with its launches on the CPU and on a GPU.
AROUND = {
    "a root term": (lambda ops, a, x, w: a @ w + x @ (w * w), 1, 1),
    "a softmax of few classes": (lambda ops, a, x, w: log_softmax(ops, a), 1, 1),
    "also an output": (lambda ops, a, x, w: (a, a @ w), 2, 2),
    "swapped operands": (lambda ops, a, x, w: ops.transpose(x, [1, 0]) @ a, 2, 2),
    "in the epilogue": (lambda ops, a, x, w: x @ w + a, 1, 2),
    "summed over the rows": (lambda ops, a, x, w: ops.sum(a, 0), 2, 2),
    "rows in reverse": (lambda ops, a, x, w: a[::-1] + x, 2, 2),
    "rows padded": (lambda ops, a, x, w: ops.pad(a, [(2, 1), 0]) + 1, 2, 2),
    "columns joined": (lambda ops, a, x, w: ops.concat([a, x], 1) @ ops.concat([w, w], 0), 2, 2),
    "transposed": (lambda ops, a, x, w: ops.transpose(a, [1, 0]) + 1, 1, 1),
}


@pytest.mark.parametrize("name", AROUND)
def test_neighbours_and_near_misses(device, name):
    finish, *launches = AROUND[name]

    def function(ops, x, src, dst, norm, w, bias):
        return finish(ops, aggregate(ops, x, src, dst, norm), x, w)

    assert len(kinds_after_check(function, layer_tensors(800, 12, 12), device)) <= launches[device != "cpu"]


def test_rows_are_never_combined_again_for_each_edge(device):
    def function(ops, x, src, dst, norm, w, bias):
        return aggregate(ops, aggregate(ops, x @ w, src, dst, norm), src, dst, norm, "max")

    assert kinds_after_check(function, layer_tensors(800, 16, 16), device) == ["contract", "segment", "segment"]


SCATTERS = {
    "a middle axis": lambda ops, x, at, y: ops.put(x, at[0, :, 0], y[:, :, :1], 1, reduce="sum"),
    "indices of two axes": lambda ops, x, at, y: ops.put(x, at[:, :, 0], y[0, 0], 1, reduce="max"),
    "an index for each element": lambda ops, x, at, y: ops.put_along_axis(x, at, y, 1, reduce="prod"),
    "shorter indices": lambda ops, x, at, y: ops.put_along_axis(
        x, ops.broadcast_to(at[:3, :, :1], [3, 40, 4]), y[:3, :, :4], 1, reduce="min"
    ),
    "a shorter batch": lambda ops, x, at, y: ops.put_along_axis(x, at[:3, :, :4], y[:3, :, :4], 1, reduce="sum"),
    "a batch last": lambda ops, x, at, y: ops.put_along_axis(x, at[:, :6], y[:, :6], 0, reduce="max"),
    "counts in a batch": lambda ops, x, at, y: ops.put_along_axis(x, at, 1, 1, reduce="sum"),
    "coordinates": lambda ops, x, at, y: ops.scatter_nd(x, at[0, :, :2], y[0, :, :1], [2, 0], reduce="sum"),
    "counts": lambda ops, x, at, y: ops.put(x, at[0, :, 0], 1, 0, reduce="sum"),
    "no updates": lambda ops, x, at, y: ops.put(x, at[0, :0, 0], y[0, 0, 0], 0, reduce="sum"),
}


@pytest.mark.parametrize("name", SCATTERS)
def test_every_kind_of_index(device, name):
    rng = np.random.default_rng(0)
    x, y = rng.integers(-3, 4, (5, 6, 7), np.int16), rng.integers(-3, 4, (5, 40, 7), np.int16)
    tensors = {"x": x, "at": rng.integers(-5, 5, (5, 40, 7), np.int32), "y": y}
    check(SCATTERS[name], tensors, "reference")
    check(SCATTERS[name], tensors, device)
    check(SCATTERS[name], tensors, device, launches=2 if "shorter" in name else 1, constants=["at"])


def test_each_place_of_a_batch_is_sorted_alone(device):
    tensors = normal(x=(64, 30), y=(64, 500)) | {"at": np.random.default_rng(0).integers(30, size=(64, 500))}
    check(lambda ops, x, y, at: ops.put_along_axis(x, at, y, 1, reduce="sum"), tensors, device, launches=4)


def test_complex_numbers_add_up(device):
    rng = np.random.default_rng(0)
    x, at = rng.integers(-9, 9, (50, 3, 2)) @ np.array([1, 1j]), rng.integers(0, 50, 50)
    (found,) = run(lambda ops, x, at: ops.put(x, at, x[::-1], 0, reduce="sum"), device, x=x, at=at)
    np.testing.assert_array_equal(found, numpy_ops.put(x, at, x[::-1], 0, "sum"))


def test_a_nan_stays_in_its_row(device):
    tensors = layer_tensors(100, 8, 8)
    tensors["norm"][3] = np.nan
    check(layer, tensors, device, constants=EDGES)
    check(lambda ops, w, bias, **rest: aggregate(ops, **rest, reduce="max"), tensors, device)


def sparse_parts(height, width, entries):
    rng = np.random.default_rng(0)
    rows, columns = np.sort(rng.integers(0, height // 2, entries) * 2), rng.integers(0, width, entries, np.int32)
    offsets = np.searchsorted(rows, np.arange(height + 1)).astype(np.int32)
    return {"rows": rows, "offsets": offsets, "columns": columns, **normal(values=(entries,))}


def matrix_of(layout, shape, rows, offsets, columns, values):
    if layout == "csr":
        return fusile.SparseMatrix.csr(offsets, columns, values, shape)
    return fusile.SparseMatrix.coo(rows[::-1], columns[::-1], values[::-1], shape)


@pytest.mark.parametrize(("layout", "constants"), [("csr", ()), ("coo", ("rows", "columns"))])
@pytest.mark.parametrize(
    ("reduce", "dense"),
    [("sum", (70,)), ("sum", (3, 70, 20)), ("mean", (70, 20)), ("max", (70, 300)), ("min", (70, 4))],
)
def test_sparse_matrices(device, layout, constants, reduce, dense):
    parts = sparse_parts(90, 70, 5000)
    tensors = parts | normal(x=dense, w=(dense[-1], 9))

    def function(ops, x, w, **parts):
        rows = matrix_of(layout, (90, 70), **parts).matmul(x, reduce=reduce)
        return ops.relu(rows @ w if len(dense) > 1 else rows)

    x = np.atleast_2d(tensors["x"].astype(np.float64).T).T
    scaled = x[..., parts["columns"], :] * parts["values"][:, None]
    runs = np.split(scaled, parts["offsets"][1:-1], -2)
    rows = np.stack([(getattr(np, reduce) if run.size else np.sum)(run, -2) for run in runs], -2)
    expected = np.maximum(rows @ tensors["w"] if len(dense) > 1 else rows[:, 0], 0)
    graph = build(function, tensors, constants)
    inputs = {name: array for name, array in tensors.items() if name not in constants}
    for where in "reference", device:
        model = graph.compile(device=where)
        assert_close(model.run(inputs)["0"], expected, 2e-5)
    assert [kernel.kind for kernel in model.explain(inputs).kernels] == ["segment"]


@pytest.mark.parametrize("layout", ["csr", "coo"])
def test_a_bad_matrix_fails_the_run(device, layout):
    good = sparse_parts(90, 70, 500) | normal(x=(70, 8))
    graph = build(lambda ops, x, **parts: matrix_of(layout, (90, 70), **parts) @ x, good)
    faults = [("columns", 7, 70), ("columns", 7, -1)]
    faults += [("offsets", 0, -1), ("offsets", 40, 3), ("offsets", 90, 501)] if layout == "csr" else [("rows", 7, 90)]
    for where in device, "reference":
        model = graph.compile(device=where)
        for name, position, value in faults:
            bad = good[name].copy()
            bad[position] = value
            with pytest.raises(fusile.Error, match="must ascend" if name == "offsets" else "is out of range"):
                model.run(good | {name: bad})
        assert np.isfinite(model.run(model.random_inputs())["0"]).all()


def test_a_bad_constant_edge_fails_the_load(device):
    tensors = layer_tensors(900, 4, 4)
    tensors["dst"][5] = 900
    with pytest.raises(fusile.Error, match="put_0.*the index 900 is out of range"):
        build(layer, tensors, EDGES).compile(device=device).prepare()


def test_refusals():
    graph = fusile.GraphBuilder()
    at, values, x = (
        graph.input("at", "int64", [9]),
        graph.input("v", "float32", [9]),
        graph.input("x", "float32", [4, 2]),
    )
    with pytest.raises(fusile.Error, match=r"the offsets must be a vector of 6 integers, got int64 \[9\]"):
        fusile.SparseMatrix.csr(at, at, values, (5, 4))
    with pytest.raises(fusile.Error, match="the columns must be a vector of 9 integers, got float32"):
        fusile.SparseMatrix.coo(at, values, values, (5, 4))
    with pytest.raises(fusile.Error, match=r"inner dimensions differ: \[5, 3\] × \[4, 2\]"):
        fusile.SparseMatrix.coo(at, at, values, (5, 3)) @ x
    with pytest.raises(fusile.Error, match="there is no reduction"):
        ops.put(x, at, 1, 0, reduce="median")


def test_onnx_scatters_arrive_as_segments(device):
    tensors = layer_tensors(800, 16, 16)
    feeds = {"x": tensors["x"]}
    nodes = """
        picked = Gather(x, src)
        y0 = ScatterElements<reduction = "add">(x, spread, picked)
        halved = Mul(picked, norm)
        y1 = ScatterND<reduction = "max">(y0, points, halved)
    """
    spread, points = np.tile(tensors["dst"][:, None], 16), tensors["dst"][:, None]
    proto = around(nodes, feeds, {"src": tensors["src"], "norm": tensors["norm"], "spread": spread, "points": points})
    model = load(proto, device)
    assert_same(model.run(feeds), run_onnxruntime(proto, feeds))
    assert {kernel.kind for kernel in model.explain(feeds).kernels} == {"segment"}
