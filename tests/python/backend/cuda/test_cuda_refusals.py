"""Machines on which CUDA cannot be used. The emulator stands in for the driver, so these need no GPU."""

import ctypes.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fusile
from emulated_cards import DRIVER, NVRTC, idle_machine, install, link

# Prints the device's description and two refusals, and then shows that the process can go on.
SCRIPT = """
import numpy as np
import fusile

graph = fusile.GraphBuilder()
graph.output("y", -graph.input("x", "float32", [3]))
inputs = {"x": np.ones(3, "float32")}
print(fusile.devices()[1].description)
for _ in range(2):
    try:
        graph.compile(device="cuda").run(inputs)
    except fusile.Error as error:
        print(error)
assert graph.compile(device="cpu" if fusile.devices()[1].available else "auto").run(inputs)["y"].sum() == -3
"""


def try_cuda(folder, **machine):
    """With `folder` first on the loader's path. Returns the description and the refusal."""
    environment = os.environ | idle_machine(folder, memory_kib=0, **machine)
    process = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    description, refusal, again = process.stdout.splitlines()
    assert again == refusal
    return description, refusal


def test_no_driver(tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    description, refusal = try_cuda(tmp_path)
    assert description == refusal
    assert refusal.startswith("no NVIDIA driver was found")


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        ({"version": 11080}, "the NVIDIA driver supports CUDA 11.8, but Fusile needs 12.1 or later"),
        ({"init": 100}, "CUDA could not start: the emulator's reason (error 100)"),
        ({"capability": 75}, "Emulated GPU has compute capability 7.5, but Fusile needs 8.0 (Ampere) or later"),
        ({"newest_target": 75}, "NVRTC 12.99 cannot compile for Emulated GPU (sm_80): install a newer one"),
    ],
    ids=["old driver", "no card", "old card", "old compiler"],
)
def test_an_unusable_machine(tmp_path, machine, reason):
    install(tmp_path, DRIVER, NVRTC)
    assert try_cuda(tmp_path, **machine) == (reason, reason)


def test_a_full_card(tmp_path):
    install(tmp_path, DRIVER, NVRTC)
    _, refusal = try_cuda(tmp_path)
    assert re.fullmatch(r"cuda:0 is out of memory: \d+ bytes are needed, and 0 of 0 are free", refusal)


@pytest.mark.skipif(ctypes.util.find_library("nvrtc") == "libnvrtc.so.12", reason="the loader's NVRTC 12 comes first")
def test_nvrtc_is_found_where_pip_puts_it(tmp_path):
    library = Path(re.search(r"/\S*libfusile\S*", Path("/proc/self/maps").read_text())[0])
    package = tmp_path / fusile.__name__
    link(package / library.name, library)
    install(package, DRIVER)
    install(tmp_path / "nvidia" / "cuda_nvrtc" / "lib", NVRTC)
    description, _ = try_cuda(package)
    assert description.endswith("NVRTC 12.99")
