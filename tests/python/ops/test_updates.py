"""Updates and donated outputs: right with and without shared memory, and no dearer than what they change."""

import numpy as np
import pytest

import fusile
import layers
import numpy_ops
from fusile import ops
from graph_checks import as_tuple, assert_close, build, normal


def check_in_place(function, tensors, donors, device, constants=(), dims=None):
    """The first outputs have the `donors`. Checks each way of running the graph, and returns the fused plan."""
    wanted = as_tuple(function(numpy_ops, **{name: numpy_ops.widen(array) for name, array in tensors.items()}))
    graph = build(function, tensors, constants, dims, donors)
    inputs = {name: array for name, array in tensors.items() if name not in constants}
    fused = graph.compile(device=device)
    for model in (fused, graph.compile(device=device, fuse=False), graph.compile(device="reference")):
        for shared in ([], donors[:1], donors):
            given = {name: array.copy() for name, array in inputs.items()}
            out = {str(donors.index(name)): given[name] for name in shared}
            found = model.run(given, out=out) | out
            for position, expected in enumerate(wanted):
                assert_close(found[str(position)], expected, 4e-3 if found[str(position)].dtype == np.float16 else 2e-5)
            for name in inputs.keys() - shared:
                np.testing.assert_array_equal(given[name], inputs[name])
    return fused.explain(inputs)


def moved_bytes(report):
    return sum(kernel.bytes for kernel in report.kernels)


def write_caches(ops, x, wk, wv, cos, sin, at, keys, values):
    heads = keys.shape[1]
    k = layers.rotary(ops, layers.split_heads(ops, x @ wk, heads), cos, sin)
    return ops.put(keys, at, k, 2), ops.put(values, at, layers.split_heads(ops, x @ wv, heads), 2)


def cache_tensors(tokens, capacity, dtype=np.float32):
    cache = (2, 2, capacity, 16)
    shapes = {"x": (2, tokens, 48), "wk": (48, 32), "wv": (48, 32), "cos": (tokens, 16), "sin": (tokens, 16)}
    return normal(dtype, **shapes, keys=cache, values=cache) | {"at": np.arange(tokens) * 2 + 5}


@pytest.mark.parametrize("needs_the_update", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_the_old_elements_are_read_through_a_cast_or_a_scale(device, dtype, needs_the_update):
    def graph(ops, x, cache, at):
        old = ops.cast(cache, "float32") * 0.5 if dtype == "int8" else ops.cast(cache, "float32")
        new = ops.put(cache, at, 7, 0)
        return new, (x + ops.cast(new[:1, 0], "float32") if needs_the_update else x) @ old

    tensors = normal(x=(3, 40)) | {"cache": (normal(c=(40, 64))["c"] * 9).astype(dtype), "at": np.array([0, 5])}
    check_in_place(graph, tensors, ["cache"], device)


@pytest.mark.parametrize("tokens", [1, 7, 40])
@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_cache_write_is_the_store_of_its_projection(device, tokens, symbolic, dtype):
    cache = (2, 2, "capacity", 16)
    dims = {"x": (2, "n", 48), "cos": ("n", 16), "sin": ("n", 16), "at": ("n",), "keys": cache, "values": cache}
    tensors = cache_tensors(tokens, 4096, dtype)
    report = check_in_place(write_caches, tensors, ["keys", "values"], device, ["wk", "wv"], dims if symbolic else None)
    assert len(report.kernels) <= 2, str(report)
    assert moved_bytes(report) < tensors["keys"].nbytes / 8, str(report)


@pytest.mark.parametrize("tokens", [1, 7])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_attention_reads_the_updated_cache(device, tokens, dtype):
    def decode(ops, q, length, **tensors):
        at = ops.iota((tokens,)) + length
        keys, values = write_caches(ops, at=at, **tensors)
        logits = layers.scores(ops, q, layers.repeat_heads(ops, keys, 2))
        logits = ops.where(ops.iota((tokens, 300), 1) <= at[:, None], logits, -np.inf)
        return keys, values, length + tokens, layers.softmax(ops, logits) @ layers.repeat_heads(ops, values, 2)

    tensors = cache_tensors(tokens, 300, dtype) | normal(dtype, q=(2, 4, tokens, 16)) | {"length": np.array(100)}
    del tensors["at"]
    report = check_in_place(decode, tensors, ["keys", "values", "length"], device, ["wk", "wv"])
    assert device != "cpu" or len(report.kernels) <= 5, str(report)


def overwrite_twice(ops, x, y, at):
    first = ops.put(x, at, y[:3], 0)
    return ops.put_slice(first, y[3:5], 0, 1), ops.sum(first, 0)


def read_before_and_after(ops, x, y, at):
    new = ops.put(x, at, y[:3], 0)
    return new, new[::-1] - ops.transpose(x, (1, 0))


def share_a_producer(ops, x, y, at):
    old = x * 2
    new = ops.put(x, at, y[:3] + old[:3], 0)
    return new, old + new


def branch(ops, x, y, at):
    first = ops.put(x, at, y[:3], 0)
    return ops.put_slice(first, y[:, :2], 1, 0), ops.put(first, at, y[:, 5:8], 1), first


HAZARDS = {
    "a later reader of the old value": lambda ops, x, y, at: (ops.put(x, at, y[:3], 0), ops.sum(x, 0), x[::-1]),
    "the old value as an output": lambda ops, x, y, at: (ops.put(x, at, y[:3], 0), x),
    "old and new together": read_before_and_after,
    "a shared producer": share_a_producer,
    "two writes": overwrite_twice,
    "two heirs": branch,
    "updates that view the tensor": lambda ops, x, y, at: ops.put(x, at, x[:3], 0),
    "updates gathered from the tensor": lambda ops, x, y, at: ops.put(x, at, ops.take(x, at[::-1], 0) + 1, 0),
    "an overlapping slice": lambda ops, x, y, at: ops.put_slice(x, x[:-1] * 2, 0, 1),
    "indices from a reduction": lambda ops, x, y, at: ops.put_along_axis(x, ops.argmax(x, 1, keepdims=True), 0, 1),
    "an update of another tensor": lambda ops, x, y, at: (ops.put(y, at, x[:3], 0), y + 1),
    "an update of a computed tensor": lambda ops, x, y, at: (ops.put(x * y, at, 1, 1), x * y + x),
    "no updates": lambda ops, x, y, at: ops.put(x, at[:0], y[:0], 0),
    "the donor itself": lambda ops, x, y, at: (x, x),
    "a swap": lambda ops, x, y, at: (y, x),
    "each from both": lambda ops, x, y, at: (x + y, x - y),
    "a transpose": lambda ops, x, y, at: ops.transpose(x, (1, 0)) + 1,
    "a product": lambda ops, x, y, at: x @ x,
    "a scan": lambda ops, x, y, at: ops.cumsum(x, 1),
    "a row pipeline": lambda ops, x, y, at: layers.softmax(ops, x),
    "a second reader in the same shape": lambda ops, x, y, at: (y * 2, x + y, x * 3),
}


@pytest.mark.parametrize("name", HAZARDS)
def test_readers_see_the_value_that_they_name(device, name):
    tensors = normal(x=(150, 150), y=(150, 150)) | {"at": np.array([2, 0, -1])}
    outputs = as_tuple(HAZARDS[name](numpy_ops, **tensors))
    donors = ["x", "y"] if len(outputs) > 1 and outputs[1].shape == (150, 150) else ["x"]
    check_in_place(HAZARDS[name], tensors, donors, device)


@pytest.mark.parametrize(
    ("function", "launches", "rows_moved"),
    [
        (lambda ops, x, y, w: x + 1, 1, 2000),
        (lambda ops, x, y, w: ops.put_slice(x, y, 0, 70), 1, 6),
        (lambda ops, x, y, w: ops.put_slice(x, x[10:19:3] * y, 0, 10, 3), 1, 9),
        (lambda ops, x, y, w: ops.put_slice(x, x[-3:] + y @ w, 0, -3), 1, 9 + 64),
        (lambda ops, x, y, w: (ops.put_slice(x, y, 0, 0), ops.sum(x[1:4], 0)), 2, 10),
    ],
)
def test_only_what_changes_is_touched(device, function, launches, rows_moved):
    report = check_in_place(function, normal(x=(1000, 64), y=(3, 64), w=(64, 64)), ["x"], device)
    assert len(report.kernels) == launches, str(report)
    assert moved_bytes(report) <= rows_moved * 64 * 4, str(report)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("rows", [1, 70])
def test_sums_that_many_threads_share_are_added_in_place_once(device, dtype, rows):
    def accumulate(ops, x, means, y, w):
        return x + y @ w, means + ops.mean(y * y, 1)

    tensors = normal(dtype, x=(rows, 200), means=(rows,), y=(rows, 8192), w=(8192, 200))
    check_in_place(accumulate, tensors, ["x", "means"], device, ["w"])


def test_tuning_leaves_donors_alone_until_the_run(gpu):
    def function(ops, x, cache, y, w, at):
        return x + y @ w, ops.put(cache, at, y[:, :128] @ w[:128], 0)

    tensors = normal(x=(64, 256), cache=(500, 256), y=(64, 512), w=(512, 256)) | {"at": np.arange(64) * 7}
    wanted = function(numpy_ops, **tensors)
    model = build(function, tensors, donors=["x", "cache"]).compile(device=gpu, tune=True)
    found = model.run(tensors, out={"0": tensors["x"], "1": tensors["cache"]})
    for result, expected in zip(found.values(), wanted, strict=True):
        assert_close(result, expected, 2e-5)
    assert any(kernel.trials for kernel in model.explain(tensors).kernels)


def test_an_update_of_a_constant_leaves_it_whole(device):
    tensors = normal(table=(300, 40), new=(1, 40))
    graph = build(
        lambda ops, table, new, at: ops.put(table * 2, at, new, 0), tensors | {"at": np.array([0])}, ["table"]
    )
    model = graph.compile(device=device)
    for at in np.array([[4], [9]]):
        found = model.run({"new": tensors["new"], "at": at})["0"]
        np.testing.assert_array_equal(found, numpy_ops.put(tensors["table"] * 2, at, tensors["new"], 0))


def test_one_of_repeated_writes_wins(device):
    tensors = {"x": np.zeros(5, np.int32), "at": np.arange(999) % 3, "new": np.arange(999, dtype=np.int32)}
    model = build(lambda ops, x, at, new: ops.put(x, at, new + ops.take(x, at, 0), 0), tensors, donors=["x"])
    model.compile(device=device).run(tensors, out={"0": tensors["x"]})
    assert list(tensors["x"] % 3) == [0, 1, 2, 0, 0]
    assert tensors["x"].max() < 999


@pytest.mark.parametrize("index", [4, -5, 2**40])
def test_an_index_out_of_range_fails_the_run_and_stays_inside(device, index):
    memory = np.zeros((12, 8), np.float32)
    tensors = {"x": memory[4:8], "at": np.array([1, index])}
    model = build(lambda ops, x, at: ops.put(x, at, 1, 0), tensors, donors=["x"]).compile(device=device)
    with pytest.raises(fusile.Error, match=f'put "put_0": the index {index} is out of range'):
        model.run(tensors, out={"0": tensors["x"]})
    assert not memory[:4].any()
    assert not memory[8:].any()
    assert model.check(model.random_inputs()).passed


def test_only_the_donor_itself_may_share_an_output(device):
    memory = np.zeros(9, np.float32)
    tensors = {"x": memory[:8], "y": np.ones(8, np.float32)}
    model = build(lambda ops, x, y: (x + y, x - y), tensors, donors=["x"]).compile(device=device)
    for inputs, out in [
        (tensors, {"0": memory[1:]}),
        (tensors, {"0": tensors["y"]}),
        (tensors, {"1": tensors["x"]}),
        ({"x": tensors["x"], "y": tensors["x"]}, {"0": tensors["x"]}),
    ]:
        with pytest.raises(fusile.Error, match="shares memory with the input"):
            model.run(inputs, out=out)


def test_misfits_are_refused():
    g = fusile.GraphBuilder()
    x, at = g.input("x", "float32", ["n", 4]), g.input("at", "int64", [2, 2])
    g.output("y", x + 1, donor=x)
    assert 'output "y" = %4 over %0' in str(g)
    for call, message in [
        (lambda: g.output("z", x, donor=x + 1), 'the donor of output "z" must be an input'),
        (lambda: g.output("z", x, donor=x), 'input "x" is already the donor of output "y"'),
        (lambda: g.output("z", at[:1], donor=at), r'"z" is int64\[1, 2\], but its donor "at" is int64\[2, 2\]'),
        (lambda: ops.put(x, at, at, 1), "element types differ"),
        (lambda: ops.put(x, at, x, 1), "cannot broadcast"),
        (lambda: ops.put(x, x[0], 0, 1), "indices must be integers"),
        (lambda: ops.put_along_axis(x, at[0], 0, 1), "do not fit"),
        (lambda: ops.scatter_nd(x, at, 0, axes=[1]), "2 coordinates, for 1 axes"),
        (lambda: ops.put_slice(x, x[:, :2], 1, 3), "do not lie within axis 1"),
        (lambda: ops.put_slice(x, x[0], 1, 0), "do not fit"),
    ]:
        with pytest.raises(fusile.Error, match=message):
            call()
