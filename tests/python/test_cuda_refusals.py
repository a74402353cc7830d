"""Machines on which CUDA cannot be used. A mock stands in for the driver, so these need no GPU."""

import ctypes.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fusile

BACK_END = Path(__file__).parents[2] / "src" / "backend" / "cuda"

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


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    """A library with every function that Fusile looks up. Those that mock_driver.c lacks succeed and do nothing."""
    folder = tmp_path_factory.mktemp("mock")
    sources = (BACK_END / "driver.cpp").read_text() + (BACK_END / "nvrtc.cpp").read_text()
    names = re.findall(r'library\.find\([\w.]+, "(\w+)"\)', sources)
    (folder / "rest.c").write_text("".join(f"__attribute__((weak)) int {name}() {{ return 0; }}\n" for name in names))
    own = Path(__file__).with_name("mock_driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", own, "rest.c", "-o", "mock.so"], cwd=folder, check=True)
    return folder / "mock.so"


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def try_cuda(folder, **machine):
    """With `folder` first on the loader's path. Returns the description and the refusal."""
    settings = {"init": 0, "version": 12040, "capability": 80} | machine
    environment = os.environ | {f"MOCK_{name.upper()}": str(value) for name, value in settings.items()}
    loader_path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    environment |= {"LD_LIBRARY_PATH": loader_path, "FUSILE_CACHE_DIR": str(folder / "cache")}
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
        ({"init": 100}, "CUDA could not start: the mock's reason (error 100)"),
        ({"capability": 75}, "Mock GPU has compute capability 7.5, but Fusile needs 8.0 (Ampere) or later"),
    ],
    ids=["old driver", "no card", "old card"],
)
def test_an_unusable_machine(mock, tmp_path, machine, reason):
    link(tmp_path / "libcuda.so.1", mock)
    link(tmp_path / "libnvrtc.so.12", mock)
    assert try_cuda(tmp_path, **machine) == (reason, reason)


def test_a_full_card(mock, tmp_path):
    link(tmp_path / "libcuda.so.1", mock)
    link(tmp_path / "libnvrtc.so.12", mock)
    _, refusal = try_cuda(tmp_path)
    assert re.fullmatch(r"cuda:0 is out of memory: \d+ bytes are needed, and 0 of 1024 are free", refusal)


@pytest.mark.skipif(ctypes.util.find_library("nvrtc") == "libnvrtc.so.12", reason="the loader's NVRTC 12 comes first")
def test_nvrtc_is_found_where_pip_puts_it(mock, tmp_path):
    library = Path(re.search(r"/\S*libfusile\S*", Path("/proc/self/maps").read_text())[0])
    package = tmp_path / fusile.__name__
    link(package / library.name, library)
    link(package / "libcuda.so.1", mock)
    link(tmp_path / "nvidia" / "cuda_nvrtc" / "lib" / "libnvrtc.so.12", mock)
    description, _ = try_cuda(package)
    assert description.endswith("NVRTC 12.99")
