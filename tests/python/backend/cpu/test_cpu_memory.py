"""CPU kernels touch nothing outside the caller's arrays, though they work on whole vectors."""

import ctypes
import mmap
import os
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import fusile
from graph_checks import assert_close, normal
from random_programs import Program

SEEDS = int(os.environ.get("FUSILE_TEST_SEEDS", "40"))
# Other graphs than those of the test of values.
FIRST_SEED = 1_000_000
NO_ACCESS = 0


def fenced(array, at_end):
    """A copy that ends or begins at a page which may not be touched."""
    pages = -(-array.nbytes // mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE), np.uint8)
    for page in (0, pages + 1):
        fence = ctypes.c_void_p(memory.ctypes.data + page * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), NO_ACCESS) == 0
    start = (pages + 1) * mmap.PAGESIZE - array.nbytes if at_end else mmap.PAGESIZE
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("columns", [1, 2, 3])
def test_nothing_is_read_for_an_empty_slice(columns):
    graph = fusile.GraphBuilder()
    doubled = graph.input("weights", "int32", [76]) * 2
    graph.output("sums", (doubled @ graph.input("x", "int32", [76, "n"]))[1::3])
    graph.output("doubled", doubled)
    weights, x = np.arange(76, dtype=np.int32), np.ones((76, columns), np.int32)
    found = graph.compile(device="cpu").run({"weights": weights, "x": fenced(x, at_end=True)})
    np.testing.assert_array_equal(found["sums"], (2 * weights @ x)[1::3])


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SEEDS))
def test_kernels_stay_within_their_arrays(seed):
    program = Program(seed)
    print(program)
    model = program.graph.compile(device="cpu")
    for sizes in program.runs:
        feeds = program.feeds(sizes)
        expected = model.run(feeds)
        for at_end in (True, False):
            out = {name: fenced(np.full_like(array, 77), at_end) for name, array in expected.items()}
            model.run({name: fenced(array, at_end) for name, array in feeds.items()}, out=out)
            for name, array in expected.items():
                np.testing.assert_array_equal(out[name], array)


def test_fetching_ahead_reads_no_index_past_the_last():
    columns = np.arange(300) * 7 % 50
    x = np.arange(50 * 64, dtype=np.float32).reshape(50, 64)
    graph = fusile.GraphBuilder()
    gathered = fusile.ops.take(graph.input("x", "float32", x.shape), graph.input("columns", "int64", [300]), 0)
    zeros = graph.constant(np.zeros((30, 64), np.float32))
    graph.output("y", fusile.ops.put(zeros, graph.constant(np.arange(300) // 10), gathered, 0, reduce="sum"))
    found = graph.compile(device="cpu").run({"x": fenced(x, at_end=True), "columns": fenced(columns, at_end=True)})
    np.testing.assert_array_equal(found["y"], x[columns].reshape(30, 10, 64).sum(1))


def resident_bytes_of(path):
    """Of this process's mappings of the file."""
    mappings = Path("/proc/self/smaps").read_text().split(str(path))[1:]
    return sum(int(mapping.partition("Rss:")[2].split()[0]) for mapping in mappings) * 1024


def test_packed_weights_leave_none_of_their_file_in_memory(tmp_path):
    w = normal(w=(2048, 2048))["w"]
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [4, 2048])] for name in "xy"]
    product = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], "product", *ports, [numpy_helper.from_array(w, "w")]
    )
    path = tmp_path / "product.onnx"
    path.write_bytes(helper.make_model(product, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString())
    model = fusile.load(path)
    x = normal(x=(4, 2048))
    assert_close(model.run(x)["y"], x["x"] @ w, 1e-5)
    assert resident_bytes_of(path) < w.nbytes / 4
