"""CPU kernels touch nothing outside the caller's arrays, though they work on whole vectors."""

import ctypes
import mmap
import os

import numpy as np
import pytest

import fusile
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
