"""A slice of `make sweep-torch`. Importing PyTorch's samples changes its settings, so it has its own process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# Those that once differed, and a draw from all.
SLICES = {
    "chosen": ["view_copy", "linspace", "linalg.polar", "roll", "floor_divide", "scatter_reduce.mean", "--trials", "6"],
    "drawn": ["--operators", "90", "--trials", "2"],
}


@pytest.mark.parametrize("name", SLICES)
def test_nothing_differs_from_eager(name, device):
    command = [sys.executable, Path(__file__).with_name("sweep.py"), "--device", device, *SLICES[name]]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert run.returncode == 0, run.stdout + run.stderr
