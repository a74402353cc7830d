"""WebGPU's limits, and its few element types. `make test` runs this under the default limits too."""

import os
import pickle
import threading

import ml_dtypes
import numpy as np
import pytest

import fusile
from graph_checks import build, check, description_of, is_software, normal, run
from layers import attention, softmax
from processes import output_of, python

HAS_DEFAULT_LIMITS = os.environ.get("FUSILE_WEBGPU_LIMITS") == "default"
MIB = 1 << 20


def test_an_arena_beyond_the_largest_buffer(webgpu):
    """Three results of 100 MiB live at once: more than a default buffer holds, and than lavapipe binds."""
    graph = fusile.GraphBuilder()
    x = graph.input("x", "float32", [25 * 1024, 1]) + graph.input("y", "float32", [1024])
    graph.output("z", fusile.ops.max(fusile.ops.where(x > 0, x * 2, x + 1) + x, 1))
    model = graph.compile(device=webgpu, fuse=False)
    inputs = {"x": np.arange(25 * 1024, dtype=np.float32)[:, None], "y": np.arange(1024, dtype=np.float32)}
    np.testing.assert_array_equal(model.run(inputs)["z"], 3 * (inputs["x"][:, 0] + 1023))
    assert model.stats.arena_bytes > 256 * MIB


def test_a_tensor_beyond_one_binding_is_refused(webgpu):
    graph = fusile.GraphBuilder()
    graph.output("z", graph.input("x", "float32", [2**15, 1]) + graph.input("y", "float32", [2**14]))
    with pytest.raises(fusile.Error, match=r"a tensor has 2147483648 bytes, but webgpu:0 binds at most \d+"):
        graph.compile(device=webgpu).run({"x": np.zeros((2**15, 1), np.float32), "y": np.zeros(2**14, np.float32)})


@pytest.mark.parametrize("dims", [None, {"x": ("n",)}])
def test_more_workgroups_than_one_axis_has(webgpu, dims):
    x = np.arange(256 * 66_000 + 1, dtype=np.int32)
    found = build(lambda ops, x: x + 1, {"x": x}, dims=dims).compile(device=webgpu).run({"x": x})["0"]
    np.testing.assert_array_equal(found, x + 1)


JOINS = {
    "sum": lambda ops, parts: sum(parts[1:], parts[0]),
    "concat": lambda ops, parts: ops.concat(parts, 1),
    "outputs": lambda ops, parts: [parts[0] * part for part in parts],
}


@pytest.mark.parametrize("name", JOINS)
def test_more_tensors_than_bindings(webgpu, name):
    tensors = normal(**{f"x{n}": (3, 5) for n in range(80)})
    check(lambda ops, **parts: JOINS[name](ops, list(parts.values())), tensors, webgpu)


def test_packed_weights_that_take_more_bindings_than_their_tensor(webgpu):
    def graph(ops, x, w, a, b, c, d):
        y = x @ w
        return y[:, :32] * y[:, 32:64] * y[:, 64:96] * y[:, 96:] + a + b + c + d

    check(graph, normal(x=(40, 24), w=(24, 128), **dict.fromkeys("abcd", (40, 32))), webgpu, constants=["w"])


def test_wide_integers_stay_exact(webgpu):
    x = np.array([2**63 - 1, -(2**63), 2**53 + 1, 2**24 + 1, -(2**32) - 3, 0])
    found = run(lambda ops, x, order: (ops.take(x, order, 0) * 3 - 1, ops.sum(x[2:])), webgpu, x=x, order=np.arange(6))
    np.testing.assert_array_equal(found[0], x * 3 - 1)
    assert found[1] == x[2:].sum()


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint8, np.int16, np.float16, ml_dtypes.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (8, 12), (301, 33)])
def test_narrow_elements_share_words_without_harm(webgpu, dtype, shape):
    x = (np.arange(np.prod(shape)) * 37 % 251 % (2 if dtype is np.bool_ else 251)).astype(dtype).reshape(shape)
    found = run(lambda ops, x: (ops.transpose(x, (1, 0)), ops.concat([x, x[:, :1], x], 1)), webgpu, x=x)
    np.testing.assert_array_equal(found[0], x.T)
    np.testing.assert_array_equal(found[1], np.concatenate([x, x[:, :1], x], 1))


def test_float16_is_rounded_to_even_by_fusile_and_not_by_the_driver(webgpu):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves + np.append(halves[1:], np.float32(65536))) / 2
    x = np.concatenate([ties, np.nextafter(ties, np.float32(0)), -np.nextafter(ties, np.float32(np.inf))])
    (found,) = run(lambda ops, x: ops.cast(x, np.float16), webgpu, x=x)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(found.view(np.uint16), x.astype(np.float16).view(np.uint16))


@pytest.mark.parametrize("size", [64, 256])
def test_masks_of_minus_infinity_and_their_guard(webgpu, size):
    def graph(ops, q, k, v, mask):
        weights = softmax(ops, q @ ops.transpose(k, (0, 2, 1)) / size**0.5 + mask)
        return ops.where(weights != weights, 0, weights) @ v

    mask = np.where(np.arange(200) < 5 * np.arange(40)[:, None], 0, -np.inf).astype(np.float32)
    check(graph, normal(q=(2, 40, size), k=(2, 200, size), v=(2, 200, size)) | {"mask": mask}, webgpu, launches=1)


def test_float64_runs_or_is_refused_by_name(webgpu):
    tensors = normal(np.float64, x=(5,))
    if "no float64" not in description_of(webgpu):
        assert not HAS_DEFAULT_LIMITS
        check(lambda ops, x: ops.exp(x), tensors, webgpu, tolerance=1e-15)
        return
    with pytest.raises(fusile.Error, match='"exp_0" computes in float64, which this WebGPU adapter lacks'):
        run(lambda ops, x: ops.exp(x), webgpu, **tensors)


def test_a_loop_that_the_driver_ends_early_gives_no_wrong_number(webgpu):
    tensors = {"x": np.ones(600_000, np.float32)}
    windows = build(lambda ops, x: ops.pool(ops.reshape(x, (1, 1, -1)), "sum", [300_000], strides=[100_000]), tensors)
    try:
        assert (windows.compile(device=webgpu).run(tensors)["0"] == 300_000).all()
    except fusile.Error as error:
        assert is_software(webgpu)
        assert "ended a loop of a kernel early" in str(error)


KERNELS = {
    "product": (lambda ops, x, w: ops.tanh(x @ w), {"x": (70, 132), "w": (132, 90)}),
    "rows": (lambda ops, x: softmax(ops, x), {"x": (600, 1000)}),
    "attention": (attention, dict.fromkeys("qkv", (1, 2, 70, 24))),
}


@pytest.mark.parametrize("name", KERNELS)
def test_every_schedule_that_tuning_tries_agrees(webgpu, name):
    function, shapes = KERNELS[name]
    tensors = normal(**shapes)
    (kernel,) = build(function, tensors).compile(device=webgpu, tune=True).explain(tensors, source=True).kernels
    assert len(kernel.trials) > 1 and all(trial.agrees for trial in kernel.trials)
    assert "@compute" in kernel.source and kernel.nodes[0] in kernel.source


def test_threads_share_a_model(webgpu):
    model = build(lambda ops, x: x * 2, normal(x=(1,)), dims={"x": ("n",)}).compile(device=webgpu)
    agreed = []

    def call(first):
        for n in range(first, first + 30):
            x = np.arange(n, dtype=np.float32)
            agreed.append(np.array_equal(model.run({"x": x})["0"], x * 2))

    threads = [threading.Thread(target=call, args=(10 + 100 * n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert agreed == [True] * 120


def test_tensors_stay_on_the_device_and_are_not_shared(webgpu):
    x = fusile.tensor(np.arange(3), device=webgpu) + 1
    assert (x.device, pickle.loads(pickle.dumps(x)).tolist()) == ("webgpu:0", [1, 2, 3])
    with pytest.raises(fusile.Error, match="cannot be shared through DLPack"):
        np.from_dlpack(x)


FORKED = """
model = fusile.load(DENSE, device="webgpu")
run_dense(model, 3)
if os.fork() == 0:
    try:
        run_dense(model, 3)
    except fusile.Error as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
run_dense(model, 3)
"""


def test_a_forked_child_is_refused(webgpu):
    assert "cannot be used in a child that was forked" in output_of(python(FORKED))


def test_refusals(webgpu):
    graph = build(lambda ops, x: -x, normal(x=(1,)))
    with pytest.raises(fusile.Error, match="there is no device webgpu:99"):
        graph.compile(device="webgpu:99")
    with pytest.raises(fusile.Error, match="the model is on webgpu:0, which has none"):
        graph.compile(device=webgpu).run(normal(x=(1,)), stream=0)
