"""Random graphs give the same results fused, unfused, in place and in the reference interpreter.

FUSILE_TEST_SEEDS sets how many are tried.
"""

import itertools
import os

import numpy as np
import pytest

from graph_checks import description_of
from numpy_ops import widen
from random_programs import HALVES, ROUNDED, ROUNDING, Program

SEEDS = int(os.environ.get("FUSILE_TEST_SEEDS", "120"))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_graph(device, seed):
    program = Program(seed, has_float64="no float64" not in description_of(device))
    # pytest shows what a failing test printed.
    print(program)
    reference = program.graph.compile(device="reference")
    models = {fuse: program.graph.compile(device=device, fuse=fuse) for fuse in (True, False)}
    for sizes in program.runs if program.symbols else program.runs[:1]:
        feeds = program.feeds(sizes)
        expected = reference.run(feeds)
        for fuse, in_place in itertools.product(models, [False, True] if program.donors else [False]):
            print(f"# run with {sizes}, fuse={fuse}, in_place={in_place}")
            given = program.feeds(sizes)
            out = {name: given[donor] for name, donor in program.donors.items() if in_place}
            found = models[fuse].run(given, out=out)
            for name in feeds.keys() - (program.donors.values() if in_place else []):
                np.testing.assert_array_equal(given[name], feeds[name], err_msg=name)
            for tensor in program.outputs:
                actual, wanted = found[tensor.name], expected[tensor.name]
                assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), tensor.name
                actual, wanted = widen(actual), widen(wanted)
                if tensor.noise == ROUNDED:
                    np.testing.assert_allclose(actual, wanted, float(HALVES[tensor.dtype].eps), err_msg=tensor.name)
                elif tensor.noise and tensor.is_float:
                    np.testing.assert_allclose(
                        actual, wanted, rtol=0, atol=tensor.noise * ROUNDING, err_msg=tensor.name
                    )
                else:
                    np.testing.assert_array_equal(actual, wanted, err_msg=tensor.name)
