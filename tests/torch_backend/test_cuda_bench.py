"""The parts of the GPU benchmark that need PyTorch but no GPU."""

import math

import pytest
import torch

from bench.cuda.contest import float32_outputs, relative_errors
from bench.cuda.profile import tally


def test_overlapping_kernels_add_up_to_their_replay():
    spans = [("a", 1, 0, 10), ("b", 1, 2, 12), ("a", 1, 15, 5), ("a", 2, 100, 10), ("b", 2, 101, 3)]
    tallies = tally([{"name": n, "args": {"correlation": c}, "ts": start, "dur": us} for n, c, start, us in spans])
    assert (tallies["a"].launches, tallies["a"].spans_us, tallies["b"].spans_us) == (3, 25, 15)
    # The second "b" runs beside a longer kernel, and takes none of its time.
    assert (tallies["a"].adds_us, tallies["b"].adds_us) == (16 + 10, 4)


def test_errors_are_against_float32_on_the_same_weights():
    module, x = torch.nn.Linear(64, 64, dtype=torch.bfloat16), torch.randn(8, 64, dtype=torch.bfloat16)
    expected = float32_outputs(module, [x])
    assert module.weight.dtype == torch.bfloat16
    assert relative_errors([module(x)], expected) == [pytest.approx(2**-9, rel=0.5)]
    assert relative_errors([module(x) * torch.nan], expected) == [math.inf]
